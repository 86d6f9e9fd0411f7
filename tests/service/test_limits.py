"""What ends a recording early: a size limit, a full disk, a trigger. And `save`, which does not."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import HINDCAST, hindcast, hindcast_json, require, wait_until
from support.record import OWN_FAILURE, needs_recorder, record, replay
from support.ring import MB, assert_window, live_recording, ring_flags, rounds, service

pytestmark = needs_recorder


def record_churn(folder, flags, status=7):
    return record(
        folder / "t.hct", service("churn"), 400, flags=flags, status=status, whole=False, cwd=folder
    )


def test_the_limit_ends_a_plain_recording(tmp_path):
    run = record_churn(tmp_path, ["--max-file", 6])
    assert "limit of 6 MB" in run.messages and rounds(run.stdout)[-1] == 400
    assert 5.5 * MB < run.trace.stat().st_size <= 6 * MB
    window = assert_window(run.trace, run.stdout, least_rounds=30)
    assert run.stdout.startswith(window.stdout) and "limit of 6 MB" in window.messages


def test_a_limit_below_the_first_state_is_a_failure(tmp_path):
    flags = ["--max-file", 1]
    run = record(
        tmp_path / "t.hct",
        sys.executable,
        "-c",
        "print(1)",
        flags=flags,
        status=OWN_FAILURE,
        whole=False,
    )
    assert "raise --max-file" in run.messages and run.stdout == b"1\n"


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-file", "0"],
        ["--max-file", "1e99"],
        ["--stop-on-rss", "0"],
        ["--stop-on-output", "("],
    ],
)
def test_senseless_limits_are_refused(tmp_path, flags):
    assert flags[0] in hindcast("record", *flags, "--", "true", status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [[], ring_flags(64)], ids=["plain", "ring"])
def test_a_full_disk_ends_the_recording_loudly(tmp_path, flags):
    (tmp_path / "small").mkdir()
    alone = [require("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=10m none small"
    if subprocess.run([*alone, mount], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("a private file system cannot be mounted here")
    script = f'{mount}; "$@"; status=$?; echo x >small/room && cp -r small copy; exit $status'
    command = [HINDCAST, "record", "-o", "small/t.hct", *flags, "--", service("churn"), 600]
    words = [*alone, script, "sh", *map(str, command)]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, timeout=120)
    assert result.returncode == OWN_FAILURE and rounds(result.stdout)[-1] == 600
    assert b"space is running low" in result.stderr and b"No space left" in result.stderr
    window = assert_window(tmp_path / "copy" / "t.hct", result.stdout, least_rounds=30)
    assert "No space left" in window.messages


def test_a_burst_is_not_taken_for_a_rate(tmp_path):
    (tmp_path / "disk").mkdir()
    alone = [require("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=500m none disk"
    if subprocess.run([*alone, mount], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("a private file system cannot be mounted here")
    script = f"{mount}; (head -c 30000000 /dev/urandom; sleep 1.2; echo) | " + '"$@"'
    command = [HINDCAST, "record", "-o", "disk/t.hct", "--", "dd", "of=/dev/null", "bs=1M"]
    result = subprocess.run([*alone, script, "sh", *command], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0 and b"running low" not in result.stderr


@pytest.mark.parametrize("flags", [[], ring_flags(8)], ids=["plain", "ring"])
def test_output_ends_the_recording_at_that_line(tmp_path, flags):
    run = record_churn(tmp_path, [*flags, "--stop-on-output", "^round 3[0-9]7 [0-9a-f]+$"])
    assert "the output matched" in run.messages and rounds(run.stdout)[-1] == 400
    assert rounds(assert_window(run.trace, run.stdout).stdout)[-1] == 307


def test_a_line_may_come_in_pieces(tmp_path):
    script = "echo no ERROR; printf ERR >&2; echo between; printf 'OR: x' >&2; echo after"
    flags = ["--stop-on-output", "^ERROR"]
    run = record(tmp_path / "t.hct", "sh", "-c", script, flags=flags, whole=False)
    replayed = replay(run.trace)
    assert replayed.stdout == b"no ERROR\nbetween\n" and run.stdout.endswith(b"after\n")


def test_growth_ends_the_recording(tmp_path):
    script = """if 1:
        import time
        held = []
        for i in range(30):
            held.append(b"x" * 5_000_000)
            print(i, flush=True)
            while i == 20 and "memfd:hindcast" in open("/proc/self/maps").read():
                time.sleep(0.01)
    """
    flags = ["--stop-on-rss", 60]
    run = record(tmp_path / "t.hct", sys.executable, "-c", script, flags=flags, whole=False)
    assert "reached 60 MB" in run.messages and run.stdout.endswith(b"29\n")
    assert 7 <= int(replay(run.trace).stdout.split()[-1]) <= 20


def test_saving_a_plain_recording(tmp_path):
    with live_recording(tmp_path, []) as live:
        live.play(50)
        seen = rounds(live.written())[-2]
        saved = tmp_path / "saved.hct"
        assert "the recording goes on" in hindcast("save", live.pid, "-o", saved).stderr
        window = assert_window(saved, live.written(), least_rounds=seen)
        assert live.written().startswith(window.stdout) and "saved" in window.messages
        assert "--force" in hindcast("save", live.pid, "-o", saved, status=1).stderr
        assert "itself" in hindcast("save", live.pid, "-o", live.trace, "--force", status=1).stderr
        hindcast("save", live.pid, status=2)
        live.finish()
        assert replay(live.trace).stdout == live.written()


@pytest.mark.parametrize("flags", [[], ring_flags(8)], ids=["plain", "ring"])
def test_a_saved_or_killed_hang_reaches_the_call_that_waits(tmp_path, flags):
    script = "echo $$; i=0; while [ $i -lt 5 ]; do i=$((i + 1)); done; read line"
    command = [HINDCAST, "record", "-o", tmp_path / "t.hct", *flags, "--", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([str(word) for word in command], **pipes) as recorder:
        pid = int(recorder.stdout.readline())
        wait_until(lambda: Path(f"/proc/{pid}/syscall").read_text().startswith("0 0x0 "), "read")
        hindcast("save", pid, "-o", tmp_path / "saved.hct")
        os.kill(pid, signal.SIGKILL)
    for name in ("saved.hct", "t.hct"):
        thread = hindcast_json("threads", tmp_path / name)["threads"][0]
        assert "read" in thread["frames"][0]["function"]


@pytest.mark.parametrize("source", ["getrandom", "/dev/urandom"])
def test_leaving_does_not_cut_a_filling_call_short(tmp_path, source):
    for limit in range(3, 9):
        flags = ("--max-file", str(limit))
        record(tmp_path / "t.hct", service("filler"), source, flags=flags, status=7, whole=False)
