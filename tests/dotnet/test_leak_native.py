"""The verdict on a process with no managed heap, and what `why` says of growth."""

import functools

import pytest
from support import compile_program, dotnet, hindcast, hindcast_json, read_until, wait_until
from support.leaks import assert_verdict, watch, watch_all

EXPECTED = {
    "malloc": ("native-leak", "malloc"),
    "arena": ("native-leak", "malloc"),
    "large": ("native-leak", "malloc"),
    "mmap": ("native-leak", "mappings"),
    "wedged": ("native-leak", "mappings"),
    "threads": ("native-leak", "thread-stacks"),
    "unjoined": ("native-leak", "thread-stacks"),
    "sockets": ("handle-leak", "descriptors"),
    "files": ("handle-leak", "descriptors"),
    "cache": ("no-leak", None),
    "batches": ("no-leak", None),
    "steady": ("no-leak", "steady"),
    "ring": ("inconclusive", "filling"),
}


@pytest.fixture(scope="module")
def reports(module_spawn):
    program = compile_program("grows.c")
    starts = {how: functools.partial(module_spawn, program, how) for how in EXPECTED}
    return watch_all(starts, "--duration", 8)


@pytest.mark.parametrize("how", EXPECTED)
def test_the_kind_is_named(reports, how):
    verdict, code = EXPECTED[how]
    assert_verdict(reports[how], verdict)
    assert code in (None, reports[how]["reason_codes"][0])
    assert reports[how]["conditions"]["paused_ns"] == 0


def test_descriptors_are_named(reports):
    assert "are sockets" in reports["sockets"]["reason"]
    assert "/dev/null" in reports["files"]["reason"]


def test_a_short_window_is_inconclusive(spawn):
    report = watch(lambda: spawn(compile_program("grows.c"), "malloc"), "--duration", 0.5)
    assert_verdict(report, "inconclusive")


def test_why_mentions_growth(spawn):
    native, steady = (spawn(compile_program("grows.c"), how) for how in ("malloc", "steady"))
    read_until(steady, "ready")
    assert "Memory" not in hindcast("why", steady.pid).stdout
    wait_until(lambda: f"hindcast leak {native.pid}" in hindcast("why", native.pid).stdout, "it")
    managed = dotnet.start_ready(spawn, "Leaks.cs", "static")
    memory = wait_until(lambda: hindcast_json("why", managed.pid).get("memory"), "growth")
    assert memory["growing"] == "reachable" and memory["to"] > memory["from"]
