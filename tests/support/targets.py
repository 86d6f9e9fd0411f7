"""Starts tests/programs/awkward.c, makes cores, and looks at processes and reports."""

import resource
import subprocess
from pathlib import Path

import pytest
from support import compile_program, hindcast_json, read_until, require, wait_until


def start_awkward(spawn, *args, binary=None, launcher=(), **options):
    process = spawn(*launcher, binary or compile_program("awkward.c"), *args, **options)
    read_until(process, "ready")
    return process


def names_and_states(pid):
    stats = [
        (task / "stat").read_text(errors="backslashreplace")
        for task in Path(f"/proc/{pid}/task").iterdir()
    ]
    return [(s[s.index("(") + 1 : s.rindex(")")], s[s.rindex(")") + 2]) for s in stats]


def thread_states(pid):
    """The state letter of each thread, by name."""
    return dict(names_and_states(pid))


def wait_for_states(pid, letters):
    """Of all threads, also those that share a name."""
    wanted = set(letters)
    wait_until(lambda: {state for _, state in names_and_states(pid)} == wanted, f"states {letters}")


def only_child(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def press_enter(process):
    process.stdin.write("\n")
    process.stdin.flush()


def last_words(process):
    """Ends the process and returns what it had still printed."""
    process.kill()
    return process.stdout.read()


def functions(thread):
    return [frame["function"] for frame in thread["frames"]]


def threads_by_name(target, *args):
    return {t["name"]: t for t in hindcast_json("threads", target, *args)["threads"]}


def finding_kinds(target, *args):
    return [finding["kind"] for finding in hindcast_json("why", target, *args)["findings"]]


def gdb(*args, commands):
    words = [word for command in commands for word in ("-ex", command)]
    command = [require("gdb"), "-batch", "-nx", *words, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout


def gcore(pid, path):
    gdb("-p", pid, commands=[f"gcore {path}"])
    return path


def allow_cores():
    """For preexec_fn."""
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (hard, hard))


def core_in(folder, pattern="core*"):
    cores = sorted(folder.glob(pattern))
    return cores[0] if cores else pytest.skip("core_pattern or `ulimit -Hc` leaves no core here")


def require_launcher(*launcher):
    """A command prefix, such as unshare's, that may need privileges."""
    launcher = (require(launcher[0]), *launcher[1:])
    if subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip(f"not permitted here: {' '.join(launcher)}")
    return launcher
