"""What every test needs: the binary, test programs built on demand, and child processes."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HINDCAST_BUILD", ROOT / "build"))
HINDCAST = BUILD / "hindcast"
PROGRAMS = ROOT / "tests" / "programs"
# Downloads and slow products that outlive a build folder.
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "hindcast"


def hindcast(*args, status=0, timeout=120, **options):
    """Runs the product and checks its exit status, unless that is None."""
    options.setdefault("text", True)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    command = [str(word) for word in (HINDCAST, *args)]
    result = subprocess.run(command, capture_output=True, timeout=timeout, **options)
    assert status in (None, result.returncode), f"exit {result.returncode}: {result.stderr}"
    return result


def hindcast_json(command, *args, **options):
    document = json.loads(hindcast(command, "--json", *args, **options).stdout)
    assert document["schema"] == 1
    return document


def require(tool):
    """The path of a program that the test cannot do without."""
    path = shutil.which(tool, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    return path or pytest.skip(f"{tool} is not installed")


@contextlib.contextmanager
def exclusive(path):
    """Keeps parallel test workers from making the same file at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def compile_program(source, *flags, compiler=None):
    """Builds a file of tests/programs, once for each content and set of flags."""
    source = PROGRAMS / source
    compiler = require(compiler or ("c++" if source.suffix == ".cc" else "cc"))
    headers = sorted([*source.parent.glob("*.h"), *(ROOT / "include").rglob("*.h")])
    content = b"".join(path.read_bytes() for path in [source, *headers])
    key = hashlib.sha256(content + repr((compiler, flags)).encode()).hexdigest()[:12]
    binary = BUILD / "programs" / key / source.stem
    with exclusive(binary):
        if not binary.exists():
            partial = binary.with_suffix(".part")
            command = [compiler, "-O2", "-g", "-pthread", f"-I{ROOT}/include", source, *flags]
            subprocess.run([*command, "-o", partial], check=True)
            partial.rename(binary)
    return binary


def wait_until(condition, what, timeout=60):
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def read_until(process, prefix):
    """The child's lines of output, up to and including the first that starts with `prefix`."""
    lines = []
    for line in process.stdout:
        lines.append(line.rstrip("\n"))
        if line.startswith(prefix):
            return lines
    pytest.fail(f"{process.args} ended before printing {prefix!r}: {lines}")
