"""Dumps of real guests with the truth about them, made once and kept in the cache.

A folder holds one stop in four forms (FORMS), at which CPU 0 ran a program and CPU 1 the kernel,
`idle.raw` from before, and `panic.raw` and `panic.elf` from after the guest was made to panic.
"""

import json
import mmap
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from support import CACHE, exclusive, wait_until
from support.machine import MODELS, RAM_BASE, Machine, Model, unflatten

FORMS = ["ram.raw", "vmcore.elf", "vmcore.kdump", "vmcore.flat"]


def _tasks(report):
    tasks = {}
    for block in report.split("TASK ")[1:]:
        tid, tgid, state, name = block.split("\n")[0].split(" ", 3)
        stack = re.findall(r"^\[<\w+>\] (\S+)\+(0x\w+)/0x\w+(?: \[(\w+)\])?", block, re.M)
        tasks[tid] = {"tgid": int(tgid), "state": state, "name": name, "stack": stack}
    return tasks


def _settled_tasks(machine):
    """The tasks, once two reports in a row agree on the sleepers that init starts."""
    reports = [None]

    def settled():
        tasks = _tasks(machine.tell("truth"))
        reports.append({tid: task for tid, task in tasks.items() if task["state"] in "SDTZ"})
        return reports[-1] == reports[-2] and tasks

    return wait_until(settled, "the guest's tasks to fall asleep", timeout=600)


def _stop(machine):
    machine.qmp("cont")
    time.sleep(0.03)
    machine.qmp("stop")
    return [machine.registers(cpu) for cpu in range(2)]


def _stop_idle(machine):
    """Two CPUs at one instruction are at the one that waits for an interrupt."""
    return len({cpu["pc"] for cpu in _stop(machine)}) == 1


def _stop_in_user_and_kernel(machine):
    """On ARM64, in the workload's own loop: with interrupts on, and where the stop before was.
    Recovery is a guess, and may miss at an interrupt's edge; test_stops.py has such stops."""
    cpus = _stop(machine)
    if machine.model.arch == "arm64":
        before, cpus = machine.live_records(1), _stop(machine)
        cpus[1]["records"] = machine.live_records(1)
        masked = cpus[1]["pstate"] & 0x80
        if masked or cpus[1]["records"] != before or len(before or []) < 7:
            return None
    return [cpu["in_kernel"] for cpu in cpus] == [False, True] and cpus


def _copy_ram(machine, path):
    subprocess.run(["cp", "--sparse=always", machine.ram, path], check=True)


def make(model, folder):
    with Machine(model, folder) as machine:
        tasks = _settled_tasks(machine)
        wait_until(lambda: _stop_idle(machine), "both CPUs to idle", timeout=600)
        _copy_ram(machine, folder / "idle.raw")
        machine.qmp("cont")
        machine.tell("run spin-user 0")
        machine.tell("run read-zero 1")
        cpus = wait_until(lambda: _stop_in_user_and_kernel(machine), "a good stop", timeout=600)
        _copy_ram(machine, folder / "ram.raw")
        machine.dump(folder / "vmcore.elf")
        machine.dump(folder / "vmcore.flat", "kdump-zlib")
        machine.qmp("cont")
        machine.tell("end")
        machine.tell("panic", until="end Kernel panic")
        machine.qmp("stop")
        _copy_ram(machine, folder / "panic.raw")
        machine.dump(folder / "panic.elf")
    unflatten(folder / "vmcore.flat", folder / "vmcore.kdump")
    truth = {"release": model.kernel.release, "tasks": tasks, "cpus": cpus}
    (folder / "truth.json").write_text(json.dumps(truth))


@dataclass
class Guest:
    model: Model
    folder: Path
    release: str
    tasks: dict  # by tid, as /proc had them a moment before the stop
    cpus: list  # their registers, and on ARM64 the live records of CPU 1


def dumps(name):
    """The Guest for one of MODELS."""
    folder = CACHE / "kernel-dumps" / MODELS[name].key(Path(__file__).read_text())
    with exclusive(folder):
        if not (folder / "truth.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(MODELS[name], folder)
    return Guest(MODELS[name], folder, **json.loads((folder / "truth.json").read_text()))


def named(report, name):
    return next(task for task in report["threads"] if task["name"] == name)


def functions(task):
    return [frame["function"] for frame in task["frames"] if not frame["stale"]]


def stacks(report):
    return {task["address"]: task["frames"] for task in report["threads"] if not task["on_cpu"]}


class Image:
    """A copy of an ARM64 guest's raw RAM, with ways to find things in it. `bytes` is writable."""

    def __init__(self, original, path):
        subprocess.run(["cp", "--sparse=always", original, path], check=True)
        self.path = path
        with open(path, "r+b") as file:
            self.bytes = mmap.mmap(file.fileno(), 0)
        self.note = self.bytes.find(b"VMCOREINFO\0\0OSRELEASE=") - 12
        self.text = self.bytes[self.note + 24 : self.note + 4096].split(b"\0")[0].decode()

    def number(self, key):
        value = re.search(rf"^{re.escape(key)}=(\w+)$", self.text, re.M)[1]
        return int(value, 16 if key.startswith("SYMBOL") else 0)

    def offset(self, address):
        """In the file, of an address in the kernel's image or linear map."""
        if address >= self.number("SYMBOL(_stext)"):
            return address - self.number("NUMBER(kimage_voffset)") - RAM_BASE["arm64"]
        physical = address + (1 << self.number("NUMBER(VA_BITS)"))
        return (physical + self.number("NUMBER(PHYS_OFFSET)")) % 2**64 - RAM_BASE["arm64"]

    def word(self, offset):
        return int.from_bytes(self.bytes[offset : offset + 8], "little")

    def write(self, offset, data):
        data = data.to_bytes(8, "little") if isinstance(data, int) else data
        self.bytes[offset : offset + len(data)] = data

    def replace(self, old, new):
        """Everywhere. Returns how often."""
        count, at = 0, -1
        while (at := self.bytes.find(old, at + 1)) >= 0:
            self.write(at, new)
            count += 1
        return count

    def mapped_offset(self, address):
        """In the file, of any address, by a walk of 4 KiB pages with 48 bits."""
        table = self.offset(self.number("SYMBOL(swapper_pg_dir)"))
        for shift in (39, 30, 21, 12):
            entry = self.word(table + (address >> shift & 511) * 8)
            table = (entry & 0xFFFFFFFFF000) - RAM_BASE["arm64"]
        return table + address % 4096
