"""A recording with every kind of record and its index, and a session of gdb's packets."""

import struct

import zstandard
from support.trace_file import EVENTS, FACTS, FILE, FILE_BLOCK, IMAGE, Chunk

from . import parts

CODE, DATA, HOME, WAIT, REPEAT = 0x1000, 0x8000, 0x7A000000, 6, 8
PACKETS = """qSupported:multiprocess+;swbreak+;exec-events+
~+-\3$?#3f$g#00
QStartNoAckMode
QPassSignals:e;1b;
Hgp2a.2a
Tp2a.2b
qC
g
m1000,40
qXfer:features:read:target.xml:0,80
qXfer:threads:read::0,fff
qXfer:auxv:read::0,fff
qXfer:siginfo:read::0,80
qXfer:exec-file:read:2a:0,fff
qXfer:libraries-svr4:read::0,fff
qSymbol:1000:5f7468726561645f64625f6c696e6b5f6d61705f6c5f746c735f6d6f646964
qGetTLSAddr:p2a.2a,8,1100
vFile:setfs:0
vFile:open:2f6170702f73686f70,0,0
vFile:pread:1,10,0
vFile:fstat:1
vFile:close:1
vFile:open:2f70726f632f34322f6d617073,0,0
Z0,1004,1
Z2,8000,8
vCont;r1000,1008:p2a.2a;c
bs
z0,1004,1
bc
c
qRcmd,6b
D"""


def number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def record(kind, *fields, data=b""):
    head = bytes([kind, len(fields) | 128 * bool(data)])
    return head + b"".join(map(number, [*fields, *([len(data)] if data else [])])) + data


def recording():
    auxv = struct.pack("<8Q", 3, CODE, 5, 3, 9, CODE, 7, CODE)
    image = record(52, 0, HOME, 42, data=auxv) + record(17, CODE, 4096, 5, 1, 0)
    image += record(17, DATA, 0x4000, 3, 0, 0, data=b"[heap]") + record(53, 0x9000, 228)
    image += record(16, DATA, 2, data=b"hello") + record(64, DATA + 4096, 4096)
    image += record(32, 0, 42, data=bytes(16)) + record(34, 0) + record(37, 0, data=b"main")
    first = record(49, 1_770_000_000 * 10**9) + record(1, 5, 0, 56, 86) + record(32, 1, 43)
    first += record(50, 3, 0, data=b"/app/list") + record(54, data=b"mark")
    turns = record(3, 9, 0, 1, CODE, DATA) + record(34, 1) + record(2, 1, 0) + record(34, 0)
    last = record(49, 1_770_000_002 * 10**9) + record(19, CODE, 4096, 7) + record(21, DATA, 4096)
    last += record(20, DATA, 4096, 0x20000, 8192, 0) + record(18, CODE + 4096, 4096)
    last += record(48, 1, data=b"out") + record(33, 1) + record(3, 2, 0, 0, CODE, DATA)
    last += record(38, 11, 2, 16, 1) + record(51, 139)
    facts = "mode=launch program=/app/shop argument=shop variable=HOME features=3 signal=11 end=x "
    return [
        Chunk(FACTS, 0, facts.replace(" ", "\0").encode()),
        Chunk(FILE, 1, struct.pack("<Q", 8) + b"/app/shop"),
        Chunk(FILE_BLOCK, 1 << 32, b"\x7fELF...."),
        Chunk(IMAGE, 0, image),
        Chunk(EVENTS, 0, first),
        Chunk(EVENTS, 7, turns),
        Chunk(REPEAT, 7, b""),
        Chunk(EVENTS, 0, last),
    ], image


def index():
    data = b"\x89HCI\r\n\x1a\n" + struct.pack("<QQ", 2, 0)

    def blob(content):
        nonlocal data
        packed, offset = zstandard.compress(content), len(data)
        data += struct.pack("<II", len(packed), len(content)) + packed
        return offset

    whole = blob(bytes(8192)) * 16
    pages = blob(struct.pack("<6Q", DATA, whole, 0, DATA + 4096, whole + 1, whole))
    threads, written = blob(record(32, 0, 42)), blob(struct.pack("<QQ", DATA, DATA + 4096))
    return data + struct.pack("<7Q", 6, 2, 0, threads, pages, written, 1)


def loaded_program():
    """Its headers, and the loader's list with one library."""
    segments = [(6, 0), (3, 0xF0), (2, 0xB0)]
    memory = b"".join(struct.pack("<I12xQ8xQ16x", kind, at, 8) for kind, at in segments)
    memory = memory.ljust(0xB0, b"\0") + struct.pack("<8Q", 21, CODE + 0xD0, 0, 0, 1, 0x1100, 0, 0)
    links = struct.pack("<8Q", 0, 0x10F0, 0x10B0, 0x1120, 0, 0x10F0, 0x10B0, 0)
    return memory + b"/app/ld".ljust(16, b"\0") + links


def seeds(folder):
    header = b"\x89HCT\r\n\x1a\n" + struct.pack("<Q", 1)
    chunks, image = recording()
    whole = header + b"".join(chunk.encode() for chunk in chunks)
    yield "trace", "threads", parts(whole, index(), b"2026-02-02T02:40:01.25Z")
    again = [Chunk(IMAGE, 0, image.replace(b"\0", b"\x20", 1)), Chunk(WAIT, 0, record(2, 1, 0))]
    cut_off = header + b"".join(chunk.encode() for chunk in chunks[1:6] + again)
    yield "trace", "two-images", parts(cut_off, b"", b"1A:2")
    yield "gdb", "session", parts(PACKETS.encode(), loaded_program())
