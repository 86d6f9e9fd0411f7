"""The core of a small program, cut down to its own memory, and that program."""

import struct
import subprocess

from support import PROGRAMS, hindcast, read_until
from support.targets import wait_for_states

from . import parts

SEGMENT = struct.Struct("<IIQQQQQQ")
BASE, NOTE, XSTATE = 0x400000, 4, 0x202


def go_table():
    """Of one function, which covers the program's code."""
    names, units, files, values = b"main.run\0", bytes(4), b"main.go\0", b"\0\2\xff\x7f\0"
    functions = struct.pack("<3I2I8x5I", 0, 12, 0x1000, 0, 0, 1, 1, 1, 0, 0) + bytes(8)
    tables = [names, units, files, values, functions]
    offsets = [72 + sum(map(len, tables[:count])) for count in range(len(tables))]
    return struct.pack("<I2xBB8Q", 0xFFFFFFF1, 1, 8, 1, 1, BASE, *offsets) + b"".join(tables)


def small_notes(notes, folder):
    kept = bytearray()
    while notes:
        name, size, kind = struct.unpack_from("<3I", notes)
        length = 12 + -(-name // 4) * 4 + -(-size // 4) * 4
        kept, notes = kept + (b"" if kind == XSTATE else notes[:length]), notes[length:]
    return kept.replace(bytes(folder), b"/app".ljust(len(bytes(folder)), b"_"))


def leave_library(notes, pc_at, sp, stack):
    """The C library is not part of the seed, so each thread returns from it."""
    words = [word for (word,) in struct.iter_unpack("<Q", stack)]
    depth = next(i for i, word in enumerate(words) if BASE < word < BASE + 0x1000)
    struct.pack_into("<Q", notes, pc_at, words[depth])
    struct.pack_into("<Q", notes, pc_at + 24, sp + 8 * depth + 8)


def cut_down(data, folder):
    """Keeps the program's first and writable pages, and the top of each stack."""
    offset, count = struct.unpack_from("<Q16xH", data, 32)
    segments = [SEGMENT.unpack_from(data, offset + i * SEGMENT.size) for i in range(count)]
    notes = small_notes(data[segments[0][2] :][: segments[0][5]], folder)
    pieces, at, stacks = [(NOTE, 0, 0, notes, 0)], -1, {}
    while (at := notes.find(b"\1\0\0\0CORE", at + 1)) >= 0:
        pc_at = at + 12 + 112 + 16 * 8
        stacks[struct.unpack_from("<Q", notes, pc_at + 24)[0]] = pc_at
    for kind, flags, offset, address, _, stored, size, _ in segments[1:]:
        content = data[offset : offset + stored]
        for sp, pc_at in stacks.items():
            if 0 <= sp - address < size:
                stack = content[sp - address :][:640]
                pieces.append((kind, flags, sp, stack, len(stack)))
                leave_library(notes, pc_at, sp, stack)
        if address < BASE * 2:
            skip = len(content) - len(content.lstrip(b"\0")) & ~15
            content = content[skip:].rstrip(b"\0") + bytes(64) if flags & 2 else content[:1024]
            pieces.append((kind, flags, address + skip, content[: size - skip], size - skip))
    out, body = bytearray(data[:64]), b""
    struct.pack_into("<H", out, 56, len(pieces))
    for kind, flags, address, content, size in pieces:
        offset = 64 + len(pieces) * SEGMENT.size + len(body)
        out += SEGMENT.pack(kind, flags, offset, address, 0, len(content), size, 4)
        body += content
    return bytes(out) + body


def seeds(folder):
    program = folder / "program"
    flags = ["-O1", "-g", "-no-pie", "-Wl,-z,noseparate-code", f"-ffile-prefix-map={PROGRAMS}=."]
    subprocess.run(["cc", *flags, "query/data.c", "-o", program], cwd=PROGRAMS, check=True)
    options = {"cwd": folder, "env": {}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["./program"], **options) as process:
        try:
            read_until(process, "ready")
            wait_for_states(process.pid, "S")
            hindcast("dump", process.pid, "-o", folder / "core")
        finally:
            process.kill()
    core = cut_down((folder / "core").read_bytes(), folder)
    yield "core", "variables", parts(core, program.read_bytes(), b"7f0000000000 ffffffffff jit\n")
    (folder / "go").write_bytes(go_table())
    changes = ["--strip-all", "-R", ".eh_frame", "--add-section", f".gopclntab={folder}/go"]
    subprocess.run(["objcopy", *changes, program], check=True)
    yield "core", "go", parts(core, program.read_bytes())
