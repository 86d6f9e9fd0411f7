"""The prompt as a person meets it, through a pseudo-terminal."""

import fcntl
import os
import pty
import select
import struct
import termios

import pytest

from support import HINDCAST, wait_until
from support.stuck import start_stuck


class Terminal:
    def __init__(self, spawn, target, home):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 200, 0, 0))
        self.process = spawn(
            *(HINDCAST, "debug", target),
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env={"HOME": str(home), "TERM": "xterm", "NO_COLOR": "1"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self.unread = ""
        self.greeting = self.prompt()

    def expect(self, text):
        """What the screen shows up to and including `text`."""
        while text not in self.unread:
            assert select.select([self.master], [], [], 60)[0], f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.master, 65536).decode()
        before, _, self.unread = self.unread.partition(text)
        return before + text

    def editing(self):
        return not termios.tcgetattr(self.master)[3] & termios.ICANON

    def prompt(self):
        shown = self.expect("\n0:") + self.expect("> ")
        wait_until(self.editing, "the line editor")
        return shown

    def press(self, keys):
        os.write(self.master, keys.encode())

    def run(self, keys):
        self.press(keys + "\n")
        return self.prompt()


@pytest.fixture(scope="module")
def hung(module_spawn):
    return start_stuck(module_spawn, "deadlock", idle=2)[0]


@pytest.fixture
def terminal(spawn, hung, tmp_path):
    opened = Terminal(spawn, hung.pid, tmp_path)
    yield opened
    os.close(opened.master)


def test_greeting_prompt_and_leaving(terminal):
    assert "snapshot" in terminal.greeting and terminal.greeting.endswith("0:000> ")
    assert terminal.run("~2s").endswith("0:002> ")
    assert "unknown command" in terminal.run("nonsense")
    terminal.press("\x04")
    assert terminal.process.wait(60) == 0
    assert not terminal.editing()


def test_history_is_private_and_outlasts_the_session(terminal, spawn, hung, tmp_path):
    terminal.run("? 0n6 * 7")
    history = tmp_path / ".local/state/hindcast/history"
    assert history.stat().st_mode & 0o777 == 0o600
    assert history.parent.stat().st_mode & 0o777 == 0o700
    later = Terminal(spawn, hung.pid, tmp_path)
    assert "expression: 42" in later.run("\x1b[A")
    os.close(later.master)


def test_completion(terminal):
    assert "completed\r\n0:" in terminal.run(".ech\t completed")
    assert "stuck!transfer_funds [" in terminal.run("ln stu\ttransfer_f\t")
    terminal.press("x stuck!pool_w\t")
    terminal.expect("stuck!pool_wait_for_job")
    terminal.expect("stuck!pool_worker")


def test_an_empty_line_continues_a_dump(terminal):
    assert "7f 45" in terminal.run("db stuck L2")
    assert "4c 46" in terminal.run("")


def test_ctrl_c_ends_the_line_or_the_command_but_not_the_session(terminal):
    terminal.press(".echo aban")
    terminal.expect("aban")
    terminal.press("\x03")
    assert "\naban" not in terminal.prompt()
    terminal.press("db 0 L?ffffffffffff; .echo unreached\n")
    terminal.expect("?? ??")
    terminal.press("\x03")
    shown = terminal.prompt()
    assert "interrupted" in shown and "unreached" not in shown
    assert "expression: 2" in terminal.run("? 1+1")
