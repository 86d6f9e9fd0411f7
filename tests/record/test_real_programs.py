"""Installed programs and language runtimes, with their JITs on."""

import os
import shlex
import subprocess

import pytest
from support import HINDCAST, PROGRAMS, dotnet, require, wait_until
from support.record import (
    assert_faithful,
    needs_recorder,
    program,
    replay,
    round_trip,
    run_natively,
)

pytestmark = needs_recorder

SOURCES = PROGRAMS / "record"
FULL = pytest.mark.full


@pytest.mark.parametrize(
    "command",
    [
        f"ls -lR {SOURCES}",
        f"cp -av {SOURCES} copy",
        f"sort --parallel=2 -R {SOURCES}/calls.c",
        "date +%N",
        "df /",
        "dd if=/dev/urandom bs=1k count=9",
        "timeout 0.05 sleep 0",
    ],
    ids=lambda command: command.split()[0],
)
def test_coreutils(tmp_path, command):
    round_trip(tmp_path, *shlex.split(command), cwd=tmp_path)


def test_git(tmp_path):
    git = [require("git"), "-c", "user.name=A", "-c", "user.email=a@example.org"]
    work = tmp_path / "work"
    round_trip(tmp_path, *git, "init", work)
    subprocess.run(["cp", "-r", SOURCES, work], check=True)
    for words in ["add -v .", "commit -m first", "pack-objects --all --threads=2 pack"]:
        assert round_trip(tmp_path, *git, *words.split(), cwd=work).stdout
    subprocess.run([*git, "gc", "-q"], cwd=work, check=True)
    assert_faithful(tmp_path, *git, "log", "-p", cwd=work)


def test_sqlite_in_wal_mode_beside_a_writer(spawn, tmp_path):
    sqlite = [require("sqlite3"), "-cmd", ".timeout 60000", tmp_path / "a.db"]
    run_natively(*sqlite, "pragma journal_mode=wal; create table t(x)")
    step = "insert into t values (random()); select count(*), max(x) from t;\n"
    other = spawn(*sqlite, stdout=subprocess.DEVNULL)
    print("pragma synchronous=off;", step * 300, file=other.stdin, flush=True)
    script = f"pragma synchronous=off; pragma mmap_size=1000000; {step * 100}"
    assert len(round_trip(tmp_path, *sqlite, input=script.encode()).stdout.splitlines()) > 100
    other.communicate()
    assert run_natively(*sqlite, "select count(*) from t").stdout == b"400\n"


def test_perl(tmp_path):
    script = """use Time::HiRes 'ualarm'; $SIG{ALRM} = sub { $done = 1 }; ualarm 20000;
        $h{rand()}++ until $done; print scalar(%h), ' ', (keys %h)[0], `date +%N`"""
    assert round_trip(tmp_path, require("perl"), "-e", script).stdout


def test_threaded_python(tmp_path):
    script = """if 1:
        import concurrent.futures, hashlib, os, sys
        sys.setswitchinterval(1e-4)
        order = []
        def work(n):
            for i in range(2000):
                order.append(n)
            return hashlib.sha256(os.urandom(99999)).hexdigest()
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            print(list(pool.map(work, range(8))), hash(str(order)))"""
    assert round_trip(tmp_path, "/usr/bin/python3", "-c", script).stdout


def test_cxx_exceptions(tmp_path):
    assert round_trip(tmp_path, program("exceptions.cc")).stdout.count(b"unwound") == 8


@pytest.mark.full
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_sanitized_program(tmp_path, sanitizer):
    command = [program("threads", "-lm", f"-fsanitize={sanitizer}"), "mutexes"]
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "report_bugs=0"}
    if run_natively(*command, env=environment).status:
        pytest.skip("this kernel's address space does not suit the sanitizer")
    round_trip(tmp_path, *command, env=environment)


def test_go(tmp_path):
    subprocess.run([require("go"), "build", "-o", tmp_path, SOURCES / "busy.go"], check=True)
    assert b"nil pointer" in round_trip(tmp_path, tmp_path / "busy").stdout


def test_redis_under_load(spawn, tmp_path):
    socket, trace = ["-s", tmp_path / "socket"], tmp_path / "a.hct"
    command = [require("redis-server"), "--port", "0", "--unixsocket", socket[1]]
    server = spawn(HINDCAST, "record", "-o", trace, "--", *command, "--save", "", cwd=tmp_path)
    wait_until(lambda: b"PONG" in run_natively("redis-cli", *socket, "ping").stdout, "redis")
    load = ["-q", "-n", "3000", "-c", "20", "-r", "999", "-t", "set,get,incr,lpush,zadd"]
    assert run_natively("redis-benchmark", *socket, *load).status == 0
    assert run_natively("redis-cli", *socket, "llen", "mylist").stdout == b"3000\n"
    run_natively("redis-cli", *socket, "shutdown", "save")
    output, again = server.communicate()[0], replay(trace)
    assert (again.status, again.messages) == (server.returncode, "") == (0, "")
    assert again.stdout.decode() == output and "DB saved" in output


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--chaos"], marks=FULL)], ids=["plain", "chaos"]
)
class TestJitCompilers:
    def check(self, folder, command, flags, **options):
        run = round_trip(folder, *command, flags=flags, timeout=500, **options)
        assert run.stdout.endswith(b"done\n")

    def test_node(self, tmp_path, flags):
        self.check(tmp_path, [require("node"), SOURCES / "busy.js"], flags)

    def test_java(self, tmp_path, flags):
        quickly = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"]
        source = SOURCES / "Busy.java"
        subprocess.run([require("javac"), *quickly, "-d", tmp_path, source], check=True)
        self.check(tmp_path, ["java", "-cp", tmp_path, "Busy"], flags)

    @pytest.mark.parametrize("version", dotnet.VERSIONS)
    def test_dotnet(self, tmp_path, flags, version):
        command = dotnet.command("Busy.cs", version=version)
        self.check(tmp_path, command, flags, env=dotnet.environment(TMPDIR=os.fspath(tmp_path)))
