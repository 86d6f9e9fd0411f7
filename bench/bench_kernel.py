"""`hindcast tasks`: how often a running task's stack is recovered exactly, and what a dump costs.

The guests' stops are cached, so only the first run boots anything. HINDCAST_STOPS sets how many
there are of each workload on each kernel.
"""

import importlib
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from harness import HINDCAST, ROOT, measure, print_table, verdict

KERNELS = ["6.1", "6.12-signed"]
LEAST_EXACT, LEAST_COVERED = 0.75, 0.97
MOST_SECONDS, LARGER = 0.3, 10
DRGN_SCRIPT = """
from drgn.helpers.linux import for_each_task
for task in for_each_task(prog):
    try:
        print(task.comm, prog.stack_trace(task))
    except ValueError as error:
        print(error)
"""


def support(name: str) -> Any:
    sys.path.append(str(ROOT / "tests"))
    return importlib.import_module(f"support.{name}")


def tally_stops(workloads: list[str], each: int, image: Path) -> dict[str, Counter[str]]:
    stops = support("kernel_stops")
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for kernel in KERNELS:
        for stop in stops.stops(kernel, workloads, each, image):
            report = json.loads(subprocess.check_output([HINDCAST, "tasks", "--json", image]))
            for key in (stop["workload"], f"all, on {kernel}", "all"):
                tallies[key].update(["stops", *stops.grade(stop, report)])
    return tallies


def report_accuracy(title: str, tallies: dict[str, Counter[str]], judged: bool) -> None:
    def share(tally: Counter[str], key: str, of: str = "in kernel") -> str:
        return f"{tally[key] / tally[of]:.1%}" if tally[of] else "-"

    columns = ["exact", "holds every live record", "or an alternative does", "firm part right"]
    rows = [
        [name, tally["stops"], tally["in kernel"], *(share(tally, key) for key in columns)]
        for name, tally in sorted(tallies.items(), key=lambda item: item[0].startswith("all"))
    ]
    print_table(title, ["workload", "stops", "in kernel", *columns], rows)
    total = tallies["all"]
    print(
        f"Said to be probably in user mode: {share(total, 'user, said so', 'user')} of the "
        f"{total['user']} stops there, {share(total, 'taken for user')} of those in the kernel."
    )
    print(
        f"Not graded: {total['no record']} stops on entering or leaving the kernel, where the "
        f"frame pointer leads to no record, and {total['idle']} in the idle task."
    )
    for key, least in (("exact", LEAST_EXACT), ("holds every live record", LEAST_COVERED)):
        if judged:
            print(
                f"{key}: at least {least:.0%}: {verdict(total[key] >= least * total['in kernel'])}"
            )


def with_virtual_addresses(vmcore: Path, copy: Path) -> Path:
    """drgn needs the segment to be where the kernel's image is, which QEMU does not say."""
    shutil.copy(vmcore, copy)
    with open(copy, "r+b") as file:
        head = bytearray(file.read(1 << 14))
        offset = int(head.split(b"kimage_voffset)=")[1].split()[0], 16)
        segment = struct.unpack_from("<Q", head, 32)[0] + 56  # the one after the notes
        physical = struct.unpack_from("<Q", head, segment + 24)[0]
        struct.pack_into("<Q", head, segment + 16, physical + offset)
        file.seek(0)
        file.write(head)
    return copy


def report_cost(folder: Path) -> None:
    dumps = support("kernel_dumps").dumps("6.1").folder
    # The rest is written out, so that it costs as much to search as a real machine's would.
    large = folder / "large.raw"
    shutil.copy(dumps / "ram.raw", large)
    with open(large, "ab") as file:
        for _ in range((LARGER - 1) * 256):
            file.write(b"\xa5" * (1 << 20))
    files = [dumps / "ram.raw", large, dumps / "vmcore.elf", dumps / "vmcore.flat"]
    costs = {f"hindcast, {file.name}": (file, measure([HINDCAST, "tasks", file])) for file in files}
    small, big = (cost for _, cost in list(costs.values())[:2])
    if drgn := shutil.which("drgn"):
        vmlinux = support("machine").MODELS["6.1"].kernel.vmlinux()
        core = with_virtual_addresses(files[2], folder / "vmcore")
        (script := folder / "stacks.py").write_text(DRGN_SCRIPT)
        for name, command in {
            "hindcast, with vmlinux": [HINDCAST, "tasks", files[2], "--vmlinux", vmlinux],
            "drgn, with vmlinux": [drgn, "-q", "-c", core, "-s", vmlinux, script],
        }.items():
            costs[name] = (files[2], measure(command))
    rows = [
        [
            name,
            file.stat().st_size >> 20,
            f"{cost.wall:.3f}",
            f"{cost.cpu:.3f}",
            f"{cost.peak_mb:.0f}",
        ]
        for name, (file, cost) in costs.items()
    ]
    print_table("Every task's stack", ["", "file, MB", "wall, s", "CPU, s", "peak, MB"], rows)
    print(f"256 MB in under {MOST_SECONDS} s: {verdict(small.wall < MOST_SECONDS)}")
    print(
        f"{LARGER} times the RAM, no worse than linear: {verdict(big.wall <= LARGER * small.wall)}"
    )


def main() -> None:
    stops, each = support("kernel_stops"), int(os.environ.get("HINDCAST_STOPS", 50))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report_cost(folder)
        tallies = tally_stops(stops.HELD_OUT, each, folder / "stop.raw")
        report_accuracy("Running tasks without registers, on held-out workloads", tallies, True)
        if os.environ.get("HINDCAST_TUNING"):
            tallies = tally_stops(stops.TUNING, each, folder / "stop.raw")
            report_accuracy("The same, on the workloads that shaped the rules", tallies, False)
