"""CPU time and peak memory for each text input, at a large usual size and at ten times that."""

import tempfile
from pathlib import Path
from typing import Callable, Iterable, Iterator, NamedTuple

from bench_minidump import load_dump_writer
from harness import HINDCAST, Cost, measure, print_table, verdict

MOST_GROWTH = 15  # for ten times the input: room for sorting, and for caches that no longer fit
SHORTEST = 0.02  # seconds; less is mostly the start of a process
DEPTH = 30
JIT_CODE = 1 << 40

Lines = Iterator[str]


def java_thread(number: int, holds: int = 0, wants: int = 0, depth: int = DEPTH) -> Lines:
    yield f'\n"worker-{number}" #{number} prio=5 tid={number:#018x} nid={number:#x} runnable'
    yield f"   java.lang.Thread.State: {'BLOCKED (on object monitor)' if wants else 'RUNNABLE'}"
    for level in range(depth):
        yield f"\tat shop.Step{number * (level + 1) % 4999}.run(Step.java:{level + 1})"
        if wants and not level:
            yield f"\t- waiting to lock <{wants:#018x}> (a shop.Account)"
    if holds:
        yield f"\t- locked <{holds:#018x}> (a shop.Account)"


def java_threads(count: int) -> Lines:
    for number in range(1, count + 1):
        yield from java_thread(number)


def wait_chain(count: int) -> Lines:
    for number in range(1, count + 1):
        yield from java_thread(number, number, number - 1, depth=3)


def deadlocks(count: int) -> Lines:
    for number in range(2, 2 * count + 2):
        yield from java_thread(number, number, number ^ 1, depth=3)


def gdb_frames(count: int) -> Lines:
    yield 'Thread 1 (Thread 0x7f52cb7fe6c0 (LWP 11) "shop"):'
    for level in range(count):
        yield f"#{level}  {0x401000 + level % 97:#018x} in walk{level % 97} (n=1) at tree.c:9"


def service_log(megabytes: int) -> Lines:
    for number in range(megabytes * 10_500):
        yield f"2031-03-04 10:15:{number % 60:02},123 INFO [http-{number % 50}] shop.Orders - " + (
            f"order {number:08} was paid for and shipped"
        )
    yield from java_threads(2)


def memory_view(words: int) -> Lines:
    for index in range(words):
        address = 0xFFFFFFC041200000 + 8 * index
        value = 0xFFFFFFC000300010 + 0x100 * index if index % 2 else address + 64
        symbol = f" \\\\vmlinux\\work\\step{index}+0x10" if index % 2 else ""
        data = value.to_bytes(8, "little").hex(" ").upper()
        yield f"   NSD:{address:016X}| {data}  0x{value:X}{symbol}"


def task_table(tasks: int) -> Lines:
    yield "magic___________|command_________|state_____|uid___|pid___|spaceid|tty|flags___|cpu|"
    for pid in range(tasks):
        yield f"{0xFFFFFFC040218000 + 0x1000 * pid:X}|init|sleeping|0.|{pid}.|0001|0|00400100|2.|"


def counter_log(samples: int) -> Lines:
    yield "Timestamp,Provider,Counter Name,Counter Type,Mean/Increment"
    for second in range(samples):
        day, hour, minute = 1 + second // 86400, second // 3600 % 24, second // 60 % 60
        time = f"2031-03-{day:02} {hour:02}:{minute:02}:{second % 60:02}"
        for name in "Working Set (MB)", "GC Heap Size (MB)", "GC Committed Bytes (MB)":
            yield f"{time},System.Runtime,{name},Metric,{100 + second / 100 + second % 7:.2f}"
        yield f"{time},System.Runtime,Gen 2 GC Count (Count / 1 sec),Rate,{int(second % 7 == 0)}"


def type_tables(types: int) -> Lines:
    for growth in 1, 2, 3:
        yield "0:000> !dumpheap -stat\n          MT   Count  TotalSize Class Name"
        for index in range(types):
            count = growth * (1000 + index)
            yield f"{0x7F6C1D000000 + 8 * index:x} {count} {24 * count} Shop.Type{index}"
        yield f"Total {growth * (1000 * types + types * (types - 1) // 2)} objects"


def rules(count: int) -> Lines:
    yield "hindcast-rules 1"
    for index in range(count):
        yield f"idle pool {index}\n  from shop.Pool{index}.take\n  pool shop.Pool{index}.run"


def d_clauses(count: int) -> Lines:
    for index in range(count):
        yield f'BEGIN /pid > 0/ {{ @n["clause", {index}] = count(); }}'
    yield "BEGIN { exit(0); }"


def commands(count: int) -> Lines:
    for index in range(count):
        yield f"~{index % 1000}s; k"


def symbol_file(functions: int) -> Lines:
    yield f"MODULE windows x86_64 {'0' * 32}1 shop.pdb\nFILE 0 shop.cc"
    for index in range(functions):
        start = 0x1000 + 16 * index
        yield f"FUNC {start:x} 10 0 shop::Step{index}::run(int)\n{start:x} 10 {index + 1} 0"
        yield f"STACK CFI INIT {start:x} 10 .cfa: $rsp 8 + .ra: .cfa -8 + ^"


def perf_map(lines: int) -> Lines:
    for index in range(lines):
        yield f"{JIT_CODE + 64 * index:x} 40 JS:step{index} shop.js:{index}"


class Case(NamedTuple):
    title: str
    usual: int
    write: Callable[[int], Lines]
    command: str  # run beside the files of write_companions(), with the file on standard input
    file: str = "input"


CASES = [
    Case("Threads in a listing", 2000, java_threads, "why input"),
    Case("The same as a page", 2000, java_threads, "why input --html"),
    Case("Threads in one wait chain", 2000, wait_chain, "why input"),
    Case("Separate deadlocks", 1000, deadlocks, "why input"),
    Case("Frames in one stack", 20_000, gdb_frames, "why input"),
    Case("MB of log around a listing", 3, service_log, "why input"),
    Case("Words in a TRACE32 view", 2048, memory_view, "tasks input"),
    Case("Tasks in a TRACE32 table", 5000, task_table, "tasks input"),
    Case("Samples in a counter CSV", 10_000, counter_log, "leak input"),
    Case("Types in three `dumpheap` tables", 10_000, type_tables, "leak input"),
    Case("Idle rules, on 1,000 threads", 100, rules, "threads threads.txt --rules input"),
    Case("Clauses in a D script", 50, d_clauses, "dtrace -q -s input"),
    Case("Commands in a prompt script", 500, commands, "debug threads.txt"),
    Case("Functions in a `.sym` file", 50_000, symbol_file, "why shop.dmp --symbols .", "shop.sym"),
    Case("Lines in a perf map", 100_000, perf_map, "why jit.dmp --symbols .", "perf-100.map"),
]


def save(path: Path, lines: Iterable[str]) -> None:
    with path.open("w") as file:
        file.writelines(line + "\n" for line in lines)


def write_companions(folder: Path) -> None:
    save(folder / "threads.txt", java_threads(1000))
    windows = load_dump_writer()
    image = windows.Image.__new__(windows.Image)  # a module of which only the dump knows
    image.path, image.base, image.size, image.timestamp = Path("shop.exe"), 1 << 32, 1 << 26, 1
    image.codeview = b"RSDS" + bytes(16) + b"\1\0\0\0shop.pdb\0"
    thread = windows.Thread(4, {"pc": image.base + 0x1004, "sp": 1 << 20}, bytes(64))
    windows.Dump("x64", [image], [thread]).write(folder / "shop.dmp")
    threads = [windows.Thread(n, {"pc": JIT_CODE + 64 * n, "sp": n << 20}) for n in range(1, 1001)]
    windows.Dump("x64", [], threads).write(folder / "jit.dmp")


def cost_of(case: Case, size: int, folder: Path) -> Cost:
    save(folder / case.file, case.write(size))
    script = f'exec "$0" {case.command} < {case.file}'
    return measure(["sh", "-c", script, HINDCAST], runs=2, cwd=folder)


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        write_companions(Path(name))
        for case in CASES:
            usual, large = (cost_of(case, case.usual * times, Path(name)) for times in (1, 10))
            growth = max(large.cpu / max(usual.cpu, SHORTEST), large.peak_mb / usual.peak_mb)
            costs = [f"{cost.cpu:.2f} s, {cost.peak_mb:.0f} MB" for cost in (usual, large)]
            rows.append([case.title, f"{case.usual:,}", *costs, verdict(growth <= MOST_GROWTH)])
    header = ["Input", "Usual", "CPU time, memory", "At ten times", f"Within {MOST_GROWTH} times"]
    print_table("Ten times the usual size", header, rows)


if __name__ == "__main__":
    main()
