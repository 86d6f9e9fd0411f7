"""Names, lines and inlined calls from each compiler and form of DWARF."""

import subprocess
from pathlib import Path

import pytest
from support import PROGRAMS, compile_program, require
from support.stacks import PLAIN, build_shapes, frames_of, own_names, start_asleep, threads_of

SOURCES = PROGRAMS / "stacks"


def line_of(function):
    lines = (SOURCES / "shapes.c").read_text().splitlines()
    return 1 + next(i for i, line in enumerate(lines) if line.endswith(f"// line of {function}"))


@pytest.mark.parametrize(
    "compiler, flag",
    [
        ("cc", "-gdwarf-4"),
        ("cc", "-gdwarf-5"),
        ("cc", "-gz=zlib"),
        ("cc", "-Wl,--compress-debug-sections=zstd"),
        ("cc", "-gsplit-dwarf"),
        ("cc", "-flto"),
        ("clang", "-gdwarf-4"),  # clang writes no .debug_aranges
        ("clang", "-gdwarf-5"),
    ],
)
def test_lines_and_inlined_calls(spawn, compiler, flag):
    frames = frames_of(start_asleep(spawn, build_shapes(flag, compiler=compiler), "plain").pid)
    assert own_names(frames) == PLAIN
    for frame in frames:
        if frame["function"] in PLAIN[1:4]:
            assert Path(frame["file"]) == SOURCES / "shapes.c"
            assert frame["line"] == line_of(frame["function"])
            assert frame["inlined"] == (frame["function"] != "plain")


def test_cxx(spawn):
    frames = frames_of(start_asleep(spawn, compile_program("stacks/names.cc")).pid)
    assert own_names(frames, "names") == [
        "(anonymous namespace)::hidden",
        "shop::Queue<int>::wait",
        "shop::Queue<int>::operator()",
        "main",
    ]


def test_rust(spawn, tmp_path):
    command = [require("rustc"), "-g", "-Csymbol-mangling-version=v0", SOURCES / "names.rs"]
    subprocess.run(command, cwd=tmp_path, check=True)
    names = own_names(frames_of(start_asleep(spawn, tmp_path / "names").pid), "names")
    at = names.index("names::shop::rest")
    assert names[at + 1 : at + 3] == ["<names::shop::Queue>::wait", "names::main"]


@pytest.mark.parametrize("flags", ["", "-s -w"])
def test_go(spawn, tmp_path, flags):
    command = [require("go"), "build", f"-ldflags={flags}", SOURCES / "names.go"]
    subprocess.run(command, cwd=tmp_path, check=True)
    threads = threads_of(start_asleep(spawn, tmp_path / "names").pid)
    stacks = [own_names(thread["frames"], "names") for thread in threads]
    expected = ["main.(*queue).wait", "main.main", "runtime.main", "runtime.goexit"]
    assert expected in [names[-4:] for names in stacks]
    assert all(None not in names for names in stacks)
    waiting = [f for t in threads for f in t["frames"] if f["function"] == "main.main"]
    assert (Path(waiting[0]["file"]).name, waiting[0]["line"]) == ("names.go", 20)


@pytest.mark.parametrize("folders", ["", "/usr/lib/debug"])
def test_libc_goes_by_familiar_names(spawn, folders):
    pid = start_asleep(spawn, build_shapes("-O2"), "signal").pid
    names = [frame["function"] for frame in frames_of(pid, HINDCAST_DEBUG_DIRS=folders)]
    assert {"pause", "raise", "__libc_start_main"} <= set(names)
    assert folders or "__libc_start_call_main" not in names
