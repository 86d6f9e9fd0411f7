"""Values that pass through vector code, loops, handlers and Rust's library."""

import subprocess
from pathlib import Path

import pytest

from support import PROGRAMS, compile_program, hindcast_json, require
from support.record import needs_recorder, record
from support.travel import line_of, recorded

pytestmark = needs_recorder

NULLS = """reversed gathered swapped paired selected dropped sorted passed_on retried rebased spare
far flipped"""
OVERFLOWS = "scattered copied_often received"
CAUSES = dict.fromkeys(NULLS.split(), "null-pointer") | dict.fromkeys(
    OVERFLOWS.split(), "heap-overflow"
)
BUILDS = ["gcc -O3", "gcc -O0", "gcc -O3 -march=native", "clang -O3 -march=native"]
QUICK = {("swapped", "gcc -O3"), ("passed_on", "gcc -O0"), ("retried", "gcc -O0")}


def culprit_line(report, source):
    frames = report["origin"][-1]["frames"]
    return next(frame["line"] for frame in frames if (frame["file"] or "").endswith(source))


def cases():
    for kind in CAUSES:
        for build in BUILDS:
            yield pytest.param(
                kind, build, marks=[] if (kind, build) in QUICK else pytest.mark.full
            )


@pytest.mark.parametrize("kind, build", cases())
def test_the_value_is_not_mistaken_for_its_like(tmp_path, kind, build):
    compiler, *flags = build.split()
    program = compile_program("time/carried.c", "-w", *flags, compiler=compiler)
    report = hindcast_json("why", record(tmp_path / "t.hct", program, kind, status=None).trace)
    assert report["cause"]["kind"] == CAUSES[kind]
    is_marked = kind in ("dropped", "retried") or kind in OVERFLOWS.split()
    culprit = line_of("carried", f"// culprit: {kind}" if is_marked else "none = NULL")
    assert culprit_line(report, "carried.c") == culprit


@pytest.mark.full
@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text().split(), reason="needs AVX2")
def test_a_gather_faults_on_one_lane_s_pointer(tmp_path):
    report = hindcast_json("why", recorded(tmp_path, "carried", "in_a_lane", status=None))
    assert report["cause"]["kind"] == "null-pointer"
    assert culprit_line(report, "carried.c") == line_of("carried", "none = NULL")


@pytest.fixture(scope="module")
def rust_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("rust") / "mistakes"
    source = PROGRAMS / "time/mistakes.rs"
    subprocess.run([require("rustc"), "-gO", "-Cpanic=abort", "-o", program, source], check=True)
    return program


@pytest.mark.full
@pytest.mark.parametrize(
    "kind, cause", [("dropped", "use-after-free"), ("smashed", "smashed-stack"), ("indexed", None)]
)
def test_rust_s_own_line_is_named(tmp_path, rust_program, kind, cause):
    report = hindcast_json("why", record(tmp_path / "t.hct", rust_program, kind, status=None).trace)
    lines = (PROGRAMS / "time/mistakes.rs").read_text().splitlines()
    line = culprit_line(report, "mistakes.rs")
    assert report["cause"]["kind"] == cause
    assert lines[line - 1].endswith(f"// culprit: {kind}")
    assert f"(mistakes.rs:{line})" in report["cause"]["summary"]
