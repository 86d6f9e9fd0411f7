"""Many stops of a busy ARM64 guest, each with the frame records that were truly live.

They are cached as the pages that changed from one stop to the next, so that going through them
again needs no guest.
"""

import mmap
import pickle
import random
import tempfile
import time
import zlib
from pathlib import Path

from support import CACHE, exclusive
from support.machine import MODELS, Machine

MEGABYTES, PAGE, BLOCK = 128, 4096, 65536
# The recovery's rules and odds were shaped on TUNING alone.
BASIC = ["read-zero", "mixed", "page-faults", "ping-pong", "paths", "read-random", "forks"]
TUNING = [
    *BASIC,
    *"signals opens meminfo symbols page-map messages semaphores streams watches timers".split(),
    *"file-locks populate links threads interfaces sockets splices vectors usage mounts".split(),
    *"regions residence page-table descriptors groups deep-path status zones gathers".split(),
    *"holes queues terminals keys moves notices".split(),
]
HELD_OUT = ["file-copy", "datagrams", "polls", "tunnel", "protections", "listings"]
# Guest time follows the instruction count, so a loaded host does not crowd stops into interrupts.
STEADY_CLOCK = ["-icount", "shift=1,sleep=off"]


def _changes(ram, before):
    changed = {}
    for block in range(0, len(before), BLOCK):
        now = ram[block : block + BLOCK]
        if not before.startswith(now, block):
            for at in range(0, BLOCK, PAGE):
                if not before.startswith(now[at : at + PAGE], block + at):
                    changed[block + at] = zlib.compress(now[at : at + PAGE], 1)
            before[block : block + BLOCK] = now
    return changed


def _collect(model, workloads, each, out):
    before, chance = bytearray(MEGABYTES << 20), random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        with Machine(model, Path(folder), MEGABYTES, cpus=1, options=STEADY_CLOCK) as machine:
            with open(machine.ram, "rb") as file:
                ram = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            for workload in workloads:
                machine.tell(f"run {workload} 0")
                for _ in range(each):
                    time.sleep(chance.uniform(0.01, 0.03))
                    machine.qmp("stop")
                    registers = machine.registers(0)
                    records = machine.live_records(0) if registers["in_kernel"] else None
                    stop = {"workload": workload, "registers": registers, "records": records}
                    pickle.dump((stop, _changes(ram, before)), out)
                    machine.qmp("cont")
                machine.tell("end")


def stops(name, workloads, each, image):
    """Yields `each` stops for every workload, with the file `image` holding the RAM of each."""
    path = CACHE / "kernel-stops" / MODELS[name].key(workloads, each)
    with exclusive(path):
        if not path.exists():
            with open(f"{path}.part", "wb") as out:
                _collect(MODELS[name], workloads, each, out)
            Path(f"{path}.part").rename(path)
    with open(path, "rb") as source, open(image, "wb", buffering=0) as ram:
        ram.truncate(MEGABYTES << 20)
        for _ in range(len(workloads) * each):
            stop, changed = pickle.load(source)
            for offset, page in changed.items():
                ram.seek(offset)
                ram.write(zlib.decompress(page))
            yield stop


def records_of(frames):
    """The return addresses among the frames that stand for a frame record. A caller that only
    x30 knew of follows the pc of the same registers."""
    pairs = zip([{"trust": None}, *frames], frames)
    return [
        int(frame["address"], 16)
        for inner, frame in pairs
        if not inner["trust"] == frame["trust"] == "registers"
    ]


def live(frames):
    return [frame for frame in frames if not frame["stale"]]


def grade(stop, report):
    """The words that describe how the report of a one-CPU guest compares with the truth."""
    running = [task for task in report["threads"] if task["on_cpu"]]
    task = next((task for task in running if task["restore"]), running[0])
    said_user, truth = task["user_mode"] == "likely", stop["records"]
    if not stop["registers"]["in_kernel"]:
        return ["user", *["user, said so"] * said_user]
    if not truth or not task["pid"]:
        return ["idle" if truth else "no record"]
    shown, firm = records_of(task["frames"]), records_of(live(task["frames"])[task["doubtful"] :])
    others = [records_of(chain["frames"]) for chain in task["alternatives"]]
    marks = {
        "in kernel": True,
        "exact": records_of(live(task["frames"])) == truth,
        "holds every live record": shown[-len(truth) :] == truth,
        "or an alternative does": truth in [chain[-len(truth) :] for chain in [shown, *others]],
        "firm part right": not firm or truth[-len(firm) :] == firm,
        "taken for user": said_user,
    }
    return [word for word, holds in marks.items() if holds]
