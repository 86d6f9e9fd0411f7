"""Masked accesses, gathers, scatters and bit strings are seen where they touch, and only there."""

from pathlib import Path

import pytest
from support import compile_program, hindcast, hindcast_json
from support.record import needs_recorder, record

pytestmark = needs_recorder
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
AVX512 = {"avx512bw", "avx512vl"}
# The row, what it needs, and each access as kind, offset and size.
CASES = {
    "bytes_by_sign": (1, set(), "W0+2 W9+1"),
    "bit_string": (2, set(), "R120+4 W120+4 R120+8"),
    "words_by_sign": (3, {"avx2"}, "R64+4 R72+8 R92+4 W0+4 W8+8 W28+4"),
    "gather_by_sign": (4, {"avx2"}, "R224+8 R40+8 R136+8"),
    "masked_bytes": (5, AVX512, "R64+1 R66+2 R71+1 W56+1 W58+2 W63+1"),
    "no_lane": (6, AVX512, ""),
    "narrowed": (7, AVX512, "W0+2 W4+4 W14+2"),
    "compressed": (8, AVX512, "R64+16 W0+16"),
    "scattered": (9, AVX512, "W200+4 W36+4 W120+4 W20+4"),
    "operands": (10, AVX512, "R0+2 R4+4 R14+2 R64+64 R128+1 R130+2 R135+1"),
}


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    program = compile_program("query/lanes.c", "-O2")
    return record(tmp_path_factory.mktemp("lanes") / "t.hct", program).trace


def accesses(trace, row):
    expression = (
        f"@$cursession.TTD.Memory(&rows[{row}]).Select(a => "
        f"new {{ a.AccessType, a.Size, At = (long)a.Address - (long)&rows[{row}] }})"
    )
    return hindcast_json("query", trace, expression)["result"]


@pytest.mark.parametrize("name", CASES)
def test_each_run_of_bytes_is_a_row(trace, name):
    row, needs, expected = CASES[name]
    if needs - FLAGS:
        pytest.skip(f"this processor lacks {' '.join(needs - FLAGS)}")
    found = [f"{a['AccessType'][0]}{a['At']}+{a['Size']}" for a in accesses(trace, row)]
    assert found == expected.split()


def test_a_short_memset_writes_its_bytes_and_no_others(trace):
    written = {a["At"] + i for a in accesses(trace, 0) for i in range(a["Size"])}
    assert written == set(range(3, 8))


@pytest.mark.parametrize("offset, stops", [(8, False), (9, True)])
def test_a_watch_stops_only_for_a_chosen_lane(trace, offset, stops):
    commands = f"bp bytes_by_sign; g; bc *; ba w1 rows+0n{256 + offset}; g"
    output = hindcast("debug", f"{trace}@start", "-c", commands).stdout
    assert output.count("Breakpoint") == 1 + stops, output
