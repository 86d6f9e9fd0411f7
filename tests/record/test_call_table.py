"""Every system call in the kernel's headers has a rule, or is known to end a recording."""

import re
import subprocess

from support import ROOT, require
from support.record import needs_recorder

pytestmark = needs_recorder

# The calls on asynchronous queues cannot be reached, because making a queue is refused.
END_THE_RECORDING = set(
    """bpf modify_ldt io_destroy io_getevents io_pgetevents io_submit io_cancel
    io_uring_enter io_uring_register""".split()
)
LAST_WITH_A_RULE = 450  # later ones have a rule or are answered with ENOSYS


def test_no_call_is_forgotten():
    command = [require("cc"), "-dM", "-E", "-include", "asm/unistd.h", "-xc", "/dev/null"]
    calls = re.findall(r"__NR_(\w+) (\d+)", subprocess.check_output(command, text=True))
    names = {name for name, number in calls if int(number) <= LAST_WITH_A_RULE}
    source = "".join(path.read_text() for path in (ROOT / "src/runtime/record").glob("call*.c"))
    handled = re.findall(
        r"(?:\b(?:CALL|PLAIN|SLOW|ABSENT)\(|\[SYS_|case SYS_|== SYS_)(\w+)", source
    )
    assert len(names) > 300 and names - set(handled) - {"uretprobe", "uprobe"} == END_THE_RECORDING
