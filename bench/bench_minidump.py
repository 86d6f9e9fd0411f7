"""`hindcast why` on a Windows minidump beside lldb, and on a dump of many gigabytes."""

import importlib.util
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import HINDCAST, ROOT, measure, print_table, verdict

FUNCTIONS, THREADS, DEPTH = 2000, 200, 20
LEAST_SPEEDUP = 5
HOLE = 16 << 30
MOST_MEMORY_MB = 100


def load_dump_writer() -> Any:
    spec = importlib.util.spec_from_file_location("windows", ROOT / "tests/support/windows.py")
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def write_program(path: Path) -> Path:
    lines = ["volatile int sink;", "__attribute__((noinline)) int f0(void) { return sink; }"]
    for i in range(1, FUNCTIONS):
        lines.append(f"__attribute__((noinline)) int f{i}(void) {{ return f{i - 1}() + {i}; }}")
    path.write_text("\n".join([*lines, "int start(void) { return f1(); }"]))
    return path


def make_threads(windows: Any, image: Any) -> list[Any]:
    """Each function is `sub rsp, 40` and a call, so a frame is 40 bytes and a return address."""
    starts, threads = image.functions(), []
    for index in range(THREADS):
        first = 1 + index * (FUNCTIONS - DEPTH - 1) // THREADS
        pc, *callers = (starts[f"f{first + level}"] + 9 for level in range(DEPTH))
        stack = b"".join(struct.pack("<40xQ", address) for address in [*callers, 0])
        threads.append(windows.Thread(4 + 4 * index, {"pc": pc, "sp": (index + 1) << 20}, stack))
    return threads


def main() -> None:
    windows = load_dump_writer()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        image = windows.build(write_program(folder / "service.c"), folder, "x64")
        threads = make_threads(windows, image)
        dump = windows.Dump("x64", [image], threads, exception=(0xC0000005, [0, 0]))
        small = dump.write(folder / "small.dmp")
        dump.full, dump.hole = True, HOLE
        huge = dump.write(folder / "huge.dmp")

        why = [str(HINDCAST), "why", "--all", "--symbols", name]
        lldb = windows.lldb_command("lldb", small, image)
        report = json.loads(subprocess.check_output([*why, "--json", small]))
        frames = [frame for thread in report["threads"] for frame in thread["frames"]]
        named = sum(bool(frame["function"] and frame["line"]) for frame in frames)
        assert named == THREADS * DEPTH, f"only {named} frames were named"
        lldb_named = windows.output(*lldb).count("service.c:")
        ours, theirs, large = measure([*why, small]), measure(lldb), measure([*why, huge])

    print_table(
        f"A minidump of {THREADS} threads, with a PDB of {FUNCTIONS} functions",
        ["Tool", "Frames with lines", "Wall s", "CPU s", "Peak MB"],
        [
            [tool, count, f"{cost.wall:.3f}", f"{cost.cpu:.3f}", f"{cost.peak_mb:.0f}"]
            for tool, count, cost in [
                ("hindcast", named, ours),
                ("lldb", lldb_named, theirs),
                (f"hindcast, {HOLE >> 30} GB sparse full dump", "", large),
            ]
        ],
    )
    speedup = theirs.wall / ours.wall
    print(
        f"At least {LEAST_SPEEDUP} times lldb: {speedup:.0f}, {verdict(speedup >= LEAST_SPEEDUP)}"
    )
    print(f"The large dump in under {MOST_MEMORY_MB} MB: {verdict(large.peak_mb < MOST_MEMORY_MB)}")
