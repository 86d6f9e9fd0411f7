import re

import pytest

from support import hindcast


def test_version():
    assert re.fullmatch(r"hindcast \d+\.\d+\.\d+\n", hindcast("--version").stdout)


def test_no_command_is_wrong_usage():
    result = hindcast(status=2)
    assert "usage: hindcast COMMAND" in result.stderr and not result.stdout


def test_unknown_command_cannot_inject_escape_codes():
    assert "unknown command 'x\\x1b[2J'" in hindcast("x\033[2J", status=2).stderr


def test_every_command_has_help_and_rejects_unknown_options():
    for name in re.findall(r"^  (\w+) ", hindcast("--help").stdout, re.MULTILINE):
        assert hindcast(name, "--help").stdout.startswith(f"usage: hindcast {name}")
        assert "unknown option --nonsense" in hindcast(name, "--nonsense", status=2).stderr


@pytest.mark.parametrize(
    "typed, advice",
    [
        ("thraeds", "did you mean 'threads'?"),
        ("help wy", "did you mean 'why'?"),
        ("version", "did you mean '--version'?"),
        ("4242", "did you mean `hindcast why 4242`?"),
        ("core.17", "did you mean `hindcast why core.17`?"),
        ("--json why", "options go after the command"),
        ("why --jsno", "did you mean --json?"),
        ("why --ouput=a-long-name.txt", "did you mean --output?"),
        ("why --hlep", "did you mean --help?"),
    ],
)
def test_a_slip_gets_a_suggestion(typed, advice):
    assert advice in hindcast(*typed.split(), status=2).stderr
