"""Asks many expressions of a target at the cost of opening it once."""

from support import hindcast, hindcast_json


def query(target, expression, *args):
    return hindcast_json("query", *args, target, "--", expression)["result"]


def check(target, cases):
    """`cases` maps an expression to its JSON. They are evaluated in order."""
    members = ", ".join(f"m{i} = {expression}" for i, expression in enumerate(cases))
    result = query(target, f"new {{ {members} }}")
    assert {expression: result[f"m{i}"] for i, expression in enumerate(cases)} == cases


def prompt(target, *commands, status=0):
    result = hindcast("debug", target, *(w for c in commands for w in ("-c", c)), status=status)
    return result.stderr if status else result.stdout
