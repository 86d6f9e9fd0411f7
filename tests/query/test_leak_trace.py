"""hindcast leak TRACE."""

import pytest
from support import compile_program, hindcast, hindcast_json
from support.record import needs_recorder, record

pytestmark = needs_recorder


@pytest.fixture
def leaky(tmp_path):
    return lambda what: record(tmp_path / "t.hct", compile_program("query/leaky.c"), what).trace


def own_groups(report):
    """(the caller in the program, count, bytes, pattern), without libc's buffer."""
    groups = []
    for suspect in report["suspects"]:
        names = [frame["function"] for frame in suspect["frames"]]
        caller = names[names.index("main") - 1]
        if "puts" not in caller:
            groups.append((caller, suspect["count"], suspect["bytes_growth"], suspect["pattern"]))
    return groups


def test_leaks_are_grouped_by_stack(leaky):
    trace = leaky("mdc")
    report = hindcast_json("leak", trace)
    assert report["verdict"] == "native-leak"
    assert own_groups(report) == [
        ("parse", 10, 1040, "unreachable"),
        ("render", 25, 600, "unreachable"),
        ("connect_once", 5, 0, "never-closed"),
        ("remember", 50, 1600, "still-reachable"),
    ]
    text = hindcast("leak", trace, "--fail-on-finding", status=3).stdout
    assert "35 blocks (1640 bytes) were never freed" in text and "/dev/null" in text
    assert f'{trace}@{report["suspects"][0]["first_position"]}' in text


@pytest.mark.parametrize(
    "what, verdict, groups", [("", "no-leak", 0), ("d", "handle-leak", 1), ("c", "inconclusive", 1)]
)
def test_verdicts(leaky, what, verdict, groups):
    report = hindcast_json("leak", leaky(what))
    assert (report["verdict"], len(own_groups(report))) == (verdict, groups)


def test_what_a_static_libc_keeps_in_read_only_memory_is_not_lost(tmp_path):
    trace = record(tmp_path / "t.hct", compile_program("query/leaky.c", "-static")).trace
    assert hindcast_json("leak", trace)["verdict"] == "no-leak"
