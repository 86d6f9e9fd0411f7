// Writes any target that has memory and regions as a sparse ELF core.
#pragma once

#include "format/core.h"
#include "target/target.h"

// All zeroes is an empty one.
struct dump {
    struct target *target;
    struct buffer head, notes;
    VEC(struct core_segment) segments;
    range_vec data;      // the memory to copy, by address
    uint64_t size;       // of the file, holes included
    uint64_t disk_size;  // the most that it can take where holes are free
    uint64_t unreadable; // once written: the bytes of `data` that became zeroes
};

struct error *dump_plan(struct target *target, struct dump *out);
// To an empty file, or to a pipe. Gives up when `*cancelled` is set, as by a signal handler.
struct error *dump_write(struct dump *dump, int fd, const volatile int *cancelled);
void dump_deinit(struct dump *dump);
