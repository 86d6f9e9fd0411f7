"""The installed binary needs nothing from the checkout."""

import json
import subprocess

import pytest

from support import BUILD, ROOT, hindcast, require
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


def test_each_command_has_a_manual_page_with_its_options(tmp_path):
    install_with_cmake(tmp_path)
    pages = tmp_path / "usr/share/man/man1"
    assert ".B threads\n" in (pages / "hindcast.1").read_text()
    page = (pages / "hindcast-threads.1").read_text()
    assert ".B \\-\\-rules FILE\n\\&add the idle rules in FILE\n" in page and ".SH EXAMPLES" in page


@pytest.mark.full
def test_man_shows_every_line_of_help_as_it_can_be_typed(tmp_path):
    install_with_cmake(tmp_path)
    for page in (tmp_path / "usr/share/man/man1").glob("hindcast-*.1"):
        variables = {"MANWIDTH": "300", "LANG": "C.UTF-8", "PATH": "/usr/bin:/bin"}
        command = [require("man"), "--warnings", "-l", page]
        shown = subprocess.run(command, capture_output=True, text=True, env=variables)
        assert shown.stderr == ""
        for line in hindcast(page.stem.removeprefix("hindcast-"), "--help").stdout.splitlines():
            words = line.removeprefix("usage:").replace("`", "").split()
            assert line.endswith(":") or " ".join(words) in " ".join(shown.stdout.split())
