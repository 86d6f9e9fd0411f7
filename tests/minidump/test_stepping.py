"""Runs Windows code under QEMU, and unwinds from a dump of every instruction that it executes."""

import json
import shutil
import socket
import struct

import pytest

from support import hindcast, hindcast_json, require, wait_until, windows

CHAIN = "leaf saves_registers large_frame keeps_floats moves_stack chained start".split()
MACHINES = {  # QEMU's name, the ELF machine, the registers in the order of gdb's protocol
    "x64": ("x86_64", 62, "ax bx cx dx si di bp sp r8 r9 r10 r11 r12 r13 r14 r15 pc".split()),
    "x86": ("i386", 3, "ax cx dx bx sp bp si di pc".split()),
    "arm64": ("aarch64", 183, windows.ARM64_ORDER),
}


def as_elf(image, path):
    """The loaded image, with its first page replaced by ELF headers and a call of `start`."""
    machine, size, entry = MACHINES[image.cpu][1], image.size, image.base + 256
    distance = image.functions()["start"] - entry
    call = struct.pack("<Bi", 0xE8, distance - 5)
    if image.cpu == "arm64":
        call = struct.pack("<I", 0x94000000 | distance // 4)
    if image.cpu == "x86":
        header = struct.pack(
            "<3B9xHH5I6H", 1, 1, 1, 2, machine, 1, entry, 52, 0, 0, 52, 32, 1, 0, 0, 0
        )
        header += struct.pack("<8I", 1, 0, image.base, 0, size, size, 7, 4096)
    else:
        header = struct.pack(
            "<3B9xHHI3QI6H", 2, 1, 1, 2, machine, 1, entry, 64, 0, 0, 64, 56, 1, 0, 0, 0
        )
        header += struct.pack("<II6Q", 1, 7, 0, image.base, 0, size, size, 4096)
    path.write_bytes(((b"\x7fELF" + header).ljust(256) + call).ljust(4096) + image.loaded[4096:])
    path.chmod(0o700)
    return path


def ask(link, request):
    link.sendall(f"+${request}#{sum(request.encode()) % 256:02x}".encode())
    reply = b""
    while reply[-3:-2] != b"#":
        reply += link.recv(65536) or pytest.fail("QEMU ended")
    return reply[reply.index(b"$") + 1 : -3].decode()


def each_instruction(image, spawn, folder):
    qemu, _, names = MACHINES[image.cpu]
    program = as_elf(image, folder / "program")
    spawn(require(f"qemu-{qemu}"), "-g", "gdb", program, cwd=folder)
    with socket.socket(socket.AF_UNIX) as link:
        wait_until(lambda: link.connect_ex(str(folder / "gdb")) == 0, "QEMU's debug socket")
        layout, top = f"<{len(names)}{'I' if image.cpu == 'x86' else 'Q'}", None
        while ask(link, "s").startswith("T05"):
            registers = dict(zip(names, struct.unpack_from(layout, bytes.fromhex(ask(link, "g")))))
            if not 4096 <= registers["pc"] - image.base < image.size:
                return
            top = top or registers["sp"] + 16
            parts = [(at, min(1024, top - at)) for at in range(registers["sp"], top, 1024)]
            stack = "".join(ask(link, f"m{at:x},{size:x}") for at, size in parts)
            yield windows.Thread(4, registers, bytes.fromhex(stack))
        pytest.fail("the program crashed")


def frames_of(dump, *arguments):
    return hindcast_json("threads", dump, *arguments)["threads"][0]["frames"]


@pytest.mark.parametrize(
    "cpu, flags",
    [
        ("x64", ()),
        ("arm64", ()),
        ("arm64", ("-fno-omit-frame-pointer",)),
        ("x86", ("-fomit-frame-pointer",)),
    ],
)
def test_every_instruction_unwinds_to_the_true_callers(build, spawn, tmp_path, cpu, flags):
    image = build("shapes.c", cpu, flags=flags)
    seen, wrong = set(), []
    for thread in each_instruction(image, spawn, tmp_path):
        dump = windows.Dump(cpu, [image], [thread]).write(tmp_path / "step.dmp")
        frames = frames_of(dump, "--symbols", image.path.parent)
        names = [frame["function"] for frame in frames]
        seen.add(names[0])
        # x86 frame data leaves out pushed arguments, and a frame found beyond them is so marked.
        allowed = {"cfi", "scan"} if cpu == "x86" else {"cfi"}
        by_tables = {frame["trust"] for frame in frames[1:] if frame["function"]} <= allowed
        if [name for name in names if name] != CHAIN[CHAIN.index(names[0]) :] or not by_tables:
            wrong.append([(frame["function"], frame["offset"], frame["trust"]) for frame in frames])
    assert seen == set(CHAIN)
    assert not wrong, "\n".join(map(json.dumps, wrong))


@pytest.fixture
def in_leaf(build, spawn, tmp_path):
    def stop(cpu, flags=()):
        image = build("shapes.c", cpu, flags=flags)
        leaf = image.functions()["leaf"]
        steps = each_instruction(image, spawn, tmp_path)
        return image, next(thread for thread in steps if thread.registers["pc"] == leaf)

    return stop


@pytest.mark.parametrize("cpu", ["x64", "arm64"])
def test_a_full_dump_needs_no_files_and_exports_name_only_themselves(in_leaf, tmp_path, cpu):
    image, thread = in_leaf(cpu)
    dump = windows.Dump(cpu, [image], [thread], full=True).write(tmp_path / "full.dmp")
    frames = frames_of(dump)[: len(CHAIN)]
    assert [frame["function"] for frame in frames] == ["leaf", *[None] * 5, "start"]
    assert {frame["trust"] for frame in frames[1:]} == {"cfi"}


def test_x86_without_symbols_follows_ebp(in_leaf, tmp_path):
    image, thread = in_leaf("x86", ("-O0",))
    dump = windows.Dump("x86", [image], [thread], full=True).write(tmp_path / "full.dmp")
    frames = frames_of(dump)
    named = frames_of(dump, "--symbols", image.path.parent)[: len(CHAIN)]
    assert [frame["address"] for frame in frames[: len(CHAIN)]] == [f["address"] for f in named]
    assert {frame["trust"] for frame in frames[2 : len(CHAIN)]} == {"frame-pointer"}


def test_callers_found_without_the_image_are_marked(in_leaf, tmp_path):
    image, thread = in_leaf("x64")
    dump = windows.Dump("x64", [image], [thread]).write(tmp_path / "small.dmp")
    shutil.copy(image.pdb, tmp_path)
    frames = frames_of(dump, "--symbols", tmp_path)
    assert frames[1]["function"] == "saves_registers"
    assert {frame["trust"] for frame in frames[1:]} == {"scan"}
    assert "MiniDumpWithFullMemory" in hindcast("threads", dump, "--symbols", tmp_path).stdout


def test_lldb_finds_the_same_frames(in_leaf, tmp_path):
    image, thread = in_leaf("x64")
    dump = windows.Dump("x64", [image], [thread], exception=(0xC0000005, [0, 0]))
    path = dump.write(tmp_path / "small.dmp")
    theirs = windows.lldb_frames(
        windows.output(*windows.lldb_command(require("lldb"), path, image))
    )
    ours = frames_of(path, "--symbols", image.path.parent)
    assert [int(frame["address"], 16) for frame in ours[:5]] == theirs[:5]
