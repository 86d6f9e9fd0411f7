"""Users' rule files, and the built-in rules on the sample listings."""

import csv
import re

import pytest
from support import ROOT, hindcast, hindcast_json

SAMPLES = ROOT.parent / "shared" / "samples" / "listings"

LISTING = """\
Thread 2 (Thread 0x7f52cbfff6c0 (LWP 12) "shop"):
#0  0x00007f52d48b8a2f in pthread_cond_wait () from /lib64/libc.so.6
#1  0x0000000000401230 in JobQueue<Order>::pop() ()
#2  0x0000000000401340 in worker_loop ()
#3  0x00007f52d4a0f300 in start_thread () from /lib64/libc.so.6

Thread 1 (Thread 0x7f52cb7fe6c0 (LWP 11) "shop"):
#0  0x00007f52d48b8a2f in pthread_cond_wait () from /lib64/libc.so.6
#1  0x0000000000401450 in charge_card ()
#2  0x0000000000401360 in worker_loop ()
#3  0x00007f52d4a0f300 in start_thread () from /lib64/libc.so.6
"""


def roles(*options):
    report = hindcast_json("threads", "-", *options, input=LISTING)
    return {thread["id"]: thread["role"] for thread in report["threads"]}


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_the_manuals_rule_folds_an_own_pool(tmp_path, encoding, newline):
    example = re.search(r"```\n(hindcast-rules.*?)```", (ROOT / "docs/rules.md").read_text(), re.S)
    path = tmp_path / "shop.rules"
    path.write_text(example[1], encoding=encoding, newline=newline)
    assert roles() == {11: None, 12: None}
    assert roles("--rules", path) == {11: None, 12: "order worker"}


def test_a_mistake_gets_its_line_and_a_remedy(tmp_path):
    path = tmp_path / "shop.rules"
    path.write_text("hindcast-rules 1\nidle worker\n    throug pop\n")
    result = hindcast("threads", "-", "--rules", path, input=LISTING, status=None)
    assert result.returncode != 0
    assert "shop.rules:3" in result.stderr and "did you mean `through`" in result.stderr


def table(name):
    with open(SAMPLES / name) as rows:
        return list(csv.DictReader(rows, delimiter="\t"))


def spellings(thread):
    """The labels go by name, by id in the listing's own base, or by position."""
    names = {thread["name"], thread.get("label")}
    if thread["id"] is not None:
        names |= {format(thread["id"], base) for base in "dxX"}
    return {str(name).lstrip("#") for name in names}


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample listings are absent")
def test_samples_agree_with_their_labels():
    for sample in table("expected.tsv"):
        report = hindcast_json("threads", SAMPLES / sample["file"], status=None)
        assert len(report["threads"]) == int(sample["threads"]), sample
        for label in table("threads.tsv"):
            if label["file"] == sample["file"]:
                (thread,) = [t for t in report["threads"] if label["thread"] in spellings(t)]
                assert (thread["class"] == "idle") == (label["class"] == "idle"), label
        kinds = {finding["kind"] for finding in report["findings"]}
        assert ("deadlock" in kinds) == (sample["deadlock"] == "yes"), sample
        text = hindcast("threads", SAMPLES / sample["file"], status=None).stdout
        assert sample["must_show"] in text, sample
