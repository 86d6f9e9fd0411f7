"""Moving through and searching a long recording, against the native run of the same program."""

import json
import platform
import random
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Sequence

from bench_record import PROGRAMS, PYTHON, WORKS, Bench
from harness import HINDCAST, measure, print_table, verdict

ROUNDS = 160
SAMPLED_STEPS = 5000
BUSY_PAGE = "python3!_Py_NoneStruct+8"  # its type, beside its reference count
POSITION = re.compile(r"Time Travel Position: (\w+):\w+")


def hindcast(*words: object) -> str:
    command = [str(word) for word in (HINDCAST, *words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout


def index(trace: Path) -> Any:
    return json.loads(hindcast("index", trace, "--force", "--json"))


class Prompt:
    def __init__(self, target: str) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [str(HINDCAST), "debug", target], stdin=pipe, stdout=pipe, text=True
        )
        self.ask("r")

    def ask(self, command: str) -> tuple[float, str]:
        """The seconds that it took, and its output."""
        assert self.process.stdin and self.process.stdout
        start = time.perf_counter()
        print(command, ".echo done", sep="\n", file=self.process.stdin, flush=True)
        output = "".join(iter(self.process.stdout.readline, "done\n"))
        return time.perf_counter() - start, output

    def close(self) -> None:
        self.process.communicate("q\n")


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[round(share * (len(values) - 1))]


def wander(trace: Path) -> tuple[list[float], list[float], float]:
    """Times of seeks and of backward steps, and an estimate of the instructions in the trace."""
    chance = random.Random(4)
    seeks, steps, ticks = [], [], []
    prompt = Prompt(f"{trace}@0")
    for _ in range(20):
        seeks.append(prompt.ask(f"!tt {chance.uniform(1, 99):.3f}")[0])
        steps += [prompt.ask(chance.choice(["t-", "t-", "p-"]))[0] for _ in range(10)]
        first, last = POSITION.findall(prompt.ask(f"t; t 0n{SAMPLED_STEPS}")[1])
        ticks.append(int(last, 16) - int(first, 16))
    [end] = POSITION.findall(prompt.ask("!tt 100")[1])
    prompt.close()
    return seeks, steps, int(end, 16) * SAMPLED_STEPS / statistics.mean(ticks)


def search_back(trace: Path, address: str, expected: str) -> float:
    prompt = Prompt(str(trace))
    seconds, output = prompt.ask(f"ba w8 {address}; g-")
    prompt.close()
    assert expected in output, output
    return seconds


def travel(folder: Path) -> None:
    trace = folder / "crash.hct"
    command = [PYTHON, PROGRAMS / "late_crash.py", ROUNDS]
    native = measure(command, runs=1, status=None, cwd=folder).wall
    address = hindcast("record", "-o", trace, "--", *command).split()[0]
    building = measure([HINDCAST, "index", trace], runs=1).wall
    seeks, steps, instructions = wander(trace)
    cold = max(measure([HINDCAST, "threads", f"{trace}@{at}%"], runs=1).wall for at in (37, 71, 99))
    back = search_back(trace, address, "-> 0xbad00000")
    busy = search_back(trace, BUSY_PAGE, "Start of trace")
    calls = measure([HINDCAST, "query", trace, '@$cursession.TTD.Calls("libc!malloc").Count()'], 1)
    why = measure([HINDCAST, "why", trace], runs=1).wall
    step, seek = percentile(steps, 0.95), max(seeks)
    print_table(
        f"Time travel in python3: about {instructions:.1e} instructions, {native:.1f} s natively",
        ["", "seconds", "times native", "goal", ""],
        [
            [name, f"{seconds:.3f}", f"{seconds / native:.2f}", goal, verdict(met) if goal else ""]
            for name, seconds, goal, met in [
                ("building the index", building, "", True),
                ("backward step, 95th percentile", step, "0.05 s", step < 0.05),
                ("slowest of 20 seeks", seek, "1 s", seek < 1),
                ("slowest of 3 new `threads TRACE@POSITION`", cold, "", True),
                ("`ba w`, `g-` across the trace", back, "2 times", back < 2 * native),
                ("the same on a page that is always written", busy, "2 times", busy < 2 * native),
                ("`Calls` of malloc", calls.wall, "2 times", calls.wall < 2 * native),
                ("`why`, from the end to the start", why, "10 s", why < 10),
            ]
        ],
    )


def index_growth(folder: Path) -> None:
    rows = []
    for work in (work for work in WORKS if work.name in ("sqlite3", "lua", "python3", "perl")):
        trace = folder / f"{work.name}.hct"
        hindcast("record", "-o", trace, "--", *work.command(Bench(folder, 1)))
        report = index(trace)
        rate = report["size"] / report["recorded_ns"] * 1000
        prompt = Prompt(f"{trace}@0")
        seek = max(prompt.ask(f"!tt {percent}")[0] for percent in (95, 80, 65, 50, 35))
        prompt.close()
        met = verdict(rate < 10 and seek < 1)
        rows.append([work.name, report["keyframes"], f"{rate:.2f}", f"{seek:.2f}", met])
    header = [
        "work",
        "keyframes",
        "MB a recorded second (goal: 10)",
        "slowest seek, s (goal: 1)",
        "",
    ]
    print_table("The index", header, rows)


def main() -> None:
    if platform.machine() != "x86_64":
        print("\ntravel: skipped, because recording needs an x86-64 machine")
        return
    with tempfile.TemporaryDirectory() as name:
        travel(Path(name))
        index_growth(Path(name))


if __name__ == "__main__":
    main()
