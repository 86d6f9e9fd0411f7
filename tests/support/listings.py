"""Reads stack listings with the product. The samples are composed, and model-labelled."""

import pytest

from support import ROOT, hindcast_json

SAMPLES = ROOT / "tests" / "listings" / "samples"
each_sample = pytest.mark.parametrize("name", sorted(path.stem for path in SAMPLES.glob("*.txt")))


def sample(name):
    return (SAMPLES / f"{name}.txt").read_text()


def read(listing):
    data = listing if isinstance(listing, bytes) else listing.encode()
    return hindcast_json("threads", "-", input=data, text=False)


def functions(thread):
    return [frame["function"] for frame in thread["frames"]]


def edges(report):
    """For each waiting thread's id: the kind of wait and the owner's id."""
    return {
        thread["id"]: (thread["waits_for"]["kind"], thread["waits_for"]["owner"])
        for thread in report["threads"]
        if thread["waits_for"]
    }
