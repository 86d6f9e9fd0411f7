"""A recording that has several images, here because of an exec."""

from support import hindcast
from support.record import needs_recorder, record

pytestmark = needs_recorder


def test_positions_before_an_exec_can_be_reached(tmp_path):
    trace = record(tmp_path / "run.hct", "env", "true").trace
    output = hindcast("debug", f"{trace}@start", "-c", "!tt 10; lm").stdout
    assert " env" in output
    assert " true" not in output
