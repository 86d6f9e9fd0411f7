"""Operators, LINQ, strings, output and errors."""

import json
import signal
import subprocess

import pytest
from support import HINDCAST, hindcast, hindcast_json
from support.queries import check, prompt, query


@pytest.fixture(scope="module")
def core(core_of):
    return core_of("data.c", "-O0")


def test_operators(core):
    cases = {
        "2 + 3 * 4 - 0x10 / 0n4 % 3": 13,
        "1 << 40 | 010 ^ 0b11": 2**40 + 11,
        "-7 / 2": -3,
        "-7 % 2": -1,
        "-16 >> 2": -4,
        "~0": -1,
        "(-9223372036854775807 - 1) / -1": -(2**63),
        "0xffffffffffffffff": 2**64 - 1,
        "7ffe`0000001f": 0x7FFE0000001F,
        "7 / 2.0 + 1e1": 13.5,
        "1 < 2 == true": True,
        "0 && 1 / 0": False,
        "1 || 1 / 0": True,
        "!5 ? 1 : 0 ? 2 : 3": 3,
        "'A' + 1": 66,
        '"n" + 1 + true': "n1true",
        '"abc" < "abd"': True,
        "null == null": True,
        "null.Anything.AtAll()": None,
        "(x => y => x - y)(5)(3)": 2,
        "(() => 4)()": 4,
        "new { A = 1, B = new { C = 2 } }.B.C": 2,
        "new { A = 1 } == new { A = 1 }": True,
        "new { colour, head->key }": {"colour": "BLUE", "key": 1},
        "(@$f = n => n < 2 ? 1 : n * @$f(n - 1))(10)": 3628800,
        "\u201cpasted\u201d.Length": 6,
        "1 / 0": {"error": "division by zero"},
        '@$create("Debugger.Models.TTD.Position", 0x1a0, 0x12f)': "1A0:12F",
        '@$create("Debugger.Models.TTD.Position", 16, 0) > "F:FF"': True,
    }
    check(core, cases)


def test_sequences(core):
    same_parity = "(a, b) => (a & 1) == (b & 1)"
    cases = {
        "numbers.Where(n => n > 3).Select(n => n * 2)": [10, 16, 18],
        "numbers.Skip(1).Take(3)": [3, 8, 3],
        "numbers.Take(0).Concat(numbers.Skip(99))": [],
        "numbers.Concat(numbers).Take(7).Last()": 5,
        "numbers.SkipWhile(n => n < 8)": [8, 3, -1, 9],
        "numbers.TakeWhile(n => n < 8)": [5, 3],
        "numbers.Distinct()": [5, 3, 8, -1, 9],
        f"numbers.Distinct({same_parity})": [5, 8],
        "numbers.Union(@$range(7, 3))": [5, 3, 8, -1, 9, 7],
        "numbers.Intersect(@$range(0, 6))": [5, 3],
        "numbers.Except(@$range(0, 6))": [8, -1, 9],
        "numbers.OrderBy(n => n)": [-1, 3, 3, 5, 8, 9],
        "numbers.OrderBy(n => n, (a, b) => b - a)": [9, 8, 5, 3, 3, -1],
        "numbers.OrderByDescending(n => n & 1)": [5, 3, 3, -1, 9, 8],
        "numbers.OrderBy(n => n & 1).ThenByDescending(n => n)": [8, 9, 5, 3, 3, -1],
        "numbers.Reverse().ToArray()[1]": -1,
        "numbers.GroupBy(n => n > 4)": [
            {"Key": True, "Items": [5, 8, 9]},
            {"Key": False, "Items": [3, 3, -1]},
        ],
        f"numbers.GroupBy(n => n, {same_parity}).Select(g => g.Count())": [5, 1],
        "numbers.GroupBy(n => new { A = n & 1, B = n > 4 }).Select(g => g.Sum())": [14, 5, 8],
        "numbers.CountBy(n => n)[1]": {"Key": 3, "Count": 2},
        "table.Join(numbers, t => t.key, n => n, (t, n) => t.key + n)": [6, 6],
        "matrix.Flatten()": [1, 2, 3, 4, 5, 6],
        "matrix.Flatten().Take(4)": [1, 2, 3, 4],
        "@$range(2, 1).Flatten(n => @$range(0, n))": [2, 0, 1, 0],
        "matrix.SelectMany(row => row.Take(1))": [1, 4],
        "numbers.Count()": 6,
        "numbers.Count(n => n == 3)": 2,
        "numbers.Length": 6,
        "numbers.Sum()": 27,
        "numbers.Average()": 4.5,
        "numbers.Min()": -1,
        "numbers.Max(n => n % 9)": 8,
        "numbers.Aggregate(1, (a, n) => a * n)": -3240,
        "numbers.Aggregate((a, n) => a - n)": -17,
        "numbers.All(n => n > -2) && !numbers.All(n => n > 0)": True,
        "numbers.Any(n => n == 9) && !numbers.Take(0).Any()": True,
        "numbers.Contains(8) && !numbers.Contains(7)": True,
        "matrix[0].SequenceEqual(@$range(1, 3))": True,
        "matrix[0].SequenceEqual(@$range(1, 4))": False,
        "numbers.First(n => n > 5)": 8,
        "numbers.Last(n => n < 5)": -1,
        "numbers.Single(n => n == 8)": 8,
        "numbers.Single(n => n == 3)": {"error": "more than one item matches"},
        "numbers.First(n => n > 99)": {"error": "no item matches"},
        "numbers.FirstOrDefault(n => n > 99)": None,
        "numbers.Select(n => n)[6]": {"error": "there is no item 6: the sequence has 6"},
        "@$range(0, 2).Select(n => 4 / n)": [{"error": "division by zero"}, 4],
        "@$range(0, 3).Select(n => 4 / n).FirstNonError()": 4,
        "@$range(-2, 3).Select(n => 4 / n).LastNonError()": -4,
        "@$range(0, 3).AllNonError(n => 4 / n > 0)": True,
        "@$range(0, 1 << 60).Where(n => n % 7 == 6).Take(2)": [6, 13],
    }
    check(core, cases)


def test_strings(core):
    cases = {
        '"banana".Length': 6,
        '"banana".Contains("nan") && "banana".StartsWith("ba") && "banana".EndsWith("na")': True,
        '"banana".IndexOf("na")': 2,
        '"banana".LastIndexOf("na")': 4,
        "\"banana\".IndexOf('z')": -1,
        '"banana".Substring(1, 3) + "banana".Substring(5) + "banana"[0]': "anaab",
        '"banana".Remove(1, 4)': "ba",
        '"banana".Replace("an", "-")': "b--a",
        '"a".PadLeft(3) + "b".PadRight(3, ".")': "  ab..",
        '"Ab".ToLower() + "Ab".ToUpper() + " c ".Trim()': "abABc",
        '"a,b".Split(",")': ["a", "b"],
        '"a".Substring(2)': {"error": "2 is outside a string of length 1"},
        '(255).ToDisplayString("x")': "0xff",
        "head->name.ToUpper()": "ONE",
        'table.Count(t => t.name == "two")': 1,
        'head->name.ToDisplayString("sb")': "one",
    }
    check(core, cases)


def test_formats_and_switches(core):
    def shown(text):
        return [" ".join(line.split()) for line in prompt(core, f"dx {text}").splitlines()]

    assert shown("numbers[4],x") == ["numbers[4],x : 0xffffffff [Type: int]"]
    assert shown("-5,d") == ["-5,d : -5"]
    assert shown("new { A = 5 },b")[1] == "A : 0y101"
    assert shown("65,c") == ["65,c : 65 'A'"]
    assert shown("8,o") == ["8,o : 010"]
    assert shown("rights") == ["rights : READABLE | SHARED (9) [Type: access]"]
    assert shown("colour,en") == ["colour,en : BLUE [Type: colour]"]
    assert shown("label") == ['label : "café \\"x\\"\\n" [Type: char [16]]']
    assert shown("wide,s") == ['wide,s : "wide €" [Type: const wchar_t *]']
    assert shown("&numbers[1],[1 + 1]")[1:] == ["[0x0] : 3 [Type: int]", "[0x1] : 8 [Type: int]"]
    assert shown("handler")[0].endswith("(twice) [Type: int (*)(int)]")
    assert shown("&matrix")[0].endswith("[Type: short int (*)[2][3]]")
    assert len(shown("-r0 head")) == 1
    assert "key : 3 [Type: int]" in shown("-r3 head")
    assert "key : 3 [Type: int]" not in shown("-r2 head")
    assert "Where(x => condition)" in shown("-v numbers")
    assert shown("-c 5 numbers")[1:] == ["[0x5] : 9 [Type: int]"]
    assert shown("-g table.Select(t => new { t.key, Half = t.ratio / 2 })") == [
        "key Half",
        "[0x0] 1 0.05",
        "[0x1] 2 1.25",
        "[0x2] 3 -0.5",
    ]
    assert shown('-gc 6 @$range(0, 1).Select(n => "abcdefgh")')[1] == "[0x0] abc..."


def test_names_last_for_the_session(core):
    text = prompt(core, "dx @$big = numbers.Where(n => n > 5); dx @$n = 2", "dx @$big.Sum() * @$n")
    assert text.endswith(" : 34\n")


def test_long_results_stop_or_stream(core):
    lines = prompt(core, "dx @$range(0, 1 << 60)").splitlines()
    assert len(lines) == 102 and "stopped at 100 items: -c 100" in lines[-1]
    assert len(prompt(core, "dx -g @$range(0, 1 << 60),1500").splitlines()) == 1501
    document = hindcast_json("query", "--limit", 3, core, "@$range(0, 1 << 60)")
    assert document["result"] == [0, 1, 2] and document["truncated"]
    assert query(core, "@$range(0, 300000).Select(n => new { N = n }).Sum(x => x.N)") == 44999850000
    assert "more than 4000000 items" in prompt(core, "dx @$range(0, 1 << 60).Reverse()", status=1)


def test_an_interrupt_leaves_whole_json(core, spawn):
    process = spawn(
        HINDCAST, "query", "--json", core, "@$range(0, 1 << 60)", stderr=subprocess.PIPE
    )
    start = process.stdout.read(100)
    process.send_signal(signal.SIGINT)
    assert json.loads(start + process.stdout.read())["error"] == "interrupted"
    assert process.wait() == 1


@pytest.mark.parametrize(
    "expression, culprit, words",
    [
        ("numbres[0]", "numbres", "did you mean numbers?"),
        ("head->nmae", "nmae", "did you mean name?"),
        ("head->zzzzzz", "zzzzzz", "it has key, name, next, ratio, raw"),
        ("table.Select(t => t.kye)", "kye", "did you mean key?"),
        ("numbers.Wehre(n => n)", "Wehre", "did you mean Where?"),
        ("numbers.Count", "Count", "call it: Count("),
        ("numbers.Take()", "Take", "write Take(count)"),
        ("numbers.Where(3)", "Where", "needs a lambda"),
        ("numbers.Where(n => n = 3)", "= 3", "compare with =="),
        ("@$curproces.Id", "@", "did you mean @$curprocess?"),
        ("@$curprocess.TTD", "TTD", "needs a trace"),
        ("(struct nod *)0", "struct", "did you mean node?"),
        ("1 + * 2", "*", "is not a pointer"),
        ('1 < "a"', "<", "cannot compare"),
        ('1 + "open', '"', "never closed"),
        ("1 + 1f", "1f", "write 0x1f"),
        ("1,q", "q", "there are x, d"),
        ("wild->key + 1", "+", "cannot read memory at 0x10"),
        ("(@$f = n => @$f(n))(1)", None, "nests more than"),
        ("(" * 5000 + "1", None, "nests more than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_get_a_caret_and_advice(core, expression, culprit, words):
    lines = hindcast("query", core, expression, status=1).stderr.splitlines()
    assert words in "\n".join(lines)
    caret = next(i for i, line in enumerate(lines) if line.strip() == "^")
    assert lines[caret - 1][lines[caret].index("^") :].startswith(culprit or "")
