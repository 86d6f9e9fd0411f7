"""Vector registers, with AVX-512 where the processor has it, survive each way in and out."""

import pytest
from support import compile_program, hindcast
from support.attach import ask, await_native, replayed, start_recorder, start_resident, stop
from support.record import needs_recorder

pytestmark = needs_recorder
INTACT = "changed:\n"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.hct"


@pytest.fixture
def process(spawn):
    plugin = compile_program("service/plugin.c", "-shared", "-fPIC")
    return start_resident(spawn, plugin, binary=compile_program("service/wide.c", "-Wl,-z,now"))


@pytest.mark.parametrize("checks", [0, 2], ids=["undisturbed", "checked while recorded"])
def test_attach_and_detach(spawn, trace, process, checks):
    recorder = start_recorder(spawn, trace, "--attach", process.pid)
    for _ in range(checks):
        assert ask(process) == INTACT
    stop(recorder, process.pid)
    assert ask(process) == INTACT
    assert replayed(trace) == INTACT * checks


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--ring"]], ids=str)
def test_a_killed_recorder(spawn, trace, process, flags):
    for checks in range(3):
        recorder = start_recorder(spawn, trace, *flags, "--attach", process.pid)
        for _ in range(checks):
            assert ask(process) == INTACT
        recorder.kill()
        recorder.wait()
        assert ask(process) == INTACT


@pytest.mark.full
def test_manual_intervals(spawn, trace, process):
    recorder = start_recorder(spawn, trace, "--manual", "--attach", process.pid)
    for _ in range(3):
        assert ask(process, "start") == INTACT
        await_native(process.pid)
        hindcast("interval", process.pid, "start")
        hindcast("interval", process.pid, "stop")
        assert ask(process) == INTACT
    stop(recorder, process.pid)
    assert replayed(trace) == INTACT * 3


@pytest.mark.full
def test_module_entries(spawn, trace, process):
    recorder = start_recorder(spawn, trace, "--module", "plugin", "--attach", process.pid)
    for _ in range(3):
        assert ask(process, "call") == INTACT
        await_native(process.pid)
        assert ask(process) == INTACT
    stop(recorder, process.pid)
    assert "intervals: 3" in trace.with_suffix(".hct.log").read_text()
    replayed(trace)
