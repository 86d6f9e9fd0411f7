"""The systemd unit that docs/service.md prints."""

import os
import re
import shlex
import subprocess

import pytest
from support import BUILD, ROOT, require, wait_until
from support.attach import ask, own_mappings, replayed, start_resident
from support.record import needs_recorder

UNIT = re.search(r"```ini\n(.*?)```", (ROOT / "docs/service.md").read_text(), re.S)[1]


@pytest.mark.full
def test_systemd_accepts_it(tmp_path):
    (tmp_path / "hindcast@.service").write_text(UNIT)
    (tmp_path / "api.service").write_text("[Service]\nExecStart=/bin/true\n")
    command = [require("systemd-analyze"), "verify", "./api.service", "./hindcast@api.service"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "hindcast@" not in result.stderr, result.stderr


@needs_recorder
def test_its_command_records_until_it_is_told_to_end(spawn, tmp_path):
    process = start_resident(spawn)
    systemctl = tmp_path / "systemctl"
    systemctl.write_text(f'#!/bin/sh\n[ "$*" = "show -P MainPID api" ] && echo {process.pid}\n')
    systemctl.chmod(0o755)
    line = re.search(r"^ExecStart=(.*)", UNIT.replace("\\\n", " "), re.M)[1]
    command = shlex.split(line.replace("%i", "api").replace("$$", "$"))
    path = f"{tmp_path}:{BUILD}:{os.environ['PATH']}"
    recorder = spawn(*command, env={"PATH": path, "STATE_DIRECTORY": str(tmp_path)})
    wait_until(lambda: any("attached" in log.read_text() for log in tmp_path.glob("*.log")), "it")
    said = ask(process)
    recorder.terminate()
    assert recorder.wait() == 0 and not own_mappings(process.pid)
    (trace,) = tmp_path.glob("resident_*.hct")
    assert replayed(trace) == said
