"""Logs of a made-up service's counters, as dotnet-counters and Performance Monitor write them."""

import random
from datetime import datetime, timedelta

MB = 1_000_000
START = datetime(2026, 3, 14, 23, 58)


def simulate(kind, count=60, restarts=()):
    """A sample every 10 s, with a full collection every eighth. `kind` is what leaks, if any.
    With "garbage" the collections stop after the second. It starts afresh at `restarts`."""
    noise = random.Random(1).random
    for number in range(count):
        i = number - max([0, *(at for at in restarts if at <= number)])
        since = i - 8 if kind == "garbage" and i >= 8 else i % 8
        old = (40 + 3 * since + (1.5 * i if kind == "managed" else 0)) * MB
        heap = old + (8 + 20 * noise()) * MB
        committed = (110 + {"managed": 1.5, "garbage": 3}.get(kind, 0) * i) * MB
        yield {
            "time": START + timedelta(seconds=10 * number),
            "gen2": int(old),
            "heap": int(heap),
            "committed": int(committed),
            "private": int(committed + (60 + noise() + (4 * i if kind == "native" else 0)) * MB),
            "handles": int(400 + 9 * noise() + (25 * i if kind == "handles" else 0)),
            "young": 5,
            "full": int(since == 0),
            "all_full": (i - since) // 8,
        }


def old_names(sample):
    yield "Working Set (MB)", "Metric", sample["private"] / MB
    yield "GC Heap Size (MB)", "Metric", sample["heap"] / MB
    yield "GC Committed Bytes (MB)", "Metric", sample["committed"] / MB
    yield "Gen 2 Size (B)", "Metric", sample["gen2"]
    yield "Gen 0 GC Count (Count / 10 sec)", "Rate", sample["young"]
    yield "Gen 2 GC Count (Count / 10 sec)", "Rate", sample["full"]


def new_names(sample):
    last, counted = "dotnet.gc.last_collection", "dotnet.gc.collections ({collection} / 10 sec)"
    yield "dotnet.process.memory.working_set (By)", "Metric", sample["private"]
    yield f"{last}.memory.committed_size (By)", "Metric", sample["committed"]
    yield f"{last}.heap.size (By)[gc.heap.generation=gen2]", "Metric", sample["gen2"]
    yield f"{counted}[gc.heap.generation=gen0]", "Rate", sample["young"]
    yield f"{counted}[gc.heap.generation=gen2]", "Rate", sample["full"]


def dotnet_counters(samples, names):
    yield ["Timestamp", "Provider", "Counter Name", "Counter Type", "Mean/Increment"]
    for sample in samples:
        for row in names(sample):
            yield [sample["time"], "System.Runtime", *row]


def perfmon(samples):
    process, clr = r"\\WEB1\Process(w3wp)", r"\\WEB1\.NET CLR Memory(w3wp)"
    columns = {
        rf"{process}\Private Bytes": lambda sample: sample["private"],
        rf"{process}\Handle Count": lambda sample: sample["handles"],
        rf"{clr}\# Bytes in all Heaps": lambda sample: sample["heap"],
        rf"{clr}\# Total committed Bytes": lambda sample: sample["committed"],
        rf"{clr}\Gen 2 heap size": lambda sample: sample["gen2"],
        rf"{clr}\# Gen 2 Collections": lambda sample: sample["all_full"],
    }
    yield ["(PDH-CSV 4.0) (UTC)(0)", *columns]
    for sample in samples:
        yield [sample["time"], *(column(sample) for column in columns.values())]


TOOLS = {
    "old": lambda samples: dotnet_counters(samples, old_names),
    "new": lambda samples: dotnet_counters(samples, new_names),
    "perfmon": perfmon,
}


def write(
    path, tool, kind, separator=",", mark=".", date="%m/%d/%Y %H:%M:%S", encoding="utf-8", **course
):
    def spell(cell):
        text = cell.strftime(date) if isinstance(cell, datetime) else str(cell)
        text = text.replace(".", mark) if isinstance(cell, float) else text
        return f'"{text}"' if tool == "perfmon" else text

    lines = (
        separator.join(map(spell, row)) + "\r\n" for row in TOOLS[tool](simulate(kind, **course))
    )
    path.write_bytes("".join(lines).encode(encoding))
    return path
