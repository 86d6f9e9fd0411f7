"""The one boot of the default tier: each command's main path, with hooks on lock functions."""

import pytest

from support import guest
from support.locks import START_TRACER, assert_consistent, functions, named, own_measure, program

WHATLOCK = """#!/bin/dtrace -qs
lockstat:::spin-acquire,
lockstat:::adaptive-acquire
/pid == $target/
{
    @locks[probename] = count();
}
"""
STEPS = {
    "whatlock": "ln -s hindcast /bin/dtrace; ./whatlock.d -c date",
    "system": f"""{START_TRACER}
        start --json
        export TRACER=$tracer
        contended mutex 40 >&2; in_kernel mmap 1 >/dev/null
        kill -INT $tracer; wait $tracer""",
}


@pytest.fixture(scope="module", params=["6.1", pytest.param("6.12", marks=pytest.mark.full)])
def steps(request):
    programs = [program("contended.c"), program("in_kernel.c")]
    return guest.run_steps(STEPS, request.param, programs, {"/tmp/whatlock.d": WHATLOCK})


def test_the_classic_script_runs_unchanged(steps):
    assert steps["whatlock"].status == 0, steps["whatlock"].stderr
    *_, blank, first, second = steps["whatlock"].stdout.splitlines()
    assert blank == ""
    for line, name in (first, "adaptive-acquire"), (second, "spin-acquire"):
        count = int(line.split()[1])
        assert count > 0 and line == f"  {name:<50} {count:16}"


def test_whole_system_has_user_and_kernel_locks_in_one_ranking(steps):
    report = steps["system"].json()
    assert_consistent(report)
    user = named(report, "hot_mutex")
    # The program also measures the emulator's pauses. test_locks.py holds this to 5%.
    assert 0.5 < user["wait_ns"] / own_measure(steps["system"].stderr)[1] < 1.05
    assert functions(user["holders"][0])[0] == "hold_long"
    lock = named(report, "mmap_lock")
    assert (lock["space"], lock["kind"]) == ("kernel", "rwsem")
    holder = lock["holders"][0]
    assert not holder["inferred"]
    assert "do_mprotect_pkey" in functions(holder)[:2] and "protect_large" in functions(holder)
