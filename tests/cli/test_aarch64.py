"""The analysers, cross-compiled for AArch64, say under QEMU what the native build says."""

import json
import platform
import subprocess

import pytest

from support import BUILD, PROGRAMS, ROOT, hindcast, hindcast_json, kernel_dumps, require
from support import stored, windows
from support.listings import SAMPLES
from support.stuck import start_stuck

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def emulated():
    if platform.machine() != "x86_64":
        pytest.skip("the comparison is with an x86-64 build")
    for tool in ("aarch64-linux-gnu-gcc", "apt-get", "qemu-aarch64"):
        require(tool)
    folder = BUILD / "aarch64"
    built = subprocess.run([ROOT / "tools/cross-aarch64.sh", folder], capture_output=True)
    if not (folder / "sysroot/packages").exists():
        pytest.skip(f"cannot fetch Debian's arm64 libraries: {built.stderr[-300:]}")
    assert built.returncode == 0, built.stderr.decode()

    def run(*words):
        command = ["qemu-aarch64", "-L", folder / "sysroot", folder / "hindcast", *words]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def agreed(emulated, *words):
    result = emulated(*words, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == hindcast_json(*words)
    return result.stdout


def test_an_x86_core(emulated, spawn, tmp_path):
    hindcast("dump", start_stuck(spawn, "deadlock")[0].pid, "-o", tmp_path / "core")
    assert "deadlock" in agreed(emulated, "why", tmp_path / "core")


@pytest.mark.parametrize("form", ["ram.raw", "vmcore.kdump"])
def test_a_kernel_dump(emulated, form):
    assert "pipe_read" in agreed(emulated, "tasks", kernel_dumps.dumps("6.1").folder / form)


def test_a_minidump(emulated, tmp_path):
    for tool in windows.TOOLS:
        require(tool)
    image = windows.build(PROGRAMS / "windows/shapes.c", tmp_path, "x64")
    thread = windows.Thread(4, {"pc": image.functions()["leaf"], "sp": 1 << 20}, bytes(64))
    dump = windows.Dump("x64", [image], [thread]).write(tmp_path / "app.dmp")
    assert '"leaf"' in agreed(emulated, "threads", dump, "--symbols", tmp_path)


def test_listings_and_a_snapshot(emulated):
    for listing in SAMPLES.iterdir():
        agreed(emulated, "why", listing)
    assert "Books.Entry" in agreed(emulated, "heap", stored.SNAPSHOT, "--retained")


def test_recording_is_refused_with_the_reason(emulated):
    for words in (["record", "--", "true"], ["why", stored.SAMPLES / "plain.hct"]):
        result = emulated(*words)
        assert result.returncode == 1 and "x86-64" in result.stderr, result.stderr
