"""What a ring costs over a plain recording. Those of tar, redis and the heap wrap."""

import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Sequence

from bench_record import PROGRAMS, WORKS, Bench, Command, run
from harness import HINDCAST, ROOT, compile_program, print_table, verdict

MOST = 1.2
RING_MB = {"python3": 64, "tar": 64, "redis": 4}
HEAP_MB, HEAP_RING_MB, HEAP_REQUESTS = 512, 128, 200000


def recording(folder: Path, ring_mb: int | None) -> Command:
    flags = ["--ring", "--max-file", ring_mb] if ring_mb else []
    return [HINDCAST, "record", "--force", "-o", folder / "trace.hct", *flags, "--"]


def row(name: str, ring_mb: int, runs: int, seconds: Callable[[int | None], float]) -> list[object]:
    """Takes turns, so that a machine whose speed drifts slows both alike."""
    pairs = [(seconds(None), seconds(ring_mb)) for _ in range(runs)]
    ratio = statistics.median(ring / plain for plain, ring in pairs)
    plain = statistics.median(plain for plain, _ in pairs)
    return [name, ring_mb, f"{plain:.2f}", f"{ratio:.2f}", f"{MOST}: {verdict(ratio <= MOST)}"]


def real_program(folder: Path, name: str) -> list[object]:
    work = next(work for work in WORKS if work.name == name)
    bench = Bench(folder, 0.4)
    command = work.command(bench)
    return row(
        name, RING_MB[name], 3, lambda mb: run(bench, work, [*recording(folder, mb), *command]).wall
    )


def large_heap(
    folder: Path, name: str, wrapper: Command, pauses: list[list[object]]
) -> list[object]:
    """Timed by the program, so without the trimming after its end."""
    program = [compile_program(PROGRAMS / "big_heap.c"), HEAP_MB, HEAP_REQUESTS]
    last: list[object] = []

    def seconds(ring_mb: int | None) -> float:
        words = [str(word) for word in (*wrapper, *recording(folder, ring_mb), *program)]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            assert child.stdout
            total, longest = map(float, child.stdout.readline().split())
            ended = time.perf_counter()
        last[:] = [name, f"{longest * 1000:.0f}", f"{time.perf_counter() - ended:.1f}"]
        return total

    result = row(name, HEAP_RING_MB, 1, seconds)
    pauses.append(last)
    return result


def main(names: Sequence[str] = ()) -> None:
    if platform.machine() != "x86_64":
        print("ring: skipped, because recording needs x86-64")
        return
    older = compile_program(ROOT / "tests" / "programs" / "service" / "older_kernel.c")
    heaps: dict[str, Command] = {"heap": [], "heap-compared": [older]}
    rows = []
    pauses: list[list[object]] = []
    for name in names or [*RING_MB, *heaps]:
        with tempfile.TemporaryDirectory() as folder:
            if name in heaps:
                rows.append(large_heap(Path(folder), name, heaps[name], pauses))
            else:
                rows.append(real_program(Path(folder), name))
    header = ["work", "ring MB", "plain s", "ring", "at most"]
    print_table("Ring: wall time against a plain recording", header, rows)
    header = ["work", "longest pause ms", "finishing s"]
    print_table(f"Ring: a heap of {HEAP_MB} MB in a ring of {HEAP_RING_MB} MB", header, pauses)


if __name__ == "__main__":
    main(sys.argv[1:])
