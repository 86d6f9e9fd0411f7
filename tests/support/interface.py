"""The names that users rely on: as the product has them now, and as tests/compat lists them.

Before a release, add the new ones to that list: cd tests && python3 -m support.interface
"""

import functools
import re

from support import ROOT, hindcast
from support.reports import SCHEMAS, inlined_schema

PROMISED = ROOT / "tests" / "compat" / "interface.txt"


@functools.cache
def help_of(*command):
    return hindcast(*command, "--help").stdout


def commands():
    return re.findall(r"^  (\w+) ", help_of(), re.M)


def flags(command):
    """The spellings of each flag in --help. They end with = if it takes a value."""
    rows = re.findall(r"^ +(?:(-\w), )?(-[-\w]+)( \S+)?  ", help_of(command), re.M)
    return [[name + "=" * bool(row[2]) for name in row[:2] if name] for row in rows]


def accepts(command, flag):
    """Asks the parser alone, so the command never runs."""
    if flag.endswith("="):
        return f"{flag[:-1]} needs a value" in hindcast(command, flag[:-1], status=None).stderr
    return hindcast(command, flag, "--help", status=None).stdout == help_of(command)


def _choices(schema):
    return schema.get("anyOf", schema.get("oneOf", [schema]))


def _types(schema):
    """Whether a value may be unknown is left out: any may be null."""
    names = set()
    for choice in _choices(schema):
        kinds = choice.get("type", [])
        names |= {kinds} if isinstance(kinds, str) else set(kinds)
    return "|".join(sorted(names - {"null"}))


def _fields(path, schema):
    for choice in _choices(schema):
        if "enum" in choice:
            yield f"values {path}", [value for value in choice["enum"] if value is not None]
        if "items" in choice:
            yield from _fields(f"{path}[]", choice["items"])
        if members := choice.get("properties"):
            yield f"fields {path}", [f"{k}:{_types(v)}".rstrip(":") for k, v in members.items()]
            for name, member in members.items():
                yield from _fields(f"{path}.{name}", member)


def json_names():
    reports = sorted({path.name.split(".")[0] for path in SCHEMAS.iterdir()} - {"common"})
    return {key: names for name in reports for key, names in _fields(name, inlined_schema(name))}


def header_names():
    """The numbers count too: programs that were built with them go on running."""
    text = (ROOT / "include" / "hindcast" / "record.h").read_text()
    functions = re.findall(r"^static __inline__ (\w+) (\w+[^_])\((.*)\)", text, re.M)
    numbers = re.findall(r"^#define (\w+) +(\w+)", text, re.M)
    return {
        "record.h functions": [
            f"{name}({re.sub(r'[*].*', '*', takes).replace(' ', '-')}):{gives}"
            for gives, name, takes in functions
        ],
        "record.h numbers": [f"{name}={value}" for name, value in numbers],
    }


def promised():
    lines = re.sub(r"(?m)^#.*\n", "", PROMISED.read_text()).splitlines()
    return {line.split(": ")[0]: line.split(": ")[1].split() for line in lines}


def _add_new_names():
    names = promised()
    offered = {f"command {name}": sum(flags(name), []) for name in commands()}
    for key, now in (offered | json_names() | header_names()).items():
        names[key] = list(dict.fromkeys([*names.get(key, []), *map(str, now)]))
    head = re.findall(r"(?m)^#.*\n", PROMISED.read_text())
    PROMISED.write_text("".join(head + [f"{k}: {' '.join(v)}\n" for k, v in sorted(names.items())]))


if __name__ == "__main__":
    _add_new_names()
