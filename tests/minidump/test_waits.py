"""Wait chains in composed dumps, whose locks and handles are laid out as Windows has them."""

import copy
import re
import struct

import pytest

from support import hindcast, hindcast_json, windows

LOCKS, TEBS, PEB = 0x500000, 0x600000, 0x700000


class Process:
    def __init__(self, ntdll):
        self.ntdll, self.cpu, self.at = ntdll, ntdll.cpu, ntdll.functions()
        self.word = "I" if self.cpu == "x86" else "Q"
        self.dump = windows.Dump(self.cpu, [ntdll], [], full=True)
        listing = windows.output("llvm-objdump", "-d", ntdll.path)
        self.returns = [int(at, 16) for at in re.findall(r"\t(?:call.|bl)\t.*\n *(\w+):", listing)]

    def words(self, *values):
        return struct.pack(f"<{len(values)}{self.word}", *values)

    def thread(self, id, call, caller, arguments=(), **registers):
        """Asleep in `call`. The arguments go where the processor has them, and on the stack."""
        back = min(address for address in self.returns if address > self.at[caller])
        arguments = [*arguments, 0, 0, 0, 0, 0][:5]
        names = {"x64": ["cx", "dx"], "x86": [], "arm64": ["x0", "x1", "x2", "x3", "x4"]}[self.cpu]
        registers.update(zip(names, arguments), pc=self.at[call], sp=id << 20, lr=back)
        stack = self.words(*([0, 0] if self.cpu == "arm64" else [back]), *arguments) + bytes(128)
        self.dump.threads.append(windows.Thread(id, registers, stack, teb=TEBS + (id << 13)))
        return self.dump.threads[-1]

    def section(self, address, owner, state=-6, event=0):
        debug = self.words(2 ** (8 * struct.calcsize(self.word)) - 1)
        self.dump.memory[address] = (
            debug + struct.pack("<ii", state, 1) + self.words(owner, event, 0)
        )

    def enters(self, id, address, **registers):
        field = address + struct.calcsize(self.word)
        call = "NtWaitForAlertByThreadId", "RtlEnterCriticalSection"
        return self.thread(id, *call, [field], bx=address, x19=address, **registers)

    def waits(self, id, handle, **registers):
        return self.thread(id, "NtWaitForSingleObject", "RtlUserThreadStart", [handle], **registers)

    def report(self, folder):
        path = self.dump.write(folder / "hang.dmp")
        self.result = hindcast_json("why", path, "--symbols", self.ntdll.path.parent)
        self.kinds = [finding["kind"] for finding in self.result["findings"]]
        return {thread["id"]: thread["waits_for"] for thread in self.result["threads"]}

    def notes(self):
        return " ".join(self.result["notes"])


@pytest.fixture(params=["x64", "x86", "arm64"])
def process(request, build):
    return Process(build("ntdll.c", request.param, "ntdll.dll"))


def test_a_cycle_through_a_section_a_mutex_and_a_thread(process, tmp_path):
    process.section(LOCKS, owner=20)
    process.enters(16, LOCKS)
    process.waits(20, 0x40)
    process.waits(24, 0x44)
    process.dump.handles = [(0x40, "Mutant", "\\Sessions\\ledger", 24), (0x44, "Thread", "", 16)]
    waits = process.report(tmp_path)
    assert [(wait["kind"], wait["owner"]) for wait in waits.values()] == [
        ("critical-section", 20),
        ("mutex", 24),
        ("join", 16),
    ]
    assert waits[20]["name"] == "\\Sessions\\ledger"
    assert process.kinds[0] == "deadlock"


def test_a_section_in_a_saved_register_is_not_mistaken(process, tmp_path):
    process.section(LOCKS, owner=20)
    process.section(LOCKS + 256, owner=24)
    process.enters(16, LOCKS + 256, si=LOCKS, x20=LOCKS)
    assert process.report(tmp_path)[16]["owner"] == 24
    assert process.kinds == ["orphaned-lock"]


@pytest.mark.parametrize("call", ["NtWaitForSingleObject", "NtWaitForAlertByThreadId"])
def test_a_section_is_found_when_no_export_names_the_entering_function(process, tmp_path, call):
    word = struct.calcsize(process.word)
    process.section(LOCKS, owner=24, event=0x40)
    caller, own, other = "sleep_on_event", 0x40, 0x44
    if "Alert" in call:
        caller, own, other = "sleep_on_state", LOCKS + word, LOCKS + 256
    for id, argument in (16, own), (20, other):
        process.thread(id, call, caller, [argument], bx=LOCKS, x19=LOCKS)
    report = hindcast_json("why", process.dump.write(tmp_path / "hang.dmp"))
    assert report["threads"][0]["frames"][1]["function"] is None
    waits = [thread["waits_for"] for thread in report["threads"]]
    assert waits[0]["owner"] == 24 and waits[1] is None


@pytest.mark.parametrize("full", [True, False])
@pytest.mark.parametrize("old", [True, False])
def test_x86_keeps_the_caller_of_a_system_call_without_symbols(build, tmp_path, full, old):
    process = Process(build("ntdll.c", "x86", "ntdll.dll"))
    process.dump.full = full
    stub = process.at["NtWaitForSingleObject"] + (0x15 if old else 0xC)
    process.dump.images = [copy.copy(process.ntdll)]
    code = process.dump.images[0].loaded = bytearray(process.ntdll.loaded)
    at = stub - process.ntdll.base
    code[at : at + 6] = (b"\x83\xc4\x04" * old + b"\xc2\x0c\x00").ljust(6, b"\x90")
    thread = process.thread(16, "NtWaitForSingleObject", "LdrpDrainWorkQueue", bp=(16 << 20) + 64)
    caller, outer = struct.unpack_from("<I", thread.stack)[0], process.returns[-1]
    thread.registers["pc"] = stub
    top = process.words(*[stub] * old, caller)
    thread.stack = top.ljust(64, b"\0") + process.words(0, outer) + bytes(64)
    (found,) = hindcast_json("why", process.dump.write(tmp_path / "hang.dmp"))["threads"]
    assert [int(frame["address"], 16) for frame in found["frames"]] == [stub, caller, outer]
    assert found["class"] != "running"


def test_a_32_bit_process_on_windows_7_has_its_arguments_one_higher(build, tmp_path):
    process = Process(build("ntdll.c", "x86", "ntdll.dll"))
    thread = process.waits(16, 0x44)
    thread.stack = process.words(thread.registers["pc"]) + thread.stack
    process.waits(20, 0x40)
    process.dump.handles = [(0x40, "Event", "", 0), (0x44, "Thread", "", 20)]
    assert process.report(tmp_path)[16]["owner"] == 20


def test_requests_for_symbols_do_not_crowd_out_the_missing_option(build, tmp_path):
    process = Process(build("ntdll.c", "x64", "ntdll.dll"))
    for index in range(8):
        image = copy.copy(process.ntdll)
        image.base += (index + 1) << 24
        image.path, image.codeview = tmp_path / f"part{index}.dll", b""
        process.dump.images.append(image)
        registers = {"pc": image.base + 0x1000, "sp": (32 + index) << 20}
        process.dump.threads.append(windows.Thread(100 + 4 * index, registers, bytes(64)))
    process.dump.full = False
    process.waits(16, 0x40)
    path = process.dump.write(tmp_path / "hang.dmp")
    text = hindcast("why", path, "--symbols", process.ntdll.path.parent).stdout
    assert "more notes" in text and "MiniDumpWithHandleData" in text


def test_an_event_or_a_free_mutex_has_no_owner(process, tmp_path):
    process.waits(16, 0x40, bx=0x48)
    process.waits(20, 0x44)
    process.dump.handles = [
        (0x40, "Event", "", 0),
        (0x44, "Mutant", "", 0),
        (0x48, "Thread", "", 20),
    ]
    assert process.report(tmp_path) == {16: None, 20: None}


def test_a_wait_for_any_of_several_has_no_owner(process, tmp_path):
    process.dump.memory[LOCKS] = process.words(0x44, 0x40)
    for id, count in (16, 2), (20, 1):
        process.thread(id, "NtWaitForMultipleObjects", "RtlUserThreadStart", [count, LOCKS, 1])
    process.dump.handles = [(0x40, "Event", "", 0), (0x44, "Thread", "", 24)]
    process.waits(24, 0x40)
    waits = process.report(tmp_path)
    assert waits[16] is None and waits[20]["owner"] == 24


def test_the_loader_lock_is_named_and_its_queue_followed(process, tmp_path):
    peb_at, lock_at, flags_at = (
        (0x30, 0xA0, 0xFCA) if process.cpu == "x86" else (0x60, 0x110, 0x17EE)
    )
    process.section(LOCKS, owner=20)
    memory = process.dump.memory
    memory[process.enters(16, LOCKS).teb + peb_at] = process.words(PEB)
    memory[PEB + lock_at] = process.words(LOCKS)
    memory[process.waits(20, 0x44).teb + flags_at] = struct.pack("<H", 0x1000)
    process.thread(24, "NtWaitForSingleObject", "LdrpDrainWorkQueue", [0x40])
    process.dump.handles = [(0x40, "Event", "", 0), (0x44, "Thread", "", 24)]
    waits = process.report(tmp_path)
    assert all("loader lock" in waits[id]["name"] and waits[id]["owner"] == 20 for id in (16, 24))
    assert process.kinds[0] == "deadlock"


def test_what_is_missing_names_its_dump_option(process, tmp_path):
    process.dump.full = False
    process.enters(16, LOCKS)
    process.waits(20, 0x40)
    assert process.report(tmp_path)[16]["owner"] is None
    assert "MiniDumpWithFullMemory" in process.notes()
    assert "MiniDumpWithHandleData" in process.notes()
    assert not process.kinds


def test_idle_rules_apply(process, tmp_path):
    process.thread(16, "NtWaitForWorkViaWorkerFactory", "TppWorkerThread")
    process.report(tmp_path)
    assert process.result["threads"][0]["role"] == "Windows pool worker"


def test_x64_finds_a_time_out_without_its_argument(build, tmp_path):
    process = Process(build("ntdll.c", "x64", "ntdll.dll"))
    timed = process.waits(16, 0x40, bx=(16 << 20) + 176)
    timed.stack += struct.pack("<q", -(10**7))
    process.waits(20, 0x44, r8=0x1234)
    process.dump.handles = [(0x40, "Thread", "", 20), (0x44, "Thread", "", 16)]
    waits = process.report(tmp_path)
    assert (waits[16]["timed"], waits[20]["timed"]) == (True, False)
