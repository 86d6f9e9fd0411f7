"""`hindcast locks` beside bpftrace and `perf lock`: start-up, slowdown of memcached, and memory.

Every tool uses only the contention and system call tracepoints, on processes started here.
Start-up is timed with a launched program, and the rest attached to a running one. For the slowdown,
one server and its load run throughout. Each round attaches a tool for a short window, and sets that
against the half windows before and after it, which cancels the machine's drift.
"""

import contextlib
import json
import math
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
from typing import Callable, Iterator, Sequence

from harness import HINDCAST, ROOT, compile_program, print_table, verdict

LONGEST_START_MS = 150
LEAST_SPEEDUP = 5
MOST_SLOWDOWN = 0.05
MOST_GROWTH = 1.05  # flat, with room for the odd new stack
STARTS = 5
FEWEST_WAITS = 500  # a second, for user locks; with fewer the server is not contended
FEWEST_ROUNDS = 3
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
    settling: float  # seconds from then until it runs steadily
    window: float  # seconds of each round
    budget: float  # seconds for all rounds


TOOLS = [
    Tool(
        "hindcast locks",
        lambda program: [[*OURS, "--", program]],
        lambda pid: [*OURS, "--json", "-p", str(pid)],
        ("bpf_link", 4),
        settling=0.1,  # it unwinds each stack once
        window=0.2,  # the period of its housekeeping
        budget=55,
    ),
    Tool(
        "bpftrace",
        lambda program: [["bpftrace", "-e", SCRIPT.replace("PID", "cpid"), "-c", program]],
        lambda pid: ["bpftrace", "-e", SCRIPT.replace("PID", str(pid))],
        ("perf_event", 4 + (os.cpu_count() or 1)),
        settling=0.03,
        window=0.5,
        budget=10,
    ),
    Tool(
        "perf lock",
        lambda program: [[*PERF_RECORD, "--", program], PERF_REPORT],
        lambda pid: [*PERF_RECORD, "-p", str(pid)],
        ("perf_event", 2),
        settling=0.3,  # it opens its events some time before it enables them
        window=0.5,
        budget=10,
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
        time.sleep(0.01)


def count_descriptors(pid: int, kind: str) -> int:
    count = 0
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            count += kind in os.readlink(path)
    return count


@dataclass
class Work:
    seconds: float
    requests: float
    cpu_seconds: float


@dataclass
class Server:
    pid: int
    load: "subprocess.Popen[bytes]"

    def read(self, pids: list[int]) -> tuple[float, int, float]:
        assert self.load.stdin and self.load.stdout
        self.load.stdin.write(b"\n")
        ns, requests = map(int, self.load.stdout.readline().split())
        cpu = sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)  # as clock_getcpuclockid
        return ns / 1e9, requests, cpu

    def work(self, seconds: float, *tracer: int) -> Work:
        """What is done in the next seconds. The CPU time is that of server, load and tracer."""
        pids = [self.pid, self.load.pid, *tracer]
        before = self.read(pids)
        time.sleep(seconds)
        return Work(*(end - start for start, end in zip(before, self.read(pids))))


@contextlib.contextmanager
def loaded_memcached(load: Path) -> Iterator[Server]:
    with subprocess.Popen(["memcached", "-u", "root", "-t", "4", "-s", "cache.socket"]) as server:
        try:
            wait_until(Path("cache.socket").exists, server)
            pipe = subprocess.PIPE
            with subprocess.Popen([load, "cache.socket"], 0, stdin=pipe, stdout=pipe) as clients:
                time.sleep(1)
                yield Server(server.pid, clients)
        finally:
            server.kill()


@contextlib.contextmanager
def tracing(tool: Tool, pid: int, ending: int = signal.SIGKILL) -> Iterator[int]:
    """Gives the tracer's id. Afterwards its output is in a file of the tool's name."""
    kind, count = tool.hooks
    with open(tool.name, "w") as output:
        with subprocess.Popen(tool.attach(pid), stdout=output, stderr=subprocess.DEVNULL) as tracer:
            try:
                wait_until(lambda: count_descriptors(tracer.pid, kind) >= count, tracer)
                time.sleep(tool.settling)
                yield tracer.pid
            finally:
                tracer.send_signal(ending)


def one_round(tool: Tool, server: Server) -> tuple[float, float]:
    """Traced over untraced: requests a second, and CPU time for each request."""
    before = server.work(tool.window / 2)
    with tracing(tool, server.pid) as tracer:
        traced = server.work(tool.window, tracer)
    time.sleep(0.02)  # for the kernel to free the programs and maps
    after = server.work(tool.window / 2)
    requests = max(traced.requests, 1) / max(before.requests + after.requests, 1)
    seconds = traced.seconds / (before.seconds + after.seconds)
    cpu_seconds = traced.cpu_seconds / (before.cpu_seconds + after.cpu_seconds)
    return requests / seconds, cpu_seconds / requests


def estimate(ratios: Sequence[float]) -> list[float]:
    """The geometric mean, and the ends of its 95% confidence interval."""
    logs = [math.log(ratio) for ratio in ratios]
    freedom = len(logs) - 1
    student = 1.96 + 2.4 / freedom + 4.6 / freedom**2  # within 5% of Student's t
    margin = student * statistics.stdev(logs) / math.sqrt(len(logs))
    return [math.exp(statistics.mean(logs) + side * margin) for side in (0, -1, 1)]


def describe(shares: list[float]) -> str:
    mean, *ends = shares
    return f"{mean:.1%} ({min(ends):.1%} to {max(ends):.1%})"


def waits_a_second(server: Server) -> list[float]:
    """For user locks and for the kernel's."""
    with tracing(TOOLS[0], server.pid, signal.SIGINT):
        time.sleep(1)
    report = json.loads(Path(TOOLS[0].name).read_text())
    return [
        sum(lock["contentions"] for lock in report["locks"] if lock["space"] == space)
        / (report["duration_ns"] / 1e9)
        for space in ("user", "kernel")
    ]


def slowdown(server: Server) -> None:
    bare = server.work(1)
    user_waits, kernel_waits = waits_a_second(server)
    rows, losses = [], []
    for tool in TOOLS:
        rounds: list[tuple[float, float]] = []
        deadline = time.monotonic() + tool.budget
        while len(rounds) < FEWEST_ROUNDS or time.monotonic() < deadline:
            rounds.append(one_round(tool, server))
        speeds, costs = zip(*rounds)
        losses.append([1 - speed for speed in estimate(speeds)])
        extra = [cost - 1 for cost in estimate(costs)]
        rows.append([tool.name, describe(losses[-1]), describe(extra), len(rounds)])
    header = ["Tool", "Slowdown (95% interval)", "More CPU time for a request", "Rounds"]
    print_table("Lock tracing: a contended memcached", header, rows)
    print(
        f"a second: {bare.requests / bare.seconds:,.0f} requests, {bare.cpu_seconds:.1f} s of CPU,"
        f" {user_waits:,.0f} waits for user locks and {kernel_waits:,.0f} for the kernel's"
    )
    if user_waits < FEWEST_WAITS:
        print("no verdict: the server was hardly contended, for which it needs two idle cores")
    else:
        met = max(losses[0]) < MOST_SLOWDOWN
        print(f"the whole interval under {MOST_SLOWDOWN:.0%} slowdown: {verdict(met)}")


def megabytes(tool: Tool, pid: int) -> float:
    """The process's own memory, its BPF maps, and what perf has written for its report."""
    (own,) = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    size = int(own) * 1024 + (os.path.getsize("perf.data") if tool.name == "perf lock" else 0)
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            size += sum(map(int, re.findall(r"memlock:\s+(\d+)", path.read_text())))
    return size / 2**20


def memory(server: Server) -> None:
    samples = []
    with contextlib.ExitStack() as stack:
        tracers = [(tool, stack.enter_context(tracing(tool, server.pid))) for tool in TOOLS]
        for before, until in zip((0, *MEMORY_SECONDS), MEMORY_SECONDS):
            time.sleep(until - before)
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
        with loaded_memcached(load) as server:
            slowdown(server)
            memory(server)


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
