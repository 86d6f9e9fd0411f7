"""Calls that are blocked as the recorder comes and goes keep their results and time-outs."""

import errno
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import compile_program, hindcast, read_until, wait_until
from support.attach import attached, own_mappings, replayed, start_recorder, stop
from support.record import needs_recorder
from support.targets import press_enter, wait_for_states

pytestmark = needs_recorder
LARGE = 4 << 20
AN_HOUR = 3600_000
POLL, EPOLL_WAIT = "7", "232"
TIMED = {"nanosleep": (0, 0), "sleep": (0, 0), "poll": (0, 0), "ppoll": (0, 0), "select": (0, 0)}
TIMED |= {"epoll": (0, 0), "futex": (-1, errno.ETIMEDOUT), "sigtimedwait": (-1, errno.EAGAIN)}
TIMED |= {"socket": (-1, errno.EAGAIN)}
UNTIMED = {"read": 1, "semaphore": 0, "waitpid": 1, "waitall": 8}
UNTIMED |= dict.fromkeys(["write", "writev", "send", "sendfile", "sendmmsg"], LARGE)
UNTIMED |= {"splice": 1 << 20, "stream": LARGE, "pwritev2": LARGE, "recvmsg": 8, "recvmmsg": 2}


def in_full_tier(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.hct"


def start_blocked(spawn, milliseconds, **options):
    process = spawn(compile_program("service/blocked.c"), milliseconds, **options)
    read_until(process, "ready")
    wait_for_states(process.pid, "S")
    return process


def results_in(lines):
    return {name: tuple(map(int, rest)) for name, *rest in map(str.split, lines)}


def unblock(process):
    process.stdin.write("\n")
    process.stdin.flush()
    lines = [process.stdout.readline() for _ in UNTIMED]
    assert {name: result[0] for name, result in results_in(lines).items()} == UNTIMED
    return "".join(lines)


def visit(spawn, trace, pid, ending):
    flags = ["--manual"] if ending == "watch" else []
    recorder = start_recorder(spawn, trace, *flags, "--attach", pid)
    if ending == "kill":
        recorder.kill()
        recorder.wait()
        recorder = start_recorder(spawn, trace, "--attach", pid)
    if ending != "stay":
        stop(recorder, pid)
    if ending == "twice":
        stop(start_recorder(spawn, trace, "--attach", pid), pid)
    return recorder


def time_outs(pid):
    """Of the threads that have called poll or epoll_wait anew."""
    calls = [path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/syscall")]
    places = {POLL: 3, EPOLL_WAIT: 4}
    return [int(call[places[call[0]]], 16) for call in calls if call[0] in places]


@pytest.mark.parametrize("ending", ["stay", "stop", *in_full_tier("twice", "kill", "watch")])
def test_results(spawn, trace, ending):
    process = start_blocked(spawn, AN_HOUR)
    recorder = visit(spawn, trace, process.pid, ending)
    if ending == "stay":  # the rest of a socket's time-out is spent in poll
        wait_until(lambda: len(time_outs(process.pid)) == 2, "the calls to go on")
        assert max(time_outs(process.pid)) <= AN_HOUR
    said = unblock(process)
    if ending == "stay":
        stop(recorder, process.pid)
        assert replayed(trace) == said


@pytest.mark.full
def test_results_beside_shared_memory(spawn, trace):
    process = start_blocked(spawn, AN_HOUR, env={"SHARE_MEMORY": "1"})
    with attached(spawn, process.pid, trace):
        said = unblock(process)
    assert replayed(trace) == said


@pytest.mark.full
def test_nothing_is_touched_while_a_thread_will_not_stop(spawn, trace):
    process = spawn(compile_program("service/blocked.c"), AN_HOUR, "vfork")
    read_until(process, "ready")
    wait_for_states(process.pid, "SD")
    refusal = hindcast("record", "-o", trace, "--attach", process.pid, status=1).stderr
    assert "uninterruptible sleep" in refusal and not own_mappings(process.pid)
    press_enter(process)
    unblock(process)


@pytest.mark.full
def test_no_transfer_is_cut_short_between_intervals(spawn, trace):
    process = start_blocked(spawn, AN_HOUR)
    with attached(spawn, process.pid, trace, "--manual"):
        for word in ["start", "stop"] * 2:
            hindcast("interval", process.pid, word)
        unblock(process)
        for word in ["start", "stop"]:
            hindcast("interval", process.pid, word)
    assert not own_mappings(process.pid)


@pytest.mark.full
def test_a_write_that_outlasts_the_room_for_runtimes_stays_whole(spawn, trace):
    script = f"import os; print(os.write(2, bytes({LARGE})), flush=True); input()"
    process = spawn(sys.executable, "-c", script, stderr=subprocess.PIPE)
    command = ["record", "--force", "-o", trace, "--max-file", 1, "--attach", process.pid]
    left = LARGE
    for _ in range(40):
        left -= len(os.read(process.stderr.fileno(), 65536))
        wait_for_states(process.pid, "S")
        messages = hindcast(*command, status=None).stderr
        wait_for_states(process.pid, "S")
        assert not select.select([process.stdout], [], [], 0)[0], "the write has returned"
        if "no room for more" in messages:
            break
    assert "no room for more" in messages and "remedy: " in messages
    while left:
        left -= len(os.read(process.stderr.fileno(), left))
    assert process.stdout.readline() == f"{LARGE}\n"
    stop(start_recorder(spawn, trace, "--attach", process.pid), process.pid)
    assert not own_mappings(process.pid)


@pytest.mark.full
@pytest.mark.parametrize("ending", ["stay", "stop", "twice", "kill", "watch"])
def test_time_outs(spawn, trace, ending):
    process = start_blocked(spawn, 12000)
    time.sleep(3)  # a part of the time-outs, which must not be waited for again
    visit(spawn, trace, process.pid, ending)
    results = results_in([process.stdout.readline() for _ in TIMED])
    unblock(process)
    assert {name: result[:2] for name, result in results.items()} == TIMED
    for name, (_, _, milliseconds) in results.items():
        assert milliseconds >= 11995, name
        assert milliseconds < 14900, name


SOCKET_READER = """
import socket, struct, sys
ends = socket.socketpair()
ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 8, 0))
print("ready", flush=True)
try:
    ends[0].recv(1)
except BlockingIOError:
    print("timed out", flush=True)
input()
"""


@pytest.mark.full
def test_a_sockets_time_out_runs_out_between_frequent_intervals(spawn, trace):
    process = spawn(sys.executable, "-c", SOCKET_READER)
    read_until(process, "ready")

    def timed_out():
        for word in ["start", "stop"]:
            hindcast("interval", process.pid, word)
        return select.select([process.stdout], [], [], 0)[0]

    with attached(spawn, process.pid, trace, "--manual"):
        wait_until(timed_out, "the time-out")
    assert process.stdout.readline() == "timed out\n"
    assert not own_mappings(process.pid)
    replayed(trace)


@pytest.mark.parametrize("seconds", [3600, pytest.param(8, marks=pytest.mark.full)])
def test_calls_that_an_earlier_stop_has_restarted(spawn, trace, seconds):
    process = spawn("sleep", seconds)
    wait_until(lambda: "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text(), "its sleep")
    began = time.monotonic()
    process.send_signal(signal.SIGSTOP)
    wait_for_states(process.pid, "T")
    process.send_signal(signal.SIGCONT)
    wait_for_states(process.pid, "S")
    recorder = start_recorder(spawn, trace, "--attach", process.pid)
    if seconds < 10:
        assert process.wait() == recorder.wait() == 0
        assert time.monotonic() - began > seconds / 2
    else:
        stop(recorder, process.pid)
        wait_for_states(process.pid, "S")
    replayed(trace)
