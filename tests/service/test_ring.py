"""`record --ring`: windows that replay, within the limit, however the recording ends."""

import os
import platform
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import compile_program, guest, hindcast, read_until, wait_until
from support.attach import attached, start_recorder, stop
from support.record import needs_recorder, replay
from support.ring import MB, assert_window, live_recording, record_ring, ring_flags, rounds, service

pytestmark = needs_recorder


def kernel_can_help():
    version = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    return version >= (6, 7) and "Seccomp:\t0" in Path("/proc/self/status").read_text()


def disk_use(live):
    sizes = subprocess.run(["du", "-sb", f"{live.trace}.ring"], capture_output=True).stdout
    return int(sizes.split()[0])


def test_a_ring_that_never_fills_holds_the_whole_run(tmp_path):
    run = record_ring(tmp_path, 64, service("churn"), 600)
    assert "The base image there needs" in run.messages
    assert assert_window(run.trace, run.stdout).stdout == run.stdout
    assert run.trace.stat().st_mode & 0o777 == 0o600


def test_a_ring_wrapped_many_times_replays_its_end(tmp_path):
    run = record_ring(tmp_path, 8, service("churn"), 3000)
    window = assert_window(run.trace, run.stdout, least_rounds=30)
    assert run.stdout.endswith(window.stdout) and window.status == 7
    assert rounds(window.stdout)[0] > 2500


@pytest.mark.parametrize("kernel", ["new", "filtered", "old"])
def test_every_way_of_finding_changed_pages(tmp_path, kernel):
    flags = ["-DFILTER_ONLY"] * (kernel == "filtered")
    wrapper = [compile_program("service/older_kernel.c", *flags)] * (kernel != "new")
    if kernel == "new" and not kernel_can_help():
        pytest.skip("asynchronous write protection needs Linux 6.7 and no seccomp filter")
    with live_recording(tmp_path, ring_flags(8), wrapper=wrapper) as live:
        for _ in range(5):
            live.play(150)
            hindcast("save", live.pid, "-o", tmp_path / "saved.hct", "--force")
            assert (tmp_path / "saved.hct").stat().st_size <= 8 * MB
            assert_window(tmp_path / "saved.hct", live.written(), least_rounds=20)
        assert ("by the kernel" if kernel == "new" else "by comparing") in live.finish()
        assert assert_window(live.trace, live.written()).status == 7


def test_a_window_across_an_exec(tmp_path):
    run = record_ring(tmp_path, 12, service("churn"), 1000, 0, "exec")
    window = assert_window(run.trace, run.stdout)
    assert run.stdout.endswith(window.stdout) and 1000 in rounds(window.stdout)


def test_disk_and_memory_stay_flat(tmp_path):
    def memory(pid):
        return (
            int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024
        )

    with live_recording(tmp_path, ring_flags(4)) as live:
        live.play(700)
        before = (
            memory(live.pid),
            memory(live.recorder.pid),
            len(os.listdir(f"/proc/{live.recorder.pid}/fd")),
        )
        for _ in range(10):
            live.play(200)
            assert disk_use(live) < 20 * MB and live.trace.stat().st_size < MB
        assert memory(live.pid) < before[0] + MB
        assert memory(live.recorder.pid) < before[1] + 24 * MB
        assert len(os.listdir(f"/proc/{live.recorder.pid}/fd")) < before[2] + 5
        status = hindcast("save", live.pid, "--status").stdout
        assert re.search(
            r"holds the last [\d.]+ seconds in [0-5]\.\d MB, and its base takes", status
        )


@pytest.mark.parametrize("more", [1, 137, 411])
def test_a_killed_ring_is_finished_when_it_is_opened(tmp_path, more):
    with live_recording(tmp_path, ring_flags(8)) as live:
        wait_until(lambda: list(tmp_path.glob("*.ring/segment-*")), "the first segment")
        live.play(more)
        live.recorder.send_signal(signal.SIGKILL)
        live.recorder.wait()
        live.play(20)
        window = assert_window(live.trace, live.written(), least_rounds=more // 20)
        assert "cut off" in window.messages
        assert live.trace.stat().st_size <= 8 * MB and not list(tmp_path.glob("*.ring"))


def test_a_live_ring_opens_and_is_left_alone(tmp_path):
    with live_recording(tmp_path, ring_flags(8)) as live:
        live.play(400)
        window = replay(live.trace)
        assert rounds(window.stdout) and window.stdout in live.written()
        second = hindcast("record", "--ring", "--force", "-o", live.trace, "--", "true", status=125)
        assert "another recording" in second.stderr
        shutil.copy(live.trace, tmp_path / "alone.hct")
        assert "alone.hct.ring" in hindcast("info", tmp_path / "alone.hct", status=1).stderr
        live.finish()
        assert assert_window(live.trace, live.written()).status == 7


def test_a_crash_finishes_the_ring(tmp_path):
    run = record_ring(tmp_path, 4, service("corrupted"), 3000, status=139)
    window = replay(run.trace)
    assert window.status == 139 and b"request 3000 " in window.stdout
    assert run.stdout.endswith(window.stdout) and b"request 2000 " not in window.stdout


def test_a_program_that_cannot_start_leaves_nothing(tmp_path):
    hindcast("record", "--ring", "-o", tmp_path / "t.hct", "--", tmp_path / "absent", status=125)
    assert not list(tmp_path.iterdir())


def test_a_ring_on_an_attached_process(tmp_path, spawn):
    with open(tmp_path / "output", "wb") as output:
        process = spawn(service("churn"), 0, 32, stdout=output, cwd=tmp_path)

    def play(more):
        goal = len(rounds((tmp_path / "output").read_bytes())) + more
        wait_until(lambda: len(rounds((tmp_path / "output").read_bytes())) >= goal, "progress")

    for _ in range(2):
        play(10)
        with attached(spawn, process.pid, tmp_path / "t.hct", *ring_flags(8)):
            play(400)
        assert " uw" not in Path(f"/proc/{process.pid}/smaps").read_text()
        assert_window(tmp_path / "t.hct", (tmp_path / "output").read_bytes(), least_rounds=10)
        assert (tmp_path / "t.hct").stat().st_size <= 8 * MB


@pytest.mark.parametrize(
    "call, way", [("userfaultfd", "by comparing"), ("swapon", "by the kernel")]
)
def test_the_filter_of_an_attached_process_decides(tmp_path, spawn, call, way):
    if os.geteuid() or not kernel_can_help():
        pytest.skip("needs root, to read a filter, and a kernel that finds changed pages")
    confine = compile_program("service/older_kernel.c", "-DFILTER_ONLY", f"-DFORBIDDEN=SYS_{call}")
    process = spawn(confine, service("churn"), 0, cwd=tmp_path)
    read_until(process, "round 1 ")
    recorder = start_recorder(spawn, tmp_path / "t.hct", "--attach", process.pid, *ring_flags(8))
    assert way in recorder.stderr.readline()
    stop(recorder, process.pid)
    assert process.poll() is None and replay(tmp_path / "t.hct").status == 0


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_memory_mapped_in_pieces_is_one_mapping_afterwards(tmp_path, spawn, ending):
    process = spawn(service("pieces"), stdin=subprocess.PIPE)

    def step(answer):
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == f"{answer}\n"

    read_until(process, "ready")
    recorder = start_recorder(spawn, tmp_path / "t.hct", "--attach", process.pid, *ring_flags(8))
    step("replaced")
    if ending == "stop":
        stop(recorder, process.pid)
    else:
        recorder.kill()
        recorder.wait()
    step("replaced")
    step("moved")


@pytest.mark.parametrize("part", ["pages", "segment-*", "file-*"])
def test_a_damaged_folder_is_reported_and_kept(tmp_path, part):
    with live_recording(tmp_path, ring_flags(8)) as live:
        live.play(300)
    for path in tmp_path.glob(f"*.ring/{part}"):
        path.write_bytes(b"" if part == "pages" else path.read_bytes()[:16] + b"damage" * 100)
    assert "damaged" in hindcast("info", live.trace, status=1).stderr
    assert list(tmp_path.glob("*.ring/segment-*"))


@pytest.mark.full
def test_killing_the_recorder_at_random_moments(tmp_path):
    for attempt in range(20):
        (folder := tmp_path / str(attempt)).mkdir()
        with live_recording(folder, ring_flags(4), ballast=attempt % 2 * 8) as live:
            wait_until(lambda: list(live.trace.parent.glob("*.ring/segment-*")), "a segment")
            time.sleep(random.uniform(0, 1))
            live.recorder.kill()
            live.recorder.wait()
            live.play(10)
            assert_window(live.trace, live.written(), least_rounds=0)
            assert live.trace.stat().st_size <= 4 * MB


@pytest.mark.full
@pytest.mark.parametrize("kernel, way", [("6.1", "by comparing"), ("6.12", "by the kernel")])
def test_on_debians_kernels(kernel, way):
    steps = {
        f"{name} {ballast}": script
        for ballast in (0, 16)
        for name, script in [
            ("record", f"hindcast record --force --ring --max-file 6 -o t -- churn 600 {ballast}"),
            ("replay", "hindcast replay t"),
        ]
    }
    results = guest.run_steps(steps, kernel, programs=[service("churn")])
    for ballast in (0, 16):
        recorded, replayed = results[f"record {ballast}"], results[f"replay {ballast}"]
        assert way in recorded.stderr and len(recorded.stderr.splitlines()) == 1, recorded.stderr
        assert (recorded.status, replayed.status) == (7, 7), replayed.stderr
        assert recorded.stdout.endswith(replayed.stdout) and "round 595 " in replayed.stdout
