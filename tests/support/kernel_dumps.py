"""Dumps of real guests with the truth about them, made once and kept in the cache.

A folder holds one stop in four forms (FORMS), at which CPU 0 ran a program and CPU 1 the kernel,
and `panic.raw` and `panic.elf` from after the same guest was made to panic.
"""

import json
import re
import shutil
import subprocess
import time

from support import CACHE, exclusive, wait_until
from support.machine import MODELS, Machine, unflatten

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


def _stop_in_user_and_kernel(machine):
    machine.qmp("cont")
    time.sleep(0.03)
    machine.qmp("stop")
    cpus = [machine.registers(cpu) for cpu in range(2)]
    if machine.model.arch == "arm64":
        cpus[1]["records"] = machine.live_records(1)
        if len(cpus[1]["records"] or []) < 7:
            return None
    return [cpu["in_kernel"] for cpu in cpus] == [False, True] and cpus


def _copy_ram(machine, path):
    subprocess.run(["cp", "--sparse=always", machine.ram, path], check=True)


def make(model, folder):
    with Machine(model, folder) as machine:
        tasks = _settled_tasks(machine)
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


def dumps(name):
    """The folder for one of MODELS, and its truth."""
    folder = CACHE / "kernel-dumps" / MODELS[name].key()
    with exclusive(folder):
        if not (folder / "truth.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(MODELS[name], folder)
    return folder, json.loads((folder / "truth.json").read_text())
