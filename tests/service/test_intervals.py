"""--manual and --module: native between intervals, and one trace across the gaps."""

import os
import random
import subprocess
import threading
import time
from pathlib import Path

import pytest
from support import ROOT, compile_program, hindcast, hindcast_json, require, wait_until
from support.attach import (
    ask,
    await_native,
    outward_state,
    own_mappings,
    replayed,
    start_recorder,
    start_resident,
    stop,
)
from support.record import needs_recorder
from support.targets import only_child

pytestmark = needs_recorder


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.hct"


def command(*flags):
    plugin = compile_program("service/plugin.c", "-shared", "-fPIC", *flags)
    return [compile_program("service/intervals.c"), plugin]


def launch(spawn, trace, *flags, build=()):
    recorder = start_recorder(spawn, trace, *flags, "--", *command(*build))
    assert recorder.stdout.readline() == "ready\n"
    return recorder


def start_natively(spawn, *build):
    program, plugin = command(*build)
    return start_resident(spawn, plugin, binary=program)


def converse(process, *lines):
    return [ask(process, line).rstrip("\n") for line in lines]


def settled_state(process):
    """A thread that has been joined is still listed for a moment."""
    wait_until(lambda: len(os.listdir(f"/proc/{process.pid}/task")) == 1, "its threads to end")
    return outward_state(process.pid)


def labels(trace):
    return [mark["label"] for mark in hindcast_json("info", trace)["marks"]]


@pytest.mark.parametrize(
    "compiler, flags",
    [("cc", "-xc -std=c89"), ("cc", "-xc -O2 -masm=intel"), ("c++", "-xc++ -O2"), ("clang", "-xc")],
)
def test_the_header_needs_nothing_and_does_nothing(tmp_path, compiler, flags):
    source = """#include <hindcast/record.h>
        int main(void) { hindcast_record_mark("x"); hindcast_record_stop();
                         return hindcast_record_start() + hindcast_is_recording(); }\n"""
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{ROOT}/include"]
    build = [require(compiler), *flags.split(), *strict, "-", "-o", tmp_path / "a"]
    subprocess.run(build, input=source, text=True, check=True)
    assert subprocess.run(tmp_path / "a").returncode == 0
    hindcast("record", "-o", tmp_path / "t.hct", tmp_path / "a", status=2)
    assert labels(tmp_path / "t.hct") == ["x"]


@pytest.mark.parametrize("flags", [["--manual"], ["-recordmode", "Manual", "-ring"]], ids=str)
def test_only_the_programs_intervals_are_kept(spawn, trace, flags):
    recorder = launch(spawn, trace, *flags)
    said = converse(recorder, "a", "mark", "stop", "start", "b", "start", "stop", "mark", "stop")
    said += converse(recorder, "c", "start", "d", "stop", "e")
    assert [line for line in said if len(line) == 3] == ["a 0", "b 1", "c 0", "d 1", "e 0"]
    assert "early" not in recorder.communicate("")[1]
    assert recorder.returncode == 5
    assert replayed(trace) == "started 1\nb 1\nstarted 1\nstopped\nmarked\nstarted 1\nd 1\n"
    assert labels(trace) == ["from inside"]


def test_intervals_of_several_threads_overlap(spawn, trace):
    recorder = launch(spawn, trace, "--manual")
    assert converse(recorder, "overlap", "after") == ["overlapped", "after 0"]
    recorder.communicate("")
    assert replayed(trace) == ""
    assert labels(trace) == ["overlap"] * 20


def test_a_supervisor_does_the_same(spawn, trace):
    process = start_natively(spawn)
    ask(process)
    before = settled_state(process)
    recorder = start_recorder(spawn, trace, "--manual", "--attach", process.pid)
    assert "start an interval" in hindcast("interval", process.pid, "mark", "x", status=1).stderr
    for word in "ab":
        assert ask(process, "outside") == "outside 0\n"
        hindcast("interval", process.pid, "start")
        ask(process, word)
        hindcast("interval", process.pid, "mark", f"after {word}")
        hindcast("interval", process.pid, "stop")
    stop(recorder, process.pid)
    assert settled_state(process) == before
    assert ask(process, "start") == "started 0\n"
    assert replayed(trace) == "a 1\nb 1\n"
    assert labels(trace) == ["after a", "after b"]


def test_intervals_go_on_after_exec(spawn, trace):
    recorder = launch(spawn, trace, "--manual")
    assert ask(recorder, "exec") == "ready\n"
    wait_until(lambda: ask(recorder, "start") == "started 1\n", "the recorder to notice")
    said = converse(recorder, "exec", "stop", "start", "last")
    assert said == ["ready", "stopped", "started 1", "last 1"]
    recorder.communicate("")
    assert replayed(trace, status=5) == "started 1\nready\nstarted 1\nlast 1\n"


@pytest.mark.parametrize("build", [[], ["-O0"], ["-fcf-protection"]], ids=str)
def test_a_module_and_what_it_calls_are_recorded(spawn, trace, build):
    recorder = launch(spawn, trace, "-module", "plugin", build=build)
    pid = only_child(recorder)
    for _ in range(2):
        assert converse(recorder, "outside", "greet") == ["outside 0", "plugin 7.5"]
        await_native(pid)
        assert ask(recorder, "callback") == "called back\n"
        time.sleep(0.2)  # the module is on the stack, so the interval must last
        assert ask(recorder) == "plugin returns\n"
        await_native(pid)
        assert ask(recorder, "unload") == "unloaded 0\n"
        await_native(pid)
    assert recorder.communicate("")[1] == ""
    output = replayed(trace).replace("unloaded 0\n", "")
    assert output == "plugin 7.5\ncalled back\nplugin returns\n" * 2


@pytest.mark.full
def test_frequent_entries_share_an_interval(spawn, trace):
    recorder = launch(spawn, trace, "--module", "plugin", "--ring")
    assert ask(recorder, "often") == "sum 500500\n"
    recorder.communicate("")
    assert int(Path(f"{trace}.log").read_text().split("intervals: ")[1].split()[0]) < 100
    replayed(trace, status=None)


def test_attaching_inside_a_module_and_leaving_no_trap(spawn, trace):
    process = start_natively(spawn)
    assert converse(process, "greet", "callback") == ["plugin 7.5", "called back"]
    before = settled_state(process)
    recorder = start_recorder(spawn, trace, "--module", "plugin", "--attach", process.pid)
    assert ask(process) == "plugin returns\n"
    await_native(process.pid)
    assert ask(process, "fork") == "plugin 7.5\n"
    ask(process)
    stop(recorder, process.pid)
    assert settled_state(process) == before
    assert converse(process, "greet", "after") == ["plugin 7.5", "after 0"]
    assert replayed(trace) == "plugin returns\n"


@pytest.mark.parametrize("flags", [["--manual"], ["--module", "plugin"]], ids=str)
@pytest.mark.parametrize("successor", [None, [], ["--module", "plugin"]], ids=str)
def test_a_killed_recorder_leaves_nothing_that_waits(spawn, trace, flags, successor):
    # Both calls may fall in one interval, which a tail call out of the second would not prolong.
    process = start_natively(spawn, "-fno-optimize-sibling-calls")
    ask(process, "load")
    recorder = start_recorder(spawn, trace, *flags, "--attach", process.pid)
    recorder.kill()
    recorder.wait()
    assert ask(process, "start") == "started 0\n"
    if successor is not None:
        recorder = start_recorder(spawn, trace, *successor, "--attach", process.pid)
    assert converse(process, "greet", "unload", "greet") == [
        "plugin 7.5",
        "unloaded 0",
        "plugin 7.5",
    ]
    if successor is not None:
        stop(recorder, process.pid)
        assert replayed(trace).count("plugin 7.5") == 2


def test_a_killed_recorders_traps_do_not_mislead_the_next(spawn, trace):
    process = start_natively(spawn)
    ask(process, "greet")
    before = settled_state(process)
    flags = ["--module", "plugin", "--attach", process.pid]
    recorder = start_recorder(spawn, trace, *flags)
    recorder.kill()
    recorder.wait()
    recorder = start_recorder(spawn, trace, *flags)
    assert converse(process, "outside", "greet") == ["outside 0", "plugin 7.5"]
    stop(recorder, process.pid)
    assert replayed(trace) == "plugin 7.5\n"
    assert settled_state(process) == before


def start_child(process):
    """Returns its id, once a recorder watches it."""
    child = int(ask(process, "child"))
    wait_until(lambda: beacon_in(child), "the child to be watched")
    return child


def beacon_in(pid):
    return "3f0000000000-" in Path(f"/proc/{pid}/maps").read_text()


@pytest.mark.parametrize("inside", [False, True], ids=["between intervals", "inside one"])
def test_children_have_intervals_of_their_own(spawn, trace, inside):
    recorder = launch(spawn, trace, "--manual", "--children")
    if inside:
        ask(recorder, "start")
    child = start_child(recorder)
    said = converse(recorder, "outside", "start", "a", "stop")
    assert said == ["outside 0", "started 1", "a 1", "stopped"]
    start_child(recorder)  # with no interval, and so no trace
    assert int(ask(recorder, "exit")) == child
    recorder.communicate("")
    assert [path.name for path in trace.parent.glob("t-*.hct")] == [f"t-{child}.hct"]
    assert replayed(trace.with_name(f"t-{child}.hct")) == "started 1\na 1\n"


def test_a_child_inherits_no_traps_but_gets_its_own(spawn, trace):
    process = start_natively(spawn)
    ask(process, "load")
    flags = ["--module", "plugin", "--children", "--attach", process.pid]
    recorder = start_recorder(spawn, trace, *flags)
    child = start_child(process)
    assert converse(process, "outside", "greet") == ["outside 0", "plugin 7.5"]
    hindcast("stop", child)
    assert not own_mappings(child)
    assert replayed(trace.with_name(f"t-{child}.hct")) == "plugin 7.5\n"
    ask(process, "exit")
    stop(recorder, process.pid)


@pytest.mark.parametrize("rounds", [4, pytest.param(100, marks=pytest.mark.full)])
def test_killing_the_recorder_as_intervals_come_and_go(spawn, trace, rounds):
    process = start_natively(spawn)
    for number in range(rounds):
        flags = ["--manual"] if number % 2 else ["--module", "plugin"]
        recorder = start_recorder(spawn, trace, *flags, "--attach", process.pid)
        killer = threading.Timer(random.uniform(0, 0.2), recorder.kill)
        killer.start()
        while recorder.poll() is None:
            said = converse(process, "start", "greet", "stop", "unload")
            assert said[1:] == ["plugin 7.5", "stopped", "unloaded 0"]
        killer.join()
        recorder.communicate()


@pytest.mark.skipif(os.geteuid(), reason="only root can read a filter")
@pytest.mark.parametrize("setup", ["hardened", "no-generated-code"])
def test_a_module_under_a_filter(spawn, trace, setup):
    process = start_resident(spawn, setup, "run", *command())
    ask(process, "load")
    recorder = start_recorder(spawn, trace, "--module", "plugin", "--attach", process.pid)
    assert ask(process, "greet") == "plugin 7.5\n"
    stop(recorder, process.pid)
    assert ask(process, "greet") == replayed(trace) == "plugin 7.5\n"
    assert ("everything is" in Path(f"{trace}.log").read_text()) == (setup != "hardened")


def test_growth_between_intervals_ends_the_recording(spawn, trace):
    process = start_resident(spawn, "heap=32")
    recorder = start_recorder(
        spawn, trace, "--manual", "--stop-on-rss", 30, "--attach", process.pid
    )
    assert "reached 30 MB" in recorder.communicate(timeout=60)[1]
    assert ask(process) and not own_mappings(process.pid)


def test_a_module_that_never_comes_is_reported(trace):
    messages = hindcast("record", "--module", "libnone", "-o", trace, "true").stderr
    assert "no module called libnone" in messages and "the trace is empty" in messages
    assert "nothing was recorded" in hindcast("replay", trace, status=None).stderr
