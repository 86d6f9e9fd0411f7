"""Each way of finding a caller, on stacks whose true shape is known."""

import platform
import resource
import subprocess
from pathlib import Path

import pytest
from support import require
from support.stacks import (
    CALLERS,
    PLAIN,
    addresses,
    build_shapes,
    environment,
    eu_stack,
    frames_of,
    own_names,
    start_asleep,
)

NO_TABLES = ("-g0", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
FAULT = ["park", "handler", "faulting", *CALLERS]
SHAPES = {
    "plain": PLAIN,
    "signal": FAULT,
    "altstack": FAULT,
    "null": FAULT,
    "wild": FAULT,
    "smashed": ["park", "smasher", *CALLERS],
    "zeroed": ["park", "smasher", *CALLERS],
}


def trust_of(frames, function):
    return next(frame["trust"] for frame in frames if frame["function"] == function)


@pytest.mark.parametrize("flags", ["-O2", "-O0", "-static", "-no-pie"])
@pytest.mark.parametrize("shape", SHAPES)
def test_true_callers_and_no_others(spawn, shape, flags):
    frames = frames_of(start_asleep(spawn, build_shapes(flags), shape).pid)
    known = {*PLAIN, *FAULT, "smasher", "roomy", "litter", "litter_deep"}
    assert [name for name in own_names(frames) if name in known] == SHAPES[shape]
    assert frames[-1]["function"] == "_start"


@pytest.mark.parametrize("padding", range(0, 64, 8))
def test_stale_frames_above_a_smashed_one_at_any_alignment(spawn, monkeypatch, padding):
    monkeypatch.setenv("PADDING", "x" * padding)
    frames = frames_of(start_asleep(spawn, build_shapes("-no-pie"), "smashed").pid)
    assert [frame["function"] for frame in frames[4:7]] == CALLERS


@pytest.mark.parametrize("shape", ["plain", "signal", "altstack", "vdso"])
def test_agrees_with_eu_stack(spawn, shape):
    pid = start_asleep(spawn, build_shapes("-O2"), shape).pid
    frames = frames_of(pid)
    assert addresses(frames) == eu_stack(pid)[pid]
    assert {frame["trust"] for frame in frames} == {"registers", "cfi"}


def test_overwritten_return_address_is_shown(spawn):
    frames = frames_of(start_asleep(spawn, build_shapes("-O2"), "smashed").pid)
    assert any(frame["address"].endswith("414141414141") for frame in frames)
    assert (trust_of(frames, "middle"), trust_of(frames, "outer")) == ("scan", "cfi")


@pytest.mark.parametrize(
    "flags, trust",
    [
        (("-g", "-fomit-frame-pointer"), "cfi"),  # from .debug_frame
        (("-fno-omit-frame-pointer",), "frame-pointer"),
        (("-fomit-frame-pointer",), "scan"),
    ],
)
def test_without_eh_frame(spawn, flags, trust):
    frames = frames_of(start_asleep(spawn, build_shapes(*NO_TABLES, *flags), "plain").pid)
    machine_frames = [frame for frame in frames if not frame["inlined"]]
    assert own_names(machine_frames) == ["park", "plain", *CALLERS]
    assert trust_of(frames, "outer") == trust
    assert frames[-1]["function"] == "_start"


@pytest.mark.parametrize("flags", ["-O0", "-fno-omit-frame-pointer"])
def test_unknown_frame_pointer_above_stale_frames(spawn, flags):
    frames = frames_of(start_asleep(spawn, build_shapes(flags), "polling").pid)
    assert [frame["function"] for frame in frames[1:5]] == ["poller", *CALLERS]


def test_coroutine_ends_at_its_own_start(spawn):
    frames = frames_of(start_asleep(spawn, build_shapes("-O2"), "coroutine").pid)
    assert own_names(frames) == PLAIN[:4]
    assert frames[-2]["function"] == "plain"


def test_deep_recursion_is_cut(spawn):
    frames = frames_of(start_asleep(spawn, build_shapes("-O2"), "deep").pid)
    assert len(frames) == 4096 and frames[-1]["function"] == "recurse"


@pytest.mark.parametrize("contained", [False, True])
def test_generated_code_is_named_and_crossed(spawn, contained):
    command = [build_shapes("-O2"), "generated"]
    if contained:
        launcher = [require("unshare"), "--pid", "--fork", "--mount", "sh", "-c"]
        if subprocess.run([*launcher, "mount -t tmpfs none /tmp"]).returncode:
            pytest.skip("namespaces cannot be made here")
        if command[0].is_relative_to("/tmp"):
            pytest.skip("the build folder is under /tmp, which this test hides")
        command = [*launcher, 'mount -t tmpfs none /tmp && exec "$0" "$1"', *command]
    pid = start_asleep(spawn, *command).pid
    if contained:
        pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
    frames = frames_of(pid)
    if not contained:
        Path(f"/tmp/perf-{pid}.map").unlink()
    names = [frame["function"] for frame in frames]
    assert names[names.index("park") :][:6] == ["park", "JS:*hot loop", "generated", *CALLERS]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests cover this CPU")
@pytest.mark.parametrize("flags", ["-O2", "-mbranch-protection=standard"])
@pytest.mark.parametrize("shape", ["plain", "signal", "altstack", "null", "smashed"])
def test_aarch64_core(tmp_path, shape, flags):
    if 0 <= resource.getrlimit(resource.RLIMIT_CORE)[1] < 16 << 20:
        pytest.skip("the hard limit on the size of cores is too low")
    binary = build_shapes("-static", flags, compiler="aarch64-linux-gnu-gcc")
    # QEMU writes the guest's core, then dies itself. A folder in the way stops a second core.
    (tmp_path / "core").mkdir()
    subprocess.run(
        [require("qemu-aarch64"), "-s", "262144", binary, shape],
        cwd=tmp_path,
        env=environment(SHAPES_ABORT="1"),
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (16 << 20, 16 << 20)),
    )
    frames = frames_of(next(tmp_path.glob("qemu_*.core")), "--symbols", binary.parent)
    known = {*PLAIN, *FAULT, "smasher", "litter", "litter_deep"}
    assert [name for name in own_names(frames) if name in known] == SHAPES[shape]
