// Text copied from Lauterbach's TRACE32: `d.v %y.q` or `%y.l` views of memory, the task table, and
// a task_struct's `stack`, in any order and amid any other text.
#pragma once

#include "base/arena.h"
#include "base/vec.h"

struct trace32_word {
    uint64_t address, value;
    unsigned size;        // 4 or 8
    const char *image;    // "vmlinux"; NULL without a symbol, or if its backslashes were eaten
    const char *function; // or NULL
    uint64_t offset;
    size_t order; // in the text
    size_t width; // of its row, from the bar to the end of the symbol; 0 without one
    bool is_cut;  // it had a symbol, which was cut off
};

struct trace32_task {
    uint64_t address;
    const char *command;
    char state; // the letter of /proc, or 0
    bool is_current;
    int64_t uid, pid, flags, cpu; // or -1
};

// A stack that the text names, by a task_struct's member or by the command that shows it.
struct trace32_stack {
    uint64_t start;
    uint64_t task; // or 0
    bool by_command;
};

struct trace32_text {
    VEC(struct trace32_word) words; // by address, each once
    VEC(struct trace32_task) tasks;
    VEC(struct trace32_stack) stacks;
    size_t conflicts; // words that were pasted again with another value; the last is kept
    size_t cut_symbols;
    bool wide_addresses;
};

void trace32_parse(const void *data, size_t size, struct arena *arena, struct trace32_text *out);
void trace32_deinit(struct trace32_text *text);
