"""Starts tests/programs/dotnet/Observed.cs and tells it what to do."""

from . import HINDCAST, dotnet, read_until


def start(spawn, **options):
    child = dotnet.start(spawn, "Observed.cs", **options)
    read_until(child, "ready")
    return child


def tell(child, *orders):
    """Returns how many collections it has had: of any generation, and of generation 2."""
    for order in orders:
        child.stdin.write(f"{order}\n")
        child.stdin.flush()
        answer = read_until(child, "done")[-1]
    return tuple(map(int, answer.split()[1:]))


def watch(spawn, command, child, *args, **options):
    """Starts a command of ours on the child, without waiting for it to end."""
    return spawn(HINDCAST, command, child.pid, *args, **options)
