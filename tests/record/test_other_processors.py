"""A trace made with `--cpu` replays on an emulated processor of that level."""

import pytest
from support import guest, require
from support.record import needs_recorder, program, record

pytestmark = [needs_recorder, pytest.mark.full]


@pytest.mark.parametrize("level, model", [("v2", "Nehalem"), ("v3", "Haswell")])
def test_replay_on_an_older_processor(tmp_path, level, model):
    commands = {
        "flags": [program("instructions", "-lm"), "undefined_flags_at_a_call"],
        "signals": [program("signals", "-lm"), "nested_and_deferred"],
        "perl": [require("perl"), "-e", "print exp(rand), sort map { rand } 1..99"],
    }
    runs = {
        name: record(tmp_path / f"{name}.hct", *command, flags=["--cpu", f"x86-64-{level}"])
        for name, command in commands.items()
    }
    steps = guest.run_steps(
        {name: f"hindcast replay /{name}.hct" for name in runs},
        files={f"/{name}.hct": run.trace for name, run in runs.items()},
        model=model,
        cpus=1,
    )
    for name, run in runs.items():
        assert steps[name] == guest.Step(0, run.stdout.decode(), ""), name
