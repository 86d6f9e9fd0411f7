"""Finding a module's files, and refusing the wrong ones."""

import http.server
import re
import shutil
import subprocess
import threading

import pytest
from support import require
from support.stacks import (
    PLAIN,
    addresses,
    build_shapes,
    frames_of,
    own_names,
    report_of,
    start_asleep,
)


def run(tool, *args, **options):
    return subprocess.check_output([require(tool), *map(str, args)], text=True, **options)


def build_id(binary):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", binary))[1]


def split(folder, *flags):
    """A stripped program in folder/bin, and its debug file in folder/away."""
    binary, debug = folder / "bin" / "shapes", folder / "away" / "shapes.debug"
    for path in binary, debug:
        path.parent.mkdir(parents=True)
    original = build_shapes(*(flags or ["-O2"]))
    run("objcopy", "--only-keep-debug", original, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", original, binary)
    return binary, debug


def move(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.rename(destination)


def core_of(spawn, binary, folder):
    pid = start_asleep(spawn, binary, "plain").pid
    run("gcore", "-o", folder / "core", pid, stderr=subprocess.STDOUT)
    return folder / f"core.{pid}"


def test_stripped_function_has_no_name(spawn, tmp_path):
    binary, _ = split(tmp_path, "-rdynamic")
    frames = frames_of(start_asleep(spawn, binary, "plain").pid)
    assert own_names(frames) == [None, None, None, None, "main"]


@pytest.mark.parametrize("flag", ["-O2", "-Wl,--build-id=none"])
@pytest.mark.parametrize("place", ["bin", "bin/.debug", "given", "system/{folder}/bin"])
def test_debuglink(spawn, tmp_path, place, flag):
    binary, debug = split(tmp_path, flag)
    move(debug, tmp_path / place.format(folder=tmp_path) / debug.name)
    (tmp_path / "given").mkdir(exist_ok=True)
    pid = start_asleep(spawn, binary, "plain").pid
    settings = {"HINDCAST_DEBUG_DIRS": f"/nowhere:{tmp_path}/system"}
    assert own_names(frames_of(pid, "--symbols", tmp_path / "given", **settings)) == PLAIN


def test_build_id(spawn, tmp_path):
    binary, debug = split(tmp_path)
    name = build_id(binary)
    move(debug, tmp_path / ".build-id" / name[:2] / f"{name[2:]}.debug")
    pid = start_asleep(spawn, binary, "plain").pid
    assert own_names(frames_of(pid, HINDCAST_DEBUG_DIRS=str(tmp_path))) == PLAIN


def test_debug_file_of_another_build(spawn, tmp_path):
    binary, _ = split(tmp_path)
    move(split(tmp_path / "other", "-O0")[1], binary.with_suffix(".debug"))
    pid = start_asleep(spawn, binary, "plain").pid
    assert set(own_names(frames_of(pid))) == {None}
    assert "shapes.debug does not match" in report_of(pid)


def test_mini_debug_info(spawn, tmp_path):
    binary, debug = split(tmp_path)
    run("objcopy", "--strip-debug", debug)
    run("xz", debug)
    run("objcopy", f"--add-section=.gnu_debugdata={debug}.xz", binary)
    frames = frames_of(start_asleep(spawn, binary, "plain").pid)
    assert own_names(frames) == [name for name in PLAIN if "inlined" not in name]


def test_dwz(spawn, tmp_path):
    for name in "shapes", "twin":
        shutil.copy(build_shapes("-gdwarf-4"), tmp_path / name)
    run("dwz", "-m", "common", "shapes", "twin", cwd=tmp_path)
    pid = start_asleep(spawn, tmp_path / "shapes", "plain").pid
    assert own_names(frames_of(pid)) == PLAIN
    (tmp_path / "common").unlink()
    assert "needs common, which is missing" in report_of(pid)


def test_core_whose_binary_was_replaced(spawn, tmp_path):
    binary = tmp_path / "shapes"
    shutil.copy(build_shapes("-O2"), binary)
    core = core_of(spawn, binary, tmp_path)
    truth = addresses(frames_of(core))
    move(binary, tmp_path / "kept" / "shapes")
    shutil.copy(build_shapes("-O0"), binary)
    frames = frames_of(core)
    assert set(own_names(frames)) == {None}
    assert addresses(frames)[:2] == truth[:2] and set(addresses(frames)) <= set(truth)
    assert "does not match" in report_of(core) and "--symbols" in report_of(core)
    assert own_names(frames_of(core, "--symbols", tmp_path / "kept")) == PLAIN


def test_debuginfod(spawn, tmp_path):
    binary, debug = split(tmp_path)
    wanted, requests = f"/buildid/{build_id(binary)}/debuginfo", []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            body = debug.read_bytes() if self.path == wanted else b""
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    pid = start_asleep(spawn, binary, "plain").pid
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        frames = frames_of(
            pid,
            DEBUGINFOD_URLS=f"http://127.0.0.1:{server.server_port}",
            DEBUGINFOD_CACHE_PATH=str(tmp_path / "cache"),
            no_proxy="127.0.0.1",
        )
        server.shutdown()
    assert own_names(frames) == PLAIN
    assert requests.count(wanted) == 1


def test_sysroot(spawn, tmp_path):
    binary, debug = split(tmp_path)
    core = core_of(spawn, binary, tmp_path)
    root = tmp_path / "root"
    move(binary, root / binary.relative_to("/"))
    move(debug, root / "usr/lib/debug" / binary.parent.relative_to("/") / debug.name)
    frames = frames_of(core, "--sysroot", root, HINDCAST_DEBUG_DIRS="/usr/lib/debug")
    # The root has no libc, so the first frames are found without tables and may be lost.
    assert own_names(frames)[-3:] == PLAIN[-3:]
