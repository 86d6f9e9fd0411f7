"""`hindcast dump`, judged by gdb and by Hindcast's own reader."""

import os
import subprocess

import pytest
from support import HINDCAST, compile_program, hindcast, hindcast_json
from support.stuck import start_stuck
from support.targets import finding_kinds, gdb, require_launcher, start_awkward, threads_by_name

MB = 2**20


@pytest.fixture(scope="module")
def dumped(module_spawn, tmp_path_factory):
    process = start_awkward(module_spawn, "memory", "word-1234")
    core = tmp_path_factory.mktemp("dump") / "core"
    result = hindcast("dump", process.pid, "-o", core)
    process.kill()
    return core, result


def test_sparse_private_and_announced(dumped):
    core, result = dumped
    status = core.stat()
    assert status.st_size > 1024 * MB and 8 * MB < status.st_blocks * 512 < 16 * MB
    assert status.st_mode & 0o777 == 0o600
    assert "writing up to" in result.stderr and "paused for" in result.stderr


def test_gdb_reads_it(dumped):
    commands = ["thread apply all bt", "print kept", "print shared", "print secret"]
    output = gdb(compile_program("awkward.c"), dumped[0], commands=commands)
    for expected in (" main (", "spin_on_vector", "kept in the middle", "shared with others"):
        assert expected in output
    assert "password" not in output and "terminated with signal" not in output


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86-64 host")
def test_vector_registers(dumped):
    commands = ["thread 2", "print/x $xmm9.v2_int64[0]"]
    output = gdb(
        compile_program("awkward.c"), dumped[0], commands=[*commands, "info all-registers"]
    )
    assert "0x1122334455667788" in output
    assert "<unavailable>" not in output and "xstate" not in output


def test_names_are_kept(dumped):
    assert set(threads_by_name(dumped[0])) == {"awkward", "odd) name ("}
    assert "crash" not in finding_kinds(dumped[0])


def test_same_diagnosis_as_live_also_through_a_pipe(spawn, tmp_path):
    process, _ = start_stuck(spawn, "cycle3", idle=1)
    piped = hindcast("dump", process.pid, "-o", "/dev/stdout", text=False).stdout
    (tmp_path / "core").write_bytes(piped)
    live, dead = (hindcast_json("why", target) for target in (process.pid, tmp_path / "core"))
    assert dead["findings"] == live["findings"] != []
    assert [t["frames"] for t in dead["threads"]] == [t["frames"] for t in live["threads"]]


def test_nothing_is_replaced_or_left_behind(spawn, tmp_path):
    process, _ = start_stuck(spawn, "idle")
    core = tmp_path / "core"
    hindcast("dump", 2**22 + 1, "-o", core, status=1)
    assert not list(tmp_path.iterdir())
    core.write_text("precious")
    assert "--force" in hindcast("dump", process.pid, "-o", core, status=1).stderr
    assert core.read_text() == "precious"
    hindcast("dump", process.pid, "-o", core, "--force")
    assert finding_kinds(core) == []
    hindcast("dump", process.pid, status=2)


@pytest.mark.parametrize("flags, message", [("", "is free"), ("--force", "No space left")])
def test_disk_too_small(spawn, tmp_path, flags, message):
    unshare = require_launcher("unshare", "--mount")
    process = start_awkward(spawn, "memory")
    script = f"mount -t tmpfs -o size=1m none {tmp_path} && cd {tmp_path} && "
    script += f"{HINDCAST} dump {process.pid} -o core {flags}; echo $?; ls"
    result = subprocess.run([*unshare, "sh", "-c", script], capture_output=True, text=True)
    assert result.stdout == "1\n" and message in result.stderr
