"""Names from a target stay text in every output."""

import csv
import io
import json
import os
import random
import re
import shutil
import subprocess

import pytest
from support import HINDCAST, ROOT, compile_program, hindcast, hindcast_json, read_until, stored
from support.record import needs_recorder, record
from support.reports import assert_conforms, java_listing
from support.targets import wait_for_states

MARKUP = "</script><img src=x onerror=alert(1)><!--<script>"
NAMES = [
    b"</script><hr>",
    b"<!--<script>",
    b"\"'><svg id=x>",
    b"&lt;&#0;",
    b"\x1b[2J\x1b]0;x\x07",
    b"\xc2\x9b2J\x9b2J\r\x08",
    "\u202eevil\u2028".encode(),
    b"\xff\xc0\x80\xed\xa0\x80\xf4\x90",
    b'"frames":[\\',
    b"__proto__",
    b"%s%n",
    b"x\nFORGED",
    "\u200f\u061c\u2029\x85".encode(),
]
CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
PAGE_TAGS = set("html head meta title style body header h1 h2 p noscript main script".split())


def words(names):
    return [os.fsdecode(name) for name in names]


def start_named(spawn, program, names):
    child = spawn(program, *words(names))
    read_until(child, "ready")
    wait_for_states(child.pid, "S")
    return child


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Its file name, one of its functions and its lock have hostile names too."""
    path = tmp_path_factory.mktemp("named") / os.fsdecode(b"<hr>\x1b[2J\xff\nFORGED")
    names = {"queue_up": MARKUP, "lock": "<hr>"}
    renames = [f"--redefine-sym={old}={new}\x1b[2J\nFORGED" for old, new in names.items()]
    subprocess.run(["objcopy", "-g", *renames, compile_program("named.c"), path], check=True)
    return path


@pytest.fixture(scope="module")
def target(module_spawn, program):
    return start_named(module_spawn, program, NAMES).pid


def assert_inert(output):
    assert not CONTROLS.search(output.decode())
    assert not re.search(r"^\s*FORGED", output.decode(), re.MULTILINE)


def test_a_terminal_gets_no_control_codes(target):
    prompt = ["~", "~*k", "lm", "lmv", "!analyze -v", "x *!*FORGED", "dps @rsp L40"]
    prompt += [f"dx {view} @$curprocess.Threads" for view in ("-r3", "-g")]
    prompt += ["dx @$curprocess.Threads.Select(t => t.Name),sb"]
    for command in (
        ["why", target],
        ["threads", target, "--all"],
        ["why", target, "--json"],
        ["debug", target, *(word for line in prompt for word in ("-c", line))],
        ["query", target, "@$curprocess.Modules"],
        ["heap", target],
        ["leak", target, "--duration", 0.2],
        ["counters", target, "--count", 1, "--interval", 0.1],
    ):
        result = hindcast(*command, text=False, status=None)
        assert result.returncode == (command[0] == "heap"), result.stderr
        assert_inert(result.stdout + result.stderr)
    report = hindcast("threads", target, "--all").stdout
    assert "\\x1b[2J\\x1b]0;x\\x07" in report and "x\\x0aFORGED" in report


def test_nor_from_a_type_s_name(tmp_path):
    snapshot = tmp_path / "named.gcdump"
    snapshot.write_bytes(
        stored.SNAPSHOT.read_bytes().replace(b"Books.Entry", b"\x1bc\r\x07\nFORGED")
    )
    for command in ["heap", snapshot, "--retained"], ["why", snapshot]:
        output = hindcast(*command, text=False).stdout
        assert_inert(output)
        assert b"\\x1bc\\x0d\\x07\\x0aFORGED" in output


def test_nor_from_a_kernel_task_s_name():
    view = (ROOT / "tests/kernel/samples/trace32_arm64.txt").read_text()
    for name in "flush_log", "kworker/7:1", "sensor_poll_work":
        view = view.replace(name, "x\x07\x9b\u202eFORGED")
    output = hindcast("tasks", "-", "--all", input=view.encode(), text=False).stdout
    assert_inert(output)
    assert output.count(b"FORGED") >= 3


def test_nor_from_an_error_message(target):
    name = "x\x1b[2J\r\u202e\nFORGED"
    for command in ["why", name], [name], ["why", f"--{name}"], ["stop", name], ["leak", name]:
        result = hindcast(*command, text=False, status=None)
        assert_inert(result.stderr)
        assert result.returncode and b"\\x0aFORGED" in result.stderr
    _, source, caret, *_ = hindcast("query", target, '"\x1b" + nil', status=1).stderr.split("\n")
    assert source[caret.index("^") :] == "nil"


@needs_recorder
def test_nor_from_a_recording(program, tmp_path):
    trace = record(tmp_path / "named.hct", program, *words(NAMES)).trace
    for command in ["info", trace, "--all"], ["why", f"{trace}@99%", "--all"]:
        result = hindcast(*command, text=False)
        assert_inert(result.stdout + result.stderr)
        assert b"<hr>\\x1b[2J" in result.stdout


@needs_recorder
def test_nor_into_a_recorders_log(program, tmp_path):
    trace = tmp_path / "named.hct"
    hindcast("record", "-o", trace, "--module", program.name, "--", program, text=False)
    log = (tmp_path / "named.hct.log").read_bytes()
    assert_inert(log)
    assert b"\\x0aFORGED" in log


def test_json_is_valid_for_any_bytes(spawn):
    every_byte = [bytes(range(start, start + 15)) for start in range(1, 256, 15)]
    chance = random.Random(1)
    leads = b"\x80\xbf\xc2\xe0\xed\xf0\xf4\x90\xa0a"
    names = NAMES + every_byte + [bytes(chance.choices(leads, k=15)) for _ in range(60)]
    child = start_named(spawn, compile_program("named.c"), names)
    output = hindcast("threads", child.pid, "--json", text=False).stdout
    assert_inert(output)
    report = json.loads(output.decode())
    assert_conforms(report, "threads")
    kept = {thread["name"].replace("\ufffd", "") for thread in report["threads"]}
    assert kept >= {name.decode(errors="ignore") for name in names}


def test_a_page_gets_no_markup(target, page_of):
    page = page_of("why", target)
    assert {tag for tag, _, _ in page.elements} <= PAGE_TAGS and len(page.texts("script")) == 3
    assert "</script><hr>" in page.texts("p")[0] and MARKUP in " ".join(page.texts("p"))
    assert not CONTROLS.search(page.path.read_text())
    threads = hindcast_json("why", target)["threads"]
    assert page.report()["threads"] == threads


@pytest.mark.full
def test_a_browser_shows_the_names_and_runs_none(target, page_of, browser):
    names = [MARKUP, "__proto__", "constructor"]
    listing = java_listing([(n, [f"a.{n}"], i + 1, (i + 1) % 3 + 1) for i, n in enumerate(names)])
    for evidence in target, "-":
        browser.open(page_of("why", evidence, input=listing).path)
        browser.press("/", "<")
        assert browser.texts("img, hr, #x") == [] and len(browser.texts("script")) == 3
        assert MARKUP in browser.texts("main")[0]
        assert not CONTROLS.search(browser.texts("main")[0])
        assert browser.complaints() == []


def test_a_query_keeps_its_own_frames_and_large_numbers(target, page_of):
    expression = 'new {frames = "x", big = 9007199254740993, small = -12.5}'
    page = page_of("query", target, expression)
    assert page.report()["result"] == {"frames": "x", "big": "9007199254740993", "small": -12.5}


@pytest.mark.parametrize("name", ["=1+1", "-2+3,@A1", "+A1;=B1\t=C1", '"\r\n=1', 'a"} 1\nb{c="\\'])
def test_csv_gets_no_formula_and_prometheus_no_label(spawn, tmp_path, name):
    child = start_named(spawn, shutil.copy(compile_program("named.c"), tmp_path / name), [])
    once = ["counters", child.pid, "--count", 1, "--interval", 0.1]
    heading, row = csv.reader(io.StringIO(hindcast(*once, "--csv").stdout))
    assert len(row) == len(heading) and re.fullmatch(r"\w[\w.-]*", row[heading.index("name")])
    metric = rf'hindcast_\w+{{pid="{child.pid}",name="([^"\\\r]|\\["\\n])+"}} [\d.]+'
    lines = hindcast(*once, "--prometheus", text=False).stdout.decode().split("\n")[:-1]
    assert lines and all(re.fullmatch(f"# (HELP|TYPE) .*|{metric}", line) for line in lines)


def test_a_d_script_ends_lines_only_with_its_own_strings(tmp_path):
    link = tmp_path / "x\x1b\nFORGED"
    link.symlink_to(HINDCAST)
    script = r"""BEGIN { printf("%s|%s%s%c", execname, $$1, 1 ? "a\n" : "", '\n'); trace("b\n");
                 @[execname] = count(); exit(0); }"""
    output = subprocess.check_output([link, "dtrace", "-qn", script, "c"])
    assert_inert(output)
    assert output.startswith(b"x\\x1b\\x0aFORGED|ca\n\nb\n")
