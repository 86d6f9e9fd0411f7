"""The trace file: what it holds, what it survives, and what is refused."""

import os
import random
import re
import shutil
import signal
import struct
from pathlib import Path

import pytest
from support import HINDCAST, hindcast, hindcast_json, read_until, wait_until
from support.record import OWN_FAILURE, assert_replays, needs_recorder, program, record, replay
from support.targets import only_child
from support.trace_file import EVENTS, FACTS, Chunk, read_chunks, write_chunks

pytestmark = needs_recorder

INPUT = b"an input that the test will look for\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    (folder / "input.txt").write_bytes(INPUT)
    variables = {"PATH": os.environ["PATH"], "API_TOKEN": "hunter2"}
    return record(folder / "sum.hct", "sha256sum", folder / "input.txt", env=variables)


@pytest.fixture
def copy(original, tmp_path):
    return Path(shutil.copy(original.trace, tmp_path))


def assert_refused(trace, words):
    run = replay(trace)
    assert (run.status, run.stdout) == (OWN_FAILURE, b"")
    assert words in run.messages and "remedy" in run.messages
    assert words in hindcast("info", trace, status=1).stderr


def test_outlives_its_program_and_input(tmp_path):
    folder = tmp_path / "build"
    folder.mkdir()
    (folder / "input").write_bytes(INPUT)
    run = record(folder / "a.hct", shutil.copy(shutil.which("rev"), folder), folder / "input")
    run.trace = shutil.copy(run.trace, tmp_path / "elsewhere")
    shutil.rmtree(folder)
    assert run.stdout == INPUT[-2::-1] + b"\n"
    assert_replays(run, env={}, cwd="/")


def test_holds_the_input_and_not_the_output(original):
    content = b"".join(chunk.data for chunk in read_chunks(original.trace))
    assert INPUT in content and original.stdout[:64] not in content
    assert original.trace.stat().st_mode & 0o777 == 0o600


def test_altered_input_diverges(copy):
    chunks = read_chunks(copy)
    write_chunks(copy, chunks)
    assert replay(copy).status == 0
    for chunk in chunks:
        chunk.data = chunk.data.replace(INPUT, INPUT.upper())
    write_chunks(copy, chunks)
    run = replay(copy)
    assert (run.status, run.stdout) == (OWN_FAILURE, b"")
    assert re.search(r"diverged at position [0-9A-F]+:[0-9A-F]+ ", run.messages)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2, 3))])
def test_altered_records_never_give_wrong_output(original, copy, seed):
    chance = random.Random(seed)
    for _ in range(30 if seed else 6):
        chunks = read_chunks(original.trace)
        chunk = [chunk for chunk in chunks if chunk.type == EVENTS][-1]
        data = bytearray(chunk.data)
        for _ in range(8):
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        chunk.data = bytes(data)
        write_chunks(copy, chunks)
        run = replay(copy)
        assert run.status == OWN_FAILURE or original.stdout in (run.stdout, run.stderr)
        assert hindcast("info", copy, status=None).returncode in (0, 1)


@pytest.mark.parametrize("place", [2, 40], ids=["header", "payload"])
def test_damage_is_refused(copy, place):
    content = bytearray(copy.read_bytes())
    chunk = max(read_chunks(copy), key=lambda chunk: len(chunk.data))
    content[chunk.offset + place] ^= 0x10
    copy.write_bytes(content)
    assert_refused(copy, f"damaged at offset {chunk.offset:#x}")


def test_newer_format_is_refused(copy):
    content = copy.read_bytes()
    copy.write_bytes(content[:8] + struct.pack("<I", 99) + content[12:])
    assert_refused(copy, "newer format version 99")


def test_unknown_chunks_are_passed_over(original, copy):
    write_chunks(copy, [Chunk(999, 0, b"from a later release"), *read_chunks(copy)])
    assert replay(copy).stdout == original.stdout


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("app01.run", b"TTDLog" + bytes(999), "Microsoft"),
        ("renamed.hct", b"TTDLog" + bytes(999), "Microsoft"),
        ("notes.txt", b"just text\n", "not a Hindcast trace"),
        ("empty.hct", b"", "not a Hindcast trace"),
    ],
    ids=["run", "renamed", "text", "empty"],
)
def test_other_files_are_refused(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path / name, words)


def test_missing_processor_feature_is_refused(copy):
    amd_and_intel_only = 1 << 36 | 1 << 33  # xop, avx512fp16
    fact = f"features={amd_and_intel_only:#x}\0".encode()
    write_chunks(copy, [*read_chunks(copy), Chunk(FACTS, 0, fact)])
    run = replay(copy)
    assert run.status == OWN_FAILURE and re.search("lacks: .*(xop|avx512fp16)", run.messages)
    assert hindcast_json("info", copy)["missing_cpu_features"]


def test_cut_anywhere(original, copy):
    content = copy.read_bytes()
    for size in [20, len(content) // 2, len(content) - 100, len(content) - 1]:
        copy.write_bytes(content[:size])
        run = replay(copy)
        assert "cut off" in run.messages and original.stdout.startswith(run.stdout)
    assert (run.status, run.stdout) == (0, original.stdout)


def test_recorder_is_killed(spawn, tmp_path):
    trace, script = tmp_path / "a.hct", "while read line; do echo got $line; done; echo done"
    recorder = spawn(HINDCAST, "record", "-o", trace, "--", "sh", "-c", script)
    print("first", file=recorder.stdin, flush=True)
    read_until(recorder, "got first")
    wait_until(lambda: replay(trace).stdout, "the trace to be written")
    recorder.send_signal(signal.SIGKILL)
    assert recorder.communicate("second\n")[0] == "got second\ndone\n"
    run = replay(trace)
    assert (run.status, run.stdout) == (0, b"got first\n") and "cut off" in run.messages
    assert hindcast_json("info", trace)["cut_off"]


def test_replay_has_no_side_effects(tmp_path):
    script = "open F, '>made'; print F 1; unlink 'kept'; mkdir 'folder'; print 'done'"
    run = record(tmp_path / "a.hct", "perl", "-e", script, cwd=tmp_path)
    (tmp_path / "made").unlink()
    (tmp_path / "folder").rmdir()
    (tmp_path / "kept").touch()
    before = set(tmp_path.iterdir())
    assert_replays(run, cwd=tmp_path)
    assert set(tmp_path.iterdir()) == before


def test_replay_is_confined(spawn, tmp_path):
    run = record(tmp_path / "a.hct", "seq", "200000")
    replayer = spawn(HINDCAST, "replay", run.trace)  # it waits there once the pipe is full
    read_until(replayer, "1")
    puppet = Path(f"/proc/{only_child(replayer)}")
    status = (puppet / "status").read_text()
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
    assert all("memfd:" in os.readlink(fd) for fd in (puppet / "fd").iterdir())
    assert not re.search(r" /(?!memfd:)", (puppet / "maps").read_text())
    replayer.kill()
    wait_until(lambda: not puppet.exists() or "\tZ" in (puppet / "status").read_text(), "its end")


def test_info(original):
    info, text = hindcast_json("info", original.trace), hindcast("info", original.trace).stdout
    source = str(original.trace.with_name("input.txt"))
    assert info["command"] == f"sha256sum {source}" and info["command"] in text
    assert info["status"] == 0 and not info["cut_off"] and info["start_time"] <= info["end_time"]
    assert info["bytes"] == original.trace.stat().st_size
    assert info["threads"] == [{"id": info["pid"], "name": "sha256sum"}]
    assert "libc.so.6" in [Path(module["path"]).name for module in info["modules"]]
    assert source in info["files_read"] and source in text
    assert info["environment_variables"] == ["PATH", "API_TOKEN"] and "API_TOKEN" in text
    assert "hunter2" not in text + str(info)


def test_info_lists_every_thread(tmp_path):
    run = record(tmp_path / "a.hct", program("race_spin"), status=11)
    info = hindcast_json("info", run.trace)
    assert len(info["threads"]) == 4 and info["thread_switches"] > 3 and info["status"] == 11
