"""Causes that hide behind an allocator or a tail call, and crashes that only look like one."""

import pytest

from support import compile_program, hindcast_json
from support.record import needs_recorder, record
from support.travel import line_of, recorded

pytestmark = needs_recorder

CAUSES = {
    "top_of_heap": "heap-overflow",
    "off_the_mapping": "heap-overflow",
    "poisoned_list": "use-after-free",
    "stale_table": "use-after-free",
    "tail_call": "double-free",
    "never_set": "uninitialised",
    "zeroed": "null-pointer",
    "no_variable": "null-pointer",
    "moved": None,
    "duplicated": None,
    "from_a_file": None,
    "scanned": "heap-overflow",
    "raced_index": "race",
    "unmapped": None,
    "checked_elsewhere": "race",
    "published": "null-pointer",
    "joined": "null-pointer",
    "awaited": None,
    "polled": None,
    "woken": "null-pointer",
    "handed_over": "null-pointer",
    "outlived": "use-after-return",
    "unset_local": "uninitialised",
    "mid_block": None,
}
QUICK = {"poisoned_list", "checked_elsewhere", "joined", "duplicated", "outlived"}
BUILDS = [("-O2",), ("-O0",), ("-O2", "-static"), ("-O2", "-s")]


def cases():
    for kind in CAUSES:
        for flags in BUILDS:
            marks = [] if kind in QUICK and flags == BUILDS[0] else [pytest.mark.full]
            yield pytest.param(kind, flags, id=kind + "".join(flags), marks=marks)


@pytest.mark.parametrize("kind, flags", cases())
def test_the_cause_is_named_and_no_other(tmp_path, kind, flags):
    report = hindcast_json("why", recorded(tmp_path, "mistakes", kind, flags=flags, status=None))
    assert report["cause"]["kind"] == CAUSES[kind]
    frames = report["origin"][-1]["frames"]
    lines = [frame["line"] for frame in frames if (frame["file"] or "").endswith("mistakes.c")]
    assert "-s" in flags or lines[0] == line_of("mistakes", rf"// culprit:.* {kind}\b")


def test_the_lookup_that_returned_null_is_named(tmp_path):
    trace = recorded(tmp_path, "mistakes", "not_found", status=None)
    assert hindcast_json("why", trace)["cause"]["summary"].startswith("find (mistakes.c:")


def test_an_abort_is_the_program_s_own_doing(tmp_path):
    trace = recorded(tmp_path, "mistakes", "tail_call", status=None)
    assert "by the process itself" in hindcast_json("why", trace)["findings"][0]["summary"]


def test_the_thread_that_takes_the_fatal_signal_is_still_in_its_hang(tmp_path):
    report = hindcast_json("why", recorded(tmp_path, "mistakes", "locked_twice", status=None))
    assert report["findings"][0]["kind"] == "deadlock"
    deeds = [step["summary"] for step in report["waits"]]
    assert deeds == ["takes lock", "begins to wait for lock"]


def test_a_fraction_is_followed_through_its_arithmetic(tmp_path):
    trace = recorded(tmp_path, "mistakes", "fraction", flags=("-O2",), status=None)
    steps = hindcast_json("why", trace, "--value", "ratio")["origin"]
    assert steps[-1]["frames"][0]["line"] == line_of("mistakes", "the ratio's source")


def test_a_small_number_is_not_taken_for_a_null_pointer(tmp_path):
    report = hindcast_json("why", recorded(tmp_path, "mistakes", "not_null", status=None))
    assert "a number was used as a pointer" in report["cause"]["summary"]
    [step] = [step for step in report["origin"] if step["summary"].startswith("computes 0x3e8 ")]
    assert step["frames"][0]["line"] == line_of("mistakes", "the number's making")


def test_a_freed_pointer_is_placed_within_its_block(tmp_path):
    report = hindcast_json("why", recorded(tmp_path, "mistakes", "mid_block", status=None))
    assert "points 3 bytes into a 5-byte one" in report["cause"]["summary"]


@pytest.mark.full
def test_room_that_clang_makes_with_a_push_is_not_set(tmp_path):
    program = compile_program("time/mistakes.c", "-w", compiler="clang")
    trace = record(tmp_path / "trace.hct", program, "unset_result", status=None).trace
    report = hindcast_json("why", trace)
    assert "was never set" in report["cause"]["summary"]
    assert report["origin"][-1]["frames"][0]["line"] == line_of("mistakes", "the result's use")
