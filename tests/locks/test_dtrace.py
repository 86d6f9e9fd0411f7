"""The D language and the command line. Nothing here enters the kernel: see test_dtrace_guest.py."""

import os
import random
import re
import signal
import subprocess

import pytest

from support import HINDCAST, hindcast, read_until, wait_until


def run(script, *args, **options):
    return hindcast("dtrace", "-qn", script, *args, **options)


def begin(body, *args):
    return run(f"BEGIN {{ {body}; exit(0); }}", *args).stdout.removesuffix("\n")


def chart(*rows):
    lines = ["", "           value  ------------- Distribution ------------- count    "]
    lines += [f"{label:>16} |{'@' * bar:<40} {count:<9}" for label, bar, count in rows]
    return "\n".join(lines) + "\n"


def test_expressions_agree_with_the_c_compiler(tmp_path):
    rng = random.Random(1)
    types = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    signs = "& | ^ == != < <= > >= && ||".split()

    def expression(depth):
        if not depth:
            return f"v{rng.randrange(len(types))}"
        a, b, c = (expression(rng.randrange(depth)) for _ in range(3))
        narrow = rng.choice([name for name in types if "64" not in name])
        return rng.choice(
            [
                *(f"({a} {sign} {b})" for sign in rng.sample(signs, 4)),
                # What overflows an int is cut at once, since D would keep the upper bits.
                f"(({narrow})({a} {rng.choice('+-*')} {b}))",
                f"((int64_t){a} {rng.choice('+-*')} {b})",
                f"({a} {rng.choice('/%')} (({b} & 60) - 34))",
                f"(({narrow})(-{a} << ({b} & 31)))",
                f"({a} >> ({b} & 31))",
                f"({rng.choice('~!')}{a})",
                f"(({rng.choice(types)}){a})",
                f"({a} ? {b} : {c})",
                f"({a} + 3l * {b} - 1 < {c} == 1 | 4)",
            ]
        )

    declarations = "".join(f"{name} v{i};" for i, name in enumerate(types))
    lines = [f"v{i} = {rng.getrandbits(64):#x}u;" for i in range(len(types))]
    for _ in range(200):
        lines.append(f"v{rng.randrange(8)} {rng.choice('+-^')}= {expression(2)};")
        lines.append(f'printf("%lld\\n", (long long){expression(4)});')
    body = "\n".join(lines)
    source = f"#include <stdio.h>\n#include <stdint.h>\n{declarations} int main() {{ {body} }}"
    command = ["cc", "-fwrapv", "-w", "-xc", "-", "-o", tmp_path / "c"]
    subprocess.run(command, input=source, text=True, check=True)
    result = hindcast("dtrace", "-qs", "-", input=f"{declarations} BEGIN {{ {body} exit(0) }}")
    assert result.stdout == subprocess.check_output(tmp_path / "c", text=True) + "\n"


@pytest.mark.parametrize(
    "body, expected",
    [
        ("trace(5 * 1000 * 1000 * 1000)", "5000000000"),
        ("trace(010 + 0x10 + 'a'); trace(-7 / 2); trace(1 ^^ 2)", "121-30"),
        ("trace(x++); trace(++x); trace(x--); trace(x)", "0221"),
        ("n = 5; trace(n * 1000000000 / 10); n *= 1000000000; trace(n)", "500000000705032704"),
        ("x = x + 4294967296; trace(x)", "4294967296"),
        ('a["k", 1] = 5; a["k", 1] *= 3; trace(a["k", 1]); trace(a["k", 2])', "150"),
        ('self->s[1] = "x"; trace(self->s[1]); self->s[1] = 0; trace(self->s[1] == NULL)', "x1"),
        ("x = 1; self->x = 2; this->x = 3; trace(x * 100 + self->x * 10 + this->x)", "123"),
        (
            'trace("abcdefghi" < "abcdefghj"); trace("ab" >= "abc"); trace(probename != "BEGIN")',
            "100",
        ),
        ('trace(pid == $pid ? "a long string, this" : probename)', "a long string, this"),
        ("0 && x++; 1 || x++; pid || x++; trace(x)", "0"),
        (
            "p = (int *)16; p++; trace((long)(p + 1)); trace(p - (int *)0); trace(sizeof(*p))",
            "2454",
        ),
        (
            'printf("%5d|%-5d|%05x|%#o|%c|%%|%.2s|%*d", 1, 2, 255, 8, 65, "abc", 3, 7)',
            "    1|2    |000ff|010|A|%|ab|  7",
        ),
        (
            'printf("%x %d %u %hhd %p %S", -1, -1ul, -1, 255, 255, "a\\n")',
            "ffffffff 18446744073709551615 4294967295 -1 ff a\\n",
        ),
        (
            'printf("%s:%s:%s:" "%s\\t\\101", probeprov, probemod, probefunc, probename)',
            "dtrace:::BEGIN\tA",
        ),
        (
            '@ = sum(10); normalize(@, 5); printa("%@d", @); denormalize(@); printa(" %@d", @)',
            "2 10",
        ),
        ('@[1] = max(-4); clear(@); printa("%d=%@d", @)', "1=0"),
        ('@[1] = sum(3); @[2] = sum(1); @[3] = sum(2); trunc(@, 2); printa("%d ", @)', "3 1 "),
        ('@[1] = sum(3); @[2] = sum(1); @[3] = sum(2); trunc(@, -1); printa("%d ", @)', "2 "),
        ('@ = count(); trunc(@); printa("%@d", @)', ""),
        (
            '@a["x"] = count(); @b["x"] = avg(5); @b["a longer key"] = avg(9);'
            'printa("%s %@d %@d,", @a, @b)',
            "a longer key 0 9,x 1 5,",
        ),
    ],
)
def test_statements(body, expected):
    assert begin(body) == expected


def test_default_layout():
    result = hindcast(
        "dtrace",
        "-n",
        'BEGIN { trace(1); trace("s"); trace(2ul);'
        '@["b", 1, 2l] = sum(9); @["a", 3, 4l] = sum(10) }'
        "BEGIN { n++ } BEGIN { exit(0) } END",
    )
    assert result.stderr == "dtrace: description 'BEGIN ' matched 4 probes\n"
    assert re.sub(r"(?m)^[ \d]{2}\d(?= {6}\d +:)", "CPU", result.stdout).splitlines() == [
        "CPU     ID                    FUNCTION:NAME",
        f"CPU      1 {':BEGIN':>32}  {1:10}  {'s':33} {2:20}",
        f"CPU      1 {':BEGIN':>32} ",
        f"CPU      2 {':END':>32} ",
        "",
        f"  {'b':50} {1:8} {2:16} {9:16}",
        f"  {'a':50} {3:8} {4:16} {10:16}",
    ]


def test_histograms():
    assert begin("@ = quantize(-1); @ = quantize(0); @ = quantize(3, 4)") == "\n" + chart(
        (-2, 0, 0), (-1, 7, 1), (0, 7, 1), (1, 0, 0), (2, 27, 4), (4, 0, 0)
    )
    body = "".join(f'@["k"] = lquantize({n}, 0, 20, 10);' for n in (-1, 0, 9, 20))
    assert begin(body) == f"\n  {'k':50}" + chart(
        ("< 0", 10, 1), (0, 20, 2), (10, 0, 0), (">= 20", 10, 1)
    )
    for value, label in ("0x7fffffffffffffff", 2**62), ("1l << 63", -(2**62)):
        assert f"\n{label} |@" in begin(f"@ = quantize({value})")


def test_sorting_options():
    body = '@["b"] = sum(1); @["a"] = sum(2); @["c"] = sum(1); printa("%s", @)'
    orders = [begin(body, *flags) for flags in ([], ["-xaggsortkey"], ["-x", "aggsortrev"])]
    assert orders == ["bca", "abc", "acb"]


SCRIPT = """#!/usr/sbin/dtrace -s
/* A comment
 * of two lines, with { and / in it. */
#pragma ident "sample"
#pragma D option quiet  /* why */
  #pragma D option defaultargs
inline int LIMIT = $1 + 1;
inline string WHO = $$2;
self uint64_t since, *where;
this int half;
unsigned long seen[string, struct mutex *];

dtrace:::BEGIN { printf("%s %d [%s]\\n", WHO, $3, $$4); }  // to the end of the line
profile:::tick-$1ms /self->since == 0 && ticks / 1 < LIMIT/
{
\tthis->half += ++ticks / 2;
\tseen["a", NULL]++;
}
tick-$1ms
/ticks == LIMIT/ /* done */
{ printf("%d %d\\n", this->half, seen["a", 0]); exit(ticks) }
"""


@pytest.mark.parametrize(
    "newline, encoding",
    [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "ascii"), ("\r\n", "utf-16")],
)
def test_a_script_as_people_save_it(tmp_path, newline, encoding):
    path = tmp_path / "script.d"
    path.write_bytes(SCRIPT.replace("\n", newline).encode(encoding))
    assert (
        hindcast("dtrace", "-s", path, 3, "some one", status=4).stdout == "some one 0 []\n2 4\n\n"
    )


def test_a_link_named_dtrace_is_an_interpreter(tmp_path):
    (tmp_path / "dtrace").symlink_to(HINDCAST)
    script = tmp_path / "hello.d"
    script.write_text(f"#!{tmp_path}/dtrace -qs\nBEGIN {{ trace($1 * 2); exit(0); }}")
    script.chmod(0o700)
    assert subprocess.check_output([script, "21"], text=True) == "42\n"


def test_inputs_run_in_order(tmp_path):
    (tmp_path / "b.d").write_text('BEGIN { trace("b") }')
    last = 'BEGIN { trace("c"); exit(0) }'
    run('BEGIN { trace("a") }', "-s", tmp_path / "b.d", "-n", last, "-o", tmp_path / "out")
    assert (tmp_path / "out").read_text() == "abc\n"


@pytest.mark.parametrize(
    "script, message",
    [
        ("BEGIN {\n  x = ^;\n}", 'expected an expression before ";"'),
        ("BEGIN { x = 1 ^y = 2 }", 'expected ";"'),
        ("BEGIN { x = 1;^", 'expected "}"'),
        ("BEGIN { ^/* x }", "never closed"),
        ('BEGIN { trace(^"x) }', 'closing " is missing'),
        ("^spin-aquire {}", "did you mean spin-acquire"),
        ("BEGIN, ^syscall::read:entry {}", "syscall provider is not supported"),
        ("^profile-97 {}", "profile-97 probe is not supported"),
        ("^tick-0s {}", "needs a rate"),
        ("BEGIN { ^if (1) { x = 1 } }", "the if statement is not supported"),
        ("BEGIN { trace(^copyinstr(0)) }", "copyinstr() is not supported"),
        ('BEGIN { ^system("date") }', "system() is not supported"),
        ("BEGIN { @ = ^stddev(1) }", "stddev() is not supported"),
        ("BEGIN { trace(^vtimestamp) }", "vtimestamp is not supported"),
        ("BEGIN { trace(^1.5) }", "floating point is not supported"),
        ("^#include <x.h>\nBEGIN {}", "#include is not supported"),
        ("^#pragma D option flowindent\nBEGIN {}", "flowindent is not supported"),
        ("^typedef int x;", "typedef declaration is not supported"),
        ("^struct s { int a; };", "defining a struct"),
        ('BEGIN { printf(^"%f", 1) }', "%f is not supported"),
        ("BEGIN { trace(^exename) }", "did you mean execname"),
        ("BEGIN /^self->x/ {}", "self->x is never declared or assigned"),
        ("BEGIN /pid == ^$target/ {}", "-c or -p"),
        ("BEGIN { trace(^$1) }", "$1 is not defined"),
        ("BEGIN { ^pid = 1 }", "pid cannot be assigned"),
        ('BEGIN { x = 1; x = ^"s" }', "expected integer, not string"),
        ("BEGIN /execname == ^1/ {}", "expected string, not integer"),
        ("spin-acquire { trace(^args[1]) }", "out of range for lockstat:::spin-acquire"),
        ("BEGIN { @a = count(); @a = ^sum(1) }", "@a is a count() elsewhere"),
        ('BEGIN { @a[1] = count(); @a[^"s"] = count() }', "key 1 of @a is integer"),
        ("BEGIN { @a[1] = count(); ^@a = count() }", "has 1 key elsewhere"),
        ("BEGIN { @ = lquantize(1, 5, ^5) }", "expected a constant from 6"),
        ("END { printa(^@none) }", "never given a value"),
        ('END { printa(^"%s", @) } BEGIN { @[1] = count() }', "%s cannot show key 1"),
        ('BEGIN { printf(^"%d %d", 1) }', "has no value"),
        ('BEGIN { printf("%d", 1, ^2) }', "no conversion"),
        ('BEGIN { s = "ab"; trace(^s[1]) }', "indexing a string or a pointer is not supported"),
        ("BEGIN { trace(1 ^/ 0) }", "division by zero"),
    ],
)
def test_errors_point_at_the_caret(script, message):
    before = script.partition("^")[0].split("\n")
    result = run(script.replace("^", "", 1), "-e", status=1)
    assert f"-n: line {len(before)}, column {len(before[-1]) + 1}: " in result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(
    "script",
    ["", "\0\1\2\3" * 99, "BEGIN { x = " + "(" * 9999, "BEGIN { x = pid" + " + 1" * 9999 + "}"]
    + ["BEGIN { x = " + "x = " * 9999 + "1 }", "BEGIN { " + 'a[1] = "s";' * 9999 + "}"],
    ids=range(6),
)
def test_hostile_sizes_are_errors(script):
    assert "hindcast: " in hindcast("dtrace", "-s", "-", input=script, status=1).stderr


def test_a_fault_abandons_only_its_clause():
    result = run('BEGIN { z = 0; trace("lost"); trace(1 / z) } BEGIN { trace("next"); exit(0) }')
    assert result.stdout == "next\n"
    assert "(dtrace:::BEGIN): divide-by-zero at -n: line 1, column 39" in result.stderr


def test_only_end_fires_after_exit():
    assert run("BEGIN { exit(2) } BEGIN { trace(1) } END { trace(3) }", status=2).stdout == "3\n"


def test_listing():
    lines = hindcast("dtrace", "-l", "-P", "lockstat").stdout.splitlines()
    assert lines[0] == "   ID   PROVIDER            MODULE                          FUNCTION NAME"
    assert lines[1] == f"    3   lockstat           vmlinux {'':33} adaptive-acquire"
    assert len(lines) == 12 and len(hindcast("dtrace", "-l").stdout.splitlines()) == 14
    assert hindcast("dtrace", "-lvn", "lockstat:::rw-sp?n").stdout.split("rw-spin\n")[1] == (
        "\n\tProbe Description Attributes\n\t\tIdentifier Names: Private\n"
        "\t\tData Semantics:   Private\n\t\tDependency Class: Unknown\n"
        "\n\tArgument Attributes\n\t\tIdentifier Names: Evolving\n"
        "\t\tData Semantics:   Evolving\n\t\tDependency Class: ISA\n"
        "\n\tArgument Types\n\t\targs[0]: struct rwlock *\n\t\targs[1]: uint64_t\n"
        "\t\targs[2]: int\n\n"
    )


def test_a_command_is_the_target():
    output = run("END { trace($target) }", "-c", "sh -c 'echo $$ \"a  b\"'").stdout
    assert re.fullmatch(r"(\d+) a  b\n\1\n", output)
    assert "cannot run /no/such" in run("END {}", "-c", "/no/such", status=1).stderr


def test_a_command_does_not_run_for_a_bad_script_and_ends_with_the_script(tmp_path):
    run("END { oops }", "-c", f"touch {tmp_path}/ran", status=1)
    assert not (tmp_path / "ran").exists()
    pid = int(run("tick-10ms { trace($target); exit(0) }", "-c", "sleep 600").stdout)
    assert not os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("ending", ["interrupt", "exit"])
def test_the_end_prints_the_aggregations(spawn, ending):
    target = spawn("cat")
    script = 'BEGIN { @ = sum(4); printf("up\\n") } END { @ = sum(1) }'
    tracer = spawn(HINDCAST, "dtrace", "-qn", script, "-p", target.pid)
    read_until(tracer, "up")
    tracer.send_signal(signal.SIGINT) if ending == "interrupt" else target.stdin.close()
    assert tracer.stdout.read() == f"\n {5:16}\n" and tracer.wait() == 0
    assert ending == "exit" or target.poll() is None


def test_a_closed_pipe_ends_the_run(spawn):
    tracer = spawn(HINDCAST, "dtrace", "-n", "tick-1ms", stderr=subprocess.DEVNULL)
    tracer.stdout.close()
    assert wait_until(tracer.poll, "the tracer to end") == 1


@pytest.mark.parametrize(
    "args", [[], ["-Cn", "END"], ["-n", "END", "-x", "nonsense"], ["-n", "END", "-p", "x"]]
)
def test_wrong_usage(args):
    assert "usage:" in hindcast("dtrace", *args, status=2).stderr


def test_flags_that_choose_and_describe_probes():
    def listed(*flags):
        return hindcast("dtrace", "-l", *flags).stdout

    assert listed("-m", "vmlinux") == listed("-P", "lockstat")
    assert "Argument Types" in listed("-v", "-m", "vmlinux")
    script = "lockstat:::absent { trace(1); } BEGIN { trace(2); exit(0); }"
    assert "does not match" in run(script, status=1).stderr
    assert run(script, "-Z").stdout.split() == ["2"]
    assert hindcast("dtrace", "-V").stdout == f"dtrace: {hindcast('--version').stdout}"
