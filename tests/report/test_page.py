"""The page as a file, and in a browser: keys, colours, odd graphs and very many threads."""

import os
import subprocess

import pytest
from support import HINDCAST, hindcast, wait_until
from support.listings import each_sample, sample
from support.reports import java_listing

DEADLOCK = sample("jstack21_deadlock")


def crowd(count):
    """Two threads in a deadlock, and the rest behind them with 50 different stacks."""
    pair = [("left", ["app.Bank.pay"], 1, 2), ("right", ["app.Bank.save"], 2, 1)]
    below = [f"app.Server.layer{depth}" for depth in range(25)]
    rest = [(f"worker-{i}", [f"app.Job.kind{i % 50}", *below], 0, 1) for i in range(count - 2)]
    return java_listing(pair + rest)


def test_a_page_is_one_private_file(page_of):
    page = page_of("why", "-", input=DEADLOCK)
    assert page.path.stat().st_mode & 0o777 == 0o600
    assert not [names for _, names, _ in page.elements if {"src", "href"} & set(names)]
    assert hindcast("why", "-", "--html", input=DEADLOCK).stdout == page.path.read_text()


def test_a_failure_writes_no_page(tmp_path):
    assert hindcast("why", tmp_path / "absent", "--html", status=1).stdout == ""
    hindcast("why", tmp_path / "absent", "--html", "-o", tmp_path / "page.html", status=1)
    assert list(tmp_path.iterdir()) == []


def test_wrong_usage():
    assert "not both" in hindcast("why", "-", "--html", "--json", status=2).stderr
    assert "--interval" in hindcast("locks", "--html", "--interval", 1, "true", status=2).stderr


def test_a_page_is_not_poured_into_a_terminal():
    ours, theirs = os.openpty()
    command = [HINDCAST, "why", "-", "--html"]
    result = subprocess.run(command, input=b"", stdout=theirs, stderr=subprocess.PIPE)
    os.close(ours), os.close(theirs)
    assert result.returncode == 1 and b"-o report.html" in result.stderr


def test_threads_share_their_stacks(page_of):
    page = page_of("threads", "-", input=crowd(2000))
    assert page.path.stat().st_size < 2000 * 450
    assert [len(thread["frames"]) for thread in page.report()["threads"]] == [1, 1] + [26] * 1998


@pytest.mark.full
def test_ten_thousand_threads_make_a_small_document(page_of, browser):
    browser.open(page_of("threads", "-", input=crowd(10_000)).path)
    assert browser.texts("[role=status]") == ["10,000 threads in 52 stacks"]
    assert browser.evaluate("document.querySelectorAll('*').length") < 3000
    assert len(browser.texts(".node.alarm")) == 2
    browser.press("/", *"worker-9997")
    assert browser.texts("[role=status]") == ["1 thread in 1 stack"]
    assert browser.complaints() == []


@pytest.mark.full
def test_the_keyboard_reaches_everything(page_of, browser):
    def focused():
        return browser.evaluate("document.activeElement.textContent")

    browser.open(page_of("threads", "-", input=crowd(12)).path)
    browser.press("Tab")
    assert "left" in focused()
    browser.press("Enter")
    assert browser.texts("[role=status]") == ["1 thread in 1 stack"] and "Bank.pay" in focused()
    browser.press("/", *"layer3")
    assert browser.texts("[role=status]") == ["10 threads in 10 stacks"]
    assert set(browser.texts(".flame .match")) == {"app.Server.layer3"}
    for _ in range(30):
        if focused() != "all threads":
            browser.press("Tab")
    browser.press(*["ArrowDown"] * 27, "ArrowRight")
    assert focused().startswith("app.Job.kind")
    boxes = len(browser.texts(".flame button"))
    browser.press("Enter")
    assert len(browser.texts(".flame button")) == boxes - 9
    browser.press("Escape")
    assert (len(browser.texts(".flame button")), focused()) == (boxes, "all threads")


@pytest.mark.full
@pytest.mark.parametrize("closes", [True, False])
def test_a_long_chain_is_drawn_short(page_of, browser, closes):
    wanted = [*range(2, 3001), 1 if closes else 0]
    listing = java_listing([(f"t{i}", ["app.A.f"], i, lock) for i, lock in enumerate(wanted, 1)])
    browser.open(page_of("threads", "-", input=listing).path)
    nodes = browser.texts(".node")
    assert len(nodes) <= 11 and ("2,990 more" if closes else "+2,997 behind") in nodes[-1]
    assert browser.complaints() == []


@pytest.mark.full
def test_light_dark_and_no_scripts(page_of, browser):
    path = page_of("why", "-", input=DEADLOCK).path
    paper = "getComputedStyle(document.body).backgroundColor"
    for scheme, colour in ("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)"):
        browser.open(path, scheme)
        wait_until(lambda: browser.evaluate(paper) == colour, scheme)
    browser.open(path, scripts=False)
    assert browser.texts("h1") == ["Deadlock"] and browser.texts("section") == []


@pytest.mark.full
@each_sample
def test_the_graph_shows_the_cycles_of_each_kind_of_listing(page_of, browser, name):
    page = page_of("why", "-", input=sample(name))
    browser.open(page.path)
    cycles = [f["threads"] for f in page.report()["findings"] if f["kind"] == "deadlock"]
    assert len(browser.texts(".node.alarm")) == sum(map(len, cycles))
    assert "undefined" not in browser.texts("main")[0] and browser.complaints() == []
