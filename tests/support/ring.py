"""Rings: the programs that fill them, and what a window must replay."""

import contextlib
import re
import subprocess

from support import HINDCAST, compile_program, wait_until
from support.record import record, replay

MB = 1 << 20


def service(name):
    return compile_program(f"service/{name}.c")


def ring_flags(megabytes):
    return ["--ring", "--max-file", megabytes]


def record_ring(folder, megabytes, *command, status=7):
    trace = folder / "ring.hct"
    run = record(
        trace, *command, flags=ring_flags(megabytes), status=status, whole=False, cwd=folder
    )
    assert len(run.messages.splitlines()) == 1, run.messages
    assert trace.stat().st_size <= megabytes * MB
    assert not (folder / "ring.hct.ring").exists()
    return run


def rounds(output):
    return [int(number) for number in re.findall(rb"^round (\d+) ", output, re.M)]


def assert_window(trace, output, least_rounds=1):
    """The trace replays a stretch of `output`, which is returned with the replay's status."""
    replayed = replay(trace)
    assert replayed.status != 125, replayed.messages
    assert len(rounds(replayed.stdout)) >= least_rounds
    assert replayed.stdout in output
    return replayed


class LiveRecording:
    """The churning program under a recorder, until `finish` ends its input."""

    def __init__(self, folder, flags, ballast, wrapper):
        self.trace, self.output = folder / "live.hct", folder / "output"
        command = [*wrapper, HINDCAST, "record", "-o", self.trace, *flags, "--"]
        with open(self.output, "wb") as output:
            self.recorder = subprocess.Popen(
                [str(word) for word in (*command, service("churn"), 0, ballast)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.PIPE,
                cwd=folder,
            )

    def start(self):
        self.play(1)
        self.pid = int(self.written().split()[1])

    def written(self):
        return self.output.read_bytes()

    def play(self, more):
        goal = self.written().count(b"round") + more
        wait_until(lambda: self.written().count(b"round") >= goal, f"round {goal}")

    def finish(self):
        """Returns what the recorder said."""
        return self.recorder.communicate(timeout=120)[1].decode()


@contextlib.contextmanager
def live_recording(folder, flags, ballast=0, wrapper=()):
    live = LiveRecording(folder, flags, ballast, wrapper)
    try:
        live.start()
        yield live
    finally:
        live.recorder.stdin.close()
        live.recorder.kill()
        live.recorder.wait()
