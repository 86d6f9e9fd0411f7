"""`hindcast why` on a deadlock among many threads, beside gdb and eu-stack."""

import contextlib
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from harness import HINDCAST, ROOT, Cost, compile_program, measure, measure_once
from harness import print_table, verdict

SIZES = (1000, 2500, 5000, 10000)
LEAST_SPEEDUP = 15
LONGEST_PAUSE_MS = 50
MOST_MEMORY_MB = 100
MOST_GROWTH = 1.15  # linear, with room for noise
PEER_SECONDS = 20  # a peer is cut off then, which makes its figures lower bounds
GDB = ["gdb", "-nx", "-batch", "-ex", "thread apply all bt"]


@dataclass
class Stuck:
    process: "subprocess.Popen[str]"
    deadlocked: set[int]


@contextlib.contextmanager
def stuck(program: Path, threads: int, preload: Path | None = None) -> Iterator[Stuck]:
    with subprocess.Popen(
        [program, "deadlock", str(threads), "3600"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "LD_PRELOAD": str(preload or "")},
    ) as process:
        try:
            assert process.stdout
            actors = set()
            while (line := process.stdout.readline()).startswith("tid "):
                actors.add(int(line.split()[2]))
            if not line.startswith("ready"):
                raise RuntimeError(f"cannot start {threads} threads; see `ulimit -u`")
            yield Stuck(process, actors)
        finally:
            process.kill()


def diagnose(target: object, hung: Stuck, threads: int) -> Cost:
    """The cost of the text report, once it is known that the diagnosis is right."""
    report = json.loads(subprocess.check_output([HINDCAST, "why", "--json", str(target)]))
    found = [set(each["threads"]) for each in report["findings"] if each["kind"] == "deadlock"]
    if found != [hung.deadlocked] or len(report["threads"]) < threads:
        raise RuntimeError(f"missed the deadlock of {hung.deadlocked}: {report['findings']}")
    return measure([HINDCAST, "why", target])


def run_peer(command: Sequence[object], threads: int) -> Cost:
    """One run, which counts only if the peer walked the stacks or was still at it when cut off."""
    limited = ["timeout", "--foreground", "--signal=KILL", PEER_SECONDS, *command]
    with tempfile.TemporaryFile() as listing:
        cost = measure_once(limited, status=None, stdout=listing)
        listing.seek(0)
        walked = sum(b"pool_worker" in line for line in listing)
    if walked < threads and cost.wall < PEER_SECONDS:
        raise RuntimeError(f"{command} walked only {walked} of {threads} stacks")
    return cost


def longest_gap_ms(hung: Stuck) -> float:
    assert hung.process.stdin and hung.process.stdout
    print(file=hung.process.stdin, flush=True)
    return int(hung.process.stdout.readline()) / 1e6


def pause_ms(hung: Stuck, command: Sequence[object]) -> float:
    longest_gap_ms(hung)
    measure_once(command)
    return longest_gap_ms(hung)


def bench_pause(program: Path) -> None:
    heartbeat = compile_program(ROOT / "bench/heartbeat.c", "-shared", "-fPIC")
    with stuck(program, 1000, heartbeat) as hung:
        pid = hung.process.pid
        longest_gap_ms(hung)
        time.sleep(0.5)
        undisturbed = longest_gap_ms(hung)
        ours = [pause_ms(hung, [HINDCAST, "why", pid]) for _ in range(5)]
        gdb = pause_ms(hung, [*GDB, "-p", pid])
    median = statistics.median(ours)
    print_table(
        "Longest gap in a 1 ms heartbeat inside a target of 1,000 threads",
        ["While running", "Gap", f"Under {LONGEST_PAUSE_MS} ms"],
        [
            ["nothing", f"{undisturbed:.1f} ms", ""],
            ["hindcast why, median of 5", f"{median:.1f} ms", verdict(median < LONGEST_PAUSE_MS)],
            [
                "hindcast why, worst of 5",
                f"{max(ours):.1f} ms",
                verdict(max(ours) < LONGEST_PAUSE_MS),
            ],
            ["gdb", f"{gdb:.0f} ms", ""],
        ],
    )


def cost_cells(cost: Cost) -> list[str]:
    return [f"{cost.wall:.3f} s", f"{cost.cpu:.3f} s", f"{cost.peak_mb:.0f} MB"]


def compare(kind: str, ours: Cost, peers: dict[str, list[object]]) -> None:
    memory = f"under {MOST_MEMORY_MB} MB: {verdict(ours.peak_mb < MOST_MEMORY_MB)}"
    rows = [["hindcast why", *cost_cells(ours), "", memory]]
    for name, command in peers.items():
        cost = run_peer(command, SIZES[-1])
        ratio = cost.wall / ours.wall
        bound = "over " if cost.wall >= PEER_SECONDS else ""
        met = ratio >= LEAST_SPEEDUP
        goal = f"{LEAST_SPEEDUP} times: {verdict(met) if met or not bound else 'NOT SHOWN'}"
        rows.append([name, *(bound + cell for cell in [*cost_cells(cost), f"{ratio:.1f}"]), goal])
    header = ["Tool", "Time", "CPU", "Peak memory", "Times ours", "Goal"]
    print_table(f"A deadlock among {SIZES[-1]:,} threads, {kind}", header, rows)


def growth(costs: list[Cost]) -> float:
    """The power of the thread count that CPU time follows, over the last two doublings."""
    return math.log(costs[-1].cpu / costs[-3].cpu, SIZES[-1] / SIZES[-3])


def print_scaling(series: dict[str, list[Cost]]) -> None:
    print_table(
        "CPU time of `hindcast why` by threads (growth is the exponent: 1 is linear, 2 quadratic)",
        ["Target", *(f"{size:,}" for size in SIZES), "Growth", "Linear"],
        [
            [
                kind,
                *(f"{cost.cpu:.3f} s" for cost in costs),
                f"{growth(costs):.2f}",
                verdict(growth(costs) < MOST_GROWTH),
            ]
            for kind, costs in series.items()
        ],
    )


def main() -> None:
    os.environ.pop("DEBUGINFOD_URLS", None)
    program = compile_program(ROOT / "tests/programs/stuck.c")
    bench_pause(program)
    live: list[Cost] = []
    dumped: list[Cost] = []
    with tempfile.TemporaryDirectory(dir=program.parent) as folder:
        core = Path(folder) / "core"
        for size in SIZES:
            with stuck(program, size) as hung:
                pid = hung.process.pid
                live.append(diagnose(pid, hung, size))
                measure_once([HINDCAST, "dump", pid, "-o", core, "--force"])
                if size == SIZES[-1]:
                    peers = {"gdb": [*GDB, "-p", pid], "eu-stack": ["eu-stack", "-p", pid]}
                    compare("live", live[-1], peers)
            dumped.append(diagnose(core, hung, size))
        on_core: dict[str, list[object]] = {
            "gdb": [*GDB, program, core],
            "eu-stack": ["eu-stack", "--core", core, "-e", program],
        }
        compare("in a core", dumped[-1], on_core)
    print_scaling({"live": live, "core": dumped})
