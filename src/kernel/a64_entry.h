// The registers with which the function of each frame record began.
#pragma once

#include "kernel/a64_cpu.h"
#include "kernel/a64_tree.h"

struct a64_entry {
    struct a64_cpu cpu; // after the prologue; the pc is 0 if unknown
    // Another's record is intact where the function wrote at its start, or its caller before it.
    bool ended, caller_ended;
};

struct a64_entries {
    struct a64_memory memory;
    struct a64_code *code;
    struct a64_entry *items;     // one for each node
    VEC(struct a64_value) words; // of the dump
    struct map places;           // address -> 1 + index among those
    struct map record_words;
    struct a64_cpu blank; // with what is the same throughout the task
    bool hit_record;      // while they are being found
};

// Also gives an owner to those nodes whose indirect call can be followed.
void a64_entries_find(struct a64_entries *entries, struct a64_code *code,
                      const struct kernel_task *task, a64_node_vec *nodes);
void a64_entries_deinit(struct a64_entries *entries);

struct a64_value a64_entries_load(struct a64_entries *entries, uint64_t address, unsigned size);
// Whether a store there would destroy a record.
bool a64_entries_hit_record(const struct a64_entries *entries, const struct a64_cpu *cpu,
                            uint64_t address);
