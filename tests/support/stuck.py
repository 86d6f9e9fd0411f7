"""Starts tests/programs/stuck.c in one of its scenarios."""

from support import compile_program, read_until


def start_stuck(spawn, scenario, idle=8, binary=None, launcher=()):
    """Returns the process, once it is stuck, and the thread ids of each named actor."""
    process = spawn(*launcher, binary or compile_program("stuck.c"), scenario, idle)
    actors = {}
    for line in read_until(process, "ready")[:-1]:
        _, name, tid = line.split()
        actors.setdefault(name, []).append(int(tid))
    return process, actors
