"""Minidumps of a few threads for each processor, with their module's image, symbols and PDB."""

import re
import struct

from support import PROGRAMS, ROOT, windows

from . import parts

BLOCK = 512
SYMBOLS = """MODULE windows {cpu} {key} app.pdb
FILE 0 ledger.cc
INLINE_ORIGIN 0 helper(int)
FUNC 1000 80 0 static int bank::Ledger<char, 2>::post(char const *) const
INLINE 0 41 0 0 1008 8
1000 80 40 0
PUBLIC 1080 0 ?run@Pool@@QEAAXXZ
STACK CFI INIT 1000 100 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 1004 .cfa: $rsp 24 + $rbp: .cfa -16 + ^
STACK WIN 4 1000 80 4 0 8 4 10 0 1 $T0 .raSearch = $eip $T0 ^ = $esp $T0 4 + = $T1 $esp 8 @ =
STACK WIN 0 1080 200 4 0 8 4 10 0 0 1
"""


def shrink_pdb(path):
    """With the smallest blocks, and without the hash tables and this machine's folders."""
    data = path.read_bytes()
    size, directory_size, listing = struct.unpack_from("<I8xI4xI", data, 32)
    (first,) = struct.unpack_from("<I", data, listing * size)
    count, *numbers = struct.unpack_from(f"<{directory_size // 4}I", data, first * size)
    blocks, out, sizes, places = iter(numbers[count:]), bytearray(BLOCK), [], []
    for length in numbers[:count]:
        found = [next(blocks) * size for _ in range(-(-length // size))]
        stream = b"".join(data[at : at + size] for at in found)[:length]
        stream = b"" if b"\x1a\x09\x2f\xf1" in stream[:40] else stream
        for folder in map(bytes, [path.parent, ROOT]):
            stream = stream.replace(folder, b"C:".ljust(len(folder), b"_"))
        sizes.append(len(stream))
        for at in range(0, len(stream), BLOCK):
            places.append(len(out) // BLOCK)
            out += stream[at : at + BLOCK].ljust(BLOCK, b"\0")
    directory = struct.pack(f"<{1 + count + len(places)}I", count, *sizes, *places)
    last = len(out) // BLOCK
    out[:56] = data[:32] + struct.pack("<6I", BLOCK, 1, last + 2, len(directory), 0, last)
    return bytes(out) + struct.pack("<I", last + 1).ljust(BLOCK, b"\0") + directory


def build(source, folder, cpu):
    flags = [f"-ffile-prefix-map={PROGRAMS}=.", "-fdebug-compilation-dir=.", "-gno-column-info"]
    flags += ["-gno-record-command-line"]
    link = ["/pdbaltpath:app.pdb", "/pdbsourcepath:C:"]
    source = PROGRAMS / "windows" / source
    return windows.build(source, folder, cpu, "app.dll", flags=flags, link=link)


def dump(image, folder):
    """Each thread is just after a call, and has the other return addresses on its stack."""
    listing = windows.output("llvm-objdump", "-d", image.path)
    returns = [int(at, 16) for at in re.findall(r"\t(?:call.|bl)\t.*\n *(\w+):", listing)]
    stack = struct.pack(f"<{len(returns) * 3}{'I' if image.cpu == 'x86' else 'Q'}", *returns * 3)
    threads = []
    for id, pc in enumerate(returns[::2], 1):
        frame = (id << 16) + 32
        registers = {"pc": pc, "sp": id << 16, "bp": frame, "fp": frame, "lr": returns[1]}
        threads.append(windows.Thread(id * 4, registers, stack, "worker", teb=0x9000))
    made = windows.Dump(image.cpu, [image], threads, {0x9000: stack})
    made.exception = 0xE06D7363, [0x19930520, 0x9000, 0x9000, image.base]
    made.handles = [(0x40, "Mutant", "ledger", 8), (0x44, "Thread", "", 4)]
    made.streams[16] = struct.pack("<IIQQ16xQII8x", 16, 48, 1, 0x9000, 4096, 0x1000, 4)
    made.streams[0x47670001] = struct.pack("<3I", 3, 8, 4)
    return made


def seeds(folder):
    for cpu in windows.TRIPLES:
        image = build("shapes.c", folder, cpu)
        made, pdb = dump(image, folder), shrink_pdb(image.pdb)
        files = [made.write(folder / "dump").read_bytes(), image.path.read_bytes()]
        yield "minidump", cpu, parts(*files, b"", pdb if cpu == "x86" else b"")
        symbols = SYMBOLS.format(cpu=cpu, key=image.key).encode()
        if cpu == "x86":
            yield "pdb", "frames", pdb
            yield "minidump", "breakpad-x86", parts(files[0], b"", symbols)
        if cpu == "x64":
            made.platform, made.exception = 0x8201, (11, [])
            made.streams[0x47670009] = b"180000000-180004000 r-xp 00000000 08:01 7 /app/app.dll\n"
            image.codeview = b"LEpB" + bytes(16)
            symbols = symbols.replace(image.key.encode(), b"0" * 33)
            yield "minidump", "breakpad", parts(
                made.write(folder / "dump").read_bytes(), b"", symbols
            )
    yield "pdb", "inlines", shrink_pdb(build("inlines.cc", folder, "x64").pdb)
