#include "format/counter_names.h"

#include "base/strings.h"

#define LAST_GC "dotnet.gc.last_collection."

// The meter of .NET 9 and later, then EventCounters by display name and by id.
static const struct counter_meaning dotnet_counters[] = {
    {"dotnet.process.memory.working_set*", COUNTER_WORKING_SET, 1, COUNTER_AS_IS},
    {"dotnet.process.cpu.time*", COUNTER_CPU, 1, COUNTER_PART},
    {LAST_GC "memory.committed_size*", COUNTER_COMMITTED, 1, COUNTER_AS_IS},
    {LAST_GC "heap.size*=gen0*", COUNTER_GEN0, 1, COUNTER_AS_IS},
    {LAST_GC "heap.size*=gen1*", COUNTER_GEN1, 1, COUNTER_AS_IS},
    {LAST_GC "heap.size*=gen2*", COUNTER_GEN2, 1, COUNTER_AS_IS},
    {LAST_GC "heap.size*=loh*", COUNTER_LOH, 1, COUNTER_AS_IS},
    {LAST_GC "heap.size*=poh*", COUNTER_POH, 1, COUNTER_AS_IS},
    {LAST_GC "heap.fragmentation.size*", COUNTER_FRAGMENTATION, 1, COUNTER_FRAGMENT_BYTES},
    {"dotnet.gc.heap.total_allocated*", COUNTER_ALLOCATED, 1, COUNTER_AS_IS},
    {"dotnet.gc.collections*=gen0*", COUNTER_GEN0_COLLECTIONS, 1, COUNTER_OWN_GEN},
    {"dotnet.gc.collections*=gen1*", COUNTER_GEN1_COLLECTIONS, 1, COUNTER_OWN_GEN},
    {"dotnet.gc.collections*=gen2*", COUNTER_GEN2_COLLECTIONS, 1, COUNTER_AS_IS},
    {"dotnet.gc.pause.time*", COUNTER_PAUSE, 1, COUNTER_AS_IS},
    {"dotnet.timer.count*", COUNTER_TIMERS, 1, COUNTER_AS_IS},
    {"dotnet.assembly.count*", COUNTER_ASSEMBLIES, 1, COUNTER_AS_IS},
    {"dotnet.monitor.lock_contentions*", COUNTER_CONTENTIONS, 1, COUNTER_AS_IS},
    {"dotnet.exceptions*", COUNTER_EXCEPTIONS, 1, COUNTER_PART},

    {"Working?Set*", COUNTER_WORKING_SET, 1e6, COUNTER_AS_IS},
    {"GC?Committed*", COUNTER_COMMITTED, 1e6, COUNTER_AS_IS},
    {"GC?Heap?Size*", COUNTER_HEAP, 1e6, COUNTER_AS_IS},
    {"Gen?0?Size*", COUNTER_GEN0, 1, COUNTER_AS_IS},
    {"Gen?1?Size*", COUNTER_GEN1, 1, COUNTER_AS_IS},
    {"Gen?2?Size*", COUNTER_GEN2, 1, COUNTER_AS_IS},
    {"LOH?Size*", COUNTER_LOH, 1, COUNTER_AS_IS},
    {"POH*Size*", COUNTER_POH, 1, COUNTER_AS_IS},
    {"GC?Fragmentation*", COUNTER_FRAGMENTATION, 0.01, COUNTER_AS_IS},
    {"Alloc*Rate*", COUNTER_ALLOCATED, 1, COUNTER_AS_IS},
    {"Gen?0?GC*", COUNTER_GEN0_COLLECTIONS, 1, COUNTER_AS_IS},
    {"Gen?1?GC*", COUNTER_GEN1_COLLECTIONS, 1, COUNTER_AS_IS},
    {"Gen?2?GC*", COUNTER_GEN2_COLLECTIONS, 1, COUNTER_AS_IS},
    {"Time paused by GC*", COUNTER_PAUSE, 1e-3, COUNTER_AS_IS},
    {"total-pause-time-by-gc*", COUNTER_PAUSE, 1e-3, COUNTER_AS_IS},
    {"*Active?Timer*", COUNTER_TIMERS, 1, COUNTER_AS_IS},
    {"Number of Assemblies*", COUNTER_ASSEMBLIES, 1, COUNTER_AS_IS},
    {"assembly-count*", COUNTER_ASSEMBLIES, 1, COUNTER_AS_IS},
    {"ThreadPool?Thread*Count*", COUNTER_POOL_THREADS, 1, COUNTER_AS_IS},
    {"ThreadPool?Queue?Length*", COUNTER_POOL_QUEUE, 1, COUNTER_AS_IS},
    {"Monitor?Lock?Contention*", COUNTER_CONTENTIONS, 1, COUNTER_AS_IS},
    {"Exception?Count*", COUNTER_EXCEPTIONS, 1, COUNTER_AS_IS},
    {0},
};

// "Gen 0 heap size" is absent: it is that generation's budget, not its size.
static const struct counter_meaning perfmon[] = {
    {"*\\Working Set", COUNTER_WORKING_SET, 1, COUNTER_AS_IS},
    {"*\\Private Bytes", COUNTER_PRIVATE, 1, COUNTER_AS_IS},
    {"*\\Working Set - Private", COUNTER_PRIVATE, 1, COUNTER_AS_IS},
    {"*\\Thread Count", COUNTER_THREADS, 1, COUNTER_AS_IS},
    {"*\\Handle Count", COUNTER_DESCRIPTORS, 1, COUNTER_AS_IS},
    {"*\\# Total committed Bytes", COUNTER_COMMITTED, 1, COUNTER_AS_IS},
    {"*\\# Bytes in all Heaps", COUNTER_HEAP, 1, COUNTER_AS_IS},
    {"*\\Gen 1 heap size", COUNTER_GEN1, 1, COUNTER_AS_IS},
    {"*\\Gen 2 heap size", COUNTER_GEN2, 1, COUNTER_AS_IS},
    {"*\\Large Object Heap size", COUNTER_LOH, 1, COUNTER_AS_IS},
    {"*\\Allocated Bytes/sec", COUNTER_ALLOCATED, 1, COUNTER_PER_SECOND},
    {"*\\# Gen 0 Collections", COUNTER_GEN0_COLLECTIONS, 1, COUNTER_AS_IS},
    {"*\\# Gen 1 Collections", COUNTER_GEN1_COLLECTIONS, 1, COUNTER_AS_IS},
    {"*\\# Gen 2 Collections", COUNTER_GEN2_COLLECTIONS, 1, COUNTER_AS_IS},
    {"*\\Current Assemblies", COUNTER_ASSEMBLIES, 1, COUNTER_AS_IS},
    {"*\\Total # of Contentions", COUNTER_CONTENTIONS, 1, COUNTER_AS_IS},
    {"*\\# of Exceps Thrown", COUNTER_EXCEPTIONS, 1, COUNTER_AS_IS},
    {0},
};

static const struct counter_meaning *find(const struct counter_meaning *table, const char *name)
{
    for (; table->pattern; table++)
        if (wildcard_match(table->pattern, name, true))
            return table;
    return NULL;
}

const struct counter_meaning *counter_of_dotnet_counters(const char *name)
{
    return find(dotnet_counters, name);
}

const struct counter_meaning *counter_of_perfmon(const char *path)
{
    return find(perfmon, path);
}
