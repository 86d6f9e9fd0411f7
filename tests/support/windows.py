"""Windows programs built with clang and lld, and minidumps written around them.

The benchmark uses this too, so it does not import pytest.
"""

import re
import struct
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

TOOLS = ["clang", "lld-link", "llvm-dlltool", "llvm-pdbutil", "llvm-objdump"]
TRIPLES = {"x64": "x86_64", "x86": "i686", "arm64": "aarch64"}
X64_ORDER = "ax cx dx bx sp bp si di r8 r9 r10 r11 r12 r13 r14 r15 pc".split()
X86_ORDER = "di si bx dx cx ax bp pc cs flags sp".split()
ARM64_ORDER = [*(f"x{number}" for number in range(29)), "fp", "lr", "sp", "pc"]


def output(*command):
    return subprocess.check_output([str(word) for word in command], text=True)


def build(source, folder, cpu, name=None, imports=None, flags=(), link=()):
    """Links one source file into `folder`, with a PDB beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (name or f"{source.stem}.exe")
    inputs = [path.with_suffix(".obj")]
    options = ["-O2", "-g", "-gcodeview", "-ffreestanding", "-mno-stack-arg-probe", "-w"]
    options += ["-fasynchronous-unwind-tables", *flags]
    output(
        "clang", f"--target={TRIPLES[cpu]}-pc-windows-msvc", *options, "-c", source, "-o", *inputs
    )
    for library, names in (imports or {}).items():
        listing = folder / f"{library}.def"
        listing.write_text("\n".join([f"LIBRARY {library}.dll", "EXPORTS", *names]))
        inputs.append(listing.with_suffix(".lib"))
        output("llvm-dlltool", "-m", "i386:x86-64", "-d", listing, "-l", inputs[-1])
    kind = ["/dll", "/noentry"] if path.suffix == ".dll" else ["/entry:start"]
    options = ["/debug", "/nodefaultlib", "/subsystem:console", "/opt:noref,noicf", *kind, *link]
    output("lld-link", *options, f"/out:{path}", *inputs)
    return Image(path, cpu)


class Image:
    def __init__(self, path, cpu):
        self.path, self.cpu, self.pdb = Path(path), cpu, Path(path).with_suffix(".pdb")
        data = self.path.read_bytes()
        (header,) = struct.unpack_from("<I", data, 0x3C)
        count, self.timestamp, optional = struct.unpack_from("<HI8xH", data, header + 6)
        (self.base,) = struct.unpack_from("<4xI" if cpu == "x86" else "<Q", data, header + 48)
        (self.size,) = struct.unpack_from("<I", data, header + 80)
        self.loaded = bytearray(data[:1024].ljust(self.size, b"\0"))
        self.sections = []
        for index in range(count):
            rva, size, at = struct.unpack_from("<12x3I", data, header + 24 + optional + 40 * index)
            self.loaded[rva : rva + size] = data[at : at + size]
            self.sections.append(rva)
        start = data.index(b"RSDS")
        self.codeview = data[start : data.index(b"\0", start + 24) + 1]
        *numbers, rest, age = struct.unpack_from("<IHH8sI", self.codeview, 4)
        self.key = "{:08X}{:04X}{:04X}{}{:X}".format(*numbers, rest.hex().upper(), age)

    def address(self, section, offset):
        return self.base + self.sections[section - 1] + offset

    def symbols(self, option, kind):
        """Addresses by name, as llvm-pdbutil reads them."""
        text = output("llvm-pdbutil", "dump", option, self.pdb)
        found = re.findall(kind + r" \[size = \d+\] `(.*)`\n.*addr = (\d+):(\d+)", text)
        return {name: self.address(int(section), int(offset)) for name, section, offset in found}

    def functions(self):
        return self.symbols("-symbols", r"S_[GL]PROC32")

    def publics(self):
        return self.symbols("-publics", "S_PUB32")


def context(cpu, registers):
    parts = registers.get("parts", 7)  # the context's flags: 1 is control, 2 integer registers
    order, before, word, size = {
        "x64": (X64_ORDER, struct.pack("<48xI68x", 0x100008 | parts), "Q", 1232),
        "x86": (X86_ORDER, struct.pack("<I152x", 0x10000 | parts), "I", 716),
        "arm64": (ARM64_ORDER, struct.pack("<I4x", 0x400000 | parts), "Q", 912),
    }[cpu]
    values = [registers.get(name, 0) for name in order]
    return (before + struct.pack(f"<{len(values)}{word}", *values)).ljust(size, b"\0")


@dataclass
class Thread:
    id: int
    registers: dict
    stack: bytes = b""  # from the stack pointer
    name: str = ""
    teb: int = 0
    cpu_seconds: int = 0
    flags: int = 0  # of MINIDUMP_THREAD_INFO
    suspensions: int = 0


@dataclass
class Dump:
    cpu: str
    images: list
    threads: list
    memory: dict = field(default_factory=dict)
    full: bool = False  # holds the images, and lists memory as a full dump does
    exception: tuple = ()  # code, parameters; in the first thread
    handles: list = field(default_factory=list)  # value, type, name, thread or owner
    platform: int = 2
    hole: int = 0  # bytes of memory at the end of a full dump, which take no space on disk
    streams: dict = field(default_factory=dict)

    def put(self, content):
        self.data += bytes(-len(self.data) % 4) + content
        return len(self.data) - len(content)

    def locate(self, content):
        return struct.pack("<II", len(content), self.put(content))

    def string(self, text):
        units = text.encode("utf-16le")
        return self.put(struct.pack("<I", len(units)) + units + bytes(2))

    def thread_record(self, thread):
        stack = bytes(8) if self.full else self.locate(thread.stack)
        fields = struct.pack(
            "<II8xQQ", thread.id, thread.suspensions, thread.teb, thread.registers["sp"]
        )
        return fields + stack + self.locate(context(self.cpu, thread.registers))

    def module_record(self, image):
        name = self.string(f"C:\\app\\{image.path.name}")
        fields = struct.pack("<QI4xII52x", image.base, image.size, image.timestamp, name)
        return fields + self.locate(image.codeview) + bytes(24)

    def handle_record(self, value, kind, name, thread):
        word = "I" if self.cpu == "x86" else "Q"
        if kind == "Thread":
            detail = 1, struct.pack(f"<5{word}8x", 0x103, 0, 100, thread, 0)
        else:
            detail = 3, struct.pack(f"<2{word}", 100, thread)
        at = self.put(struct.pack("<3I", 0, detail[0], 12 + len(detail[1])) + detail[1])
        return struct.pack("<QII16xI4x", value, self.string(kind), self.string(name), at)

    def exception_record(self):
        code, parameters = self.exception
        thread = self.threads[0]
        fields = struct.pack("<I4xI12xQQ", thread.id, code, thread.registers["pc"], len(parameters))
        fields += struct.pack(f"<{len(parameters)}Q", *parameters).ljust(120, b"\0")
        return fields + self.locate(context(self.cpu, thread.registers))

    def make_streams(self):
        def counted(records, *sizes):
            return struct.pack(f"<{len(sizes) + 1}I", *sizes, len(records)) + b"".join(records)

        threads = self.threads
        architecture = {"x86": 0, "x64": 9, "arm64": 12}[self.cpu]
        times = [
            struct.pack("<II32xQ16x", each.id, each.flags, each.cpu_seconds * 10**7)
            for each in threads
        ]
        streams = {
            7: struct.pack("<H6x5I28x", architecture, 10, 0, 19041, self.platform, self.string("")),
            15: struct.pack("<3I12x", 24, 1, 100),
            3: counted([self.thread_record(thread) for thread in threads]),
            4: counted([self.module_record(image) for image in self.images]),
            24: counted([struct.pack("<IQ", each.id, self.string(each.name)) for each in threads]),
            17: counted(times, 12, 64),
        }
        if self.exception:
            streams[6] = self.exception_record()
        if self.handles:
            records = b"".join(self.handle_record(*handle) for handle in self.handles)
            streams[12] = struct.pack("<4I", 16, 40, len(self.handles), 0) + records
        return {**streams, **self.streams}

    def write(self, path):
        self.data = bytearray(32 + 12 * 16)
        streams = self.make_streams()
        memory = {**self.memory, **{each.registers["sp"]: each.stack for each in self.threads}}
        if self.full:
            memory.update({image.base: image.loaded for image in self.images})
            sizes = [(address, len(content)) for address, content in memory.items()]
            records = [struct.pack("<QQ", *pair) for pair in [*sizes, (1 << 40, self.hole)]]
            start = self.put(bytes(4)) + 4 + sum(len(each) + 4 for each in streams.values())
            start += 20 + 16 * len(records)
            streams[9] = struct.pack("<QQ", len(records), start) + b"".join(records)
        else:
            records = [struct.pack("<Q", at) + self.locate(each) for at, each in memory.items()]
            streams[5] = struct.pack("<I", len(records)) + b"".join(records)
        directory = [struct.pack("<I", kind) + self.locate(each) for kind, each in streams.items()]
        header = struct.pack("<4s3I16x", b"MDMP", 0xA793, len(directory), 32) + b"".join(directory)
        self.data[: len(header)] = header
        if self.full:
            self.data = self.data.ljust(start, b"\0") + b"".join(memory.values())
        with open(path, "wb") as file:
            file.write(self.data)
            file.truncate(len(self.data) + self.hole)
        return path


def lldb_command(lldb, dump, image):
    """Prints every stack. lldb's other PDB reader needs Windows."""
    steps = [
        f"settings set target.exec-search-paths {image.path.parent}",
        f"target create --core {dump}",
        "thread backtrace all",
    ]
    options = [word for step in steps for word in ("-o", step)]
    return ["env", "LLDB_USE_NATIVE_PDB_READER=1", lldb, "--batch", "--no-lldbinit", *options]


def lldb_frames(text):
    return [int(address, 16) for address in re.findall(r"frame #\d+: (0x\w+)", text)]
