"""What a dump says of its process, and what becomes of a damaged one."""

import copy
import random
import signal
import struct

import pytest

from support import hindcast, hindcast_json, windows

LINUX, MACOS = 0x8201, 0x8101  # as platforms


@pytest.fixture
def dump(build):
    image = build("shapes.c", "x64")
    registers = {"pc": image.functions()["leaf"], "sp": 0x10000}
    threads = [
        windows.Thread(4, registers, bytes(64), "wörker", cpu_seconds=75),
        windows.Thread(8, {**registers, "sp": 0x20000}, bytes(64)),
    ]
    return windows.Dump("x64", [image], threads)


def report_of(dump, folder):
    return hindcast_json("why", dump.write(folder / "app.dmp"))


def test_the_prompt_shows_names_times_modules_and_memory(dump, tmp_path):
    dump.memory[0x30000] = b"evidence"
    dump.handles = [(0x40, "Mutant", "ledger", 8)]
    commands = ["-c", "~; !runaway; !handle; lm; db 30000 L8"]
    text = hindcast("debug", dump.write(tmp_path / "app.dmp"), *commands).stdout
    assert all(part in text for part in ["wörker", "1:15", "ledger", "shapes", "evidence"]), text


@pytest.mark.parametrize(
    "code, parameters, words, address",
    [
        (0xC0000005, [1, 0x45], "a write through a null pointer", "0x45"),
        (0xC0000005, [8, 0x7000], "execute", "0x7000"),
        (0xC00000FD, [], "stack overflow", None),
        (0xC0000409, [2], "FAST_FAIL_STACK_COOKIE_CHECK_FAILURE", None),
        (0xC0000409, [999], "fast fail with code 999", None),
        (0xE06D7363, [1, 2, 3], "C++ exception", None),
        (0x80000003, [], "breakpoint", None),
        (0xE1234567, [], "0xe1234567", None),
    ],
)
def test_exceptions_are_put_in_words(dump, tmp_path, code, parameters, words, address):
    dump.exception = code, parameters
    report = report_of(dump, tmp_path)
    assert words in report["findings"][0]["summary"] and report["findings"][0]["threads"] == [4]
    assert report["crash"]["address"] == address


@pytest.mark.parametrize("cpu", windows.TRIPLES)
def test_a_cpp_exception_names_its_type(build, tmp_path, cpu):
    image = build("inlines.cc", cpu)
    (throw,) = [address for name, address in image.publics().items() if "_TI1" in name]
    thread = windows.Thread(4, {"pc": image.functions()["start"], "sp": 0x10000}, bytes(64))
    exception = 0xE06D7363, [0x19930520, 0x10000, throw, image.base][: 3 if cpu == "x86" else 4]
    dump = windows.Dump(cpu, [image], [thread], full=True, exception=exception)
    assert report_of(dump, tmp_path)["crash"]["reason"].endswith("of type bank::Overdrawn")


def test_breakpads_own_thread_is_pointed_out(dump, tmp_path):
    dump.streams[0x47670001] = struct.pack("<3I", 3, 8, 4)
    assert any("thread 8 is Breakpad's" in note for note in report_of(dump, tmp_path)["notes"])


def test_a_module_with_no_pdb_asks_for_its_image(dump, tmp_path):
    dump.images = [copy.copy(dump.images[0])]
    dump.images[0].codeview = b""
    assert any("shapes.exe has no names" in note for note in report_of(dump, tmp_path)["notes"])


def test_a_requested_dump_is_no_crash(dump, tmp_path):
    dump.exception = 0x0517A7ED, []
    assert report_of(dump, tmp_path)["crash"] is None


def raw_exception(code, flags=0, address=0, count=0, first=0, second=0):
    return struct.pack("<I4xII8x4Q112x", 4, code, flags, address, count, first, second)


@pytest.mark.parametrize(
    "platform, record, words",
    [
        (2, [0xC0000025], None),
        (2, [0xC0000025, 0, 0, 3], "pure virtual"),
        (2, [0xC0000025, 0, 0x1000], "was continued"),
        (LINUX, [signal.SIGSTOP], None),
        (MACOS, [12], "EXC_GUARD"),
        (MACOS, [0], None),
        (MACOS, [0, 0, 0x1000, 3, 10, 6 << 24], "SIGABRT"),
        (MACOS, [0, 0, 0x1000, 3, 10, 12 << 24], "signal 12"),
        (MACOS, [5, 0x10002], "SIGABRT"),
        (MACOS, [0x43506E78], "Objective-C exception"),
    ],
)
def test_records_that_breakpad_and_crashpad_make_up(dump, tmp_path, platform, record, words):
    dump.platform, dump.streams[6] = platform, raw_exception(*record)
    report = report_of(dump, tmp_path)
    assert words in report["findings"][0]["summary"] if words else report["crash"] is None


@pytest.mark.parametrize("code, words", [(8, "memory tag"), (10, "shadow stack")])
def test_a_fault_without_an_address_is_no_null_pointer(dump, tmp_path, code, words):
    dump.platform, dump.streams[6] = LINUX, raw_exception(signal.SIGSEGV, code)
    summary = report_of(dump, tmp_path)["findings"][0]["summary"]
    assert words in summary and "null" not in summary and "address 0x0" not in summary


@pytest.mark.parametrize("flags, state", [(0x1, ""), (0x4, " exited"), (0x10, "")])
def test_a_context_that_the_writer_disowns_gives_no_stack(dump, tmp_path, flags, state):
    dump.threads[0].flags, dump.threads[1].flags = 0x2, flags
    report = report_of(dump, tmp_path)
    assert [len(thread["frames"]) for thread in report["threads"]] == [1, 0]
    assert "thread 4 was writing this dump" in report["notes"]
    assert state in hindcast("debug", tmp_path / "app.dmp", "-c", "~").stdout


@pytest.mark.parametrize(
    "counts, named", [((0, 1, 1), False), ((0, 0, 1), True), ((1, 1, 2), True)]
)
def test_a_thread_suspended_beyond_the_others_is_pointed_out(dump, tmp_path, counts, named):
    dump.threads.append(windows.Thread(12, dump.threads[1].registers, bytes(64)))
    for thread, count in zip(dump.threads, counts, strict=True):
        thread.suspensions = count
    notes = [note for note in report_of(dump, tmp_path)["notes"] if "suspended" in note]
    assert ["such as 12" in note for note in notes] == [True] * named


@pytest.mark.parametrize("cpu", windows.TRIPLES)
def test_registers_that_the_contexts_flags_leave_out_are_unknown(build, tmp_path, cpu):
    image = build("shapes.c", cpu)
    for parts, shown in (1, False), (3, True):
        registers = {"pc": image.base, "sp": 0x10000, "bx": 0xBADBAD, "x19": 0xBADBAD}
        dump = windows.Dump(cpu, [image], [windows.Thread(4, {**registers, "parts": parts})])
        text = hindcast("debug", dump.write(tmp_path / "app.dmp"), "-c", "r").stdout
        assert "10000" in text and ("badbad" in text) == shown


def test_signatures_are_stripped_in_a_39_bit_address_space(build, tmp_path):
    image = build("shapes.c", "arm64")
    leaf = image.functions()["leaf"]
    stack = struct.pack("<4Q", 0x10010, 0x3F8 << 36 | leaf + 8, 0, 0)
    thread = windows.Thread(4, {"pc": leaf, "sp": 0x10000, "fp": 0x10000}, stack)
    report = report_of(windows.Dump("arm64", [image], [thread], platform=LINUX), tmp_path)
    assert hex(leaf + 8) in [frame["address"] for frame in report["threads"][0]["frames"]]


def test_a_debugger_breaking_in_is_no_crash(build, tmp_path):
    ntdll = build("ntdll.c", "x64", "ntdll.dll")
    thread = windows.Thread(4, {"pc": ntdll.base + 0x1000, "sp": 0x10000}, bytes(256))
    dump = windows.Dump("x64", [ntdll], [thread], exception=(0x80000003, [0]))
    assert report_of(dump, tmp_path)["crash"] is None


def test_managed_frames_point_to_clrstack(build, dump, tmp_path):
    dump.images.append(build("ntdll.c", "x64", "coreclr.dll"))
    assert any("!clrstack" in note for note in report_of(dump, tmp_path)["notes"])


def test_a_64_bit_dump_of_a_32_bit_process_shows_that_process(build, tmp_path):
    image, emulator = build("shapes.c", "x86"), build("ntdll.c", "x64", "wow64.dll")
    thread = windows.Thread(4, {"pc": emulator.base + 0x1000, "sp": 0x10000}, bytes(8), teb=0x20000)
    saved = windows.context("x86", {"pc": image.functions()["leaf"], "sp": 0x40000})
    memory = {0x21488: struct.pack("<Q", 0x30000), 0x30004: saved}
    report = report_of(windows.Dump("x64", [image, emulator], [thread], memory, True), tmp_path)
    assert report["target"]["cpu"] == "x86"
    assert report["threads"][0]["frames"][0]["function"] == "leaf"


def test_memory_beyond_four_gigabytes_is_reached(dump, tmp_path):
    dump.full, dump.hole = True, 6 << 30
    path = dump.write(tmp_path / "huge.dmp")
    with open(path, "r+b") as file:
        file.seek(-8, 2)
        file.write(b"last one")
    text = hindcast("debug", path, "-c", f"db {(1 << 40) + dump.hole - 8:x} L8").stdout
    path.unlink()
    assert "last one" in text


def test_a_kernel_dump_is_told_from_a_minidump(tmp_path):
    (tmp_path / "MEMORY.DMP").write_bytes(b"PAGEDU64".ljust(8192, b"\0"))
    assert "Windows kernel" in hindcast("why", tmp_path / "MEMORY.DMP", status=1).stderr


def patch_stream(path, kind, change):
    """`change` edits the data, given where the stream's directory entry and its content are."""
    data = bytearray(path.read_bytes())
    entry = next(at for at in range(32, 224, 12) if struct.unpack_from("<I", data, at)[0] == kind)
    change(data, entry, struct.unpack_from("<I", data, entry + 8)[0])
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    "kind, change, words",
    [
        (3, lambda d, entry, at: struct.pack_into("<I", d, at, 2**32 - 1), "thread list claims"),
        (
            4,
            lambda d, entry, at: struct.pack_into("<I", d, entry + 8, 2**31),
            "list lies outside",
        ),
        (24, lambda d, entry, at: struct.pack_into("<I", d, entry + 8, at - 40), "overlaps"),
        (17, lambda d, entry, at: struct.pack_into("<I", d, at + 4, 0), "damaged header"),
        (7, lambda d, entry, at: struct.pack_into("<I", d, entry, 0), "information is missing"),
    ],
)
def test_a_damaged_stream_is_named_and_costs_only_itself(dump, tmp_path, kind, change, words):
    report = hindcast_json("why", patch_stream(dump.write(tmp_path / "app.dmp"), kind, change))
    assert any(words in note for note in report["notes"]), report["notes"]
    assert [len(thread["frames"]) for thread in report["threads"]] == [1, 1]


def test_a_truncated_dump_gives_what_is_whole(dump, tmp_path):
    dump.full = True
    path = dump.write(tmp_path / "app.dmp")
    data = path.read_bytes()
    path.write_bytes(data[:-5000])
    report = hindcast_json("why", path)
    assert len(report["threads"]) == 2 and any("5000 bytes" in note for note in report["notes"])
    for size in 20, 300:
        path.write_bytes(data[:size])
        assert "take it again" in hindcast("why", path, status=1).stderr


@pytest.mark.parametrize("cpu", windows.TRIPLES)
def test_scrambled_files_never_crash_it(build, tmp_path, cpu):
    image = build("shapes.c", cpu)
    threads = [
        windows.Thread(4 + index, {"pc": at + 12, "sp": 0x10000}, struct.pack("<Q", at + 24) * 64)
        for index, at in enumerate(image.functions().values())
    ]
    dump = windows.Dump(cpu, [image], threads, exception=(0xC0000005, [0, 0]))
    dump.handles = [(4, "Mutant", "m", 4), (8, "Thread", "", 4)]
    paths = [dump.write(tmp_path / "app.dmp"), image.pdb, image.path]
    originals = {tmp_path / path.name: path.read_bytes() for path in paths}
    chance = random.Random(cpu)
    for victim in [*originals] * 30:
        for path, content in originals.items():
            data = bytearray(content)
            used = [at for at in range(0, len(data), 4) if path == victim and data[at]]
            for at in chance.sample(used, min(len(used), 12)):
                data[at + chance.randrange(4) if at + 4 <= len(data) else at] = chance.randrange(
                    256
                )
            path.write_bytes(data)
        assert hindcast(
            "why", paths[0], "--symbols", tmp_path, status=None, errors="replace"
        ).returncode in (0, 1)
