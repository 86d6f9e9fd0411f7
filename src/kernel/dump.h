// What a kernel's dump, or a pasted view of one, tells beyond the target's threads.
// It all belongs to the target.
#pragma once

#include "target/target.h"

// One path through the frame records of a running task that has no registers.
struct recovered_chain {
    struct stack stack; // begins with the frames that probably returned already, if any
    size_t doubtful;    // how many frames after those may have returned too
    const char *inside; // the function that the innermost live frame called, if the code tells
    uint64_t sp, pc;    // with which a debugger shows the live part
    double likelihood;  // from 0 to 1
};

// What a word of a raw stack is.
enum word_role {
    WORD_PLAIN,
    WORD_LIVE_RECORD,  // the saved frame pointer of a record in the best chain
    WORD_STALE_RECORD, // of one in its part that probably returned
    WORD_OTHER_RECORD,
};

struct stack_word {
    uint64_t address, value;
    const char *symbol; // "schedule+0x5c", or NULL
    enum word_role role;
};

enum user_mode {
    USER_MODE_NO,
    USER_MODE_POSSIBLE,
    USER_MODE_LIKELY,
    USER_MODE_YES, // by its registers
};

enum end_marker {
    END_MARKER_UNKNOWN,
    END_MARKER_INTACT,
    END_MARKER_OVERWRITTEN,
};

#define TASK_UNKNOWN (-1)

struct kernel_task {
    uint64_t address;
    int64_t pid, tgid, uid, flags, cpu; // or TASK_UNKNOWN
    char state;                         // the letter of /proc, or 0
    bool on_cpu;
    bool in_interrupt;
    enum user_mode user_mode;
    bool may_sleep_long; // though in state D: it is frozen, or a fatal signal would wake it
    uint64_t off_cpu_ns; // since it last ran, at least; 0 if unknown
    uint64_t stack_start, stack_size;
    uint64_t stack_used; // at its deepest; 0 if unknown
    enum end_marker end_marker;
    bool hit_guard_page;
    const struct recovered_chain *chains; // best first; NULL unless the stack was recovered
    size_t chain_count;
    const struct stack_word *words; // the raw stack, if the options asked for it
    size_t word_count;
};

struct log_line {
    uint64_t time_ns;
    unsigned level;
    bool is_kernels; // not written by a program
    bool continues;  // follows a line feed within a record, which a task's name can put there
    const char *text;
};

struct kernel_dump {
    const char *release; // or NULL
    unsigned word_size;  // in bytes
    unsigned cpu_count;  // these four are 0 if unknown
    unsigned page_size, address_bits;
    uint64_t ram_base;
    bool has_ram_base;
    const char *panic; // the message, or NULL
    const char *fault; // the log's line about the fault before it, or else the last; or NULL
    VEC(struct kernel_task) tasks; // one for each of the target's threads
    VEC(struct log_line) log;
};

const struct kernel_dump *kernel_dump_of(const struct target *target); // NULL if it is no kernel
struct kernel_dump *kernel_dump_attach(struct target *target);
// Adds the task and its thread.
struct thread *kernel_dump_add_task(struct target *target, struct kernel_dump *dump,
                                    const struct kernel_task *task, const char *name);
struct kernel_task kernel_task_unknown(void);
bool task_is_kernel_thread(const struct kernel_task *task);
const char *kernel_state_name(char state); // "sleeping"
