"""The remote protocol without gdb: framing, malformed packets, and wrong use of the command."""

import re

import pytest

from support import compile_program, hindcast, hindcast_json
from support.record import needs_recorder, record

pytestmark = needs_recorder


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    program = compile_program("replay/gdb_tour.c", "-O0")
    return record(tmp_path_factory.mktemp("gdb") / "run.hct", program).trace


def framed(body):
    body = body.encode()
    return b"$%s#%02x" % (body, sum(body) % 256)


def exchange(trace, data):
    return hindcast("gdbserver", trace, input=data, text=False).stdout


def answers(trace, *packets):
    # The last packet keeps the end of the input from cutting a run short.
    output = exchange(trace, b"".join(map(framed, [*packets, "vMustReplyEmpty"])))
    replies = re.findall(rb"\$([^#]*)#(..)", output)
    assert all(sum(body) % 256 == int(checksum, 16) for body, checksum in replies)
    assert len(replies) == len(packets) + 1
    return [body.decode("latin-1") for body, _ in replies[:-1]]


def test_framing(trace):
    good, reply = framed("qAttached"), framed("1")
    assert exchange(trace, b"noise+$qAttached#00" + good + b"-") == b"-+" + reply * 2
    assert exchange(trace, b"$cut short" + good + b"$g#zz$never ends") == b"+" + reply + b"-"
    assert exchange(trace, framed("m" * 500_000) + good) == b"+$#00+" + reply
    assert exchange(trace, framed("QStartNoAckMode") + good + b"-") == b"+$OK#9a" + reply


def test_malformed_packets_get_errors(trace):
    huge = "f" * 16
    packets = f"""C Sz C0b;1234 H Hx1 Hg Hgp Hgp1.{huge} T T7fffffff
        Z Z0 Z0,1 Z2,1,0 Z2,{huge},8 z z2,1 vCont vCont; vCont;x vCont;r1 vCont;s: vCont;C
        vCont;cc c1234 G00 P0=00 M0,1:00 qGetTLSAddr: qGetTLSAddr:1,0,0 qSymbol:z
        QPassSignals:z QPassSignals:;; qXfer:auxv:read: qXfer:auxv:read::1
        qXfer:features:read:other.xml:0,9 qXfer:siginfo:read::0,9""".split()
    replies = dict(zip(packets, answers(trace, *packets), strict=True))
    assert {packet for packet, reply in replies.items() if not reply.startswith("E.")} == set()


def test_errors_are_numbers_where_gdb_would_take_words_for_data(trace):
    assert set(answers(trace, "m", "m1", "m,", "mz,1", "m0,0", f"m1{'f' * 16},1")) == {"E0e"}
    said = framed("O" + b"hindcast: malformed packet\n".hex())
    assert exchange(trace, framed("qRcmd,zz")) == b"+" + said + framed("E0e")


def test_unknown_packets_get_empty_replies(trace):
    packets = """! bx qCRC:0,1 qXfer:osdata:read::0,9 vFile:x Z9,1,1 z9,1,1 qAttachedTo
        qSupportedToo vContinue""".split()
    assert set(answers(trace, "", *packets)) == {""}


def pc_of(stop):
    return f"{int.from_bytes(bytes.fromhex(re.search(r';10:([^;]+)', stop)[1]), 'little'):x}"


def test_software_and_hardware_breakpoints_are_told_apart(trace):
    pc = pc_of(answers(trace, "s")[0])
    both = ["qSupported:swbreak+;hwbreak+", f"Z0,{pc},1", f"Z1,{pc},1"]
    for removed, reason in (0, "hwbreak:;"), (1, "swbreak:;"):
        stop = answers(trace, *both, f"z{removed},{pc},1", "c")[-1]
        assert pc_of(stop) == pc and stop.endswith(reason)


def test_every_way_to_resume(trace):
    second, third = map(pc_of, answers(trace, "s", "s"))
    thread = answers(trace, "qC")[0][2:]
    expected = {"S0b": second, "C0b": third, f"vCont;s:{thread};c": second}
    expected |= {f"vCont;c;s:{thread}": third, f"vCont;c:{thread};s:{thread}": third}
    for packet, pc in expected.items():
        assert pc_of(answers(trace, f"Z0,{third},1", packet)[-1]) == pc, packet


def test_reads_are_bounded(trace):
    huge = "f" * 16
    start, beyond = answers(
        trace, "qXfer:features:read:target.xml:0,5", f"qXfer:auxv:read::{huge},{huge}"
    )
    assert (start, beyond) == ("m<?xml", "l")
    assert answers(trace, "m0,8", f"m{huge},{huge}") == ["E0e"] * 2


def test_serves_only_the_traces_files(trace, tmp_path):
    def opening(path, flags=0):
        return f"vFile:open:{str(path).encode().hex()},{flags},0"

    program = compile_program("replay/gdb_tour.c", "-O0")
    (tmp_path / "text.debug").write_text("not an ELF file")
    expected = [
        (opening(__file__), "F-1,2"),
        (opening(tmp_path / "text.debug"), "F-1,2"),
        (opening(program, flags=1), "F-1,1e"),
        (opening(program), "F0"),
        ("vFile:pread:0,4,0", "F4;\x7fELF"),
        (f"vFile:pread:0,4,{'f' * 16}", "F0;"),
        ("vFile:pread:0,4", "F-1,16"),
        ("vFile:close:0", "F0"),
        ("vFile:fstat:0", "F-1,9"),
        ("vFile:pread:7,4,0", "F-1,9"),
    ]
    assert answers(trace, *(packet for packet, _ in expected)) == [reply for _, reply in expected]


def test_a_step_that_gdb_did_not_prepare(trace):
    first, stepped, back, edge = answers(trace, "?", "s", "bs", "bs")
    assert first == back != stepped
    assert edge == first + "replaylog:begin;"


def test_wrong_use(trace, tmp_path):
    assert "65535" in hindcast("gdbserver", trace, "--port", "70000", status=2).stderr
    assert "missing.hct" in hindcast("gdbserver", tmp_path / "missing.hct", status=1).stderr


def test_quick_steps_back_show_what_the_steps_forwards_did(trace):
    entry = hindcast_json("query", trace, '@$cursession.TTD.Calls("add_up")[0].TimeStart')["result"]
    count, start = 1000, f"{trace}@{entry}"
    stop = answers(start, "?")[0]
    pointer = int.from_bytes(bytes.fromhex(re.search(r";07:(\w+)", stop)[1]), "little")
    look = f"m{pointer - 512:x},280"
    replies = answers(start, *[look, "s"] * count, *["bs", look] * count)
    forwards, backwards = [stop, *replies[: 2 * count - 1]], replies[2 * count :]
    assert len(set(forwards[1::2])) > 10
    assert backwards[0::2] == forwards[0::2][::-1]
    assert backwards[1::2] == forwards[1::2][::-1]
