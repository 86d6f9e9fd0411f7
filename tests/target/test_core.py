"""Cores written by the kernel, by gdb and by an emulator."""

import random
import shutil
import subprocess

import pytest
from support import PROGRAMS, compile_program, hindcast, hindcast_json, require
from support.stuck import start_stuck
from support.targets import (
    allow_cores,
    core_in,
    finding_kinds,
    functions,
    gcore,
    only_child,
    press_enter,
    require_launcher,
    start_awkward,
    wait_for_states,
)

SOURCE = (PROGRAMS / "awkward.c").read_text().splitlines()
CRASH_LINE = next(n for n, line in enumerate(SOURCE, 1) if line.endswith("// the crash"))


def crash(spawn, folder, how, pattern="core*", **options):
    process = start_awkward(spawn, "crash", how, cwd=folder, preexec_fn=allow_cores, **options)
    wait_for_states(process.pid, "S")
    press_enter(process)
    process.wait()
    return core_in(folder, pattern)


def check_crash(core, *args):
    report = hindcast_json("why", core, *args)
    (finding,) = report["findings"]
    (thread,) = [thread for thread in report["threads"] if thread["class"] == "crashed"]
    assert finding["kind"] == "crash" and finding["threads"] == [thread["id"]]
    assert functions(thread)[:2] == ["store_through", "crash_in_thread"]
    assert thread["frames"][0]["line"] == CRASH_LINE
    assert any("wait_in_call" in functions(other) for other in report["threads"])
    return finding["summary"]


@pytest.fixture(scope="module")
def core(module_spawn, tmp_path_factory):
    return crash(module_spawn, tmp_path_factory.mktemp("crash"), "0x1234")


def test_kernel_core(core):
    summary = check_crash(core)
    assert "SIGSEGV" in summary and "0x1234" in summary and "not mapped" in summary


def test_abort_has_no_address(spawn, tmp_path):
    (finding,) = hindcast_json("why", crash(spawn, tmp_path, "abort"))["findings"]
    assert "SIGABRT" in finding["summary"] and "0x" not in finding["summary"]


def test_dump_of_a_core_keeps_the_crash(core, tmp_path):
    hindcast("dump", core, "-o", tmp_path / "copy")
    assert check_crash(tmp_path / "copy") == check_crash(core)


def test_compressed(core, tmp_path):
    packed = subprocess.check_output([require("zstd"), "-c", core])
    (tmp_path / "core.zst").write_bytes(packed)
    check_crash(tmp_path / "core.zst")
    (tmp_path / "cut.zst").write_bytes(packed[:-200])
    assert "cut short" in hindcast("why", tmp_path / "cut.zst").stdout


def test_truncated(core, tmp_path):
    content = core.read_bytes()
    (tmp_path / "half").write_bytes(content[: len(content) // 2])
    report = hindcast("why", tmp_path / "half").stdout
    assert "truncated" in report and "SIGSEGV" in report and "store_through" in report
    (tmp_path / "stub").write_bytes(content[:300])
    assert "cut short" in hindcast("why", tmp_path / "stub", status=1).stderr


def test_damage_gives_a_report_or_an_error(core, tmp_path):
    damaged = shutil.copy(core, tmp_path / "damaged")
    with open(core, "rb") as file:
        head = file.read(8192)
    for seed in range(20):
        chance, changed = random.Random(seed), bytearray(head)
        for _ in range(40):
            changed[chance.randrange(20, len(head))] = chance.choice([0, 0x7F, 0xFF])
        with open(damaged, "r+b") as file:
            file.write(changed)
        assert hindcast("why", damaged, status=None).returncode in (0, 1), seed


def test_sysroot_and_mismatched_binary(spawn, tmp_path):
    binary = shutil.copy(compile_program("awkward.c"), tmp_path / "app")
    core = crash(spawn, tmp_path, "8", binary=binary)
    root = tmp_path / "root"
    libraries = subprocess.check_output(["ldd", binary], text=True).split()
    for path in [binary, *(root.joinpath(word).resolve() for word in libraries if word[0] == "/")]:
        copy = root / path.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    shutil.copy(compile_program("stuck.c"), binary)
    frames = [f for thread in hindcast_json("why", core)["threads"] for f in thread["frames"]]
    assert {frame["function"] for frame in frames if frame["module"] == "app"} == {None}
    check_crash(core, "--sysroot", root)
    assert "--sysroot" in hindcast("why", core, "--sysroot", root / "none", status=1).stderr


def test_gdb_core_is_no_crash(spawn, tmp_path):
    process, _ = start_stuck(spawn, "cycle3", idle=2)
    assert finding_kinds(gcore(process.pid, tmp_path / "core")) == ["deadlock"]


def test_cores_taken_from_outside_a_pid_namespace(spawn, tmp_path):
    launcher = require_launcher("unshare", "--pid", "--mount-proc", "--fork")
    process, _ = start_stuck(spawn, "deadlock", idle=2, launcher=launcher)
    hindcast("dump", only_child(process), "-o", tmp_path / "ours")
    assert finding_kinds(tmp_path / "ours") == ["deadlock"]
    assert finding_kinds(gcore(only_child(process), tmp_path / "gdbs")) == ["deadlock"]


def test_aarch64_with_signed_return_addresses(spawn, tmp_path):
    flag = "-mbranch-protection=pac-ret"
    binary = compile_program("awkward.c", flag, compiler="aarch64-linux-gnu-gcc")
    root = tmp_path / "root"
    shutil.copytree(
        "/usr/aarch64-linux-gnu/lib", root / "lib", ignore=shutil.ignore_patterns("*.a")
    )
    copy = root / binary.relative_to("/")
    copy.parent.mkdir(parents=True)
    shutil.copy(binary, copy)
    # The emulator writes the guest's core; the filter keeps the emulator's own small.
    script = 'echo 0 >/proc/self/coredump_filter; exec "$@"'
    launcher = ("sh", "-c", script, "sh", require("qemu-aarch64"), "-L", root)
    core = crash(spawn, tmp_path, "16", "qemu_*.core", binary=binary, launcher=launcher)
    assert "SIGSEGV" in check_crash(core, "--sysroot", root)
    copy.unlink()  # as with a cross compiler's root, which has only the libraries
    assert "SIGSEGV" in check_crash(core, "--sysroot", root)
