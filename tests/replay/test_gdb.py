"""Real gdb, driven through `hindcast gdbserver`."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import HINDCAST, PROGRAMS, compile_program, read_until, require
from support.record import needs_recorder, record

pytestmark = needs_recorder
SOURCE = (PROGRAMS / "replay/gdb_tour.c").read_text().splitlines()
EDGE = "No more reverse-execution history"
FLAGS = Path("/proc/cpuinfo").read_text().split()


def tour(*flags):
    return compile_program("replay/gdb_tour.c", *(flags or ["-O0"]))


def plugin(level="-O0"):
    return compile_program("replay/gdb_plugin.c", level, "-shared", "-fPIC")


def line_of(text):
    return next(number for number, line in enumerate(SOURCE, 1) if text in line)


def gdb_words(remote, commands, file=None):
    words = [require("gdb"), "-nx", "-batch", "-iex", "set debuginfod enabled off"]
    words += ["-iex", "set debug-file-directory /nonexistent"]  # libc's take long to read
    setup = ["set remotetimeout 100", "set breakpoint pending on", f"target remote {remote}"]
    for command in [*setup, *commands]:
        words += ["-ex", command]
    return [*words, *([file] if file else [])]


def gdb(trace, *commands, file=None):
    words = gdb_words(f"| {HINDCAST} gdbserver {trace}", commands, file)
    output = subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    ).stdout
    print(output)
    assert not re.search("internal-error|Remote connection closed|Ignoring packet", output)
    return output


def values(output):
    return re.findall(r"^\$\d+ = (.*)$", output, re.MULTILINE)


def lines(output):
    return [int(number) for number in re.findall(r"^(\d+)\t", output, re.MULTILINE)]


@pytest.fixture
def run(tmp_path):
    def recorded(*arguments, program=None, **options):
        return record(tmp_path / "run.hct", program or tour(), *arguments, **options).trace

    return recorded


def test_steps_by_line_in_both_directions(run):
    call, add = line_of("part = square"), line_of("total += part")
    body, back = line_of("result = n * n"), line_of("return result")
    there = ["step", "next", "finish", "next", "next", "next"]
    again = ["reverse-next", "reverse-next", *["reverse-step"] * 3, "reverse-finish"]
    output = gdb(run(), f"tbreak {call}", "continue", *there, *again, "print i")
    forwards = [call, body, back, call, add, call - 1, call]
    assert lines(output) == [*forwards, call - 1, add, back + 1, back, body, call]
    assert values(output) == ["1"]
    assert "Value returned is $1 = 1" in output


@pytest.mark.parametrize("binding", ["now", "lazy"])
def test_next_passes_a_library_call_in_both_directions(run, binding):
    line = line_of('printf("%ld')
    trace = run(program=tour("-O0", f"-Wl,-z,{binding}"))
    output = gdb(trace, f"tbreak {line}", "continue", "next", "reverse-next", "reverse-next")
    assert lines(output) == [line, line + 1, line, line - 1]


@pytest.mark.parametrize("flags", [["-O2"], ["-O2", "-static"], ["-O0", "-no-pie"]], ids=str)
def test_conditions_and_both_ends(run, flags):
    there = ["continue", "print n", "print own", "continue", "print n", "continue", "continue"]
    back = ["reverse-continue", "print n", "delete", "reverse-continue", "reverse-stepi"]
    trace = run(program=tour(*flags))
    output = gdb(trace, "break square if n % 2 == 0", *there, *back, "break done", "continue")
    assert values(output) == ["2", "5", "4", "4"]
    assert output.count(EDGE) == 4
    assert "exits here with status 0" in output
    assert "Breakpoint 2, done" in output


def test_instruction_steps_are_undone(run):
    show = ["info registers", "x/8gx $sp-32"]
    moves = ["stepi 60", "reverse-stepi 60"]
    output = gdb(
        run(), "tbreak add_up", "continue", "echo @", *show, "echo @", *moves, "echo @", *show
    )
    parts = re.split("@(?=rax|0x|\\d|square)", output)
    assert "rip" in parts[1]
    assert parts[-1].startswith(parts[1])


@pytest.mark.parametrize("fate", ["deleted", "rebuilt", "given"])
def test_serves_its_own_copy_of_the_program(run, tmp_path, fate):
    program = shutil.copy(tour(), tmp_path / "a b")
    trace = run(program=program)
    if fate != "given":
        os.unlink(program)
    if fate == "rebuilt":
        shutil.copy(tour("-O2"), program)
    file = None if fate == "deleted" else program
    output = gdb(trace, "break square", "continue", "next", "print result", "backtrace", file=file)
    assert values(output) == ["1"]
    assert re.search(r"#2 .* in main \(argc=1", output)


def test_a_hardware_breakpoint_outlives_a_software_one_at_its_place(run):
    setup = ["set breakpoint always-inserted on", "break square", "hbreak square", "delete 1"]
    output = gdb(run(), *setup, "continue", "continue", "reverse-continue")
    assert output.count("Breakpoint 2, square") == 3


def test_watchpoints(run):
    start = ["tbreak add_up", "continue", "watch watched", "continue", "continue"]
    back = ["reverse-continue", "delete", "rwatch watched", "reverse-continue", "delete"]
    output = gdb(run(), *start, *back, "awatch watched", "reverse-continue")
    assert re.findall(r"(?:Old|New) value = (\d+)", output) == "0 55 55 7 7 55 55 0".split()
    assert "\nValue = 55" in output
    assert lines(output)[3:] == [
        line_of(text) for text in ("watched = 7", 'printf("%ld', "watched = total")
    ]


def test_watch_sees_the_kernel_write(run):
    there = ["tbreak receive", "continue", "watch received", "continue", "print $rax"]
    output = gdb(run("receive"), *there, "reverse-continue", "x/i $pc", "print received[0]")
    assert 'New value = "hello' in output
    assert re.search(r"=> .*syscall", output)
    assert values(output) == ["5", r"0 '\000'"]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_threads_hit_the_same_breakpoints_both_ways(run, level):
    report = 'dprintf visit,"visit %ld %ld %ld\\n", worker, round, own'
    there = ["break visit if round == 5", "continue", "info threads", "delete", "reverse-continue"]
    rest = ["info threads", report, "continue", "reverse-continue"]
    output = gdb(run("threads", program=tour(level)), *there, *rest)
    visits = re.findall(r"^visit (\d) (\d) (\d+)$", output, re.MULTILINE)
    expected = [(str(w), str(r), str(w * 100)) for w in (1, 2) for r in range(10)]
    assert sorted(visits[:20]) == expected
    assert visits[20:] == visits[19::-1]
    assert re.search(r'\* \d +Thread \S+ "(one<&>|two)" +visit', output)
    assert len(re.findall(r"^[* ] \d+ +Thread", output.split(EDGE)[1], re.MULTILINE)) == 1


def test_a_step_stays_in_its_thread(run):
    line = line_of("usleep(1000)")
    start = [f"tbreak {line} if own == 200 && round == 3", "continue"]
    back = ["info threads", *["reverse-next"] * 3, "print round", "print own"]
    output = gdb(run("threads"), *start, *["next"] * 3, "print round", *back)
    assert values(output) == ["4", "3", "200"]
    assert lines(output) == [line, line - 2, line - 1, line, line - 1, line - 2, line]


@pytest.mark.parametrize(
    "choice", [["thread 1"], ["thread 2", "thread 1", "thread apply all frame"]]
)
def test_steps_back_in_a_chosen_thread(run, choice):
    there = ["break visit", "continue", *choice, "print/d $pc"]
    output = gdb(run("receive"), *there, "reverse-stepi", "print/d $pc", "print $_thread")
    before, after, thread = map(int, values(output))
    assert (before - after, thread) == (1, 1)  # the nop before its system call


def test_no_stop_is_lost_while_gdb_passes_a_blocking_call(run):
    breaks = ["break *before_read", "break visit", "break done"]
    output = gdb(run("receive"), *breaks, *["continue"] * 3)
    assert re.findall(r"Breakpoint (\d),", output) == ["1", "2", "3"]


def test_libraries_come_and_go_in_both_directions(run, tmp_path):
    shutil.copy(plugin(), tmp_path / "first.so")
    shutil.copy(plugin("-O2"), tmp_path / "second.so")
    trace = run("load", "./first.so", "./second.so", cwd=tmp_path)
    for library in tmp_path.glob("*.so"):
        library.unlink()
    look = ["print n", "print plugin_own", "info sharedlibrary \\(first\\|second\\)"]
    there = ["break plugin_inner", "continue", *look, "continue", *look, "continue", look[2]]
    back = ["reverse-continue", *look, "reverse-continue", *look, "break main", "reverse-continue"]
    output = gdb(trace, *there, *back, look[2])
    assert values(output) == ["2", "42", "3", "43", "3", "43", "2", "42"]
    listed = re.findall(r"Yes .*/(\w+)\.so$", output, re.MULTILINE)
    assert listed == ["first", "second", "second", "first"]


def test_signals_stop_unless_they_are_passed(run):
    there = ["continue", "print handled", "stepi", "backtrace 2", "continue", "print handled"]
    back = ["reverse-continue", "handle SIGALRM stop", "reverse-continue", "print handled"]
    output = gdb(run("signals"), *there, *back)
    assert re.findall(r"received signal (\w+)", output) == ["SIGUSR1", "SIGUSR1", "SIGALRM"]
    assert values(output) == ["14", "24", "0"]
    assert re.search(r"#0  on_signal.*\n#1  <signal handler called>", output)


def test_goes_back_from_a_crash(run):
    trace = run("crash", status=128 + signal.SIGSEGV, whole=False)
    address = "print $_siginfo._sifields._sigfault.si_addr"
    output = gdb(trace, "continue", address, "continue", "watch pointer", "reverse-continue")
    assert "received signal SIGSEGV" in output
    assert values(output) == ["(void *) 0x10"]
    crash = line_of("*pointer = 1")
    assert lines(output) == [crash, crash, crash - 1]
    assert lines(gdb(f"{trace}@end", "reverse-next", "reverse-next"))[0] == crash


def test_a_breakpoint_on_the_crash_does_not_trap_gdb(run):
    trace = run("crash", status=128 + signal.SIGSEGV, whole=False)
    there = ["continue", "break *$pc", "reverse-stepi", *["continue"] * 4]
    output = gdb(trace, *there, "break main", *["reverse-continue"] * 2)
    assert output.count("received signal SIGSEGV") == 2
    assert "Breakpoint 2, main" in output


def test_vector_and_x87_registers(run):
    asked = {"$st0": "0", "$st1": "1", "/x $ftag": "0x1fff", "$xmm3.v4_int32": "{1, 2, 3, 4}"}
    lanes = "1, 2, 3, 4, 5, 6, 7, 8"
    if "avx" in FLAGS:
        asked["$ymm9.v8_int32"] = f"{{{lanes}}}"
    if "avx512f" in FLAGS:
        asked |= {"$zmm20.v16_int32": f"{{{lanes}, {lanes}}}", "$k2": "65535"}
    prints = [f"print {name}" for name in asked]
    output = gdb(run("registers"), "break *registers_filled", "continue", *prints)
    assert values(output) == list(asked.values())


def test_system_calls_are_caught_in_both_directions(run):
    show = "print $rax"
    moves = ["continue", show, "continue", show, "continue", "reverse-continue", show, "continue"]
    output = gdb(run("receive"), "catch syscall write", *moves)
    stops = re.findall(r"Catchpoint 1 \((call to|returned from) syscall write\)", output)
    assert stops == ["call to", "returned from"] * 2
    assert values(output) == ["1", "5", "1"]
    assert EDGE in output


def test_nothing_can_be_changed(run):
    changes = ["set var total = 9", "set $rax = 1", "call square(2)"]
    output = gdb(run(), "break done", "continue", *changes, "print total", "print *(int *)8")
    assert output.count("a recording is read-only") >= len(changes)
    assert values(output) == ["55"]
    assert "Cannot access memory at address 0x8" in output


def test_exec_is_crossed_in_both_directions(run, tmp_path):
    other = shutil.copy(tour("-O1"), tmp_path / "other")
    moves = ["continue", "print argc"] * 2 + ["reverse-continue", "print argc"]
    output = gdb(run("exec", other), "break main", *moves, "delete", "break square", "continue")
    assert values(output) == ["3", "1", "3"]
    programs = re.findall(r"executing new program: (.*)", output)
    assert programs == [str(other), str(tour()), str(other)]
    assert "square (n=" in output


def test_gaps_are_crossed_in_both_directions(run):
    trace = run("gaps", flags=["--manual"], whole=False)
    output = gdb(trace, 'dprintf square,"square %ld\\n", n', "continue", "reverse-continue")
    assert re.findall(r"^square (\d)$", output, re.MULTILINE) == list("135531")
    assert output.count("gap in the recording") == 4


def test_monitor_runs_prompt_commands_and_gdb_catches_up(run):
    trace = run("load", plugin())
    output = gdb(trace, "break plugin_inner", "continue", "monitor k", "monitor !tt", "monitor zz")
    assert "!plugin_work" in output
    position = re.search(r"Position: (\w+:\w+)", output)[1]
    moves = [f"monitor !tt {position}", "stepi", "print n", "monitor !tt 100", "stepi"]
    output = gdb(trace, *moves, "break done", "reverse-continue")
    assert values(output) == ["2"]
    assert "Breakpoint 1, done" in output


def test_catches_up_from_a_breakpoint_in_a_thread_that_is_gone(run):
    moves = ["break visit", "continue", "monitor !tt 10", "stepi", "print $_thread", "continue"]
    output = gdb(run("threads"), *moves)
    assert values(output) == ["1"]
    assert output.count("Breakpoint 1, visit") == 2


def test_ctrl_c_ends_a_long_step(run):
    line = line_of("while (rounds--)")
    trace = run("spin", 100_000_000)
    # To gdb, `until` from the loop's last line is one step through the whole loop.
    start = [f"tbreak {line + 1}", "continue", "next", "set debug remote on", "until"]
    commands = [*start, "set debug remote off", "print total < 100000000", "reverse-finish"]
    words = gdb_words(f"| {HINDCAST} gdbserver {trace}", commands)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, **pipes) as debugger:
        try:
            next(text for text in debugger.stdout if "Sending packet: $vCont;r" in text)
            debugger.send_signal(signal.SIGINT)
            output = debugger.stdout.read()
        finally:
            debugger.kill()
    assert "received signal SIGINT" in output
    assert values(output) == ["1"]
    assert " in main (" in output


def test_listens_on_a_port(run):
    words = [HINDCAST, "gdbserver", run(), "--port", "0"]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            address = read_until(server, "hindcast: waiting")[-1].split()[-1]
            assert address.startswith("127.0.0.1:")
            commands = gdb_words(address, ["break done", "continue", "print total"])
            result = subprocess.run(commands, capture_output=True, text=True, timeout=120)
            assert values(result.stdout) == ["55"]
            assert server.wait(60) == 0
        finally:
            server.kill()
