import functools

import pytest

from support import PROGRAMS, require, windows


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Builds a file of tests/programs/windows, once, in a folder of its own."""

    @functools.cache
    def build(source, cpu, name=None, flags=()):
        for tool in windows.TOOLS:
            require(tool)
        folder = tmp_path_factory.mktemp(cpu)
        return windows.build(PROGRAMS / "windows" / source, folder, cpu, name, flags=flags)

    return build
