"""The completion scripts, in real shells."""

import os
import pty
import subprocess

import pytest

from support import BUILD, ROOT, require

# What is typed before the Tab, and the line after it.
CASES = [
    ("thr", "threads"),
    ("--v", "--version"),
    ("help gdb", "help gdbserver"),
    ("why --ru", "why --rules"),
    ("why --ou", "why --output"),
    ("why cor", "why core.17"),
    ("why -o cor", "why -o core.17"),
    ("why --sysroot co", "why --sysroot copies/"),
    ("heap di", "heap diff"),
    ("interval 1 m", "interval 1 mark"),
    ("record --cpu x", "record --cpu x86-64-v"),
    ("record -- hindcas", "record -- hindcast"),
    ("record -- cat --ri", "record -- cat --ri"),
]
# Ctrl-T prints the line as it stands, and empties it.
SHELLS = {
    "bash": (
        ["--norc", "-i"],
        f"source '{ROOT}/completions/hindcast.bash';"
        """bind -x '"\\C-t": echo "<$((6*7))|$READLINE_LINE|>"; READLINE_LINE='""",
    ),
    "zsh": (
        ["-f", "-i"],
        f"fpath=('{ROOT}/completions' $fpath); autoload compinit; compinit -uD; bindkey -e;"
        """show() { print "<$((6*7))|$BUFFER|>"; BUFFER= }; zle -N show; bindkey '^T' show""",
    ),
}


@pytest.mark.parametrize("shell", ["bash", pytest.param("zsh", marks=pytest.mark.full)])
def test_a_tab_completes(shell, spawn, tmp_path):
    flags, setup = SHELLS[shell]
    (tmp_path / "core.17").touch()
    (tmp_path / "copies").mkdir()
    ours, theirs = pty.openpty()
    variables = {"PATH": f"{BUILD}:/usr/bin:/bin", "HOME": str(tmp_path), "TERM": "dumb"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.STDOUT}
    spawn(require(shell), *flags, cwd=tmp_path, env=variables, **streams)
    os.close(theirs)

    def answer(keys, end):
        os.write(ours, keys.encode())
        seen = b""
        while end not in seen:
            seen += os.read(ours, 4096)
        return seen.decode()

    # The new prompt shows that the line editor has the terminal.
    answer(f"{setup}; PS1=ready$((1+1))\n", b"ready2")
    for typed, expected in CASES:
        line = answer(f"hindcast {typed}\t\x14", b"|>").split("<42|")[1].split("|>")[0]
        assert line.rstrip(" /") == f"hindcast {expected}".rstrip("/")
    os.close(ours)
