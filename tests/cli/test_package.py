"""The installed binary needs nothing from the checkout."""

import json
import subprocess

import pytest

from support import BUILD, ROOT, require
from support.stuck import start_stuck


def run(*command, **options):
    return subprocess.run(
        command, check=True, capture_output=True, errors="replace", **options
    ).stdout


def install_with_cmake(folder):
    run("cmake", "--install", BUILD, "--prefix", folder / "usr")


def unpack_deb(folder):
    for tool in ("cpack", "dpkg-deb", "dpkg-shlibdeps", "file"):
        require(tool)
    run("cpack", "-G", "DEB", "--config", BUILD / "CPackConfig.cmake", "-B", folder, cwd=folder)
    (package,) = folder.glob("hindcast_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert all(library in depends for library in ("libc6", "libdw1", "libedit2"))
    run("dpkg-deb", "--extract", package, folder)


@pytest.mark.parametrize("install", [install_with_cmake, unpack_deb])
def test_installed_binary_diagnoses_a_deadlock(install, spawn, tmp_path):
    install(tmp_path)
    binary = tmp_path / "usr/bin/hindcast"
    assert (tmp_path / "usr/share/doc/hindcast/copyright").exists()
    assert str(ROOT) not in run("readelf", "--dynamic", "--string-dump=.rodata", binary)

    process, actors = start_stuck(spawn, "deadlock")
    report = json.loads(run(binary, "why", "--json", str(process.pid), cwd="/", env={}))
    (finding,) = report["findings"]
    assert finding["kind"] == "deadlock"
    assert set(finding["threads"]) == {*actors["transfer"], *actors["auditor"]}
