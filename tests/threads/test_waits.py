"""Each kind of lock and crash, and what must not be taken for one, without libc's symbols."""

import platform
import subprocess

import pytest
from support import compile_program, hindcast, hindcast_json, read_until, wait_until
from support.targets import allow_cores, core_in, wait_for_states


@pytest.fixture(autouse=True)
def hide_libc_symbols(monkeypatch):
    monkeypatch.setenv("HINDCAST_DEBUG_DIRS", "")


def start(spawn, scenario):
    process = spawn(compile_program("waits.c"), scenario)
    read_until(process, "ready")
    return process.pid


def diagnose(spawn, scenario):
    pid = start(spawn, scenario)
    wait_for_states(pid, "S")
    report = hindcast_json("why", pid)
    return report, {thread["name"]: thread for thread in report["threads"]}


def kinds(entries):
    return [entry["kind"] for entry in entries]


@pytest.mark.parametrize("kind", "normal recursive errorcheck robust inherit shared".split())
def test_mutexes_in_opposite_order(spawn, kind):
    report, threads = diagnose(spawn, kind)
    assert kinds(report["findings"]) == ["deadlock"]
    assert threads["a"]["waits_for"]["owner"] == threads["b"]["id"]
    assert threads["b"]["waits_for"]["owner"] == threads["a"]["id"]
    assert threads["b"]["waits_for"]["name"] == "pair+0x8"


@pytest.mark.parametrize(
    "scenario, kind",
    [
        ("read-write", "rwlock-read"),
        ("write-write", "rwlock-write"),
        ("stream", "mutex"),
        ("relock", "mutex"),
    ],
)
def test_holder_joins_the_waiter(spawn, scenario, kind):
    pid = start(spawn, scenario)
    (finding,) = wait_until(lambda: hindcast_json("why", pid)["findings"], "the deadlock", 10)
    waits = [t["waits_for"] for t in hindcast_json("why", pid)["threads"] if t["waits_for"]]
    assert finding["kind"] == "deadlock"
    assert sorted(kinds(waits)) == ["join", kind]


def test_thread_waits_for_itself(spawn):
    report, threads = diagnose(spawn, "self")
    assert [f["threads"] for f in report["findings"]] == [[threads["a"]["id"]]]


def test_the_only_thread_waits_for_its_own_read_lock(spawn):
    report, _ = diagnose(spawn, "upgrade")
    (finding,) = report["findings"]
    assert finding["kind"] == "deadlock"
    assert "to write rwlock table" in finding["summary"]


def test_timed_cycle_is_no_deadlock_also_after_an_earlier_stop(spawn):
    pid = start(spawn, "timed")
    for _ in range(2):
        wait_for_states(pid, "S")
        report = hindcast_json("why", pid)
        assert (report["findings"], kinds(report["observations"])) == ([], ["timed-cycle"])


def test_owner_in_another_process_has_not_exited(spawn):
    report, _ = diagnose(spawn, "other-process")
    assert (report["findings"], kinds(report["observations"])) == ([], ["absent-owner"])


def test_other_futexes_give_no_edge(spawn):
    report, threads = diagnose(spawn, "decoys")
    assert report["findings"] == []
    assert [thread["waits_for"] for thread in threads.values()] == [None] * 5


@pytest.mark.parametrize("scenario", ["contended", "working"])
def test_busy_healthy_program(spawn, scenario):
    pid = start(spawn, scenario)
    for _ in range(3):
        hindcast("why", pid, "--fail-on-finding")


def test_a_computation_is_no_spin(spawn, tmp_path):
    pid = start(spawn, "computing")
    report = hindcast_json("why", pid)
    assert (report["findings"], kinds(report["observations"])) == ([], ["computing"])
    hindcast("dump", pid, "-o", tmp_path / "core")
    hindcast("why", tmp_path / "core", "--fail-on-finding")


def test_a_spin_may_count_its_attempts(spawn):
    pid = start(spawn, "retrying")
    (finding,) = wait_until(lambda: hindcast_json("why", pid)["findings"], "the spin")
    assert finding["kind"] == "spin"
    assert "count_attempts" in finding["summary"]


@pytest.mark.parametrize(
    "scenario, words",
    [
        ("null", ["SIGSEGV", "0x8", "main (waits.c:", "null pointer"]),
        ("assert", ["SIGABRT", "main (waits.c:", "assertion"]),
        ("handled", ["SIGABRT", "main (waits.c:", "assertion"]),
        ("overflow", ["SIGSEGV", "descend (waits.c:", "stack overflow"]),
    ],
)
def test_crash(tmp_path, scenario, words):
    subprocess.run([compile_program("waits.c"), scenario], cwd=tmp_path, preexec_fn=allow_cores)
    core = core_in(tmp_path)
    (finding,) = hindcast_json("why", core)["findings"]
    assert finding["kind"] == "crash"
    assert [word for word in words if word not in finding["summary"]] == []
    assert len(hindcast("why", core).stdout.splitlines()) <= 30


@pytest.mark.skipif(platform.machine() != "x86_64", reason="recording needs x86-64")
@pytest.mark.parametrize(
    "scenario, key, words",
    [("overflow", "findings", "stack overflow"), ("exit", "observations", "with status 3.")],
)
def test_end_of_a_recording(tmp_path, scenario, key, words):
    program, trace = compile_program("waits.c"), tmp_path / "trace"
    hindcast("record", "-o", trace, "--", program, scenario, status=None, cwd=tmp_path)
    (entry,) = hindcast_json("threads", trace)[key]
    assert words in entry["summary"]
