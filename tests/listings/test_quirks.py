"""However a listing was pasted or saved, it gives the same threads."""

import re

import pytest
from support import quirks
from support.listings import each_sample, edges, functions, read, sample


@each_sample
def test_every_quirk(name):
    text = sample(name)
    expected = read(text)["threads"]
    for case in quirks.CASES:
        assert read(quirks.apply(case, text))["threads"] == expected, case


@pytest.mark.parametrize(
    "name", ["gdb_join_cycle", "eustack_modules", "jstack21_deadlock", "lldb_macos", "dotnet_stack"]
)
def test_a_repeated_dump_is_counted_apart(name):
    once = read(sample(name))["threads"]
    twice = read(f"{sample(name)}\nTen seconds later:\n{sample(name)}")["threads"]
    assert [functions(thread) for thread in twice] == [functions(thread) for thread in once] * 2
    assert [thread["process"] for thread in twice] == [0] * len(once) + [1] * len(once)


def test_edges_stay_within_their_process():
    first = sample("gdb_join_cycle")
    report = read(first + re.sub(r"\b520(\d)\b", r"630\1", first))
    assert {waiter: owner for waiter, (_, owner) in edges(report).items()} == {
        **{5204: 5202, 5203: 5204, 5202: 5203},
        **{6304: 6302, 6303: 6304, 6302: 6303},
    }


@pytest.mark.parametrize("header", [True, False])
def test_a_quoted_stack_is_not_another_thread(header):
    text = sample("gdb_join_cycle").split("thread apply 5 4 3 2 bt\n")[1]
    quote = text.split("\n\n")[2]
    quote = quote if header else quote.split("\n", 1)[1]
    for pasted in (f"{quote}\n\nAll of them:\n{text}", f"{text}\nThis one is odd:\n{quote}\n"):
        report = read(pasted)
        assert sorted(thread["id"] for thread in report["threads"]) == [5202, 5203, 5204, 5205]
        assert edges(report) == edges(read(text))


@pytest.mark.parametrize(
    "name, start",
    [
        ("gdb_wrapped_pager", "#5  0x00007f52d4bc5977"),
        ("jstack21_deadlock", "\tat java.util.concurrent.LinkedBlockingQueue"),
        ("windbg_x86_kb_webpaste", "0140f550"),
    ],
)
def test_a_cut_off_start_spares_the_other_threads(name, start):
    text = sample(name)
    expected = [functions(thread) for thread in read(text)["threads"][1:]]
    threads = read(text[text.index(start) :])["threads"]
    assert [functions(thread) for thread in threads[-len(expected) :]] == expected


def test_one_prompt_in_two_processes_is_two_threads():
    stack = "0:000> k\n0130f420 71ed53e6 ntdll!NtDelayExecution+0xc\n0130f4e0 7a50e778 {}+0x2\n"
    text = f"Client:\n{stack.format('client!Send')}Server:\n{stack.format('server!Serve')}"
    assert [functions(thread)[1] for thread in read(text)["threads"]] == ["Send", "Serve"]


def test_markdown_ate_the_backticks():
    text = sample("lldb_macos")
    assert read(text.replace(".dylib`", ".dylib"))["threads"] == read(text)["threads"]
