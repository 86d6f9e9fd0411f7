"""Mistakes with the C++ library, whose code lies between the crash and the culprit."""

import re
from ctypes.util import find_library

import pytest

from support import PROGRAMS, compile_program, hindcast_json
from support.record import needs_recorder, record

pytestmark = [needs_recorder, pytest.mark.full]

SOURCE = "time/containers.cc"
CAUSES = {
    "empty_back": "null-pointer",
    "out_of_range": None,
    "too_long": None,
    "too_large": None,
    "null_string": None,
    "regrown": "use-after-free",
    "gone_listener": "use-after-free",
}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("kind", CAUSES)
def test_the_chain_ends_at_the_culprit(tmp_path, kind, level):
    trace = tmp_path / "trace.hct"
    record(trace, compile_program(SOURCE, "-w", level), kind, status=None)
    report = hindcast_json("why", trace)
    assert report["cause"]["kind"] == CAUSES[kind]
    text = (PROGRAMS / SOURCE).read_text().splitlines()
    frames = report["origin"][-1]["frames"]
    lines = [text[frame["line"] - 1] for frame in frames if (frame["file"] or "").endswith(SOURCE)]
    assert any(line.endswith(f"// culprit: {kind}") for line in lines)


def test_a_free_in_a_destructor_comes_with_its_caller(tmp_path):
    trace = tmp_path / "trace.hct"
    record(trace, compile_program(SOURCE, "-w", "-O0"), "gone_listener", status=None)
    assert re.search(r"::~\w+ \S+ called from", hindcast_json("why", trace)["cause"]["summary"])


@pytest.mark.parametrize("library", ["jemalloc", "tcmalloc_minimal"])
def test_another_allocator_s_blocks_are_known(tmp_path, library):
    name = find_library(library) or pytest.skip(f"lib{library} is not installed")
    program = compile_program(SOURCE, "-w", "-O2", "-Wl,--no-as-needed", f"-l:{name}")
    report = hindcast_json("why", record(tmp_path / "t.hct", program, "reused", status=None).trace)
    line = (PROGRAMS / SOURCE).read_text().split("// culprit: reused")[0].count("\n") + 1
    assert report["cause"]["kind"] == "use-after-free"
    assert f"(containers.cc:{line}), at position" in report["cause"]["summary"]


def test_a_lambda_has_its_name(tmp_path):
    trace = tmp_path / "trace.hct"
    record(trace, compile_program(SOURCE, "-w", "-O2"), "in_lambda", status=None)
    assert "{lambda" in hindcast_json("why", trace)["findings"][0]["summary"]


def test_a_pure_virtual_call_is_put_in_words(tmp_path):
    trace = tmp_path / "trace.hct"
    record(trace, compile_program(SOURCE, "-w", "-O0"), "half_built", status=None)
    assert "pure virtual function" in hindcast_json("why", trace)["findings"][0]["summary"]
