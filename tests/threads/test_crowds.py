"""Many threads that wait at one place for nobody known. The listings are composed."""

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
