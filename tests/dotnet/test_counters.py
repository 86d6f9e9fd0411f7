import csv
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support import dotnet, hindcast, hindcast_json, observed, require, wait_until
from support.targets import wait_for_states

QUICKLY = ("--interval", 0.1)


def first_row(rows, condition):
    for row, _ in zip(rows, range(600)):
        if row["heap_bytes"] and condition(row):
            return row
    pytest.fail("no such sample came")


@pytest.mark.parametrize("version", dotnet.VERSIONS)
def test_follows_what_the_program_does(spawn, version):
    child = observed.start(spawn, version=version)
    counters = observed.watch(spawn, "counters", child, "--csv", *QUICKLY)
    rows = csv.DictReader(counters.stdout)
    before = first_row(rows, lambda row: True)
    orders = ["keep 100000", "large 5000000", "pinned 300000", "open 40", "threads 6", "collect 3"]
    observed.tell(child, *orders)
    first_row(rows, lambda row: row["gen2_collections_total"] not in "012")
    after = first_row(rows, lambda row: True)

    def growth(name):
        return float(after[name]) - float(before[name])

    assert growth("gen2_collections_total") == observed.tell(child, "collect 0")[1]
    assert 3_200_000 <= growth("gen2_bytes") < 4_500_000
    assert 5_000_000 <= growth("loh_bytes") < 5_200_000
    assert 300_000 <= growth("poh_bytes") < 400_000
    assert 8_400_000 <= growth("allocated_bytes_total") < 20_000_000
    assert 8_000_000 <= int(after["heap_bytes"]) <= int(after["committed_bytes"])
    assert growth("pause_seconds_total") > 0
    assert growth("descriptors") >= 40 and growth("threads") >= 6

    child.kill()
    assert counters.wait(60) == 0


def test_any_process_has_the_system_s_counters(spawn):
    child = spawn("cat")
    wait_for_states(child.pid, "S")
    samples = hindcast_json("counters", child.pid, "--count", 2, *QUICKLY)["samples"]
    assert [(s["threads"], s["descriptors"], s["heap_bytes"]) for s in samples] == [
        (1, 3, None)
    ] * 2
    heading, row = hindcast("counters", child.pid, "--count", 1).stdout.splitlines()
    assert heading.split()[-2:] == ["THREADS", "FDS"] and row.split()[-2:] == ["1", "3"]


def test_a_name_cannot_become_a_formula_or_a_label(spawn, tmp_path):
    name = '=A1;"},x="\\\n+2'
    child = spawn(shutil.copy(require("cat"), tmp_path / name))
    rows = hindcast("counters", child.pid, "--csv", "--count", 1).stdout.splitlines()
    assert len(rows) == 2 and rows[1].split(",")[2] == "_A1____x_____2"
    text = hindcast("counters", child.pid, "--prometheus", *QUICKLY).stdout
    lines = [line for line in text.splitlines() if not line.startswith("# ")]
    labels = re.escape(f'{{pid="{child.pid}",name=' + r'"=A1;\"},x=\"\\\n+2"}')
    assert len(lines) == 5
    assert all(re.fullmatch(rf"hindcast_\w+{labels} [\d.]+", line) for line in lines)


def test_an_interrupt_leaves_whole_json(spawn):
    counters = observed.watch(spawn, "counters", spawn("cat"), "--json", *QUICKLY)
    start = counters.stdout.read(1)
    counters.send_signal(signal.SIGINT)
    document = json.loads(start + counters.stdout.read())
    assert counters.wait() == 0 and document["samples"] and not document["exited"]


def test_a_prometheus_file_is_kept_fresh(spawn, tmp_path):
    path = tmp_path / "app.prom"
    arguments = ["--prometheus", "--duration", 600, "-o", path, *QUICKLY]
    counters = observed.watch(spawn, "counters", spawn("cat"), *arguments)
    wait_until(path.exists, "the first sample")
    path.unlink()
    wait_until(path.exists, "another")
    counters.terminate()
    assert counters.wait() == 0 and list(tmp_path.iterdir()) == [path]
    assert path.read_text().count("# TYPE hindcast_threads gauge") == 1


def test_a_terminal_is_redrawn_with_sparklines(spawn):
    ours, theirs = pty.openpty()
    options = {"stdout": theirs, "env": {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}}
    counters = observed.watch(spawn, "counters", spawn("cat"), "--count", 3, *QUICKLY, **options)
    assert counters.wait(60) == 0
    screen = b""
    while screen.count(b"\x1b[J") < 3:
        screen += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    frames = screen.decode().split("\x1b[6A")
    assert len(frames) == 3 and re.search(r"Threads +1 +▁▁▁\x1b", frames[-1])


def test_a_runtime_out_of_reach_is_named(spawn):
    child = observed.start(spawn, env={"DOTNET_EnableDiagnostics": 0})
    result = hindcast("counters", child.pid, "--count", 1, "--json")
    assert "DOTNET_EnableDiagnostics" in result.stderr
    assert json.loads(result.stdout)["samples"][0]["threads"] > 1


def test_a_stopped_runtime_does_not_stop_the_samples(spawn):
    child = observed.start(spawn)
    counters = observed.watch(spawn, "counters", child, "--csv", *QUICKLY, stderr=subprocess.PIPE)
    rows = csv.DictReader(counters.stdout)
    first_row(rows, lambda row: True)
    child.send_signal(signal.SIGSTOP)
    assert next(row for row in rows if not row["heap_bytes"])["threads"]
    assert "it is stopped" in hindcast("counters", child.pid, "--count", 1).stderr
    child.send_signal(signal.SIGCONT)
    first_row(rows, lambda row: True)


def test_another_process_s_listener_is_sent_nothing(spawn, tmp_path, monkeypatch):
    child = spawn("cat", env={**os.environ, "TMPDIR": str(tmp_path)})
    key = Path(f"/proc/{child.pid}/stat").read_text().split()[21]
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"dotnet-diagnostic-{child.pid}-{key}-socket")
        listener.listen()
        result = hindcast("counters", child.pid, "--count", 1)
        assert f"belongs to process {os.getpid()}" in result.stderr
        with listener.accept()[0] as connection:
            assert connection.recv(1) == b""


@pytest.mark.parametrize(
    "args, status, message",
    [
        (["4194305"], 1, "no process"),
        (["app"], 2, "not a process id"),
        (["4194305", "--csv", "--json"], 2, "choose one"),
        (["4194305", "--interval", "0"], 2, "at least"),
    ],
)
def test_misuse(args, status, message):
    assert message in hindcast("counters", *args, status=status).stderr
