"""Attaching to a process in any state, and leaving it as it was."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import HINDCAST, compile_program, hindcast, hindcast_json, read_until, wait_until
from support.attach import (
    ask,
    attached,
    outward_state,
    own_mappings,
    replayed,
    start_recorder,
    start_resident,
    status_field,
    stop,
)
from support.record import needs_recorder
from support.targets import (
    only_child,
    press_enter,
    require_launcher,
    start_awkward,
    wait_for_states,
)

pytestmark = needs_recorder
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.hct"


@pytest.mark.parametrize(
    "setup", [[], ["workers=3"], ["handler", "workers=1"], ["shared", "workers=2"]], ids=str
)
def test_the_process_is_as_before_and_can_be_attached_again(spawn, trace, setup):
    process = start_resident(spawn, *setup)
    inner, outer = ask(process, "describe"), outward_state(process.pid)
    for _ in range(2):
        with attached(spawn, process.pid, trace):
            assert own_mappings(process.pid)
            said = ask(process) + ask(process)
        assert outward_state(process.pid) == outer
        assert ask(process, "describe") == inner
        assert replayed(trace) == said
    assert hindcast_json("info", trace)["mode"] == "attach"


def test_a_handler_that_began_before_the_attach_returns(spawn, trace):
    process = start_resident(spawn, "handler")
    with attached(spawn, process.pid, trace):
        said = ask(process, "return") + ask(process)
    assert replayed(trace) == said


def test_threads_that_come_and_go(spawn, trace):
    process = start_resident(spawn, "churn", "churn", "workers=1")
    for _ in range(5):
        with attached(spawn, process.pid, trace):
            said = ask(process)
        assert not own_mappings(process.pid)
        assert replayed(trace) == said


@pytest.mark.parametrize("flags", [[], ["--ring", "--max-file", "200"]], ids=str)
def test_a_process_whose_main_thread_exits(spawn, trace, flags):
    process = start_resident(spawn, "heap=32")
    for _ in range(2):
        with attached(spawn, process.pid, trace, *flags):
            said = "".join(ask(process, line) for line in ["hand-over", "describe"] * 2 + ["heap"])
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            assert not own_mappings(f"{process.pid}/task/{task.name}")
        assert replayed(trace) == said
    recorder = start_recorder(spawn, trace, "--attach", process.pid, *flags)
    said = ask(process, "exec")
    process.communicate("")
    assert process.returncode == recorder.wait() == 0 and replayed(trace) == said


def test_a_stopped_process_stays_stopped(spawn, trace):
    process = start_resident(spawn, "workers=2")
    process.send_signal(signal.SIGSTOP)
    wait_for_states(process.pid, "T")
    with attached(spawn, process.pid, trace):
        wait_for_states(process.pid, "T")
        process.send_signal(signal.SIGCONT)
        said = ask(process)
        process.send_signal(signal.SIGSTOP)
        wait_for_states(process.pid, "T")
    wait_for_states(process.pid, "T")
    assert not own_mappings(process.pid)
    assert replayed(trace) == said
    with attached(spawn, process.pid, trace):
        pass
    wait_for_states(process.pid, "T")
    process.send_signal(signal.SIGCONT)
    assert ask(process)


@pytest.mark.full
def test_leaving_a_stopped_process_never_kills_it(spawn, trace):
    """It leaves under ptrace, where a thread can hold a kick while the handlers are put back."""
    process = start_resident(spawn, "workers=2")
    for _ in range(200):
        with attached(spawn, process.pid, trace):
            process.send_signal(signal.SIGSTOP)
            wait_for_states(process.pid, "T")
        process.send_signal(signal.SIGCONT)
        assert ask(process)


def test_a_stop_that_is_slow_to_speak_is_heard(spawn, trace):
    process = start_resident(spawn)
    recorder = start_recorder(spawn, trace, "--attach", process.pid)
    library = compile_program("service/tardy.c", "-shared", "-fPIC")
    subprocess.run([HINDCAST, "stop", str(process.pid)], env={"LD_PRELOAD": library}, check=True)
    assert recorder.wait() == 0


def test_no_signal_is_lost_or_doubled(spawn, trace):
    process = start_resident(spawn, "workers=2")
    script = f"import os, time\nfor i in range(1500): os.kill({process.pid}, 34); time.sleep(0.001)"
    sender = spawn("/usr/bin/python3", "-c", script)
    while sender.poll() is None:
        with attached(spawn, process.pid, trace):
            pass
        replayed(trace)
    wait_until(lambda: int(ask(process).split()[1]) >= 1500, "the last signal")
    assert ask(process).split()[1] == "1500"


def test_a_process_in_other_namespaces(spawn, trace):
    spaces = "--pid --fork --mount --mount-proc --net --ipc --uts --time --monotonic 99999".split()
    process = start_resident(
        spawn, "workers=2", "heap=64", launcher=require_launcher("unshare", *spaces)
    )
    pid = only_child(process)
    with attached(spawn, pid, trace, "--children"):
        said = ask(process, "heap")
        ask(process, "fork")
    assert not own_mappings(pid)
    assert replayed(trace) == said
    (child,) = trace.parent.glob("t-*.hct")
    assert "forked and executed" in replayed(child)


@pytest.mark.parametrize("flags", [[], ["--ring", "--max-file", "200"]], ids=str)
def test_a_large_heap_is_taken_as_it_was_while_the_program_changes_it(spawn, trace, flags):
    process = start_resident(spawn, "heap=128", "workers=1")
    outer = outward_state(process.pid)
    with attached(spawn, process.pid, trace, *flags):
        said = ask(process, "heap") + ask(process, "children") + ask(process, "heap")
    assert said.split()[1] == "-1"
    assert replayed(trace) == said
    assert outward_state(process.pid) == outer


@pytest.mark.parametrize("setup", [[], ["heap=64"]], ids=str)
def test_exec_and_a_crash_are_followed(spawn, trace, setup):
    process = start_resident(spawn, *setup)
    recorder = start_recorder(spawn, trace, "--attach", process.pid)
    said = ask(process, "exec") + ask(process)
    process.communicate("crash\n")
    assert process.returncode == -signal.SIGABRT
    assert recorder.wait() == 0
    assert replayed(trace, status=128 + signal.SIGABRT) == said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_detaches(spawn, trace, number):
    process = start_resident(spawn, "workers=1")
    recorder = start_recorder(spawn, trace, "--attach", process.pid)
    said = ask(process)
    recorder.send_signal(number)
    assert recorder.wait() == 0
    assert not own_mappings(process.pid)
    assert replayed(trace) == said


def test_stopping_a_launched_program_leaves_it_running(spawn, trace):
    recorder = start_recorder(
        spawn, trace, "--", compile_program("service/resident.c"), "workers=1"
    )
    said = recorder.stdout.readline() + ask(recorder)
    pid = only_child(recorder)
    assert str(trace) in hindcast("stop", pid, "--wait", 60).stdout
    assert not own_mappings(pid)
    assert replayed(trace) == said
    assert recorder.communicate("crash\n")[1] == ""
    assert recorder.returncode == 128 + signal.SIGABRT


@pytest.mark.parametrize("rounds", [15, pytest.param(300, marks=pytest.mark.full)])
def test_killing_the_recorder_at_any_moment(spawn, trace, rounds):
    process = start_resident(spawn, "workers=3", "shared", "heap=40")
    inner = ask(process, "describe")
    began = time.monotonic()
    with attached(spawn, process.pid, trace):
        span = time.monotonic() - began
    for number in range(rounds):
        command = ["record", "--force", "-o", trace, "--attach", process.pid]
        recorder = spawn(HINDCAST, *command, stderr=subprocess.DEVNULL)
        time.sleep(random.uniform(0, 1.5 * span))
        if number % 3 == 0:  # so that the kill falls in the detach
            recorder.terminate()
            time.sleep(random.uniform(0, span / 2))
        recorder.kill()
        recorder.communicate()
        before = int(ask(process).split()[0])
        wait_until(lambda before=before: int(ask(process).split()[0]) > before, "the workers")
        assert ask(process, "describe") == inner
    with attached(spawn, process.pid, trace):
        said = ask(process, "heap")
    assert replayed(trace) == said
    assert status_field(process.pid, "TracerPid") == "0"
    assert not own_mappings(process.pid)


@needs_root
@pytest.mark.parametrize("setup", [["hardened"], ["hardened", "forbid=61"], ["contained"]], ids=str)
def test_a_filter_stays_in_force(spawn, trace, setup):
    process = start_resident(spawn, "heap=64", *setup, "workers=2", "churn")
    with attached(spawn, process.pid, trace, "--ring"):
        said = ask(process, "heap")
    assert status_field(process.pid, "Seccomp") == "2"
    assert not own_mappings(process.pid)
    assert replayed(trace) == said


def refusal(process, trace, **options):
    before = outward_state(process.pid)
    message = hindcast("record", "-o", trace, "--attach", process.pid, status=1, **options).stderr
    assert "remedy: " in message
    assert outward_state(process.pid) == before
    assert not list(trace.parent.glob("t.hct*"))
    return message


@needs_root
@pytest.mark.parametrize("name, number", [("memfd_create", 319), ("mremap", 25), ("rseq", 334)])
def test_a_filter_that_blocks_our_call_is_refused(spawn, trace, name, number):
    process = start_resident(spawn, f"forbid={number}")
    assert f"needs: {name}\n" in refusal(process, trace)
    assert ask(process)


def test_io_uring_is_refused(spawn, trace):
    assert "io_uring" in refusal(start_resident(spawn, "io_uring"), trace)


def test_a_worker_of_the_kernel_is_refused(spawn, trace):
    process = start_resident(spawn, "kernel-worker")
    assert "worker of the kernel's" in refusal(process, trace)
    assert ask(process)


def test_a_process_without_a_free_descriptor_is_refused(spawn, trace):
    process = start_resident(spawn)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (3, 4))
    assert "used up its 3 file descriptors" in refusal(process, trace)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (4, 4))
    with attached(spawn, process.pid, trace):
        said = ask(process)
    assert replayed(trace) == said


def test_a_32_bit_process_is_refused(spawn, trace, tmp_path):
    source = "1: mov $29, %eax; int $0x80; jmp 1b\n"  # pause
    command = ["cc", "-m32", "-nostdlib", "-static", "-xassembler", "-", "-o", tmp_path / "old"]
    subprocess.run(command, input=source, text=True, capture_output=True, check=True)
    try:
        process = spawn(tmp_path / "old")
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    wait_for_states(process.pid, "S")
    assert "32-bit" in refusal(process, trace)


def test_a_second_recorder_is_refused(spawn, trace):
    process = start_resident(spawn)
    with attached(spawn, process.pid, trace.with_name("first.hct")):
        ask(process)
        wait_for_states(process.pid, "S")
        assert "already being recorded" in refusal(process, trace)


@pytest.fixture
def open_folder():
    """Holds copies of the programs, where other users can reach them."""
    folder = Path(subprocess.check_output(["mktemp", "-d"], text=True).strip())
    folder.chmod(0o777)
    shutil.copy(HINDCAST, folder)
    shutil.copy(compile_program("service/resident.c"), folder)
    yield folder
    shutil.rmtree(folder)


@needs_root
def test_only_the_same_user_or_root_may_record_and_stop(spawn, open_folder):
    def run_as(user, *words):
        command = [str(word) for word in (open_folder / "hindcast", *words)]
        return subprocess.run(command, user=user, capture_output=True, text=True)

    trace = open_folder / "t.hct"
    process = start_resident(spawn, binary=open_folder / "resident", user=61001)
    assert "another user" in run_as(61002, "record", "-o", trace, "--attach", process.pid).stderr
    for stopper in (61001, 0):
        options = {"user": 61001, "executable": open_folder / "hindcast"}
        recorder = start_recorder(spawn, trace, "--attach", process.pid, **options)
        stranger = run_as(61002, "stop", process.pid)
        assert stranger.returncode == 1 and "another user" in stranger.stderr
        said = ask(process)
        assert run_as(stopper, "stop", process.pid).returncode == 0
        assert recorder.wait() == 0
        assert replayed(trace) == said

    filtered = start_resident(spawn, "hardened", binary=open_folder / "resident", user=61001)
    result = run_as(61001, "record", "-o", open_folder / "u.hct", "--attach", filtered.pid)
    assert result.returncode == 1 and "cannot be read" in result.stderr
    assert ask(filtered)


def test_a_filter_is_not_taken_for_the_recorders_own(spawn, trace):
    process = start_resident(spawn, "forbid=319")  # memfd_create
    command = [compile_program("service/resident.c"), "forbid=246", "run", HINDCAST, "record"]
    command += ["-o", trace, "--attach", str(process.pid)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "cannot be read" in result.stderr
    assert ask(process)


def test_an_inherited_filter_that_would_kill_for_our_call_is_refused(trace, tmp_path):
    command = [compile_program("service/resident.c"), "forbid=297", "run", HINDCAST, "record"]
    command += ["-o", trace, "--", "touch", tmp_path / "ran"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 125 and "needs: rt_tgsigqueueinfo\n" in result.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("flags", [[], ["--ring", "--max-file", "64"]], ids=str)
def test_a_filter_that_the_program_installs_is_recorded(spawn, trace, flags):
    program = [compile_program("service/resident.c"), "workers=2", "hardened", "contained"]
    recorder = start_recorder(spawn, trace, *flags, "--", *program)
    said = recorder.stdout.readline() + ask(recorder) + ask(recorder, "exec") + ask(recorder)
    pid = only_child(recorder)
    hindcast("stop", pid)
    assert status_field(pid, "Seccomp") == "2" and not own_mappings(pid)
    assert replayed(trace) == said
    assert ask(recorder)


def test_a_new_filter_that_blocks_our_call_ends_the_recording(spawn, trace):
    program = [compile_program("service/resident.c"), "workers=2", "forbid=25"]
    recorder = start_recorder(spawn, trace, "--", *program)
    assert recorder.stdout.readline() == "ready\n"
    assert "needs: mremap" in recorder.communicate("")[1]
    assert recorder.returncode == 0 and replayed(trace) == ""


def test_a_launched_program_may_inherit_a_filter(spawn, trace):
    plugin = compile_program("service/plugin.c", "-shared", "-fPIC")
    command = [HINDCAST, "record", "--manual", "-o", trace, "--"]
    command += [compile_program("service/intervals.c"), plugin]
    recorder = start_resident(spawn, "forbid=246", "run", *command)
    said = [ask(recorder, line) for line in ["start", "stop", "start"]]
    assert said == ["started 1\n", "stopped\n", "started 1\n"]


def test_an_instruction_across_two_shared_mappings(spawn, trace):
    process = start_resident(spawn, binary=compile_program("service/growing_code.c"))
    with attached(spawn, process.pid, trace):
        assert ask(process) == "42\n"
    assert ask(process) == "42\n"
    assert replayed(trace) == "42\n"


@pytest.mark.parametrize("killed", [False, True], ids=["stopped", "killed"])
def test_a_loop_of_calls_is_let_go(spawn, trace, killed):
    process = start_resident(spawn, "calls")
    recorder = start_recorder(spawn, trace, "--attach", process.pid)
    said = [ask(process) for _ in range(3)]  # another thread gets its turn
    if killed:
        recorder.kill()
        wait_until(lambda: not int(status_field(process.pid, "SigCgt"), 16) & 1 << 6, "native")
    else:
        stop(recorder, process.pid)
        assert replayed(trace) == "".join(said)
    assert ask(process)


def test_stop_by_name_and_all(spawn, tmp_path):
    """In a network namespace of its own, which hides every other recorder."""
    script = """set -e
        for name in one two three; do
            cp /bin/sleep $name; ./$name 100 & pid=$!
            until [ "$(cat /proc/$pid/comm)" = $name ]; do sleep 0.01; done
            "$0" record -attach $pid -out $name.hct --ready-file $name.ready -noUI 2>/dev/null &
            until [ -e $name.ready ]; do sleep 0.01; done
        done
        "$0" stop two; echo -; "$0" record -wait 0.1 2>&1 | grep -c "not ended"
        "$0" record -stop all -wait -1 | sort -k5; "$0" stop all 2>&1
        "$0" stop two 2>&1 || echo $?; echo end"""
    shell = spawn(*require_launcher("unshare", "--net"), "sh", "-c", script, HINDCAST, cwd=tmp_path)
    lines = read_until(shell, "end")
    assert [line.split()[-1] for line in lines[:5]] == ["two.hct", "-", "2", "one.hct", "three.hct"]
    assert "nothing is being recorded" in lines[5]
    assert "not recording a program called two" in lines[6] and lines[-2] == "1"


@pytest.mark.parametrize(
    "words, status, text",
    [
        (["record"], 2, "say what to record"),
        (["record", "--attach", "x"], 2, "needs a process id"),
        (["record", "--attach", "4194999"], 1, "no such process"),
        (["record", "--attach", "4194999", "--", "true"], 2, "only one"),
        (["record", "--attach", "4194999", "--cpu", "v2"], 2, "--cpu needs a program"),
        (["stop", "4194999"], 1, "is not being recorded"),
        (["stop", "4194999", "--wait", "soon"], 2, "number of seconds"),
    ],
)
def test_wrong_requests(words, status, text):
    assert text in hindcast(*words, status=status).stderr


@pytest.mark.full
@pytest.mark.parametrize("attempt", range(8))
def test_an_exec_while_threads_are_being_seized_does_not_hang(spawn, trace, attempt):
    """Either side may win the race. The exec waits for us to collect the threads that it kills."""
    process = start_awkward(spawn, "exec-when-traced")
    ready = trace.with_suffix(".ready")
    command = ["record", "-o", trace, "--ready-file", ready, "--attach", process.pid]
    recorder = spawn(HINDCAST, *command, stderr=subprocess.PIPE)
    wait_until(lambda: ready.exists() or recorder.poll() is not None, "the attach to end")
    if not ready.exists():
        assert "another program" in recorder.stderr.read()
        arguments = Path(f"/proc/{process.pid}/cmdline")
        wait_until(lambda: "again" in arguments.read_text(), "the exec to finish")


LATE_WRITER = """
import os, threading
print("ready", flush=True)
input()
threading.Thread(target=os.write, args=(1, b"x" * 1000000)).start()
input()
"""


def test_output_that_has_been_seen_is_in_the_trace(spawn, trace):
    """The main thread ends the recording, while the writer is still in its call."""
    process = start_resident(spawn, "-c", LATE_WRITER, binary="/usr/bin/python3")
    with attached(spawn, process.pid, trace):
        press_enter(process)
        assert process.stdout.read(1) == "x"
    assert process.stdout.read(999999) == "x" * 999999
    assert set(replayed(trace)) == {"x"}
