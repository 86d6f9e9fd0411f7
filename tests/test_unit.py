"""Runs each group of C unit tests, plainly and under ASan and UBSan."""

import subprocess

import pytest
from support import BUILD, ROOT

GROUPS = sorted(subprocess.check_output([BUILD / "unit", "--list"], text=True).split())


@pytest.mark.parametrize("binary", ["unit", "sanitize/unit"])
@pytest.mark.parametrize("group", GROUPS)
def test_unit(group, binary, tmp_path, monkeypatch):
    monkeypatch.setenv("HINDCAST_ROOT", str(ROOT))
    result = subprocess.run([BUILD / binary, group], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
