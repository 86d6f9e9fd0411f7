"""The .NET heap commands on 10 million objects, beside the runtime's own EventPipe snapshot.

HINDCAST_BENCH_OBJECTS adds a larger heap: 100000000 needs 12 GB of memory and 5 GB of disk.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import HINDCAST, ROOT, Cost, measure, measure_once, print_table, verdict

OBJECTS = 10_000_000
MOST_STATISTICS_S, MOST_RETAINED_S, MOST_PAUSE_S = 1, 6, 1
MOST_BYTES_AN_OBJECT = 64
MOST_SUPERLINEAR = 1.3
EVENTPIPE_LIMIT = 50_000_000  # its buffer stops at 4 GB


@dataclass
class Figures:
    objects: int
    statistics: Cost
    retained: Cost
    pauses: dict[str, float]  # seconds, as a thread of the target saw them

    def bytes_an_object(self) -> float:
        return self.retained.peak_mb * 2**20 / self.objects


def pause_during(child: subprocess.Popen[str], *words: object) -> float:
    def longest_gap() -> float:
        assert child.stdin and child.stdout
        print(file=child.stdin, flush=True)
        return int(child.stdout.readline()) / 1000

    longest_gap()
    measure_once([HINDCAST, *words])
    return longest_gap()


def run(objects: int, folder: Path) -> Figures:
    sys.path.insert(0, str(ROOT / "tests"))
    dotnet = importlib.import_module("support.dotnet")
    command, core = dotnet.command("Crowd.cs", objects), folder / "core"
    environment = dotnet.environment(DOTNET_GCgen0size="10000000")
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as child:
        assert child.stdout and child.stdout.readline() == "ready\n"
        snapshot = ["snapshot", child.pid, "--force", "-o", folder / "saved"]
        pauses = {
            "heap": pause_during(child, "heap", child.pid),
            "snapshot": pause_during(child, *snapshot),
            "dump": pause_during(child, "dump", child.pid, "--force", "-o", core),
        }
        if objects <= EVENTPIPE_LIMIT:
            pauses["snapshot --eventpipe"] = pause_during(child, *snapshot, "--eventpipe")
    report = json.loads(subprocess.check_output([HINDCAST, "heap", core, "--retained", "--json"]))
    assert report["count"] >= objects and report["holders"][0]["path"][0].endswith("Customers")
    runs = 3 if objects == OBJECTS else 1
    statistics = measure([HINDCAST, "heap", core], runs)
    retained = measure([HINDCAST, "heap", core, "--retained"], runs)
    return Figures(report["count"], statistics, retained, pauses)


def show(figures: Figures) -> None:
    costs = {"types": figures.statistics, "retained sizes and root paths": figures.retained}
    print_table(
        f"A core of {figures.objects:,} .NET objects",
        ["Analysis", "Wall s", "CPU s", "Peak MB"],
        [[name, f"{c.wall:.2f}", f"{c.cpu:.2f}", f"{c.peak_mb:.0f}"] for name, c in costs.items()],
    )
    rows = [[name, f"{pause:.2f}"] for name, pause in figures.pauses.items()]
    print_table("The same heap in a live process", ["Command", "Paused s"], rows)


def judge(what: str, value: float, most: float) -> None:
    print(f"{what} under {most:.3g}: {value:.2f}, {verdict(value < most)}")


def main() -> None:
    larger = int(os.environ.get("HINDCAST_BENCH_OBJECTS", 0))
    with tempfile.TemporaryDirectory() as folder:
        base = run(OBJECTS, Path(folder))
        show(base)
        pause = base.pauses["snapshot"]
        judge("Type statistics, seconds,", base.statistics.wall, MOST_STATISTICS_S)
        judge("Retained sizes, seconds,", base.retained.wall, MOST_RETAINED_S)
        judge("Our bytes an object", base.bytes_an_object(), MOST_BYTES_AN_OBJECT)
        judge("A snapshot's pause, seconds,", pause, MOST_PAUSE_S)
        judge("That pause over EventPipe's", pause / base.pauses["snapshot --eventpipe"], 1)
        if larger:
            large = run(larger, Path(folder))
            show(large)
            time = large.retained.cpu / base.retained.cpu * base.objects / large.objects
            judge("Time an object over the smaller heap's", time, MOST_SUPERLINEAR)
            memory = large.bytes_an_object() / base.bytes_an_object()
            judge("Memory an object over the smaller heap's", memory, MOST_SUPERLINEAR)
