"""Each tool's format, and what the text does and does not prove."""

import pytest
from support import hindcast
from support.listings import edges, functions, read, sample

# The number of frames in each thread, and a function that must be named exactly.
STACKS = {
    "clrstack_syncblk": ([3, 3], "Depot.Program+<>c.<Main>b__2_1"),
    "dotnet_stack": ([2, 7, 7, 3, 3], "Ferry.Api.FareClient.GetFare"),
    "eustack_modules": ([3, 6, 6, 5], "node::(anonymous namespace)::PlatformWorkerThread"),
    "gdb_full_old": ([7, 4], "Table<int, void (*)(int)>::operator()"),
    "gdb_join_cycle": ([5, 5, 5, 5], "pthread_cond_wait"),
    "gdb_wrapped_pager": ([8, 10, 8], "thumb_wait_for_decoder"),
    "jstack21_deadlock": ([8, 8, 5, 2], "example.seats.SeatMap.hold"),
    "jstack8_log": ([3, 2, 3, 0], "example.port.Main$$Lambda$1/834600351.run"),
    "lldb_macos": ([7, 3, 7, 3], "-[SPCanvas flushLayers:animated:]"),
    "windbg_kc_kp": ([5, 4], "Retry"),
    "windbg_x64_kn_inline": ([4, 11, 9, 4], "`anonymous namespace'::OnTrimWork"),
    "windbg_x64_kv": ([5, 3], "Queue::operator<<"),
    "windbg_x86_kb_webpaste": ([7, 7, 4, 11, 7], "CQuoteChannel::AwaitReply"),
    "windbg_x86_kv_locks": ([8, 8, 5], "Berth::Reserve"),
    "windbg_x86_nosymbols": ([9, 5, 5], "ReadTrack"),
}
# Every other sample proves none.
OWNERS = {
    "clrstack_syncblk": {0x1A04: 0x2B08, 0x2B08: 0x1A04},
    "gdb_full_old": {3302: 3301},
    "gdb_join_cycle": {5204: 5202, 5203: 5204, 5202: 5203},
    "jstack21_deadlock": {7141: 7142, 7142: 7141},
    "jstack8_log": {0x4D3: 0x4D4},
    "windbg_x86_kv_locks": {0x7C8: 0xF30, 0xF30: 0x7C8},
}


def owners(text):
    return {waiter: owner for waiter, (_, owner) in edges(read(text)).items()}


@pytest.mark.parametrize("name", STACKS)
def test_threads_frames_and_edges(name):
    threads = read(sample(name))["threads"]
    depths, function = STACKS[name]
    assert [len(thread["frames"]) for thread in threads] == depths
    assert any(function in functions(thread) for thread in threads)
    assert owners(sample(name)) == OWNERS.get(name, {})


def test_a_lock_without_an_owner_is_still_a_wait():
    stacks = sample("windbg_x86_kv_locks").split("0:003> !locks")[0]
    assert owners(stacks) == {0x7C8: None, 0xF30: None}


def test_a_cut_off_syncblk_proves_nothing():
    assert owners(sample("clrstack_syncblk").split("    6 0000")[0]) == {}


def test_a_join_is_proved_by_its_handle_alone():
    text = sample("gdb_join_cycle").replace("expected=", "other=")
    assert owners(text) == OWNERS["gdb_join_cycle"]


def test_the_deadlock_trailer_stands_in_for_the_synchronizers():
    text = sample("jstack21_deadlock").replace("- <0x000000071a3400f0>", "- None")
    assert owners(text) == OWNERS["jstack21_deadlock"]


def test_native_and_managed_frames_of_one_thread_are_interleaved():
    native = """0:007> ~*k
   4  Id: 1b20.1a04 Suspend: 1 Teb: 000000b1`7c20e000 Unfrozen
000000d1`f27ff000 00007ffa`d17a0010     ntdll!NtWaitForMultipleObjects+0x14
000000d1`f27ff100 00007ffa`71b40c1d     coreclr!AwareLock::Enter+0x20
000000d1`f27ff540 00007ffa`d17a0020     0x00007ffa`71b40c1d
000000d1`f27ff900 00000000`00000000     ntdll!RtlUserThreadStart+0x21
"""
    threads = read(native + sample("clrstack_syncblk"))["threads"]
    assert len(threads) == 2
    assert [name.replace("::", ".").split(".")[-1] for name in functions(threads[0])] == [
        *["NtWaitForMultipleObjects", "Enter", "ReliableEnter"],
        *["Post", "StartCallback", "RtlUserThreadStart"],
    ]


def test_solaris_pstack():
    text = """1021:\t/opt/relay
-----------------  lwp# 1 / thread# 1  --------------------
 fef4c8a5 lwp_park (0, 0, 0)
 08050f12 main     (1, 8047d2c) + 4e
"""
    assert [functions(thread) for thread in read(text)["threads"]] == [["lwp_park", "main"]]


def test_raw_names_are_demangled():
    text = "TID 7:\n#0  0x0000000000401000 _ZN4Pool4takeEi\n#1  0x0000000000402000 main\n"
    assert functions(read(text)["threads"][0]) == ["Pool::take", "main"]


@pytest.mark.parametrize(
    "name, event, crash",
    [
        ("gdb_join_cycle", 'Thread 3 "relayd" received signal SIGSEGV, Segmentation fault.', 5203),
        ("gdb_join_cycle", 'Thread 3 "relayd" received signal SIGINT, Interrupt.', None),
        ("gdb_join_cycle", "Thread 3 received signal SIGSEGV, fault.\n(gdb) continue", None),
        ("gdb_full_old", "Program terminated with signal 6, Aborted.", 3301),
        ("windbg_x64_kv", "(1b20.e4): Access violation - code c0000005 (first chance)", 0xE4),
        ("windbg_x64_kv", "(1b20.e4): Break instruction - code 80000003 (first chance)", None),
    ],
)
def test_only_fatal_events_are_crashes(name, event, crash):
    findings = read(f"{event}\n{sample(name)}")["findings"]
    crashes = [finding["threads"] for finding in findings if finding["kind"] == "crash"]
    assert crashes == ([[crash]] if crash else [])


@pytest.mark.parametrize(
    "text",
    [
        "Dear team,\n#1 priority is the build (again).\nThread 2 is at lunch.\n",
        sample("jstack8_log").split("2031")[0],
        "0140f430  71e1c9b8 00000220 00000000 00000000\n" * 3,
        "\0\1\2\3" * 2000 + sample("gdb_join_cycle"),
    ],
    ids=["prose", "exception", "hex dump", "binary"],
)
def test_other_files_are_declined(text):
    result = hindcast("threads", "-", input=text, status=None)
    assert result.returncode and "a stack listing" in result.stderr


def test_clrstack_parameters_name_the_monitor():
    text = """OS Thread Id: 0x11
        Child SP               IP Call Site
00007F10A0FFE540 00007F10C1B40C1D System.Threading.Monitor.Enter(System.Object, Boolean ByRef)
    PARAMETERS:
        obj (0x00007F10A0FFE560) = 0x00007f1090008a20
        lockTaken = <no data>

00007F10A0FFE5A0 00007F10C1B40D2E Depot.Program.Work()
    LOCALS:
        0x00007F10A0FFE5B0 = 0x0000000000000000

> syncblk
Index         SyncBlock MonitorHeld Recursion Owning Thread Info          SyncBlock Owner
    2 00005581A02F1B38            3         1 00005581A02E77D0 12   6   00007f1090008a20 Depot.Audit
> clrthreads
 DBG   ID     OSID ThreadOBJ           State GC Mode     Domain           Count Apt Exception
   5    2       11 00005581A02E5550    21220 Preemptive  00005581A0100000 0     Ukn (Finalizer)
"""
    [thread] = read(text)["threads"]
    assert (thread["name"], len(thread["frames"])) == ("Finalizer", 2)
    assert owners(text) == {0x11: 0x12}


def test_runaway_names_the_thread_of_a_prompt():
    table = "0:000> !runaway\n User Mode Time\n  Thread  Time\n   1:2f8      0 days 0:01:02.500\n"
    threads = read(table + sample("windbg_kc_kp"))["threads"]
    assert [thread["id"] for thread in threads] == [None, 0x2F8]


def test_registers_name_the_mutex():
    text = """(gdb) thread 2
[Switching to thread 2 (Thread 0x7f00a000 (LWP 72))]
#0  0x00007f00c1b40c1d in __lll_lock_wait () from /lib64/libpthread.so.0
(gdb) bt
#0  0x00007f00c1b40c1d in __lll_lock_wait () from /lib64/libpthread.so.0
#1  0x00007f00c1b40d2e in pthread_mutex_lock () from /lib64/libpthread.so.0
#2  0x0000000000401a10 in work ()
(gdb) info registers
rdi            0x604100            6308096
(gdb) p *(pthread_mutex_t *)0x604100
$1 = {__data = {__lock = 2, __count = 0, __owner = 71, __nusers = 1}}
"""
    assert owners(text) == {72: 71}


def test_systemd_coredump():
    text = """    Stack trace of thread 81:
    #0  0x00007f00c1b40c1d raise (libc.so.6 + 0x3c1d)
    #1  0x0000000000401a10 n/a (relayd + 0x1a10)
"""
    frames = read(text)["threads"][0]["frames"]
    named = [(frame["module"], frame["function"]) for frame in frames]
    assert named == [("libc.so.6", "raise"), ("relayd", None)]


def test_lldb_stop_reason():
    text = sample("lldb_macos").replace("signal SIGSTOP", "EXC_BAD_ACCESS (code=1, address=0x18)")
    assert [finding["kind"] for finding in read(text)["findings"]] == ["crash"]
