"""Recordings of .NET programs: throws as events, SOS at any position, and `why`."""

import re
import subprocess

import pytest
from support import HINDCAST, PROGRAMS, dotnet, hindcast, hindcast_json, read_until
from support.attach import start_recorder
from support.queries import query
from support.record import assert_replays, needs_recorder, record, replay
from support.reports import assert_conforms

pytestmark = [needs_recorder, pytest.mark.full]
ABORTED = 134
THROWS = '@$curprocess.TTD.Events.Select(e => e.Exception).Where(x => x.Type == "Managed")'
SOURCE = (PROGRAMS / "dotnet" / "Throws.cs").read_text().splitlines()
LAST = "Shop.OutOfStock: only 40 left, café"
each_version = pytest.mark.parametrize("version", [8, 9, 10])


def line_of(text):
    [number] = [number for number, line in enumerate(SOURCE, 1) if text in line]
    return number


def place(frames):
    return frames[0]["function"], frames[0]["line"]


RESERVE = ("Shop.Throws.Reserve", line_of("only {count} left"))
DEREFERENCE = ("Shop.Throws.Dereference", line_of("=> nobody.Number"))
WRAP = ("Shop.Throws.Wrap", line_of("no such order"))


def told(throws):
    return [f"{throw['Name']}: {throw['Message']}" for throw in throws]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Gives the run and its throws, and records each kind once."""
    folder, runs = tmp_path_factory.mktemp("throws"), {}

    def get(version, ending="throw", server_gc=False):
        trace = folder / f"{version}-{ending}-{server_gc}.hct"
        if trace not in runs:
            command = dotnet.command("Throws.cs", ending, version=version)
            environment = dotnet.environment(server_gc, TMPDIR=str(folder))
            run = record(trace, *command, env=environment, status=ABORTED, whole=False, timeout=600)
            runs[trace] = run, query(trace, THROWS)
        return runs[trace]

    return get


def session(trace, commands):
    """What each command printed, its error included."""
    script = "".join(f"{command}\n.echo ====\n" for command in commands)
    result = subprocess.run(
        [HINDCAST, "debug", trace],
        input=script,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    return re.split(r"^====\n", result.stdout, flags=re.MULTILINE)[: len(commands)]


def orders(text):
    row = re.search(r"^\w+ +(\d+) +[\d,]+ Shop\.Order$", text, re.MULTILINE)
    assert "Total " in text and "corrupt" not in text, text
    return int(row[1]) if row else 0


def sequence(throw):
    return int(throw["Position"].split(":")[0], 16)


@each_version
def test_the_events_are_the_throws_that_the_runtime_saw(recorded, version):
    run, throws = recorded(version)
    assert told(throws) == [*run.stdout.decode().splitlines(), LAST]


@each_version
def test_sos_follows_a_move_in_either_direction(recorded, version):
    run, throws = recorded(version)
    assert_replays(run)
    visits = [(throws[-1], 40), (throws[0], 10), (throws[4], 20)]
    commands = [
        f"!tt {throw['Position']}; !pe; !clrstack; dumpheap -stat -live -type Shop.Order"
        for throw, _ in visits
    ]
    for text, (throw, count) in zip(session(run.trace, commands), visits, strict=True):
        assert f"Message:          only {count} left" in text and orders(text) == count
        assert re.search(rf"Reserve\(Int32\) \[.*Throws.cs @ {RESERVE[1]}\]", text)
        target = f"{run.trace}@{throw['Position']}"
        assert dotnet.heap_types(target)["Shop.Order"]["count"] == count
    order = dotnet.address_of(target, "Shop.Order")
    assert "static variable: Shop.Throws.Orders" in dotnet.sos(target, f"gcroot {order}")


@each_version
def test_each_throw_has_its_own_stack(recorded, version):
    managed = '.Position.Stack.First(f => f.Module == "Throws.dll").Function'
    places = query(recorded(version)[0].trace, f"{THROWS}.Take(4).Select(x => x{managed})")
    assert places == [
        f"Shop.Throws.{name}" for name in ("Reserve", "Dereference", "Divide", "Cast")
    ]


@each_version
def test_code_has_its_name_before_the_runtime_has_looked_at_it(recorded, version):
    run, throws = recorded(version)
    after = throws[0]["ProgramCounter"]
    entry = f'@$cursession.TTD.Memory({after} - 16, {after}, "e")'
    position = query(run.trace, f"{entry}.First().TimeStart")
    text = dotnet.sos(f"{run.trace}@{position}", "clrstack")
    assert re.search(r"Throws.Reserve\(.*Throws.Round\(.*Throws.Main\(", text, re.DOTALL), text


@pytest.mark.parametrize("version, server_gc", [(8, False), (9, False), (10, False), (10, True)])
def test_any_position_gives_the_truth_or_says_why_not(recorded, version, server_gc):
    """From the start to the first throw, and through the collection between the third and next."""
    run, throws = recorded(version, server_gc=server_gc)
    start, first, third, fourth = 1, *(sequence(throws[i]) for i in (0, 2, 3))
    early = [start + (first - start) * i * i // 400 for i in range(20)]
    around = [third + (fourth - third) * i // 60 for i in range(60)]
    commands = [f"!tt {at:X}:0; dumpheap -stat -type Shop.Order" for at in early + around]
    answers = session(run.trace, [*commands, commands[0], commands[-1]])
    assert "is not loaded at this position" in answers[0] + answers[-2]
    for text in answers[:20]:
        too_early = re.search("(not loaded|starting|cannot read .*) at this position", text)
        assert too_early or orders(text) <= 10
    moving = [text for text in answers[20:80] if "inside a garbage collection" in text]
    assert moving and {orders(text) for text in answers[20:80] if text not in moving} == {10}
    assert orders(answers[-1]) == 10
    refusal = hindcast("heap", f"{run.trace}@start", status=1).stderr
    assert "is not loaded at this position" in refusal


@each_version
@pytest.mark.parametrize(
    "ending, chain, steps",
    [
        ("throw", [("Shop.OutOfStock", RESERVE)], 1),
        ("null", [("System.NullReferenceException", DEREFERENCE)], 1),
        ("wrap", [("Shop.OutOfStock", WRAP), ("System.NullReferenceException", DEREFERENCE)], 2),
        ("async", [("Shop.OutOfStock", RESERVE)], 2),
    ],
)
def test_why_names_an_unhandled_exception(recorded, version, ending, chain, steps):
    run, throws = recorded(version, ending)
    report = hindcast_json("why", run.trace, "--fail-on-finding", status=3)
    assert_conforms(report, "why", closed=True)
    assert [(one["type"], place(one["frames"])) for one in report["crash"]["exceptions"]] == chain
    summary = report["findings"][0]["summary"]
    assert summary.startswith(f"Unhandled {chain[0][0]} (")
    assert all(f"thrown in {name} (Throws.cs:{line})" in summary for _, (name, line) in chain)
    back = [throw["Position"] for throw in reversed(throws[-steps:])]
    assert [step["position"] for step in report["origin"][1:]] == back
    assert place(report["origin"][-1]["frames"]) == chain[-1][1]


def test_an_exception_s_signature_is_its_type_and_place(recorded):
    def signature(*how):
        return hindcast_json("threads", recorded(*how)[0].trace)["findings"][0]["signature"]

    assert signature(8) == signature(10) != signature(10, "null")


@each_version
@pytest.mark.parametrize(
    "ending, words",
    [
        ("throw", "Unhandled Shop.OutOfStock"),
        ("failfast", "Environment.FailFast, called from Shop.Throws.Main"),
        ("overflow", "A stack overflow ended the program"),
        ("abort", "SIGABRT"),
    ],
)
def test_why_tells_the_endings_apart_in_the_runtime_s_own_dump(tmp_path, version, ending, words):
    """The last one aborts while it handles an exception, which is thus not to blame."""
    core = tmp_path / "core"
    dumping = {"DOTNET_DbgEnableMiniDump": "1", "DOTNET_DbgMiniDumpName": str(core)}
    command = dotnet.command("Throws.cs", ending, version=version)
    subprocess.run(command, env=dotnet.environment(**dumping), capture_output=True, cwd=tmp_path)
    if ending == "overflow" and not core.exists():
        pytest.skip("this runtime writes no dump when a second thread overflows its stack")
    report = hindcast_json("why", core)
    assert words in report["findings"][0]["summary"]
    assert ("exceptions" in report["crash"]) == (ending == "throw")


@each_version
@pytest.mark.parametrize("flags", [(), ("--ring",)], ids=["attach", "ring"])
def test_a_running_program(spawn, tmp_path, version, flags):
    trace = tmp_path / "attached.hct"
    child = dotnet.start(spawn, "Throws.cs", "throw", "wait", version=version, cwd=tmp_path)
    read_until(child, "ready")
    recorder = start_recorder(spawn, trace, "--attach", child.pid, *flags)
    output = child.communicate("\n", timeout=600)[0]
    recorder.communicate(timeout=600)
    replayed = replay(trace)
    assert (replayed.status, replayed.stdout.decode()) == (ABORTED, output), replayed.messages
    assert told(query(trace, THROWS)) == [*output.splitlines(), LAST]
    assert place(hindcast_json("why", trace)["origin"][-1]["frames"]) == RESERVE
    waiting = dotnet.sos(f"{trace}@start", "clrstack -all")
    assert "Console.ReadLine()" in waiting and "Shop.Throws.Main(" in waiting
    assert "<unknown>" not in waiting and "walk failed" not in waiting
    assert "Shop.Order" not in dotnet.heap_types(f"{trace}@start")
    assert dotnet.heap_types(trace)["Shop.Order"]["count"] == 40
