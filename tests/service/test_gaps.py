"""Moving, asking and explaining across the gaps between intervals."""

import re

import pytest
from support import compile_program, hindcast, hindcast_json
from support.attach import ask, await_native, start_recorder
from support.queries import check, prompt
from support.record import needs_recorder
from support.targets import only_child

pytestmark = needs_recorder

HEAP = 4 << 20
RING = ["--ring", "--max-file", "16"]


def record(spawn, trace, flags, *lines):
    library = compile_program("service/ledger.c", "-DLIBRARY", "-shared", "-fPIC")
    program = compile_program("service/ledger.c", "-Wl,--no-as-needed", str(library))
    flags = [library if flag == "LIBRARY" else flag for flag in flags]
    recorder = start_recorder(spawn, trace, *flags, "--", program)
    assert recorder.stdout.readline() == "ready\n"
    for line in lines:
        ask(recorder, line)
        await_native(only_child(recorder))
    recorder.communicate("read\n")
    assert recorder.returncode == 139
    return trace


def explanation(trace):
    return " ".join(hindcast("why", trace).stdout.split())


@pytest.mark.parametrize(
    "flags", [["--module", "LIBRARY"], ["--manual", *RING]], ids=["module", "manual-ring"]
)
def test_the_gaps_are_skipped(spawn, tmp_path, flags):
    trace = record(spawn, tmp_path / "t.hct", flags, "1", "2", "3", "rename", "4", "5")
    assert trace.stat().st_size < 3 * HEAP, "intervals share the memory that has not changed"
    assert len(hindcast_json("info", trace)["threads"]) == 1
    sums = [1, 3, 6, 10, 15]
    marks = '@$curprocess.TTD.Events.Where(e => e.Type == "Mark")'
    cases = {
        '@$cursession.TTD.Calls("ledger_add").Select(c => c.ReturnValue)': sums,
        '@$cursession.TTD.Memory(&total, &total + 1, "w").Select(a => (long)a.Value)': sums,
        "heap[1 << 19]": 0,
    }
    if "--manual" in flags:
        cases[f"{marks}.Select(e => e.Label).Take(4)"] = ["1\n", "2\n", "3\n", "rename\n"]
    check(trace, cases)

    show = "dx heap[1 << 19]"
    said = prompt(trace, "!tt 0", "bp ledger_add", "g", show, "g", "g", show, "g-", show)
    assert re.findall(r": (\d+) \[Type", said) == ["1", "3", "2"]
    assert "Skipped 1 gap" in said
    if "--manual" in flags:
        said = prompt(
            trace, f"dx {marks}[1].Position.SeekTo()", *["t-"] * 60, show, *["t"] * 60, show
        )
        assert re.findall(r": (\d+) \[Type", said) == ["1", "2"]

    text = explanation(trace)
    assert "ledger_rename" in text and "crosses a gap" in text


def test_an_interval_begins_at_the_call_of_the_module(spawn, tmp_path):
    trace = record(spawn, tmp_path / "t.hct", ["--module", "LIBRARY"], "1", "rename")
    said = prompt(trace, "!tt 0", "bp ledger_rename", "g", "t-", "t-", "k")
    assert re.search(r"^00 .*!main\+", said, re.M) and "by scan" not in said, said


def test_a_write_in_a_gap_is_not_blamed_on_an_earlier_one(spawn, tmp_path):
    text = explanation(record(spawn, tmp_path / "t.hct", ["--manual"], "rename", "spoil"))
    assert "ledger_rename" not in text and "gap in the recording" in text
