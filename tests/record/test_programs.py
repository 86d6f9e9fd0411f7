"""The self-checking cases of tests/programs/record: each runs natively, recorded and replayed."""

import re

import pytest
from support import PROGRAMS
from support.record import needs_recorder, program, round_trip, run_natively

pytestmark = needs_recorder

SKIPPED = 77
FILES = """signals faults instructions wide_vectors threads processes mappings shared_memory jit
    calls""".split()
CASES = [
    f"{file}.{name}"
    for file in FILES
    for name in re.findall(r"^CASE\w*\((\w+)\)", (PROGRAMS / f"record/{file}.c").read_text(), re.M)
    if not name.startswith("then_")
]


def check(folder, case, flags=()):
    file, name = case.split(".")
    command = [program(file, "-lm"), name]
    native = run_natively(*command, cwd=folder)
    if native.status == SKIPPED:
        pytest.skip(native.stderr.decode())
    assert native.status > 128 if name.startswith("ends_by_") else not native.status, native.stderr
    round_trip(folder, *command, flags=flags, status=native.status, cwd=folder)


@pytest.mark.parametrize("case", CASES)
def test_case(tmp_path, case):
    check(tmp_path, case)


@pytest.mark.full
@pytest.mark.parametrize("case", CASES)
def test_case_under_chaos(tmp_path, case):
    for _ in range(3):
        check(tmp_path, case, ["--chaos"])
