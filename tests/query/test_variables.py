"""The program's variables and the debugger's objects, from several compilers' DWARF."""

import platform
import re

import pytest
from support.queries import check, prompt, query
from support.targets import gdb

NOT_SAVED = {"error": "in a register that was not saved"}
BUILDS = {
    "gcc-O0": (None, "-O0"),
    "gcc-O2": (None, "-O2"),
    "dwarf3": (None, "-O2", "-gdwarf-3"),
    "clang-O2": ("clang", "-O2"),
}


@pytest.fixture(scope="module", params=BUILDS)
def core(request, core_of):
    compiler, *flags = BUILDS[request.param]
    return core_of("data.c", *flags, compiler=compiler)


def frame_of(function):
    frames = "@$curprocess.Threads.First().Stack.Frames"
    return f'{frames}.First(f => f.Function == "{function}")'


def test_globals(core):
    cases = {
        "numbers": [5, 3, 8, 3, -1, 9],
        "matrix[1][2]": 6,
        "head->next->key": 2,
        "(*head).next.next.next": "0x0",
        "head->next == &table[1] && table + 2 - head == 2": True,
        "table[0].ratio": 0.1,
        "table[2].raw": 0xBF800000,
        "*(numbers + 2)": 8,
        "((struct node *)(uintptr_t)&table[1])->key": 2,
        "(unsigned char)numbers[4] + (int)2.9": 257,
        "*(short *)&numbers[4]": -1,
        "(enum colour)5": "GREEN",
        "colour == BLUE && (int)colour == -2": True,
        "rights": "READABLE | SHARED",
        "bits": {"low": 5, "middle": -9, "wide": 0x123456789A, "last": True},
        "label": 'café "x"\n',
        "wide.Length": len("wide €".encode()),
        "all_ones == -1 && huge == -1 && all_ones + 1 > all_ones": True,
        "third": pytest.approx(1 / 3, abs=1e-15),
        "precise": -1.25,
        "handler == twice": True,
        "hidden": 77,
        "data!hidden": 77,
        "twice::calls": 41,
        "per_thread": 1,
        "sizeof(struct node) + sizeof(packed) + sizeof numbers + sizeof(numbers[0])": 68,
        "sizeof(long long) * sizeof(char *)": 64,
        "(long)&((struct node *)0)->next": 16,
        "@$nameof(&table[1].next, 8) + @$nameof(&matrix[1][2])": "table[1].nextmatrix[1][2]",
        "@$nameof(&table[2], sizeof *table) + @$nameof((char *)&huge + 1)": "table[2]huge+0x1",
        "@$nameof(16)": None,
        "wild->key": {"error": "cannot read memory at 0x10"},
    }
    check(core, cases)
    assert prompt(core, "~1s", "dx per_thread").endswith(" : 2 [Type: int]\n")


def test_locals(core, request):
    middle, inlined = frame_of("middle"), frame_of("inlined")
    cases = {
        f"{middle}.Parameters.count": 4,
        f"{middle}.Parameters.corner": {"x": 11, "y": 21},
        f"{middle}.LocalVariables.hidden": 104,
        f"{middle}.LocalVariables.sized[3]": 9,
        f"{inlined}.Parameters": {"depth": 5},
        f'@$nameof(&{middle}.LocalVariables.sized[0]).StartsWith("sized")': True,
        f'{inlined}.LocalVariables.ToDisplayString().Split("doubled").Count()': 2,
        f"{inlined}.IsInlined": True,
    }
    check(core, cases)
    # clang leaves it in a register that the call may have changed.
    gone = query(core, f"new {{ {middle}.Parameters.gone }}")["gone"]
    assert gone == (1234 if "clang" not in request.node.name else NOT_SAVED)
    number = query(core, f"{middle}.Attributes.FrameNumber")
    text = prompt(core, f".frame {number:x}", "dv /i /t", "dx hidden + corner.x", "dx ::hidden")
    assert "param int count = 4\nparam point corner = {x=11, y=21}\n" in text
    assert "local int hidden = 104\n" in text and "depth" not in text
    assert re.search(r"corner.x : 115\n::hidden +: 77", text)


def test_split_dwarf(core_of):
    cases = {"per_thread": 1, "head->key": 1, f'{frame_of("middle")}.Parameters.count': 4}
    check(core_of("data.c", "-gsplit-dwarf"), cases)


def test_objects(core):
    cases = {
        "@$curprocess.Name": "data",
        "@$curprocess.Threads.Select(t => t.Index)": [0, 1],
        "@$curprocess.Threads[@$curprocess.Id].Id == @$tid": True,
        "@$cursession.Processes.First().Id == @$curthread.Id": True,
        "Debugger.Sessions[0].Processes.First().Id == @$curprocess.Id": True,
        '@$curprocess.Modules["libc"].Name.EndsWith("libc.so.6")': True,
        "@$curprocess.Modules.Count(m => (size_t)&head - m.BaseAddress < m.Size)": 1,
        "@$curframe.Attributes.InstructionOffset == @$ip": True,
        "@$curstack.Frames[0].Attributes.StackOffset == @$csp": True,
        f'{frame_of("main")}.File.EndsWith("data.c")': True,
    }
    check(core, cases)


@pytest.mark.parametrize("build", [(None, "-O1"), ("clang++", "-O1", "-fstandalone-debug")])
def test_classes(core_of, build):
    core = core_of("classes.cc", *build[1:], compiler=build[0])
    cases = {
        "otter": {
            "tag": 99,
            "legs": 4,
            "depth": 30,
            "name": "a name too long to be stored inline",
            "diet": "Meat",
        },
        "animal->legs + animal->depth": 34,
        "(zoo::Animal *)&otter == animal && (char *)animal != (char *)&otter": True,
        "(zoo::Otter *)(zoo::Swimmer *)&otter == &otter": True,
        "otter.population + zoo::Animal::population + zoo::keepers": 27,
        "otter.diet == zoo::Diet::Meat": True,
        "box.content.content": 7,
        "static_cast<zoo::Box<int> *>(&box.content)->content": 7,
        "words": ["b", "a", ""],
        "words.OrderBy(w => w).Last() + words.size() + words[0].Length": "b31",
        "fixed": [1, 2, 3],
        "chain": [4, 5, 6],
        "queue": list(range(199, -1, -1)),
        "sorted": list(range(200)),
        'ages["bo"]': 4,
        "ages.Select(pair => pair.first)": ["ann", "bo"],
        "prices[2] + prices.Count()": 3.5,
        "owned->tag + *shared": 107,
        "owned.get()->tag": 99,
        "*second_word + oldest->first": "aann",
        "*last_link + (*oldest).second + cheapest->second": 37.5,
    }
    check(core, cases)
    text = prompt(core, ".frame 1", "dx depth + hours + keepers", "dx animal", "dx -n words")
    assert "keepers : 39\n" in text and re.search(r"diet +: Meat", text) and "_M_impl" in text


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs Zydis")
def test_disassembly_agrees_with_gdb(core):
    program = query(core, '@$curprocess.Modules.First(m => m.Name.EndsWith("/data")).Name')
    theirs = re.findall(r"0x(\w+) <\+\d+>:", gdb(program, core, commands=["disassemble middle"]))

    def addresses(*commands):
        return [a + b for a, b in re.findall(r"^(\w{8})`(\w{8}) ", prompt(core, *commands), re.M)]

    assert addresses("uf middle+5") == theirs
    assert addresses("u middle L3", "u") == theirs[:11]
    assert addresses(f"ub {theirs[9]} L4") == theirs[5:9]
    assert re.search(r"call 0x\w+  ; data!wait_here", prompt(core, "uf middle"))


def test_dt_lays_out_a_type_and_an_object(core):
    def rows(command):
        return [" ".join(line.split()) for line in prompt(core, command).splitlines()[1:]]

    layout = rows("dt data!node")
    assert layout[0] == "+0x000 key : int"
    assert layout[3:] == ["+0x018 ratio : float", "+0x018 raw : uint32_t"]
    assert rows("dt struct node table+20") == rows("dt head->next") == rows("dt table[1]")
    assert rows("dt head")[0] == "+0x000 key : 1"
    assert rows("dt packed")[1] == "+0x000 middle : Pos 3, 7 Bits"
    assert rows("dt bits")[1] == "+0x000 middle : -9"
    assert rows("dt enum colour") == ["RED = 0n0", "GREEN = 0n5", "BLUE = 0n-2"]
    assert "cannot read memory" in rows("dt node 10")[0]
    assert "no type, nor an object" in prompt(core, "dt 1 + 2", status=1)


def test_s_finds_numbers_and_text(core):
    start = int(query(core, "&numbers"), 16)

    def found(command):
        rows = prompt(core, command).splitlines()
        return [int(row.split()[0].replace("`", ""), 16) - start for row in rows]

    assert found("s -d numbers L6 3") == [4, 12]
    assert found("s numbers L18 8 0 0 0 3") == [8]
    assert 8 in found("s -d 0 L?7fffffffffff 8, 3, -1, 9")
    assert "two" in prompt(core, 's -a poi(table+28) L4 "two"')
    assert prompt(core, "s -d numbers L5 9") == "(not found)\n"
    assert "a text in quotes" in prompt(core, "s -a numbers L4 two", status=1)
