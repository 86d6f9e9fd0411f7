"""The one check on this machine's own kernel: tracepoints alone, for a process of the test's."""

import pytest

from support import compile_program, hindcast

SCRIPT = """
adaptive-acquire-error /pid == $target/ { wanted = arg0; printf("error %d\\n", args[1]); }
adaptive-block /pid == $target && arg0 == wanted/ { @[execname] = max(arg1 >= 300000000); }
END { printa("%s %@d\\n", @); }
"""


def test_mutex_waits_from_the_contention_tracepoints():
    command = f"'{compile_program('lockstat_load.c')}' terminal"
    result = hindcast("dtrace", "-x", "tracepoints", "-qn", SCRIPT, "-c", command, status=None)
    if "are unavailable" in result.stderr or "cannot fire" in result.stderr:
        pytest.skip(result.stderr)
    assert result.stdout == "error -4\nlockstat_load 1\n\n", result.stderr
