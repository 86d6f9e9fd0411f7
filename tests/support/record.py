"""Recording programs, replaying them, and comparing the two runs."""

import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import compile_program, hindcast

OWN_FAILURE = 125
OWN_MESSAGE = re.compile(rb"hindcast: .*\n(?:  remedy: .*\n)?")
# For a test file's `pytestmark`.
needs_recorder = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="recording needs an x86-64 machine"
)
# The programs of tests/programs/record whose output differs on each run, and how each exits.
SAMPLES = {
    "race_spin": 11,
    "itimer_loop": 12,
    "entropy_clocks": 13,
    "jit_rewrite": 14,
    "shared_fork": 15,
    "epoll_loop": 16,
    "segv_contexts": 17,
    "file_mapping": 19,
}


@dataclass
class Run:
    trace: Path
    status: int
    stdout: bytes
    stderr: bytes  # the program's
    messages: str  # Hindcast's own lines


def _run(trace, result):
    messages = b"".join(OWN_MESSAGE.findall(result.stderr)).decode(errors="replace")
    others = OWN_MESSAGE.sub(b"", result.stderr)
    return Run(Path(trace), result.returncode, result.stdout, others, messages)


def program(name, *flags):
    """Builds tests/programs/record/NAME.c, or NAME if it has a suffix."""
    return compile_program(f"record/{name}{'' if '.' in name else '.c'}", *flags)


def record(trace, *command, flags=(), status=0, whole=True, **options):
    """Records to `trace`. Unless `whole` is false, the recording must last to the program's end."""
    words = ["record", "--force", "-o", trace, *flags, "--", *command]
    run = _run(trace, hindcast(*words, status=None, text=False, **options))
    assert status in (None, run.status), f"exit {run.status}: {run.messages}{run.stderr[-2000:]}"
    assert not (whole and run.messages), run.messages
    return run


def replay(trace, **options):
    return _run(trace, hindcast("replay", trace, status=None, text=False, **options))


def assert_replays(recorded, **options):
    """The replay must write the same bytes to both streams, and exit alike."""
    replayed = replay(recorded.trace, **options)
    assert replayed.messages == ""
    assert replayed.stdout == recorded.stdout
    assert replayed.stderr == recorded.stderr
    assert replayed.status == recorded.status


def round_trip(folder, *command, **options):
    """Records into `folder`, checks the replay, and returns the recorded run."""
    recorded = record(Path(folder) / "run.hct", *command, **options)
    assert_replays(recorded)
    return recorded


def run_natively(*command, timeout=120, **options):
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, timeout=timeout, **options)
    result.returncode = result.returncode if result.returncode >= 0 else 128 - result.returncode
    return _run("", result)


def assert_faithful(folder, *command, flags=(), **options):
    """For a program that always does the same: native, recorded and replayed runs all agree."""
    native = run_natively(*command, **options)
    recorded = round_trip(folder, *command, flags=flags, status=native.status, **options)
    assert (recorded.stdout, recorded.stderr) == (native.stdout, native.stderr)
    return recorded
