import os
import resource
from pathlib import Path

import pytest

from support import hindcast, hindcast_json


def checks(**options):
    return {check["name"]: check for check in hindcast_json("doctor", **options)["checks"]}


def test_text_and_json_agree_and_every_lack_has_a_remedy():
    found, text = checks(), hindcast("doctor").stdout
    assert {"ptrace", "attach", "core-pattern", "core-limit", "debug-files"} <= set(found)
    assert found["ptrace"]["status"] == "ok"
    for check in found.values():
        assert check["detail"] and check["name"] in text
        assert check["status"] == "ok" or check["remedy"] in text


def test_core_limit_is_the_callers():
    if Path("/proc/sys/kernel/core_pattern").read_text().startswith(("|", "@")):
        pytest.skip("a program takes this machine's cores")
    found = checks(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)))
    assert found["core-limit"]["status"] == "unavailable"
    assert "ulimit -c" in found["core-limit"]["remedy"]


def test_debuginfod_follows_the_environment_without_showing_it():
    assert checks(env={**os.environ, "DEBUGINFOD_URLS": ""})["debuginfod"]["status"] == "limited"
    found = checks(env={**os.environ, "DEBUGINFOD_URLS": "file:///private-store"})["debuginfod"]
    assert found["status"] != "limited" and "private-store" not in str(found)
