// The kernel's signal frame. Ours must match it: one may outlive the recording, or precede it.
#pragma once

#include <sys/ucontext.h>

#include "runtime/record/runtime.h"

struct signal_frame {
    uint64_t return_address;
    struct {
        uint64_t flags, link;
        stack_t stack;
        mcontext_t machine;
        uint64_t mask;
    } context;
    siginfo_t info;
};

static inline unsigned context_index(unsigned word)
{
    static const uint8_t index[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                    REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                    REG_R12, REG_R13, REG_R14, REG_R15, REG_EFL, REG_RIP};
    return index[word];
}

static inline void context_to_cpu(const greg_t *gregs, struct cpu_state *cpu)
{
    for (unsigned word = 0; word <= WORD_PC; word++)
        cpu->word[word] = gregs[context_index(word)];
    cpu->flags = (cpu->flags & FLAGS_CHANGEABLE) | FLAGS_ALWAYS;
}
