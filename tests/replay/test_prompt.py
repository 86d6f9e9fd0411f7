"""Moving through a recording at the prompt."""

import re

import pytest

from support import hindcast, hindcast_json
from support.queries import prompt
from support.record import needs_recorder
from support.travel import line_of, positions, recorded

pytestmark = needs_recorder

ROUNDS = 5


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("travel"), "counted", ROUNDS, 100)


def sites(output):
    """The function, and line if known, of each stop."""
    stops = re.findall(r"Time Travel Position: .*\n\S+!(\w+)\S*(?: \[.* @ (\d+)\])?", output)
    return [(function, int(line or 0)) for function, line in stops]


def test_a_breakpoint_is_hit_at_the_same_positions_in_both_directions(trace):
    runs = 2 * ROUNDS + 1
    output = prompt(f"{trace}@0", "bp bump", *["g"] * runs, *["g-"] * runs)
    forwards, backwards = positions(output)[: runs - 1], positions(output)[runs:-1]
    assert output.count("Breakpoint 0 hit") == 4 * ROUNDS
    assert forwards == sorted(set(forwards)) == backwards[::-1]
    assert "End of trace" in output and "Start of trace" in output


@pytest.mark.full
def test_a_condition_picks_the_hits_in_both_directions(trace):
    commands = ['bp /w "n == 8" fibonacci', *["g"] * 3, *["g-"] * 3]
    output = prompt(f"{trace}@0", *commands)
    assert output.count("Breakpoint 0 hit") == 4
    assert positions(output)[:2] == positions(output)[3:5][::-1]


@pytest.mark.full
def test_a_false_condition_does_not_end_a_step(trace):
    moves = ["g fibonacci", "gu", "t-", "g-u"]
    never = prompt(f"{trace}@0", 'bp /w "n > 99" fibonacci', *moves)
    assert never == prompt(f"{trace}@0", *moves)


def test_a_faulty_condition_is_an_error(trace):
    assert "condition of breakpoint 0" in prompt(trace, 'bp /w "nil" bump', "g-", status=1)
    assert "in quotes" in prompt(trace, "bp /w n bump", status=1)


def test_a_breakpoint_for_one_hit_goes_and_gc_keeps_the_direction(trace):
    output = prompt(trace, "ba w /1 counter", 'bp bump "gc"', "g-", "g-")
    assert output.count("Breakpoint 0 hit") == 1
    assert output.count("Breakpoint 1 hit") == 2 * ROUNDS and "Start of trace" in output


def test_a_stop_shows_the_source_line(trace):
    line = line_of("counted", "counter = now")
    output = prompt(trace, f"bp `counted.c:{line}`", "g-")
    assert sites(output) == [("bump", line)] and f"{line}: counter = now;" in output


def test_a_breakpoint_can_be_set_in_a_library_that_is_not_loaded_yet(trace):
    output = prompt(f"{trace}@start", "bp libc!pthread_create", "g", "k")
    assert "Breakpoint 0 hit" in output and "counted!main" in output


def test_a_watchpoint_stops_after_the_write_forwards_and_before_it_backwards(trace):
    output = prompt(f"{trace}@0", "g main", "ba w early", "g", "dx early", "g-", "dx early")
    assert output.count("0x0 -> 0x7") == 2
    assert re.findall(r"early\s*: (\d+)", output) == ["7", "0"]
    _, after, before = positions(output)
    assert after == (before[0], before[1] + 1)


def test_the_kernel_s_writes_and_the_program_s_reads_are_accesses(trace):
    assert "Written by the kernel: 200 bytes" in prompt(trace, "ba w1 block+0n4100", "g-")
    assert "Read: 8 bytes" in prompt(trace, "ba r8 counter", "g-", "g-")


def test_steps_forwards_and_back_restore_the_registers(trace):
    output = prompt(trace, "g- main", "r", ".echo @", "t 0n300", ".echo @", "t- 0n300", "r")
    first, _, last = output.split("@\n")
    assert first == last and len(set(positions(output))) == 2


def test_calls_are_stepped_over_and_left(trace):
    start = ["!tt 0", "g fibonacci", "g fibonacci"]
    output = prompt(trace, *start, "g-u", "p", "p-", "t", "gu", "r rax")
    _, _, entry, call, back, call_again, entry_again, back_again = positions(output)
    assert (call, entry, back) == (call_again, entry_again, back_again)
    assert call < entry < back and "rax=0000000000000022" in output


def test_steps_can_be_source_lines(trace):
    first = line_of("counted", r"pthread_mutex_lock\(&lock")
    output = prompt(trace, f"g- `counted.c:{first}`", "l+t", "p", "p", "p", "p-", "p-")
    assert [line - first for _, line in sites(output)] == [0, 1, 2, 3, 2, 1]


def test_a_line_stepped_back_into_is_entered_at_its_start(trace):
    first = line_of("counted", r"long now = ")
    start, _, back = positions(prompt(trace, f"g- `counted.c:{first}`", "l+t", "p", "p-"))
    assert back == start


def test_steps_end_with_their_thread(trace):
    second = '@$cursession.TTD.Calls("bump").Last(c => c.UniqueThreadId == 2).TimeStart'
    there = f"{trace}@{hindcast_json('query', trace, second)['result']}"
    life = hindcast_json("query", trace, "@$curprocess.TTD.Threads.Last().Lifetime")["result"]
    assert hindcast_json("query", there, "by")["result"] is not None  # a local of that thread's
    output = prompt(there, "p 0n100000")
    assert "ends here" in output and f"Position: {life['MaxPosition']}" in output
    output = prompt(there, "gu", "gu", "p- 0n100000")
    assert "begins here" in output and f"Position: {life['MinPosition']}" in output


def test_a_breakpoint_s_commands_can_go_on_any_number_of_times(trace):
    output = prompt(f"{trace}@0", 'bp fibonacci ".echo seen; g"', "g")
    assert output.count("seen\n") == 177 and "End of trace" in output


def test_a_breakpoint_on_an_ifunc_is_in_the_code_that_was_chosen(tmp_path):
    trace = recorded(tmp_path, "mistakes", "top_of_heap", status=None)
    assert "mistakes!top_of_heap" in prompt(trace, "bp libc!memset", "g-", "k 2")
    assert "mistakes!top_of_heap" in prompt(trace, 'bp @!"libc!memset"', "g-", "k 2")


def test_an_alias_in_a_library_has_its_address(trace):
    assert hindcast_json("query", trace, "(long)&libc!environ == (long)&libc!__environ")["result"]


def test_breakpoints_are_listed_disabled_and_cleared(trace):
    commands = ["bp bump", "ba w counter", 'bp fibonacci ".echo seen"', "bd 0", "bc 1", "bl"]
    rows = [row.split() for row in prompt(trace, *commands).splitlines()]
    assert [(row[0], row[1], row[5]) for row in rows] == [
        ("0", "d", "bump"),
        ("2", "e", "fibonacci"),
    ]
    assert prompt(trace, *commands[:-1], "g-").endswith("seen\n")
    assert "Start of trace" in prompt(trace, *commands[:-1], "bc *", "g-")


def test_tt_goes_to_positions_percentages_and_times(trace):
    [half] = positions(prompt(trace, "!tt 50"))
    assert positions(prompt(trace, "!tt %X:0" % half[0])) == [half]
    time = re.search(r"at (\S+Z)", prompt(f"{trace}@50%", "!tt"))[1]
    assert half[0] - 2000 < positions(prompt(trace, f"!tt {time}"))[0][0] <= half[0]
    assert "runs from 0:0 to" in prompt(trace, "!tt FFFFFFFFF:0", status=1)
    assert "runs from 0:0 to" in hindcast("why", f"{trace}@120%", status=1).stderr


def test_tt_searches_for_accesses_registers_and_modules(trace):
    total = ROUNDS * (ROUNDS + 1)
    assert f"-> {total:#x}" in prompt(trace, "!tt ba- w counter 8")
    output = prompt(trace, "!tt ba- e fibonacci 1", "!tt br rax 37", "r rax", "!tt br- rax")
    assert "rax=0000000000000037" in output and output.count("-> 0x37") == 2
    output = prompt(f"{trace}@0", "g bump", "!tt bm libc", "!tt bm", "!tt bm- ld-linux*")
    assert re.findall(r"\n(\w+)\S*!", output) == ["counted", "libc", "counted", "ld"]
    assert "no such access after" in prompt(trace, "!tt ba w counter 8", status=1)


def test_positions_lists_each_thread(trace):
    second = '@$cursession.TTD.Calls("bump").First(c => c.UniqueThreadId == 2).TimeStart'
    output = prompt(f"{trace}@{hindcast_json('query', trace, second)['result']}", "!positions")
    rows = re.findall(r"(.)Thread ID=0x(\w+) - Position: (\w+:\w+)", output)
    assert sorted(mark for mark, _, _ in rows) == [" ", ">"]
    for _, thread, position in rows:
        assert f"id 0n{int(thread, 16)})" in prompt(trace, f"!tt {position}")


def test_memory_that_is_not_mapped_yet_is_unknown(trace):
    libc = hindcast_json("query", trace, "(long)&libc!malloc")["result"]
    assert "??" not in prompt(trace, f"db {libc:x} L8")
    assert "?? ??" in prompt(f"{trace}@0", f"db {libc:x} L8")


def test_mistakes_are_explained(trace, tmp_path):
    assert "expected r" in prompt(trace, "ba x counter", status=1)
    assert "no code for that line" in prompt(trace, "bp `absent.c:3`", status=1)
    assert "expected a number" in prompt(trace, "ba w4", status=1)
    assert "bl" in prompt(trace, "bc 7", status=1)
    hindcast("dump", f"{trace}@50%", "-o", tmp_path / "core")
    assert "cannot move in time" in prompt(tmp_path / "core", "g-", status=1)
