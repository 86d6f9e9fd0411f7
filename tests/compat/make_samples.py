"""Writes the stored samples for a new format version. Those of a released one never change.

    PYTHONPATH=tests unshare --map-root-user --mount python3 tests/compat/make_samples.py NEW_FOLDER

All runs in /srv, on a private mount, so the samples name no path of the machine. Its kernel and
processor are taken out of the facts, and the vDSO, which is the kernel's code, becomes zeroes.
"""

import io
import os
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import xxhash
import zstandard

from support import HINDCAST, PROGRAMS, ROOT, dotnet, hindcast, read_until
from support.trace_file import CHUNK_HEAD, FACTS, HEADER_SIZE

WORK = Path("/srv")
RING = ["--ring", "--max-file", "1"]


def own_vdso():
    bounds = re.search(r"(\w+)-(\w+) .*\[vdso\]", Path("/proc/self/maps").read_text()).groups()
    start, end = (int(bound, 16) for bound in bounds)
    with open("/proc/self/mem", "rb") as memory:
        memory.seek(start)
        return memory.read(end - start)


def without_vdso(data):
    vdso = own_vdso()
    while (start := data.find(vdso[:256])) >= 0:
        data = data[:start] + bytes(len(vdso)) + data[start + len(vdso) :]
    assert b"__vdso_" not in data
    return data


def neutral(content):
    """A file of chunks. Those that say nothing of the machine stay as the recorder wrote them."""
    result, offset = content[:HEADER_SIZE], HEADER_SIZE
    while offset < len(content):
        kind, flags, stored_size, key, _, size = CHUNK_HEAD.unpack_from(content, offset)
        chunk = content[offset : offset + 32 + stored_size]
        offset += len(chunk)
        old = zstandard.decompress(chunk[32:], size) if flags & 1 else chunk[32:]
        new = without_vdso(old)
        if kind == FACTS:
            new = re.sub(rb"(^|\0)(kernel|processor)=[^\0]*", rb"\1\2=any", new)
        if new != old:
            stored = zstandard.compress(new) if flags & 1 else new
            checksum = xxhash.xxh3_64_intdigest(stored)
            head = CHUNK_HEAD.pack(kind, flags, len(stored), key, checksum, len(new))
            chunk = head + struct.pack("<I", xxhash.xxh3_64_intdigest(head) % 2**32) + stored
        result += chunk
    return result


def start_recording(name, *flags):
    command = [HINDCAST, "record", "--cpu", "x86-64-v2", *flags, "-o", f"{name}.hct"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, "--", "/srv/ledger", name], env={}, **pipes)


def make_trace(out, name, *flags):
    recorder = start_recording(name, *flags)
    (out / f"{name}.out").write_text(recorder.communicate()[0])
    (out / f"{name}.hct").write_bytes(neutral(Path(f"{name}.hct").read_bytes()))


def make_unfinished_ring(out):
    recorder = start_recording("unfinished", *RING)
    lines = read_until(recorder, "balance")
    (out / "unfinished.out").write_text("".join(f"{line}\n" for line in lines))
    time.sleep(3)  # until the recorder has written the wait
    recorder.kill()
    recorder.communicate()
    for old in sorted(Path("unfinished.hct.ring").glob("segment-*"))[:-1]:
        old.unlink()  # as the ring drops history
    with tarfile.open(out / "unfinished.tar.xz", "w:xz") as archive:
        for path in [Path("unfinished.hct"), *sorted(Path("unfinished.hct.ring").iterdir())]:
            content = (without_vdso if path.name == "pages" else neutral)(path.read_bytes())
            entry = tarfile.TarInfo(str(path))
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def make_snapshot(out):
    assembly = dotnet.compile_program("Ledger.cs")
    for path in (assembly, assembly.with_suffix(".runtimeconfig.json")):
        shutil.copy(path, WORK)
    host = dotnet.runtime().host
    subprocess.run(["mount", "--mkdir", "--bind", host.parent, WORK / "dotnet"], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    libraries = {"LD_LIBRARY_PATH": str(host.parents[1])}
    command = [WORK / "dotnet" / host.name, assembly.name]
    with subprocess.Popen(command, env=dotnet.QUIET | libraries, **pipes) as child:
        read_until(child, "ready")
        hindcast("snapshot", child.pid, "-o", out / "ledger.gcdump")


def main():
    out = Path(sys.argv[1]).resolve()
    out.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "work", WORK], check=True)
    os.chdir(WORK)
    shutil.copy(PROGRAMS / "compat" / "ledger.c", WORK)
    flags = ["-g", "-nostdlib", "-static", "-fno-stack-protector", "-fno-ident"]
    flags += [f"-I{ROOT}/include", f"-ffile-prefix-map={ROOT}={WORK}"]
    subprocess.run(["cc", *flags, "ledger.c", "-o", "ledger"], check=True)
    Path("rate.txt").write_text("4\n")
    make_trace(out, "plain")
    make_trace(out, "ring", *RING)
    make_trace(out, "intervals", "--manual")
    make_unfinished_ring(out)
    make_snapshot(out)


if __name__ == "__main__":
    main()
