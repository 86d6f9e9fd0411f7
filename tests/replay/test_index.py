"""The index beside a trace is a cache: any state of it gives the same answers."""

import os
import shutil
import signal
import subprocess

import pytest

from support import HINDCAST, hindcast, hindcast_json, wait_until
from support.queries import prompt
from support.record import needs_recorder
from support.travel import recorded

pytestmark = needs_recorder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("index"), "counted", 100, 1500000, flags=("-O2",))


@pytest.fixture
def trace(original, tmp_path):
    return shutil.copy(original, tmp_path / "t.hct")


def status(trace):
    return hindcast_json("index", trace, "--status")


def test_it_is_built_on_first_need_and_again_when_damaged(trace):
    content, index = trace.read_bytes(), trace.with_suffix(".hct.idx")
    prompt(f"{trace}@1%", "r")
    assert status(trace)["state"] == "missing"
    answer = prompt(f"{trace}@90%", "r", "dq churn")
    assert status(trace)["state"] == "ready" and status(trace)["keyframes"] > 0
    assert index.stat().st_mode & 0o777 == 0o600
    damaged = bytearray(index.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    index.write_bytes(damaged)
    assert status(trace)["state"] == "damaged"
    assert prompt(f"{trace}@90%", "r", "dq churn") == answer
    assert status(trace)["state"] == "ready" and trace.read_bytes() == content


def test_another_trace_s_index_is_stale(trace, tmp_path):
    other = recorded(tmp_path, "counted", 1, 1)
    hindcast("index", other)
    shutil.move(f"{other}.idx", f"{trace}.idx")
    assert "stale" in prompt(f"{trace}@0", "!index -status")


def test_its_size_can_be_capped(trace):
    report = hindcast_json("index", trace, "--max-rate", "0.001")
    assert report["state"] == "ready" and report["keyframes"] == 0
    assert "number of megabytes" in hindcast("index", trace, "--max-rate", "x", status=2).stderr


@pytest.mark.full
def test_pages_that_change_little_are_stored_once_and_restored_exactly(tmp_path):
    trace, heap_size = recorded(tmp_path, "marking", 200, flags=("-O2",)), 4 << 20
    look = [command for at in (95, 70, 45) for command in (f"!tt {at}", "dq heap L10000")]
    assert hindcast_json("index", trace, "--max-rate", "0.001")["keyframes"] == 0
    replayed = prompt(f"{trace}@0", *look)
    report = hindcast_json("index", trace, "--force", "--max-rate", "1000")
    assert report["keyframes"] >= 3
    assert heap_size < report["size"] < heap_size * (1.3 + report["keyframes"] / 16)
    assert prompt(f"{trace}@0", *look) == replayed


def test_a_folder_that_cannot_be_written_to_needs_none(trace):
    os.mkdir(f"{trace}.idx")  # unlike permissions, this also stops root
    assert "ready" in prompt(f"{trace}@90%", "!index -status")
    assert "cannot store an index" in hindcast("index", trace, status=1).stderr


def test_no_replay_outlives_a_killed_debugger(trace, spawn):
    process = spawn(HINDCAST, "debug", f"{trace}@10%", stdin=subprocess.PIPE)
    process.stdin.write("t-\n")
    process.stdin.flush()
    assert "Time Travel Position" in process.stdout.readline()
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        puppets = children.read().split()
    assert len(puppets) > 2
    process.send_signal(signal.SIGKILL)

    def gone(pid):
        try:
            with open(f"/proc/{pid}/stat") as stat:
                return stat.read().rpartition(")")[2].split()[0] == "Z"
        except OSError:
            return True

    wait_until(lambda: all(map(gone, puppets)), "the replay's processes to end")
