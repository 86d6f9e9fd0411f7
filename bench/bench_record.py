"""What recording and replay cost, beside a native run, valgrind and qemu-user.

Run on its own, it takes the names of the rows wanted, --no-peers and --scale.
"""

import argparse
import os
import platform
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Sequence

from harness import HINDCAST, ROOT, Cost, compile_program, measure, print_table, verdict

PROGRAMS = ROOT / "bench" / "programs"
PYTHON = "/usr/bin/python3"
PEERS = {"valgrind": ["valgrind", "-q", "--tool=none"], "qemu-user": ["qemu-x86_64"]}
PEER_PATIENCE = 15  # seconds; a slower peer is shown as a lower bound
COMPUTATION = ["gzip", "xz", "bzip2", "sqlite3", "lua", "python3", "perl"]

Command = Sequence[object]


@dataclass
class Bench:
    """Makes the inputs, and the command for each row."""

    folder: Path
    scale: float

    def amount(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def text(self, megabytes: float) -> Path:
        chance = random.Random(1)
        letters = "eeetttaaooiinnsshrdlcumwfgypbvk"
        words = ["".join(chance.choices(letters, k=chance.randint(2, 9))) for _ in range(20000)]
        weights = [1 / rank for rank in range(1, len(words) + 1)]
        path = self.folder / "text"
        count = self.amount(int(megabytes * 160000))
        path.write_text(" ".join(chance.choices(words, weights, k=count)))
        return path

    def tar(self) -> Command:
        """Small files, as in a source tree. They are named several times to save disk space."""
        text = self.text(1).read_bytes()
        chance = random.Random(2)
        for number in range(10000):
            path = self.folder / "tree" / str(number // 50) / f"{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            start = chance.randrange(len(text))
            path.write_bytes(text[start : start + int(chance.lognormvariate(8, 1.2))])
        archive = self.folder / "tree.tar"
        trees = ["tree"] * self.amount(10)
        return ["tar", "--hard-dereference", "-cf", archive, "-C", self.folder, *trees]

    def java(self) -> Command:
        subprocess.run(["javac", "-d", self.folder, PROGRAMS / "Work.java"], check=True)
        return ["java", "-cp", self.folder, "Work", self.amount(400)]

    def sqlite(self) -> Command:
        rows = f".parameter set @rows {self.amount(1200000)}"
        return ["sqlite3", ":memory:", rows, f".read {PROGRAMS / 'work.sql'}"]

    def redis(self) -> Command:
        listen = ["--port", 0, "--unixsocket", self.folder / "socket"]
        return ["redis-server", *listen, "--save", "", "--dir", self.folder]

    def under_load(self, server: Command, status: int | None = 0) -> Cost:
        """The wall time is that of the requests alone, so its ratio is that of the throughput."""
        socket = self.folder / "socket"
        socket.unlink(missing_ok=True)
        process = subprocess.Popen([str(word) for word in server], stdout=subprocess.DEVNULL)
        try:
            while not socket.exists() and process.poll() is None:
                time.sleep(0.01)
            requests = ["-n", self.amount(150000), "-t", "set,get", "-r", 100000]
            client = ["timeout", PEER_PATIENCE, "redis-benchmark", "-q", "-s", socket, *requests]
            wall = measure(client, runs=1, status=status).wall
        finally:
            subprocess.run(["redis-cli", "-s", socket, "shutdown"], capture_output=True)
            usage = os.wait4(process.pid, 0)[2]
        return Cost(wall, usage.ru_utime + usage.ru_stime, 0)


@dataclass
class Work:
    name: str
    limit: float | None  # times the native run's wall time
    command: Callable[[Bench], Command]
    runs: int = 1
    is_server: bool = False


WORKS = [
    Work("gzip", 2.5, lambda b: ["gzip", "-9c", b.text(24)]),
    Work("xz", 2.5, lambda b: ["xz", "-6c", "-T1", b.text(4)]),
    Work("bzip2", 2.5, lambda b: ["bzip2", "-9c", b.text(24)]),
    Work("sqlite3", 2.5, Bench.sqlite),
    Work("lua", 2.5, lambda b: ["lua5.4", PROGRAMS / "work.lua", b.amount(120)]),
    Work("python3", 2.5, lambda b: [PYTHON, PROGRAMS / "work.py", b.amount(160)]),
    Work("perl", 2.5, lambda b: ["perl", PROGRAMS / "work.pl", b.amount(160)]),
    Work("tar", 2, Bench.tar, runs=3),
    Work("redis", 2, Bench.redis, is_server=True),
    Work("start-up", 15, lambda b: [PYTHON, "-c", "pass"], runs=9),
    Work("node", 3, lambda b: ["node", PROGRAMS / "work.js", b.amount(200)]),
    Work("java", 3, Bench.java),
    Work(
        "4-threads", None, lambda b: [compile_program(PROGRAMS / "four_threads.c"), b.amount(500)]
    ),
]


@dataclass
class Result:
    work: Work
    native: Cost
    recorded: Cost
    replayed: Cost
    trace_mb: float
    growth: float | None = None  # MB a second
    peers: dict[str, str] = field(default_factory=dict)
    peer_walls: dict[str, float] = field(default_factory=dict)

    @property
    def slowdown(self) -> float:
        return self.recorded.wall / self.native.wall

    @property
    def replay_ratio(self) -> float:
        return self.replayed.cpu / self.recorded.cpu


def recording(trace: Path, command: Command) -> Command:
    return [HINDCAST, "record", "--force", "-o", trace, "--", *command]


def run(bench: Bench, work: Work, command: Command, status: int | None = 0) -> Cost:
    if work.is_server:
        return bench.under_load(command, status)
    return measure(command, runs=work.runs, status=status)


def run_peer(bench: Bench, result: Result, name: str, command: Command) -> None:
    program = shutil.which(str(command[0]))
    limited = [] if result.work.is_server else ["timeout", "-s", "KILL", PEER_PATIENCE]
    start = time.perf_counter()
    try:
        wall = run(bench, result.work, [*limited, *PEERS[name], program, *command[1:]]).wall
    except (RuntimeError, FileNotFoundError):
        gave_up = time.perf_counter() - start >= PEER_PATIENCE
        result.peers[name] = f"> {PEER_PATIENCE / result.native.wall:.1f}" if gave_up else "fails"
        return
    result.peers[name] = f"{wall / result.native.wall:.2f}"
    result.peer_walls[name] = wall


def growth(bench: Bench, result: Result) -> float:
    """Against a recording of a tenth of the work, which holds the same program and libraries."""
    trace = bench.folder / "short.hct"
    command = result.work.command(Bench(bench.folder, bench.scale / 10))
    short = measure(recording(trace, command), runs=1)
    return (result.trace_mb - trace.stat().st_size / 1e6) / (result.recorded.wall - short.wall)


def compare(work: Work, scale: float, with_peers: bool) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), scale)
        trace = bench.folder / "trace.hct"
        command = work.command(bench)
        native = run(bench, work, command)
        recorded = run(bench, work, recording(trace, command))
        replayed = measure([HINDCAST, "replay", trace], runs=work.runs)
        result = Result(work, native, recorded, replayed, trace.stat().st_size / 1e6)
        for name in PEERS if with_peers else ():
            run_peer(bench, result, name, command)
        if work.name in ("lua", "python3", "perl"):  # the others read their input or use threads
            result.growth = growth(bench, result)
        return result


def row(result: Result) -> list[object]:
    limit = result.work.limit
    return [
        result.work.name,
        f"{result.native.wall:.3f}",
        f"{result.slowdown:.2f}",
        *(result.peers.get(name, "") for name in PEERS),
        f"{limit}: {verdict(result.slowdown <= limit)}" if limit else "",
        f"{result.recorded.cpu / result.native.cpu:.2f}",
        f"{result.replay_ratio:.2f}",
        f"{result.trace_mb:.1f}",
    ]


def summary(results: list[Result]) -> list[list[object]]:
    figures = [("replay against recording, CPU, worst", max(r.replay_ratio for r in results), 1.5)]
    if slowdowns := [r.slowdown for r in results if r.work.name in COMPUTATION]:
        figures.append(("computation, geometric mean", statistics.geometric_mean(slowdowns), 1.6))
    if growths := [r.growth for r in results if r.growth is not None]:
        figures.append(("trace growth on computation, MB/s, worst", max(growths), 0.1))
    for result in results:
        if result.work.name == "start-up" and "qemu-user" in result.peer_walls:
            ratio = result.recorded.wall / result.peer_walls["qemu-user"]
            figures.append(("start-up against qemu-user", ratio, 1))
    return [[name, f"{value:.3f}", most, verdict(value <= most)] for name, value, most in figures]


def main(names: Sequence[str] = (), scale: float = 1, with_peers: bool = True) -> None:
    if platform.machine() != "x86_64":
        print("record: skipped, because recording needs x86-64")
        return
    results = [compare(w, scale, with_peers) for w in WORKS if not names or w.name in names]
    header = ["work", "native s", "hindcast", *PEERS, "at most", "CPU", "replay", "trace MB"]
    print_table("Recording: wall time against native", header, [row(r) for r in results])
    print_table("Recording: other limits", ["figure", "measured", "at most", ""], summary(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(work.name for work in WORKS))
    parser.add_argument("--scale", type=float, default=1, help="of the amount of work")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    main(options.names, options.scale, not options.no_peers)
