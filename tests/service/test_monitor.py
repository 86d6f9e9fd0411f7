"""Recording children, and every launch of a program."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from support import HINDCAST, guest, hindcast, hindcast_json, wait_until
from support.attach import ask, attached, own_mappings, replayed, start_recorder, start_resident
from support.record import needs_recorder

pytestmark = needs_recorder


def outputs(folder, pattern="*.hct"):
    return sorted(replayed(trace, status=None) for trace in folder.glob(pattern))


def test_each_descendant_of_a_launch_gets_a_trace(tmp_path):
    script = (
        "echo parent; /bin/echo child; (echo subshell; sh -c '/bin/echo grandchild; :'; :); exit 3"
    )
    result = hindcast(
        "record", "-children", "-out", tmp_path, "-launch", "sh", "-c", script, status=3
    )
    assert result.stdout == "parent\nchild\nsubshell\ngrandchild\n"
    assert outputs(tmp_path) == ["", "child\n", "grandchild\n", "parent\n", "subshell\n"]
    assert replayed(tmp_path / "sh01.hct", status=3) == "parent\n"


def test_a_child_that_outlives_its_parent_is_recorded_to_its_end(tmp_path):
    script = "(sleep 0.3; echo late) & exit 0"
    hindcast("record", "--children", "-o", tmp_path / "t.hct", "--", "sh", "-c", script)
    assert "late\n" in outputs(tmp_path, "t-*.hct")


def test_children_of_an_attached_process(spawn, tmp_path):
    process = start_resident(spawn, "workers=2")
    with attached(spawn, process.pid, tmp_path / "t.hct", "--children"):
        said = [ask(process, "fork"), ask(process, "spawn")]
    assert outputs(tmp_path, "t-*.hct") == said
    assert replayed(tmp_path / "t.hct") == ""
    assert not own_mappings(process.pid)


def test_the_log_beside_the_trace(tmp_path):
    hindcast(
        "record", "-accepteula", "-timestampFilename", "-ring", "-maxFile", 8, "true", cwd=tmp_path
    )
    (log,) = tmp_path.glob("*.log")
    assert re.fullmatch(r"true_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d\.hct\.log", log.name)
    assert log.stat().st_mode & 0o777 == 0o600
    lines = log.read_text().splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\dT[\d:.]+Z ", line) for line in lines)
    assert os.uname().release in lines[0]
    assert "mode: launch, ring" in lines[1]
    assert lines[-1].endswith("the program ended")


def test_a_terminal_shows_size_rate_and_window(spawn, tmp_path):
    process = start_resident(spawn, "workers=1")
    screen, terminal = pty.openpty()
    command = [HINDCAST, "record", "-o", tmp_path / "t.hct", "--attach", process.pid]
    recorder = spawn(*command, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    shown = b""
    while len(re.findall(rb"\r\x1b\[K[^\r]* MB, [\d.]+ MB/s, window \d+ s", shown)) < 2:
        assert select.select([screen], [], [], 60)[0], shown
        shown += os.read(screen, 4096)
    recorder.terminate()
    assert recorder.wait() == 0
    os.close(screen)
    os.close(terminal)


@pytest.fixture
def monitor(spawn, tmp_path):
    """Starts a monitor for one private file, so that only its folder is watched."""
    if (
        os.geteuid()
        or not int(re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
        >> 21
        & 1
    ):
        pytest.skip("watching a single folder needs CAP_SYS_ADMIN")
    (tmp_path / "bin").mkdir()
    (tmp_path / "traces").mkdir()

    def start(source, *flags):
        program = tmp_path / "bin" / "watched"
        shutil.copy(source, program)
        return program, start_recorder(spawn, tmp_path / "traces", "--monitor", program, *flags)

    return start


def test_each_launch_is_recorded_from_its_first_instruction(monitor, tmp_path):
    program, recorder = monitor("/bin/echo", "--cmdline-filter", "yes please")
    shutil.copy(program, program.with_name("neighbour"))
    for name, word in [("watched", "1"), ("neighbour", "2"), ("watched", "3")]:
        subprocess.run([program.with_name(name), "yes", "please", word], check=True)
    subprocess.run([program, "no"], check=True)
    assert "stopped monitoring" in hindcast("stop", recorder.pid).stdout
    assert recorder.wait() == 0
    assert outputs(tmp_path / "traces") == ["yes please 1\n", "yes please 3\n"]
    assert hindcast_json("info", tmp_path / "traces" / "watched01.hct")["mode"] == "monitor"


def test_the_limit_and_the_programs_own_user(spawn, monitor, tmp_path):
    program, recorder = monitor("/bin/cat", "--max-concurrent", 1, "--timestamp-filename")
    with open(program, "rb") as file:  # the other user cannot reach the folder
        options = {"executable": f"/proc/self/fd/{file.fileno()}", "pass_fds": [file.fileno()]}
        first = spawn(program, "-", "/proc/self/status", user=61001, **options)
    assert ask(first, "one") == "one\n"
    second = spawn(program)
    assert ask(second, "two") == "two\n"
    assert own_mappings(first.pid) and not own_mappings(second.pid)
    assert "Uid:\t61001\t61001" in first.communicate("")[0]
    wait_until(lambda: "ended" in next(tmp_path.glob("traces/*.log")).read_text(), "its end")
    recorder.terminate()
    assert "--max-concurrent" in recorder.communicate()[1]
    (output,) = outputs(tmp_path / "traces", "*_20*.hct")
    assert output.startswith("one\n")


def test_a_killed_monitor_holds_nothing_up(spawn, monitor):
    program, recorder = monitor("/bin/cat")
    running = spawn(program)
    ask(running)
    recorder.kill()
    assert ask(running, "still") == "still\n"
    assert ask(spawn(program), "new") == "new\n"


@pytest.mark.full
@pytest.mark.parametrize("kernel", guest.KERNELS)
def test_a_bare_name_anywhere_in_a_guest(kernel):
    script = """mkdir -m 777 {0} {0}/out; cp /bin/dash {0}/watched; cd {0}
        {1} hindcast record --monitor watched -o out --ready-file ready & monitor=$!
        until [ -e ready ]; do sleep 0.1; done
        for word in one two; do {1} ./watched -c "echo early; sleep 10; echo $word"; done >/dev/null
        hindcast stop watched >/dev/null; wait $monitor
        for trace in out/*.hct; do hindcast replay $trace; done"""
    steps = {
        "root": script.format("a", ""),
        "user": script.format("b", "/bin/setpriv --reuid 1000"),
    }
    results = guest.run_steps(steps, kernel, programs=["/bin/dash", "/usr/bin/setpriv"])
    for step in results.values():
        assert step.stdout.replace("early\n", "") == "one\ntwo\n", step.stderr
        assert step.stdout.count("early") + step.stderr.count("was caught late") >= 2
    assert kernel == "6.1" or "late" not in results["root"].stderr
    assert "run as root" in results["user"].stderr
