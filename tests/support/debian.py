"""Debian packages of any architecture, unpacked into the cache.

They come through the sources that apt is configured with. A private apt state keeps the
system's own untouched, so nothing here needs root.
"""

import getpass
import gzip
import lzma
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import CACHE, exclusive, require

HOME = CACHE / "debian"


def _apt(arch, tool, *words, cwd=None):
    state = HOME / arch / "apt"
    options = {
        "APT::Architecture": arch,
        "APT::Architectures::": arch,
        "APT::Sandbox::User": getpass.getuser(),
        "Acquire::Languages": "none",
        "Dir::State::Lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::Cache": state / "cache",
    }
    command = [require(tool), *(f"-o{key}={value}" for key, value in options.items()), *words]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def _update(arch, again=False):
    state = HOME / arch / "apt"
    with exclusive(state):
        if again or not (state / "updated").exists():
            (state / "lists" / "partial").mkdir(parents=True, exist_ok=True)
            (state / "cache" / "archives" / "partial").mkdir(parents=True, exist_ok=True)
            (state / "status").touch()
            # One source that fails, or lacks the architecture, need not stop the others.
            _apt(arch, "apt-get", "-qq", "update")
            if any((state / "lists").glob("*_Packages*")):
                (state / "updated").touch()


def _fetch(arch, choose, folder, members):
    """Unpacks the package that `choose` names. Old lists name files that are gone: retry once."""
    problem = "apt's sources do not offer it"
    for again in (False, True):
        _update(arch, again)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            if not (name := choose()):
                continue
            result = _apt(arch, "apt-get", "-qq", "download", name, cwd=work)
            if result.returncode:
                problem = result.stderr.strip()
                continue
            (archive,) = Path(work).glob("*.deb")
            root = Path(work) / "root"
            root.mkdir()
            unpack = [require("dpkg-deb"), "--fsys-tarfile", archive]
            with subprocess.Popen(unpack, stdout=subprocess.PIPE) as tar:
                extract = ["tar", "-x", "-C", root, "--wildcards", *members]
                subprocess.run(extract, stdin=tar.stdout, check=True)
            root.rename(folder)
            return
    pytest.skip(f"cannot fetch {folder.name} for {arch}: {problem}")


def _cached(key, arch, choose, members=()):
    folder = HOME / arch / key
    with exclusive(folder):
        if not folder.exists():
            _fetch(arch, choose, folder, members)
    return folder


def package(name, arch, members=()):
    """The folder that holds the package's files, or those that match the `members` patterns."""
    return _cached(name, arch, lambda: name, members)


def busybox(arch):
    """A statically linked busybox."""
    root = package("busybox-static", arch)
    return next(path for path in (root / "bin/busybox", root / "usr/bin/busybox") if path.exists())


@dataclass
class Kernel:
    arch: str
    release: str
    root: Path

    @property
    def image(self):
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def config(self):
        return self.root / "boot" / f"config-{self.release}"

    def copy_module(self, name, destination):
        """Writes NAME.ko, unpacked, to `destination`. False if there is no such module."""
        for path in self.root.rglob(f"{name}.ko*"):
            opener = {".xz": lzma.open, ".gz": gzip.open}.get(path.suffix, open)
            with opener(path, "rb") as source, open(destination, "wb") as copy:
                shutil.copyfileobj(source, copy)
            return True
        return False

    def vmlinux(self):
        """The kernel with its debug information: a download of some hundred megabytes."""
        member = f"usr/lib/debug/boot/vmlinux-{self.release}"
        return package(f"linux-image-{self.release}-dbg", self.arch, [f"./{member}"]) / member


def kernel(series, arch, flavour="cloud"):
    """The newest kernel of a series ("6.1", "6.12") when first asked for; then the cached one.

    `flavour` is "cloud", "rt" or "" for the standard one; "16k" has pages of that size.
    """
    suffix = {"": arch, "16k": f"{arch}-16k"}.get(flavour, f"{flavour}-{arch}")
    pattern = re.compile(rf"linux-image-{re.escape(series)}\.[\d.]+(-\d+|\+\w+(\+\d+)?)-{suffix}")

    def newest():
        names = _apt(arch, "apt-cache", "pkgnames", f"linux-image-{series}.").stdout.split()
        return max(
            filter(pattern.fullmatch, names),
            key=lambda name: [int(number) for number in re.findall(r"\d+", name)],
            default=None,
        )

    root = _cached(f"linux-{series}-{suffix}", arch, newest)
    (image,) = (root / "boot").glob("vmlinuz-*")
    return Kernel(arch, image.name.removeprefix("vmlinuz-"), root)
