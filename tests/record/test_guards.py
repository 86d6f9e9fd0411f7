"""Hot code on writable pages is write-protected, and every way of changing it still works."""

from support.record import needs_recorder, program, record, round_trip

pytestmark = needs_recorder


def outcomes(run):
    return {name: rest for name, *rest in map(str.split, run.stdout.decode().splitlines())}


def test_protected_code_can_be_changed(tmp_path):
    seen = outcomes(round_trip(tmp_path, program("hot_writable_code")))
    assert len(seen) == 11
    assert seen == dict.fromkeys(seen, ["1", "2"])


def test_protection_ends_with_the_recorder(tmp_path):
    run = record(tmp_path / "run.hct", program("hot_writable_code"), "kill-parent", status=None)
    assert outcomes(run) == {"after_the_recorder_died": ["1", "2"]}
