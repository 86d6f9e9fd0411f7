import json
import signal
import subprocess
import zipfile

import pytest
from support import ROOT, dotnet, hindcast, hindcast_json, observed

SAMPLES = ROOT.parent / "shared" / "samples" / "dotnet"
SCRAP_SIZE = 64


def begin_trace(spawn, child, folder, *args):
    options = {"cwd": folder, "stderr": subprocess.PIPE}
    tracer = observed.watch(spawn, "gctrace", child, "--json", "--duration", 600, *args, **options)
    assert "tracing" in tracer.stderr.readline()
    return tracer


def report_of(tracer):
    report = json.load(tracer.stdout)
    assert tracer.wait() == 0
    return report


@pytest.mark.parametrize("server_gc", [False, True])
@pytest.mark.parametrize("version", dotnet.VERSIONS)
def test_counts_collections_and_blames_the_allocator(spawn, tmp_path, version, server_gc):
    child = observed.start(spawn, version=version, server_gc=server_gc)
    tracer = begin_trace(spawn, child, tmp_path, "-o", "app.nettrace")
    collections, full = observed.tell(child, "scrap 3000000", "large 5000000", "collect 2")
    tracer.send_signal(signal.SIGINT)
    report = report_of(tracer)

    assert (report["lost"], report["complete"], report["notes"]) == (0, True, [])
    assert [c["number"] for c in report["collections"]] == list(range(1, collections + 1))
    assert sum(c["generation"] == 2 for c in report["collections"]) == full
    last = report["collections"][-1]
    assert last["reason"] == "induced" and last["bytes_after"]["large"] >= 5_000_000
    assert all(c["pause_ns"] > 0 for c in report["collections"])
    # The runtime sometimes suspends the program for a collection, and then makes none.
    assert 0 <= 1 - sum(c["pause_ns"] for c in report["collections"]) / report["paused_ns"] < 0.5
    scrap, large = report["types"][:2]
    assert scrap["name"] == "Observed.Scrap"
    assert scrap["bytes"] == pytest.approx(3_000_000 * SCRAP_SIZE, rel=0.05)
    assert large["name"] == "System.Byte[]" and large["large_bytes"] >= 5_000_000
    functions = [frame["function"] for frame in report["stacks"][0]["frames"]]
    assert "Observed.Program.MakeScrap" in functions and functions[-1] == "Observed.Program.Main"

    saved = tmp_path / "app.nettrace"
    assert saved.stat().st_mode & 0o777 == 0o600
    assert hindcast_json("gctrace", saved) == {**report, "saved": None}
    assert "Observed.dll!Observed.Program.MakeScrap" in hindcast("gctrace", saved).stdout
    cut = tmp_path / "cut.nettrace"
    cut.write_bytes(saved.read_bytes()[:-1000])
    assert "breaks off" in hindcast("gctrace", cut).stdout


def test_an_idle_process_and_the_usual_name(spawn, tmp_path):
    child = observed.start(spawn)
    result = hindcast("gctrace", child.pid, "--duration", 0.1, cwd=tmp_path)
    assert "no collections" in result.stdout
    (saved,) = tmp_path.glob(f"gc-{child.pid}-*.nettrace")
    assert "already exists" in hindcast("gctrace", child.pid, "-o", saved, status=1).stderr


def test_the_process_dies(spawn, tmp_path):
    child = observed.start(spawn)
    tracer = begin_trace(spawn, child, tmp_path, "--no-save")
    child.kill()
    report = report_of(tracer)
    assert not report["complete"] and "exited" in report["notes"][0]
    assert not list(tmp_path.iterdir())


def test_the_process_outlives_a_killed_tracer(spawn, tmp_path):
    child = observed.start(spawn)
    tracer = begin_trace(spawn, child, tmp_path, "--no-save")
    tracer.kill()
    tracer.wait()
    assert observed.tell(child, "scrap 1000000", "collect 1")[1] >= 1
    assert hindcast_json("gctrace", child.pid, "--duration", 0, "--no-save")["complete"]


def test_wrong_targets_are_named_and_leave_no_file(spawn, tmp_path):
    native = hindcast("gctrace", spawn("cat").pid, cwd=tmp_path, status=1)
    assert "not a .NET process" in native.stderr and not list(tmp_path.iterdir())
    assert "not a .nettrace" in hindcast("gctrace", __file__, status=1).stderr
    newer = "Nettrace" + "\0" * 4 + "\6" + "\0" * 64
    assert "newer than" in hindcast("gctrace", "-", input=newer, status=1).stderr


def test_agrees_with_perfview_on_its_own_traces():
    archives = sorted(SAMPLES.glob("*.nettrace.zip"))
    if not archives:
        pytest.skip(f"the public traces are not in {SAMPLES}")
    for archive in archives:
        rows = archive.with_suffix(".baseline.txt").read_text("utf-8-sig").splitlines()
        fields = [row.split(", ") for row in rows if ", <Event" in row]
        counts = {name.split("/", 1)[1]: int(count) for name, count, *_ in fields}
        with zipfile.ZipFile(archive) as opened:
            trace = opened.read(archive.stem)
        report = hindcast_json("gctrace", "-", input=trace, text=False)
        assert (report["lost"], report["complete"]) == (0, True)
        assert len(report["collections"]) == counts.get("GC/Start", 0)
        assert sum(t["samples"] for t in report["types"]) == counts.get("GC/AllocationTick", 0)
