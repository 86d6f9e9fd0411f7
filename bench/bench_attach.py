"""What attaching costs a running process, and its speed once the recorder has left."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterator

from harness import HINDCAST, ROOT, compile_program, print_table, verdict

Process = subprocess.Popen[str]
HEAP_MB = 1024
PAIRS = 25


@contextmanager
def running(*command: object, preload: Path | None = None) -> Iterator[Process]:
    environment = {**os.environ, "LD_PRELOAD": str(preload or "")}
    pipe = subprocess.PIPE
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, env=environment) as process:
        try:
            assert process.stdout and process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def ask(process: Process, line: str = "") -> float:
    assert process.stdin and process.stdout
    process.stdin.write(line + "\n")
    process.stdin.flush()
    return float(process.stdout.readline())


@contextmanager
def recorded(process: Process, folder: Path, *flags: str) -> Iterator[None]:
    trace, ready = folder / f"{process.pid}.hct", folder / "ready"
    ready.unlink(missing_ok=True)
    command = [HINDCAST, "record", "--force", "-o", trace, "--ready-file", ready, *flags]
    words = [*map(str, command), "--attach", str(process.pid)]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as recorder:
        try:
            while not ready.exists():
                assert recorder.poll() is None, "the recorder has failed"
                time.sleep(0.01)
            yield
        finally:
            recorder.terminate()
    assert recorder.returncode == 0


def pause_row(name: str, process: Process, folder: Path, *flags: str) -> list[str]:
    """The longest time for which a thread that beats each millisecond was kept from running."""
    attaching, detaching = [], []
    for _ in range(3):
        ask(process)
        with recorded(process, folder, *flags):
            time.sleep(3)
            attaching.append(ask(process) / 1e6)
        detaching.append(ask(process) / 1e6)
    pause = statistics.median(attaching)
    return [name, f"{pause:.0f} ms", f"{statistics.median(detaching):.0f} ms", verdict(pause < 200)]


def pauses(folder: Path) -> None:
    heartbeat = compile_program(ROOT / "bench/heartbeat.c", "-shared", "-fPIC")
    with running(compile_program(ROOT / "bench/attach_load.c"), HEAP_MB, preload=heartbeat) as big:
        rows = [pause_row("record --attach", big, folder)]
        rows.append(pause_row("record --attach --ring", big, folder, "--ring"))
        if shutil.which("gcore"):
            ask(big)
            subprocess.run(["gcore", "-o", folder / "core", str(big.pid)], capture_output=True)
            rows.append(["gcore", f"{ask(big) / 1e6:.0f} ms", "", ""])
    print_table(f"Pause of a process with {HEAP_MB} MB", ["", "start", "end", "under 200 ms"], rows)


def speed_row(name: str, process: Process, native: Process) -> list[str]:
    time.sleep(0.5)  # for an interval to end
    pairs = [(ask(process), ask(native)) for _ in range(PAIRS)]
    ratio = min(ours for ours, _ in pairs) / min(theirs for _, theirs in pairs)
    return [name, f"{ratio:.3f}", verdict(ratio <= 1.03)]


def speeds(folder: Path) -> None:
    command = [compile_program(ROOT / "bench/attach_load.c"), 0, "libz.so.1"]
    with ExitStack() as stack:
        native, process = (stack.enter_context(running(*command)) for _ in range(2))
        processor = {min(os.sched_getaffinity(0))}
        for each in (native, process):
            os.sched_setaffinity(each.pid, processor)
        with recorded(process, folder):
            ask(process)
        rows = [speed_row("after detaching", process, native)]
        with recorded(process, folder, "--module", "libz"):
            ask(process, "enter")
            rows.append(speed_row("between entries to a module", process, native))
        with recorded(process, folder, "--manual"):
            ask(process, "interval")
            rows.append(speed_row("between manual intervals", process, native))
    print_table("CPU time against a process never recorded", ["", "ratio", "within 3%"], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pauses(Path(folder))
        speeds(Path(folder))


if __name__ == "__main__":
    main()
