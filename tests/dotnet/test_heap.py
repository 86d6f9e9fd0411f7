"""`heap`, `heap diff` and `snapshot` on a program that allocates a known number of objects."""

import os
import subprocess

import pytest
from support import HINDCAST, dotnet, hindcast, hindcast_json, observed, read_until
from support.dotnet import heap_types
from support.targets import only_child, require_launcher

HELD_ONCE = (
    "ChainEnd OnStack InThreadStatic InGenericStatic InGenericThreadStatic InStructStatic "
    "InHandle InGrid Dependent"
)
ALIVE = {"Lion": 1000, "Key": 1000, "Link": 500, "InDictionary": 300, "Waiting": 25}
ALIVE |= dict.fromkeys(HELD_ONCE.split(), 1)
DEAD = {"Garbage": 77, "Weak": 1}


def counts(types):
    names = (name for name in types if name.startswith("Zoo.") and name[4:].isalpha())
    found = {name[4:]: types[name]["count"] for name in names}
    found.pop("Pair", None)  # the box of a static structure
    return found


@pytest.fixture(scope="module", params=dotnet.RUNTIMES)
def zoo(request, module_spawn, tmp_path_factory):
    child = dotnet.start_ready(module_spawn, "Zoo.cs", **request.param)
    folder, version = tmp_path_factory.mktemp("zoo"), request.param["version"]
    yield {
        "process": child.pid,
        "core": dotnet.dump(child, folder / "core"),
        "createdump": dotnet.createdump(child, folder / "createdump", version=version),
        "runtime": request.param,
    }
    child.kill()
    (folder / "createdump").unlink()


@pytest.mark.parametrize("route", ["process", "core", "createdump"])
def test_counts_are_the_program_s(zoo, route):
    assert counts(heap_types(zoo[route])) == ALIVE | DEAD
    live = heap_types(zoo[route], "--live")
    assert counts(live) == ALIVE
    assert live["Zoo.Lion"]["bytes"] == 56 * 1000


def test_no_route_loses_handles(zoo):
    """The server collector retires heaps, whose handles stay; createdump names no threads."""
    texts = [dotnet.sos(zoo[route], "gchandles -stat") for route in ("core", "createdump")]
    assert texts[0].partition("Handles:")[2] == texts[1].partition("Handles:")[2] != ""


def test_generations_and_runtime(zoo):
    report = hindcast_json("heap", zoo["core"])
    collector = "server" if zoo["runtime"]["server_gc"] else "workstation"
    assert report["runtime"].startswith(f".NET {zoo['runtime']['version']}.")
    assert report["runtime"].endswith(f"{collector} GC") and not report["notes"]
    generations = {entry["name"]: entry for entry in report["generations"]}
    assert generations["large"]["bytes"] == 1234567 + 24
    assert generations["pinned"]["bytes"] > 54321
    assert sum(entry["count"] for entry in generations.values()) == report["count"]
    assert all(0 <= entry["fragmentation"] <= 1 for entry in generations.values())
    garbage = next(entry for entry in report["types"] if entry["name"] == "Zoo.Garbage")
    assert list(garbage["generations"]) == ["gen0"]


def test_retained_sizes_and_holders(zoo):
    report = hindcast_json("heap", zoo["core"], "--retained")
    types = {entry["name"]: entry for entry in report["types"]}
    assert types["Zoo.Link"]["retained"] == 500 * 32 + 24
    names = sum(22 + 2 * len(f"lion é {i}") for i in range(1000))
    assert types["Zoo.Lion"]["retained"] in (80_000 + names, 80_000 + names + 24)
    assert report["holders"][0]["path"] == ["static Zoo.Keeper.Large", "System.Byte[]"]


def test_duplicate_strings(zoo):
    duplicates = hindcast_json("heap", zoo["core"], "--strings")["duplicate_strings"]
    assert duplicates[0] == {"text": "é" * 50, "truncated": False, "count": 40, "wasted": 39 * 122}


def test_a_snapshot_keeps_what_is_alive(zoo, tmp_path):
    path = tmp_path / "zoo.gcdump"
    said = hindcast("snapshot", zoo["process"], "-o", path).stderr
    assert said.index("pauses process") < said.index("wrote")
    assert path.stat().st_mode & 0o777 == 0o600
    saved = heap_types(path, "--retained")
    assert counts(saved) == ALIVE and saved["Zoo.Link"]["retained"] == 500 * 32 + 24
    assert "--force" in hindcast("snapshot", zoo["core"], "-o", path, status=1).stderr
    assert heap_types("-", input=path.read_bytes(), text=False)["Zoo.Lion"]["count"] == 1000


@pytest.mark.parametrize("runtime", dotnet.RUNTIMES)
def test_the_dac_and_eventpipe_agree(spawn, runtime):
    child = dotnet.start_ready(spawn, "Zoo.cs", "nodes", 200_000, **runtime)
    hindcast("heap", child.pid, "--eventpipe")  # the first makes the runtime keep some objects
    theirs = hindcast_json("heap", child.pid, "--eventpipe")
    ours = hindcast_json("heap", child.pid, "--live")
    for report in (theirs, ours):
        assert counts({entry["name"]: entry for entry in report["types"]}) == ALIVE | {
            "Link": 200_500
        }
    assert abs(ours["count"] - theirs["count"]) < 2000  # the session's own objects


def test_eventpipe_takes_over_where_ptrace_is_denied(spawn):
    child = dotnet.start_ready(spawn, "Zoo.cs")
    tracer = "import ctypes, sys; print(ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), 0, 0))"
    holder = spawn("/usr/bin/python3", "-uc", f"{tracer}; input()", child.pid)
    seized = holder.stdout.readline() == "0\n"
    result = hindcast("heap", child.pid, "--type", "Zoo.Lion", status=None)
    holder.kill()  # or the child could not be reaped
    if not seized:
        pytest.skip("ptrace is not permitted here")
    assert "using EventPipe instead" in result.stderr and "1,000" in result.stdout


def test_a_single_file_program(spawn, tmp_path):
    child = spawn(dotnet.single_file("Zoo.cs", tmp_path), env=dotnet.environment())
    read_until(child, "ready")
    assert counts(heap_types(child.pid)) == ALIVE


def test_a_process_in_a_container(spawn):
    launcher = require_launcher("unshare", "--pid", "--mount-proc", "--fork")
    child = spawn(*launcher, *dotnet.command("Zoo.cs"), env=dotnet.environment())
    read_until(child, "ready")
    for route in ("--live", "--eventpipe"):
        assert counts(heap_types(only_child(child), route)) == ALIVE


def test_the_dac_needs_no_socket(spawn):
    child = dotnet.start_ready(spawn, "Zoo.cs", env={"DOTNET_EnableDiagnostics": 0})
    assert counts(heap_types(child.pid, "--live")) == ALIVE


@pytest.mark.parametrize("runtime", dotnet.RUNTIMES)
def test_a_process_that_allocates_and_collects(spawn, runtime):
    child = dotnet.start_ready(spawn, "Zoo.cs", "churn", **runtime)
    for _ in range(5):
        found = counts(heap_types(child.pid, "--live"))
        assert found.pop("Churn", 0) < 50
        assert found == ALIVE | {"OnRunningStack": 1}


def test_diff_tells_what_grew_from_what_stayed(spawn, tmp_path):
    child = observed.start(spawn)
    paths = [tmp_path / f"{name}.gcdump" for name in ("before", "after", "idle")]
    for path, orders in zip(paths, [["keep 10"], ["keep 5000", "open 40", "scrap 99"], ["drop 0"]]):
        observed.tell(child, *orders)
        hindcast("snapshot", child.pid, "-o", path)
    rows = {row["name"]: row for row in hindcast_json("heap", "diff", *paths)["types"]}
    kept, files = rows["Observed.Kept"], rows["Microsoft.Win32.SafeHandles.SafeFileHandle"]
    assert (kept["count_growth"], kept["count_stayed"], kept["bytes_stayed"]) == (
        5000,
        5000,
        160000,
    )
    assert (files["count_growth"], files["count_stayed"]) == (40, 0)
    assert "Observed.Scrap" not in rows
    text = hindcast("heap", "diff", *paths[:2]).stdout.splitlines()
    assert "+5,000" in text[3] and text[3].endswith("Observed.Kept")


def test_a_snapshot_that_cannot_be_written_leaves_nothing(zoo, tmp_path):
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", HINDCAST, "snapshot", zoo["core"]]
    result = subprocess.run([*limited, "-o", tmp_path / "a"], capture_output=True, text=True)
    assert result.returncode == 1 and "too large" in result.stderr
    assert not os.listdir(tmp_path)
