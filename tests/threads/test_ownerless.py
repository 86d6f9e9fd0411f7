"""A hang that cannot be proved is not passed over, and a healthy queue is no convoy."""

import sys

import pytest
from support import compile_program, hindcast_json, read_until, require, wait_until

PYTHON = """
import threading, time
a, b, gate = threading.Lock(), threading.Lock(), threading.Barrier(2)
def cross(first, second):
    with first:
        gate.wait()
        second.acquire()
for pair in (a, b), (b, a):
    threading.Thread(target=cross, args=pair).start()
print("ready", flush=True)
time.sleep(600)
"""
RUBY = """
a, b = Mutex.new, Mutex.new
[[a, b], [b, a]].each do |first, second|
  Thread.new { first.synchronize { Thread.pass until second.locked?; second.synchronize {} } }
end
puts "ready"
$stdout.flush
sleep 600
"""


def once_it_says(process, words):
    def read():
        report = hindcast_json("why", process.pid)
        said = report["findings"] + report["observations"]
        return any(words in entry["summary"] for entry in said) and report

    read_until(process, "ready")
    return wait_until(read, words)


def test_python_locks(spawn):
    words = "2 threads wait with no time-out for a Python lock"
    assert not once_it_says(spawn(sys.executable, "-c", PYTHON), words)["findings"]


@pytest.mark.full
def test_ruby_mutexes(spawn):
    words = "2 threads wait with no time-out for a Ruby mutex"
    assert not once_it_says(spawn(require("ruby"), "-e", RUBY), words)["findings"]


@pytest.mark.full
@pytest.mark.parametrize(
    "scenario, words, found",
    [
        ("statics", "Every thread waits for a lock", ["deadlock"]),
        ("statics-beside-main", "2 threads wait for locks that record no holder", []),
        ("followers", "take turns to wait for a client", []),
    ],
)
def test_cxx(spawn, scenario, words, found):
    report = once_it_says(spawn(compile_program("ownerless.cc"), scenario), words)
    assert [finding["kind"] for finding in report["findings"]] == found
