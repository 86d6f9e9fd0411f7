"""`hindcast locks` on this machine: only tracepoints, and only on processes that a test started."""

import functools
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import HINDCAST, compile_program, hindcast, hindcast_json, read_until, require
from support.locks import assert_consistent, functions, own_measure, program

TRACEPOINTS_ONLY = ["--no-lock-hooks", "--no-kernel-reads"]


@functools.cache
def tracing_check():
    return next(c for c in hindcast_json("doctor")["checks"] if c["name"] == "lock-tracing")


@pytest.fixture
def contended():
    if tracing_check()["status"] == "unavailable":
        assert "refused the BPF programs" not in tracing_check()["detail"]
        pytest.skip(tracing_check()["detail"])
    return program("contended.c")


def locks(*words, **options):
    return hindcast("locks", "--user", *words, **options)


def trace(*command, flags=()):
    result = locks("--json", *flags, "--", *command)
    return json.loads(result.stdout), result.stderr


def attach(spawn, target, *flags):
    command = [HINDCAST, "locks", "--user", "-p", target.pid, *flags]
    tracer = spawn(*command, stderr=subprocess.PIPE)
    assert "tracing locks" in tracer.stderr.readline()
    return tracer


def gated(spawn, *command):
    target = spawn(*command, "gated")
    read_until(target, "ready")
    return target


def step(target):
    target.stdin.write("\n")
    target.stdin.flush()


@pytest.mark.parametrize(
    "case, name, kind, access",
    [
        ("mutex", "hot_mutex", "mutex", None),
        ("timed", "hot_mutex", "mutex", None),
        ("recursive", "hot_mutex", "mutex", None),
        ("robust", "hot_mutex", "mutex", None),
        ("inherits", "hot_mutex", "mutex", None),
        ("alloca", "hot_mutex", "mutex", None),
        ("field", "table+0x40", "mutex", None),
        ("heap", None, "mutex", None),
        ("shared", None, "mutex", None),
        ("writer", "hot_rwlock", "rwlock", "read"),
        ("reader", "hot_rwlock", "rwlock", "write"),
        ("timed-rwlock", "hot_rwlock", "rwlock", "write"),
    ],
)
def test_hot_lock_and_its_holder_come_first(contended, case, name, kind, access):
    report, output = trace(contended, case)
    address, waited, _ = own_measure(output)
    assert_consistent(report)
    lock = report["locks"][0]
    assert [lock[key] for key in ("name", "address", "space")] == [name, address, "user"]
    assert lock["kind"] == kind
    assert lock["wait_ns"] == pytest.approx(waited, rel=0.05)
    assert functions(lock["holders"][0])[:2] == ["hold_long", "main"]
    waiter = lock["waiters"][0]
    assert functions(waiter)[:2] == ["take", "want_briefly"]
    assert ("want_from_alloca" in functions(waiter)) == (case == "alloca")
    assert waiter["access"] == access
    assert report["lost"] == 0


@pytest.mark.parametrize("case", ["timed", "inherits", "writer", "reader"])
def test_attaching_sees_what_launching_does(contended, spawn, case):
    target = gated(spawn, contended, case, 60)
    tracer = attach(spawn, target, "--json")
    address, waited, _ = own_measure(target.communicate("\n\n")[0])
    lock = json.loads(tracer.communicate()[0])["locks"][0]
    assert (lock["address"], functions(lock["holders"][0])[0]) == (address, "hold_long")
    assert lock["wait_ns"] == pytest.approx(waited, rel=0.05)


@pytest.mark.full
def test_an_unlock_that_makes_two_wake_calls_is_one_hold(contended):
    report, _ = trace(contended, "prefers-writers")
    lock = report["locks"][0]
    assert {waiter["access"] for waiter in lock["waiters"]} == {"read", "write"}
    assert functions(lock["holders"][0])[0] == "hold_long"
    assert lock["hold_ns"] <= report["duration_ns"]


def test_idle_waits_and_uncontended_locks_are_no_contention(contended):
    report, _ = trace(contended, "idle", 20)
    assert report["locks"] == []
    assert "no contention was seen" in locks("--", contended, "idle", 5).stdout


@pytest.mark.parametrize("flags", [["-static"], ["-static", "-s"], ["-s"], ["-O0", "-no-pie"]])
def test_other_builds(contended, flags):
    report, output = trace(program("contended.c", *flags), "mutex", 40)
    lock = report["locks"][0]
    assert lock["address"] == own_measure(output)[0]
    assert lock["name"] == (None if "-s" in flags else "hot_mutex")
    assert len(lock["waiters"][0]["frames"]) >= 4
    if "-s" not in flags:
        assert functions(lock["holders"][0]).index("hold_long") <= 1


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_cplusplus_wrappers_are_left_out(contended, level):
    lock = trace(program("standard.cc", level))[0]["locks"][0]
    assert lock["name"] == "shop::stock_lock"
    assert functions(lock["holders"][0])[0] == "shop::recount"
    assert functions(lock["waiters"][0])[0] == "shop::sell"


def test_follows_a_program_into_its_children(contended):
    report, _ = trace("sh", "-c", f"{contended} mutex 40; true")
    assert report["locks"][0]["name"] == "hot_mutex"
    assert report["locks"][0]["process"] == "contended"


def test_attaches_and_keeps_names_after_the_file_and_process_are_gone(contended, spawn, tmp_path):
    copy = shutil.copy(contended, tmp_path)
    target = gated(spawn, copy, "mutex", 50)
    bystander = spawn(contended, "writer", 100000)
    tracer = attach(spawn, target, "--json")
    os.unlink(copy)
    output = target.communicate("\n\n")[0]
    report = json.loads(tracer.communicate()[0])
    assert bystander.poll() is None
    assert {lock["pid"] for lock in report["locks"]} == {target.pid}
    assert report["locks"][0]["wait_ns"] == pytest.approx(own_measure(output)[1], rel=0.05)
    assert functions(report["locks"][0]["holders"][0])[0] == "hold_long"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_prints_the_report_with_waits_that_go_on(contended, spawn, ending):
    target = gated(spawn, contended, "stuck", 50)
    tracer = attach(spawn, target, "--lock", "hot_mutex")
    step(target)
    read_until(target, "done")
    tracer.send_signal(ending)
    assert "3 threads still waiting at the end" in tracer.communicate()[0]
    assert tracer.returncode == 0
    assert target.poll() is None


@pytest.mark.parametrize(
    "case, holder",
    [
        ("exits", []),
        ("stays", []),
        ("elsewhere", []),
        # A waiter that starts late has little of its time-out left to wait.
        pytest.param("gives-up-reading", [], marks=pytest.mark.full),
        pytest.param("gives-up", ["outlast_waiter"], marks=pytest.mark.full),
    ],
)
def test_a_brief_holder_is_not_blamed_for_a_long_hold(contended, spawn, case, holder):
    target = gated(spawn, program("misleading.c"), case)
    tracer = attach(spawn, target, "--json")
    step(target)
    if case == "stays":
        read_until(target, "done")
        tracer.terminate()
    lock = json.loads(tracer.communicate()[0])["locks"][0]
    holders = [[name for name in functions(p) if name != "release"][:1] for p in lock["holders"]]
    assert holders[0] == holder and ["hold_briefly"] in holders


@pytest.mark.full
def test_a_library_in_the_place_of_another_has_its_own_names(contended, spawn):
    names = {"first": "first_mutex", "second": "second_mutex+0x28"}
    plugins = [
        program("misleading.c", "-shared", "-fPIC", f"-DPLUGIN={name}", f"-DPADDING={padding}")
        for padding, name in enumerate(names)
    ]
    target = gated(spawn, program("misleading.c"), "plugins", *plugins)
    tracer = attach(spawn, target, "--json", "--interval", 0.05)
    seen = {}
    for count in 1, 2:
        step(target)
        while len(seen) < count:  # a hold whose wait ends in the next interval is not shown
            print(end="+", file=target.stdin, flush=True)
            for lock in json.loads(tracer.stdout.readline())["locks"]:
                for stack in filter(None, map(functions, lock["holders"])):
                    if stack[0] != "release":  # as the waiter does
                        seen.setdefault(lock["address"], (lock["name"], stack[0]))
    assert list(seen.values()) == [(lock, f"{name}_holds") for name, lock in names.items()]


def test_intervals_add_up(contended, spawn):
    target = gated(spawn, contended, "mutex", 100)
    tracer = attach(spawn, target, "--json", "--interval", 0.1, "--lock", "hot_*")
    step(target)
    reports = [json.loads(tracer.stdout.readline())]
    waited = own_measure(target.communicate("\n")[0])[1]
    reports += map(json.loads, tracer.stdout)
    assert len(reports) > 1
    assert sum(report["wait_ns"] for report in reports) == pytest.approx(waited, rel=0.05)


def test_a_wait_that_goes_on_shows_in_every_interval(contended, spawn):
    target = gated(spawn, contended, "stuck", 1)
    tracer = attach(spawn, target, "--json", "--interval", 0.2, "--lock", "hot_mutex")
    step(target)
    reports = (json.loads(line) for line in tracer.stdout)
    next(r for r in reports if r["locks"] and r["locks"][0]["still_waiting"] == 3)
    for report in next(reports), next(reports):
        assert report["locks"][0]["still_waiting"] == 3
        assert report["wait_ns"] == pytest.approx(3 * report["duration_ns"], rel=0.01)


def test_every_wait_is_in_the_report_or_counted_as_lost(contended, spawn):
    target = spawn(program("many.c"), 10000)
    read_until(target, "ready")
    tracer = attach(spawn, target, "--json")
    tracer.send_signal(signal.SIGSTOP)  # so that nothing empties the kernel's tables
    os.waitpid(tracer.pid, os.WUNTRACED)
    step(target)
    read_until(target, "done")
    tracer.send_signal(signal.SIGCONT)
    step(target)
    report = json.loads(tracer.communicate()[0])
    assert report["lost"] > 0 and report["lost"] + report["lock_count"] == 10000


def test_filters(contended):
    report, _ = trace(contended, "field", 30, flags=["--lock", "table", "--min-wait", "3ms"])
    (lock,) = report["locks"]
    assert lock["wait_ns"] >= lock["contentions"] * 3_000_000 > 0
    assert trace(contended, "mutex", 5, flags=["--min-wait", "100s"])[0]["locks"] == []
    assert trace(contended, "mutex", 5, flags=["--lock", "0x10"])[0]["locks"] == []
    assert len(trace(contended, "mutex", 30, flags=["--top", "1"])[0]["locks"]) == 1


def test_text_with_hold_times(contended):
    text = locks("--holds", "--", contended).stdout
    assert "user mutex hot_mutex, mostly held by hold_long." in text
    assert "Hold times" in text and "Lost: 0 events" in text


@pytest.mark.parametrize(
    "flags, tail", [([], "want_briefly;take"), (["--holds"], "main;hold_long")]
)
def test_folded_stacks(contended, flags, tail):
    lines = locks("--folded", *flags, "--", contended, "mutex", 30).stdout.splitlines()
    assert all(re.fullmatch(r"[^;]+(;[^;]+)+ \d+", line) for line in lines)
    assert f";{tail};[mutex hot_mutex] " in lines[0]


@pytest.mark.full
def test_names_stay_text(contended, tmp_path):
    names = {"hot_mutex": "a", "want_briefly": "f"}
    renames = [f"--redefine-sym={old}={new};\x1b[2J\nFORGED" for old, new in names.items()]
    named = tmp_path / "b\x1b[2J\nFORGED"
    subprocess.run(["objcopy", "-g", *renames, contended, named], check=True)
    text, folded = (locks(flag, "--", named, "mutex", 30).stdout for flag in ("--all", "--folded"))
    assert "\x1b" not in text + folded and "\nFORGED" not in text + folded
    assert r"a;\x1b[2J\x0aFORGED" in text
    assert r";f \x1b[2J\x0aFORGED;[mutex a \x1b[2J\x0aFORGED] " in folded


def test_a_kernel_mutex_from_the_tracepoints(contended):
    command = [compile_program("lockstat_load.c"), "terminal"]
    result = hindcast("locks", *TRACEPOINTS_ONLY, "--json", "--", *command)
    report = json.loads(result.stdout)
    assert_consistent(report)
    if any("contention tracepoints" in note for note in report["notes"]):
        pytest.skip(report["notes"][0])
    mutexes = [lock for lock in report["locks"] if lock["kind"] == "mutex"]
    (lock,) = (lock for lock in mutexes if functions(lock["waiters"][0])[:1] == ["n_tty_read"])
    assert lock["space"] == "kernel" and lock["wait_ns"] >= 300e6


@pytest.mark.full
def test_kernel_tracepoints_beside_user_locks(contended):
    result = hindcast("locks", *TRACEPOINTS_ONLY, "--json", "--", program("in_kernel.c"), "mmap", 1)
    report = json.loads(result.stdout)
    assert_consistent(report)
    if any("contention tracepoints" in note for note in report["notes"]):
        pytest.skip(report["notes"][0])
    assert (report["locks"][0]["space"], report["locks"][0]["kind"]) == ("kernel", "rwsem")


@pytest.mark.full
def test_kernel_holder_from_the_release_tracepoint(contended):
    if b"btf_trace_contended_release" not in Path("/sys/kernel/btf/vmlinux").read_bytes():
        pytest.skip("this kernel lacks the contended_release tracepoint")
    command = [program("in_kernel.c"), "position", 1]
    result = hindcast("locks", *TRACEPOINTS_ONLY, "--json", "--", *command)
    lock = json.loads(result.stdout)["locks"][0]
    assert lock["name"] == "file.f_pos_lock"
    assert "ksys_read" in functions(lock["holders"][0])[:2] and not lock["holders"][0]["inferred"]


def test_duration_leaves_the_program_running(contended, spawn):
    command = [HINDCAST, "locks", "--user", "--duration", 0.1, "--", "cat"]
    tracer = spawn(*command, stderr=subprocess.PIPE)
    assert tracer.wait(60) == 0
    assert "cat runs on as process" in tracer.stderr.readline()
    tracer.stdin.write("still here\n")
    tracer.stdin.flush()
    read_until(tracer, "still here")


def test_failures_of_the_program(contended):
    assert "cannot run /no/such: No such file" in locks("--", "/no/such", status=1).stderr
    assert "exited with status 7" in locks("--", "sh", "-c", "exit 7").stderr


def test_without_privilege_nothing_is_run(tmp_path):
    drop = [require("setpriv"), "--bounding-set=-all"] if os.geteuid() == 0 else []
    command = [*drop, HINDCAST, "locks", "--user", "--", "touch", tmp_path / "ran"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "CAP_BPF" in result.stderr and "hindcast why" in result.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "words, status, message",
    [
        (["-p", "abc"], 2, "needs a process id"),
        (["-p", "0"], 2, "needs a process id"),
        (["-p", "2000000000"], 1, "there is no process 2000000000"),
        (["2000000000"], 2, "use -p 2000000000"),
        (["-p", "2000000000", "--", "true"], 2, "not both"),
        (["--folded", "--json", "--", "true"], 2, "not both"),
        (["--min-wait", "5", "--", "true"], 2, "such as 50us"),
        (["--interval", "0", "--", "true"], 2, "at least"),
    ],
)
def test_bad_input(words, status, message):
    assert message in locks(*words, status=status).stderr


@pytest.mark.full
def test_all_stacks_with_names_from_a_folder_replace_a_file(contended, tmp_path):
    stripped, report = tmp_path / "contended", tmp_path / "report.txt"
    subprocess.run([require("strip"), contended, "-o", stripped], check=True)
    locks("-o", report, "--", stripped, "mutex", 30)
    assert "hold_long" not in report.read_text()
    flags = ["--all", "--symbols", contended.parent, "--force", "-o", report]
    locks(*flags, "--", stripped, "mutex", 30)
    text = report.read_text()
    assert "hold_long" in text and "Hold times" in text and "see --all" not in text
