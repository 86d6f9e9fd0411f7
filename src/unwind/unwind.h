// Walks stacks: by unwind tables, else by frame pointers, else by a checked scan.
// What is returned lasts as long as the unwinder, which must not outlive its symbols.
#pragma once

#include "symbols/symbols.h"

struct unwinder *unwinder_create(struct target *target, struct symbols *symbols);
void unwinder_destroy(struct unwinder *unwinder);
DEFINE_SCOPED(unwinder_destroy, struct unwinder *)

// The thread's named stack: its ready frames if the evidence has them, else unwound.
struct stack unwind_thread(struct unwinder *unwinder, const struct thread *thread);

// The named stack that starts at these registers.
struct stack unwind_registers(struct unwinder *unwinder, const struct registers *registers);

// A frame that has not been named, for callers that walk many stacks and show few.
struct machine_frame {
    uint64_t pc, sp;
    uint64_t called; // where the direct call before `pc` goes, or 0
    enum frame_trust trust;
    bool is_return_address;
};

// Fills in up to `limit` frames and returns how many. Reads no line tables.
size_t unwind_machine_frames(struct unwinder *unwinder, const struct registers *registers,
                             struct machine_frame *out, size_t limit);

// The registers as they were in one frame of that stack (inlined frames count), as far as they
// can be recovered, and the frame's canonical frame address or 0. False past the last frame.
bool unwind_frame_registers(struct unwinder *unwinder, const struct registers *innermost,
                            size_t frame, struct registers *out, uint64_t *cfa);

struct frame_state {
    struct registers registers;
    uint64_t cfa;
};

// The same for up to `limit` frames from `first`, in one walk. Returns how many it filled in.
size_t unwind_frame_states(struct unwinder *unwinder, const struct registers *innermost,
                           size_t first, struct frame_state *out, size_t limit);
