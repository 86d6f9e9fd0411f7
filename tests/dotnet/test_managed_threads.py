"""`threads` and `why` on .NET programs that hang."""

import re

import pytest
from support import dotnet, hindcast, hindcast_json, wait_until
from support.targets import finding_kinds, functions, threads_by_name

pytestmark = pytest.mark.parametrize("runtime", dotnet.RUNTIMES)


def settled(child, *blocked):
    """A thread spins for a moment before it sleeps on a lock."""

    def threads():
        found = threads_by_name(child.pid)
        return all(found[name]["class"] == "blocked" for name in blocked) and found

    return wait_until(threads, "the threads to block")


def test_a_monitor_deadlock(spawn, runtime, tmp_path):
    child = dotnet.start_ready(spawn, "Stuck.cs", "deadlock", **runtime)
    threads = settled(child, "teller", "auditor", "customer")
    teller, auditor = threads["teller"], threads["auditor"]
    assert "Stuck.Program.Transfer" in functions(teller)
    wait = teller["waits_for"]
    assert (wait["kind"], wait["name"]) == ("monitor", "Stuck.Program.Audit")
    assert (wait["owner"], auditor["waits_for"]["owner"]) == (auditor["id"], teller["id"])
    core = dotnet.dump(child, tmp_path / "core")
    theirs = dotnet.createdump(child, tmp_path / "theirs", version=runtime["version"])
    for target in (child.pid, core, theirs):
        finding = hindcast_json("why", target)["findings"][0]
        assert finding["kind"] == "deadlock" and finding["behind"] == [threads["customer"]["id"]]
        assert set(finding["threads"]) == {teller["id"], auditor["id"]}
    mini = hindcast_json("why", dotnet.createdump(child, theirs, "--normal", runtime["version"]))
    assert mini["findings"] or any("cannot show a deadlock" in note for note in mini["notes"])
    blocks = dotnet.sos(core, "syncblk")
    assert re.search(rf" 5 +\d+ \w+ +{teller['id']:x} .* Stuck.Ledger\n", blocks)
    assert re.search(rf" 3 +\d+ \w+ +{auditor['id']:x} .* Stuck.Audit\n", blocks)


def test_a_deadlock_on_lock_objects(spawn, runtime):
    if runtime["version"] < 9:
        pytest.skip("System.Threading.Lock came with .NET 9")
    child = dotnet.start_ready(spawn, "Stuck.cs", "locks", **runtime)
    settled(child, "teller", "auditor")
    assert finding_kinds(child.pid) == ["deadlock"]


def test_a_blocked_finalizer(spawn, runtime):
    child = dotnet.start_ready(spawn, "Stuck.cs", "finalizer", **runtime)
    finalizer = settled(child, ".NET Finalizer")[".NET Finalizer"]
    assert "Stuck.Connection.Finalize" in functions(finalizer)
    finding = hindcast_json("why", child.pid)["findings"][0]
    assert finding["kind"] == "blocked-finalizer" and "Stuck.Program.Ledger" in finding["summary"]
    assert re.search(r" 40 +960 Stuck.Leftover", dotnet.sos(child.pid, "finalizequeue -allReady"))


def test_a_chain_is_no_deadlock(spawn, runtime):
    child = dotnet.start_ready(spawn, "Stuck.cs", "chain", **runtime)
    threads = settled(child, "waiter", "last")
    assert threads["last"]["waits_for"]["owner"] == threads["waiter"]["id"]
    assert threads["waiter"]["waits_for"]["owner"] == threads["sleeper"]["id"]
    assert not threads["sleeper"]["waits_for"] and not threads["listener"]["waits_for"]
    assert "deadlock" not in finding_kinds(child.pid)


def test_the_runtime_s_threads_are_folded(spawn, runtime):
    child = dotnet.start_ready(spawn, "Stuck.cs", "idle", **runtime)

    def only_main_is_left():
        threads = hindcast_json("threads", child.pid)["threads"]
        return [t["id"] for t in threads if t["class"] != "idle"] == [child.pid]

    wait_until(only_main_is_left, "the runtime's threads to be idle")
    text = hindcast("why", child.pid).stdout
    assert "No findings" in text and "Stuck.dll!Stuck.Program.Main" in text
    assert "Memory is growing" not in text
