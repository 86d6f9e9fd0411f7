"""The dump of a made-up kernel of four pages: three tasks, a module and a log with a panic."""

import struct
import zlib

PAGE = 4096
FUNCTIONS = ["_stext", "__switch_to", "schedule", "mutex_lock", "panic", "kthread", "ret_from_fork"]
# Each member takes eight bytes, unless it is one of these structures.
TYPES = {
    "list_head": "next prev",
    "cpu_context": "x19 fp sp pc",
    "thread_struct": "sp cpu_context:cpu_context",
    "signal_struct": "thread_head:list_head",
    "inactive_task_frame": "bp ret_addr",
    "pt_regs": "regs sp pc ip stackframe",
    "rq": "curr idle clock clock_task",
    "module_layout": "base text_size",
    "module_kobject": "mod",
    "mod_kallsyms": "symtab strtab num_symtab",
    "module": "list:list_head name mkobj:module_kobject core_layout:module_layout kallsyms",
    "task_struct": "tasks:list_head thread_node:list_head pid tgid __state on_cpu stack signal "
    "real_parent group_leader comm thread:thread_struct",
    "prb_data_blk_lpos": "begin next",
    "prb_desc": "state_var text_blk_lpos:prb_data_blk_lpos",
    "printk_info": "ts_nsec text_len",
    "prb_desc_ring": "count_bits descs infos head_id tail_id",
    "prb_data_ring": "size_bits data",
    "printk_ringbuffer": "desc_ring:prb_desc_ring text_data_ring:prb_data_ring",
}
LOG = b"BUG: bad\nKernel panic - not syncing: test\nCPU: 0 PID: 2 Comm: job"


def words(*values):
    return struct.pack(f"<{len(values)}Q", *(value % 2**64 for value in values))


def btf():
    strings, types, known = bytearray(1), struct.pack("<4I", 0, 1 << 24, 8, 64), {"": (1, 8)}

    def name(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text) - 1

    for structure, members in TYPES.items():
        size, entries = 0, b""
        for member, _, kind in (each.partition(":") for each in members.split()):
            entries += struct.pack("<3I", name(member), known[kind][0], size * 8)
            size += known[kind][1]
        known[structure] = len(known) + 1, size
        types += struct.pack("<3I", name(structure), 4 << 24 | len(entries) // 12, size) + entries
    header = struct.pack("<HBx5I", 0xEB9F, 1, 24, 0, len(types), len(types), len(strings))
    return header + types + strings


class Kernel:
    def __init__(self, arm):
        self.arm, self.memory, self.symbols = arm, bytearray(), {}
        self.base = 0xFFFF800000010000 if arm else 0xFFFFFFFF81000000
        self.physical = self.base % 2**39
        for name in FUNCTIONS:  # a frame record, and a call of the function before
            self.put(struct.pack("<5I", 0xA9BF7BFD, 0x910003FD, 0x97FFFFF8, 0xA8C17BFD, 0xD65F03C0))
            self.symbols[name] = self.here() - 24
        self.returns = [self.symbols[name] + 12 for name in FUNCTIONS[1:]]
        self.put(btf(), "_etext")
        self.put_tables()
        self.put_log()
        self.put_tasks()

    def here(self):
        return self.base + len(self.memory)

    def put(self, content, name=None, alignment=8):
        self.memory += bytes(-len(self.memory) % alignment)
        address = self.here()
        self.memory += content + bytes(-len(content) % 8)
        self.symbols.update({name: address} if name else {})
        return address

    def put_tables(self):
        self.put(struct.pack("<i", self.base - self.here()), "__start_orc_unwind_ip")
        self.symbols["__stop_orc_unwind_ip"] = self.here() - 4
        self.put(struct.pack("<hhH", 16, -16, 0x214), "__start_orc_unwind")
        # One block at the top level maps everything.
        self.root = self.put(words(1 if self.arm else 0x81)) - (self.base >> 39) % 512 * 8
        text = self.put(words(0) * 3 + words(0, self.base + 0x100000, 0) + b"\0mod_run\0")
        self.memory[text - self.base + 24] = 1
        table = self.put(words(text, text + 48, 2))
        module = self.put(b"", alignment=64)
        self.put(words(*[module + 56] * 2, 0x646F6D, module, self.base + 0x100000, 64, table))
        self.put(words(module, module), "modules")

    def put_log(self):
        text, info = self.put(words(0) + LOG), self.put(words(10**9, len(LOG)))
        descriptor = self.put(words(2 << 62, 0, 8 + len(LOG)))
        self.put(words(self.put(words(1, descriptor, info, 0, 0, 8, text))), "prb")

    def put_tasks(self):
        first, size = self.put(b"", "init_task"), 160
        stacks = [self.base + PAGE * page for page in (2, 2, 3)]
        for pid, stack in enumerate(stacks):
            task, fp = self.here(), stack + PAGE - 16 * len(self.returns)
            links = [first + (pid + step) % 3 * size for step in (1, -1)]
            self.put(words(*links, task + 16, task + 16, pid, pid, pid, pid == 2, stack, task + 16))
            self.put(words(first, task, 0x626F6A, fp, 0, fp, fp, self.returns[0], 0, 0))
        self.put(words(first + 2 * size, first, 9, 9), "runqueues")
        self.symbols.update(__start_init_task=stacks[0], __end_init_task=stacks[0] + PAGE)
        self.put_kallsyms()
        names = [b"Linux", b"node", b"6.6.0"]
        self.put(b"".join(name.ljust(65, b"\0") for name in names), "init_uts_ns")
        for stack in stacks[1:]:
            self.fp = stack + PAGE - 16 * len(self.returns)
            assert self.here() < self.fp
            self.memory += bytes(self.fp - self.here())
            for pc in self.returns[1:]:
                self.put(words(self.here() + 16, pc))
            self.put(words(0, 0))

    def put_kallsyms(self):
        listed = sorted((address, "T" + name) for name, address in self.symbols.items())
        listed += [(listed[-1][0], "dx")] * (257 - len(listed))
        names = [bytes([len(name)]) + name.encode() for _, name in listed]
        offsets = [address - self.base for address, _ in listed]
        self.put(struct.pack(f"<{len(listed)}I", *offsets), "kallsyms_offsets")
        self.put(words(self.base), "kallsyms_relative_base")
        self.put(words(len(listed)), "kallsyms_num_syms")
        self.put(b"".join(names), "kallsyms_names")
        self.put(struct.pack("<2I", 0, sum(map(len, names[:256]))))
        self.put(b"".join(bytes([i or 1, 0]) for i in range(256)), "kallsyms_token_table")
        self.put(struct.pack("<256H", *range(0, 512, 2)), "kallsyms_token_index")

    def info(self):
        shown = [name for name in self.symbols if name.startswith(("kallsyms", "init_uts", "_st"))]
        lines = ["OSRELEASE=6.6.0", "PAGESIZE=4096", "OFFSET(uts_namespace.name)=0"]
        lines += [f"SYMBOL({name})={self.symbols[name]:x}" for name in shown]
        lines += [f"SYMBOL({'swapper_pg_dir' if self.arm else 'init_top_pgt'})={self.root:x}"]
        if self.arm:
            lines += [f"NUMBER(kimage_voffset)={self.base - self.physical:#x}"]
        else:
            lines += [f"NUMBER(phys_base)={self.physical - self.base % 2**31}"]
        return "\n".join([*lines, ""]).encode()

    def notes(self):
        registers = [0] * 34
        for slot in [29, 31] if self.arm else [4, 19]:
            registers[slot] = self.fp
        registers[32 if self.arm else 16] = self.returns[0]
        status = bytes(112) + words(*registers[: 34 if self.arm else 27], 0)
        return note(b"CORE", 1, status) + note(b"VMCOREINFO", 0, self.info())


def note(owner, kind, content):
    head = struct.pack("<3I", len(owner) + 1, len(content), kind)
    return head + owner + bytes(4 - len(owner) % 4) + content + bytes(-len(content) % 4)


def vmcore(kernel):
    notes, size = kernel.notes(), len(kernel.memory)
    fields = 4, 183 if kernel.arm else 62, 1, 0, 64, 0, 0, 64, 56, 2
    header = b"\x7fELF\2\1\1" + struct.pack("<9xHHIQQQI3H6x", *fields)
    header += struct.pack("<II6Q", 4, 0, 176, 0, 0, len(notes), 0, 0)
    header += struct.pack("<II6Q", 1, 7, 176 + len(notes), 0, kernel.physical, size, size, 0)
    return header + notes + kernel.memory


def flattened_kdump(kernel):
    """Its pages are stored with zlib, and one more of zeroes with LZO."""
    first, notes = kernel.physical // PAGE, kernel.notes()
    pages = [(1, zlib.compress(kernel.memory[at:][:PAGE])) for at in range(0, 4 * PAGE, PAGE)]
    pages.append((2, b"\x12\0\x20" + bytes(15) + b"\xed\0\0\x11\0\0"))
    blocks = first // 8 // PAGE + 1
    table = (2 + 2 * blocks) * PAGE
    descriptors, stored = b"", b""
    for method, content in pages:
        descriptors += struct.pack("<QII8x", table + 120 + len(stored), len(content), method)
        stored += content
    records = {
        0: (b"KDUMP   \6".ljust(272, b"\0") + b"aarch64").ljust(424, b"\0")
        + struct.pack("<5I", 1, PAGE, 1, 2 * blocks, first + 5),
        PAGE: struct.pack("<32x4Q32xQ", 0, 0, PAGE + 104, len(notes), first + 5) + notes,
        (2 + blocks) * PAGE + first // 8: b"\x1f",
        table: descriptors + stored,
    }
    body = b"".join(struct.pack(">QQ", at, len(each)) + each for at, each in records.items())
    return b"makedumpfile".ljust(PAGE, b"\0") + body + b"\xff" * 16


def seeds(folder):
    arm = Kernel(arm=True)
    yield "kernel", "arm64", vmcore(arm)
    yield "kernel", "x64", vmcore(Kernel(arm=False))
    yield "kernel", "kdump", flattened_kdump(arm)
    yield "kernel", "raw", bytes(arm.memory) + arm.info().ljust(len(arm.info()) | 1, b"\0")
