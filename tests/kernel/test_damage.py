"""A real guest's memory, damaged in the ways that resets and transfers damage it."""

import json
import os
import random
import re
import struct

import pytest

from support import HINDCAST, hindcast, hindcast_json
from support.kernel_dumps import FORMS, Image, functions, named, stacks

BTF = b"\x9f\xeb\x01\x00\x18\x00\x00\x00"


@pytest.fixture
def intact(guest):
    return hindcast_json("tasks", guest.folder / "ram.raw")


def notes(report):
    return " ".join(report["notes"])


def address(task):
    return int(task["address"], 16)


def list_link(image, intact):
    """The offset of the member by which a task leads to the next process."""
    first, second = address(named(intact, "init")), address(named(intact, "kthreadd"))
    return next(
        at for at in range(0, 4096, 8) if image.word(image.offset(first) + at) == second + at
    )


@pytest.mark.parametrize("damage", ["loop", "wild", "twice"])
def test_broken_task_list_loses_no_task(image, intact, damage):
    link = list_link(image, intact)
    victim, earlier = (address(named(intact, name)) + link for name in ("pipe-reader", "kthreadd"))
    image.write(image.offset(victim), earlier if damage == "loop" else 0xDEAD000000000100)
    if damage == "twice":
        image.write(image.offset(address(named(intact, "vfork-wait"))) + link, bytes(16))
    report = hindcast_json("tasks", image.path)
    assert stacks(report) == stacks(intact)
    assert "task list is damaged" in notes(report)


def test_looping_frame_records_end(image, intact):
    arguments = [image.path, "--raw-stack", "--pid", named(intact, "pipe-reader")["pid"]]
    words = hindcast_json("tasks", *arguments)["threads"][0]["stack"]["words"]
    records = [int(word["address"], 16) for word in words if word["record"]]
    image.write(image.mapped_offset(records[3]), records[1])
    task = named(hindcast_json("tasks", image.path), "pipe-reader")
    assert (len(task["frames"]), task["stack_end"]) == (5, "lost")


def test_code_that_claims_a_frame_of_gigabytes_ends(guest, tmp_path):
    image = Image(guest.folder / "panic.raw", tmp_path / "panic.raw")
    before = hindcast_json("tasks", image.path)
    frame = next(frame for frame in named(before, "init")["frames"] if frame["function"] == "panic")
    start = image.offset(int(frame["address"], 16) - int(frame["offset"], 16))
    prologue_end = next(  # after add x29, sp, #n
        at + 4 for at in range(start, start + 128, 4) if image.word(at) & 0xFF8003FF == 0x910003FD
    )
    image.write(prologue_end, struct.pack("<I", 0xD17FFFFF) * 150)  # sub sp, sp, #0xfff000
    after = hindcast_json("tasks", image.path)
    image.path.unlink()
    assert "sysrq_handle_crash" in functions(named(after, "init"))
    assert named(after, "pipe-reader")["frames"] == named(before, "pipe-reader")["frames"]


@pytest.mark.parametrize("release", ["same", "older"])
def test_stale_vmcoreinfo_is_passed_over(guest, image, intact, release):
    # The same kernel at the same physical address, where KASLR gave it another virtual one.
    def moved(match):
        return f"{match[1]}{int(match[2], 16) - 0x40000000:x}"

    text = re.sub(r"(SYMBOL\(\w+\)=|kimage_voffset\)=0x)(\w+)", moved, image.text)
    if release == "older":
        text = text.replace(guest.release, "5.15.0-old")
    image.write(0x1000, image.bytes[image.note : image.note + 24] + text.encode() + b"\0")
    report = hindcast_json("tasks", image.path)
    assert stacks(report) == stacks(intact)
    assert "stale" in notes(report)


def test_no_vmcoreinfo(image, intact):
    assert image.replace(b"OSRELEASE=6", b"\0") >= 2
    report = hindcast_json("tasks", image.path)
    assert stacks(report) == stacks(intact)
    assert report["kernel"] == intact["kernel"]


def test_kallsyms_is_found_without_help_as_before_linux_6(image, intact):
    assert image.replace(b"SYMBOL(kallsyms_", b"SYMBOL(unrelated") >= 12
    assert hindcast_json("tasks", image.path) == intact


def test_damaged_kallsyms_shifts_no_name_onto_another_function(image, intact):
    names = image.offset(image.number("SYMBOL(kallsyms_names)"))
    image.write(names + 20000, bytes(range(40, 80)))
    report = hindcast_json("tasks", image.path)
    assert "kallsyms is damaged" in notes(report)
    for task, expected in zip(report["threads"], intact["threads"], strict=True):
        if not task["on_cpu"]:
            assert all(a in (b, None) for a, b in zip(functions(task), functions(expected)))
    assert "pipe_read" in functions(named(report, "pipe-reader"))


def test_no_btf_names_the_remedy_and_keeps_the_log(image):
    image.replace(BTF, bytes(8))
    error = hindcast("tasks", image.path, status=1).stderr
    assert "no BTF" in error and "--vmlinux" in error
    assert "the sleepers have started" in hindcast("tasks", image.path, "--log").stdout


def test_damaged_btf_is_not_called_missing(image):
    at = -1
    while (at := image.bytes.find(BTF, at + 1)) >= 0:
        if struct.unpack_from("<I", image.bytes, at + 12)[0] >> 20 in range(1, 16):
            image.write(at + (1 << 19), b"\xff" * 4096)
    error = hindcast("tasks", image.path, status=1).stderr
    assert "BTF that describes its types is damaged" in error and "--vmlinux" in error


def test_wrong_vmlinux(guest, intact):
    report = hindcast_json("tasks", guest.folder / "ram.raw", "--vmlinux", HINDCAST)
    assert "does not match the dump and was ignored" in notes(report)
    assert report["threads"] == intact["threads"]
    arguments = [guest.folder / "ram.raw", "--vmlinux", guest.model.kernel.image]
    assert "not an ELF file" in hindcast("tasks", *arguments, status=1).stderr


def stack_page(image, task, page):
    return image.mapped_offset(int(task["stack"]["start"], 16) + page * 4096)


def test_stacks_that_overflowed_or_came_close(image, intact):
    assert {task["stack"]["end_marker"] for task in intact["threads"]} == {"intact", None}
    full, deep, hit = (named(intact, name) for name in ("pipe-reader", "pipe-writer", "sleeper"))
    image.write(stack_page(image, full, 0), b"\x11" * 4096)
    image.write(stack_page(image, deep, 0) + 1024, b"\x11" * 256)
    image.write(stack_page(image, hit, 0), 0)
    image.write(stack_page(image, named(intact, "stopped"), 0) + 64, 1)  # one flipped bit
    findings = hindcast_json("why", image.path, "--fail-on-finding", status=3)["findings"]
    found = {finding["threads"][0]: (finding["kind"], finding["summary"]) for finding in findings}
    assert {pid: kind for pid, (kind, _) in found.items()} == {
        full["pid"]: "stack-overflow",
        hit["pid"]: "stack-overflow",
        deep["pid"]: "deep-stack",
    }
    assert "15360 of 16384 bytes" in found[deep["pid"]][1]
    assert "does not look full" in found[hit["pid"]][1]


def test_a_programs_line_in_the_log_is_no_panic(image):
    line = b"init: the sleepers have started"
    assert image.replace(line, b"Kernel panic - not syncing: no".ljust(len(line)))
    assert not hindcast_json("why", image.path)["findings"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("part", [0.00001, 0.3, 0.99])
def test_truncated(guest, tmp_path, form, part):
    with open(guest.folder / form, "rb") as whole:
        (tmp_path / form).write_bytes(whole.read(int(os.fstat(whole.fileno()).st_size * part)))
    result = hindcast("tasks", "--json", tmp_path / form, status=None)
    (tmp_path / form).unlink()
    if part > 0.9:
        report = json.loads(result.stdout)
        assert "swapper/0" in [task["name"] for task in report["threads"]]
        assert "truncated" in notes(report)
    else:
        assert result.returncode in (0, 1)
        assert re.search("truncated|ends inside|no Linux kernel", result.stdout + result.stderr)


def test_flipped_bits(image, intact):
    chance = random.Random(1)
    tasks = [task for task in intact["threads"] if task["stack"]["start"]]
    places = [image.offset(address(task)) for task in tasks]
    places += [stack_page(image, task, 3) for task in tasks]
    kernel = range(*(image.offset(image.number(f"SYMBOL({name})")) for name in ("_stext", "prb")))
    for _ in range(8):
        flips = [place + chance.randrange(4096) for place in chance.choices(places, k=150)]
        flips += [image.note + chance.randrange(4096), *chance.choices(kernel, k=100)]
        flips = [(at, 1 << chance.randrange(8)) for at in flips]
        for restoring in (False, True):
            for at, bit in flips:
                image.bytes[at] ^= bit
            if not restoring:
                result = hindcast("tasks", "--json", image.path, status=None)
                assert result.returncode in (0, 1), result.stderr
                assert result.returncode or len(json.loads(result.stdout)["threads"]) > 55


def test_wrong_addresses(guest):
    raw = guest.folder / "ram.raw"
    assert "is wrong" in hindcast("tasks", raw, "--ram-base", "0x80000000", status=1).stderr
    assert "not a physical address" in hindcast("tasks", f"{raw}@here", status=1).stderr
    assert "overlaps" in hindcast("tasks", f"{raw}@0x0", f"{raw}@0x1000", status=1).stderr
    assert "give it alone" in hindcast("tasks", guest.folder / "vmcore.elf", raw, status=1).stderr


@pytest.mark.parametrize("machine, name", [(243, "RISC-V"), (21, "ppc64")])
def test_vmcore_of_another_cpu(guest, tmp_path, machine, name):
    with open(guest.folder / "vmcore.elf", "rb") as whole:
        head = bytearray(whole.read(1 << 16))
    struct.pack_into("<H", head, 18, machine)
    (tmp_path / "vmcore").write_bytes(head)
    assert f"{name}, an unsupported CPU" in hindcast("why", tmp_path / "vmcore", status=1).stderr


def test_raw_ram_of_another_cpu(tmp_path):
    names = [b"Linux", b"board", b"5.10.1", b"#1 SMP", b"armv7l"]
    ram = bytes(1 << 20) + b"OSRELEASE=5.10.1\nSYMBOL(_stext)=c0008000\n".ljust(4100, b"\0")
    (tmp_path / "ram").write_bytes(ram + b"".join(name.ljust(65, b"\0") for name in names))
    assert "armv7l, an unsupported CPU" in hindcast("tasks", tmp_path / "ram", status=1).stderr


def test_things_that_are_no_kernel(tmp_path):
    (tmp_path / "noise").write_bytes(random.Random(1).randbytes(2 << 20))
    assert "no Linux kernel was found" in hindcast("tasks", tmp_path / "noise", status=1).stderr
    assert "not a kind of file" in hindcast("why", tmp_path / "noise", status=1).stderr
    assert "is a process id" in hindcast("tasks", os.getpid(), status=1).stderr
