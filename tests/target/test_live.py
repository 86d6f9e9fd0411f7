"""Live processes: each is read rightly, and none notices."""

import errno
import os
import select
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support import (
    HINDCAST,
    compile_program,
    hindcast,
    hindcast_json,
    read_until,
    require,
    wait_until,
)
from support.stuck import start_stuck
from support.targets import (
    finding_kinds,
    functions,
    last_words,
    only_child,
    press_enter,
    require_launcher,
    start_awkward,
    thread_states,
    threads_by_name,
    wait_for_states,
)

CALLS = "epoll,epoll-timed,sigwait,sigwait-timed,recv-timed,sleep,lock-timed"
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


def tracers(pid):
    statuses = [(task / "status").read_text() for task in Path(f"/proc/{pid}/task").iterdir()]
    return {int(status.split("TracerPid:")[1].split()[0]) for status in statuses}


@pytest.fixture
def public_folder():
    """One that another user can reach, with a copy of the product."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copy(HINDCAST, folder)
        yield Path(folder)


def test_no_call_is_disturbed(spawn):
    process = start_awkward(spawn, "calls", CALLS + ",big-write")
    for _ in range(3):
        wait_for_states(process.pid, "S")
        threads = threads_by_name(process.pid)
        for call in [*CALLS.split(","), "big-write"]:
            assert "wait_in_call" in functions(threads[call]), call
        # From the second time on, /proc and the registers show only restart_syscall.
        assert threads["lock-timed"]["waits_for"]["owner"] == process.pid
    wait_for_states(process.pid, "S")
    assert last_words(process) == ""


@pytest.mark.full  # a late acknowledgement can wake the writer just as it is read
@pytest.mark.parametrize("call", ["tcp-write", "tty-write"])
def test_a_small_write_is_whole_only_to_a_pipe_so_others_are_left_asleep(spawn, call):
    process = start_awkward(spawn, "calls", call)
    task = next(
        t for t in Path(f"/proc/{process.pid}/task").iterdir() if t.name != str(process.pid)
    )
    wait_until(lambda: (task / "syscall").read_text().split()[3:4] == ["0xfa1"], "a blocked write")
    assert "wait_in_call" in functions(threads_by_name(process.pid)[call])
    wait_for_states(process.pid, "S")
    assert last_words(process) == ""


def test_a_large_write_that_makes_progress_is_not_cut_short(spawn):
    def survives():
        process = start_awkward(spawn, "flowing")
        seen = [threads_by_name(process.pid).get("pour") for _ in range(5)]
        return last_words(process) == "" and all("pour" in functions(each) for each in seen)

    # Any stop cuts it short. On a busy machine its sleeps can be missed, as docs/targets.md says.
    assert any(survives() for _ in range(3))


@pytest.mark.parametrize("call", ["epoll-timed", "aio-timed"])
def test_a_long_time_out_does_not_start_over(spawn, call):
    process = start_awkward(spawn, "calls", call)
    wait_for_states(process.pid, "S")
    thread = threads_by_name(process.pid).get(call) or pytest.skip(f"no {call} in this kernel")
    hindcast("threads", process.pid)
    status = Path(f"/proc/{process.pid}/task/{thread['id']}/status")
    switches = status.read_text().split("voluntary_ctxt_switches")[1]
    hindcast("threads", process.pid)
    assert status.read_text().split("voluntary_ctxt_switches")[1] == switches


def test_a_request_that_an_io_uring_worker_serves_is_not_cancelled(spawn, tmp_path):
    process = spawn(compile_program("awkward.c"), "ring")
    if "without" in read_until(process, "ready")[-1]:
        pytest.skip("io_uring is not permitted here")
    wait_for_states(process.pid, "S")
    if len(thread_states(process.pid)) == 1:
        pytest.skip("this kernel's workers are no threads of the process")
    hindcast("dump", process.pid, "-o", tmp_path / "core")
    for target in (process.pid, tmp_path / "core"):
        report = hindcast_json("why", target)
        assert [bool(thread["frames"]) for thread in report["threads"]] == [True, False]
        assert not [note for note in report["notes"] if "did not stop" in note]
    press_enter(process)
    assert read_until(process, "spliced") == ["spliced 1"]


@pytest.fixture
def fuse_device():
    try:
        with open("/dev/fuse", "r+b", buffering=0) as device:
            yield device
    except (FileNotFoundError, PermissionError):
        pytest.skip("FUSE is not permitted here")


def test_a_request_to_a_fuse_daemon_is_not_interrupted(spawn, fuse_device, tmp_path):
    def request():
        return struct.unpack_from("<4xIQ", fuse_device.read(1 << 16))

    def answer(number, error, body=b""):
        fuse_device.write(struct.pack("<IiQ", 16 + len(body), -error, number) + body)

    fd = fuse_device.fileno()
    options = f"fd={fd},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    script = f'mount -i -t fuse -o {options} test "$0" && echo mounted && exec cat "$0/x" {fd}<&-'
    launcher = require_launcher("unshare", "--mount")
    process = spawn(*launcher, "bash", "-c", script, tmp_path, pass_fds=[fd])
    if process.stdout.readline() != "mounted\n":
        pytest.skip("FUSE cannot be mounted here")
    answer(request()[1], 0, struct.pack("<II56x", 7, 31))  # to FUSE_INIT, with a version
    _, lookup = request()
    wait_for_states(process.pid, "S")
    if "request_wait_answer" not in Path(f"/proc/{process.pid}/wchan").read_text():
        pytest.skip("this kernel does not tell where a thread sleeps")
    assert threads_by_name(process.pid)["cat"]["frames"]
    assert not select.select([fuse_device], [], [], 0)[0], "the daemon got FUSE_INTERRUPT"
    answer(lookup, errno.ENOENT)
    assert process.wait() == 1


def test_a_dump_repairs_the_calls_that_it_must_interrupt(spawn, tmp_path):
    process = start_awkward(spawn, "calls", CALLS)
    wait_for_states(process.pid, "S")
    hindcast("dump", process.pid, "-o", tmp_path / "core")
    wait_for_states(process.pid, "S")
    assert last_words(process) == ""


@pytest.mark.parametrize("dumped", [False, True])
def test_uninterruptible_sleep(spawn, tmp_path, dumped):
    process = start_awkward(spawn, "vfork")
    wait_for_states(process.pid, "SD")
    if dumped:
        hindcast("dump", process.pid, "-o", tmp_path / "core")
    threads = threads_by_name(tmp_path / "core" if dumped else process.pid)
    assert "vfork" in functions(threads["vforker"])[0]
    press_enter(process)
    assert read_until(process, "woke") == ["woke"]


def test_threads_that_come_and_go(spawn):
    process = start_awkward(spawn, "churn")
    for _ in range(8):
        threads = hindcast_json("threads", process.pid)["threads"]
        assert sum("breed" in functions(thread) for thread in threads) == 2
    assert process.poll() is None


def test_a_process_that_keeps_replacing_its_program(spawn):
    process = start_awkward(spawn, "exec")
    for _ in range(15):
        result = hindcast("threads", process.pid, status=None, timeout=30)
        assert result.returncode == 0 or "another program" in result.stderr
    assert process.poll() is None


def test_main_thread_has_exited(spawn, tmp_path):
    process = start_awkward(spawn, "main-exits")
    wait_for_states(process.pid, "ZS")
    hindcast("dump", process.pid, "-o", tmp_path / "core")
    for target in (process.pid, tmp_path / "core"):
        assert "wait_in_call" in functions(threads_by_name(target)["sleep"])


def test_a_stopped_process_stays_stopped(spawn):
    process, _ = start_stuck(spawn, "deadlock")
    process.send_signal(signal.SIGSTOP)
    wait_for_states(process.pid, "T")
    assert finding_kinds(process.pid) == ["deadlock"]
    wait_for_states(process.pid, "T")
    process.send_signal(signal.SIGCONT)
    wait_for_states(process.pid, "S")


def test_no_signal_is_lost(spawn):
    process = start_awkward(spawn, "signals")
    for _ in range(10):
        assert "raiser" in threads_by_name(process.pid)
    assert last_words(process) == ""


def test_being_killed_leaves_the_target_running(spawn, tmp_path):
    process = start_awkward(spawn, "signals")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)  # never read: the dump hangs
    for attempt in range(6):
        dumper = spawn(HINDCAST, "dump", process.pid, "-o", tmp_path / "pipe")
        if attempt % 2:
            wait_for_states(process.pid, "t")
        else:
            time.sleep(0.052 * attempt)  # any moment will do
        dumper.kill()
        dumper.wait()
        wait_until(lambda: thread_states(process.pid)["raiser"] == "R", "the target to run")
        assert tracers(process.pid) == {0}
    os.close(reader)
    assert last_words(process) == ""


def test_handler_on_an_alternate_stack(spawn):
    process = start_awkward(spawn, "alternate-stack")
    wait_for_states(process.pid, "S")
    names = functions(threads_by_name(process.pid)["handler"])
    assert names.index("handler_that_hangs") < names.index("take_signal")


def test_a_thread_id_names_its_process(spawn):
    process, actors = start_stuck(spawn, "deadlock")
    threads = hindcast_json("threads", actors["auditor"][0])["threads"]
    assert threads[0]["id"] == process.pid and len(threads) == 11


def test_other_pid_and_mount_namespace(spawn, tmp_path):
    unshare = require_launcher("unshare", "--pid", "--mount-proc", "--fork")
    script = f'mount -t tmpfs none {tmp_path} && cp "$0" {tmp_path} && exec {tmp_path}/stuck "$@"'
    process, _ = start_stuck(spawn, "deadlock", launcher=(*unshare, "sh", "-c", script))
    assert not (tmp_path / "stuck").exists()
    report = hindcast_json("why", only_child(process))
    assert [finding["kind"] for finding in report["findings"]] == ["deadlock"]
    assert "main" in functions(report["threads"][0])


@pytest.mark.parametrize("user", ["ours", "ordinary"])
def test_replaced_binary(spawn, public_folder, user):
    launcher = require_launcher(*AS_NOBODY) if user == "ordinary" else ()
    binary = shutil.copy(compile_program("awkward.c"), public_folder / "app")
    process = start_awkward(spawn, "calls", "sleep", binary=binary, launcher=launcher)
    wait_for_states(process.pid, "S")
    binary.unlink()
    shutil.copy(compile_program("stuck.c"), binary)
    command = [*launcher, public_folder / "hindcast", "threads", "--all", str(process.pid)]
    assert "app!wait_in_call" in subprocess.check_output(command, text=True)


def test_no_such_process():
    assert "no such process" in hindcast("why", 2**22 + 1, status=1).stderr


def test_no_permission(spawn, public_folder):
    process = start_awkward(spawn, "calls", "sleep")
    command = [*require_launcher(*AS_NOBODY), public_folder / "hindcast", "why", str(process.pid)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "another user" in result.stderr and "CAP_SYS_PTRACE" in result.stderr


def test_already_traced(spawn):
    process = start_awkward(spawn, "calls", "sleep")
    debugger = spawn(require("gdb"), "-nx", "-q", "-p", process.pid)
    wait_for_states(process.pid, "t")
    message = hindcast("why", process.pid, status=None).stderr
    debugger.kill()
    assert f"traced by process {debugger.pid} (gdb)" in message


def test_zombie(spawn):
    process = spawn("true")
    wait_for_states(process.pid, "Z")
    assert "zombie" in hindcast("why", process.pid, status=1).stderr


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86-64 host")
def test_32_bit_process(spawn, tmp_path):
    source = ".globl _start\n_start: mov $29, %eax\nint $0x80\n"  # pause()
    command = ["cc", "-m32", "-nostdlib", "-static", "-xassembler", "-", "-o", tmp_path / "old"]
    subprocess.run(command, input=source, text=True, check=True)
    try:
        process = spawn(tmp_path / "old")
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    wait_for_states(process.pid, "S")
    assert "32-bit" in hindcast("why", process.pid, status=1).stderr
