"""Reads the product's HTML pages without a browser, and checks its JSON against schemas/."""

import json
from html.parser import HTMLParser

import jsonschema

from support import ROOT

SCHEMAS = ROOT / "schemas"


def load_schema(name):
    return json.loads((SCHEMAS / f"{name}.schema.json").read_text())


def _inline(node, home, closed):
    if isinstance(node, list):
        return [_inline(item, home, closed) for item in node]
    if not isinstance(node, dict):
        return node
    own = {key: _inline(value, home, closed) for key, value in node.items() if key != "$ref"}
    if "$ref" in node:
        file, _, pointer = node["$ref"].partition("#")
        home = target = load_schema(file.removesuffix(".schema.json")) if file else home
        for key in pointer.split("/")[1:]:
            target = target[key]
        base = _inline(target, home, closed)
        if "properties" in own:
            own["properties"] |= base["properties"]
            own["required"] = own.get("required", []) + base["required"]
        own = base | own
    if closed and "properties" in own:
        own.setdefault("additionalProperties", False)
    return own


def inlined_schema(name, closed=False):
    """With every reference replaced by what it names."""
    schema = load_schema(name)
    return _inline(schema, schema, closed)


def assert_conforms(document, name, closed=False):
    """With `closed`, a field that the schema does not describe is a fault too."""
    jsonschema.Draft202012Validator(inlined_schema(name, closed)).validate(document)


class Page(HTMLParser):
    """`elements` has the tag, attributes and leading text of each, in order."""

    def __init__(self, path):
        super().__init__()
        self.path, self.elements, self.is_open = path, [], False
        self.feed(path.read_bytes().decode())

    def handle_starttag(self, tag, attributes):
        self.elements.append([tag, dict(attributes), ""])
        self.is_open = True

    def handle_endtag(self, tag):
        self.is_open = False

    def handle_data(self, data):
        if self.is_open:
            self.elements[-1][2] += data

    def texts(self, tag):
        return [text for name, _, text in self.elements if name == tag]

    def report(self):
        """The command's JSON, as the page holds it."""
        packed, stacks, _ = self.texts("script")
        stacks = json.loads(stacks)

        def restore(item):
            if str(item.get("frames")).startswith("\0"):
                item["frames"] = stacks[int(item["frames"][1:])]
            return item

        return json.loads(packed, object_hook=restore)


def java_listing(threads):
    """A jstack dump. Each thread is (name, functions, lock that it holds, lock that it wants)."""
    lines = ["Full thread dump OpenJDK 64-Bit Server VM (21.0.4+7 mixed mode):", ""]
    for number, (name, functions, holds, wants) in enumerate(threads, 100):
        state = "BLOCKED (on object monitor)" if wants else "RUNNABLE"
        lines += [f'"{name}" #{number} prio=5 tid={number:#018x} nid={number:#x} runnable']
        lines += [f"   java.lang.Thread.State: {state}"]
        for depth, function in enumerate(functions):
            lines += [f"\tat {function}(App.java:{depth + 1})"]
            if wants and not depth:
                lines += [f"\t- waiting to lock <{wants:#018x}> (a app.Account)"]
        lines += [f"\t- locked <{holds:#018x}> (a app.Account)", ""] if holds else [""]
    return "\n".join(lines)
