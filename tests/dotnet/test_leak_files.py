"""The verdict on dumps, snapshots, saved tables and logs of counters, and against a baseline."""

import json

import pytest
from support import counter_logs, dotnet, hindcast, hindcast_json, observed
from support.leaks import assert_blames, assert_verdict

SPELLINGS = {
    "us": {},
    "german": {"separator": ";", "mark": ",", "date": "%d.%m.%Y %H:%M:%S", "encoding": "cp1252"},
    "excel": {"separator": "\t", "date": "%m/%d/%y %I:%M:%S %p", "encoding": "utf-16"},
    "iso": {"date": "%Y-%m-%dT%H:%M:%S.000Z", "encoding": "utf-8-sig"},
    "unquoted": {"mark": ",", "date": "%d/%m/%Y %H:%M:%S"},
}


@pytest.fixture(scope="module")
def rounds(module_spawn, tmp_path_factory):
    """Three files of each kind while a chain grows, then two more while there is only garbage."""
    child, folder = observed.start(module_spawn), tmp_path_factory.mktemp("rounds")
    for number, order in enumerate(["keep 40000"] * 3 + ["scrap 20000"] * 2):
        observed.tell(child, order)
        core = dotnet.dump(child, folder / f"{number}.core")
        hindcast("snapshot", core, "-o", folder / f"{number}.gcdump")
        table = dotnet.sos(core, "dumpheap -stat -live").replace("\n", "\r\n")
        (folder / f"{number}.txt").write_text(f"> dumpheap -stat -live\r\n{table}", "utf-16")
    child.kill()
    return lambda kind, *numbers: [folder / f"{number}.{kind}" for number in numbers]


@pytest.mark.parametrize("kind", ["core", "gcdump", "txt"])
def test_three_files(rounds, kind):
    report = hindcast_json("leak", *rounds(kind, 0, 1, 2))
    if kind == "txt":
        assert_verdict(report, "managed-leak")
        assert report["suspects"][0]["type"] == "Observed.Kept"
    else:
        assert_blames(report, "Observed.Kept", "static-collection", "Observed.Program.s_chain")
    assert report["suspects"][0]["count_growth"] == 80000
    assert_verdict(hindcast_json("leak", *rounds(kind, 2, 3, 4)), "no-leak")
    assert_verdict(hindcast_json("leak", *rounds(kind, 0, 1)), "inconclusive", "too-few-samples")


def test_a_leak_has_one_signature_in_any_kind_of_file(rounds, tmp_path):
    def signature(*files):
        return hindcast_json("leak", *files)["signature"]

    [only] = {signature(*rounds(kind, 0, 1, 2)) for kind in ("core", "gcdump", "txt")}
    other = signature(counter_logs.write(tmp_path / "log.csv", "perfmon", "managed"))
    assert only.startswith("managed-leak-") and other.startswith("managed-leak-") and only != other


def test_the_report_s_sections(rounds):
    text = hindcast("leak", *rounds("core", 0, 1, 2), "--fail-on-finding", status=3).stdout
    titles = [line.split(" of ")[0] for line in text.splitlines() if line[:1].isupper()]
    assert titles == [
        "Managed leak",
        "Symptom",
        "Conditions",
        "Observations",
        "Comparison",
        "Root path",
        "Likely cause",
        "Remedy",
        "Open questions",
    ]
    hindcast("leak", *rounds("core", 2, 3, 4), "--fail-on-finding")


def test_a_baseline_checks_a_fix(rounds, tmp_path):
    leaking, steady = rounds("core", 0, 1, 2), rounds("core", 2, 3, 4)
    old, good = tmp_path / "old.json", tmp_path / "good.json"
    hindcast("leak", *leaking, "--json", "-o", old)
    hindcast("leak", *steady, "--json", "-o", good)

    def outcome(files, baseline):
        return hindcast_json("leak", *files, "--baseline", baseline)["baseline"]["outcome"]

    assert outcome(steady, old) == "fixed"
    assert outcome(leaking, old) == "not-fixed"
    assert outcome(leaking[:2], old) == "unknown"
    assert outcome(leaking, good) == "new-leak"
    assert "Observed.Kept: fixed" in hindcast("leak", *steady, "--baseline", old).stdout
    old.write_text(json.dumps({"schema": 1, "types": []}))
    assert "--baseline" in hindcast("leak", *steady, "--baseline", old, status=1).stderr


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("tool", counter_logs.TOOLS)
def test_counter_logs(tmp_path, tool, spelling):
    verdicts = {"managed": "managed-leak", "native": "native-leak", "none": "no-leak"}
    verdicts["garbage"] = "inconclusive"
    if tool == "perfmon":
        verdicts["handles"] = "handle-leak"
    for kind, verdict in verdicts.items():
        log = counter_logs.write(tmp_path / "log.csv", tool, kind, **SPELLINGS[spelling])
        report = hindcast_json("leak", log)
        assert_verdict(report, verdict)
        assert report["conditions"]["seconds"] == 590


@pytest.mark.parametrize("tool", counter_logs.TOOLS)
def test_a_log_that_is_cut_within_a_number_still_shows_its_leak(tmp_path, tool):
    whole = counter_logs.write(tmp_path / "log.csv", tool, "managed").read_text()
    cut = whole[: whole.rindex("137500000") + 3]
    report = hindcast_json("leak", "-", input=cut)
    assert_verdict(report, "managed-leak")
    assert any("cut off in '137'" in note for note in report["notes"])
    assert hindcast_json("leak", "-", input=whole.rstrip()) == hindcast_json(
        "leak", "-", input=whole
    )


@pytest.mark.parametrize("kind, verdict", [("managed", "managed-leak"), ("none", "no-leak")])
def test_a_restart_does_not_pass_for_a_collection(tmp_path, kind, verdict):
    log = counter_logs.write(tmp_path / "log.csv", "perfmon", kind, count=95, restarts=(30, 90))
    report = hindcast_json("leak", log)
    assert_verdict(report, verdict)
    assert any("3 runs, samples 31 to 90" in note for note in report["notes"])


def test_our_own_counter_log(spawn, tmp_path):
    child = spawn("cat")
    log = tmp_path / "cat.csv"
    hindcast("counters", child.pid, "--csv", "--count", 3, "--interval", 0.1, "-o", log)
    report = hindcast_json("leak", log)
    assert report["conditions"]["samples"] == 3 and not report["suspects"]
