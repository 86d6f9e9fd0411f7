"""Real .NET runtimes, and the programs of tests/programs/dotnet built for them without NuGet.

    @pytest.mark.parametrize("version", dotnet.VERSIONS)
    def test_something(spawn, version):
        child = dotnet.start(spawn, "Program.cs", "argument", version=version, server_gc=True)
        read_until(child, "ready")
"""

import functools
import hashlib
import json
import os
import re
import shutil
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import CACHE, PROGRAMS, exclusive, hindcast, hindcast_json, read_until

DEFAULT = 10
# For `parametrize`: one version in the default tier, and all of them with --full.
VERSIONS = [*(pytest.param(version, marks=pytest.mark.full) for version in (8, 9)), DEFAULT]
# The same for each collector too, as keyword arguments of `start`.
RUNTIMES = [
    pytest.param(
        {"version": version, "server_gc": server},
        id=f"{version}-{'server' if server else 'workstation'}",
        marks=[pytest.mark.full] if server or version != DEFAULT else [],
    )
    for version in (8, 9, 10)
    for server in (False, True)
]

CORE = "Microsoft.NETCore.App"
ASPNET = "Microsoft.AspNetCore.App"
QUIET = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_NOLOGO": "1",
    "DOTNET_LTTNG": "0",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",  # needs no ICU
}


@dataclass(frozen=True)
class Runtime:
    host: Path  # the `dotnet` program
    core: Path  # the folder of libcoreclr.so, the DAC and createdump
    aspnet: Path
    compiler: Path


def _newest(folder, version):
    releases = [path for path in folder.glob(f"{version}.*") if re.fullmatch(r"[\d.]+", path.name)]
    return max(releases, key=lambda path: [*map(int, path.name.split("."))], default=None)


def _runtime_in(root, version):
    folders = (root / "shared" / CORE, root / "shared" / ASPNET, root / "sdk")
    core, aspnet, sdk = (_newest(folder, version) for folder in folders)
    if core and aspnet and sdk:
        return Runtime(root / "dotnet", core, aspnet, sdk / "Roslyn" / "bincore" / "csc.dll")
    return None


def _installed_roots():
    if root := os.environ.get("DOTNET_ROOT"):
        yield Path(root)
    if host := shutil.which("dotnet"):
        yield Path(host).resolve().parent
    yield from (Path("/usr/share/dotnet"), Path("/usr/lib/dotnet"), Path.home() / ".dotnet")


def _install(prefix, version):
    """Returns why it could not be done, or None."""
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if not installer:
        return "there is no micromamba, mamba or conda to get it with"
    shutil.rmtree(prefix, ignore_errors=True)
    command = [installer, "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    packages = [f"dotnet-sdk={version}", f"dotnet-aspnetcore={version}"]
    result = subprocess.run([*command, *packages], capture_output=True, text=True)
    return f"{installer} failed: {result.stderr[-500:]}" if result.returncode else None


@functools.cache
def _find(version):
    """A Runtime, or why there is none: a failed download is not tried for every test."""
    for root in _installed_roots():
        if found := _runtime_in(root, version):
            return found
    prefix = CACHE / "dotnet" / str(version)
    complete = prefix / "complete"
    with exclusive(prefix):
        if not complete.exists():
            if reason := _install(prefix, version):
                return reason
            complete.touch()
    return _runtime_in(prefix / "lib" / "dotnet", version) or f"{prefix} does not hold it"


def runtime(version=DEFAULT):
    """An installed .NET with its SDK and ASP.NET Core, else conda-forge's, else a skip."""
    found = _find(version)
    if isinstance(found, str):
        pytest.skip(f"the .NET {version} SDK is not installed, and {found}")
    return found


def _references(folders):
    for folder in folders:
        for library in sorted(folder.glob("*.dll")):
            if not library.name.endswith(".Native.dll"):
                yield f"-r:{library}"


def compile_program(source, version=DEFAULT):
    """Builds a file of tests/programs/dotnet, once for each content and runtime, and returns the
    assembly. A source that mentions Microsoft.AspNetCore gets that framework too."""
    source = PROGRAMS / "dotnet" / source
    found = runtime(version)
    content = source.read_bytes()
    frameworks = {CORE: found.core}
    if b"Microsoft.AspNetCore" in content:
        frameworks[ASPNET] = found.aspnet
    key = hashlib.sha256(content + repr(found).encode()).hexdigest()[:12]
    assembly = CACHE / "dotnet" / "programs" / key / f"{source.stem}.dll"
    configuration = assembly.with_suffix(".runtimeconfig.json")  # written last
    with exclusive(assembly):
        if not configuration.exists():
            flags = ["-nologo", "-noconfig", "-nostdlib", "-optimize", "-unsafe", "-debug:portable"]
            command = [found.host, found.compiler, *flags, *_references(frameworks.values())]
            result = subprocess.run(
                [*command, f"-out:{assembly}", source],
                env=environment(DOTNET_EnableDiagnostics="0", DOTNET_TieredPGO="0"),
                capture_output=True,
                text=True,
            )
            assert result.returncode == 0, result.stdout + result.stderr
            needs = [{"name": name, "version": path.name} for name, path in frameworks.items()]
            configuration.write_text(json.dumps({"runtimeOptions": {"frameworks": needs}}))
    return assembly


def environment(server_gc=False, **variables):
    return {**os.environ, **QUIET, "DOTNET_gcServer": str(int(server_gc)), **variables}


def command(source, *args, version=DEFAULT):
    """The words that run a program; give it `environment()`."""
    return [str(word) for word in (runtime(version).host, compile_program(source, version), *args)]


def start(spawn, source, *args, version=DEFAULT, server_gc=False, env=None, **options):
    """Starts a program with the `spawn` fixture. `env` adds to the environment."""
    variables = environment(server_gc, **{name: str(value) for name, value in (env or {}).items()})
    return spawn(*command(source, *args, version=version), env=variables, **options)


def start_ready(spawn, source, *args, **options):
    child = start(spawn, source, *args, **options)
    read_until(child, "ready")
    return child


def dump(child, path):
    hindcast("dump", child.pid, "-o", path, "--force")
    return path


def createdump(child, path, kind="--withheap", version=DEFAULT):
    """A core from the runtime's own tool."""
    tool = runtime(version).core / "createdump"
    subprocess.run([tool, kind, "-f", path, str(child.pid)], check=True, capture_output=True)
    return path


def heap_types(target, *flags, **options):
    types = hindcast_json("heap", target, *flags, **options)["types"]
    return {entry["name"]: entry for entry in types}


def sos(target, *commands, **options):
    """What the prompt prints for them."""
    words = [word for command in commands for word in ("-c", command)]
    return hindcast("debug", target, *words, **options).stdout


def address_of(target, name):
    """Of the first object whose type has exactly that name."""
    rows = [line.split() for line in sos(target, f"dumpheap -stat -type {name}").splitlines()]
    table = next(row[0] for row in rows if row[3:] == [name])
    return sos(target, f"dumpheap -short -mt {table}").split()[0]


def single_file(source, folder):
    """A program published as a single file, which has the runtime built in."""
    found, assembly = runtime(), compile_program(source)
    hosts = sorted(found.host.parent.glob(f"packs/*/{DEFAULT}.*/runtimes/*/native/singlefilehost"))
    if not hosts:
        pytest.skip("this SDK has no single-file host")
    options = {"includedFrameworks": [{"name": CORE, "version": found.core.name}]}
    configuration = folder / f"{assembly.stem}.runtimeconfig.json"
    configuration.write_text(json.dumps({"runtimeOptions": options}))
    libraries = [assembly, *found.core.glob("*.dll")]
    target = {"app/1": {"runtime": {library.name: {} for library in libraries}}}
    project = {"app/1": {"type": "project", "serviceable": False, "sha512": ""}}
    needs = {"runtimeTarget": {"name": "any"}, "targets": {"any": target}, "libraries": project}
    (folder / f"{assembly.stem}.deps.json").write_text(json.dumps(needs))
    blank = hashlib.sha256(b"foobar").hexdigest().encode()  # where the SDK puts the name
    name = assembly.name.encode().ljust(len(blank), b"\0")
    data, entries = bytearray(hosts[-1].read_bytes().replace(blank, name)), b""
    marker = data.index(bytes.fromhex("8b1202b96a612038"))  # after the address of the header
    for library in libraries:
        data += bytes(-len(data) % 4096)
        entries += struct.pack("<3QBB", len(data), library.stat().st_size, 0, 1, len(library.name))
        entries += library.name.encode()
        data += library.read_bytes()
    struct.pack_into("<Q", data, marker - 8, len(data))
    data += struct.pack("<3I2p40x", 6, 0, len(libraries), b"x") + entries
    host = folder / assembly.stem
    host.write_bytes(data)
    host.chmod(0o700)
    return host
