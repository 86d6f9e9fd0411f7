"""Timing and tables for the benchmarks. Every figure is taken beside a peer in the same run."""

import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("HINDCAST_BUILD", ROOT / "build"))
HINDCAST = BUILD / "hindcast"


@dataclass
class Cost:
    wall: float  # seconds
    cpu: float  # seconds, children included
    peak_mb: float


def measure_once(command: Sequence[object], status: int | None = 0, **options: Any) -> Cost:
    """Runs a command with its output discarded. A status of None accepts any."""
    words = [str(word) for word in command]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
    with tempfile.TemporaryFile() as errors, tempfile.NamedTemporaryFile("r") as peak:
        # A child of this interpreter would start with our own peak memory as its own.
        wrapped = ["/usr/bin/time", "-q", "-f", "%M", "-o", peak.name, *words]
        start = time.perf_counter()
        child = subprocess.Popen(wrapped, stderr=errors, **options)
        _, raw_status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(raw_status)
        if status not in (None, child.returncode):
            errors.seek(0)
            raise RuntimeError(f"{words} exited with {child.returncode}: {errors.read()[-2000:]!r}")
        return Cost(wall, usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024)


def measure(command: Sequence[object], runs: int = 3, **options: Any) -> Cost:
    """The median times and the highest peak of several runs."""
    costs = [measure_once(command, **options) for _ in range(runs)]
    return Cost(
        statistics.median(cost.wall for cost in costs),
        statistics.median(cost.cpu for cost in costs),
        max(cost.peak_mb for cost in costs),
    )


def compile_program(source: Path, *flags: str) -> Path:
    binary = BUILD / "bench" / source.stem
    binary.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-O2", "-g", "-pthread", source, "-o", binary, *flags], check=True)
    return binary


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Markdown, ready for the docs."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n### {title}\n")
    for row in cells:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths)) + " |")
    print(flush=True)
