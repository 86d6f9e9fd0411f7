"""Files of format version 1 open whole. If one does not, mend the product and keep the file.

make_samples.py made the traces from tests/programs/compat/ledger.c, and the snapshot from
tests/programs/dotnet/Ledger.cs. The rule file and its listing are composed.
"""

import pytest

from support import dotnet, guest, hindcast, hindcast_json, stored
from support.record import needs_recorder
from support.reports import assert_conforms, java_listing
from support.stored import SAMPLES, SNAPSHOT

CRASHED = ["plain", "ring", "intervals"]
each_trace = pytest.mark.parametrize("name", [*CRASHED, "unfinished"])


def output_of(name):
    return (SAMPLES / f"{name}.out").read_text()


@needs_recorder
@each_trace
def test_a_trace_replays_to_the_same_output(name, tmp_path):
    trace = stored.trace(name, tmp_path)
    result = hindcast("replay", trace, status=139 if name in CRASHED else 0)
    assert result.stdout == output_of(name) and result.stderr.startswith("audits 1\n")


@needs_recorder
@each_trace
def test_a_trace_tells_what_it_holds_and_needs_no_feature(name, tmp_path):
    info = hindcast_json("info", stored.trace(name, tmp_path))
    assert_conforms(info, "info")
    assert (info["command"], info["cut_off"]) == (f"/srv/ledger {name}", name not in CRASHED)
    assert [thread["name"] for thread in info["threads"]] == ["ledger", "clerk"]
    assert [mark["label"] for mark in info["marks"]] == ["closing"]
    assert [module["path"] for module in info["modules"]] == ["/srv/ledger"]
    assert info["files_read"] == ["rate.txt"]
    assert info["cpu_features"] == info["environment_variables"] == []


@needs_recorder
@each_trace
def test_a_trace_answers_about_its_past_from_its_own_symbols(name, tmp_path):
    writes = '@$cursession.TTD.Memory(&savings, &savings + 1, "w").Select(w => w.Value)'
    balances = hindcast_json("query", stored.trace(name, tmp_path), writes)["result"]
    assert [int(str(value), 0) for value in balances] == [1, 3, 6, 10, 15, 21, 28, 36, 45, 55]


@needs_recorder
@pytest.mark.parametrize("name", CRASHED)
def test_a_trace_leads_from_its_crash_to_the_origin(name, tmp_path):
    report = hindcast_json("why", stored.trace(name, tmp_path))
    assert report["threads"][0]["frames"][0]["function"] == "post"
    assert report["origin"][-1]["frames"][0]["function"] == "close_books"


@needs_recorder
def test_positions_and_signatures_in_old_tickets_still_hold(tmp_path):
    trace = stored.trace("plain", tmp_path)
    assert hindcast_json("why", trace)["findings"][0]["signature"] == "crash-1d56776306621763"
    (thread,) = hindcast_json("threads", f"{trace}@20CA:2")["threads"]
    assert thread["frames"][0]["function"] == "close_books"


@pytest.mark.full
@needs_recorder
def test_the_traces_replay_on_another_kernel_and_processor():
    files = {f"/tmp/{name}.hct": SAMPLES / f"{name}.hct" for name in CRASHED}
    steps = guest.run_steps({name: f"hindcast replay {name}.hct" for name in CRASHED}, files=files)
    for name, step in steps.items():
        assert (step.status, step.stdout) == (139, output_of(name)), step.stderr


def test_the_snapshot_has_its_objects_sizes_and_roots():
    types = dotnet.heap_types(SNAPSHOT, "--retained")
    entry = types["Books.Entry"]
    assert (entry["count"], entry["bytes"], entry["retained"]) == (250, 250 * 24, 250 * 1048)
    assert sum(each["count"] for each in types.values()) == 641
    assert "static Books.Ledger.Entries\n" in hindcast("heap", SNAPSHOT, "--retained").stdout


def test_the_rule_file_means_what_it_meant():
    report = hindcast_json("threads", SAMPLES / "shop.txt", "--rules", SAMPLES / "shop.rules")
    assert {t["name"]: (t["class"], t["role"], t["pool"]) for t in report["threads"]} == {
        "order worker": ("idle", "order worker", "order worker"),
        "calling back": ("waiting", None, "order worker"),
        "draining": ("waiting", None, "order worker"),
        "nested": ("waiting", None, "order worker"),
        "stock-1": ("idle", "stock keeper", None),
        "stock-2": ("blocked", None, None),
        "visitor": ("blocked", None, None),
        "janitor": ("idle", "janitor", None),
        "borrowed": ("waiting", None, None),
        "counter": ("waiting", None, None),
    }
    listing = java_listing([("Shop Helper 1", [], 0, 0), ("main", ["Shop.main"], 0, 0)])
    report = hindcast_json("threads", "-", "--rules", SAMPLES / "shop.rules", input=listing)
    assert [thread["role"] for thread in report["threads"]] == ["hidden helper", None]
