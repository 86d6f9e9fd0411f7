"""Programs whose every run differs: each recording must replay byte for byte."""

import pytest
from support.record import SAMPLES, needs_recorder, program, round_trip

pytestmark = needs_recorder


@pytest.mark.parametrize("name", SAMPLES)
def test_replays_identically(tmp_path, name):
    assert round_trip(tmp_path, program(name), status=SAMPLES[name]).stdout


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--chaos"]], ids=["plain", "chaos"])
@pytest.mark.parametrize("name", SAMPLES)
def test_replays_identically_20_times(tmp_path, name, flags):
    runs = [
        round_trip(tmp_path, program(name), flags=flags, status=SAMPLES[name]) for _ in range(20)
    ]
    assert len({run.stdout for run in runs}) > 1
