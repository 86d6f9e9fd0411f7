"""A ring that is smaller than its program keeps the pages that its window touches."""

import signal
import sys

from support import hindcast, hindcast_json
from support.record import needs_recorder, replay
from support.ring import MB, assert_window, live_recording, record_ring, ring_flags, service

pytestmark = needs_recorder


def test_a_heap_larger_than_the_ring(tmp_path):
    run = record_ring(tmp_path, 8, service("churn"), 800, 40)
    window = assert_window(run.trace, run.stdout, least_rounds=20)
    assert run.stdout.endswith(window.stdout) and window.status == 7
    ballast = run.stdout.split()[3].decode()
    shown = hindcast("debug", run.trace, "-c", f"db {ballast} L10", status=None)
    assert "??" in shown.stdout


def test_saving_and_killing_such_a_ring(tmp_path):
    with live_recording(tmp_path, ring_flags(6), ballast=24) as live:
        live.play(300)
        hindcast("save", live.pid, "-o", tmp_path / "saved.hct")
        live.recorder.send_signal(signal.SIGKILL)
        live.recorder.wait()
        for trace in (tmp_path / "saved.hct", live.trace):
            assert_window(trace, live.written(), least_rounds=10)
            assert trace.stat().st_size <= 6 * MB
        assert not list(tmp_path.glob("*.ring"))


def test_stacks_and_symbols_survive(tmp_path):
    run = record_ring(tmp_path, 4, service("corrupted"), 1500, 32, status=139)
    report = hindcast_json("threads", run.trace)
    names = [frame["function"] for frame in report["threads"][0]["frames"]]
    assert names[:2] == ["serve", "main"] and names[-1] == "_start"
    assert "unavailable" in hindcast("threads", run.trace).stdout
    assert b"request 1500 " in replay(run.trace).stdout


def test_a_program_whose_files_alone_are_larger_than_the_ring(tmp_path):
    script = """if 1:
        import os
        grown = bytearray()
        for i in range(300):
            grown += os.urandom(30000)
            if i == 290:
                import decimal
            print("round", i, sum(grown[::99991]), flush=True)
        os._exit(0)
    """
    run = record_ring(tmp_path, 5, sys.executable, "-c", script, status=0)
    assert run.stdout.endswith(assert_window(run.trace, run.stdout).stdout)
