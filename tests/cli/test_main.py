import re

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
