// Follows ARM64's chain of frame records, across interrupt stacks and exception frames.
#pragma once

#include "kernel/a64_code.h"
#include "kernel/frames.h"

struct a64_record {
    uint64_t fp, pc;
    bool is_final;
    // The record is part of the registers that an exception saved, so no call precedes its pc.
    bool is_exception;
    uint64_t link, sp; // from those registers
};

bool a64_read_record(struct kernel *kernel, uint64_t address, struct a64_record *out);

// In a leaf, a prologue or an epilogue, the caller is only in x30. Returns it then, else 0.
uint64_t a64_unrecorded_caller(struct a64_code *code, uint64_t pc, uint64_t link, uint64_t fp);

void a64_add_frames(struct a64_code *code, const struct a64_record *at, frame_vec *frames);

// What a task saved when it left its CPU.
struct registers a64_saved_context(struct kernel *kernel, uint64_t task);

// With x30 unknown, the pc is taken for a return address.
enum stack_end a64_unwind(struct a64_code *code, const struct registers *registers,
                          frame_vec *frames);
