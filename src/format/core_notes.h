// The notes of a 64-bit Linux process's core, laid out as in the kernel's linux/elfcore.h.
#pragma once

#include "base/cpu.h"

// NT_PRSTATUS: this, the general registers, and eight bytes that say whether there are others.
struct core_thread_status {
    int32_t signal, code, error;
    int16_t current_signal, padding;
    uint64_t pending, blocked;
    int32_t id, parent, group, session;
    uint64_t user_seconds, user_microseconds, system_seconds, system_microseconds;
    uint64_t children_times[4];
};

// NT_PRPSINFO. The strings need not end with a NUL.
struct core_process_info {
    char state, state_letter, zombie, nice, padding[4];
    uint64_t flags;
    uint32_t uid, gid;
    int32_t pid, parent, group, session;
    char name[16], arguments[80];
};

// NT_SIGINFO begins with this.
struct core_signal_info {
    int32_t signal, error, code, padding;
    uint64_t address; // of a fault; for a signal that was sent, the low half is the sender
};

// Hindcast's own notes, for what the kernel's have no room for. Fields are only ever appended.
#define CORE_OWNER_HINDCAST "HINDCAST"
enum {
    CORE_NOTE_PROCESS = 0x48430001, // struct core_process_extra, then the command and a NUL
    CORE_NOTE_THREAD = 0x48430002,  // struct core_thread_extra, then the name and a NUL
};

struct core_process_extra {
    uint32_t size; // of this structure, as written
    uint32_t all_threads;
    int64_t inner_pid;
    uint64_t sample_ns;
};

// Of the thread whose NT_PRSTATUS came last.
struct core_thread_extra {
    uint32_t size;  // of this structure, as written
    uint32_t state; // the letter of /proc, or 0
    int64_t inner_id;
    uint64_t known_registers; // a bit for each DWARF number
    uint64_t cpu_ns, sampled_cpu_ns;
    int64_t call_number; // -1 outside a system call
    uint64_t call_args[6];
    uint64_t loop; // 0 unknown, 1 it computes, 2 it only counts, 3 it repeats itself
};

// The general registers as NT_PRSTATUS and ptrace give them.
struct core_registers {
    uint64_t slot[34];
};

enum {
    CORE_X64_RAX = 10,
    CORE_X64_ORIG_RAX = 15, // the number of the system call, or -1
    CORE_X64_CS = 17,
    CORE_X64_SS = 20,
};

enum cpu core_cpu_of_machine(uint16_t machine); // CPU_UNKNOWN if it is not one that we read
uint16_t core_machine_of_cpu(enum cpu cpu);     // or EM_NONE
size_t core_registers_size(enum cpu cpu);
void core_registers_decode(enum cpu cpu, const struct core_registers *raw, struct registers *out);
void core_registers_encode(enum cpu cpu, const struct registers *registers,
                           struct core_registers *out);
