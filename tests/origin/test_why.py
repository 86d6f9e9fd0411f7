"""`hindcast why TRACE` must reach the line that is to blame, and name no cause that it lacks."""

import os
import signal

import pytest

from support import HINDCAST, compile_program, hindcast, hindcast_json
from support.record import needs_recorder, record
from support.stuck import start_stuck
from support.travel import line_of, recorded

pytestmark = needs_recorder

CAUSES = {
    "overflow": "heap-overflow",
    "overflow_in_loop": "heap-overflow",
    "overflow_by_kernel": "heap-overflow",
    "broken_header": "heap-overflow",
    "freed": "use-after-free",
    "reused": "use-after-free",
    "double_free": "double-free",
    "smash": "smashed-stack",
    "null": "null-pointer",
    "null_in_register": "null-pointer",
    "handed_over": "null-pointer",
    "handled": "null-pointer",
    "race": "race",
    "divide": None,
    "assertion": None,
}
QUICK = {"overflow", "reused", "smash", "null", "race"}
BUILDS = [("-O2",), ("-O0",), ("-O2", "-fstack-protector-strong", "-D_FORTIFY_SOURCE=0", "-no-pie")]


@pytest.fixture(scope="module")
def crash(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashes")
    return lambda kind, flags=("-O0",): recorded(folder, "crashes", kind, flags=flags, status=None)


def lines_in(step):
    return [
        frame["line"] for frame in step["frames"] if (frame["file"] or "").endswith("crashes.c")
    ]


def order(step):
    return [int(part, 16) for part in step["position"].split(":")]


def cases():
    for kind in CAUSES:
        for flags in BUILDS:
            quick = flags == BUILDS[0] or kind == "smash" or (kind in QUICK and flags == BUILDS[1])
            marks = [] if quick else [pytest.mark.full]
            yield pytest.param(kind, flags, id=kind + "".join(flags[:2]), marks=marks)


@pytest.mark.parametrize("kind, flags", cases())
def test_the_chain_ends_at_the_culprit(crash, kind, flags):
    report = hindcast_json("why", crash(kind, flags))
    steps = report["origin"]
    assert report["cause"]["kind"] == CAUSES[kind]
    assert lines_in(steps[-1])[0] == line_of("crashes", rf"// culprit:.* {kind}\b")
    assert [order(step) for step in steps] == sorted(map(order, steps), reverse=True)
    assert report["findings"][0]["summary"].endswith(report["cause"]["summary"])


def test_the_text_quotes_the_source_and_its_positions_can_be_opened(crash):
    text = hindcast("why", crash("freed")).stdout
    assert "free(account); // culprit" in text and len(text.splitlines()) < 60
    step = hindcast_json("why", crash("freed"))["origin"][-1]
    there = hindcast_json("threads", f"{crash('freed')}@{step['position']}")
    assert there["threads"][0]["frames"] == step["frames"] and not there["findings"]


def test_a_race_names_both_threads_and_the_spoilt_check(crash):
    report = hindcast_json("why", crash("race"))
    [check] = report["cause"]["related"]
    assert lines_in(check)[0] == line_of("crashes", r"if \(shared\)")
    assert check["thread"] == report["origin"][0]["thread"] != report["origin"][-1]["thread"]


@pytest.mark.parametrize(
    "value, pattern",
    [
        ("order.payee", "// culprit: null "),
        ("account", "// culprit: null "),
        ("rdi", "// culprit: null "),
        ("accounts[0]->number", r"\*account = \(struct account\)"),
        ("accounts", r"\*account = malloc"),
    ],
)
def test_any_value_can_be_followed(crash, value, pattern):
    steps = hindcast_json("why", crash("null"), "--value", value)["origin"]
    assert lines_in(steps[-1])[0] == line_of("crashes", pattern)


def test_a_value_that_was_never_written(crash):
    assert "Nothing wrote to funds" in hindcast("why", crash("null"), "--value", "funds").stdout


def test_a_wrong_value_is_an_error(crash, tmp_path):
    assert "mean account" in hindcast("why", crash("null"), "--value", "acount", status=1).stderr
    assert "no known memory" in hindcast("why", crash("null"), "--value", "0x10", status=1).stderr
    hindcast("dump", crash("null"), "-o", tmp_path / "core")
    error = hindcast("why", tmp_path / "core", "--value", "funds", status=1).stderr
    assert "needs a recording" in error


def test_a_dump_of_a_crash_shows_it(crash, tmp_path):
    hindcast("dump", crash("null"), "-o", tmp_path / "core")
    report = hindcast_json("why", tmp_path / "core")
    assert report["findings"][0]["kind"] == "crash"
    assert report["threads"][0]["frames"][0]["function"] == "balance_of"


def test_a_sound_program_has_no_origin(tmp_path):
    report = hindcast_json("why", recorded(tmp_path, "counted", 3, 10))
    assert not report["findings"] and "origin" not in report and "waits" not in report


def test_a_corruption_is_found_in_a_ring_that_has_wrapped(tmp_path):
    program = compile_program("service/corrupted.c")
    flags = ("--ring", "--max-file", "4")
    run = record(tmp_path / "t.hct", program, 3000, flags=flags, status=139, whole=False)
    culprit = hindcast_json("why", run.trace)["origin"][-1]
    assert "rename_session" in [frame["function"] for frame in culprit["frames"]]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_hang_has_its_chain_and_the_start_of_each_wait(spawn, tmp_path, ending):
    trace = tmp_path / "hang.hct"
    launcher = (HINDCAST, "record", "-o", trace, "--")
    recorder, actors = start_stuck(spawn, "deadlock", idle=2, launcher=launcher)
    cycle = {tid for tids in actors.values() for tid in tids}
    with open(f"/proc/{min(cycle)}/status") as status:
        pid = next(int(line.split()[1]) for line in status if line.startswith("Tgid:"))
    os.kill(pid, ending)
    recorder.wait()
    report = hindcast_json("why", trace)
    deadlock = report["findings"][0]
    assert deadlock["kind"] == "deadlock"
    for thread in deadlock["threads"]:
        deeds = [step["summary"].split()[0] for step in report["waits"] if step["thread"] == thread]
        assert deeds == ["takes", "begins"]
    assert "begins to wait for" in hindcast("why", trace).stdout


def test_a_thorough_search_agrees_with_a_quick_one(crash):
    quick, thorough = (
        hindcast_json("why", crash("reused"), *flags) for flags in ([], ["--thorough"])
    )
    assert thorough["cause"]["kind"] == "use-after-free" and thorough["origin"] == quick["origin"]
