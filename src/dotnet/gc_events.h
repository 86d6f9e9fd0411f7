// The ids of the collector's events. Their layouts are in ClrEtwAll.man in dotnet/runtime.
#pragma once

enum gc_event {
    GC_EVENT_START = 1,
    GC_EVENT_END = 2,
    GC_EVENT_RESTARTED = 3,
    GC_EVENT_HEAP_STATS = 4,
    GC_EVENT_SUSPENDING = 9,
    GC_EVENT_ALLOCATION_TICK = 10,
    GC_EVENT_TYPES = 15,
    GC_EVENT_ROOTS = 16,
    GC_EVENT_DEPENDENT_HANDLES = 17,
    GC_EVENT_NODES = 18,
    GC_EVENT_EDGES = 19,
    GC_EVENT_STATICS = 38,
};
