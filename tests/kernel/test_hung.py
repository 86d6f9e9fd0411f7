"""A guest whose clock leaps while it idles, so that its sleepers soon have slept for minutes."""

import re
import struct

import pytest

from support import hindcast_json, wait_until
from support.kernel_dumps import Image, named
from support.kernel_stops import STEADY_CLOCK
from support.machine import MODELS, Machine

UNINTERRUPTIBLE, KILLABLE, FROZEN = 0x2, 0x102, 0x8000


def sleepers(path):
    report = hindcast_json("why", path)
    return {each["kind"]: each for each in report["findings"] + report["observations"]}


@pytest.mark.full
def test_long_uninterruptible_sleep_is_a_hang_unless_killable_or_frozen(tmp_path):
    with Machine(MODELS["6.1"], tmp_path, 128, cpus=1, options=STEADY_CLOCK) as machine:

        def slept_long():
            machine.qmp("cont")
            machine.tell("end")
            machine.qmp("stop")
            found = sleepers(machine.ram)
            assert "hung-task" not in found
            seconds = re.search(r"least ([\d,]+) s", str(found.get("uninterruptible")))
            return seconds and int(seconds[1].replace(",", "")) > 120

        wait_until(slept_long, "two minutes of the guest's time", timeout=600)
        image = Image(machine.ram, tmp_path / "ram.raw")
    task = named(hindcast_json("tasks", image.path), "vfork-wait")
    start = image.offset(int(task["address"], 16))
    state = next(at for at in range(start, start + 256, 8) if image.word(at) & 0xFFF == KILLABLE)
    struct.pack_into("<I", image.bytes, state, FROZEN)
    assert "hung-task" not in sleepers(image.path)
    struct.pack_into("<I", image.bytes, state, UNINTERRUPTIBLE)
    found = sleepers(image.path)
    image.path.unlink()
    assert found["hung-task"]["threads"] == [task["id"]] and "uninterruptible" not in found
    assert "in kernel_clone, for at least" in found["hung-task"]["summary"]
