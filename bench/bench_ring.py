"""What a ring costs over a plain recording. Those of tar, redis and the heap wrap.

The program is timed, without the finishing of its trace. The kinds of recording take turns, and the
fastest run of each counts, since whatever else the machine does can only add time.
"""

import os
import platform
import select
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

from bench_record import PROGRAMS, WORKS, Bench, Command
from harness import HINDCAST, ROOT, compile_program, print_table, verdict

MOST = 1.2
RUNS, HEAP_RUNS = 5, 3
RING_MB = {"python3": 64, "tar": 64, "redis": 4}
HEAP_MB, HEAP_RING_MB = 512, 128
# A request logs a little over 1 KB, so the timed ones span three of the ring's longest segments.
FIRST_REQUESTS, HEAP_REQUESTS = 40000, 178000


def recording(folder: Path, ring_mb: int | None) -> Command:
    """Removes the last trace first, so that the disk is not busy with it."""
    traces = folder / "traces"
    shutil.rmtree(traces, ignore_errors=True)
    traces.mkdir()
    flags = ["--ring", "--max-file", ring_mb] if ring_mb else []
    return [HINDCAST, "record", "-o", traces / "trace.hct", *flags, "--"]


def start(command: Command, stdout: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
    words = [str(word) for word in command]
    return subprocess.Popen(words, stdout=stdout, stderr=subprocess.DEVNULL)


def program_seconds(command: Command) -> float:
    began = time.perf_counter()
    with start(command) as recorder:
        children = Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children")
        while not (pids := children.read_text().split()):
            assert recorder.poll() is None, "the recorder has failed"
            time.sleep(0.001)
        program = os.pidfd_open(int(pids[0]))
        select.select([program], [], [])
        seconds = time.perf_counter() - began
        os.close(program)
    assert recorder.returncode == 0
    return seconds


def row(name: str, ring_mb: int, plain: Sequence[float], ring: Sequence[float]) -> list[object]:
    ratio = min(ring) / min(plain)
    spread = max(sorted(times)[1] / min(times) - 1 for times in (plain, ring))
    figures = [f"{min(plain):.2f}", f"{ratio:.2f}", f"{spread:.0%}"]
    return [name, ring_mb, *figures, f"{MOST}: {verdict(ratio <= MOST)}"]


def real_program(folder: Path, name: str) -> list[object]:
    work = next(work for work in WORKS if work.name == name)
    bench = Bench(folder, 0.4)
    command = work.command(bench)
    seconds: Callable[[Command], float] = (
        (lambda server: bench.under_load(server).wall) if work.is_server else program_seconds
    )
    plain, ring = [], []
    for _ in range(RUNS):
        plain.append(seconds([*recording(folder, None), *command]))
        ring.append(seconds([*recording(folder, RING_MB[name]), *command]))
    return row(name, RING_MB[name], plain, ring)


@dataclass
class HeapRun:
    first_pause: float
    seconds: float
    pause: float
    finishing: float


def run_heap(command: Command, finishes: bool) -> HeapRun:
    with start(command, subprocess.PIPE) as recorder:
        assert recorder.stdout
        first, later = (recorder.stdout.readline().split() for _ in range(2))
        ended = time.perf_counter()
        if not finishes:
            recorder.kill()
    assert not finishes or recorder.returncode == 0
    return HeapRun(float(first[1]), float(later[0]), float(later[1]), time.perf_counter() - ended)


def large_heap(folder: Path) -> tuple[list[list[object]], list[list[object]]]:
    program = [compile_program(PROGRAMS / "big_heap.c"), HEAP_MB, FIRST_REQUESTS, HEAP_REQUESTS]
    older = compile_program(ROOT / "tests" / "programs" / "service" / "older_kernel.c")
    wrappers: dict[str, Command] = {"heap": [], "heap-compared": [older]}
    plain = []
    rings: dict[str, list[HeapRun]] = {name: [] for name in wrappers}
    for turn in range(HEAP_RUNS):
        plain.append(run_heap([*recording(folder, None), *program], False).seconds)
        for name, wrapper in wrappers.items():
            command = [*wrapper, *recording(folder, HEAP_RING_MB), *program]
            rings[name].append(run_heap(command, turn == HEAP_RUNS - 1))
    rows = []
    pauses: list[list[object]] = []
    for name, runs in rings.items():
        rows.append(row(name, HEAP_RING_MB, plain, [run.seconds for run in runs]))
        first, later = min(run.first_pause for run in runs), min(run.pause for run in runs)
        finishing = runs[-1].finishing
        pauses.append([name, f"{first * 1000:.0f}", f"{later * 1000:.0f}", f"{finishing:.1f}"])
    return rows, pauses


def main(names: Sequence[str] = ()) -> None:
    if platform.machine() != "x86_64":
        print("ring: skipped, because recording needs x86-64")
        return
    rows = []
    pauses: list[list[object]] = []
    for name in names or [*RING_MB, "heap"]:
        with tempfile.TemporaryDirectory() as folder:
            if name == "heap":
                heap_rows, pauses = large_heap(Path(folder))
                rows += heap_rows
            else:
                rows.append(real_program(Path(folder), name))
    header = ["work", "ring MB", "plain s", "ring", "next fastest", "at most"]
    print_table("Ring: wall time against a plain recording", header, rows)
    header = ["work", "pause for the base ms", "longest later pause ms", "finishing s"]
    print_table(f"Ring: a heap of {HEAP_MB} MB in a ring of {HEAP_RING_MB} MB", header, pauses)


if __name__ == "__main__":
    main(sys.argv[1:])
