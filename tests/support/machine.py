"""A QEMU guest that can be stopped and looked into, running tests/programs/kernel/init.c."""

import hashlib
import json
import platform
import re
import socket
import struct
import subprocess
from dataclasses import dataclass

from support import PROGRAMS, compile_program, debian, guest, require, wait_until

RAM_BASE = {"arm64": 0x40000000, "amd64": 0}


@dataclass(frozen=True)
class Model:
    series: str
    arch: str
    cpu: str
    flavour: str = "cloud"

    @property
    def kernel(self):
        return debian.kernel(self.series, self.arch, self.flavour)

    def key(self, *settings):
        """Names what is cached from this guest, so that a changed guest is booted again."""
        sources = [path.read_bytes() for path in sorted((PROGRAMS / "kernel").iterdir())]
        digest = hashlib.sha256(repr((self, sources, settings)).encode()).hexdigest()
        return f"{self.kernel.release}-{digest[:10]}"


SIGNING_CPU = "max,pauth-impdef=on,sve=off"
MODELS = {
    "6.1": Model("6.1", "arm64", "cortex-a53"),
    "6.12-signed": Model("6.12", "arm64", SIGNING_CPU),
    "6.12-16k": Model("6.12", "arm64", "cortex-a76", "16k"),
    "6.1-x86": Model("6.1", "amd64", "qemu64"),
    "6.12-x86": Model("6.12", "amd64", "max"),
}


def _initrd(model, folder):
    cpu = {"arm64": "aarch64", "amd64": "x86_64"}[model.arch]
    compiler = "cc" if platform.machine() == cpu else f"{cpu}-linux-gnu-gcc"
    flags = ["-static", "-s", "-Wno-unused-result"]
    files = {"/init": compile_program("kernel/init.c", *flags, compiler=compiler)}
    for module in ("qemu_fw_cfg", "tun"):
        if model.kernel.copy_module(module, folder / f"{module}.ko"):
            files[f"/{module}.ko"] = folder / f"{module}.ko"
    guest.write_archive(folder / "initrd", files)
    return folder / "initrd"


class Machine:
    """Boots on entering a `with` block. `ram` is a file that always holds the guest's memory."""

    def __init__(self, model, folder, megabytes=256, cpus=2, options=()):
        self.model, self.folder, self.cpus = model, folder, cpus
        self.ram, self.console, self.commands = folder / "live.raw", folder / "console.log", 0
        arm = model.arch == "arm64"
        memory = f"memory-backend-file,id=ram,share=on,size={megabytes}M,mem-path={self.ram}"
        self.command = [require("qemu-system-aarch64" if arm else "qemu-system-x86_64")]
        self.command += ["-M", f"{'virt' if arm else 'pc'},memory-backend=ram", "-object", memory]
        self.command += ["-accel", "tcg,thread=single", "-cpu", model.cpu, "-smp", str(cpus)]
        self.command += ["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]
        self.command += ["-device", "vmcoreinfo", "-serial", "stdio", *options]
        self.command += ["-kernel", model.kernel.image, "-initrd", _initrd(model, folder)]
        port = "ttyAMA0" if arm else "ttyS0 no_timer_check"
        self.command += ["-append", f"console={port} quiet cryptomgr.notests nosoftlockup"]

    def __enter__(self):
        ours, theirs = socket.socketpair()
        monitor = ["-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "qmp,mode=control"]
        with ours, theirs, open(self.console, "wb") as console:
            self.process = subprocess.Popen(
                self.command + monitor,
                stdin=subprocess.PIPE,
                stdout=console,
                pass_fds=[theirs.fileno()],
            )
            self.monitor = ours.makefile("rw")
        try:
            self.qmp("qmp_capabilities")
            self.wait_for("DONE 0")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.ram.unlink(missing_ok=True)

    def qmp(self, command, **arguments):
        arguments = {name.replace("_", "-"): value for name, value in arguments.items()}
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.monitor)
        self.monitor.flush()
        for reply in map(json.loads, self.monitor):
            assert "error" not in reply, f"{command}: {reply['error']['desc']}"
            if "return" in reply:
                return reply["return"]
        raise AssertionError(f"QEMU ended early:\n{self.output()[-2000:]}")

    def output(self):
        return self.console.read_text(errors="replace")

    def wait_for(self, text):
        def seen():
            assert self.process.poll() is None, f"QEMU ended early:\n{self.output()[-2000:]}"
            return text in self.output()

        wait_until(seen, f"the guest to print {text!r}", timeout=900)

    def tell(self, line, until=None):
        """Gives init a command, and returns what the console showed until it was done."""
        before = len(self.output())
        self.commands += 1
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()
        self.wait_for(until or f"DONE {self.commands}\n")
        return self.output()[before:]

    def _monitor(self, line, cpu):
        return self.qmp("human-monitor-command", command_line=line, cpu_index=cpu)

    def registers(self, cpu):
        """Those of a stopped CPU, with `pc`, and whether it is `in_kernel`."""
        pairs = re.findall(r"\b(\w+) ?=([0-9a-f]+)\b", self._monitor("info registers", cpu))
        found = {name.lower(): int(value, 16) for name, value in pairs}
        pc = found.get("pc", found.get("rip"))
        return {**found, "pc": pc, "in_kernel": bool(pc >> 63)}

    def live_records(self, cpu):
        """The return addresses in a stopped ARM64 CPU's frame records, innermost first, read
        through QEMU's own address translation. None unless they lead to the final record."""
        record, found = self.registers(cpu)["x29"], []
        while record >> 63 and len(found) < 200:
            words = re.findall(r"0x(\w{16})", self._monitor(f"x/2gx {record:#x}", cpu))
            if len(words) != 2:
                return None
            record, returns_to = (int(word, 16) for word in words)
            if not record and not returns_to:
                return found
            found.append(returns_to | 0xFFFF << 48)  # without its signature
        return None

    def dump(self, path, form="elf"):
        self.qmp("dump-guest-memory", paging=False, protocol=f"file:{path}", format=form)
        path.chmod(0o644)


def unflatten(flat, plain):
    """QEMU writes kdump as a stream of (offset, size, bytes); this lays it out as a file."""
    with open(flat, "rb") as source, open(plain, "wb") as out:
        source.seek(4096)
        while (record := struct.unpack(">qq", source.read(16)))[0] >= 0:
            out.seek(record[0])
            out.write(source.read(record[1]))
