"""A blocked write stays whole although the recorder that has stopped it never gets in."""

import itertools
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import HINDCAST, compile_program, hindcast, read_until, wait_until
from support.attach import attached, replayed
from support.record import needs_recorder
from support.targets import wait_for_states

pytestmark = needs_recorder
DATA = bytes(range(251)) * 8000
WRITER = """
import os, socket, sys
data, end = bytes(range(251)) * 8000, socket.socket(fileno=2)
parts = [data[:10], data[10:-10], data[-10:]]
calls = {"write": lambda: os.write(2, data), "writev": lambda: os.writev(2, parts),
         "send": lambda: end.send(data), "sendmsg": lambda: end.sendmsg(parts)}
print("ready", flush=True)
while input():
    print(calls[sys.argv[1]](), flush=True)
"""
CALLS = ["write", "writev", "send", "sendmsg"]


class Writer:
    def __init__(self, spawn, call, *launcher):
        self.end, theirs = socket.socketpair()
        with theirs:
            self.process = spawn(*launcher, sys.executable, "-c", WRITER, call, stderr=theirs)
        self.pid = self.process.pid
        read_until(self.process, "ready")

    def block(self):
        self.process.stdin.write("go\n")
        self.process.stdin.flush()
        self.end.recv(1, socket.MSG_PEEK)
        wait_for_states(self.pid, "S")

    def finish(self):
        self.end.settimeout(20)
        got = b""
        while len(got) < len(DATA) and (more := self.end.recv(len(DATA))):
            got += more
        assert got == DATA
        assert self.process.stdout.readline() == f"{len(DATA)}\n"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.hct"


def dies_attaching(spawn, trace, pid, moment):
    """False if it gets in before that moment comes."""
    library = compile_program("service/dying.c", "-shared", "-fPIC")
    environment = os.environ | {"LD_PRELOAD": str(library), "DIE_AT": str(moment)}
    ready = Path(f"{trace}.ready")
    command = ["record", "--force", "-o", trace, "--ready-file", ready, "--attach", pid]
    recorder = spawn(HINDCAST, *command, env=environment, stderr=subprocess.DEVNULL)
    wait_until(lambda: ready.exists() or recorder.poll() is not None, "the attach")
    assert recorder.poll() in (None, -signal.SIGKILL)
    recorder.kill()
    recorder.wait()
    return not ready.exists()


@pytest.mark.parametrize("call", CALLS)
def test_the_recorder_dies_while_it_holds_the_thread(spawn, trace, call):
    writer = Writer(spawn, call)
    writer.block()
    assert dies_attaching(spawn, trace, writer.pid, 0)
    writer.finish()


@pytest.mark.full
def test_it_dies_at_each_step_and_another_comes(spawn, trace):
    for moment in itertools.count():
        writer = Writer(spawn, "writev")
        writer.block()
        died = dies_attaching(spawn, trace, writer.pid, moment)
        if moment % 2:
            writer.finish()
        else:
            with attached(spawn, writer.pid, trace.with_name("next.hct")):
                writer.finish()
            assert replayed(trace.with_name("next.hct")) == f"{len(DATA)}\n"
        writer.process.kill()
        if not died:
            break
    assert moment > 20


@pytest.mark.skipif(os.geteuid(), reason="only root can read a filter")
@pytest.mark.parametrize("call", CALLS)
def test_a_filter_refuses_the_recorder(spawn, trace, call):
    writer = Writer(spawn, call, compile_program("service/resident.c"), "forbid=319", "run")
    writer.block()
    refusal = hindcast("record", "-o", trace, "--attach", writer.pid, status=1).stderr
    assert "needs: memfd_create" in refusal
    writer.finish()
