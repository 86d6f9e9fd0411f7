"""Starts tests/programs/stacks/shapes.c, and reads stacks from Hindcast and from eu-stack."""

import os
import re
import subprocess
from pathlib import Path

from support import compile_program, hindcast, hindcast_json, read_until, require, wait_until

CALLERS = ["middle", "outer", "main"]
PLAIN = ["park", "inlined_inner", "inlined_outer", "plain", *CALLERS]


def build_shapes(*flags, **options):
    return compile_program("stacks/shapes.c", *flags, **options)


def is_asleep(pid):
    states = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
    return all(state.rpartition(") ")[2].startswith("S") for state in states)


def start_asleep(spawn, *command, **options):
    process = spawn(*command, **options)
    read_until(process, "ready")
    wait_until(lambda: is_asleep(process.pid), "the program to sleep")
    return process


def environment(**settings):
    """Hides the system's debug files and debuginfod servers, unless `settings` say otherwise."""
    return {**os.environ, "HINDCAST_DEBUG_DIRS": "", "DEBUGINFOD_URLS": "", **settings}


def threads_of(target, *args, **settings):
    return hindcast_json("threads", target, *args, env=environment(**settings))["threads"]


def frames_of(target, *args, **settings):
    return threads_of(target, *args, **settings)[0]["frames"]


def report_of(target, *args, **settings):
    """All that a person would read, on one line."""
    result = hindcast("threads", target, *args, env=environment(**settings))
    return " ".join((result.stdout + result.stderr).split())


def own_names(frames, module="shapes"):
    names = [frame["function"] for frame in frames if frame["module"] == module]
    return names[: names.index("main") + 1] if "main" in names else names


def addresses(frames):
    return [int(frame["address"], 16) for frame in frames if not frame["inlined"]]


def eu_stack(pid):
    """The addresses of each thread's frames."""
    command = [require("eu-stack"), "-q", "-n", "0", "-p", str(pid)]
    text = subprocess.run(command, capture_output=True, text=True, env=environment()).stdout
    parts = re.split(r"^TID (\d+):$", text, flags=re.MULTILINE)[1:]
    return {
        int(tid): [int(address, 16) for address in re.findall(r"0x[0-9a-f]+", body)]
        for tid, body in zip(parts[::2], parts[1::2])
    }
