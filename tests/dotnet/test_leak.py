"""The verdict on running .NET programs, each watched for the usual 12 s."""

import pytest
from support import dotnet
from support.leaks import assert_blames, assert_verdict, watch_programs

SEGMENT = "System.Collections.Concurrent.ConcurrentQueueSegment<System.Int64>"
# The type to blame, the pattern, and a field that the root path must show.
MANAGED = {
    "Leaks static": ("Shop.Order", "static-collection", "Shop.Audit.Orders"),
    "Leaks cache": ("Shop.Quote", "unbounded-cache", "Shop.Prices.ByQuery"),
    "Leaks event": ("Shop.Basket", "event-handler", "Shop.Ticker.Changed"),
    "Leaks timer": ("Shop.Poller", "timer", "TimerQueue._longTimers"),
    "Leaks undisposed": ("Shop.Download", "undisposed", "Shop.Leaks.Shutdown"),
    "Leaks async": ("Shop.Call", "async-state", "StateMachine.call"),
    "Leaks singleton": ("Shop.Visit", "singleton", "Shop.Analytics.visits"),
    "Service leaky": ("Catalog.RequestRecord", "singleton", "Catalog.RequestLog.records"),
}
# The verdict, and a code among its reasons.
OTHERS = {
    "Leaks native": ("native-leak", "malloc"),
    "Leaks files": ("handle-leak", "descriptors"),
    "Leaks churn": ("no-leak", "churn"),
    "Leaks waiting": ("no-leak", "waiting-for-gc"),
    "Leaks filling": ("no-leak", None),
    "Leaks full": ("no-leak", "bounded-cache"),
    "Leaks fragments": ("no-leak", "fragmentation"),
    "Service healthy": ("no-leak", None),
    "Office lru": ("no-leak", None),  # loads types and compiles code while it is watched
}
USUAL = [*MANAGED, *OTHERS]

MANAGED |= {
    "Leaks finalizer": ("Shop.Doomed", "finalizer-queue", "finalizer queue"),
    "Variants static": ("Sensor", "static-collection", "Variants.Seen"),
    "Variants linked": ("Message", "static-collection", "Variants.Outbox"),
    "Variants bytes": ("System.Byte[]", "static-collection", "Variants.Blobs"),
    "Variants numbers": ("System.Int64[]", "static-collection", "Variants.Latencies"),
    "Holders tagged": ("Tag", "static-collection", "Holders.Tags"),
    "Holders streams": ("System.IO.MemoryStream", "undisposed", "Holders.Streams"),
    "Holders queued": (f"{SEGMENT}+Slot[]", "static-collection", "Holders.Times"),
    "Holders rare": ("Parcel", "static-collection", "Holders.Parcels"),
    "Holders tasks": ("Parcel", "unbounded-cache", "Holders.Loads"),
    "Holders continued": ("Parcel", "async-state", "Holders.Never"),
    "Holders overrun": ("Parcel", "singleton", "Recent.items"),
    "Variants cache": ("Thumbnail", "unbounded-cache", "ThumbnailCache.Items"),
    "Variants event": ("View", "event-handler", "Variants.Updated"),
    "Variants timer": ("Heartbeat", "timer", None),
    "Variants exports": ("Export", "undisposed", "Variants.Exports"),
    "Variants async": ("Scope", "async-state", None),
    "Variants delay": ("Job", "async-state", "StateMachine.job"),
    "Variants singleton": ("Session", "singleton", "SessionStore.Open"),
    "Office immutable": ("Office.Memo", "static-collection", "Office.Program.Memos"),
    "Office structs": ("Office.Badge", "static-collection", "Office.Program.Punches"),
    "Office grouped": ("Office.Memo", "static-collection", "Office.Program.ByTopic"),
    "Office strings": ("System.String", "static-collection", "Office.Program.Lines"),
    "Office builder": (
        "System.Text.StringBuilder",
        "static-collection",
        "Office.Program.Transcript",
    ),
    "Office scratch": ("Office.Note", "static-collection", "Office.Program.scratch"),
    "Office lazy": ("Office.Report", "unbounded-cache", "Office.Renderer.rendered"),
    "Office notify": ("Office.Panel", "event-handler", "Office.Settings.PropertyChanged"),
    "Office process": ("Office.Note", "event-handler", "AppDomain.ProcessExit"),
    "Office closures": ("Office.Note", "event-handler", "Office.Program.Listeners"),
    "Office lease": ("Office.Lease", "timer", "TimerQueueTimer._state"),
    "Office drafts": ("Office.Draft", "undisposed", "Office.Draft.Open"),
    "Office periodic": ("Office.Reminder", "async-state", None),
    "Office letters": ("Office.Letter", "async-state", "Office.Program.Unanswered"),
    "Office gate": ("Office.Ticket", "async-state", "Office.Program.Gate"),
    "Office context": ("Office.Principal", "async-state", "m_localValues"),
    "Office bag": ("Office.Form", "singleton", "Office.Inbox.received"),
    "Office tenants": ("Office.Ticket", "singleton", "Office.Tenant.Tickets"),
    "Office pins": ("System.Byte[]", "gc-handle", "pinned handle"),
    "Hosted cache": ("Profile", "unbounded-cache", "CacheEntry._value"),
    "Hosted transient": ("UnitOfWork", "undisposed", "_disposables"),
    "Hosted options": ("Client", "event-handler", "_onChange"),
    "Hosted metrics": ("Sample", "singleton", "Metrics.Samples"),
    "Hosted backlog": ("Profile", "singleton", "Worker.backlog"),
    "Hosted frames": ("Frame", "singleton", "Worker.frames"),
    "Hosted bursts": ("Profile", "local-collection", "StateMachine.local"),
}
OTHERS |= {
    "Leaks threads": ("native-leak", "thread-stacks"),
    "Holders blocks": ("native-leak", "malloc"),
    "Holders limit": ("inconclusive", "filling"),
    "Holders ring": ("inconclusive", "filling"),
    "Holders sized": ("inconclusive", "filling"),
    "Holders expiry": ("inconclusive", "filling"),
    "Holders channel": ("inconclusive", "filling"),
    "Office pictures": ("native-leak", "malloc"),
    "Office sockets": ("handle-leak", "descriptors"),
    "Variants undisposed": ("managed-leak", "objects"),
    "Variants slow": ("managed-leak", "objects"),
}
HEALTHY = {
    "Leaks": "disposed,batches",
    "Variants": "channel,inflight,popular,expiring,large",
    "Office": "garbage,window,rebuild,weak,weaklist,pooled,timeouts,finalized,quiet,background,"
    "lazy fixed,notify fixed,lease fixed,drafts fixed,pictures fixed",
    "Holders": "rented,weak",
    "Hosted": "limited,scoped,flushed,ring",
}
for program, names in HEALTHY.items():
    OTHERS |= {f"{program} {name}": ("no-leak", None) for name in names.split(",")}
# On a busy machine these caches may not have levelled off by the end of the window.
FILLED_BY_WORK = ("Office lru", "Hosted limited")
UNUSUAL = [name for name in (*MANAGED, *OTHERS) if name not in USUAL]


@pytest.fixture(scope="module", params=dotnet.RUNTIMES)
def usual(request, module_spawn):
    # Otherwise the size of the processor's cache decides how soon garbage is collected.
    env = {"DOTNET_GCgen0size": "2000000", "DOTNET_GCDynamicAdaptationMode": 0}
    return watch_programs(module_spawn, USUAL, env=env, **request.param)


@pytest.fixture(scope="module")
def unusual(module_spawn):
    return watch_programs(module_spawn, UNUSUAL)


def check(name, report):
    if name in MANAGED:
        assert_blames(report, *MANAGED[name])
    elif name in FILLED_BY_WORK and report["verdict"] == "inconclusive":
        assert report["reason_codes"] in (["uneven-growth"], ["filling"])
    else:
        assert_verdict(report, *OTHERS[name])


@pytest.mark.parametrize("name", USUAL)
def test_usual_workloads(usual, name):
    check(name, usual[name])


def test_the_rate_is_the_program_s(usual):
    report = usual["Leaks static"]
    suspect = report["suspects"][0]
    assert 70 < suspect["count_per_second"] < 130
    assert 4200 < suspect["bytes_growth"] / suspect["count_growth"] < 4400
    assert report["conditions"]["samples"] >= 3 and "no GC" in report["conditions"]["method"]


def test_a_cache_is_named_and_garbage_is_not_called_one(usual):
    for name in ("Leaks filling", "Leaks full"):
        assert "Shop.Quote stays at about" in usual[name]["reason"]
        assert "held by static Shop.Leaks.Recent" in usual[name]["reason"]
    assert "bounded-cache" not in usual["Leaks churn"]["reason_codes"]


@pytest.mark.full
@pytest.mark.parametrize("name", UNUSUAL)
def test_other_styles(unusual, name):
    check(name, unusual[name])


@pytest.mark.full
def test_through_eventpipe(spawn):
    names = [name for name in USUAL if name.startswith("Leaks")]
    for name, report in watch_programs(spawn, names, "--eventpipe").items():
        if name in MANAGED:
            assert_blames(report, *MANAGED[name][:2])
        else:
            assert_verdict(report, OTHERS[name][0])
