"""The flags of the .NET commands that the tests of their main jobs do not need."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import counter_logs, dotnet, hindcast, hindcast_json, observed, stored


def test_generations_and_top():
    def rows(*flags):
        return hindcast("heap", stored.SNAPSHOT, *flags).stdout

    assert "Books.Entry\n" in rows() and "Books.Entry\n" not in rows("--top", 1)
    assert re.search(r"objects +size +gen0 ", rows("--generations"))
    assert not re.search(r"objects +size +gen0 ", rows())


def test_the_bytes_of_duplicate_strings_cover_those_listed(spawn):
    report = hindcast_json("heap", dotnet.start_ready(spawn, "Zoo.cs").pid, "--strings")
    strings = next(entry for entry in report["types"] if entry["name"] == "System.String")
    assert report["duplicate_strings"] and 0 < report["duplicate_string_bytes"] < strings["bytes"]


def test_process_chooses_the_instance_of_a_log(tmp_path):
    log = counter_logs.write(tmp_path / "log.csv", "perfmon", "managed")
    assert hindcast_json("leak", log, "--process", "W3WP") == hindcast_json("leak", log)
    assert "name one of w3wp" in hindcast("leak", log, "--process", "other", status=1).stderr


@pytest.mark.full
def test_diff_counts_garbage_only_when_asked(spawn, tmp_path):
    def growth(*flags):
        types = hindcast_json("heap", "diff", before, after, *flags)["types"]
        return sum(entry["count_growth"] for entry in types if entry["name"] == "Observed.Scrap")

    child = observed.start(spawn)
    before = dotnet.dump(child, tmp_path / "before.core")
    observed.tell(child, "scrap 1000")
    after = dotnet.dump(child, tmp_path / "after.core")
    assert growth() <= 1 and growth("--garbage") == 1000


@pytest.mark.full
def test_snapshot_and_leak_through_eventpipe(spawn, tmp_path):
    child = dotnet.start_ready(spawn, "Ledger.cs")
    hindcast("snapshot", child.pid, "--eventpipe", "-o", tmp_path / "heap.gcdump")
    assert dotnet.heap_types(tmp_path / "heap.gcdump")["Books.Entry"]["count"] == 250
    assert hindcast_json("leak", child.pid, "--eventpipe", "--duration", 1)["suspects"] == []


@pytest.mark.full
def test_gctrace_saves_over_a_file_and_lists_every_collection(spawn, tmp_path):
    child, saved = observed.start(spawn), tmp_path / "app.trace"
    saved.write_text("old")
    hindcast("gctrace", child.pid, "--save", saved, status=1)
    flags = ["--save", saved, "--force", "--duration", 600]
    tracer = observed.watch(spawn, "gctrace", child, *flags, stderr=subprocess.PIPE)
    assert "tracing" in tracer.stderr.readline()
    observed.tell(child, "collect 8")
    tracer.send_signal(signal.SIGINT)
    assert tracer.communicate()[0].count("induced\n") == 5
    assert hindcast("gctrace", saved, "--all").stdout.count("induced\n") == 8


@pytest.mark.full
def test_each_command_finds_the_runtime_by_sysroot_and_dac(spawn, tmp_path):
    child = dotnet.start_ready(spawn, "Ledger.cs")
    core = dotnet.dump(child, tmp_path / "core")
    mapped = re.findall(r" (/\S+)$", Path(f"/proc/{child.pid}/maps").read_text(), re.M)
    files = set(map(Path, mapped))
    runtime, root = dotnet.runtime().core, tmp_path / "root"
    for path in files:
        (root / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path.relative_to("/"))
    for words, sign in [
        (["why", core, "--all"], "Books.Ledger.Main"),
        (["threads", core, "--all"], "Books.Ledger.Main"),
        (["debug", core, "-c", "dumpheap -stat"], "System.String"),
        (["query", core, "@$curthread.Stack.Frames"], "Books.Ledger.Main"),
        (["leak", core, core, core], "leak"),
        (["snapshot", core, "--force", "-o", tmp_path / "heap.gcdump"], ""),
    ]:
        without = hindcast(*words, "--sysroot", root, status=None)
        assert "--dac" in without.stdout + without.stderr, words
        found = hindcast(*words, "--sysroot", root, "--dac", runtime / "libmscordaccore.so")
        assert sign in found.stdout and "--dac" not in found.stdout + found.stderr, words
    assert "System.String" in dotnet.heap_types(tmp_path / "heap.gcdump")
