"""Many threads that wait at one place. The listings are composed."""

import pytest
from support.listings import read


def clrstack(wait, count):
    frames = [wait, "Shop.CartController.Get(Int32)", "System.Web.HttpRuntime.ProcessRequest()"]
    stack = "".join(f"000000d1c2b3e{i}a8 00007ffb123456de {f}\n" for i, f in enumerate(frames))
    heading = "        Child SP               IP Call Site\n"
    return "".join(f"OS Thread Id: 0x2a0{i} ({i})\n{heading}{stack}" for i in range(count))


@pytest.mark.parametrize(
    "wait, kind",
    [
        ("System.Threading.Monitor.Enter(System.Object)", "unknown-owner"),
        ("System.Threading.Tasks.Task.Wait()", "blocked-on-tasks"),
    ],
)
def test_a_crowd_is_observed(wait, kind):
    report = read(clrstack(wait, 5))
    (crowd,) = report["observations"]
    assert (report["findings"], crowd["kind"], len(crowd["threads"])) == ([], kind, 5)
    assert "Shop.CartController.Get" in crowd["summary"]
    assert read(clrstack(wait, 2))["observations"] == []


def executor(callers):
    concurrent = "java.util.concurrent."
    frames = [
        "jdk.internal.misc.Unsafe.park",
        *(concurrent + name for name in ["locks.LockSupport.park", "ArrayBlockingQueue.take"]),
        *callers,
        *(concurrent + "ThreadPoolExecutor" + name for name in [".runWorker", "$Worker.run"]),
        "java.lang.Thread.run",
    ]
    stack = "".join(f"\tat {frame}(Unknown Source)\n" for frame in frames)
    return "".join(
        f'"pool-1-thread-{i}" #1{i} prio=5 os_prio=0 tid=0x00007f10 nid=0x5{i} waiting on condition'
        f"\n   java.lang.Thread.State: WAITING (parking)\n{stack}\n"
        for i in range(6)
    )


def test_consumers_are_no_starved_pool_but_borrowers_are():
    assert read(executor(["shop.Mailer.run"]))["findings"] == []
    borrowers = ["db.Pool.borrow", "shop.Orders.load", "shop.Cart.show", "shop.Request.run"]
    assert [f["kind"] for f in read(executor(borrowers))["findings"]] == ["pool-starvation"]
