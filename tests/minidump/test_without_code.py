"""Stacks from dumps whose modules' files are not at hand, as is usual for macOS."""

import struct
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import hindcast_json, windows

WINDOWS, MACOS = 2, 0x8101  # as platforms
APP, KERNEL, THREADS, START = 0x101000, 0x201000, 0x301000, 0x401000  # a page into each
NAMES = {
    APP: "shop",
    KERNEL: "libsystem_kernel.dylib",
    THREADS: "libsystem_pthread.dylib",
    START: "libdyld.dylib",
}
SP = 0x7000000


def walk(folder, cpu, platform, registers, words):
    images = [
        SimpleNamespace(
            path=Path(name), base=code - 0x1000, size=0x10000, timestamp=0, codeview=b""
        )
        for code, name in NAMES.items()
    ]
    thread = windows.Thread(4, {"sp": SP, **registers}, struct.pack(f"<{len(words)}Q", *words))
    dump = windows.Dump(cpu, images, [thread], platform=platform).write(folder / "shop.dmp")
    (thread,) = hindcast_json("why", dump)["threads"]
    return [int(frame["address"], 16) for frame in thread["frames"]], thread["stack_end"]


def test_macos_stack_has_the_stub_s_caller_and_ends_once(tmp_path):
    words = [THREADS + 0x11, SP + 24, APP + 0x22, SP + 48, START + 0x33, START + 0x33, 0, 1]
    found = walk(tmp_path, "x64", MACOS, {"pc": KERNEL + 0x10, "bp": SP + 8}, words)
    assert found == ([KERNEL + 0x10, THREADS + 0x11, APP + 0x22, START + 0x33], "complete")


@pytest.mark.parametrize("platform", [WINDOWS, MACOS])
@pytest.mark.parametrize(
    "link, callers",
    [
        (APP + 0x44, [APP + 0x44, APP + 0x88]),  # a leaf's caller
        (APP + 0x88, [APP + 0x88]),  # which the frame's record also gives
        (THREADS + 0x14, [APP + 0x88]),  # left by a call that has returned
    ],
)
def test_arm64_link_register(tmp_path, platform, link, callers):
    registers = {"pc": THREADS + 0x24, "lr": link, "fp": SP}
    frames, _ = walk(tmp_path, "arm64", platform, registers, [0, APP + 0x88])
    assert frames == [THREADS + 0x24, *callers]
