"""Attaching to real services under load, again and again."""

import re
import socket
import threading

import pytest
from support import ROOT, hindcast_json, require, wait_until
from support.attach import attached, own_mappings, replayed
from support.record import needs_recorder

pytestmark = needs_recorder
ROUNDS = [2, pytest.param(100, marks=pytest.mark.full)]
PYTHON_SERVICE = """
import hashlib, socketserver, sys
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            number = int(line.split()[-1])
            hashlib.sha256(line * 1000).digest()
            self.wfile.write(b":%d\\r\\n" % (number + 1))
socketserver.ThreadingUnixStreamServer(sys.argv[1], Handler).serve_forever()
"""


class Client(threading.Thread):
    """Counts up through the service, with a new connection now and then."""

    def __init__(self, path, request):
        super().__init__(daemon=True)
        self.path, self.request = str(path), request
        self.count, self.failure, self.done = 0, None, threading.Event()
        self.start()

    def run(self):
        try:
            while not self.done.is_set():
                with socket.socket(socket.AF_UNIX) as connection:
                    connection.settimeout(60)
                    connection.connect(self.path)
                    self.converse(connection)
        except (OSError, AssertionError) as failure:
            self.failure = failure

    def converse(self, connection):
        with connection.makefile("rb") as replies:
            for _ in range(50):
                connection.sendall(self.request(self.count))
                assert replies.readline() == b":%d\r\n" % (self.count + 1)
                self.count += 1


def accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def await_progress(clients):
    goals = [client.count + 20 for client in clients]
    for client, goal in zip(clients, goals):
        wait_until(lambda c=client, g=goal: c.count >= g or c.failure, "answers")
        assert not client.failure


def come_and_go(spawn, folder, service, requests, rounds):
    wait_until(lambda: accepts(folder / "socket"), "the service")
    clients = [Client(folder / "socket", request) for request in requests]
    try:
        for _ in range(rounds):
            await_progress(clients)
            with attached(spawn, service.pid, folder / "t.hct"):
                await_progress(clients)
            assert not own_mappings(service.pid)
            replayed(folder / "t.hct")
            assert hindcast_json("info", folder / "t.hct")["system_calls"] > 100
        await_progress(clients)
    finally:
        for client in clients:
            client.done.set()


@pytest.mark.parametrize("rounds", ROUNDS)
def test_redis(spawn, tmp_path, rounds):
    flags = ["--port", 0, "--unixsocket", "socket", "--save", "", "--io-threads", 2]
    service = spawn(require("redis-server"), *flags, cwd=tmp_path)
    requests = [lambda _, key=key: b"INCR %d\r\n" % key for key in range(3)]
    come_and_go(spawn, tmp_path, service, requests, rounds)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_threaded_python(spawn, tmp_path, rounds):
    service = spawn("/usr/bin/python3", "-c", PYTHON_SERVICE, "socket", cwd=tmp_path)
    come_and_go(spawn, tmp_path, service, [lambda count: b"next %d\n" % count] * 3, rounds)


def test_the_filter_check_knows_each_call_of_the_runtime():
    sources = [*ROOT.glob("src/runtime/record/*.[ch]"), ROOT / "src/runtime/core.c"]
    made = {name for path in sources for name in re.findall(r"\bSYS\((\w+)", path.read_text())}
    checks = (ROOT / "src/record/seccomp.c").read_text() + (ROOT / "src/record/twin.c").read_text()
    known = set(
        re.findall(r"(?:NEEDED\(|TRIED\(|OPTIONAL\(|_FOR\(\w+, |ALLOW\(filters, )(\w+)", checks)
    )
    only_for_the_same_call_of_the_program = {"brk", "exit", "getrandom", "semctl"}
    assert made - known - only_for_the_same_call_of_the_program == set()
