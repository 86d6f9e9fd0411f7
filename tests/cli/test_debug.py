"""The prompt's commands, given with -c or through a pipe."""

import platform
import re
import subprocess

import pytest

from support import HINDCAST, compile_program, hindcast, read_until, require, wait_until
from support.stuck import start_stuck

LISTING = """\
Thread 2 (Thread 0x7f0000001700 (LWP 102) "worker"):
#0  0x00007f0000000010 in read () from /lib/libc.so.6
#1  0x0000000000401020 in serve (fd=3) at server.c:12

Thread 1 (Thread 0x7f0000002700 (LWP 101) "server"):
#0  0x00007f0000000020 in poll () from /lib/libc.so.6
#1  0x0000000000401040 in main () at server.c:40
"""


def debug(target, *commands, status=0):
    result = hindcast("debug", target, *(w for c in commands for w in ("-c", c)), status=status)
    return result.stderr if status else result.stdout


def values(text):
    return [int(number) for number in re.findall(r"Evaluate expression: (-?\d+) =", text)]


def without_addresses(text):
    return [line[19:] for line in text.splitlines()]


def dump(process, folder):
    hindcast("dump", process.pid, "-o", folder / "core")
    return folder / "core"


@pytest.fixture(scope="module", params=["live", "core"])
def inspected(request, module_spawn, tmp_path_factory):
    """The target, and the address of its array `counting`."""
    process = module_spawn(compile_program("inspected.c"))
    address = int(read_until(process, "ready")[-1].split()[1], 16)
    live = request.param == "live"
    return process.pid if live else dump(process, tmp_path_factory.mktemp("core")), address


@pytest.fixture(scope="module")
def deadlock(module_spawn, tmp_path_factory):
    process, actors = start_stuck(module_spawn, "deadlock", idle=2)
    return dump(process, tmp_path_factory.mktemp("core")), actors["transfer"][0]


def test_expressions(inspected):
    target, counting = inspected
    cases = {
        "10": 16,
        "0n10 + 0t10 + 0y10 + 0x10 + 10h": 52,
        "1`00000002": 0x100000002,
        "2+3*4": 14,
        "(2+3)*4": 20,
        "a-3-2": 5,
        "1<<4|1": 17,
        "-0n7 / 2": -3,
        "7 mod 4": 3,
        "-10>>>4": -1,
        "1<<40": 0,
        "8000000000000000/-1": -(2**63),
        "~0 == -1": 1,
        "add": 0xADD,
        "counting": counting,
        "inspected!counting+2": counting + 2,
        '@!"inspected!counting"': counting,
        "by(counting+7)": 7,
        "wo(counting+1)": 0x0201,
        "dwo(counting)": 0x03020100,
        "poi(pointers+8)-counting": 16,
        "libc!malloc == libc.so.6!malloc": 1,
        "dwo(libc)": 0x464C457F,
        "dwo(libc.so.6+0)": 0x464C457F,
        ". == @$ip": 1,
        "@$tid == @$tpid": 1,
    }
    assert dict(zip(cases, values(debug(target, *(f"? {c}" for c in cases))))) == cases


@pytest.mark.parametrize(
    "command, culprit, message",
    [
        ("? 1 + nowhere", "nowhere", "no symbol 'nowhere'"),
        ("? nolib!f", "nolib", "no such module"),
        ("? 4/(1-1)", "(", "division by zero"),
        ("? (1 2", "2", "expected )"),
        ("? 1 + poi(0)", "poi", "cannot read memory at 0x0"),
        ("? 1 + @zz", "zz", "no such register"),
        ("? 10000000000000000", "1", "exceeds 64 bits"),
        ("? 0n1f", "0n", "not a number"),
        ("db counting 10", "10", "ends before it starts"),
        ("db 0 L7fffffff", "L", "over 256 MB"),
        ("dq -8 L4", "L", "leaves the address space"),
        ("~99s", "99", "no such thread"),
    ],
)
def test_errors_point_at_their_cause(deadlock, command, culprit, message):
    errors = debug(deadlock[0], command.replace("counting", "@$csp   "), status=1).splitlines()
    at = next(i for i, line in enumerate(errors) if message in line)
    assert errors[at + 2].index("^") == errors[at + 1].index(culprit)


def test_deep_nesting_is_an_error(deadlock):
    assert "nested too deeply" in debug(deadlock[0], "? " + "(" * 50000, status=1)
    assert "nested too deeply" in debug(deadlock[0], "~0e " * 5000 + "k", status=1)


def test_memory_layouts_ranges_and_continuation(inspected):
    target, counting = inspected
    commands = "db counting+41 L12; dw L2; dd L1; dq counting counting+f; dc counting+30 L1"
    text = debug(target, commands, "db counting+2 L-2", "dq counting; d L1")
    assert text.startswith(f"{counting + 0x41 >> 32:08x}`{counting + 0x41 & 0xFFFFFFFF:08x}  41")
    lines = without_addresses(text)
    assert lines[:7] == [
        "41 42 43 44 45 46 47 48-49 4a 4b 4c 4d 4e 4f 50  ABCDEFGHIJKLMNOP",
        "51 52                                            QR",
        "5453 5655",
        "5a595857",
        "07060504`03020100 0f0e0d0c`0b0a0908",
        "33323130                             0123",
        "00 01                                            ..",
    ]
    assert lines[7 + 8 :] == ["87868584`83828180"]


def test_strings_symbols_and_missing_memory(inspected):
    text = debug(inspected[0], "da greeting; du wide_greeting; db poi(edge) L6; dq 0 L1")
    assert without_addresses(text) == [
        '"Hello, .[2Jworld"',
        '"wide"',
        "45 45 45 45 ?? ??                                EEEE??",
        "????????`????????",
    ]
    named = [line.split()[-1] for line in debug(inspected[0], "dps pointers L2").splitlines()]
    assert named == ["inspected!rest", "inspected!counting+0x10"]


def test_symbols_and_modules(inspected):
    target, counting = inspected
    address, name = debug(target, "x inspected!count*").split()
    assert (int(address.replace("`", ""), 16), name) == (counting, "inspected!counting")
    assert re.search(r"inspected!main \[.*inspected.c @ \d+\]", debug(target, "ln main"))
    assert "no symbol covers" in debug(target, "ln 10")
    assert "no symbol matches" in debug(target, "x inspected!zzz*", status=1)
    assert re.search(r"inspected +\(debug info\)", debug(target, "lm"))
    libc = debug(target, "lmvm libc")
    assert re.search(r"Build id: +[0-9a-f]{40}", libc) and "inspected" not in libc
    assert debug(target, "lm v a libc!malloc") == libc


def test_threads_are_listed_chosen_and_left_as_they_were(deadlock):
    core, tid = deadlock
    listed = debug(core, "~").splitlines()
    assert len(listed) == 5 and listed[0].startswith(".  0  Id:")
    (number,) = [i for i, line in enumerate(listed) if f"(0n{tid})" in line and "transfer" in line]
    for switch in (f"~{number}s", f"~~[{tid:x}]s", f"~~[0n{tid}] s"):
        assert values(debug(core, f"{switch}; ~0k; ~*r; ? @$tid")) == [tid]
    assert f"~~[0n{tid}]" in debug(core, f"~~[{tid}]s", status=1)
    every = debug(core, "~*e ? @$tid; .echo done")
    assert len(set(values(every))) == every.count("done") == 5
    assert debug(core, "~*k").count("!pool_worker") == 2


def test_stack_forms(deadlock):
    core, tid = deadlock
    full = debug(core, f"~~[0n{tid}]k")
    assert full.split()[:3] == ["#", "Child-SP", "RetAddr"]
    assert re.search(r"stuck!append_audit\+0x\w+ \[.*stuck.c @ \d+\]\n.*stuck!transfer_funds", full)
    assert debug(core, f"~~[0n{tid}]kn2").splitlines() == full.splitlines()[:3]
    assert "\nstuck!append_audit+0x" in debug(core, f"~~[0n{tid}]kc")
    assert "Args to Child" in debug(core, "kb") and "(found by cfi)" in debug(core, "kv")
    assert "has no frame 0x99" in debug(core, ".frame 99", status=1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64 registers")
def test_registers_and_frames_agree_with_gdb(deadlock):
    core, tid = deadlock
    names = [
        "rax",
        "rbx",
        "rcx",
        "rdx",
        "rsi",
        "rdi",
        "rip",
        "rsp",
        "rbp",
        "r8",
        "r15",
        "edi",
        "r8d",
    ]
    steps = [f"info registers {' '.join(names)}", "frame function main", "p/x $sp", "p/x $pc"]
    command = [require("gdb"), "-nx", "-batch", compile_program("stuck.c"), core]
    gdb = subprocess.check_output([*command, *(w for s in steps for w in ("-ex", s))], text=True)
    current = re.search(r"Current thread is 1 .*LWP (\d+)", gdb)[1]
    ours = debug(core, f"~~[0n{current}]s; r; r edi, r8d")
    for name in names:
        expected = int(re.search(rf"^{name} +(\w+)", gdb, re.M)[1], 16)
        assert int(re.search(rf"\b{name}=(\w+)", ours)[1], 16) == expected, name

    sp, pc = (int(number, 16) for number in re.findall(r"^\$\d = (\w+)", gdb, re.M))
    rows = [row.replace("`", "").split() for row in debug(core, "k").splitlines()[1:]]
    at = next(i for i, row in enumerate(rows) if "stuck!main" in " ".join(row))
    assert (int(rows[at][1], 16), int(rows[at - 1][2], 16)) == (sp, pc)
    assert f"rip={pc:016x} rsp={sp:016x}" in debug(core, f".frame /r {at:x}")
    assert "never changes" in debug(core, "r rax=1", status=1)


def test_a_listing_has_stacks_and_says_what_it_lacks(tmp_path):
    listing = tmp_path / "stacks.txt"
    listing.write_text(LISTING)
    assert "serve [server.c @ 12]" in debug(listing, "~~[0n102]k")
    assert "libc.so.6" in debug(listing, "lm")
    for command, lack in [("db 0", "memory"), ("r", "registers"), ("x *", "symbols")]:
        assert f"holds no {lack}" in debug(listing, command, status=1)
    assert "does not change" in debug(listing, ".refresh", status=1)
    assert "main" in hindcast("debug", "-", "-c", "~*k", input=LISTING).stdout
    assert "with -c" in hindcast("debug", "-", input=LISTING, status=1).stderr


def test_a_failure_ends_its_line_and_sets_the_status(deadlock):
    script = '\ufeff.echo one; hlep; .echo skipped\r\n* a comment\n\n.echo "a;b"\nq\n.echo late\n'
    result = hindcast("debug", deadlock[0], input=script, status=1)
    assert result.stdout == "one\na;b\n"
    assert "did you mean 'help'?" in result.stderr
    assert "did you mean 'k'?" in debug(deadlock[0], "bt", status=1)


def test_a_saved_script_may_be_utf16(deadlock, tmp_path):
    script = tmp_path / "commands.txt"
    script.write_text("? 1+2\r\n? 0n10\r\n", encoding="utf-16")
    with script.open() as commands:
        assert values(hindcast("debug", deadlock[0], stdin=commands).stdout) == [3, 10]


def test_saved_stacks_open_again_as_a_listing(deadlock, tmp_path):
    core, tid = deadlock
    hindcast("debug", core, "-c", "~*k", "-o", tmp_path / "stacks.txt")
    assert debug(tmp_path / "stacks.txt", f"~~[0n{tid}]kc") == debug(core, f"~~[0n{tid}]kc")


def test_memory_cannot_be_edited(spawn):
    process, _ = start_stuck(spawn, "deadlock")
    assert "memory is read-only" in debug(process.pid, "eb @rsp 0", status=1)


def test_help(deadlock):
    assert "dps [RANGE]" in debug(deadlock[0], "help")
    assert "Lcount" in debug(deadlock[0], "help dq")


def test_a_live_process_runs_on_and_refresh_sees_it_anew(spawn):
    process = spawn(compile_program("inspected.c"))
    read_until(process, "ready")
    prompt = spawn(HINDCAST, "debug", process.pid, stderr=subprocess.STDOUT)

    def ask(line):
        print(line, ".echo end", sep="\n", file=prompt.stdin, flush=True)
        return "\n".join(read_until(prompt, "end"))

    assert values(ask("? qwo(lines)")) == [0]
    print(file=process.stdin, flush=True)
    read_until(process, "ready")
    assert ask("~").count("Id:") == 1
    after = ask(".refresh; ~; ? qwo(lines)")
    assert after.count("Id:") == 2 and values(after) == [1]
    wait_until(lambda: "New snapshot" in ask("threads"), "an analysis to renew the snapshot")
    process.kill()
    process.wait()
    assert "the old snapshot stays" in ask(".refresh")
    assert ask("~").count("Id:") == 2


def test_analyses_print_what_their_commands_do(deadlock):
    core = deadlock[0]
    why = hindcast("why", core).stdout
    assert "deadlock" in why.lower()
    assert debug(core, "!analyze -v; why") == why * 2
    assert debug(core, "threads --all") == hindcast("threads", core, "--all").stdout


def test_analysis_of_a_live_process_finds_a_spin(spawn):
    process, actors = start_stuck(spawn, "spin", idle=2)
    assert re.search(r"\bspin(s|ning)?\b", debug(process.pid, "!analyze").lower())
    assert "poll_flag_forever" in debug(process.pid, f"~~[0n{actors['spinner'][0]}]k")
