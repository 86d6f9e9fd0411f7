"""Reads and rewrites trace files, by docs/trace-format.md alone."""

import struct
from dataclasses import dataclass
from pathlib import Path

import xxhash
import zstandard

HEADER_SIZE = 16
CHUNK_HEAD = struct.Struct("<HHIQQI")
FACTS, FILE, FILE_BLOCK, IMAGE, EVENTS = range(1, 6)


@dataclass
class Chunk:
    type: int
    key: int
    data: bytes
    offset: int = 0

    def encode(self):
        size = len(self.data)
        head = CHUNK_HEAD.pack(self.type, 0, size, self.key, _sum(self.data), size)
        return head + struct.pack("<I", _sum(head) & 0xFFFFFFFF) + self.data


def _sum(data):
    return xxhash.xxh3_64_intdigest(data)


def read_chunks(path):
    content, offset, chunks = Path(path).read_bytes(), HEADER_SIZE, []
    while offset < len(content):
        kind, flags, stored_size, key, checksum, size = CHUNK_HEAD.unpack_from(content, offset)
        data = content[offset + 32 : offset + 32 + stored_size]
        assert _sum(data) == checksum
        if flags & 1:
            data = zstandard.ZstdDecompressor().decompress(data, size)
        chunks.append(Chunk(kind, key, data, offset))
        offset += 32 + stored_size
    return chunks


def write_chunks(path, chunks):
    """Replaces a trace's chunks, with checksums that are right."""
    header = Path(path).read_bytes()[:HEADER_SIZE]
    Path(path).write_bytes(header + b"".join(chunk.encode() for chunk in chunks))
