"""The kernel flags work beyond `tasks`, and those of `tasks` change what it shows."""

import pytest

from support import HINDCAST, hindcast
from support.machine import RAM_BASE

each_command = pytest.mark.parametrize("words", [["why"], ["threads"], ["debug", "-c", "~*k"]])


@pytest.mark.full
@each_command
def test_ram_in_two_pieces_at_a_given_base(guest, words, tmp_path):
    with open(guest.folder / "ram.raw", "rb") as ram:
        (tmp_path / "low").write_bytes(ram.read(100 << 20))
        (tmp_path / "high").write_bytes(ram.read())
    flags = ["--ram", "high", "--ram-base", hex(RAM_BASE["arm64"])]
    whole = hindcast(*words, guest.folder / "ram.raw").stdout
    assert "pipe_read" in whole and hindcast(*words, "low", *flags, cwd=tmp_path).stdout == whole
    assert hindcast(*words, "low", *flags[:3], "0x1000", cwd=tmp_path, status=None).stdout != whole
    for piece in tmp_path.iterdir():
        piece.unlink()


@pytest.mark.full
@each_command
def test_registers_can_be_ignored_and_a_vmlinux_is_checked(guest, words):
    def said(*flags):
        result = hindcast(*words, guest.folder / "vmcore.elf", *flags)
        return result.stdout + result.stderr

    assert said("--ignore-registers") != said()
    assert "does not match the dump" in said("--vmlinux", HINDCAST)


def test_all_gives_the_whole_log_and_a_panic_is_a_finding(guest):
    brief = hindcast("tasks", guest.folder / "panic.elf", "--fail-on-finding", status=3).stdout
    whole = hindcast("tasks", guest.folder / "panic.elf", "--all").stdout
    assert "Booting Linux" in whole and "Booting Linux" not in brief
