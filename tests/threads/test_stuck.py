"""Every scenario of stuck.c in every kind of evidence, and the commands' own flags."""

import functools
import json
import signal
from pathlib import Path

import pytest
from support import BUILD, ROOT, compile_program, hindcast, hindcast_json, require
from support.stuck import start_stuck
from support.targets import (
    allow_cores,
    core_in,
    finding_kinds,
    gcore,
    only_child,
    require_launcher,
    wait_for_states,
)

# The finding, the actors that it names, and a function that the text must show.
EXPECTED = {
    "deadlock": ("deadlock", ["transfer", "auditor"], "append_audit"),
    "cycle3": ("deadlock", ["request", "reloader", "flusher"], "stop_flusher"),
    "convoy": ("convoy", ["holder", "client"], "slow_backend_call"),
    "orphan": ("orphaned-lock", ["waiter"], "read_ledger"),
    "spin": ("spin", ["spinner"], "poll_flag_forever"),
    "readers": (None, [], "write_config"),
    "idle": (None, [], "pool_wait_for_job"),
}


def check(target, scenario, actors, live=True):
    kind, names, function = EXPECTED[scenario]
    expected = [(kind, sorted(tid for name in names for tid in actors[name]))]
    if not kind or (kind == "spin" and not live):
        expected = []
    findings = hindcast_json("why", target)["findings"]
    assert [(f["kind"], sorted(f["threads"])) for f in findings if f["kind"] != "crash"] == expected
    text = hindcast("why", target).stdout
    assert function in text
    assert len(text.splitlines()) <= 60


@pytest.mark.parametrize("scenario", EXPECTED)
def test_scenario(spawn, tmp_path, monkeypatch, scenario):
    spawn_here = functools.partial(spawn, cwd=tmp_path, preexec_fn=allow_cores)
    process, actors = start_stuck(spawn_here, scenario)
    check(process.pid, scenario, actors)
    monkeypatch.setenv("HINDCAST_DEBUG_DIRS", "")
    check(process.pid, scenario, actors)
    hindcast("dump", process.pid, "-o", tmp_path / "ours")
    # Our dump keeps a CPU sample, which shows the spin unless the machine starved the thread.
    sampled = "spin" in finding_kinds(tmp_path / "ours")
    check(tmp_path / "ours", scenario, actors, live=sampled)
    check(gcore(process.pid, tmp_path / "gdb"), scenario, actors, live=False)
    process.send_signal(signal.SIGABRT)
    process.wait()
    check(core_in(tmp_path), scenario, actors, live=False)


@pytest.mark.full
def test_ten_thousand_threads(spawn):
    process, actors = start_stuck(spawn, "cycle3", 10000)
    check(process.pid, "cycle3", actors)


def test_lock_words_hold_inner_ids(spawn):
    launcher = require_launcher("unshare", "--pid", "--fork", "--mount-proc")
    process, _ = start_stuck(spawn, "cycle3", launcher=launcher)
    report = hindcast_json("why", only_child(process))
    names = {thread["id"]: thread["name"] for thread in report["threads"]}
    (finding,) = report["findings"]
    assert {names[tid] for tid in finding["threads"]} == set(EXPECTED["cycle3"][1])


def test_aarch64_core(spawn, tmp_path):
    binary = compile_program("stuck.c", "-static", compiler="aarch64-linux-gnu-gcc")
    spawn_here = functools.partial(spawn, cwd=tmp_path, preexec_fn=allow_cores)
    process, actors = start_stuck(spawn_here, "cycle3", 2, binary, [require("qemu-aarch64")])
    (Path(f"/proc/{process.pid}") / "coredump_filter").write_text("0")  # of QEMU's own core
    wait_for_states(process.pid, "S")
    process.send_signal(signal.SIGABRT)
    process.wait()
    report = hindcast_json("why", core_in(tmp_path, "qemu_*"), "--symbols", binary.parent)
    cycle = [tid for name in EXPECTED["cycle3"][1] for tid in actors[name]]
    (deadlock,) = [finding for finding in report["findings"] if finding["kind"] == "deadlock"]
    assert sorted(deadlock["threads"]) == sorted(cycle)


def test_flags(spawn, tmp_path):
    process, _ = start_stuck(spawn, "deadlock")
    report = tmp_path / "report"
    hindcast("threads", process.pid, "--json", "-o", report, "--fail-on-finding", status=3)
    assert len(json.loads(report.read_text())["threads"]) == 11
    assert "pool-7" not in hindcast("threads", process.pid).stdout
    assert "pool-7" in hindcast("threads", process.pid, "--all").stdout
    assert "missing" in hindcast("why", process.pid, "--rules", "missing", status=1).stderr
    hindcast("why", status=2)


def test_long_chain_and_many_stacks_fit_one_screen():
    count = 5000
    listing = "Full thread dump OpenJDK 64-Bit Server VM:\n" + "".join(
        f'\n"t{i}" #{i + 1} prio=5 tid=0x{i + 1:x} nid={i + 1} waiting for monitor entry\n'
        "   java.lang.Thread.State: BLOCKED (on object monitor)\n"
        f"\tat app.Step{i}.run(Step.java:1)\n"
        f"\t- waiting to lock <0x{i + 2 if i + 1 < count else count - 2:016x}> (a app.Lock)\n"
        f"\t- locked <0x{i + 1:016x}> (a app.Lock)\n"
        for i in range(count)
    )
    (finding,) = hindcast_json("why", "-", input=listing)["findings"]
    assert (len(finding["threads"]), len(finding["behind"])) == (3, count - 3)
    assert len(hindcast("why", "-", input=listing).stdout.splitlines()) <= 60


def clr_findings(*stacks):
    listing = "".join(
        f"\n   {i}  Id: 10.{i + 32:x} Suspend: 1 Teb: 7ffdb000 Unfrozen\nChildEBP RetAddr\n"
        + "".join(f"0150f4b0 71e7eb63 {name}+0x15\n" for name in stack)
        for i, stack in enumerate(stacks)
    )
    return [finding["kind"] for finding in hindcast_json("why", "-", input=listing)["findings"]]


WAIT = ["ntdll!ZwWaitForSingleObject", "kernel32!WaitForSingleObject"]


def test_blocked_finalizer():
    stack = [*WAIT, "app!Close", "clr!FinalizerThread::FinalizerThreadStart"]
    assert clr_findings(stack) == ["blocked-finalizer"]


def test_pool_is_starved_only_without_an_idle_worker():
    start = "clr!ThreadpoolMgr::WorkerThreadStart"
    busy = [[*WAIT, "app!Query", start]] * 4
    assert clr_findings(*busy) == ["pool-starvation"]
    assert clr_findings(*busy, [*WAIT, start]) == []


def test_stalled_gc():
    waiter = [*WAIT, "clr!SVR::GCHeap::WaitUntilGCComplete", "app!Work"]
    suspender = [*WAIT, "clr!ThreadSuspend::SuspendRuntime", "clr!ThreadSuspend::SuspendEE"]
    assert clr_findings(waiter, waiter, suspender) == ["stalled-gc"]
    assert clr_findings(waiter, waiter) == []


def test_demo(spawn):
    output = spawn("bash", ROOT / "examples" / "demo-hang.sh", BUILD).communicate()[0]
    assert "DEADLOCK" in output and "savings+0x8" in output
