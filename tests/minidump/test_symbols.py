"""PDB and .sym files: what they say, where they are found, and when they are refused."""

import functools
import http.server
import itertools
import os
import re
import shutil
import socket
import struct
import threading

import pytest

from support import PROGRAMS, hindcast, hindcast_json, quirks, require, windows


def dump_at(image, addresses, folder, **options):
    threads = [
        windows.Thread(4 + 4 * index, {"pc": address, "sp": 0x10000 + 64 * index}, bytes(32))
        for index, address in enumerate(addresses)
    ]
    return windows.Dump(image.cpu, [image], threads, **options).write(folder / "app.dmp")


def tops(report):
    return [thread["frames"][0] for thread in report["threads"]]


def place(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)


@pytest.fixture
def image(build):
    return build("shapes.c", "x64")


@pytest.fixture
def look(image, tmp_path):
    """The name that a dump's only frame gets with these arguments, and the notes."""
    dump = dump_at(image, [image.functions()["large_frame"]], tmp_path)

    def look(*arguments, **options):
        report = hindcast_json("threads", dump, *arguments, **options)
        return tops(report)[0]["function"], " ".join(report["notes"])

    return look


@pytest.mark.parametrize("cpu", windows.TRIPLES)
def test_functions_and_lines_agree_with_llvm_pdbutil(build, tmp_path, cpu):
    image = build("shapes.c", cpu)
    listing = windows.output("llvm-pdbutil", "dump", "-l", image.pdb)
    lines = {
        image.address(1, int(offset, 16)): int(line)
        for line, offset in re.findall(r"(\d+) ([0-9A-F]{8}) ", listing)
    }
    functions = {address: name for name, address in image.functions().items()}
    assert len(lines) > 15 and len(functions) >= 6
    dump = dump_at(image, lines, tmp_path)
    frames = tops(hindcast_json("threads", dump, "--symbols", image.path.parent))
    assert [frame["line"] for frame in frames] == list(lines.values())
    assert [frame["function"] for frame in frames] == [
        functions[max(start for start in functions if start <= address)] for address in lines
    ]
    assert all(frame["file"].endswith("shapes.c") for frame in frames)


@pytest.mark.parametrize("cpu", windows.TRIPLES)
def test_inlined_calls_agree_with_llvm_symbolizer(build, tmp_path, cpu):
    image = build("inlines.cc", cpu)
    listing = windows.output("llvm-objdump", "-d", image.path)
    functions = image.functions()
    first, end = functions["start"], functions["raise"]
    found = re.findall(r"^ *(\w+):.*\t(?!int3|nop|udf|<unknown)\w+", listing, re.MULTILINE)
    addresses = [at for at in (int(text, 16) for text in found) if first <= at < end]
    dump = dump_at(image, addresses, tmp_path)
    report = hindcast_json("threads", dump, "--symbols", image.path.parent)
    theirs = windows.output(require("llvm-symbolizer"), "-e", image.path, *map(hex, addresses))
    stacks = [[(f["function"], f["line"]) for f in t["frames"]] for t in report["threads"]]
    for stack, text in zip(stacks, theirs.split("\n\n")):
        assert [name for name, _ in stack] == text.split("\n")[::2]
    # The source judges the lines: before version 15, llvm-symbolizer takes those of the next run.
    source = ["", *(PROGRAMS / "windows" / "inlines.cc").read_text().splitlines()]
    deepest = {tuple(source[line].strip() for _, line in stack) for stack in stacks if stack[3:]}
    assert deepest == set(
        itertools.product(
            ["sink = amount;", "entries[sink] = 1;"],
            ["ledger.post(amount);", "ledger.post(-amount);"],
            ["bank::transfer(1);", "bank::transfer(sink);"],
            ["twice();"],
        )
    )


def add_moves(pdb, moves):
    """Adds the map that an optimiser leaves, in the place of the type records."""
    data = bytearray(pdb.read_bytes())
    block, listed_at = struct.unpack_from("<I16xI", data, 32)
    directory = struct.unpack_from("<I", data, listed_at * block)[0] * block
    (count,) = struct.unpack_from("<I", data, directory)
    sizes = struct.unpack_from(f"<{count}I", data, directory + 4)
    assert sizes[0] == 0 and all(0 < size <= block for size in sizes[1:4])
    types, dbi = (at * block for at in struct.unpack_from("<4x2I", data, directory + 4 + 4 * count))
    struct.pack_into(f"<{len(moves)}I", data, types, *moves)
    struct.pack_into("<I", data, directory + 12, 4 * len(moves))
    (header_size,) = struct.unpack_from("<I", data, dbi + 48)
    struct.pack_into("<H", data, dbi + sizes[3] - header_size + 6, 2)
    return data


def test_code_that_was_moved_after_linking_keeps_its_names(image, tmp_path):
    linked = [image.functions()[name] for name in ("leaf", "large_frame")]
    first, second = (address - image.base for address in linked)
    moves = [0x1000, second, 0x1008, first, 0x1010, 0]
    (tmp_path / "shapes.pdb").write_bytes(add_moves(image.pdb, moves))
    before = hindcast_json(
        "threads", dump_at(image, linked, tmp_path), "--symbols", image.pdb.parent
    )
    dump = dump_at(image, [image.base + 0x1008, image.base + 0x1000], tmp_path)
    after = hindcast_json("threads", dump, "--symbols", tmp_path)
    assert [frame["function"] for frame in tops(after)] == ["leaf", "large_frame"]
    assert [frame["line"] for frame in tops(after)] == [frame["line"] for frame in tops(before)]


def plain(name):
    return re.sub(r"\b(struct|class|enum) |\s", "", name)


@pytest.mark.parametrize("cpu", ["x64", "x86"])
def test_public_names_agree_with_llvm_undname(build, tmp_path, cpu):
    image = build("names.cc", cpu, flags=("-g0", "-O0"))
    publics = image.publics()
    dump = dump_at(image, publics.values(), tmp_path)
    frames = tops(hindcast_json("threads", dump, "--symbols", image.path.parent))
    names = dict(zip(publics, (frame["function"] for frame in frames)))
    assert {"standard_call", "fast_call", "start", "store::Table<int,8>::~Table<int,8>"} <= {
        *names.values()
    }
    mangled = [name for name in names if name.startswith("?") and "_C@" not in name]
    options = "--no-return-type --no-calling-convention --no-access-specifier --no-member-type"
    theirs = windows.output(require("llvm-undname"), *options.split(), *mangled).split("\n")[1::3]
    assert len(mangled) > 20
    for name, whole in zip(mangled, theirs):
        assert plain(whole).startswith(plain(names[name]) + "("), name


@pytest.mark.parametrize(
    "layout",
    ["shapes.pdb", "SHAPES.PDB", "shapes.pdb/{}/shapes.pdb", "sh/Shapes.pdb/{}/shapes.pdb"],
)
def test_layouts(image, look, tmp_path, layout):
    place(image.pdb, tmp_path / "store" / layout.format(image.key))
    assert look("--symbols", tmp_path / "store")[0] == "large_frame"


def test_files_of_another_build_are_reported_and_not_used(build, look, tmp_path):
    name, notes = look("--symbols", build("shapes.c", "x64", flags=("-O1",)).path.parent)
    assert name is None
    assert re.search(r"shapes.pdb is not used: it does not match", notes)
    assert re.search(r"shapes.exe is not used: it does not match", notes)


def test_another_age_is_another_build(image, tmp_path):
    aged = windows.Image(image.path, "x64")
    aged.codeview = aged.codeview[:20] + struct.pack("<I", 2) + aged.codeview[24:]
    dump = dump_at(aged, [image.functions()["leaf"]], tmp_path)
    report = hindcast_json("threads", dump, "--symbols", image.path.parent)
    assert tops(report)[0]["function"] is None


SYM = """MODULE {system} x86_64 {key} {name}
FILE 0 src/ledger.cc
FILE 1 src/inline.h
INLINE_ORIGIN 0 helper(int)
FUNC 1000 20 0 static int bank::Ledger<char, 2>::post(char const *) const
INLINE 0 41 0 0 1008 8
1000 8 40 0
1008 18 7 1
FUNC m 1020 20 0 (anonymous namespace)::Job::operator()(int)
1020 20 90 0
FUNC zz
PUBLIC 1040 0 ?run@Pool@@QEAAXXZ
STACK CFI INIT 1000 20 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 1004 .cfa: $rsp 24 + $rbp: .cfa -16 + ^
STACK CFI 1010 .cfa: $rsp 8 +
STACK CFI INIT 1020 20 .cfa: $rbp 16 + .ra: .cfa -8 + ^
STACK CFI INIT 1040 20 .cfa: $rsp 8 +
"""


@pytest.mark.parametrize(
    "system, way", [("Linux", "trailing blanks"), *(("windows", way) for way in quirks.SAVED)]
)
def test_a_sym_file_gives_names_inlines_and_cfi(image, tmp_path, system, way):
    module, name, platform = windows.Image(image.path, "x64"), "shapes.pdb", 2
    path = tmp_path / name / module.key / "shapes.sym"
    if system == "Linux":
        module.codeview, name, platform = b"LEpB" + bytes(range(20)), "shapes.exe", 0x8201
        module.key = "030201000504070608090A0B0C0D0E0F0"
        path = tmp_path / name / module.key / "shapes.exe.sym"
    path.parent.mkdir(parents=True)
    path.write_bytes(quirks.apply([way], SYM.format(system=system, key=module.key, name=name)))
    at = module.base + 0x1000
    stack = struct.pack("<7Q", at + 0x45, 0x10020, at + 0x2A, 0, 0, at + 0x4A, 0)
    thread = windows.Thread(4, {"pc": at + 9, "sp": 0x10000}, stack)
    dump = windows.Dump("x64", [module], [thread], platform=platform).write(tmp_path / "app.dmp")
    report = hindcast_json("threads", dump, "--symbols", tmp_path)
    assert [(f["function"], f["line"], f["trust"]) for f in report["threads"][0]["frames"]] == [
        ("helper", 7, "registers"),
        ("bank::Ledger<char, 2>::post", 41, "registers"),
        ("(anonymous namespace)::Job::operator()", 90, "cfi"),
        ("Pool::run", None, "cfi"),
    ]
    assert report["threads"][0]["stack_end"] == "complete"
    assert any("damaged" in note for note in report["notes"])


def test_the_newest_line_of_a_perf_map_names_an_address(tmp_path):
    lines = ["5040 10 old", "5000 100 wide", "5080 10 newer", "4000 10 before", "5020 8 short"]
    (tmp_path / "perf-100.map").write_text("\r\n".join(lines))
    names = {
        0x5044: "wide",
        0x5084: "newer",
        0x5094: "wide",
        0x5020: "short",
        0x4010: None,
        0x5100: None,
    }
    threads = [windows.Thread(pc, {"pc": pc, "sp": 0x10000}, bytes(64)) for pc in names]
    dump = windows.Dump("x64", [], threads).write(tmp_path / "app.dmp")
    report = hindcast_json("threads", dump, "--symbols", tmp_path)
    assert [frame["function"] for frame in tops(report)] == list(names.values())


def test_a_sym_file_of_another_build_is_refused(look, tmp_path):
    (tmp_path / "shapes.sym").write_text(SYM.format(system="windows", key="0" * 33, name="a.pdb"))
    name, notes = look("--symbols", tmp_path)
    assert name is None and "shapes.sym is not used" in notes


@pytest.fixture
def server(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            mock.requests.append(self.path)

        def log_message(self, *_):
            pass

    mock = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "served")
    )
    mock.requests, mock.url = [], f"http://127.0.0.1:{mock.server_port}"
    mock.env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache"), "no_proxy": "*"}
    threading.Thread(target=mock.serve_forever, args=[0.02]).start()
    yield mock
    mock.shutdown()
    mock.server_close()


def test_a_server_is_asked_only_when_given_and_only_once(image, look, server, tmp_path):
    pdb = f"shapes.pdb/{image.key}/shapes.pdb"
    exe = f"shapes.exe/{image.timestamp:08X}{image.size:x}/shapes.exe"
    place(image.pdb, tmp_path / "served" / pdb)
    place(image.path, tmp_path / "served" / exe)
    assert look(env={**server.env, "_NT_SYMBOL_PATH": f"srv*{server.url}"})[0] is None
    assert not server.requests
    for _ in range(2):
        assert look("--symbol-server", server.url, env=server.env) == ("large_frame", "")
    assert sorted(server.requests) == [f"/{exe}", f"/{pdb}"]
    assert (tmp_path / "cache/hindcast/symbols" / pdb).stat().st_mode & 0o777 == 0o600


def test_a_wrong_download_is_not_used_or_kept(image, look, server, tmp_path):
    place(image.path, tmp_path / "served" / "shapes.pdb" / image.key / "shapes.pdb")
    name, notes = look("--symbol-server", server.url + "/", env=server.env)
    assert name is None and "is not a PDB file" in notes
    assert not (tmp_path / "cache").exists()


def test_a_server_that_is_down_costs_only_its_symbols(image, look, server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # and not listening
        down = ["--symbol-server", f"http://127.0.0.1:{unused.getsockname()[1]}"]
        name, notes = look(*down, env=server.env)
        assert name is None and "check --symbol-server" in notes
        assert look(*down, "--symbols", image.path.parent, env=server.env) == ("large_frame", "")


def test_a_name_in_the_dump_cannot_leave_the_store(image, server, tmp_path):
    odd = windows.Image(image.path, "x64")
    odd.codeview = odd.codeview[:24] + b"c:\\..\0"
    dump = dump_at(odd, [image.functions()["leaf"]], tmp_path, full=True)
    hindcast_json("threads", dump, "--symbol-server", server.url, env=server.env)
    assert not server.requests


@pytest.mark.parametrize(
    "words", [["why"], ["debug", "-c", "k"], ["query", "@$curthread.Stack.Frames"]], ids=str
)
def test_other_commands_ask_the_server_too(image, server, tmp_path, words):
    place(image.pdb, tmp_path / "served" / "shapes.pdb" / image.key / "shapes.pdb")
    command = [words[0], dump_at(image, [image.functions()["large_frame"]], tmp_path), *words[1:]]
    assert "large_frame" not in hindcast(*command, env=server.env).stdout
    assert "large_frame" in hindcast(*command, "--symbol-server", server.url, env=server.env).stdout
