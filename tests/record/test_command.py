"""`hindcast record` stands in for the program towards its shell and terminal."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import HINDCAST, hindcast, hindcast_json, read_until, wait_until
from support.record import (
    OWN_FAILURE,
    assert_faithful,
    assert_replays,
    needs_recorder,
    program,
    record,
    replay,
    round_trip,
    run_natively,
)
from support.targets import require_launcher

pytestmark = needs_recorder

V3 = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
V2 = {"sse3", "ssse3", "sse4_1", "sse4_2", "popcnt", "cx16"}


@pytest.mark.parametrize("flags", ["-static -s", "-static-pie", "-no-pie -s -O0"])
def test_kinds_of_binary(tmp_path, flags):
    for name, status in [("entropy_clocks", 13), ("race_spin", 11)]:
        round_trip(tmp_path, program(name, *flags.split()), status=status)


def test_script_with_streams_arguments_and_status(tmp_path):
    script = tmp_path / "a script"
    script.write_text('#!/usr/bin/env bash\nread line; echo "$line $1 $X"; echo oh >&2; exit 3\n')
    script.chmod(0o700)
    options = {"input": b"in\n", "env": {**os.environ, "X": "x"}}
    run = assert_faithful(tmp_path, script, "--force", **options)
    assert (run.stdout, run.stderr, run.status) == (b"in --force x\n", b"oh\n", 3)


def test_program_inherits_nothing_of_ours(tmp_path):
    assert_faithful(tmp_path, "ls", "/proc/self/fd")
    assert_faithful(tmp_path, "env")
    script = "print join ' ', map { $SIG{$_} // '-' } sort keys %SIG"
    assert_faithful(tmp_path, "perl", "-e", script)


def test_closed_standard_streams(tmp_path):
    command = f"{HINDCAST} record -o a.hct -- sh -c 'echo lost; exit 4' <&- >&- 2>&-"
    assert run_natively("sh", "-c", command, cwd=tmp_path).status == 4
    run = replay(tmp_path / "a.hct")
    assert (run.status, run.stdout) == (4, b"")


def test_childrens_output_is_not_replayed(tmp_path):
    run = record(tmp_path / "a.hct", "sh", "-c", "echo one; /bin/echo two; echo three")
    assert run.stdout == b"one\ntwo\nthree\n" and replay(run.trace).stdout == b"one\nthree\n"


def test_output_that_the_kernel_copies_to_a_file(tmp_path):
    content = os.urandom(300000)
    (tmp_path / "in").write_bytes(content)
    run_natively("sh", "-c", f"{HINDCAST} record -o a.hct -- cat in >out", cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == content == replay(tmp_path / "a.hct").stdout


def test_reader_goes_away(tmp_path):
    run_natively("sh", "-c", f"{HINDCAST} record -o a.hct -- yes | head -1", cwd=tmp_path)
    assert replay(tmp_path / "a.hct").status == 128 + signal.SIGPIPE


def read_terminal(terminal, until):
    text = b""
    while until not in text:
        text += os.read(terminal, 4096)
    return text


@pytest.mark.parametrize("trap, status", [("", 130), ("trap 'echo caught; exit 7' INT;", 7)])
def test_terminal_and_control_c(spawn, tmp_path, trap, status):
    terminal, its_end = pty.openpty()
    script = f"{trap} test -t 0 -a -t 1 && read x && echo got $x; while :; do :; done"
    command = [HINDCAST, "record", "-o", tmp_path / "a.hct", "--", "sh", "-c", script]
    take = lambda: os.close(os.open(os.ttyname(0), os.O_RDWR))  # noqa: E731
    recorder = spawn(*command, stdin=its_end, stdout=its_end, stderr=its_end, preexec_fn=take)
    os.write(terminal, b"typed\n")
    read_terminal(terminal, b"got typed")
    os.write(terminal, b"\x03")
    assert recorder.wait() == status
    run = replay(tmp_path / "a.hct")
    assert (run.status, run.stdout) == (status, b"got typed\n" + b"caught\n" * bool(trap))


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_signal_for_the_recorder_reaches_the_program_once(spawn, tmp_path, send):
    script = (
        '$| = 1; $SIG{TERM} = sub { print ++$n, "\\n" }; print "ready\\n"; '
        "sleep 1 until $n; select undef, undef, undef, 0.2; exit $n"
    )
    recorder = spawn(HINDCAST, "record", "-o", tmp_path / "a.hct", "--", "perl", "-e", script)
    read_until(recorder, "ready")
    send(recorder.pid, signal.SIGTERM)
    assert recorder.wait() == 1 and replay(tmp_path / "a.hct").stdout == b"ready\n1\n"


@pytest.mark.parametrize("wake", [os.kill, os.killpg])
@pytest.mark.parametrize("handled", [False, True])
def test_suspending_stops_the_recorder_after_the_program(tmp_path, handled, wake):
    trap = "trap 'echo tidied; trap - TSTP; kill -TSTP $$; x=1' TSTP" if handled else "x=1"
    script = f"x=; {trap}; echo ready; until [ $x ]; do :; done; read x; echo $x"
    command = ["env", "--default-signal=TSTP", HINDCAST, "record", "-o", tmp_path / "a.hct"]
    command += ["--", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # Not in a session of its own: SIGTSTP does not stop an orphaned group.
    with subprocess.Popen(command, process_group=0, **pipes) as recorder:
        try:
            assert recorder.stdout.readline() == "ready\n"
            recorder.send_signal(signal.SIGTSTP)
            wait_until(lambda: ") T" in Path(f"/proc/{recorder.pid}/stat").read_text(), "a stop")
            if handled:
                assert select.select([recorder.stdout], [], [], 0)[0]
                assert recorder.stdout.readline() == "tidied\n"
            wake(recorder.pid, signal.SIGCONT)
            assert recorder.communicate("on\n", timeout=100)[0] == "on\n"
        finally:
            if recorder.poll() is None:
                os.killpg(recorder.pid, signal.SIGKILL)


def test_stopped_and_continued_as_a_job(spawn, tmp_path):
    script = "echo ready; read x; echo $x"
    recorder = spawn(HINDCAST, "record", "-o", tmp_path / "a.hct", "--", "sh", "-c", script)
    read_until(recorder, "ready")
    os.killpg(recorder.pid, signal.SIGSTOP)
    wait_until(lambda: ") T" in Path(f"/proc/{recorder.pid}/stat").read_text(), "it to stop")
    os.killpg(recorder.pid, signal.SIGCONT)
    assert recorder.communicate("on\n")[0] == "on\n"
    assert replay(tmp_path / "a.hct").stdout == b"ready\non\n"


def test_chaos_provokes_a_race(tmp_path):
    command = [tmp_path / "a.hct", program("rare_race")]
    runs = (record(*command, flags=["--chaos"], status=None) for _ in range(300))
    lost = next(run for run in runs if run.status)
    assert lost.status == 1
    assert_replays(lost)


@pytest.mark.parametrize("level, allowed", [("v2", V2), ("v3", V2 | V3)])
def test_cpu_level(tmp_path, level, allowed):
    loader = ["/lib64/ld-linux-x86-64.so.2", "--help"]
    run = round_trip(tmp_path, *loader, flags=["--cpu", f"x86-64-{level}"])
    assert max(re.findall(rb"x86-64-(v\d) \(supported", run.stdout)).decode() <= level
    run = round_trip(tmp_path, "sort", "/etc/passwd", flags=["--cpu", f"x86-64-{level}"])
    assert set(hindcast_json("info", run.trace)["cpu_features"]) <= allowed


def test_inherited_pipe_closes_with_the_program(spawn, tmp_path):
    reading, writing = os.pipe()
    script = "import os, sys; os.close(int(sys.argv[1])); sys.stdin.read()"
    words = ["record", "-o", tmp_path / "a.hct", "--", sys.executable, "-c", script, str(writing)]
    recorder = spawn(HINDCAST, *words, pass_fds=[writing])
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert select.select([pipe], [], [], 100)[0] and not pipe.read()
    recorder.communicate()
    assert recorder.returncode == 0


@pytest.mark.parametrize("closing", ["<&-", ">&-", "<&- >&- 2>&-"])
def test_standard_streams_are_closed(tmp_path, closing):
    script = "for fd in 0 1 2; do [ -e /proc/self/fd/$fd ]; n=$((2 * n + $?)); done; exit $n"
    shell = ["sh", "-c", f'exec "$@" {closing}', "sh"]
    command = ["env", "sh", "-c", script]
    native = run_natively(*shell, *command)
    recorded = run_natively(*shell, HINDCAST, "record", "-o", tmp_path / "a.hct", "--", *command)
    replayed = replay(tmp_path / "a.hct")
    assert native.status == recorded.status == replayed.status != 0
    assert recorded.messages == replayed.messages == ""


def test_unprivileged():
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    launcher = require_launcher(*as_nobody) if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        product = [*launcher, shutil.copy(HINDCAST, folder)]
        command = ["env", shutil.copy(program("file_mapping"), folder)]
        recorded = run_natively(*product, "record", "-o", "a.hct", "--", *command, cwd=folder)
        replayed = run_natively(*product, "replay", "a.hct", cwd=folder)
    assert recorded == replayed and (recorded.status, recorded.messages) == (19, "")


@pytest.mark.parametrize(
    "case, words",
    [
        ("call", "modify_ldt"),
        ("old_interface", "int 0x80"),
        ("trap_flag", "trap flag"),
        ("shared_address_space", "clone"),
        ("filter", "seccomp"),
    ],
)
def test_what_cannot_be_recorded(tmp_path, case, words):
    if run_natively(program("limits"), case).status:
        pytest.skip("this kernel does not allow it")
    run = record(tmp_path / "a.hct", program("limits"), case, whole=False)
    assert run.stdout == b"before\nafter\n" and words in run.messages
    again = replay(run.trace)
    assert (again.status, again.stdout) == (0, b"before\n") and words in again.messages
    assert words in hindcast_json("info", run.trace)["end"]


def test_own_failures_run_nothing(tmp_path):
    trace, mark = tmp_path / "a.hct", tmp_path / "ran"
    assert "no-such" in hindcast("record", "-o", trace, "--", "no-such", status=OWN_FAILURE).stderr
    assert not trace.exists()
    trace.write_text("precious")
    result = hindcast("record", "-o", trace, "--", "touch", mark, status=OWN_FAILURE)
    assert "--force" in result.stderr and trace.read_text() == "precious"
    hindcast("record", "-o", tmp_path / "no" / "a.hct", "--", "touch", mark, status=OWN_FAILURE)
    hindcast("record", "--cpu", "v9", "--", "touch", mark, status=2)
    assert not mark.exists()


def test_default_names(tmp_path):
    for _ in range(2):
        subprocess.run([HINDCAST, "record", "true"], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.glob("*.hct")) == ["true01.hct", "true02.hct"]


def test_doctor_tries_a_recording(tmp_path):
    def check(folder):
        checks = hindcast_json("doctor", env={**os.environ, "TMPDIR": str(folder)})["checks"]
        return next(check for check in checks if check["name"] == "recording")

    assert check(tmp_path)["status"] == "ok" and not list(tmp_path.iterdir())
    assert "TMPDIR" in check(tmp_path / "absent")["remedy"]
