"""Listings that real tools print of real processes."""

import os
import re
import signal
import subprocess

import pytest
from support import PROGRAMS, quirks, read_until, require
from support.listings import edges, functions, read
from support.stuck import start_stuck


def output_of(tool, *arguments, **options):
    environment = {**os.environ, "DEBUGINFOD_URLS": ""}
    command = [require(tool), *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, text=True, env=environment, **streams, **options).stdout


def gdb(process, *commands):
    flags = [word for command in commands for word in ("-ex", command)]
    return output_of("gdb", "-nx", "-batch", "-p", process.pid, *flags)


def assert_reads_whole(text, process, frame_pattern):
    threads = read(text)["threads"]
    assert len(threads) == len(os.listdir(f"/proc/{process.pid}/task"))
    assert sum(len(thread["frames"]) for thread in threads) == len(re.findall(frame_pattern, text))
    assert any("stop_flusher" in functions(thread) for thread in threads)
    for case in quirks.COMBINATIONS:
        pasted = read(quirks.apply(case, text))["threads"]
        assert list(map(functions, pasted)) == list(map(functions, threads)), case


@pytest.fixture(scope="module")
def stuck(module_spawn):
    return start_stuck(module_spawn, "cycle3", idle=2)


@pytest.mark.parametrize("command", ["bt", "bt full"])
def test_gdb(stuck, command):
    process, _ = stuck
    text = gdb(process, "set width 70", "info threads", f"thread apply all {command}")
    assert_reads_whole(text, process, r"(?m)^#\d+ ")


def test_a_lone_backtrace(stuck):
    [thread] = read(gdb(stuck[0], "bt"))["threads"]
    assert "main" in functions(thread)


def test_a_printed_mutex_names_its_owner(stuck):
    process, actors = stuck
    stacks = gdb(process, "thread apply all bt")
    if "<ledger_lock>" not in stacks:
        pytest.skip("without libc's debug symbols gdb does not show the mutex")
    value = gdb(process, "print ledger_lock").split("$1")[1]
    found = edges(read(f"{stacks}(gdb) print ledger_lock\n$1{value}"))
    assert found[actors["flusher"][0]] == ("mutex", actors["request"][0])
    assert found[actors["reloader"][0]] == ("join", actors["flusher"][0])


@pytest.mark.parametrize("flags", ["", "-a -m", "-i -s", "-v -b -l -r"])
def test_eu_stack(stuck, flags):
    process, _ = stuck
    text = output_of("eu-stack", *flags.split(), "-p", process.pid)
    assert_reads_whole(text, process, r"(?m)^#\d+ ")


@pytest.mark.full
def test_lldb(stuck):
    process, _ = stuck
    text = output_of("lldb", "--batch", "-p", process.pid, "-o", "bt all")
    assert_reads_whole(text[text.index("(lldb) bt all") :], process, r"frame #\d+")
    assert len(read(text)["threads"]) == len(os.listdir(f"/proc/{process.pid}/task"))


def test_java(spawn):
    process = spawn(require("java"), PROGRAMS / "ListedLocks.java")
    read_until(process, "ready")
    process.send_signal(signal.SIGQUIT)
    for text in (
        "\n".join(read_until(process, "Found 1 deadlock")),
        output_of("jstack", process.pid),
        output_of("jstack", "-l", process.pid),
        output_of("jcmd", process.pid, "Thread.print"),
    ):
        report = read(text)
        ids = {thread["name"]: thread["id"] for thread in report["threads"]}
        assert len(report["threads"]) == text.count(" nid=")
        assert edges(report) == {
            ids["monitor first"]: ("synchronizer", ids["lock first"]),
            ids["lock first"]: ("monitor", ids["monitor first"]),
        }


@pytest.fixture(scope="module")
def tellers(tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "tellers"
    subprocess.run([require("go"), "build", "-o", program, PROGRAMS / "tellers.go"], check=True)
    return program


@pytest.mark.full
def test_goroutines_of_sigquit(spawn, tellers):
    process = spawn(tellers, stderr=subprocess.PIPE)
    read_until(process, "ready")
    process.send_signal(signal.SIGQUIT)
    text = "fatal error: an old line of the log\n" + process.communicate()[1]
    report = read(text)
    blocked = [thread for thread in report["threads"] if thread["waits_for"]]
    assert len(blocked) == 3 and len({thread["waits_for"]["address"] for thread in blocked}) == 1
    assert all("main.(*Till).count" in functions(thread) for thread in blocked)
    assert {"Go listener", "Go runtime goroutine"} <= {t["role"] for t in report["threads"]}
    assert not report["findings"]
    for case in quirks.CASES:
        assert read(quirks.apply(case, text))["threads"] == report["threads"], case


@pytest.mark.full
@pytest.mark.parametrize("detail", ["single", "system"])
def test_goroutines_of_a_panic(tellers, detail):
    run = subprocess.run([tellers, "nil"], env={"GOTRACEBACK": detail}, capture_output=True)
    (finding,) = read(run.stderr)["findings"]
    assert "nil pointer dereference" in finding["summary"]
    assert "main.(*Till).count (tellers.go:" in finding["summary"]
