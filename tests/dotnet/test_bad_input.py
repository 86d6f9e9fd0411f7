"""Evidence with no readable heap is named for what it is, and never shown as an empty heap."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import (
    HINDCAST,
    compile_program,
    dotnet,
    hindcast,
    hindcast_json,
    read_until,
    require,
    wait_until,
    windows,
)
from support.dotnet import address_of, heap_types
from support.targets import only_child, thread_states

DAC = "libmscordaccore.so"


def refusal(target, *flags):
    result = hindcast("heap", target, *flags, status=1)
    assert not result.stdout and "remedy:" in result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def zoo(module_spawn):
    return dotnet.start_ready(module_spawn, "Zoo.cs")


@pytest.fixture(scope="module")
def core(zoo, tmp_path_factory):
    return dotnet.dump(zoo, tmp_path_factory.mktemp("zoo") / "core")


@pytest.fixture
def runtime_copy(tmp_path):
    """The runtime's folder under the sysroot tmp_path."""
    source = dotnet.runtime().core
    folder = tmp_path / source.relative_to("/")
    folder.mkdir(parents=True)
    for name in (DAC, "libcoreclr.so", "System.Private.CoreLib.dll"):
        shutil.copyfile(source / name, folder / name)
    return folder


@pytest.mark.parametrize("version", dotnet.VERSIONS)
def test_a_dump_with_no_heap(spawn, version, tmp_path):
    child = dotnet.start_ready(spawn, "Zoo.cs", version=version)
    mini = dotnet.createdump(child, tmp_path / "mini", "--normal", version)
    assert "has no heap" in refusal(mini)
    for command in (
        ["leak", mini, mini, mini],
        ["snapshot", mini, "-o", tmp_path / "saved"],
        ["debug", mini, "-c", "dumpheap -stat"],
    ):
        assert "has no heap" in hindcast(*command, status=1).stderr
    assert not (tmp_path / "saved").exists()


def test_a_dump_cut_short(core, tmp_path):
    cut = tmp_path / "cut"
    subprocess.run(["cp", "--sparse=always", core, cut], check=True)
    for share in (0.9, 0.5, 0.1, 0.01):
        os.truncate(cut, int(core.stat().st_size * share))
        result = hindcast("heap", cut, "--type", "Zoo.Lion", status=None)
        assert "1,000" in result.stdout if result.returncode == 0 else "remedy:" in result.stderr
        assert result.returncode in (0, 1)


def test_no_runtime(spawn, tmp_path):
    assert "no .NET heap" in refusal(spawn("cat").pid)
    (tmp_path / "notes.txt").write_text("some words\n")
    assert ".gcdump" in refusal(tmp_path / "notes.txt")


def test_a_windows_dump(tmp_path):
    for tool in windows.TOOLS:
        require(tool)
    source = tmp_path / "coreclr.c"
    source.write_text("int start(void) { return 0; }")
    image = windows.build(source, tmp_path, "x64", "coreclr.dll")
    thread = windows.Thread(4, {"pc": image.base + 0x1000, "sp": 1 << 20}, bytes(64))
    message = refusal(windows.Dump("x64", [image], [thread]).write(tmp_path / "app.dmp"))
    assert "Windows dump" in message and "dumpheap -stat" in message


def test_a_missing_dac(core, runtime_copy, tmp_path):
    assert heap_types(core, "--sysroot", tmp_path)["System.String"]["count"] > 1000
    (runtime_copy / DAC).unlink()
    message = refusal(core, "--sysroot", tmp_path)
    assert "is missing" in message and "--dac" in message and ".NET 10." in message
    assert heap_types(core, "--sysroot", tmp_path, "--dac", dotnet.runtime().core / DAC)
    notes = hindcast_json("why", core, "--sysroot", tmp_path)["notes"]
    assert any("no managed frames" in note for note in notes)


def test_a_dac_that_others_can_change(core, runtime_copy, tmp_path):
    (runtime_copy / DAC).chmod(0o666)
    assert "other users can write" in refusal(core, "--sysroot", tmp_path)
    if os.geteuid() == 0:
        (runtime_copy / DAC).chmod(0o644)
        os.chown(runtime_copy / DAC, 12345, 12345)
        assert "neither root nor you own it" in refusal(core, "--sysroot", tmp_path)
    assert heap_types(core, "--dac", runtime_copy / DAC)["Zoo.Lion"]["count"] == 1000


def test_a_dac_beside_another_runtime(core, runtime_copy, tmp_path):
    shutil.copyfile(dotnet.runtime().core / "libclrjit.so", runtime_copy / "libcoreclr.so")
    assert "build id" in refusal(core, "--sysroot", tmp_path)


@pytest.mark.full
def test_the_dac_of_another_version(core):
    assert "does not match" in refusal(core, "--dac", dotnet.runtime(8).core / DAC)


@pytest.mark.parametrize(
    "flags, message",
    [([], "it crashed"), pytest.param(["-DHANG"], "no answer within", marks=pytest.mark.full)],
)
def test_a_dac_is_confined_and_disposable(zoo, tmp_path, flags, message):
    trace = Path(f"/tmp/hindcast-false-dac-{os.getpid()}")  # where any user may write
    library = compile_program("false_dac.c", "-shared", "-fPIC", f'-DTRACE="{trace}"', *flags)
    assert message in refusal(zoo.pid, "--dac", library)
    assert not trace.exists() and "t" not in thread_states(zoo.pid)


def test_a_dac_that_dies_on_a_running_process_is_replaced(spawn, zoo):
    prompt = spawn(HINDCAST, "debug", zoo.pid)
    for _ in range(2):
        prompt.stdin.write(".refresh; dumpheap -stat -type Zoo.Lion; .echo done\n")
        prompt.stdin.flush()
        assert any(" 1,000 " in line for line in read_until(prompt, "done"))
        os.kill(only_child(prompt), signal.SIGKILL)


def test_a_corrupt_heap(spawn, tmp_path):
    child = dotnet.start_ready(spawn, "Zoo.cs")
    lion = int(address_of(child.pid, "Zoo.Lion"), 16)
    with open(f"/proc/{child.pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(lion)
        memory.write(b"overflow")
    for target in (child.pid, dotnet.dump(child, tmp_path / "core")):
        assert f"the heap is corrupt: there is no valid object at {lion:x}" in refusal(target)
    text = dotnet.sos(tmp_path / "core", "dumpheap -stat -type Zoo.Lion")
    assert "corrupt" in text and " 999 " in text


def test_a_stop_inside_a_collection(spawn, tmp_path):
    child = dotnet.start_ready(spawn, "Zoo.cs", "nodes", 300_000)
    child.stdin.write("\n" * 60_000)  # a collection for each
    child.stdin.flush()

    def caught():
        core = dotnet.createdump(child, tmp_path / "core", "--normal")
        return "inside a garbage collection" in refusal(core)

    wait_until(caught, "a dump taken inside a collection")


def test_a_target_that_exits(spawn):
    child = dotnet.start_ready(spawn, "Zoo.cs")
    leak = spawn(HINDCAST, "leak", child.pid, "--duration", 30, stderr=subprocess.PIPE)
    assert "watching" in leak.stderr.readline()
    child.kill()
    output, message = leak.communicate(timeout=120)
    assert leak.returncode == 1 and not output
    assert any(words in message for words in ("exited", "ended", "no process", "no such process"))
