"""Replays each fuzz target's inputs under ASan and UBSan, with copies damaged in fixed ways."""

import os
import platform
import subprocess

import pytest
from support import BUILD

from . import corpus

SANITIZER = f"max_allocation_size_mb={corpus.LARGEST_ALLOCATION_MB}:malloc_context_size=5"


def replay(name, mutations, folder, inputs=None):
    if name in ("trace", "gdb") and platform.machine() != "x86_64":
        pytest.skip("recordings need an x86-64 host")
    result = subprocess.run(
        [BUILD / "sanitize" / "fuzz", name, str(mutations), *(inputs or corpus.inputs(name))],
        cwd=folder,
        env={**os.environ, "ASAN_OPTIONS": SANITIZER, "HINDCAST_FUZZ_SHOW": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, f"on {folder}/last-input:\n{result.stderr[-8000:]}"
    return result.stderr


@pytest.mark.parametrize("mutations", [20, pytest.param(300, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", corpus.TARGETS)
def test_no_input_does_harm(name, mutations, tmp_path):
    replay(name, mutations, tmp_path)


@pytest.mark.parametrize(
    "seed, deepest",
    [
        ("core/seed-variables", "sized = {0, 1, 4, 9}"),
        ("d/seed-actions", "Distribution"),
        ("gcdump/seed-graph", "static Shop.Cache.All"),
        ("kernel/seed-kdump", "vmlinux!ret_from_fork"),
        ("kernel/seed-x64", "vmlinux!ret_from_fork"),
        ("minidump/seed-breakpad", "ledger.cc:40"),
        ("minidump/seed-x86", "shapes.c:36"),
        ("nettrace/seed-plain", "stack (Shop.Cart.Add)"),
        ("pdb/seed-inlines", "bank::transfer"),
        ("portable/seed-lines", "/src/A.cs:300 /src/A.cs:300 /src/A.cs:297 src/B.cs:299"),
        ("prompt/seed-7", "14515200"),
        ("tables/seed-series", "Shop.Order"),
        ("trace/seed-threads", "index: ready"),
    ],
)
def test_a_seed_is_read_to_its_depth(seed, deepest, tmp_path):
    """One that its parser has come to refuse would pass the other test, and prove nothing."""
    path = corpus.HERE / "inputs" / seed
    assert deepest in replay(path.parent.name, 0, tmp_path, [path])
