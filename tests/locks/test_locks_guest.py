"""`hindcast locks` in a guest: hooks on lock functions, and the whole system."""

import pytest

from support import guest
from support.locks import START_TRACER, assert_consistent, functions, named, own_measure, program

pytestmark = pytest.mark.full

COUNT_PROGRAMS = "grep -cE '_(on|before|after|hindcast)_.*bpf]' /proc/kallsyms"
SPIN_SCRIPT = "hindcast dtrace -qn 'BEGIN { trace(1); } spin-spin { n++; }'"
STEPS = {
    "inode": "hindcast locks --json -- in_kernel inode 2",
    "text": "hindcast locks -- in_kernel mmap 2",
    "spin": "hindcast locks --json -- in_kernel files 3",
    "spin holders": "hindcast locks --json --spin-holders -- in_kernel files 3",
    "beside dtrace": f"""{START_TRACER}
        start; {SPIN_SCRIPT} -c true; kill $tracer; wait $tracer
        until [ $({COUNT_PROGRAMS}) = 0 ]; do sleep 0.1; done
        {SPIN_SCRIPT} >up & until [ -s up ]; do sleep 0.1; done
        hindcast locks -- true; hindcast locks --user -- true; status=$?
        kill $!; wait; exit $status""",
    "position": "hindcast locks --json -- in_kernel position 3",
    "killed": f"""{START_TRACER}
        start; {COUNT_PROGRAMS}; kill -KILL $tracer; wait $tracer
        until [ $({COUNT_PROGRAMS}) = 0 ]; do sleep 0.1; done""",
    "no BTF": """mount -t tmpfs none /sys/kernel/btf; hindcast locks; status=$?
        umount /sys/kernel/btf; exit $status""",
    "inferred": "hindcast locks --json --no-lock-hooks -- in_kernel position 3",
    "inferred mmap": "hindcast locks --json --no-lock-hooks -- in_kernel mmap 3",
    "tasks": "hindcast locks --json --kernel --spin-holders -- in_kernel tasks 4",
    "container": "unshare -pf --mount-proc hindcast locks --json -- sh -c 'contended; true'",
    "into container": f"""{START_TRACER}
        start --json --user; unshare -pf contended >&2; kill -INT $tracer; wait $tracer""",
    "hidden names": """echo 2 >/proc/sys/kernel/kptr_restrict
        hindcast locks --json -- in_kernel mmap 1; echo 0 >/proc/sys/kernel/kptr_restrict""",
    "soak": f"""{START_TRACER}
        start --json --spin-holders
        (for kind in mmap position inode tasks files; do in_kernel $kind 15 >&2 & done; wait)
        kill -INT $tracer; wait $tracer""",
}


@pytest.fixture(scope="module", params=guest.KERNELS)
def steps(request):
    programs = [program("contended.c"), program("in_kernel.c")]
    return guest.run_steps(STEPS, request.param, programs, timeout=1200)


def test_an_inodes_rwsem(steps):
    lock = steps["inode"].json()["locks"][0]
    assert (lock["name"], lock["kind"]) == ("inode.i_rwsem", "rwsem")
    holder = functions(lock["holders"][0])
    assert "vfs_write" in holder[:2] and "write_large" in holder


def test_the_verdict_names_the_kernels_function_and_the_programs(steps):
    verdict = "kernel rwsem mmap_lock, mostly held by do_mprotect_pkey on behalf of protect_large."
    assert verdict in steps["text"].stdout


@pytest.mark.parametrize("step", ["spin", "spin holders"])
def test_a_spinlock_that_the_tracepoints_miss(steps, step):
    report = steps[step].json()
    assert_consistent(report)
    lock = report["locks"][0]
    assert (lock["name"], lock["kind"]) == ("files_struct.file_lock", "spinlock")
    assert lock["spin_ns"] == lock["wait_ns"]
    assert "_fd" in functions(lock["waiters"][0])[0]
    if step == "spin holders":
        assert "_fd" in functions(lock["holders"][0])[0] and not lock["holders"][0]["inferred"]


def test_spinlock_probes_and_kernel_tracing_exclude_each_other(steps):
    step = steps["beside dtrace"]
    assert "hindcast locks is tracing the kernel's locks" in step.stderr
    assert "hindcast dtrace is tracing spinlocks" in step.stderr
    assert step.status == 0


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


@pytest.mark.parametrize(
    "step, function", [("inferred", "read_large"), ("inferred mmap", "protect_large")]
)
def test_holder_is_inferred_without_function_hooks(steps, step, function):
    """A hold that changed hands unnoticed has no stack, and a function may have several."""
    holders = [party for party in steps[step].json()["locks"][0]["holders"] if party["frames"]]
    assert all(party["inferred"] for party in holders)
    own = sum(party["ns"] for party in holders if function in functions(party))
    assert function in functions(holders[0]) and own > sum(party["ns"] for party in holders) / 2


def test_global_rwlock_has_its_symbol(steps):
    lock = named(steps["tasks"].json(), "tasklist_lock")
    assert lock["kind"] == "rwlock" and lock["spin_ns"] == lock["wait_ns"]
    assert lock["holders"][0]["frames"] and not lock["holders"][0]["inferred"]


@pytest.mark.parametrize("step", ["container", "into container"])
def test_pid_namespaces(steps, step):
    assert functions(named(steps[step].json(), "hot_mutex")["holders"][0])[0] == "hold_long"


def test_hidden_kernel_addresses_are_explained(steps):
    report = steps["hidden names"].json()
    assert report["locks"][0]["name"] == "mmap_lock"
    assert any("kptr_restrict" in note for note in report["notes"])


def test_guest_survives_tracing_under_load(steps):
    report = steps["soak"].json()
    assert {"mutex", "rwsem"} <= {lock["kind"] for lock in report["locks"]}
