"""`hindcast locks` in a guest: hooks on lock functions, and the whole system."""

import pytest

from support import guest
from support.locks import assert_consistent, functions, own_measure, program

# Starts a tracer in the background, and waits until it is attached.
START = """
start() { hindcast locks "$@" 2>said & tracer=$!; until grep -qs . said; do sleep 0.1; done; }
"""
COUNT_PROGRAMS = "grep -c '_on_.*bpf]' /proc/kallsyms"
STEPS = {
    "system": f"""{START}
        start --json
        contended mutex 60 >&2; in_kernel mmap 2 >/dev/null; in_kernel inode 2 >/dev/null
        kill -INT $tracer; wait $tracer""",
    "position": "hindcast locks --json -- in_kernel position 3",
    "killed": f"""{START}
        rm said; start; {COUNT_PROGRAMS}; kill -KILL $tracer; wait $tracer
        until [ $({COUNT_PROGRAMS}) = 0 ]; do sleep 0.1; done""",
    "no BTF": """mount -t tmpfs none /sys/kernel/btf; hindcast locks; status=$?
        umount /sys/kernel/btf; exit $status""",
}
SLOW_STEPS = {
    "inferred": "hindcast locks --json --no-lock-hooks -- in_kernel position 3",
    "inferred mmap": "hindcast locks --json --no-lock-hooks -- in_kernel mmap 3",
    "tasks": "hindcast locks --json --kernel -- in_kernel tasks 4",
    "container": "unshare -pf --mount-proc hindcast locks --json -- sh -c 'contended; true'",
    "into container": f"""{START}
        rm said; start --json --user; unshare -pf contended >&2; kill -INT $tracer; wait $tracer""",
    "hidden names": """echo 2 >/proc/sys/kernel/kptr_restrict
        hindcast locks --json -- in_kernel mmap 1; echo 0 >/proc/sys/kernel/kptr_restrict""",
    "soak": """for kind in mmap position inode tasks files; do in_kernel $kind 20 >/dev/null & done
        hindcast locks --json --duration 15; wait""",
}


def boot(steps, kernel):
    programs = [program("contended.c"), program("in_kernel.c")]
    return guest.run_steps(steps, kernel=kernel, programs=programs)


@pytest.fixture(scope="module", params=["6.1", pytest.param("6.12", marks=pytest.mark.full)])
def steps(request):
    return boot(STEPS, request.param)


@pytest.fixture(scope="module", params=guest.KERNELS)
def slow_steps(request):
    return boot(SLOW_STEPS, request.param)


def named(report, name):
    return next(lock for lock in report["locks"] if lock["name"] == name)


def test_whole_system_has_user_and_kernel_locks_in_one_ranking(steps):
    report = steps["system"].json()
    assert_consistent(report)
    user = named(report, "hot_mutex")
    assert user["wait_ns"] == pytest.approx(own_measure(steps["system"].stderr)[1], rel=0.05)
    assert functions(user["holders"][0])[0] == "hold_long"
    for name, in_kernel, in_program in [
        ("mmap_lock", "do_mprotect_pkey", "protect_large"),
        ("inode.i_rwsem", "vfs_write", "write_large"),
    ]:
        lock = named(report, name)
        assert (lock["space"], lock["kind"]) == ("kernel", "rwsem")
        holder = lock["holders"][0]
        assert not holder["inferred"]
        assert in_kernel in functions(holder)[:2] and in_program in functions(holder)


def test_kernel_mutex_against_the_programs_own_measure(steps):
    lock = steps["position"].json()["locks"][0]
    assert (lock["name"], lock["kind"]) == ("file.f_pos_lock", "mutex")
    assert "read_large" in functions(lock["holders"][0])
    assert "ksys_read" in functions(lock["holders"][0])[:2]
    seeks = sum(party["ns"] for party in lock["waiters"] if "seek_briefly" in functions(party))
    assert seeks == pytest.approx(own_measure(steps["position"].stderr)[1], rel=0.05)
    assert lock["spin_ns"] > 0 and lock["block_ns"] > 0


def test_a_killed_tracer_leaves_nothing_attached(steps):
    assert int(steps["killed"].stdout) > 0
    assert steps["killed"].status == 0


def test_without_btf(steps):
    assert steps["no BTF"].status == 1
    assert "CONFIG_DEBUG_INFO_BTF" in steps["no BTF"].stderr


@pytest.mark.full
@pytest.mark.parametrize(
    "step, function", [("inferred", "read_large"), ("inferred mmap", "protect_large")]
)
def test_holder_is_inferred_without_function_hooks(slow_steps, step, function):
    holder = slow_steps[step].json()["locks"][0]["holders"][0]
    assert holder["inferred"] and function in functions(holder)


@pytest.mark.full
def test_global_rwlock_has_its_symbol(slow_steps):
    lock = named(slow_steps["tasks"].json(), "tasklist_lock")
    assert lock["kind"] == "rwlock" and lock["spin_ns"] == lock["wait_ns"]


@pytest.mark.full
@pytest.mark.parametrize("step", ["container", "into container"])
def test_pid_namespaces(slow_steps, step):
    assert functions(named(slow_steps[step].json(), "hot_mutex")["holders"][0])[0] == "hold_long"


@pytest.mark.full
def test_hidden_kernel_addresses_are_explained(slow_steps):
    report = slow_steps["hidden names"].json()
    assert report["locks"][0]["name"] == "mmap_lock"
    assert any("kptr_restrict" in note for note in report["notes"])


@pytest.mark.full
def test_guest_survives_tracing_under_load(slow_steps):
    report = slow_steps["soak"].json()
    assert {"mutex", "rwsem"} <= {lock["kind"] for lock in report["locks"]}
