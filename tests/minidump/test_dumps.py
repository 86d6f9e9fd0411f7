"""What a dump says of its process, and what becomes of a damaged one."""

import copy
import random
import struct

import pytest

from support import hindcast, hindcast_json, windows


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
