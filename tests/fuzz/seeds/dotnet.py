"""An event stream with a collection, a heap walk and a rundown; a PDB; and logs of counters."""

import struct

from support import counter_logs

RUNTIME = "Microsoft-Windows-DotNETRuntime"
CODE, TYPE, OBJECTS = 0x7000, 0xABC, [0x1000, 0x1018, 0x1030]


def text(words):
    return (words + "\0").encode("utf-16le")


def batch(records):
    return struct.pack("<IIH", 0, len(records), 0) + b"".join(records)


EVENTS = [
    (10, struct.pack("<IIHQQ", 100, 1, 0, 100_000, TYPE) + text("Shop.Order")),
    (9, struct.pack("<II", 1, 0)),
    (1, struct.pack("<4I", 1, 2, 1, 0)),
    (15, struct.pack("<IHQQIIB", 1, 0, TYPE, 5, 0, 0, 0) + text("Ring`1[Link]") + bytes(4)),
    (16, batch([struct.pack("<QBIQ", OBJECTS[0], 0, 0, 9)])),
    (17, batch([struct.pack("<3Q", *OBJECTS)])),
    (38, struct.pack("<I10xQQ12x", 1, 0x500, OBJECTS[1]) + text("s_all")),
    (18, batch([struct.pack("<4Q", address, 24, TYPE, 1) for address in OBJECTS])),
    (19, batch([struct.pack("<QI", address, 0) for address in reversed(OBJECTS)])),
    (2, struct.pack("<II", 1, 2)),
    (4, struct.pack("<8Q30x2Q", *range(10))),
    (3, bytes(2)),
    (144, struct.pack("<3QI8x", 9, 5, CODE, 64) + text("Shop.Cart") + text("Add")),
    (154, struct.pack("<Q16x", 5) + text("/app/Shop.dll")),
]


def description(event):
    provider = RUNTIME + "Rundown" * (event > 100)
    fields = struct.pack("<4I", 2, 1, 1, 9) + text("N") + text("") + b"\x12\0\0\0" + text("S")
    head = struct.pack("<I", event) + text(provider) + struct.pack("<I", event) + text("")
    return head + struct.pack("<QII", 0, 3, 4) + (fields if event == 10 else bytes(4))


def block(events, compressed):
    content = struct.pack("<HH", 4, compressed)
    for number, (kind, payload) in enumerate(events, 1):
        size = len(payload)
        if compressed:
            content += bytes([0x8F, kind | 128, kind >> 7, 0, 7, 0, 7, 1, 9, size | 128, size >> 7])
        else:
            content += bytes(-len(content) % 4)
            content += struct.pack("<3I2Q2IQ32xI", 0, kind, number, 7, 7, 0, 1, number, size)
        content += payload
    return content


def stream(compressed):
    data = b"Nettrace\x14\0\0\0!FastSerialization.1"
    for name, content in {
        b"Trace": struct.pack("<16xQQ4I", 0, 1000, 8, 42, 2, 0),
        b"MetadataBlock": block([(0, description(event)) for event, _ in EVENTS], True),
        b"StackBlock": struct.pack("<3I2Q", 1, 1, 16, CODE + 8, 1),
        b"EventBlock": block(EVENTS, compressed),
        b"SPBlock": struct.pack("<QIQI", 0, 1, 7, len(EVENTS)),
    }.items():
        data += b"\5\5\1" + struct.pack("<3I", 2, 2, len(name)) + name + b"\6"
        if name != b"Trace":
            data += struct.pack("<I", len(content)) + bytes(-len(data) % 4)
        data += content + b"\6"
    return data + b"\1"


def portable_pdb():
    """One method: line 300, hidden code, 3 lines back, and then 2 on in another file."""
    points = [0, 1, 0, 0, 5, 0x81, 0x2C, 9, 10, 0, 0, 10, 1, 0, 0x7B, 0, 0, 2, 10, 0, 5, 4, 0]
    blobs = [b"", b"src", b"A.cs", b"B.cs", b"/\0\1\5", b"/\1\x0a", bytes(points)]
    tables = struct.pack("<6xBB2Q2I", 0, 1, 3 << 0x30, 0, 2, 1)
    streams = {
        b"#Pdb": bytes(32),
        b"#~": tables + struct.pack("<H6xH6x2H", 15, 20, 0, 24),
        b"#Blob": b"".join(bytes([len(blob)]) + blob for blob in blobs),
    }
    data, offset = struct.pack("<4s8xI12s2H", b"BSJB", 12, b"PDB v1.0", 0, 3), 80
    for name, content in streams.items():
        data += struct.pack("<2I", offset, len(content)) + name + bytes(4 - len(name) % 4)
        offset += len(content)
    return data.ljust(80, b"\0") + b"".join(streams.values())


def seeds(folder):
    yield "portable", "lines", portable_pdb()
    yield "nettrace", "compressed", stream(True)
    yield "nettrace", "plain", stream(False)
    for tool, lines, options in [
        ("old", 31, {"separator": ";", "mark": ",", "date": "%d.%m.%Y %H:%M:%S"}),
        ("new", 16, {"date": "%Y-%m-%dT%H:%M:%S+01:00"}),
        ("perfmon", 25, {"date": "%b %d %Y %I:%M:%S %p"}),
    ]:
        log = counter_logs.write(folder / "log", tool, "managed", **options).read_bytes()
        yield "tables", f"counters-{tool}", b"".join(log.splitlines(keepends=True)[:lines])
