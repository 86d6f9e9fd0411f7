"""What pasting and saving do to a listing. Each quirk takes text and gives text or bytes."""

import html
import json
import re
import textwrap

PAGER = "--Type <RET> for more, q to quit, c to continue without paging--"
OLD_PAGER = "---Type <return> to continue, or q <return> to quit---"
PROSE = [
    "Hallo! Seit dem Update hängt der Dienst (siehe Thread 3, #2 in der Liste).",
    "程序卡住了，下面是所有线程的堆栈：",
    "#1 and #2 look odd to me, at least at first sight",
    "Спасибо за помощь!",
]
HEADER = re.compile(r'\W*(\d+  Id:|Thread [\d(]|TID \d|thread #|OS Thread Id)|".*nid=')


def each_line(change):
    def quirk(text):
        return "".join(change(n, line) + "\n" for n, line in enumerate(text.splitlines()))

    return quirk


def prose(text):
    between = each_line(
        lambda n, line: f"\n{PROSE[n % 4]}\n\n{line}" if HEADER.match(line) else line
    )
    return "\n".join([*PROSE, "", between(text), *PROSE, ""])


def word_wrap(width):
    options = {"break_long_words": False, "break_on_hyphens": False}
    return each_line(lambda n, line: "\n".join(textwrap.wrap(line, width, **options)))


def terminal_wrap(width):
    def cut(_, line):
        return "\n".join(re.findall(f".{{1,{width}}}", line))

    return each_line(cut)


def pager(prompt):
    return each_line(lambda n, line: f"{prompt}\n{line}" if n % 3 == 2 else line)


def logger(n, line):
    level, source = [("INFO ", "main"), ("ERROR", "pool-1 watchdog")][n % 2]
    return f"2031-03-04 10:15:{n % 60:02},{n % 1000:03} {level} [{source}] app.Dump - {line}"


TEXT = {
    "prose": prose,
    "quoted": each_line(lambda n, line: f"> {line}"),
    "quoted twice": each_line(lambda n, line: f">>{line}"),
    "fenced": lambda text: f"```text\n{text}\n```\n",
    "fenced tightly": lambda text: f"```{text.strip()}```",
    "indented": each_line(lambda n, line: f"    {line}"),
    "unindented": each_line(lambda n, line: line.strip()),
    "blanks collapsed": each_line(lambda n, line: " ".join(line.split())),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "timestamps": each_line(lambda n, line: f"2031-03-04T10:15:{n % 60:02}.{n:07}Z {line}"),
    "syslog": each_line(lambda n, line: f"Mar  4 10:15:{n % 60:02} db-1 dump.sh[812]: {line}"),
    "logger": each_line(logger),
    "container": each_line(lambda n, line: f"web_1  | {line}"),
    "tag": each_line(lambda n, line: f"[stderr] {line}"),
    "uptime": each_line(lambda n, line: f"[{n * 3.7:12.6f}] {line}"),
    "JSON log": each_line(lambda n, line: json.dumps({"log": line + "\n", "stream": "stdout"})),
    "mail wrap": word_wrap(72),
    "wide wrap": word_wrap(100),
    "terminal wrap": terminal_wrap(80),
    "pager": pager(PAGER),
    "old pager": pager(OLD_PAGER),
    "pager inline": each_line(lambda n, line: PAGER + line if n % 5 == 4 else line),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "multiplication signs": lambda text: text.replace("0x", "0\u00d7"),
    "curly quotes": lambda text: re.sub(r'"(.*?)"', "\u201c\\1\u201d", text),
    "trailing blanks": each_line(lambda n, line: line + "  "),
    "entities": html.escape,
    "entities twice": lambda text: html.escape(html.escape(text)),
    "colours": lambda text: re.sub(r"0x\w+", "\x1b[34m\\g<0>\x1b[m", text),
}
SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-8 BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 LE": lambda text: text.encode("utf-16-le"),
    "UTF-16 BE": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.replace(" ", "\u00a0").encode("cp1252", "replace"),
}
COMBINATIONS = [
    ["mail wrap", "prose", "quoted", "CRLF"],
    ["terminal wrap", "timestamps", "colours", "UTF-16"],
    ["pager", "unindented", "multiplication signs", "quoted", "entities", "Windows-1252"],
    ["logger", "fenced", "prose", "no-break spaces", "UTF-16 BE"],
    ["mail wrap", "pager", "syslog", "quoted twice"],
    ["syslog", "terminal wrap"],
]
CASES = [[name] for name in [*TEXT, *SAVED]] + COMBINATIONS


def apply(names, text):
    for name in names:
        text = {**TEXT, **SAVED}[name](text)
    return text if isinstance(text, bytes) else text.encode()
