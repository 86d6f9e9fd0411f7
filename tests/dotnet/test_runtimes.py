"""The other tests run on the runtime and the collector that they ask for."""

import pytest
from support import dotnet, read_until


@pytest.mark.parametrize("version", dotnet.VERSIONS)
def test_version_and_collector(spawn, version):
    child = dotnet.start(spawn, "Observed.cs", version=version)
    _, release, mode = read_until(child, "ready")[-1].split()
    assert (release.split(".")[0], mode) == (str(version), "server=False")
