"""Helpers for the tests of `hindcast locks`."""

import re

from support import compile_program

# For a guest's script: starts a tracer in the background, and waits until it is attached.
START_TRACER = """start() { rm -f said; hindcast locks "$@" 2>said & tracer=$!
    until grep -qs . said; do sleep 0.1; done; cat said >&2; }
"""


def program(name, *flags):
    return compile_program(f"locks/{name}", *flags)


def functions(party):
    return [frame["function"] for frame in party["frames"]]


def named(report, name):
    return next(lock for lock in report["locks"] if lock["name"] == name)


def own_measure(output):
    """What a test program says of its hot lock: address, time waited and time held."""
    address, waited, held = re.search(r"^measure (\S+) (\d+) (\d+)$", output, re.M).groups()
    return address, int(waited), int(held)


def assert_consistent(report):
    waits = [lock["wait_ns"] for lock in report["locks"]]
    assert waits == sorted(waits, reverse=True)
    for lock in report["locks"]:
        assert lock["spin_ns"] + lock["block_ns"] == lock["wait_ns"]
        assert sum(bucket["count"] for bucket in lock["histogram"]) == lock["contentions"]
        assert lock["max_wait_ns"] <= lock["wait_ns"]
        for parties in (lock["waiters"], lock["holders"]):
            times = [party["ns"] for party in parties]
            assert times == sorted(times, reverse=True)
