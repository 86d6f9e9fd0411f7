// What tracer.c sets up and tracer_maps.c reads. Private to those two.
#pragma once

#include "base/arena.h"
#include "locks/tracer.h"

struct tracer {
    struct bpf_object *object;
    struct bpf_program *describer;
    int excerpt; // a file with the kernel's types that the object reads
    VEC(struct bpf_link *) links;
    struct ring_buffer *ring;
    int64_t ring_allowance; // in bytes
    struct tracer_sink sink;
    struct settings settings;
    volatile struct control *control; // shared with the programs
    int traced, waits, queues, tallies[2], stack_nodes, kernel_stacks;
    int futex_entry, futex_exit; // perf events, or -1; attaching hands them to the links
    uint64_t swept_at;
    string_vec limits;
    struct arena arena;
};
