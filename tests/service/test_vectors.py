"""Vector registers, with AVX-512 where the processor has it, survive each way in and out."""

import pytest
from support import compile_program, guest, hindcast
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


KEYS = """
mkfifo in out
keys <in >out & pid=$!
exec 3>in 4<out
attach() {
    rm -f ready
    hindcast record --force -o t.hct --ready-file ready --attach $pid & recorder=$!
    until [ -e ready ]; do kill -0 $recorder || exit; sleep 0.1; done
}
detach() { kill $recorder; wait $recorder; }
read -r _ <&4; attach; detach
echo >&3; read -r _ <&4; attach
echo >&3; read -r _ <&4; detach
echo >&3; cat <&4
"""


@pytest.mark.full
def test_protection_keys_and_the_size_of_frames():
    programs = [compile_program("service/keys.c")]
    step = guest.run(KEYS, programs=programs, model="max,la57=off")
    assert step.stdout == "rights 2 2, frame as the kernel's\n", step.stderr
    assert "early" not in step.stderr
