"""The manual's links lead somewhere, and the commands and flags that it shows exist."""

import functools
import re

import pytest
from support import ROOT, hindcast

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```.*?^ *```", re.M | re.S)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    """Each as the file and the anchor."""
    text = re.sub(r"``.*?``|`[^`]*`", "code", prose(page))
    for target in re.findall(r"\]\(([^)\s]+)\)", text):
        path, _, anchor = target.partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    assert not [
        (path.name, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_the_readme_leads_to_every_page():
    assert not set(PAGES[1:]) - {path for path, _ in links(PAGES[0])}


@functools.cache
def flags_by_command():
    commands = re.findall(r"^  ([a-z]+)  ", hindcast("--help").stdout, re.M)
    helps = {command: hindcast(command, "--help").stdout for command in commands}
    return {name: set(re.findall(r"(?<![\w-])--?\w[\w-]*", text)) for name, text in helps.items()}


def command_lines(page):
    """The command and its words, without quoted text or a launched program's own."""
    text = page.read_text().replace("\\\n", " ")
    starts = r"(?:^ *|\$ |`|\| |sudo |exec |while )"
    for command, rest in re.findall(starts + r"hindcast ([a-z]+)\b([^`|#;\n]*)", text, re.M):
        yield command, re.sub(r"'[^']*'?|\"[^\"]*\"?", "", rest).split(" -- ")[0].split()


@each_page
def test_commands_and_their_flags_exist(page):
    known = flags_by_command() | {"help": set()}
    for command, words in command_lines(page):
        assert command in known
        for word in words:
            if word.startswith("--") and word != "--":
                assert word.split("=")[0] in known[command], command
            elif re.fullmatch(r"-[a-z]+", word):
                assert {f"-{letter}" for letter in word[1:]} <= known[command], command


# The flags in performance.md are also those of the benchmarks and their peers.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.stem != "performance"], ids=lambda p: p.name
)
def test_flags_named_alone_belong_to_some_command(page):
    others = {"--full", "--fix", "--version", "--perf-basic-prof"}  # of ./dev, and of Node
    named = set(re.findall(r"`(--[a-z][a-z-]*)", prose(page)))
    assert not named - others.union(*flags_by_command().values())


def test_prompt_commands_in_the_table_of_equivalents_exist():
    rows = re.findall(r"^\| (.*) \| (.*) \|$", (ROOT / "docs/equivalents.md").read_text(), re.M)
    cells = [there if here.startswith("[the same]") else here for there, here in rows]
    names = {code.split()[0] for cell in cells for code in re.findall(r"`([^`]*)`", cell)}
    names = {name for name in names if not name.startswith(("hindcast", "TTD.", "~"))}
    assert {"!analyze", "!gcroot", "g-"} <= names
    listing = "Thread 1 (LWP 7):\n#0  0x0000000000401136 in main () at a.c:3\n"
    hindcast("debug", "-", *[f"-chelp {name}" for name in names], input=listing)
