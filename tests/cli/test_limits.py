"""Input at a limit is read, and input past it is refused, in little memory and CPU time."""

import json
import resource
import struct

import pytest
from support import counter_logs, hindcast, windows

MB = 1 << 20
LISTING = "Thread 1 (LWP 7):\n#0  0x10 in pthread_cond_wait ()\n#1  0x20 in take ()\n"
RULES, SCRIPT, PROMPT = "threads idle.txt --rules input", "dtrace -es input", "debug idle.txt"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "idle.txt").write_text(LISTING)
    counter_logs.write(tmp_path / "log.csv", "old", "managed")


def capped(command, status, mapped=0, seconds=5, **options):
    """A file of `mapped` bytes takes that much address space without being read."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (256 * MB + mapped,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)

    return hindcast(*command.split(), status=status, preexec_fn=cap, **options)


def run_on(text, command, status):
    with open("input", "w+") as file:
        file.write(text)
        file.seek(0)
        return capped(command, status, stdin=file)


def padded(text, size):
    return text.ljust(size - 1) + "\n"


def repeated(template, count):
    return "".join(template.replace("#", str(number)) for number in range(1, count + 1))


TABLE = "MT Count TotalSize Class Name\n7f6c1d000000 1 24 Shop.Type#\nTotal 1 objects\n"
# The command, the limit, input of a given size, and a part of the refusal.
LIMITS = {
    "tables": ("leak input", 1000, lambda n: repeated(TABLE, n), "more than 1000 tables"),
    "rule file": (RULES, 4 * MB, lambda n: padded("hindcast-rules 1", n), "limit of 4 MB"),
    "patterns": (
        RULES,
        20_000,
        lambda n: "hindcast-rules 1\n" + repeated("wait f#\n", n),
        "20000 patterns",
    ),
    "spellings": (
        RULES,
        10,
        lambda n: "hindcast-rules 1\nwait " + "{a,b}" * n,
        "too many spellings",
    ),
    "word": (RULES, 1024, lambda n: "hindcast-rules 1\nwait " + "a" * n, "too long"),
    "script": (
        SCRIPT,
        256 << 10,
        lambda n: padded("BEGIN { trace(" + '"" ' * 80_000 + ") }", n),
        "limit of 256 KB",
    ),
    "clauses": (SCRIPT, 2000, lambda n: "BEGIN {}\n" * n, "2000 clauses"),
    "variables": (SCRIPT, 256, lambda n: "BEGIN {" + repeated("v# = 1;", n) + "}", "256 variables"),
    "aggregations": (
        SCRIPT,
        256,
        lambda n: "BEGIN {" + repeated("@a# = count();", n) + "}",
        "256 aggregations",
    ),
    "command": (
        PROMPT,
        64 << 10,
        lambda n: ("? 1" + "+1" * (n // 2 - 2)).ljust(n, "0"),
        "longer than 64 KB",
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_at_a_limit_and_just_past_it(name):
    command, limit, make, refusal = LIMITS[name]
    run_on(make(limit), command, status=0)
    assert refusal in run_on(make(limit + 1), command, status=1).stderr


@pytest.mark.parametrize(
    "command, template, pair, allowed",
    [
        (SCRIPT, "BEGIN { trace(%s) }", "()", 90),
        (PROMPT, "? %s", "()", 90),
        (PROMPT, "dx %s", "()", 300),
    ],
)
def test_nesting(command, template, pair, allowed):
    run_on(template % (pair[0] * allowed + "1" + pair[1] * allowed), command, status=0)
    errors = run_on(
        template % (pair[0] * 30_000 + "1" + pair[1] * 30_000), command, status=1
    ).stderr
    assert "nest" in errors.splitlines()[0]


def test_nesting_in_a_baseline():
    errors = run_on("[" * MB, "leak log.csv --baseline input", status=1).stderr
    assert "not a whole JSON report" in errors


@pytest.mark.parametrize(
    "command, size, refusal",
    [
        ("why input", 1024 * MB, "text of over 1 GB"),
        ("tasks input", 1024 * MB, "text of over 1 GB"),
        ("leak input", 1024 * MB, "text of over 1 GB"),
        ("leak log.csv --baseline input", 256 * MB, "limit of 256 MB"),
    ],
)
def test_large_text_is_refused_unread(command, size, refusal):
    with open("input", "w") as file:
        for offset in 0, size // 2:  # the rest is a hole
            file.seek(offset)
            file.write(TABLE * 100 + "|")
        file.truncate(size + 1)
    # `leak` maps it a second time, to see whether it is a dump.
    assert refusal in capped(command, 1, mapped=2 * size).stderr


@pytest.mark.parametrize(
    "command",
    [
        "why /dev/zero",
        "threads idle.txt --rules /dev/zero",
        "dtrace -s /dev/zero",
        "leak log.csv --baseline /dev/zero",
    ],
)
def test_a_device_is_not_read(command):
    assert "is a device" in capped(command, 1).stderr


def test_a_line_without_end_at_the_prompt():
    assert "over 16 MB" in capped(PROMPT, 1, input="k" * (17 * MB)).stderr


@pytest.mark.full
def test_a_pipe_of_text_without_end(spawn):
    assert "over 1 GB" in capped("why -", 1, seconds=30, stdin=spawn("yes").stdout).stderr


@pytest.mark.parametrize("piece", ["--More--(", "(", "<", "> ", "&amp;", " at ", "\n#0 f"])
def test_a_listing_of_one_thing_repeated_takes_linear_time(piece):
    assert (
        "take"
        in run_on(LISTING + "#2  0x30 in f" + piece * (MB // len(piece)), "why input", 0).stdout
    )


def test_a_minidump_that_claims_billions_of_threads(tmp_path):
    thread = windows.Thread(4, {"pc": 1, "sp": 1 << 20})
    data = bytearray(windows.Dump("x64", [], [thread]).write(tmp_path / "input").read_bytes())
    count, directory = struct.unpack_from("<II", data, 8)
    for kind, _, offset in struct.iter_unpack("<3I", data[directory : directory + 12 * count]):
        if kind == 3:
            struct.pack_into("<I", data, offset, 0xFFFFFFFF)
    (tmp_path / "input").write_bytes(data)
    report = json.loads(capped("threads input --json", 0).stdout)
    assert len(report["threads"]) == 1 and "claims 4294967295" in " ".join(report["notes"])
