"""Forms of each tool's output beyond the samples, and what each proves. The texts are composed."""

import pytest
from support.listings import edges, functions, read


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


def stacks(text):
    return [functions(thread) for thread in read(text)["threads"]]


def java(number, state, *lines):
    header = f'"t{number}" #{number} prio=5 tid=0x1 nid={number} runnable'
    return "\n".join([header, f"   java.lang.Thread.State: {state}", *lines, "", ""])


@pytest.mark.parametrize("state, found", [("WAITING", []), ("BLOCKED", ["blocked-finalizer"])])
def test_jdk_11_says_relock_of_every_wait(state, found):
    text = java(
        3,
        f"{state} (on object monitor)",
        "\tat java.lang.Object.wait(java.base@11.0.2/Native Method)",
        "\tat java.lang.ref.ReferenceQueue.remove(java.base@11.0.2/ReferenceQueue.java:155)",
        "\t- waiting to re-lock in wait() <0x62f40> (a java.lang.ref.ReferenceQueue$Lock)",
        "\tat java.lang.ref.Finalizer$FinalizerThread.run(java.base@11.0.2/Finalizer.java:170)",
    )
    assert kinds(read(text)) == found


HOLDER = "\tat Shop.pay(Shop.java:1)\n\t- locked <0x7a> (a Cart)\n"
WAITER = "\tat Shop.add(Shop.java:2)\n\t- waiting to lock <0x7a> (a Cart)\n"
START = "\tat java.lang.Thread.run(Thread.java:3)\n"


@pytest.mark.parametrize(
    "text, count",
    [
        (f'Full thread dump\n"a" id=1 in RUNNABLE\n{HOLDER}\n"b" id=2 in BLOCKED\n{WAITER}', 2),
        (f"This one has it:\n{HOLDER}{START}and this one wants it:\n{WAITER}{START}", 2),
        (HOLDER + WAITER, 1),
        (
            'Full thread dump\n"a" id=1 in WAITING\n - waiting on <0x7a> (a Cart)\n'
            " - locked <0x7a> (a Cart)\n at java.lang.Object.wait(Native Method)\n",
            1,
        ),
    ],
)
def test_no_java_thread_waits_for_its_own_monitor(text, count):
    report = read(text)
    assert len(report["threads"]) == count and not report["findings"]


def test_convoy_behind_a_holder_whose_own_lock_has_no_known_owner():
    parked = [
        "\tat jdk.internal.misc.Unsafe.park(Native Method)",
        "\t- parking to wait for <0x7b> (a java.util.concurrent.locks.ReentrantLock$NonfairSync)",
    ]
    text = java(1, "WAITING", *parked, HOLDER)
    text += "".join(java(number, "BLOCKED", WAITER) for number in (2, 3, 4))
    (finding,) = read(text)["findings"]
    assert finding["kind"] == "convoy" and finding["threads"] == [1, 2, 3, 4]


def crossed(template):
    """Two threads, each of which has lock `own` and wants lock `other`."""
    return "".join(template.format(own=own, other=3 - own) for own in (1, 2))


@pytest.mark.parametrize(
    "text",
    [
        crossed(
            '"t{own}" #{own} prio=5 nid={own}\n\tat C{own}.<clinit>(C.java:1)\n'
            "\t- waiting on the Class initialization monitor for C{other}\n"
        ),
        crossed(
            '"t{own}@7" prio=5 tid=0x{own} nid=NA\n  java.lang.Thread.State: BLOCKED\n'
            "\t waiting for t{other}@7 to release lock on <0x{other}> (a Cart)\n"
            "\t  at Shop.pay(Shop.java:1)\n\t  - locked <0x{own}> (a Cart)\n"
        ),
        crossed(
            '"t{own}":\n\tat Shop.pay(Shop.java:1)\n\t- waiting to lock <0x{other}> (a Cart)\n'
            "\t- locked <0x{own}> (a Cart)\n"
        ),
        "Found one Java-level deadlock:\n"
        + crossed(
            '"t{own}":\n  waiting to lock Monitor@0x9{other} (Object@0x{other}, a Cart),\n'
            '  which is held by "t{other}"\n'
        )
        + crossed(
            '"t{own}" #{own} prio=5 nid={own}\n   java.lang.Thread.State: BLOCKED\n'
            " - Shop.pay(int) @bci=11, line=5 (Interpreted frame)\n"
            "\t- locked <0x{own}> (a Cart)\n\t- locked <0x{other}> (a Cart)\n"
        ),
    ],
    ids=["class initializers", "IntelliJ", "trailer alone", "jhsdb"],
)
def test_java_deadlocks(text):
    assert kinds(read(text)) == ["deadlock"]


@pytest.mark.parametrize(
    "text",
    [
        "Thread 71: (state = BLOCKED)\n - sun.misc.Unsafe.park(boolean, long) @bci=0\n"
        " - Shop.pay() @bci=14, line=175 (Compiled frame)\n",
        '#31 "" virtual\n      java.base/sun.misc.Unsafe.park(Native Method)\n'
        "      Shop.pay(Shop.java:175)\n",
    ],
    ids=["jstack -F", "dump_to_file"],
)
def test_java_frames_without_at(text):
    (thread,) = read(text)["threads"]
    assert functions(thread) == ["sun.misc.Unsafe.park", "Shop.pay"]
    assert thread["class"] == "waiting" and thread["frames"][1]["line"] == 175


def test_gdb_leaves_out_unknown_names_and_says_at_of_a_library():
    text = (
        "#0  0x00007f01 in  () at /usr/lib/libc.so.6\n"
        "#1  0x00007f02 in pthread_cond_wait () at /usr/lib/libc.so.6\n"
        "#2  0x00007f03 in  ()\n"
        "#3  0x00007f04 in main () at my.socket.c:3\n"
    )
    (thread,) = read(text)["threads"]
    assert functions(thread) == [None, "pthread_cond_wait", None, "main"]
    assert [frame["module"] for frame in thread["frames"]] == ["libc.so.6"] * 2 + [None] * 2
    assert thread["class"] == "waiting"


def test_gdb_on_windows():
    text = (
        "Thread 2 (Thread 4120.0x1a2c):\n"
        "#0  0x00007f01 in ntdll!ZwWaitForWorkViaWorkerFactory () from C:\\Windows\\ntdll.dll\n"
        "#1  0x00007f02 in KERNEL32!BaseThreadInitThunk () from C:\\Windows\\kernel32.dll\n"
    )
    assert read(text)["threads"][0]["role"] == "Windows pool worker"


LOCKING = (
    "Thread {own} (Thread 0x7f{own} (LWP 10{own})):\n#0  0x7f01 in __lll_lock_wait ()\n"
    "#1  0x7f02 in pthread_mutex_lock (mutex=0x5000{other})\n#2  0x4001 in pay () at a.c:9\n"
)
AT_SOURCE = (
    "(gdb) thread {own}\n(gdb) frame 2\n#2  0x4001 in pay () at a.c:9\n"
    "9\t  pthread_mutex_lock(&to->lock);\n"
)


@pytest.mark.parametrize(
    "commands, proves",
    [
        ("(gdb) p/x *(pthread_mutex_t *)0x5000{own}\n$1 = {{__owner = 0x6{hex}}}\n", True),
        ("(gdb) p *(pthread_mutex_t *)0x5000{own}\n$1 = {{Owner ID = 10{own}}}\n", True),
        (AT_SOURCE + "(gdb) p to->lock\n$1 = {{__owner = 10{other}}}\n", True),
        (AT_SOURCE + "(gdb) p from->lock\n$1 = {{__owner = 10{other}}}\n", False),
        (AT_SOURCE + "(gdb) up\n(gdb) p to->lock\n$1 = {{__owner = 10{other}}}\n", False),
    ],
)
def test_owners_that_gdb_printed(commands, proves):
    text = "(gdb) thread apply 1 2 bt\n" + crossed(LOCKING)
    text += "".join(commands.format(own=own, other=3 - own, hex=4 + own) for own in (1, 2))
    owners = [owner for _, owner in edges(read(text)).values()]
    assert owners == ([102, 101] if proves else [None, None])


@pytest.mark.parametrize(
    "columns",
    [
        ["00 ", "01 ", "02 "] * 2,
        [f"000000e1`2f{page}ff{at}00 00007ffa`77be7619 " for page in (1, 4) for at in (1, 2, 3)],
        [""] * 6,
    ],
)
def test_windbg_stacks_with_only_prose_between_them(columns):
    names = [
        ["NtDelayExecution", "Pay", "RtlUserThreadStart"],
        ["NtReadFile", "Add", "RtlUserThreadStart"],
    ]
    text = "The first:\n{}ntdll!NtDelayExecution\n{}shop!Pay\n{}ntdll!RtlUserThreadStart\n"
    text += "and then\n{}ntdll!NtReadFile\n{}shop!Add\n{}ntdll!RtlUserThreadStart\n"
    assert stacks(text.format(*columns)) == names


def test_clrstack_without_thread_headers():
    stack = "Child SP IP Call Site\n0f6ef4b8 0fe30b9d Shop.{}()\n0f6ef4c8 0fe30b9e Shop.Run()\n"
    assert stacks(stack.format("Pay") + stack.format("Add")) == [
        ["Shop.Pay", "Shop.Run"],
        ["Shop.Add", "Shop.Run"],
    ]


def test_a_dump_of_a_hang_is_no_crash():
    text = "ExceptionCode: cfffffff\nSTACK_TEXT:\n0199fdf8 7c822124 ntdll!NtDelayExecution+0xc\n"
    text += "0199fe08 7c822125 shop!Pay+0xc\n"
    assert not read(text)["findings"]
    assert kinds(read(text.replace("cfffffff", "c0000005"))) == ["crash"]


def test_the_raw_stacks_of_eestack_prove_nothing():
    stack = (
        "Current frame: ntdll!NtWaitForSingleObject + 0x14\nChildEBP RetAddr Caller, Callee\n"
        "0199fdf8 7c822124 clr!{} + 0x9f, calling clr!CLREventBase::WaitEx\n"
    )
    report = read(
        stack.format("ThreadSuspend::SuspendEE") + stack.format("gc_heap::wait_for_gc_done")
    )
    assert [[f["stale"] for f in t["frames"]] for t in report["threads"]] == [[False, True]] * 2
    assert not report["findings"]


def test_a_section_s_owner_from_dt():
    text = (
        "0 Id: 4f8.f30 Suspend: 1 Teb: 7ffdf000 Unfrozen\n"
        "0199fdfc 77e6baa8 00000234 00000000 0199fe40 ntdll!NtWaitForSingleObject+0xc\n"
        "0199fe80 791d401f 02b1bbac 00009c40 00000000 ntdll!RtlEnterCriticalSection+0xa8\n"
        "0:000> dt ntdll!_RTL_CRITICAL_SECTION 02b1bbac\n   +0x00c OwningThread : 0x000011dc Void\n"
    )
    (observation,) = read(text)["observations"]
    assert "thread 0x11dc, is not in the evidence" in observation["summary"]
