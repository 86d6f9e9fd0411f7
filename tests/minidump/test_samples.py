"""Dumps that Windows and Breakpad wrote, against the results that their own projects publish."""

import pytest

from support import ROOT, hindcast_json

SAMPLES = ROOT.parent / "shared" / "samples" / "minidumps"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason=f"{SAMPLES} is not present")


def report_of(name):
    return hindcast_json("why", SAMPLES / f"{name}.dmp", "--symbols", SAMPLES)


def leading_thread(report):
    crashed = [thread for thread in report["threads"] if thread["class"] == "crashed"]
    return (crashed or report["threads"])[0]


@pytest.mark.parametrize(
    "name, threads, crash, words, address, top",
    [
        ("minidump2", 2, "0xc0000005", "write", "0x45", "`anonymous namespace'::CrashFunction+0xe"),
        ("thread_name_list", 6, "0xc0000005", "read", "0xf1004", "allocer32.exe+0x15fd"),
        ("tiny-exe-with-cet-xsave-x86", 3, None, "", None, "ntdll.dll+0x7768c"),
        (
            "tiny-exe-fastfail",
            4,
            "0xc0000409",
            "FAST_FAIL_FATAL_APP_EXIT",
            None,
            "tiny.exe+0x1af42",
        ),
        ("invalid-parameter", 6, "0xc000000d", "INVALID_PARAMETER", None, "CrashTest.exe+0x7a9a3"),
        ("linux-mini", 1, "SIGSEGV", "", "0x45", "crash+0x1d72"),
        ("sigsegv", 1, "0xc0000005", "write", "0x0", "crash+0x29"),
    ],
)
def test_threads_crash_and_top_frame(name, threads, crash, words, address, top):
    report = report_of(name)
    found, frame = report["crash"] or {}, leading_thread(report)["frames"][0]
    assert len(report["threads"]) == threads
    assert (found.get("name"), found.get("address")) == (crash, address)
    assert words in (found.get("reason") or "")
    assert f"{frame['function'] or frame['module']}+{frame['offset']}" == top
    assert not [note for note in report["notes"] if "damaged" in note or "truncated" in note]


def test_frame_data_from_a_sym_file():
    frames = leading_thread(report_of("minidump2"))["frames"]
    assert [(frame["address"], frame["line"]) for frame in frames] == [
        ("0x40429e", 58),
        ("0x404200", 65),
        ("0x4053ec", 327),
        ("0x7c816fd7", None),
    ]


def test_names_and_threads_asleep_without_symbols():
    threads = {
        thread["name"]: thread["class"] for thread in report_of("thread_name_list")["threads"]
    }
    assert threads == {
        None: "waiting",
        "main thread": "waiting",
        "sleep thread": "waiting",
        "overflow thread": "crashed",
    }


def test_a_32_bit_wait_keeps_its_caller():
    sleeper = next(t for t in report_of("thread_name_list")["threads"] if t["id"] == 8820)
    assert [frame["offset"] for frame in sleeper["frames"][:3]] == [
        "0x709cc",
        "0x11394b",
        "0x1138ef",
    ]


def test_a_scan_knows_the_end_of_a_stack():
    assert leading_thread(report_of("sigsegv"))["stack_end"] == "complete"
