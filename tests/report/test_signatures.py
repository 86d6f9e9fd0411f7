"""A finding's signature follows the bug, not the process, the build or the crowd."""

from support import compile_program, hindcast, hindcast_json
from support.listings import read, sample
from support.record import needs_recorder, record
from support.reports import java_listing
from support.stuck import start_stuck


def signature(report):
    return report["findings"][0]["signature"]


def of_scenario(spawn, scenario, **options):
    child, _ = start_stuck(spawn, scenario, **options)
    report = hindcast_json("threads", child.pid)
    child.kill()
    return signature(report)


def test_the_same_in_each_run_and_different_for_each_bug(spawn):
    scenarios = ["deadlock", "convoy", "orphan", "spin"]
    first = [of_scenario(spawn, scenario, idle=2) for scenario in scenarios]
    bare = compile_program("stuck.c", "-g0", "-no-pie")
    assert first == [of_scenario(spawn, name, idle=9, binary=bare) for name in scenarios]
    assert len(set(first)) == len(scenarios)


def test_the_same_for_a_process_and_its_core(spawn, tmp_path):
    child, _ = start_stuck(spawn, "deadlock")
    hindcast("dump", child.pid, "-o", tmp_path / "core")
    live, dumped = (hindcast_json("why", target) for target in (child.pid, tmp_path / "core"))
    assert signature(live) == signature(dumped)


def test_a_deadlock_is_known_by_its_places_alone():
    def deadlock(*places):
        threads = [
            (f"{place}{i}", [f"a.B.{place}"], i + 1, 2 - i) for i, place in enumerate(places)
        ]
        return signature(read(java_listing(threads)))

    assert deadlock("pay", "save") == deadlock("save", "pay") != deadlock("pay", "lend")
    assert deadlock("pay.isra.0", "save") == deadlock("pay", "save")


def test_a_convoy_is_known_by_its_queue_wherever_the_holder_is():
    def convoy(holder, waiter, count):
        queue = [(f"w{i}", [f"a.B.{waiter}"], 0, 1) for i in range(count)]
        return signature(read(java_listing([("h", [f"a.B.{holder}"], 1, 0), *queue])))

    assert convoy("parse", "get", 10) == convoy("write", "get", 30) != convoy("parse", "put", 10)


def test_a_runaway_recursion_is_known_wherever_the_stack_ran_out():
    def crash(signal, functions):
        frames = [f"#{i}  0x{0x401000 + i:016x} in {f} ()" for i, f in enumerate(functions)]
        return signature(read("\n".join([f"Program terminated with signal {signal}, x.", *frames])))

    loop = ["parse", "term", "factor"] * 100
    assert crash("SIGSEGV", loop) == crash("SIGSEGV", ["next_token", *loop[1:]])
    assert crash("SIGSEGV", loop) != crash("SIGSEGV", ["walk"] * 300)
    assert crash("SIGSEGV", loop[:3]) != crash("SIGBUS", loop[:3])


@needs_recorder
def test_crashes_under_one_handler_differ(tmp_path):
    def crash(source, kind):
        trace = record(tmp_path / "t.hct", source, kind, status=None, whole=False).trace
        return signature(hindcast_json("threads", trace))

    program = compile_program("handled.c")
    assert crash(program, "read") == crash(program, "read") != crash(program, "write")


@needs_recorder
def test_a_recorded_leak_is_known_by_its_stack(tmp_path):
    def leak(kinds):
        trace = record(tmp_path / "t.hct", compile_program("query/leaky.c"), kinds).trace
        return hindcast_json("leak", trace)["signature"]

    assert leak("m") == leak("mdc") != leak("d")


def test_stored_signatures_stay_valid():
    assert signature(read(sample("jstack21_deadlock"))) == "deadlock-2477a3ae6dc0c6ba"
