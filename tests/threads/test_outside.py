"""Waits that lead out of a process, and processes in which no thread can wake another."""

import socket
import sys
from pathlib import Path

import pytest
from support import PROGRAMS, compile_program, hindcast, hindcast_json, read_until, require
from support import wait_until
from support.targets import finding_kinds, only_child, wait_for_states

FUTEX_CALLS = ("202", "98")


def python(spawn, code, **options):
    process = spawn(
        sys.executable, "-c", f"import fcntl, os, socket, subprocess\n{code}", **options
    )
    read_until(process, "ready")
    return process


def once_it_waits(pid, words):
    """The report from when the main thread has got to that wait."""

    def read():
        report = hindcast_json("why", pid)
        return words in (report["threads"][0]["awaits"] or "") and report

    return wait_until(read, f"a wait with: {words}")


def parent_of(spawn, command, pipes):
    start = f"child = subprocess.Popen({command!r}, {pipes})"
    return python(spawn, f"{start}\nprint('ready', flush=True)\nchild.wait()")


@pytest.mark.parametrize(
    "command, pipes, words",
    [
        (["yes"], "stdout=subprocess.PIPE", "to write to a pipe (fd 1)"),
        (["cat"], "stdin=subprocess.PIPE", "to read from a pipe (fd 0)"),
        (["sh", "-c", "yes; true"], "stdout=subprocess.PIPE", "to write to a pipe (fd 1)"),
    ],
)
def test_parent_waits_for_a_child_that_waits_for_its_pipe(spawn, command, pipes, words):
    parent = parent_of(spawn, command, pipes)
    once_it_waits(parent.pid, f"{words}, whose other end is in process {parent.pid} ")
    (finding,) = wait_until(lambda: hindcast_json("why", parent.pid)["findings"], "a finding")
    count = 3 if command[0] == "sh" else 2
    assert finding["kind"] == "deadlock" and finding["summary"].startswith(f"{count} processes")


def test_no_deadlock_if_another_child_holds_the_pipe(spawn):
    parent = python(
        spawn,
        "child = subprocess.Popen(['yes'], stdout=subprocess.PIPE)\n"
        "late = subprocess.Popen(['cat'], pass_fds=[child.stdout.fileno()])\n"
        "print('ready', flush=True)\nchild.wait()",
    )
    report = once_it_waits(parent.pid, "that one waits to write to a pipe (fd 1)")
    assert not report["findings"] and "other end" not in report["threads"][0]["awaits"]


@pytest.mark.parametrize("crowd", [0, pytest.param(128, marks=pytest.mark.full)])
def test_no_deadlock_if_a_sibling_s_child_may_read_the_pipe(spawn, crowd):
    """The parent has kept its copy of the pipe. A crowd puts the reader beyond the search."""
    parent = python(
        spawn,
        "child = subprocess.Popen(['yes'], stdout=subprocess.PIPE)\n"
        f"for _ in range({crowd}): subprocess.Popen(['cat'])\n"
        "if not os.fork():\n"
        "    subprocess.Popen(['cat'], pass_fds=[child.stdout.fileno()])\n"
        "    child.stdout.close()\n"
        "    print('ready', flush=True)\n"
        "    os.wait()\n"
        "child.wait()",
    )
    once_it_waits(parent.pid, "that one waits to write to a pipe (fd 1)")
    writer = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()[0]
    assert not once_it_waits(writer, "to write to a pipe (fd 1)")["findings"]


@pytest.mark.parametrize(
    "hand_over",
    [
        # The daemon ends with the test, when its input closes.
        "if not os.fork():\n    os.fork() or os.read(0, 1)\n    os._exit(0)\nos.wait()",
        "ours, theirs = socket.socketpair()\nsocket.send_fds(ours, [b'.'], [child.stdin.fileno()])",
    ],
    ids=["daemon", "socket"],
)
def test_no_deadlock_if_the_pipe_may_have_left_the_family(spawn, hand_over):
    start = "child = subprocess.Popen(['cat'], stdin=subprocess.PIPE)"
    parent = python(spawn, f"{start}\n{hand_over}\nprint('ready', flush=True)\nchild.wait()")

    def told():
        report = hindcast_json("why", parent.pid)
        return report["findings"] + report["observations"]

    assert [entry["kind"] for entry in wait_until(told, "the cycle")] == ["pipe-cycle"]


def test_no_deadlock_if_the_child_waits_for_someone_else(spawn):
    parent = parent_of(spawn, ["cat"], "stdout=subprocess.PIPE")
    report = once_it_waits(parent.pid, "that one waits to read from a pipe (fd 0)")
    assert not report["findings"]
    assert report["threads"][0]["awaits"].startswith(f'for process {only_child(parent)} "cat" to')


@pytest.mark.parametrize("timeout", [None, 1000])
def test_connection_is_named_by_its_peer(spawn, timeout):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        client = python(
            spawn,
            f"s = socket.create_connection({address}, {timeout})\n"
            "print('ready', flush=True)\ns.recv(1)",
        )
        words = f"to read from the TCP connection to 127.0.0.1:{address[1]} (fd 3)"
        once_it_waits(client.pid, words)
        # The kernel's table can skip a socket while others come and go.
        wait_until(lambda: words in " ".join(hindcast("why", client.pid).stdout.split()), words)


def test_listening_socket_is_named_by_its_path(spawn, tmp_path):
    code = "s = socket.socket(socket.AF_UNIX)\ns.bind('door')\ns.listen()\n"
    server = python(spawn, code + "print('ready', flush=True)\ns.accept()", cwd=tmp_path)
    once_it_waits(server.pid, "for a client of the Unix socket door (fd 3)")


def test_named_pipe_that_nobody_writes(spawn, tmp_path):
    code = "os.mkfifo('slot')\nprint('ready', flush=True)\nopen('slot')"
    once_it_waits(python(spawn, code, cwd=tmp_path).pid, "to open slot")


@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_file_lock_names_its_taker(spawn, tmp_path, call):
    lock = f"f = open('lock', 'a')\nfcntl.{call}(f, fcntl.LOCK_EX)\n"
    ready = "print('ready', flush=True)\n"
    holder = python(spawn, lock + ready + "input()", cwd=tmp_path)
    waiter = python(spawn, ready + lock, cwd=tmp_path)
    once_it_waits(waiter.pid, f"/lock (fd 3), which was locked by process {holder.pid} ")


def kinds_once_parked(process):
    def parked():
        calls = Path(f"/proc/{process.pid}/task").glob("*/syscall")
        return all(call.read_text().split()[0] in FUTEX_CALLS for call in calls)

    wait_until(parked, "every thread to park")
    wait_for_states(process.pid, "S")
    report = hindcast_json("why", process.pid)
    return [[entry["kind"] for entry in report[key]] for key in ("findings", "observations")]


@pytest.mark.parametrize("timeout, observed", [(-1, ["standstill"]), (1000, [])])
def test_standstill_needs_waits_without_a_time_out(spawn, timeout, observed):
    code = "import threading\nlock = threading.Lock()\nlock.acquire()\nprint('ready', flush=True)\n"
    process = python(spawn, f"{code}lock.acquire(timeout={timeout})")
    if observed:  # it is told only of threads that are back asleep in time after the stop
        wait_until(lambda: kinds_once_parked(process) == [[], observed], "a standstill alone")
    else:
        assert kinds_once_parked(process) == [[], []]


def test_threads_that_hand_work_to_and_fro_are_no_standstill(spawn):
    process = spawn(compile_program("ping_pong.c"))
    read_until(process, "ready")
    report = hindcast_json("why", process.pid)
    assert not {"deadlock", "standstill"} & {
        entry["kind"] for entry in report["findings"] + report["observations"]
    }


@pytest.mark.full
def test_rust_deadlock_and_panic(spawn, tmp_path):
    source, program = PROGRAMS / "ledger.rs", tmp_path / "ledger"
    spawn(require("rustc"), "-g", "-C", "panic=abort", "-o", program, source).wait()
    process = spawn(program)
    read_until(process, "ready")
    wait_until(lambda: finding_kinds(process.pid) == ["deadlock"], "the deadlock")
    hindcast("dump", process.pid, "-o", tmp_path / "core")
    (finding,) = hindcast_json("why", tmp_path / "core")["findings"]
    assert finding["kind"] == "deadlock" and "ledger::transfer (ledger.rs:" in finding["summary"]

    hindcast("record", "-o", tmp_path / "trace", "--", program, "panic", status=134, cwd=tmp_path)
    (finding,) = hindcast_json("why", tmp_path / "trace")["findings"]
    assert "ledger::main (ledger.rs:" in finding["summary"]
    assert "A Rust panic aborted the program." in finding["summary"]
