"""A real program's deadlock, in the dumps that it writes with MiniDumpWriteDump under Wine."""

import os
import subprocess

import pytest

from support import PROGRAMS, hindcast_json, require, windows

pytestmark = pytest.mark.full

IMPORTS = {
    "kernel32": "InitializeCriticalSection EnterCriticalSection CreateThread CreateFileA Sleep"
    " CreateProcessA CreateEventA SetEvent WaitForSingleObject GetLastError ExitProcess"
    " TerminateProcess".split(),
    "ntdll": ["LdrLockLoaderLock"],
    "dbghelp": ["MiniDumpWriteDump"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    for tool in ["wine", "wineserver", *windows.TOOLS]:
        require(tool)
    folder = tmp_path_factory.mktemp("wine")
    image = windows.build(PROGRAMS / "windows" / "deadlock.c", folder, "x64", imports=IMPORTS)
    settings = {
        **os.environ,
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
    }
    try:
        subprocess.run(["wine", image.path], cwd=folder, env=settings, check=True, timeout=280)
    finally:
        subprocess.run(["wineserver", "-k"], env=settings)  # that of this prefix alone
    return folder


def thread_in(report, function):
    (thread,) = [
        thread
        for thread in report["threads"]
        if function in [frame["function"] for frame in thread["frames"]]
    ]
    return thread


def test_the_full_dump_shows_the_deadlock_and_the_loader_lock(folder):
    report = hindcast_json("why", folder / "full.dmp", "--symbols", folder)
    transfer, audit, plugin = (thread_in(report, f) for f in ["transfer", "audit", "load_plugin"])
    assert report["findings"][0]["kind"] == "deadlock"
    assert sorted(report["findings"][0]["threads"]) == sorted([transfer["id"], audit["id"]])
    waits = [(t["waits_for"]["name"], t["waits_for"]["owner"]) for t in (transfer, audit, plugin)]
    assert waits[:2] == [("journal", audit["id"]), ("accounts", transfer["id"])]
    assert "loader lock" in waits[2][0] and waits[2][1] == audit["id"]
    assert {frame["trust"] for frame in transfer["frames"][1:]} == {"cfi"}


def test_the_deadlock_is_found_without_symbols(folder):
    assert hindcast_json("why", folder / "full.dmp")["findings"][0]["kind"] == "deadlock"


def test_the_small_dump_names_the_option_that_it_lacks(folder):
    system = folder / "prefix" / "drive_c" / "windows" / "system32"
    report = hindcast_json("why", folder / "small.dmp", "--symbols", folder, "--symbols", system)
    assert thread_in(report, "transfer")["waits_for"]["kind"] == "critical-section"
    assert "deadlock" not in [finding["kind"] for finding in report["findings"]]
    assert any("critical section" in n and "MiniDumpWithFullMemory" in n for n in report["notes"])
