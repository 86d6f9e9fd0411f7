"""Frames of real servers and runtimes agree with eu-stack's and gdb's."""

import re
import subprocess

import pytest
from support import read_until, require, wait_until
from support.stacks import (
    PLAIN,
    addresses,
    build_shapes,
    environment,
    eu_stack,
    frames_of,
    start_asleep,
    threads_of,
)

PYTHON = """
import concurrent.futures, time
pool = concurrent.futures.ThreadPoolExecutor(3)
list(pool.map(time.sleep, [0.01] * 3))
print("ready", flush=True)
input()
"""
NODE = """
require("fs").readFile("/dev/null", () => {
    require("fs").writeSync(1, "ready\\n");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
});
"""
JAVA = """
class Wait {
    public static void main(String[] args) throws Exception {
        System.out.println("ready");
        System.in.read();
    }
}
"""


def start(spawn, name, folder):
    if name == "redis":
        options = ["--port", "0", "--unixsocket", "socket", "--logfile", "log"]
        process = spawn(require("redis-server"), *options, cwd=folder)
        wait_until((folder / "socket").exists, "redis to listen")
        return process
    (folder / "Wait.java").write_text(JAVA)
    tool, *arguments = {
        "python": ["/usr/bin/python3", "-c", PYTHON],
        "node": ["node", "-e", NODE],
        "java": ["java", "-XX:TieredStopAtLevel=1", folder / "Wait.java"],
    }[name]
    process = spawn(require(tool), *arguments)
    read_until(process, "ready")
    return process


@pytest.mark.parametrize("name", ["redis", "python", "node", "java"])
def test_agrees_with_eu_stack(spawn, tmp_path, name):
    pid = start(spawn, name, tmp_path).pid

    def settled():
        """Both tools' stacks, if no thread moved meanwhile."""
        before, threads = eu_stack(pid), threads_of(pid)
        tops = {thread["id"]: addresses(thread["frames"])[0] for thread in threads}
        same = tops == {tid: stack[0] for tid, stack in before.items()}
        return same and before == eu_stack(pid) and (before, threads)

    theirs, threads = wait_until(settled, "the threads to settle")
    assert len(threads) > 1
    for thread in threads:
        ours, expected = addresses(thread["frames"]), theirs[thread["id"]]
        assert ours[: len(expected)] == expected  # eu-stack may give up in generated code
        # Each thread began in libc: just above _start, or in clone.
        assert thread["frames"][-2]["module"] == "libc.so.6"


def test_agrees_with_gdb(spawn):
    """Unlike eu-stack's list, gdb's also has the inlined calls and their lines."""
    pid = start_asleep(spawn, build_shapes("-O2"), "plain").pid
    command = [require("gdb"), "-nx", "-batch", "-p", str(pid), "-ex", "bt"]
    text = subprocess.run(command, capture_output=True, text=True, env=environment()).stdout
    theirs = re.findall(r"^#\d+ +(?:\w+ in )?(\w+) .*shapes\.c:(\d+)$", text, re.MULTILINE)
    ours = [(f["function"], str(f["line"])) for f in frames_of(pid) if f["line"]]
    assert ours == theirs and len(ours) == len(PLAIN)
