"""Recordings of tests/programs/time, made once for each test file."""

import re

from support import PROGRAMS, compile_program
from support.record import record

POSITION = re.compile(r"Time Travel Position: (\w+):(\w+)")


def recorded(folder, name, *args, flags=("-O0",), status=0):
    trace = folder / ("-".join([name, *map(str, args), *flags]) + ".hct")
    if not trace.exists():
        record(trace, compile_program(f"time/{name}.c", "-w", *flags), *args, status=status)
    return trace


def line_of(name, pattern):
    """The number of the one line of that program that matches."""
    lines = (PROGRAMS / "time" / f"{name}.c").read_text().splitlines()
    [number] = [i + 1 for i, line in enumerate(lines) if re.search(pattern, line)]
    return number


def positions(output):
    return [(int(sequence, 16), int(steps, 16)) for sequence, steps in POSITION.findall(output)]
