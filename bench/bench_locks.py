"""`hindcast locks` beside bpftrace and `perf lock`: start-up, slowdown of memcached, and memory.

Every tool uses only the contention and system call tracepoints, on processes started here.
Start-up is timed with a launched program, and the rest attached to a running one.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator

from harness import HINDCAST, ROOT, compile_program, print_table, verdict

LONGEST_START_MS = 150
LEAST_SPEEDUP = 5
MOST_SLOWDOWN = 0.05
MOST_GROWTH = 1.05  # flat, with room for the odd new stack
STARTS = 7
ROUNDS = 5
ROUND_SECONDS = 1.5
MEMORY_SECONDS = (5, 10, 20)

# The nearest that bpftrace comes to the report: time waited for each lock and waiter's stack.
SCRIPT = """
tracepoint:lock:contention_begin /pid == PID/ { @since[tid] = nsecs; }
tracepoint:lock:contention_end /pid == PID && @since[tid]/ {
    @kernel[args->lock_addr, kstack(16)] = sum(nsecs - @since[tid]); delete(@since[tid]);
}
tracepoint:syscalls:sys_enter_futex /pid == PID && (args->op & 127) == 0/ {
    @asleep[tid] = nsecs; @lock[tid] = args->uaddr;
}
tracepoint:syscalls:sys_exit_futex /pid == PID && @asleep[tid]/ {
    @user[@lock[tid], ustack(16)] = sum(nsecs - @asleep[tid]);
    delete(@asleep[tid]); delete(@lock[tid]);
}
"""
OURS = [str(HINDCAST), "locks", "--no-lock-hooks", "--no-kernel-reads"]
# Without --no-bpf-event, perf also watches the whole system's BPF programs.
PERF_RECORD = ["perf", "lock", "record", "--no-bpf-event", "--no-buildid-cache", "-o", "perf.data"]
PERF_REPORT = ["perf", "lock", "contention", "-i", "perf.data"]


@dataclass
class Tool:
    name: str
    launch: Callable[[str], list[list[str]]]  # the commands that report on a program
    attach: Callable[[int], list[str]]
    hooks: tuple[str, int]  # once it traces, it has so many descriptors of this kind


TOOLS = [
    Tool(
        "hindcast locks",
        lambda program: [[*OURS, "--", program]],
        lambda pid: [*OURS, "--json", "-p", str(pid)],
        ("bpf_link", 4),
    ),
    Tool(
        "bpftrace",
        lambda program: [["bpftrace", "-e", SCRIPT.replace("PID", "cpid"), "-c", program]],
        lambda pid: ["bpftrace", "-e", SCRIPT.replace("PID", str(pid))],
        ("perf_event", 4 + (os.cpu_count() or 1)),
    ),
    Tool(
        "perf lock",
        lambda program: [[*PERF_RECORD, "--", program], PERF_REPORT],
        lambda pid: [*PERF_RECORD, "-p", str(pid)],
        ("perf_event", 2),
    ),
]


def time_start(tool: Tool, clock: Path) -> tuple[float, float]:
    """Milliseconds until a launched program runs, and until the report on it is complete."""
    start = time.monotonic_ns()
    outputs = [
        subprocess.run(command, capture_output=True, text=True, check=True).stdout
        for command in tool.launch(str(clock))
    ]
    end = time.monotonic_ns()
    (began,) = re.findall(r"^began (\d+)$", outputs[0], re.M)
    return (int(began) - start) / 1e6, (end - start) / 1e6


def start_up() -> None:
    clock = compile_program(ROOT / "bench" / "clock.c")
    runs = [[time_start(tool, clock) for tool in TOOLS] for _ in range(STARTS)]
    times = [[statistics.median(column) for column in zip(*each)] for each in zip(*runs)]
    our_start, our_report = times[0]
    rows = [
        [tool.name, f"{start:.0f} ms", f"{start / our_start:.1f}x"]
        + [f"{report:.0f} ms", f"{report / our_report:.1f}x"]
        for tool, (start, report) in zip(TOOLS, times)
    ]
    header = ["Tool", "Until the program runs", "Ratio", "Until its report", "Ratio"]
    print_table("Lock tracing: start-up, with a program that exits at once", header, rows)
    print(f"the report within {LONGEST_START_MS} ms: {verdict(our_report < LONGEST_START_MS)}")
    for tool, (_, report) in zip(TOOLS[1:], times[1:]):
        met = report >= LEAST_SPEEDUP * our_report
        print(f"the report {LEAST_SPEEDUP} times sooner than {tool.name}: {verdict(met)}")


def wait_until(condition: Callable[[], bool], process: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{process.args!r} did not start")
        time.sleep(0.02)


def count_descriptors(pid: int, kind: str) -> int:
    count = 0
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            count += kind in os.readlink(path)
    return count


@contextlib.contextmanager
def memcached() -> Iterator[int]:
    command = ["memcached", "-u", "root", "-t", "4", "-s", "cache.socket"]
    with subprocess.Popen(command) as server:
        try:
            wait_until(Path("cache.socket").exists, server)
            yield server.pid
        finally:
            server.kill()


@contextlib.contextmanager
def tracing(tool: Tool, pid: int) -> Iterator[int]:
    """Gives the tracer's id. Afterwards its output is in a file of the tool's name."""
    kind, count = tool.hooks
    with open(tool.name, "w") as output:
        with subprocess.Popen(tool.attach(pid), stdout=output, stderr=subprocess.DEVNULL) as tracer:
            try:
                wait_until(lambda: count_descriptors(tracer.pid, kind) >= count, tracer)
                time.sleep(0.3)  # perf opens its events some time before it enables them
                yield tracer.pid
            finally:
                tracer.send_signal(signal.SIGINT)


def requests_per_second(load: Path, seconds: float = ROUND_SECONDS) -> float:
    return int(subprocess.check_output([load, "cache.socket", str(seconds)])) / seconds


def slowdown(server: int, load: Path) -> None:
    """Each traced round is set against the untraced rounds on both sides of it."""
    shares: dict[str, list[float]] = {tool.name: [] for tool in TOOLS}
    bare = [requests_per_second(load)]
    for _ in range(ROUNDS):
        for tool in TOOLS:
            with tracing(tool, server):
                traced = requests_per_second(load)
            bare.append(requests_per_second(load))
            shares[tool.name].append(1 - traced / statistics.mean(bare[-2:]))
    report = json.loads(Path(TOOLS[0].name).read_text())
    waits = sum(lock["contentions"] for lock in report["locks"]) / ROUND_SECONDS
    if not any(lock["space"] == "user" for lock in report["locks"]):
        raise RuntimeError("no contention was found in memcached")
    rows = [
        [name, f"{statistics.median(each):.1%}", f"{min(each):.1%} to {max(each):.1%}"]
        for name, each in shares.items()
    ]
    title = f"memcached at {statistics.median(bare):,.0f} requests and {waits:,.0f} waits a second"
    print_table(f"Lock tracing: {title}", ["Tool", "Slowdown", "Range"], rows)
    met = statistics.median(shares[TOOLS[0].name]) < MOST_SLOWDOWN
    print(f"under {MOST_SLOWDOWN:.0%} slowdown: {verdict(met)}")


def megabytes(tool: Tool, pid: int) -> float:
    """The process's own memory, its BPF maps, and what perf has written for its report."""
    (own,) = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    size = int(own) * 1024 + (os.path.getsize("perf.data") if tool.name == "perf lock" else 0)
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            size += sum(map(int, re.findall(r"memlock:\s+(\d+)", path.read_text())))
    return size / 2**20


def memory(server: int, load: Path) -> None:
    samples = []
    with contextlib.ExitStack() as stack:
        tracers = [(tool, stack.enter_context(tracing(tool, server))) for tool in TOOLS]
        for before, until in zip((0, *MEMORY_SECONDS), MEMORY_SECONDS):
            requests_per_second(load, until - before)
            samples.append([megabytes(*tracer) for tracer in tracers])
    sizes = list(zip(*samples))
    rows = [[tool.name, *(f"{size:.1f} MB" for size in each)] for tool, each in zip(TOOLS, sizes)]
    header = ["Tool", *(f"After {seconds} s" for seconds in MEMORY_SECONDS)]
    print_table("Lock tracing: memory, BPF maps and perf's file, under that load", header, rows)
    print(f"flat: {verdict(sizes[0][-1] <= MOST_GROWTH * sizes[0][0])}")


def compare() -> None:
    if not Path("/sys/kernel/tracing/events").exists():
        subprocess.run(["mount", "-t", "tracefs", "tracefs", "/sys/kernel/tracing"], check=True)
    load = compile_program(ROOT / "bench" / "cache_load.c")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        start_up()
        with memcached() as server:
            slowdown(server, load)
            memory(server, load)


def main() -> None:
    missing = [name for name in ("bpftrace", "perf", "memcached") if not shutil.which(name)]
    trial = subprocess.run([*OURS, "--kernel", "--", "true"], capture_output=True, text=True)
    if missing or trial.returncode or os.geteuid():
        reason = f"needs {', '.join(missing)}" if missing else trial.stderr.strip() or "needs root"
        print(f"\nLock tracing: skipped: {reason}")
        return
    # The peers need tracefs. In a mount namespace of our own, it does not stay mounted.
    sys.stdout.flush()
    subprocess.run(["unshare", "--mount", sys.executable, __file__], check=True)


if __name__ == "__main__":
    compare()
