// The memory that compiled code shares with the consumer.
#pragma once

#include "base/common.h"

enum {
    D_AREA_SIZE = 32760, // what an instruction's 16-bit offset reaches
    D_MAX_HOOKS = 96,
    D_WAIT_SLOTS = 64,
};

// The maps that come before the program's own.
enum d_map_index {
    D_SHARED_MAP,  // one struct d_shared, then the global variables
    D_CPU_MAP,     // a struct d_cpu for each CPU, then its working memory
    D_RECORDS_MAP, // the ring buffer
    D_MUTEX_MAP,   // a struct d_wait for each thread that waits for a mutex
    D_FIRST_PROGRAM_MAP,
};

struct d_shared {
    uint64_t running;        // once the hooks are all in
    uint64_t generation;     // of the aggregation cells now being written
    uint64_t exited, status; // from exit()
};

enum d_drop {
    D_DROP_RECORD,
    D_DROP_AGGREGATION,
    D_DROP_VARIABLE,
    D_DROP_WAIT,   // no room to note when a wait began
    D_DROP_NESTED, // the event interrupted a probe
    D_DROP_KINDS,
};

enum d_busy {
    D_IDLE,
    D_IN_PROBE,
    D_IN_HELPER, // in the kernel's map code, whose locks are of our own making
};

struct d_wait {
    uint64_t lock, start_ns;
    uint64_t flags; // the contention tracepoint's
};

// Only the probe that has set `busy` touches the rest, so nothing else needs to be atomic.
struct d_cpu {
    uint64_t busy;
    uint64_t drops[D_DROP_KINDS];
    uint64_t helper_calls[D_MAX_HOOKS]; // that take locks, by hook
    struct d_wait spins[D_WAIT_SLOTS];  // by a hash of the lock, since spinning nests
    // The firing.
    uint64_t arguments[3];
    uint64_t pid_tid; // the process id is the upper half
    uint64_t cpu;
    uint64_t timestamp; // 0 until it is asked for
};

enum d_fault {
    D_NO_FAULT,
    D_FAULT_ADDRESS,
    D_FAULT_DIVISION,
};

// What one firing of a clause sends to the consumer. The actions' values follow, unless it faulted.
struct d_record {
    uint32_t clause, probe, cpu;
    uint32_t fault, line, column;
    uint64_t address;
};

// An aggregation is a hash map of cells. Each CPU has cells of its own, and each bucket of a
// histogram is a cell, so that memory goes only to what occurs. The consumer starts a new
// generation and then takes the old cells away, which loses no update.
struct d_cell_key {
    uint32_t bucket;
    uint16_t cpu, generation;
    // The tuple follows.
};

struct d_cell {
    int64_t count;
    int64_t value; // the sum, least or greatest; of a bucket, the sum of the weights
};

enum {
    D_ZERO_BUCKET = 63, // of quantize; the powers of two lie on both sides
    D_POWER_BUCKETS = 127,
};
