// The .gcdump files of PerfView, Visual Studio and dotnet-gcdump. There is no specification:
// the layout is that of GCHeapDump.cs, Graph.cs and MemoryGraph.cs in dotnet/diagnostics.
//
// A file holds types, then each node's offset in a blob, the blob, each node's address, and facts
// about the process. A node is its type, its size if that is not the type's, and its children.
// The roots are a tree of nodes without size, named like "[static var Shop.Cache.Entries]".
#pragma once

#include "base/graph.h"

// .NET's ticks of 100 ns count from the year 1.
#define GCDUMP_TICKS_PER_MS 10000
#define GCDUMP_UNIX_EPOCH_MS INT64_C(62135596800000)
#define GCDUMP_END_OF_TIME_MS INT64_C(315537897600000) // the year 10000

bool gcdump_recognise(const void *data, size_t size);
// Finishes the graph, which keeps no pointer into the data.
struct error *gcdump_read(const void *data, size_t size, struct graph *graph);
// Writes the objects of a finished graph that its roots lead to. `fd` may be a pipe.
struct error *gcdump_write(const struct graph *graph, int fd);
