"""The samples of format version 1, in tests/compat/v1."""

import shutil

from support import ROOT

SAMPLES = ROOT / "tests" / "compat" / "v1"
SNAPSHOT = SAMPLES / "ledger.gcdump"


def trace(name, folder):
    """A copy, since opening a trace may finish it, or write an index beside it."""
    if name == "unfinished":
        shutil.unpack_archive(SAMPLES / "unfinished.tar.xz", folder)
    else:
        shutil.copy(SAMPLES / f"{name}.hct", folder)
    return folder / f"{name}.hct"
