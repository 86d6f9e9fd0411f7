"""Each text input means the same however it was saved, or is refused with the cause."""

import bz2
import gzip
import json
import lzma
import os
import subprocess

import pytest
from support import ROOT, counter_logs, hindcast, quirks, require
from support.reports import java_listing

LISTING = java_listing([("a", ["shop.Pay.run"], 1, 2), ("b", ["shop.Ship.run"], 2, 1)])
IDLE = "Thread 1 (LWP 7):\n#0  0x10 in pthread_cond_wait ()\n#1  0x20 in take ()\n"
TABLE = "MT Count TotalSize Class Name\n7f6c1dc00f20 1,200 48,000 Shop.Café\nTotal 1,200 objects\n"
BASELINE = {"verdict": "managed-leak", "suspects": [{"type": "Shop.Café", "count_per_second": 2.5}]}
VIEW = (ROOT / "tests/kernel/samples/trace32_arm64.txt").read_text()
# The command, with the text on its standard input; the text; a part of the right result.
INPUTS = {
    "rules": (
        "threads idle.txt --rules -",
        'hindcast-rules 1\nidle "le café"\nfrom take\n',
        "1 le café",
    ),
    "D": ("dtrace -qs -", 'BEGIN {\n// é\nprintf("é%d", 1 + \\\n2); exit(0); }\n', "é3"),
    "prompt": ("debug idle.txt", '* a; b\n$$ c; ? 1 + 2\n\ndx "é" + "a"\nk\n', "éa"),
    "dumpheap": ("heap -", TABLE, "Shop.Café"),
    "baseline": (
        "leak log.csv --baseline -",
        json.dumps(BASELINE, indent=1, ensure_ascii=False),
        "Shop.Café",
    ),
    "TRACE32": ("tasks -", VIEW, "sensor_poll_work"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "idle.txt").write_text(IDLE)
    counter_logs.write(tmp_path / "log.csv", "old", "managed")


@pytest.mark.parametrize("kind", INPUTS)
def test_encodings_and_line_ends(kind):
    command, text, expected = INPUTS[kind]
    plain = hindcast(*command.split(), input=text.encode(), text=False).stdout
    assert expected.encode() in plain
    for way, save in quirks.SAVED.items():
        assert hindcast(*command.split(), input=save(text), text=False).stdout == plain, way


def test_a_typographic_quote_in_a_rule_is_named():
    rules = "hindcast-rules 1\nidle worker\nfrom take\nthread “order pool”\n"
    errors = hindcast("threads", "idle.txt", "--rules", "-", input=rules, status=1).stderr
    assert ":4: “order begins with a typographic quote" in errors


@pytest.mark.parametrize(
    "name, pack",
    [
        ("gzip", lambda data: gzip.compress(data, mtime=0)),
        ("xz", lzma.compress),
        ("bzip2", bz2.compress),
        ("Office", lambda data: b"PK\3\4" + gzip.compress(data, mtime=0)),
        ("RTF", lambda data: b"{\\rtf1\\ansi\n" + data.replace(b"\n", b"\\\n") + b"}"),
        ("UTF-32", lambda data: data.decode().encode("utf-32")),
    ],
)
def test_a_packed_file_is_named_for_what_it_is(name, pack):
    for command in "why", "leak":
        result = hindcast(command, "-", input=pack(LISTING.encode()), text=False, status=1)
        assert name.encode() in result.stderr.splitlines()[0]


def test_a_counter_log_with_another_heading_is_told_so():
    errors = hindcast("leak", "-", input="Time,Memory\n10:00,5\n10:01,6\n", status=1).stderr
    assert "if their heading is as dotnet-counters" in errors


def test_the_locale_changes_no_number(tmp_path):
    build = [require("localedef"), "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE"]
    subprocess.run(build, check=True)
    german = {**os.environ, "LOCPATH": str(tmp_path), "LC_ALL": "de_DE"}
    assert subprocess.check_output(["locale", "decimal_point"], env=german) == b",\n"
    for command in (
        ["leak", "log.csv"],
        ["leak", "log.csv", "--json"],
        ["query", "idle.txt", "1.25 * 1001"],
        ["dtrace", "-qn", """BEGIN { printf("%'d", 1234567); exit(0); }"""],
    ):
        assert hindcast(*command, env=german).stdout == hindcast(*command).stdout
    once = ["counters", os.getpid(), "--csv", "--count", 1, "--interval", 0.1]
    heading, row = hindcast(*once, env=german).stdout.splitlines()
    assert row.count(",") == heading.count(",")
