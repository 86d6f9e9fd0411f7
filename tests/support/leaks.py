"""Runs `hindcast leak` on many programs at once, since a window is mostly spent asleep."""

import json
from concurrent.futures import ThreadPoolExecutor

from . import dotnet, hindcast, read_until

AT_ONCE = 13


def watch(start, *flags):
    """The report on the child that `start` gives, or the error's text."""
    child = start()
    read_until(child, "ready")
    result = hindcast("leak", child.pid, "--json", *flags, status=None, timeout=300)
    child.kill()
    return result.stderr if result.returncode else json.loads(result.stdout)


def watch_all(starts, *flags):
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return dict(zip(starts, pool.map(lambda start: watch(start, *flags), starts.values())))


def watch_programs(spawn, names, *flags, version=dotnet.DEFAULT, **options):
    """Each name is a program of tests/programs/dotnet and its arguments: "Leaks timer"."""

    def starter(program, *args):
        source = f"{program}.cs"
        dotnet.compile_program(source, version)
        return lambda: dotnet.start(spawn, source, *args, version=version, **options)

    return watch_all({name: starter(*name.split()) for name in names}, *flags)


def assert_verdict(report, verdict, code=None):
    assert isinstance(report, dict), report
    assert report["verdict"] == verdict, json.dumps(report)
    assert code in (None, *report["reason_codes"]), json.dumps(report)


def assert_blames(report, name, pattern, field=None):
    assert_verdict(report, "managed-leak")
    suspect = report["suspects"][0]
    assert (suspect["type"], suspect["pattern"]) == (name, pattern), json.dumps(report)
    assert suspect["bytes_growth"] > 0 and suspect["remedy"]
    assert not field or any(step.endswith(field) for step in suspect["path"]), suspect
