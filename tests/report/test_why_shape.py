"""`why` has one shape, whatever it is given."""

import pytest
from support import compile_program, counter_logs, dotnet, hindcast, hindcast_json, kernel_dumps
from support import PROGRAMS, listings, require, windows
from support.record import needs_recorder, record
from support.reports import assert_conforms
from support.stuck import start_stuck


def assert_shape(target, kind, heading, **options):
    """`kind` is the first finding's, or None."""
    flags = {"status": 3 if kind else 0, **options}
    report = hindcast_json("why", target, "--fail-on-finding", **flags)
    assert_conforms(report, "why", closed=True)
    findings = report["findings"]
    assert (findings[0]["kind"] if findings else None) == kind
    assert all(finding["signature"].startswith(finding["kind"]) for finding in findings)
    subject, verdict = hindcast("why", target, **options).stdout.split("\n\n")[:2]
    assert subject.startswith(report["target"]["kind"]) and verdict.startswith(heading)
    return report


def test_a_listing():
    assert_shape("-", "deadlock", "DEADLOCK", input=listings.sample("jstack21_deadlock"))


def test_counters_and_tables(tmp_path):
    leaking = counter_logs.write(tmp_path / "leaking.csv", "perfmon", "managed")
    report = assert_shape(leaking, "managed-leak", "MANAGED LEAK")
    assert report["leak"] == hindcast_json("leak", leaking)
    assert report["findings"][0]["signature"] == report["leak"]["signature"]
    steady = counter_logs.write(tmp_path / "steady.csv", "perfmon", None)
    assert assert_shape(steady, None, "No findings")["leak"]["signature"] is None
    hindcast("threads", leaking, status=1)


@pytest.mark.full
def test_a_process_and_its_core(spawn, tmp_path):
    child, _ = start_stuck(spawn, "deadlock")
    hindcast("dump", child.pid, "-o", tmp_path / "core")
    for target in (child.pid, tmp_path / "core"):
        assert_shape(target, "deadlock", "DEADLOCK")


@pytest.mark.full
def test_dotnet_its_core_and_its_snapshot(spawn, tmp_path):
    child = dotnet.start_ready(spawn, "Throws.cs", "none", "wait")
    core, snapshot = dotnet.dump(child, tmp_path / "core"), tmp_path / "heap.gcdump"
    hindcast("snapshot", core, "-o", snapshot)
    (tmp_path / "table.txt").write_text(dotnet.sos(core, "dumpheap -stat"))
    for target in (child.pid, core, tmp_path / "table.txt", snapshot):
        report = assert_shape(target, None, "No findings")
    assert report["heap"] == hindcast_json("heap", snapshot, "--retained")


@pytest.mark.full
@needs_recorder
def test_a_trace_and_its_positions(tmp_path):
    program = compile_program("time/crashes.c")
    trace = record(tmp_path / "t.hct", program, "race", status=None, whole=False).trace
    assert_shape(trace, "crash", "CRASH")
    assert_shape(f"{trace}@start", None, "No findings")
    assert_shape(record(tmp_path / "ends.hct", "true").trace, None, "No findings")


@pytest.mark.full
def test_a_minidump(tmp_path):
    for tool in windows.TOOLS:
        require(tool)
    image = windows.build(PROGRAMS / "windows" / "shapes.c", tmp_path, "x64")
    thread = windows.Thread(4, {"pc": image.functions()["leaf"], "sp": 0x10000}, bytes(64))
    dump = windows.Dump("x64", [image], [thread], exception=(0xC0000005, [0, 8]))
    assert_shape(dump.write(tmp_path / "app.dmp"), "crash", "CRASH")


@pytest.mark.full
def test_a_kernel_s_dump():
    assert_shape(kernel_dumps.dumps("6.1").folder / "vmcore.elf", None, "No findings")
