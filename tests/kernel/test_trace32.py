"""Views pasted from TRACE32. The sample is composed; the others are rendered from real stacks."""

import html
import re
from pathlib import Path

import pytest

from support import hindcast, hindcast_json
from support.kernel_dumps import functions, named

SAMPLE = (Path(__file__).parent / "samples" / "trace32_arm64.txt").read_text()
VIEW = "".join(line for line in SAMPLE.splitlines(True) if "NSD:" in line)
CHAIN = ["sensor_wait_ready", "sensor_poll_work", "process_one_work", "worker_thread", "kthread"]
CHAIN += ["ret_from_fork"]
RESTORE = {"sp": "0xffffffc0412a7d10", "pc": "0xffffffc0009a2064"}


def read(text):
    return hindcast_json("tasks", "-", input=text)


def recovered(report):
    (task,) = [task for task in report["threads"] if task["frames"]]
    return task


def row(address, value, symbol=None, size=8):
    data = value.to_bytes(size, "little").hex(" ").upper()
    name = f" \\\\vmlinux\\file\\{symbol}" if symbol else ""
    return f"   NSD:{address:0{size * 2}X}| {data}  0x{value:X}{name}\n"


def test_table_and_view():
    report = read(SAMPLE)
    rows = [[task[key] for key in ("pid", "state", "uid", "cpu")] for task in report["threads"]]
    assert rows == [[0, "R", 0, 0], [1, "S", 0, 2], [412, "R", 0, 7], [977, "D", 1036, 3]]
    task = recovered(report)
    assert (task["name"], task["on_cpu"], task["flags"]) == ("kworker/7:1", True, "0x4208060")
    assert (functions(task), task["restore"]) == (CHAIN, RESTORE)
    assert [chain["frames"][0]["offset"] for chain in task["alternatives"]] == ["0xa8"]
    assert not report["notes"]
    text = hindcast("tasks", "-", "--raw-stack", input=SAMPLE).stdout
    assert "r.s sp 0xffffffc0412a7d10\n    r.s pc 0xffffffc0009a2064\n" in text
    assert "<- frame record of another chain" in text
    why = hindcast("why", "-", input=SAMPLE).stdout
    assert '977 "flush_log" was in uninterruptible sleep' in why and "sensor_wait_ready" in why


@pytest.mark.parametrize(
    "text",
    [
        VIEW,
        VIEW + "and again:\n" + VIEW,
        "".join(reversed(VIEW.splitlines(True))),
        re.sub("^", "> ", SAMPLE, flags=re.M),
        SAMPLE.replace(" ", "\xa0").replace("\n", "\r\n\r\n"),
        SAMPLE.replace(" \\\\", "\n\\\\"),
        SAMPLE.replace("\\\\", "\\"),
        SAMPLE.replace("NSD:", "ZSD:0000:"),
        VIEW.replace("\n", " "),
        VIEW.lower(),
        re.sub(r"(0xFFFFFFC000\w+) ", r"**\1** ", SAMPLE),
        SAMPLE.replace("_", "\\_"),
        SAMPLE.replace("  0xF", "\n0xF"),
        SAMPLE.replace("  0xF", "\n0xF").replace(" \\\\", "\n\\\\"),
    ],
    ids="""bare twice reversed quoted web wrapped markdown space-id one-line lower bold escaped
        value-wrapped both-wrapped""".split(),
)
def test_ways_of_pasting(text):
    task = recovered(read(text))
    assert (functions(task), task["restore"]) == (CHAIN, RESTORE)


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{i:3} | {line}" for i, line in enumerate(SAMPLE.splitlines(True))),
        re.sub("^", "debugger-1  | ", SAMPLE, flags=re.M),
        SAMPLE.replace("|", "\u2502"),
        html.escape(SAMPLE).replace(" ", "&nbsp;").replace("\n", "<br>"),
    ],
    ids=["numbered", "labelled", "drawn", "html"],
)
def test_table_and_view_survive_together(text):
    assert read(text)["threads"] == read(SAMPLE)["threads"]


def test_eaten_backslashes_keep_the_name_whole():
    task = recovered(read(re.sub(r"(?<=\w)\\", "", SAMPLE)))
    assert functions(task)[2] == "vmlinuxworkqueueprocess_one_work"
    assert task["restore"] == RESTORE


@pytest.mark.parametrize("width", [80, 100, 107])
def test_symbols_that_a_narrow_window_cut_off_lose_no_frame(width):
    report = read("".join(f"{line[:width]}\n" for line in VIEW.splitlines()))
    task, whole = recovered(report), recovered(read(VIEW))
    chains = [
        [frame["address"] for frame in each["frames"]] for each in [task, *task["alternatives"]]
    ]
    assert [frame["address"] for frame in whole["frames"]] in chains
    assert {frame["function"] for frame in task["frames"]} <= {None, *CHAIN}
    assert "symbols are cut off" in report["notes"][0]


@pytest.mark.parametrize("end", ["7DC0", "7DC8"], ids=["between records", "inside one"])
def test_view_that_ends_mid_chain(end):
    task = recovered(read(VIEW[: VIEW.index(f"   NSD:FFFFFFC0412A{end}")]))
    assert (functions(task), task["stack_end"]) == (CHAIN[:4], "no-memory")


def test_function_pointer_at_the_start_of_a_view_is_no_frame():
    task = recovered(read(VIEW[VIEW.index("   NSD:FFFFFFC0412A7CF0") :]))
    assert [frame["function"] for frame in task["frames"]] == CHAIN[1:]


def test_view_of_a_neighbouring_stack():
    report = read(SAMPLE.replace("0xFFFFFFC0412A4000", "0xFFFFFFC0412A0000"))
    assert "lies outside the stack" in report["notes"][0]
    assert recovered(report)["pid"] is None and functions(recovered(report)) == CHAIN


def test_table_alone():
    report = read(SAMPLE[: SAMPLE.index("B::v.v")])
    assert len(report["threads"]) == 4 and "no view of a stack" in report["notes"][0]


def test_tail_in_the_scheduler_probably_returned():
    base, text = 0xFFFFFFC0412A7C00, VIEW
    text += row(base + 32, base + 0xE0) + row(base + 40, 0xFFFFFFC000B01034, "schedule+0x34")
    text += row(base, base + 32) + row(base + 8, 0xFFFFFFC000B00A10, "__schedule+0x210")
    task = recovered(read(text))
    assert [frame["stale"] for frame in task["frames"][:3]] == [True, True, False]
    assert (functions(task), task["restore"]) == (CHAIN, RESTORE)
    assert functions(task["alternatives"][0]) == ["__schedule", "schedule", *CHAIN]


@pytest.mark.parametrize("fp, lr", [(-3, -1), (-1, 0), (0, 1)], ids=["apcs", "gcc", "clang"])
def test_32_bit_view(fp, lr):
    words = {0xDE01BE00 + 4 * i: (0,) for i in range(96)}
    for depth, name in enumerate(CHAIN):
        record = 0xDE01BE20 + 48 * depth
        words[record + 4 * fp] = (record + 48 if name != CHAIN[-1] else 0,)
        words[record + 4 * lr] = (0xC0100024 + 0x1000 * depth, f"{name}+0x24")
        words[record + 16] = (0xC0500010, "leftover+0x10")
    task = recovered(read("".join(row(at, *word, size=4) for at, word in words.items())))
    assert functions(task) == CHAIN
    assert task["restore"] == {"sp": "0xde01be50", "pc": "0xc0100024"}


def test_view_without_frame_records_lists_return_addresses():
    text = "".join(row(0xDE01BE00 + 4 * i, 0xC0100024, f"f{i}+0x24", 4) for i in range(3))
    report = read(text)
    assert [frame["trust"] for frame in recovered(report)["frames"]] == ["scan"] * 3
    assert recovered(report)["restore"] is None and "no chain" in report["notes"][0]


def test_real_stack_gives_the_same_chain(guest):
    task = named(hindcast_json("tasks", guest.folder / "panic.raw", "--raw-stack"), "init")
    words = task["stack"]["words"]
    text = "".join(row(int(w["address"], 16), int(w["value"], 16), w["symbol"]) for w in words)
    depth = functions(task)[::-1].index("panic") + 1
    pasted = recovered(read(text))
    addresses = [[frame["address"] for frame in each["frames"][-depth:]] for each in (task, pasted)]
    assert addresses[0] == addresses[1] and "panic" in functions(pasted)
