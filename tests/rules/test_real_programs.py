"""Real runtimes and servers: resting threads fold, and one that is stuck in a task does not."""

import os
import subprocess
import sys
import time
from collections import Counter

import pytest
from support import PROGRAMS, compile_program, hindcast_json, read_until, require, wait_until

POOLS = PROGRAMS / "pools"


@pytest.fixture(params=["debug-files", "no-debug-files"])
def settled(request):
    """Reads a process until its idle threads are as expected. Most users lack libc's symbols."""
    hidden = {"HINDCAST_DEBUG_DIRS": ""} if request.param == "no-debug-files" else {}

    def read(process, roles, shown=None):
        environment = {**os.environ, **hidden}
        return settle(
            lambda: hindcast_json("threads", process.pid, status=None, env=environment),
            roles,
            shown,
        )

    return read


def settle(read, roles, shown):
    """`roles` maps a role to its count, or to None for any; `shown` counts the other threads."""
    deadline = time.monotonic() + 30
    while True:
        report = read()
        counts = Counter(thread["role"] for thread in report["threads"])
        expected = {role: count or max(counts[role], 1) for role, count in roles.items()}
        if shown is not None:
            expected[None] = shown
        found = {role: counts[role] for role in expected}
        if found == expected and not report["findings"]:
            return report
        assert time.monotonic() < deadline, (found, report["findings"], shown_stacks(report))
        time.sleep(0.05)


def shown_stacks(report):
    return [
        [frame["function"] for frame in thread["frames"]]
        for thread in report["threads"]
        if thread["class"] != "idle"
    ]


def shows(report, function):
    return any(function in stack for stack in shown_stacks(report))


def start(spawn, *command):
    process = spawn(*command)
    read_until(process, "ready")
    return process


def test_redis(spawn, settled, tmp_path):
    socket = tmp_path / "socket"
    options = ["--port", 0, "--unixsocket", socket, "--io-threads", 3, "--dir", tmp_path]
    server = spawn(require("redis-server"), *options)
    wait_until(socket.exists, "Redis to listen")
    roles = {"Redis event loop": 1, "Redis background worker": 3, "Redis I/O thread": 2}
    settled(server, roles, shown=0)


@pytest.mark.parametrize("mode, idle", [("healthy", 3), ("stuck", 2), ("queue", 2)])
def test_python_executor(spawn, settled, mode, idle):
    if mode == "queue" and sys.version_info >= (3, 12):
        pytest.skip("this Python's native stack does not show that a task is running")
    process = start(spawn, sys.executable, POOLS / "executor.py", mode)
    settled(process, {"Python executor worker": idle}, shown=4 - idle)


def test_healthy_node(spawn, settled):
    process = start(spawn, require("node"), POOLS / "loop.js")
    roles = {"Node event loop": 1, "libuv worker": 4, "Node platform worker": None}
    settled(process, roles, shown=0)


def test_node_with_a_blocked_worker(spawn, settled, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    process = start(spawn, require("node"), POOLS / "loop.js", tmp_path / "fifo")
    settled(process, {"Node event loop": 1, "libuv worker": 3}, shown=1)


@pytest.fixture(scope="module")
def java(module_spawn):
    require("javac")
    return start(module_spawn, require("java"), "-XX:+UseG1GC", POOLS / "Pools.java")


def test_native_java_folds_only_the_vms_own_threads(java, settled):
    roles = {"JVM GC worker": None, "JVM compiler": None, "JVM service": None}
    roles |= {"JVM VM thread": 1, "JVM launcher": 1, "JVM reference handler": 1}
    report = settled(java, roles)
    shown = {thread["name"] for thread in report["threads"] if thread["class"] != "idle"}
    assert {"fixed", "scheduled", "timer"} <= shown


def through_jstack(process, roles, shown):
    def read():
        listing = subprocess.check_output([require("jstack"), "-l", str(process.pid)], text=True)
        return hindcast_json("threads", "-", input=listing, status=None)

    return settle(read, roles, shown)


def test_healthy_java_through_jstack(java):
    roles = {"JVM executor": 4, "JVM scheduled executor": 1, "JVM fork-join worker": 1}
    roles |= {"JVM timer": 1, "JVM finalizer": 1, "JVM reference handler": 1, "JVM cleaner": 1}
    assert shows(through_jstack(java, roles, shown=1), "Pools.main")


def test_java_tasks_that_wait_are_shown(spawn):
    require("javac")
    process = start(spawn, require("java"), POOLS / "Pools.java", "stuck")
    report = through_jstack(process, {"JVM executor": 2}, shown=3)
    assert shows(report, "java.util.concurrent.LinkedBlockingQueue.take")
    assert shows(report, "java.util.concurrent.CompletableFuture.get")


@pytest.mark.parametrize("stuck", [0, 1])
def test_glib(spawn, settled, stuck):
    program = compile_program("pools/glib_pool.c", "-l:libglib-2.0.so.0")
    process = start(spawn, program, *["stuck"] * stuck)
    roles = {"GLib main loop": 1, "GLib worker": 1, "GLib pool worker": 3 - stuck}
    assert shows(settled(process, roles, shown=stuck), "stuck_task") == bool(stuck)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("stuck", [0, 1])
def test_openmp(spawn, settled, compiler, stuck):
    program = compile_program("pools/openmp.c", "-fopenmp", compiler=compiler)
    process = start(spawn, program, *["stuck"] * stuck)
    assert shows(settled(process, {"OpenMP worker": 3 - stuck}, shown=1 + stuck), "wait_for_input")


@pytest.mark.full
def test_go(spawn, settled, tmp_path):
    program = tmp_path / "scheduler"
    subprocess.run([require("go"), "build", "-o", program, POOLS / "scheduler.go"], check=True)
    report = settled(start(spawn, program), {"Go spare thread": None, "Go monitor": 1}, shown=1)
    assert shows(report, "syscall.read")


@pytest.mark.full
def test_memcached(spawn, settled, tmp_path):
    user = ["-u", "root"] if os.geteuid() == 0 else []
    server = spawn(require("memcached"), *user, "-s", tmp_path / "socket")
    settled(server, {"memcached worker": None, "memcached housekeeping": None}, shown=0)


@pytest.mark.full
def test_nginx(spawn, settled, tmp_path):
    settings = tmp_path / "nginx.conf"
    settings.write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; thread_pool p threads=2; events {{}}"
    )
    server = spawn(require("nginx"), "-e", tmp_path / "log", "-c", settings)
    settled(server, {"nginx worker": 1, "nginx pool worker": 2}, shown=0)
