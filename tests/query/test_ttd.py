"""The TTD objects, on programs that do each thing a known number of times."""

import re
import time
from datetime import datetime

import pytest
from support import compile_program, hindcast_json
from support.queries import check, prompt, query
from support.record import needs_recorder, record

pytestmark = needs_recorder
TTD = "@$cursession.TTD"
EVENTS = "@$curprocess.TTD.Events"


def calls(pattern):
    return f'{TTD}.Calls("{pattern}")'


def record_counted(folder, *flags):
    plugin = compile_program("query/plugin.c", "-shared", "-fPIC")
    return record(folder / "t.hct", compile_program("query/counted.c", *flags), plugin).trace


@pytest.fixture(scope="module", params=["-O0", "-O2"])
def trace(request, tmp_path_factory):
    return record_counted(tmp_path_factory.mktemp("trace"), request.param)


def test_calls(trace):
    add, mixed = calls("counted!add"), calls("mixed")
    cases = {
        f"{add}.Count()": 100,
        f"{add}.Select(c => c.Parameters.b)": list(range(100)),
        f"{add}.Last().ReturnValue": 4950,
        f"{add}.All(c => c.TimeStart < c.TimeEnd && c.FunctionAddress == &add)": True,
        f"{add}.First().Stack.Take(2).Select(f => f.Function)": ["add", "main"],
        f"{TTD}.Calls((char *)add + 1).First().Function": "counted!add",
        f'{calls("*!fibon*")}.First().ReturnValue': 55,
        f'{calls("fibonacci")}.Count()': 177,
        f'{calls("fibonacci")}.Where(c => c.Parameters[0] == 7).Select(c => c.ReturnValue)': [13]
        * 3,
        f'{TTD}.Calls("add", "many", "counted!a?d").Count()': 101,
        f'{mixed}.Select(c => c.Parameters.name + "")': ["first", "second"],
        f"{mixed}[0].Parameters.scale": 0.5,
        f"{mixed}[1].Parameters.pair": {"whole": 2, "part": 5},
        f"{mixed}[1].Parameters.large": {"a": 7, "b": 8, "c": 10},
        f"{mixed}[0].ReturnValue": {"whole": 10 + ord("f"), "part": 2.5},
        f'{calls("many")}[0].Parameters': [1, 2, 3, 4, 5, 6, -7],
        f'{calls("many")}[0].ReturnValue': {"a": 6, "b": 15, "c": -7},
        f'{calls("count_down")}[1].ReturnValue': 1,
        f'{calls("count_down")}.Select(c => c.ReturnValue)': [0, 1, 2],
        f'{calls("jumps")}.Select(c => c.TimeEnd)': ["FFFFFFFFFFFFFFFE:0"],
        f'{calls("bump")}.CountBy(c => c.UniqueThreadId).OrderBy(g => g.Key)': [
            {"Key": 2, "Count": 20},
            {"Key": 3, "Count": 30},
        ],
        f'{calls("bump")}[0].ReturnValue': None,
        f'{calls("plugin!plugged")}.Select(c => c.ReturnValue)': [0, 10, 20, 0, 10],
        f'{calls("libc!strlen")}.Count(c => (char *)c.Parameters[0] == "measured")': 7,
    }
    check(trace, cases)


def test_without_debug_info_parameters_are_registers(tmp_path):
    trace = record_counted(tmp_path, "-g0")
    row = query(trace, f'{calls("add")}[3]')
    assert [word & 0xFFFFFFFF for word in row["Parameters"][:2]] == [3, 3]
    assert row["ReturnValue"] == 6 and row["EventType"] == "Call"
    assert query(trace, f'{TTD}.Memory(&total, "w").Count()') == 100


@pytest.mark.parametrize(
    "pattern, reason",
    [
        ("never_used", "never called"),
        ("always_inlined", "inlined wherever it is used"),
        ("counted!fibonaci", "no such symbol.*near names: fibonacci"),
        ("counted!getpid", "there is libc!getpid"),
        ("libz!add", "no module matches 'libz'; the trace has .*plugin"),
    ],
)
def test_an_empty_answer_says_why(trace, pattern, reason):
    document = hindcast_json("query", trace, calls(pattern))
    assert document["result"] == [] and re.search(reason, document["notes"][0])


def test_memory(trace):
    def memory(variable, mask):
        return f'{TTD}.Memory(&{variable}, &{variable} + 1, "{mask}")'

    sums = [n * (n + 1) // 2 for n in range(100)]
    tenth = f'{calls("add")}[10].TimeStart, {calls("add")}[20].TimeStart'
    cases = {
        f'{memory("total", "w")}.Select(m => m.Value)': sums,
        f'{memory("total", "w")}.Select(m => m.OverwrittenValue)': [0] + sums[:-1],
        f'{memory("total", "r")}.Count()': 100,
        f'{memory("total", "rw")}.Take(3).Select(m => m.AccessType)': ["Read", "Write", "Read"],
        f'{memory("total", "c")}.Count()': 99,
        f'{memory("same", "w")}.Count() + ":" + {memory("same", "c")}.Count()': "107:0",
        f'{memory("shared_count", "w")}.Select(m => m.ThreadId).Distinct().Count()': 2,
        f'{memory("received", "w")}.Select(m => new {{ m.Source, m.Size, m.Value }})': [
            {"Source": "Kernel", "Size": 8, "Value": int.from_bytes(b"kernel!", "little")}
        ],
        f'{TTD}.Memory(add, (char *)add + 1, "e").Count()': 100,
        f'{TTD}.Memory(add, (char *)add + 1, "e")[0].Value % 256 == *(uint8_t *)add': True,
        f'{TTD}.MemoryForPositionRange(&total, &total + 1, "w", {tenth}).Count()': 10,
        f'{TTD}.PinObjectPosition(total, {calls("add")}[4].TimeStart)': 6,
        "total": 4950,
    }
    check(trace, cases)


def test_events_and_threads(trace):
    plugin = 'e => e.Module.Name.EndsWith("/plugin")'
    thread_of_call = "@$curprocess.TTD.Threads.Single(t => t.Id == c.ThreadId).Lifetime"
    within_life = "(life => life.MinPosition <= c.TimeStart && c.TimeEnd < life.MaxPosition)"
    cases = {
        f"{EVENTS}.Where({plugin}).Select(e => e.Type)": ["ModuleLoaded", "ModuleUnloaded"] * 2,
        f'{EVENTS}.Count(e => e.Type == "ThreadCreated")': 3,
        f'{EVENTS}.Count(e => e.Type == "ThreadTerminated")': 3,
        f'{EVENTS}.Where(e => e.Type == "Exception").Select(e => e.Exception.Name)': ["SIGUSR1"],
        f"{EVENTS}.OrderBy(e => e.Position).SequenceEqual({EVENTS})": True,
        "@$curprocess.TTD.Threads.Select(t => t.UniqueId)": [1, 2, 3],
        "(@$life = @$curprocess.TTD.Lifetime).MinPosition.Percent": 0,
        "@$life.MaxPosition.Percent": 100,
        f'{calls("bump")}.All(c => {within_life}({thread_of_call}))': True,
    }
    check(trace, cases)
    then = query(trace, "@$curprocess.TTD.Lifetime.MaxPosition.ToSystemTime()")
    assert abs(datetime.fromisoformat(then).timestamp() - trace.stat().st_mtime) < 60
    assert datetime.fromisoformat(then).timestamp() <= time.time()


def test_moving_and_searching_from_there(trace):
    process, thread = "@$curprocess.TTD", "@$curthread.TTD"
    cases = {
        f'(@$here = (@$call = {calls("add")}[50]).TimeEnd).SeekTo() == {process}.Position': True,
        "total": 1225,
        f'{process}.PrevMemoryAccess("w", &total, 4).Value': 1225,
        f'{process}.PrevMemoryAccess("e", add, 1).Position == @$call.TimeStart': True,
        f'{process}.NextMemoryAccess("w", received, 8, &shared_count, 4).Size': 8,
        f'{process}.NextMemoryAccess("e", never_used, 1)': None,
        f'{thread}.PrevRegisterWrite("eax").Value': 1275,
        f'{thread}.NextRegisterWrite("eax", 1326).Position <= {calls("add")}[51].TimeEnd': True,
        f'{process}.NextModuleAccess("plugin").ModuleName.EndsWith("plugin")': True,
        f'{process}.PrevModuleAccess().Position < {calls("add")}[0].TimeStart': True,
        f'{calls("bump")}.Last().TimeStart.SeekTo() > @$here': True,
        "@$curframe.Function": "bump",
        f"{process}.SetPosition(0) == {process}.Lifetime.MinPosition": True,
        "total + 0": 0,
    }
    check(trace, cases)
    assert "FFFFFF:0" in prompt(trace, f'dx {process}.SetPosition("FFFFFF:0")', status=1)


def test_parameters_are_right_at_a_function_s_first_instruction(trace):
    arrive = f'{calls("add")}[5].TimeStart.SeekTo()'
    result = query(trace, f"new {{ P = {arrive}, L = @$curframe.Parameters }}")
    assert result["L"] == {"a": 10, "b": 5}


def test_variable_history(trace):
    arrive = f'{calls("triangle")}[0].TimeStart.SeekTo()'
    result = query(trace, f"new {{ P = {arrive}, H = @$curframe.TTD.VariableHistory() }}")
    history = {variable["Name"]: variable["Values"] for variable in result["H"]["Variables"]}
    assert [entry["Value"] for entry in history["sum"]][-5:] == [0, 1, 3, 6, 10]
    assert [entry["Value"] for entry in history["rows"]] == [4]


def test_heap(trace):
    during = (
        f'(c => h => h.TimeStart > c.TimeStart && h.TimeStart < c.TimeEnd)({calls("use_heap")}[0])'
    )
    rows = query(trace, f"{TTD}.Data.Heap().Where({during})")
    assert [(row["Action"], row["Size"]) for row in rows] == [
        ("Alloc", 1001),
        ("ReAlloc", 500002),
        ("Free", None),
        ("Alloc", 1003),
        ("Free", None),
        ("Alloc", 1004),
        ("Free", None),
    ]
    assert all(row["Flags"] == 8 * (row["Function"] == "calloc") for row in rows)
    assert {row["Heap"] for row in rows} == {"0x0"}
    addresses = [row["Address"] for row in rows]
    assert addresses[1::2] == addresses[2::2] and rows[1]["PreviousAddress"] == addresses[0]


def test_exceptions_and_classes(tmp_path):
    trace = record(tmp_path / "t.hct", compile_program("query/throws.cc"), status=139, whole=False)
    thrown = f'{EVENTS}.Where(e => e.Type == "Exception").Select(e => e.Exception)'
    sell = calls("shop::Till::sell")
    cases = {
        f'{thrown}.Select(x => x.Type + " " + x.Name)': [
            *["CPlusPlus std::invalid_argument"] * 2,
            "CPlusPlus shop::SoldOut",
            "Hardware SIGSEGV",
        ],
        f"{thrown}.Last().RecordAddress": "0x0",
        f"{thrown}.Last().Position.Stack[0].Function": "main",
        f"{sell}.Select(c => c.Parameters.price)": [-2, -1, 0, 1, 2],
        f"{sell}.Select(c => c.Parameters.this->takings)": [0, 0, 0, 0, 1],
        f"{sell}[0].Parameters.item": "tea",
        f"{sell}.Select(c => c.ReturnValue)": [None] * 3 + ["tea sold"] * 2,
    }
    check(trace.trace, cases)
