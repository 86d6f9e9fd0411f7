"""Dumps of real kernels, against what the guest and QEMU said of themselves."""

import ctypes
import ctypes.util
import re
import shutil
import struct
import subprocess
import zlib

import pytest

from support import hindcast, hindcast_json, kernel_dumps, kernel_stops, require
from support.kernel_dumps import FORMS, functions, named, stacks
from support.machine import RAM_BASE

SLEEPERS = {"sleeper", "pipe-reader", "pipe-writer", "module-reader", "futex-wait", "futex-thread"}
SLEEPERS |= {"stopped", "zombie", "vfork-wait", "kthreadd", "kdevtmpfs", "oom_reaper"}
# /proc leaves out the scheduler's own text.
SCHEDULER = re.compile(r"schedule|switch_to|wait_for_co|do_nanosleep|__futex_wait")


def as_in_proc(task):
    return [
        [
            frame["function"],
            frame["offset"],
            "" if frame["module"] == "vmlinux" else frame["module"],
        ]
        for frame in task["frames"]
    ]


def without_scheduler(stack):
    return [frame for frame in stack if not SCHEDULER.search(frame[0])]


@pytest.mark.parametrize("form", FORMS)
def test_sleeping_stacks_match_proc(any_guest, form):
    report = hindcast_json("tasks", any_guest.folder / form)
    assert report["kernel"]["release"] == any_guest.release
    assert not report["findings"]
    tasks = {str(task["pid"]): task for task in report["threads"]}
    compared = set()
    for tid, truth in any_guest.tasks.items():
        task = tasks[tid]
        assert truth["name"].startswith(task["name"]) or task["name"].startswith("kworker/")
        assert task["tgid"] == truth["tgid"]
        if truth["name"] in SLEEPERS or "rescuer_thread" in str(truth["stack"]):
            assert task["state"] == truth["state"]
            assert without_scheduler(as_in_proc(task)) == without_scheduler(truth["stack"])
            assert task["stack_end"] == ("complete" if truth["stack"] else "no-context")
            compared.add(truth["name"])
    assert compared > SLEEPERS
    assert named(report, "sleeper")["uid"] == 1234
    assert "tun" in [frame["module"] for frame in named(report, "module-reader")["frames"]]
    running = {task["name"]: task["cpu"] for task in report["threads"] if task["on_cpu"]}
    assert running == {"spin-user": 0, "read-zero": 1}


@pytest.mark.parametrize("form", ["vmcore.elf", "vmcore.flat"])
def test_running_tasks_unwind_from_registers(any_guest, form):
    report = hindcast_json("tasks", any_guest.folder / form)
    user, kernel = named(report, "spin-user"), named(report, "read-zero")
    assert [int(task["frames"][0]["address"], 16) for task in (user, kernel)] == [
        cpu["pc"] for cpu in any_guest.cpus
    ]
    assert (user["user_mode"], kernel["user_mode"]) == ("yes", "no")
    assert (kernel["stack_end"], kernel["restore"]) == ("complete", None)
    if any_guest.model.arch == "arm64":
        assert kernel_stops.records_of(kernel["frames"])[1:] == any_guest.cpus[1]["records"]


@pytest.mark.parametrize("arguments", [["ram.raw"], ["vmcore.elf", "--ignore-registers"]])
def test_running_task_is_recovered_without_registers(any_guest, arguments):
    report = hindcast_json("tasks", *arguments, cwd=any_guest.folder)
    task = named(report, "read-zero")
    if any_guest.model.arch != "arm64":
        assert not task["frames"] and "on ARM64 only" in report["notes"][0]
        return
    truth = any_guest.cpus[1]["records"]
    chains = [kernel_stops.records_of(chain["frames"]) for chain in [task, *task["alternatives"]]]
    assert truth in [chain[-len(truth) :] for chain in chains]
    assert task["restore"]["pc"] == kernel_stops.live(task["frames"])[0]["address"]
    assert 0 < int(task["restore"]["sp"], 16) - int(task["stack"]["start"], 16)
    assert task["doubtful"] >= 1
    assert named(report, "spin-user")["user_mode"] in ("likely", "possible")


@pytest.mark.parametrize("form", ["panic.elf", "panic.raw"])
def test_why_leads_with_the_panic(any_guest, form):
    report = hindcast_json("why", any_guest.folder / form)
    (finding,) = report["findings"]
    assert (finding["kind"], finding["threads"]) == ("crash", [1])
    assert "Kernel panic: sysrq triggered crash" in finding["summary"]
    if any_guest.model.arch == "arm64" or form == "panic.elf":
        assert "in sysrq_handle_crash" in finding["summary"]
        assert "write_sysrq_trigger" in functions(named(report, "init"))
        # The other CPU was stopped in an interrupt, on a stack of its own. It usually idled, but
        # a kernel thread may have just woken there.
        (other,) = [
            task for task in report["threads"] if re.search("ipi_handler|sysvec_reboot", str(task))
        ]
        assert other["stack_end"] == "complete"
        assert other["name"].startswith("swapper/") == ("do_idle" in functions(other))


def test_threads_folds_idle_kernel_threads(any_guest):
    report = hindcast_json("threads", any_guest.folder / "vmcore.elf")
    kernel_threads = [task for task in report["threads"] if "kthread" in functions(task)]
    awake = [task["name"] for task in kernel_threads if task["class"] != "idle"]
    assert len(kernel_threads) > 40 and len(awake) <= 2, awake
    assert named(report, "pipe-reader")["class"] == "waiting"
    assert named(report, "read-zero")["class"] == "running"
    observed = {entry["kind"]: entry["threads"] for entry in report["observations"]}
    assert observed["uninterruptible"] == [named(report, "vfork-wait")["id"]]


def test_idle_cpus_are_recovered_as_idle(any_guest):
    report = hindcast_json("tasks", any_guest.folder / "idle.raw")
    running = [task for task in report["threads"] if task["on_cpu"]]
    assert [task["name"] for task in running] == ["swapper/0", "swapper/1"]
    if any_guest.model.arch == "arm64":
        assert [task["class"] for task in running] == ["idle", "idle"]
    assert "running" not in [entry["kind"] for entry in report["observations"]]


def test_text_report(guest):
    text = hindcast("tasks", guest.folder / "ram.raw").stdout
    assert text.startswith(f"raw RAM at 0x40000000: Linux {guest.release}, aarch64, 2 CPUs, ")
    assert re.search(r"^ffff\w{12} sleeper +S sleeping +1234 +\d+ \w{8} +[01]$", text, re.M)
    assert re.search(r"^ffff\w{12} read-zero +R current +0 +\d+ \w{8} +1$", text, re.M)
    assert re.search(r"^ +r\.s sp 0xffff\w{12}\n +r\.s pc 0xffff\w{12}$", text, re.M)
    for words in ("(doubtful)", "user mode", "tun!tun_do_read+", "the sleepers have started"):
        assert words in text


def test_one_pid_with_its_raw_stack(guest):
    pid = next(tid for tid, task in guest.tasks.items() if task["name"] == "pipe-reader")
    arguments = [guest.folder / "ram.raw", "--pid", pid, "--raw-stack"]
    (task,) = hindcast_json("tasks", *arguments)["threads"]
    words = task["stack"]["words"]
    returns = [after["symbol"] for word, after in zip(words, words[1:]) if word["record"] == "live"]
    expected = [f"{frame['function']}+{frame['offset']}" for frame in task["frames"][1:]]
    assert [name for name in returns if name] == expected
    text = hindcast("tasks", *arguments).stdout
    assert "<- frame record" in text and "kthreadd" not in text
    assert (
        "no task has the pid 77777" in hindcast("tasks", *arguments, "-p", 77777, status=1).stderr
    )


def test_log_is_what_the_console_showed(any_guest):
    log = hindcast("tasks", any_guest.folder / "panic.raw", "--log").stdout.splitlines()
    for i in range(1, len(log)):  # the console repeats the time on a record's further lines
        log[i] = log[i - 1][:14] + log[i][14:] if log[i].startswith(" ") else log[i]
    console = (any_guest.folder / "console.log").read_text(errors="replace").splitlines()
    printed = [line for line in console if re.match(r"\[ *\d+\.\d+\] \S", line)]
    assert len(printed) > 5 and set(printed) <= set(log)
    assert any(f"Linux version {any_guest.release}" in line for line in log[:3])
    lines = hindcast_json("tasks", any_guest.folder / "panic.raw", "--log")["log"]
    assert [line["level"] for line in lines if line["text"].startswith("Kernel panic")] == [0]


def test_prompt_reads_names_and_memory(guest):
    commands = ["-c", "~*k", "-c", "lm", "-c", "x vmlinux!pipe_read", "-c", "dd pipe_read L4"]
    text = hindcast("debug", guest.folder / "vmcore.kdump", *commands).stdout
    assert "tun!tun_do_read+" in text and re.search(r"tun +\(kallsyms\)", text)
    assert "d503201f" in text  # the nop for ftrace


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieces")
    raw = kernel_dumps.dumps("6.1").folder / "ram.raw"
    subprocess.run(["split", "-b", "100M", "-d", raw, folder / "ddr"], check=True)
    yield folder
    for piece in folder.iterdir():
        piece.unlink()


@pytest.mark.parametrize(
    "arguments",
    [
        "ddr00 ddr01 ddr02",
        "ddr02 ddr00 ddr01",
        "ddr00 ddr01 ddr02 --ram-base 0x40000000",
        "ddr02@0x4c800000 ddr00@0x40000000 ddr01@46400000",
        "ddr00@0x40000000 ddr01 --ram ddr02",
    ],
)
def test_split_ram(guest, pieces, arguments):
    report = hindcast_json("tasks", *arguments.split(), cwd=pieces)
    assert int(report["kernel"]["ram_base"], 16) == RAM_BASE["arm64"] and not report["notes"]
    assert stacks(report) == stacks(hindcast_json("tasks", guest.folder / "ram.raw"))


def test_ram_after_a_vendors_header(guest, tmp_path):
    path = tmp_path / "ram.bin"
    path.write_bytes(b"VENDOR" * 20 + (guest.folder / "ram.raw").read_bytes())
    assert stacks(hindcast_json("tasks", path)) == stacks(
        hindcast_json("tasks", guest.folder / "ram.raw")
    )
    path.unlink()


def library(name):
    return ctypes.CDLL(ctypes.util.find_library(name) or pytest.skip(f"lib{name} is missing"))


def compressor(method):
    out, size, work = (ctypes.create_string_buffer(n) for n in (1 << 17, 8, 1 << 20))
    codec, room = library(method), ctypes.c_size_t(len(out))

    def compress(page):
        size.raw, length = bytes(room), ctypes.c_size_t(len(page))
        if method == "zstd":
            written = codec.ZSTD_compress(out, room, page, length, 1)
            return out[:written]
        if method == "lzo2":
            codec.lzo1x_1_compress(page, length, out, size, work)
        else:
            codec.snappy_compress(page, length, out, size)
        return out[: int.from_bytes(size.raw, "little")]

    return compress


@pytest.mark.parametrize(
    "method, flag",
    [
        ("lzo2", 2),
        *(pytest.param(*pair, marks=pytest.mark.full) for pair in [("snappy", 4), ("zstd", 32)]),
    ],
)
def test_kdump_with_other_compression(guest, tmp_path, method, flag):
    original, compress = guest.folder / "vmcore.kdump", compressor(method)
    dump = bytearray(original.read_bytes())
    page_size, sub_header, bitmap = struct.unpack_from("<III", dump, 428)
    table = (1 + sub_header + bitmap) * page_size
    pages = int.from_bytes(dump[table - bitmap * page_size // 2 : table], "little").bit_count()
    for at in range(table, table + 24 * pages, 24):
        offset, size, flags = struct.unpack_from("<QII", dump, at)
        if flags:
            page = zlib.decompress(dump[offset : offset + size])
            data, flags = min((compress(page), flag), (page, 0), key=lambda pair: len(pair[0]))
            struct.pack_into("<QII", dump, at, len(dump), len(data), flags)
            dump += data
    (tmp_path / "vmcore").write_bytes(dump)
    assert hindcast_json("tasks", tmp_path / "vmcore") == hindcast_json("tasks", original)


@pytest.mark.full
@pytest.mark.parametrize(
    "flags", [["-l", "-d", "31"], ["-c", "-d", "31", "-F"], ["-E", "-d", "31"]]
)
def test_filtered_by_makedumpfile(tmp_path, flags):
    original = shutil.copy(kernel_dumps.dumps("6.1-x86").folder / "panic.elf", tmp_path)
    with open(original, "r+b") as file:
        # makedumpfile expects the program headers first, where QEMU has section headers.
        head = bytearray(file.read(4096))
        table, size = struct.unpack_from("<Q", head, 32)[0], 56 * head[56]
        head[64 : 64 + size] = head[table : table + size]
        struct.pack_into("<QQ", head, 32, 64, 0)
        struct.pack_into("<HH", head, 60, 0, 0)
        file.seek(0)
        file.write(head)
    command = [require("makedumpfile"), *flags, original]
    with open(tmp_path / "printed", "wb") as printed:
        destination = [] if "-F" in flags else [tmp_path / "vmcore"]
        if subprocess.run(command + destination, stdout=printed).returncode:
            pytest.skip("this makedumpfile cannot filter the guest's dump")
    report = hindcast_json("tasks", *destination or [printed.name])
    assert report["threads"] == hindcast_json("tasks", original)["threads"]


@pytest.mark.full
def test_vmlinux_adds_lines_and_stands_in_for_btf(guest, image):
    plain, vmlinux = hindcast_json("tasks", image.path), guest.model.kernel.vmlinux()
    assert image.replace(b"\x9f\xeb\x01\x00\x18\x00\x00\x00", bytes(8))
    for arguments in (["--vmlinux", vmlinux], ["--symbols", vmlinux.parent]):
        report = hindcast_json("tasks", image.path, *arguments)
        assert not report["notes"]
        for task, expected in zip(report["threads"], plain["threads"], strict=True):
            outer = [frame for frame in task["frames"] if not frame["inlined"]]
            assert as_in_proc({"frames": outer}) == as_in_proc(expected)
        frames = {frame["function"]: frame for frame in named(report, "pipe-reader")["frames"]}
        assert frames["pipe_read"]["file"].endswith("fs/pipe.c") and frames["pipe_read"]["line"]
        assert frames["context_switch"]["inlined"]
    classes = [[task["class"] for task in each["threads"]] for each in (report, plain)]
    assert classes[0] == classes[1]


@pytest.mark.full
def test_vmlinux_of_another_kernel_is_ignored(guest):
    other = kernel_dumps.dumps("6.12-signed").folder / "ram.raw"
    report = hindcast_json("tasks", other, "--vmlinux", guest.model.kernel.vmlinux())
    assert f"another build ({guest.release}, build id " in report["notes"][0]
    assert report["threads"] == hindcast_json("tasks", other)["threads"]
