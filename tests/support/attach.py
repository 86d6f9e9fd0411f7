"""Attaching the recorder to a test's own processes, and looking at what it leaves behind."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest

from support import HINDCAST, compile_program, hindcast, wait_until

UNAVAILABLE = 77  # how a test program says that the kernel lacks something


def start_resident(spawn, *words, launcher=(), binary=None, **options):
    process = spawn(*launcher, binary or compile_program("service/resident.c"), *words, **options)
    if process.stdout.readline() != "ready\n":
        assert process.wait() == UNAVAILABLE
        pytest.skip(f"this kernel cannot do: {words}")
    return process


def ask(process, line=""):
    process.stdin.write(line + "\n")
    process.stdin.flush()
    answer = process.stdout.readline()
    assert answer, f"the process ended with {process.wait()}"
    return answer


def start_recorder(spawn, trace, *flags, **options):
    """Returns the recorder, once it has said that it is ready."""
    ready = Path(f"{trace}.ready")
    ready.unlink(missing_ok=True)
    command = ["record", "--force", "-o", trace, "--ready-file", ready, *flags]
    recorder = spawn(HINDCAST, *command, stderr=subprocess.PIPE, **options)
    wait_until(lambda: ready.exists() or recorder.poll() is not None, "the recording to begin")
    assert ready.exists(), recorder.stderr.read()
    return recorder


def stop(recorder, pid):
    hindcast("stop", pid)
    messages = recorder.communicate(timeout=60)[1]
    assert recorder.returncode == 0 and "early" not in messages, messages


@contextlib.contextmanager
def attached(spawn, pid, trace, *flags):
    recorder = start_recorder(spawn, trace, "--attach", pid, *flags)
    yield recorder
    stop(recorder, pid)


def await_native(pid):
    maps = Path(f"/proc/{pid}/maps")
    wait_until(lambda: "memfd:hindcast (" not in maps.read_text(), "the interval's end")


def replayed(trace, status=0):
    result = hindcast("replay", trace, status=status, errors="replace")
    return result.stdout


def status_field(pid, name):
    return re.search(rf"^{name}:\s*(.*)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def own_mappings(pid):
    """Lines of the process's map that are the recorder's: its files, and its far range."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [
        line
        for line in lines
        if re.match(r"3[9a-f][0-9a-f]{10}-|7[0-9a]\w{6}-.* 0 *$", line) or "memfd:hindcast" in line
    ]


def outward_state(pid):
    """What the kernel shows of a quiet process, and a recording must not change."""
    process = Path(f"/proc/{pid}")
    wanted = re.compile(r"^(?:SigBlk|SigIgn|SigCgt|SigPnd|ShdPnd|TracerPid|Seccomp\w*):.*", re.M)
    tasks = sorted((process / "task").iterdir())
    return {
        "maps": (process / "maps").read_text(),
        "files": sorted(entry.name for entry in (process / "fd").iterdir()),
        "threads": {task.name: wanted.findall((task / "status").read_text()) for task in tasks},
        "children": [(task / "children").read_text() for task in tasks],
    }
