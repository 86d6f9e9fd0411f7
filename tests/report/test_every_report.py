"""Each analysis on real evidence: its JSON fits its schema, and its page says and draws it."""

import json
import platform
import subprocess
from dataclasses import dataclass

import jsonschema
import pytest
from support import compile_program, dotnet, guest, hindcast, hindcast_json, kernel_dumps, locks
from support import HINDCAST, counter_logs, observed, read_until, require
from support.listings import each_sample, read, sample
from support.record import record
from support.reports import SCHEMAS, Page, assert_conforms, load_schema
from support.stuck import start_stuck


@dataclass
class Case:
    schema: str
    verdict: str  # a part of the heading
    drawn: dict  # for each selector, a part of what the browser shows there
    slow: bool = False


CASES = {
    "cycle": Case("why", "Deadlock", {"#waits .node.alarm": "stuck.c", ".flame": "pool_worker"}),
    "convoy": Case("threads", "Convoy", {"#waits .node": " threads"}),
    "crash": Case("why", "Crash", {"#timeline .step": "1", "#timeline svg": "SIGSEGV"}),
    "info": Case("info", "A recording of", {"#modules": "libc.so"}),
    "query": Case("query", "Result of a query", {"#result td": "libc.so"}),
    "native_leak": Case("leak", "Inconclusive", {"#memory figure": "first sample"}),
    "unreleased": Case("leak-trace", "Native leak", {"#unreleased .flame": "parse"}),
    "heap": Case("heap", " objects", {"#types": "System.String", ".path": "System."}),
    "snapshot": Case("why", "No problem", {"#types": "System.String"}, True),
    "counters": Case("why", "Managed leak", {"#memory .alarm": "grow"}, True),
    "diff": Case("heap-diff", "The heap grew", {"#types": "Order"}),
    "leak": Case("leak", "Managed leak", {"#memory .alarm": "grow", ".path": "Orders"}, True),
    "gctrace": Case("gctrace", "paused it", {"#memory": "Pauses", ".flame": "Scrap"}, True),
    "tasks": Case("tasks", "", {"#tasks": "kthreadd", ".flame": "schedule"}, True),
    "locks": Case("locks", "hot_mutex", {"#waiters": "hot_mutex", "#holders": "hold_long"}, True),
}


class Evidence:
    """A method for each case gives the command's words, or writes the page itself."""

    def __init__(self, spawn, folder):
        self.spawn, self.folder, self.pages = spawn, folder, {}

    def page(self, name):
        path = self.folder / f"{name}.html"
        if name not in self.pages:
            if words := getattr(self, name)():
                hindcast(*words, "--html", "-o", path)
            self.pages[name] = Page(path)
        return self.pages[name]

    def trace(self, source="time/crashes.c", argument="race"):
        if platform.machine() != "x86_64":
            pytest.skip("recording needs an x86-64 machine")
        trace = self.folder / f"{argument}.hct"
        if not trace.exists():
            record(trace, compile_program(source), argument, status=None, whole=False)
        return trace

    def snapshots(self):
        paths = [self.folder / "before.gcdump", self.folder / "after.gcdump"]
        if not paths[0].exists():
            child = dotnet.start_ready(self.spawn, "Leaks.cs", "static")
            for path in paths:
                hindcast("snapshot", child.pid, "-o", path)
            child.kill()
        return paths

    def cycle(self):
        return "why", start_stuck(self.spawn, "cycle3")[0].pid

    def convoy(self):
        return "threads", start_stuck(self.spawn, "convoy")[0].pid

    def crash(self):
        return "why", self.trace()

    def info(self):
        return "info", self.trace()

    def query(self):
        return "query", self.trace(), "@$curprocess.Modules"

    def native_leak(self):
        child = self.spawn(compile_program("grows.c"), "sockets")
        read_until(child, "ready")
        return "leak", child.pid, "--duration", 0.5

    def unreleased(self):
        return "leak", self.trace("query/leaky.c", "mdc")

    def heap(self):
        return "heap", self.snapshots()[1], "--retained", "--strings"

    def snapshot(self):
        return "why", self.snapshots()[1]

    def counters(self):
        return "why", counter_logs.write(self.folder / "log.csv", "perfmon", "managed")

    def diff(self):
        return "heap", "diff", *self.snapshots(), self.snapshots()[1]

    def leak(self):
        return "leak", dotnet.start_ready(self.spawn, "Leaks.cs", "static").pid, "--duration", 12

    def gctrace(self):
        child, saved = observed.start(self.spawn), self.folder / "app.nettrace"
        tracer = observed.watch(self.spawn, "gctrace", child, "-o", saved, stderr=-1)
        assert "tracing" in tracer.stderr.readline()
        observed.tell(child, "scrap 2000000", "collect 2", "large 5000000", "collect 0")
        tracer.terminate()
        tracer.communicate()
        return "gctrace", saved

    def tasks(self):
        return "tasks", kernel_dumps.dumps("6.1").folder / "vmcore.elf"

    def locks(self):
        steps = {"page": "hindcast locks --user --html -- contended mutex 40"}
        page = guest.run_steps(steps, programs=[locks.program("contended.c")])["page"]
        (self.folder / "locks.html").write_text(page.stdout)


@pytest.fixture(scope="module")
def evidence(module_spawn, tmp_path_factory):
    return Evidence(module_spawn, tmp_path_factory.mktemp("pages"))


each_case = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.full] * case.slow) for n, case in CASES.items()]
)


@each_case
def test_the_verdict_needs_no_script_and_the_data_fits_the_schema(evidence, name):
    page = evidence.page(name)
    [heading] = page.texts("h1")
    assert CASES[name].verdict in heading and page.texts("title") == [f"{heading} - Hindcast"]
    assert_conforms(page.report(), CASES[name].schema)
    for finding in page.report().get("findings", []):
        assert finding["summary"] in page.texts("p")


@pytest.mark.parametrize("name", ["crash", "info", "query", "heap", "diff"])
def test_a_page_holds_all_that_json_gives(evidence, name):
    assert evidence.page(name).report() == hindcast_json(*getattr(evidence, name)())


@pytest.mark.full
@each_case
def test_the_schema_describes_every_field(evidence, name):
    assert_conforms(evidence.page(name).report(), CASES[name].schema, closed=True)


@pytest.mark.full
@each_case
def test_a_browser_draws_it(evidence, browser, name):
    browser.open(evidence.page(name).path)
    for selector, text in CASES[name].drawn.items():
        assert text in " ".join(browser.texts(selector)), selector
    browser.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    markup = browser.evaluate("document.querySelector('main').innerHTML")
    assert not [word for word in ("undefined", "NaN", "[object") if word in markup]
    assert browser.complaints() == []


def test_the_timeline_agrees_with_the_origin(evidence):
    report = evidence.page("crash").report()
    timeline = report["timeline"]
    lanes = {lane["id"]: lane for lane in timeline["threads"]}
    assert len(lanes) > 1 and report["origin"]
    for step in report["origin"]:
        runs = [[int(end.split(":")[0], 16) for end in r] for r in lanes[step["thread"]]["runs"]]
        assert any(start <= int(step["position"].split(":")[0], 16) <= end for start, end in runs)
    signal = [event for event in timeline["events"] if event["kind"] == "signal"][-1]
    assert (signal["name"], [signal["thread"]]) == ("SIGSEGV", report["findings"][0]["threads"])


@each_sample
def test_listings_fit_the_schema(name):
    assert_conforms(read(sample(name)), "threads")


def test_the_other_commands_fit_their_schemas(evidence, spawn):
    assert_conforms(hindcast_json("doctor", status=None), "doctor")
    assert_conforms(hindcast_json("counters", spawn("cat").pid, "--count", 1), "counters")
    assert_conforms(hindcast_json("index", evidence.trace()), "index")


def test_ps_fits_its_schema(spawn):
    alone = [require("unshare"), "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("no PID namespace can be made here")
    script = 'sleep 600 | "$@" | { read -r _; "$0" ps --json; }'
    command = ["sh", "-c", script, HINDCAST, *dotnet.command("Observed.cs")]
    report = json.loads(spawn(*alone, *command, env=dotnet.environment()).stdout.readline())
    assert len(report["processes"]) == 1
    assert_conforms(report, "ps", closed=True)


def test_the_schemas_are_valid_and_refuse_a_wrong_report():
    for path in SCHEMAS.iterdir():
        jsonschema.Draft202012Validator.check_schema(load_schema(path.name.split(".")[0]))
    report = read(sample("jstack21_deadlock"))
    report["threads"][0]["frames"][0]["address"] = 4096
    with pytest.raises(jsonschema.ValidationError):
        assert_conforms(report, "why")
