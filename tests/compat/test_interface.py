"""No name in interface.txt and no exit status goes away. What is documented exists and is tried."""

import platform
import re
import shlex

import pytest

from support import ROOT, hindcast, interface, stored
from support.listings import SAMPLES
from support.record import needs_recorder

PROMISED = interface.promised()
DOCUMENTS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Flags of other programs that the documents show without their command.
FOREIGN = {"--no-peers", "--perf-basic-prof", "--scale", "--withheap"}
needs_every_command = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="only an x86-64 build has every command"
)


def known_flags(command):
    listed = [*PROMISED.get(f"command {command}", []), *sum(interface.flags(command), [])]
    return {flag.rstrip("="): flag.endswith("=") for flag in listed}


@needs_every_command
def test_no_command_or_flag_has_gone():
    promised = {key[8:]: flags for key, flags in PROMISED.items() if key.startswith("command ")}
    assert promised and not set(promised) - set(interface.commands())
    for command, flags in promised.items():
        unlisted = set(flags) - set(sum(interface.flags(command), []))
        assert [flag for flag in unlisted if not interface.accepts(command, flag)] == [], command


def test_the_parser_takes_every_flag_in_the_help():
    for command in interface.commands():
        flags = [name for names in interface.flags(command)[:-1] for name in names]
        words = " ".join(flags).replace("=", " 1").split()
        assert hindcast(command, *words, "--help").stdout == interface.help_of(command)


def test_the_probe_refuses_what_is_no_flag():
    assert not any(interface.accepts("why", flag) for flag in ("--al", "--all=", "--rules", "-x="))


def test_no_json_field_or_header_name_has_gone():
    now = interface.json_names() | interface.header_names()
    for key, names in PROMISED.items():
        if not key.startswith("command "):
            assert set(names) - set(map(str, now.get(key, []))) == set(), key


def test_every_json_field_is_required_of_real_reports_or_read_by_a_test():
    """tests/report holds real reports to the schemas, which cannot miss an optional field."""

    def optional(node):
        children = node.values() if isinstance(node, dict) else node
        for child in children if isinstance(node, (dict, list)) else []:
            yield from optional(child)
        if isinstance(node, dict):
            yield from set(node.get("properties", [])) - set(node.get("required", []))

    reports = {key.split()[1] for key in interface.json_names() if "." not in key}
    names = {name for report in reports for name in optional(interface.inlined_schema(report))}
    tests = "".join(sources_of_tests())
    assert names and sorted(name for name in names if f'"{name}"' not in tests) == []


def test_exit_statuses():
    deadlock = SAMPLES / "jstack21_deadlock.txt"
    hindcast("why", deadlock, status=0)
    hindcast("why", SAMPLES / "absent", status=1)
    hindcast("why", status=2)
    hindcast("why", deadlock, "--fail-on-finding", status=3)
    hindcast("why", stored.SAMPLES / "shop.txt", "--fail-on-finding", status=0)


@needs_recorder
def test_exit_statuses_of_record_and_replay(tmp_path):
    for script, status in [("exit 7", 7), ("kill -TERM $$", 128 + 15)]:
        trace = tmp_path / f"{status}.hct"
        hindcast("record", "-o", trace, "--", "sh", "-c", script, status=status)
        hindcast("replay", trace, status=status)
    hindcast("record", "-o", trace, "--", "true", status=125)
    hindcast("replay", tmp_path / "absent.hct", status=125)


def flags_in(command, arguments):
    """The flags among a documented command's arguments, with letters such as -qs taken apart."""
    known = known_flags(command)
    words = shlex.shlex(re.sub(r"[][{}]|\\\||\.\.\.", " ", arguments), punctuation_chars=True)
    words.whitespace_split = True
    try:
        while (word := words.get_token()) not in ("", "--", "|", ";", "&", "&&", ")"):
            word = word.split("=")[0].rstrip(",.:")
            if re.fullmatch(r"-[a-zA-Z]+", word) and word not in known:
                yield from (f"-{letter}" for letter in word[1:])
            elif re.match(r"--?[a-zA-Z]", word):
                yield word
            if known.get(word):
                words.get_token()
    except ValueError:  # a quotation that goes on in the next line
        return


@needs_every_command
def test_every_documented_command_line_is_accepted():
    commands = interface.commands()
    texts = [path.read_text() for path in DOCUMENTS] + [*map(interface.help_of, commands)]
    lines = re.findall(rf"(?:hindcast |`)({'|'.join(commands)}) ([^`\n]*)", "\n".join(texts))
    ours = [(command, line) for command, line in lines if command not in ("ps", "dtrace")]
    ours += re.findall(r"hindcast (ps|dtrace) ([^`\n]*)", "\n".join(texts))
    wrong = [line for line in ours if not set(flags_in(*line)) <= set(known_flags(line[0]))]
    assert len(ours) > 100 and wrong == []


@needs_every_command
def test_every_flag_that_a_document_names_exists():
    known = {flag for command in interface.commands() for flag in known_flags(command)}
    for path in DOCUMENTS:
        named = set(re.findall(r"`(--[a-z][-a-z]*)", path.read_text()))
        assert named - known - FOREIGN - {"--version", "--full"} == set(), path.name


def sources_of_tests():
    about_names = {"test_interface.py", "interface.py", "test_main.py", "test_completion.py"}
    return [p.read_text() for p in (ROOT / "tests").rglob("*.py") if p.name not in about_names]


def test_every_flag_of_every_command_is_in_some_test():
    """By reading: one file of tests must name both the command and the flag."""
    sources, untried = sources_of_tests(), []
    for command in interface.commands():
        text = "".join(s for s in sources if re.search(rf'"{command}"|hindcast {command}\b', s))
        used = set(re.findall(r"(?<![-\w])-[-\w]+", text.replace("hindcast_json", " --json ")))
        for names in interface.flags(command):
            if not {name.rstrip("=") for name in names} & (used | {"--help"}):
                untried.append(f"{command} {names[-1]}")
    assert untried == []


def test_every_command_has_examples():
    for command in interface.commands():
        examples = interface.help_of(command).partition("\nexamples:\n")[2].splitlines()
        assert examples and all(re.match(r"  \S", line) for line in examples), command
        assert all(f"hindcast {command}" in line for line in examples)
