"""The SOS commands of `hindcast debug`."""

import re

import pytest
from support import dotnet, hindcast
from support.dotnet import address_of, heap_types, sos


@pytest.fixture(scope="module", params=dotnet.RUNTIMES)
def zoo(request, module_spawn, tmp_path_factory):
    child = dotnet.start_ready(module_spawn, "Zoo.cs", **request.param)
    core = dotnet.dump(child, tmp_path_factory.mktemp("zoo") / "core")
    child.kill()
    return core


def statistics(text):
    rows = re.findall(r"^[0-9a-f]{12} +([\d,]+) +[\d,]+ (\D.*)$", text, re.MULTILINE)
    return {name: int(count.replace(",", "")) for count, name in rows}


def root_path(target, name):
    return sos(target, f"!gcroot {address_of(target, name)}")


def test_dumpheap_selects(zoo):
    everything = sos(zoo, "!dumpheap -stat")
    assert everything == sos(zoo, "dumpheap -stat") == sos(zoo, "!DumpHeap -stat")
    assert re.match(r"Statistics:\n +MT +Count +TotalSize Class Name\n", everything)
    assert statistics(everything)["Zoo.Lion"] == 1000 and "Free" in statistics(everything)
    dead = statistics(sos(zoo, "dumpheap -stat -dead -type Zoo."))
    assert dead == {"Zoo.Garbage": 77, "Zoo.Weak": 1}
    assert not dead.keys() & statistics(sos(zoo, "dumpheap -live -stat")).keys()
    large = sos(zoo, "dumpheap -min 85000 -live")
    assert statistics(large) == {"System.Byte[]": 1} and "1,234,591" in large
    table = re.search(r"(\w+) .* Zoo.Key\n", everything)[1]
    assert len(sos(zoo, f"dumpheap -mt {table} -short").split()) == 1000


def test_its_table_reads_back(zoo, tmp_path):
    hindcast("debug", zoo, "-c", "dumpheap -stat", "-o", tmp_path / "saved.txt")
    saved, read = heap_types(tmp_path / "saved.txt"), heap_types(zoo)
    assert {name: (entry["count"], entry["bytes"]) for name, entry in saved.items()} == {
        name: (entry["count"], entry["bytes"]) for name, entry in read.items()
    }


@pytest.mark.parametrize(
    "name, expected",
    [
        ("Zoo.Key", r"static variable: Zoo.Keeper.Lions\).*\._items.*\[\d+\].*Lion \.Home\.Lock"),
        ("Zoo.ChainEnd", r"Zoo.Keeper.Chain\)\n.*Link \.Next \(x499\)\n.*Link \.Load\n.*ChainEnd"),
        ("Zoo.InDictionary", r"Zoo.Keeper.ByNumber.*\._entries.*\[\d+\]\.value"),
        ("Zoo.OnStack", r"Thread \w+:\n +\w+ Zoo.Program.Hold\n"),
        ("Zoo.InThreadStatic", r"thread static variable: Zoo.Keeper.Local"),
        ("Zoo.InStructStatic", r"Zoo.Keeper.Boxed.*\.Value"),
        ("Zoo.InHandle", r"HandleTable:\n +\w+ \(strong handle\)"),
        ("Zoo.Dependent", r"Zoo.Lion.*\n.*Zoo.Dependent"),
        ("Zoo.Garbage", r"^Found 0 unique roots"),
    ],
)
def test_gcroot(zoo, name, expected):
    text = root_path(zoo, name)
    assert re.search(expected, text, re.DOTALL) and text.count("\n") < 30, text


def test_dumpobj_and_objsize(zoo):
    lion = address_of(zoo, "Zoo.Lion")
    text = sos(zoo, f"dumpobj {lion}")
    assert "Name:        Zoo.Lion\n" in text and "Size:        56(0x38) bytes" in text
    rows = [line.split() for line in text.splitlines() if " instance " in line]
    fields = {row[-1]: (row[3], row[-2]) for row in rows}
    assert list(fields) == ["Name", "Legs", "Weight", "Hungry", "Home"]
    assert fields["Legs"] == ("System.Int32", "4") and fields["Hungry"] == ("System.Boolean", "1")
    assert fields["Weight"] == ("System.Double", "190.500000")
    assert "String:      lion é " in sos(zoo, f"!do {fields['Name'][1]}")
    held = statistics(sos(zoo, f"objsize -stat {lion}"))
    assert held.items() >= {"Zoo.Lion": 1, "Zoo.Key": 1, "System.String": 1}.items()
    assert "Number of elements 25" in sos(zoo, f"dumparray {address_of(zoo, 'Zoo.Waiting[]')}")


def test_the_collector_s_tables(zoo):
    handles = sos(zoo, "gchandles")
    assert re.search(r"Strong +\w+ +24 +Zoo.InHandle\n", handles)
    assert re.search(r"Pinned +\w+ +801 +System.Byte\[\]\n", handles)
    assert re.search(r"WeakShort +\w+ +24 +Zoo.Weak\n", handles)
    assert statistics(sos(zoo, "finalizequeue"))["Zoo.Waiting"] == 25
    assert "Zoo.Waiting" not in sos(zoo, "finalizequeue -allReady")
    heaps = sos(zoo, "eeheap -gc")
    for title in ("generation 0:", "generation 2:", "Large object heap", "Pinned object heap"):
        assert title in heaps
    allocated = int(re.search(r"GC Allocated Heap Size: .*\((\d+)\)", heaps)[1])
    total = int(re.search(r"([\d,]+) bytes\n", sos(zoo, "dumpheap -stat"))[1].replace(",", ""))
    assert total <= allocated < total + 100_000


def test_stacks_and_exceptions(zoo):
    assert "Zoo.Program.Main(System.String[])" in sos(zoo, "clrstack")
    number = re.search(r"^ *(\d+) .*ApplicationException", sos(zoo, "!threads"), re.MULTILINE)[1]
    text = sos(zoo, f"~{number}s; clrstack; pe -nested")
    order = ["Thread.Sleep", "Zoo.Program.Hold(", "feeding failed", "Zoo.dll!Zoo.Program.Feed()"]
    order += ["the lion bit", "Zoo.dll!Zoo.Program.Bite()"]
    assert re.search(".*".join(map(re.escape, order)), text, re.DOTALL), text


@pytest.mark.parametrize(
    "command, message",
    [
        ("gcroot 1234", "not a valid object"),
        ("dumpobj 1238", "not a valid object"),
        ("objsize", "expected an object's address"),
        ("dumpheap -live -dead", "not both"),
        ("dumpheap -bogus", "unknown option"),
    ],
)
def test_misuse(zoo, command, message):
    assert message in hindcast("debug", zoo, "-c", command, status=1).stderr


def test_a_live_process(spawn):
    child = dotnet.start_ready(spawn, "Zoo.cs")
    assert "static variable: Zoo.Keeper.Chain" in root_path(child.pid, "Zoo.ChainEnd")
    assert "Zoo.Program.Hold(" in sos(child.pid, "clrstack -all")
    child.stdin.write("still here\n")
    child.stdin.flush()
    assert child.stdout.readline() == "still here\n"
