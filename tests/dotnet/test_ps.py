"""`ps` reads /proc alone, so it may see other people's processes but never connects to one."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from support import dotnet, hindcast, hindcast_json, observed, read_until, require
from support.targets import only_child


def listed(pid):
    return next((p for p in hindcast_json("ps")["processes"] if p["pid"] == pid), None)


@pytest.mark.parametrize("version", dotnet.VERSIONS)
def test_lists_runtime_and_socket(spawn, version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    child = observed.start(spawn, version=version, env={"TMPDIR": folder})
    process = listed(child.pid)
    assert (process["name"], process["inner_pid"]) == ("Observed", None)
    assert process["runtime"] == dotnet.runtime(version).core.name
    assert [Path(process["socket"])] == list(folder.glob("dotnet-diagnostic-*"))
    assert listed(os.getpid()) is None


def test_without_a_socket_and_with_a_line_break(spawn):
    variables = {"DOTNET_EnableDiagnostics": 0}
    child = dotnet.start(spawn, "Observed.cs", "a\n\x1b[2Jb", env=variables)
    read_until(child, "ready")
    assert listed(child.pid)["socket"] is None
    rows = [row for row in hindcast("ps").stdout.splitlines() if row.split()[0] == str(child.pid)]
    assert len(rows) == 1 and " no " in rows[0] and rows[0].endswith(r"a \x1b[2Jb")


def test_a_dead_process_s_socket_is_not_its_successor_s(spawn, tmp_path, monkeypatch):
    child = spawn("cat", env={**os.environ, "TMPDIR": str(tmp_path)})
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(f"dotnet-diagnostic-{child.pid}-1-socket")
        assert listed(child.pid) is None


def test_in_a_container(spawn, tmp_path_factory):
    unshare = [require("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("may not create namespaces")
    folder = tmp_path_factory.mktemp("t")
    script = 'mount -t tmpfs none "$TMPDIR" && exec "$@"'
    command = [*unshare, "sh", "-c", script, "sh", *dotnet.command("Observed.cs")]
    launcher = spawn(*command, env=dotnet.environment(TMPDIR=str(folder)))
    read_until(launcher, "ready")
    pid = only_child(launcher)
    assert not list(folder.iterdir())
    assert listed(pid)["inner_pid"] == 1
    samples = hindcast_json("counters", pid, "--interval", 0.1, "--count", 2)["samples"]
    assert samples[-1]["heap_bytes"] > 0
