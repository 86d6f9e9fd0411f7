"""Runs shell scripts as root in Debian's stock x86-64 kernel under QEMU.

The guest has busybox, `hindcast` and no network. It is the only place where tests hook lock
functions or trace a whole system. A boot takes seconds, so give one boot many steps.
"""

import json
import platform
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import HINDCAST, debian, require

KERNELS = ["6.1", "6.12"]
MARK = "@@guest@@"
# Results go to the second serial port, so that kernel messages cannot mix with them.
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin HOME=/tmp
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
exec 9<>/dev/ttyS1
stty raw -echo 115200 <&9
cd /tmp
for step in /steps/*; do
    echo "starting $step" >/dev/console
    sh "$step" </dev/null >/out 2>/err 9>&-
    {{ printf '%s' "$?{MARK}"; cat /out; printf {MARK}; cat /err; printf {MARK}; }} >&9
    rm /out /err
done
stty raw <&9 # waits until all is sent
reboot -f
"""
KERNEL_TROUBLE = re.compile(r"BUG: (?!soft lockup)|Oops|Kernel panic|WARNING: CPU|hard LOCKUP")


@dataclass
class Step:
    status: int
    stdout: str
    stderr: str

    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


def _libraries(program):
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return re.findall(r"(/\S+) \(0x", listing)


def write_archive(path, files):
    """The kernel's "newc" cpio format."""
    folders = {str(folder) for name in files for folder in Path(name).parents} - {"/"}
    folders |= {"/proc", "/sys", "/dev", "/tmp"}
    entries = [(folder, 0o40777, b"") for folder in sorted(folders)]
    for name, content in files.items():
        data = content.read_bytes() if isinstance(content, Path) else content.encode()
        entries.append((name, 0o100755, data))
    with open(path, "wb") as archive:
        for inode, (name, mode, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")], 1):
            encoded = name.lstrip("/").encode() + b"\0"
            fields = [inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(encoded), 0]
            for part in (b"070701" + b"".join(b"%08x" % n for n in fields) + encoded, data):
                archive.write(part + bytes(-len(part) % 4))


def _text(path):
    return path.read_bytes().decode(errors="replace") if path.exists() else ""


def run_steps(
    steps, kernel="6.1", programs=(), files=None, timeout=500, cpus=2, arguments="", model="qemu64"
):
    """Boots once, runs each {name: script} in order in /tmp, and returns {name: Step}.

    `programs` go to /bin with their libraries; `files` maps guest paths to a text or a Path;
    `arguments` are for the kernel, and `model` is the processor's. Fails if the guest hangs or its
    kernel reports a bug.
    """
    if platform.machine() != "x86_64":
        pytest.skip("the guest runs the host's x86-64 binaries")
    qemu = require("qemu-system-x86_64")
    content = {"/init": INIT, "/bin/busybox": debian.busybox("amd64"), **(files or {})}
    for program in map(Path, [HINDCAST, *programs]):
        content[f"/bin/{program.name}"] = program
        content |= {library: Path(library) for library in _libraries(program)}
    content |= {f"/steps/{number:03}": script for number, script in enumerate(steps.values())}
    with tempfile.TemporaryDirectory() as folder:
        initrd, console, results = (Path(folder) / name for name in ("initrd", "console", "out"))
        write_archive(initrd, content)
        # With a thread for each CPU, QEMU 7.2 hangs while the kernel patches its own code.
        command = [qemu, "-accel", "tcg,thread=single", "-smp", str(cpus), "-m", "1024"]
        command += ["-cpu", model]
        command += ["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]
        command += ["-serial", f"file:{console}", "-serial", f"file:{results}"]
        command += ["-kernel", debian.kernel(kernel, "amd64").image, "-initrd", initrd, "-append"]
        command += [f"console=ttyS0 loglevel=5 panic=-1 mitigations=off no_timer_check {arguments}"]
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout, check=True)
        except subprocess.TimeoutExpired:
            pytest.fail(f"the guest hung:\n{_text(console)[-4000:]}\n{_text(results)[-4000:]}")
        log, parts = _text(console), _text(results).split(MARK)
    trouble = KERNEL_TROUBLE.search(log)
    assert not trouble, f"the guest's kernel complained:\n{log[trouble.start():][:6000]}"
    assert len(parts) == 3 * len(steps) + 1, f"the guest ended early:\n{log[-4000:]}"
    return {
        name: Step(int(parts[3 * number]), *parts[3 * number + 1 :][:2])
        for number, name in enumerate(steps)
    }


def run(script, **options):
    """One script's Step. The options are those of `run_steps`."""
    return run_steps({"script": script}, **options)["script"]
