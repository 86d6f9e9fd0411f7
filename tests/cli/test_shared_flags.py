"""Each command that offers one of the shared flags acts on it."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from support import HINDCAST, ROOT, compile_program, hindcast, hindcast_json, require, stored
from support.record import needs_recorder, record
from support.targets import gdb, require_launcher

LISTING = stored.SAMPLES / "shop.txt"
REPORTS = {
    "why": [LISTING],
    "threads": [LISTING],
    "tasks": [ROOT / "tests/kernel/samples/trace32_arm64.txt"],
    "heap": [stored.SNAPSHOT],
    "leak": [stored.SNAPSHOT] * 3,
    "counters": [os.getpid(), "--count", 1],
    "doctor": [],
    "info": ["plain.hct"],
    "index": ["plain.hct"],
    "query": ["plain.hct", "savings"],
}


@pytest.mark.parametrize(
    "command",
    [pytest.param(c, marks=[needs_recorder] * ("plain.hct" in REPORTS[c])) for c in REPORTS],
)
def test_a_file_is_private_and_replaced_only_with_force(command, tmp_path):
    stored.trace("plain", tmp_path)
    path = tmp_path / "report"
    path.write_text("mine")
    words = [command, *REPORTS[command], "--json", "--output", path]
    assert "--force" in hindcast(*words, status=1, cwd=tmp_path).stderr
    assert path.read_text() == "mine"
    assert hindcast(*words, "--force", cwd=tmp_path).stdout == ""
    assert json.loads(path.read_text())["schema"] == 1 and path.stat().st_mode & 0o777 == 0o600


def test_ps_and_debug_replace_a_file_with_force(tmp_path):
    path = tmp_path / "report"
    path.write_text("mine")
    hindcast("debug", LISTING, "-c", "~*k", "-o", path, status=1)
    hindcast("debug", LISTING, "--command", "~*k", "-o", path, "--force")
    assert "worker_loop" in path.read_text()
    alone = require_launcher("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc")
    command = [*alone, HINDCAST, "ps", "--json", "-o", path]
    assert subprocess.run(command, capture_output=True).returncode == 1
    subprocess.run([*command, "--force"], check=True)
    assert json.loads(path.read_text())["processes"] == []


@pytest.fixture(scope="module")
def stripped(tmp_path_factory):
    """A trace of a stripped program, and two flags that each lead to its debug file."""
    folder, program = tmp_path_factory.mktemp("stripped"), compile_program("query/leaky.c")
    subprocess.run([require("strip"), program, "-o", folder / "leaky"], check=True)
    record(folder / "run.hct", folder / "leaky", "m")
    notes = subprocess.check_output(["readelf", "-n", program], text=True)
    build_id = notes.split("Build ID: ")[1].split()[0]
    debug_file = folder / f"root/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    debug_file.parent.mkdir(parents=True)
    shutil.copy(program, debug_file)
    places = {"--symbols": folder / "root/usr/lib/debug", "--sysroot": folder / "root"}
    return folder / "run.hct", places


@needs_recorder
@pytest.mark.parametrize(
    "words", [["debug", "-c", "x leaky!wrap*"], ["query", "&wrapper"], ["leak"]], ids=str
)
def test_a_recording_takes_its_names_from_a_folder_or_a_sysroot(stripped, words):
    trace, places = stripped
    command = [words[0], trace, *words[1:]]
    assert "wrapper" not in hindcast(*command, status=None).stdout
    for flag, folder in places.items():
        assert "wrapper" in hindcast(*command, flag, folder).stdout, flag


@pytest.mark.full
@needs_recorder
def test_so_do_the_monitor_commands_of_gdbserver(stripped):
    trace, places = stripped

    def listing(*flags):
        server = " ".join(map(str, [HINDCAST, "gdbserver", trace, *flags]))
        return gdb(commands=[f"target remote | {server}", "pipe monitor x leaky!wrap* | cat"])

    assert "leaky!wrapper" not in listing()
    for flag, folder in places.items():
        assert "leaky!wrapper" in listing(flag, folder), flag


@needs_recorder
def test_query_depth_grid_and_limit(tmp_path):
    def shown(*words):
        return hindcast("query", trace, *words).stdout

    trace = stored.trace("plain", tmp_path)
    assert "  Frames " not in shown("@$curthread")
    assert "  Frames " in shown("@$curthread", "--depth", 2)
    writes = '@$cursession.TTD.Memory(&savings, &savings + 1, "w")'
    assert shown(writes, "--grid").count("AccessType") == 1
    report = hindcast_json("query", trace, writes, "--limit", 3)
    assert len(report["result"]) == 3 and report["truncated"]


@needs_recorder
def test_no_status_leaves_the_terminal_alone(tmp_path):
    screen, terminal = pty.openpty()
    command = [HINDCAST, "record", "--no-status", "-o", tmp_path / "t.hct", "--", "sleep", "1.2"]
    subprocess.run(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}, check=True)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"\x1b[K" not in shown
