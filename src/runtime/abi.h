// What the translator, outside, and the runtime, inside a recorded or replayed process, agree on.
// docs/recorder-design.md explains the whole.
//
// One guest thread runs at a time, so translated code keeps its state at fixed addresses. They lie
// in the "home", a range below 2 GB, which any instruction can address without a register.
#pragma once

// Offsets in the home. Its shared parts have the same offsets in the memory file.
#define HOME_TEXT 0x0         // the runtime's code
#define HOME_PRIVATE 0x20000  // struct hot, then the runtime's variables
#define HOME_SEEDS 0xf0000    // the first page of each zone, from which mremap makes the rest
#define HOME_CONTROL 0x100000 // struct control
#define HOME_TABLES 0x200000  // struct tables
#define HOME_LOG 0x400000     // records on their way out, or in
#define HOME_SPARE 0x1500000  // replay keeps its threads here
#define HOME_SIZE 0x5000000

// Offsets in struct hot and struct cpu_state, for the assembly code.
#define HOT_RCX 0x80
#define HOT_R11 0x88
#define HOT_TARGET 0x90
#define HOT_RESUME 0x98
#define HOT_NEXT 0xa0
#define HOT_CPU 0xa8
#define HOT_RSP 0xb0
#define CPU_FLAGS 0x80

#define EXIT_MISS_NUMBER 0

#ifndef __ASSEMBLER__

#include <stdatomic.h>

#include "format/trace_record.h"

enum {
    GUEST_PAGE = 4096,
    LOG_SIZE = 16 << 20,
    COUNTER_COUNT = 16,
    TABLE_SLOTS = 1 << 16,
    MAX_THREADS = 16384,
    MAX_WATCHED = 16384,
};

// The start of the runtime's code: offsets of its entry points from the home.
struct runtime_header {
    uint32_t start;
    uint32_t table_miss[3]; // by enum table
};

struct hot {
    // A tick takes one from a counter, unless that would leave zero: then it exits instead.
    // Several counters keep neighbouring loops from waiting on one another's stores.
    uint64_t counter[COUNTER_COUNT];
    uint64_t rcx, r11;     // the guest's, while an indirect branch borrows them
    uint64_t target;       // of an indirect branch
    uint64_t resume;       // translated code to continue at
    uint64_t next;         // where the return from the runtime jumps
    struct cpu_state *cpu; // the running thread's, with the runtime's stack just below it
    uint64_t rsp;
    uint64_t leave;   // address of the way into the runtime
    uint64_t scratch; // a register that stands in for a memory operand
    uint64_t address; // the value that it gets
    uint64_t effort;  // left for comparing code, before the next EXIT_SAMPLE
    uint32_t steps;   // instructions since the last tick, in code that counts them
    // A scatter that faults has stored some of its lanes. See runtime/record/scatter.c.
    uint32_t scatter_mask;       // as it began; 0 when none is running
    uint32_t scatter_operand[4]; // struct operand
};

_Static_assert(offsetof(struct hot, rcx) == HOT_RCX && offsetof(struct hot, r11) == HOT_R11 &&
                   offsetof(struct hot, target) == HOT_TARGET &&
                   offsetof(struct hot, resume) == HOT_RESUME &&
                   offsetof(struct hot, next) == HOT_NEXT && offsetof(struct hot, cpu) == HOT_CPU &&
                   offsetof(struct hot, rsp) == HOT_RSP &&
                   offsetof(struct cpu_state, flags) == CPU_FLAGS,
               "the assembly code's offsets");

static inline unsigned counter_for(uint64_t pc)
{
    return (pc ^ pc >> 4 ^ pc >> 8) % COUNTER_COUNT;
}

// An indirect branch jumps through the slot for its target's low 16 bits, with the target in r11.
// The code there checks the target and passes a stranger along a chain that ends in the runtime.
enum table {
    TABLE_JUMP,
    TABLE_RETURN,
    TABLE_STEP, // translations of one instruction
    TABLE_COUNT,
};

struct tables {
    uint64_t slot[TABLE_COUNT][TABLE_SLOTS];
    uint16_t first_return[TABLE_SLOTS]; // the next 16 bits of the target that heads each chain
    uint8_t watched[TABLE_SLOTS]; // 1 where an access with these low bits may hit a watchpoint
};

// A zone holds translated code within reach of the guest's rip-relative operands.
enum {
    ZONE_COUNT = 16,
    ZONE_COLD = 24 << 20,  // exits, after the code that usually runs
    ZONE_MARKS = 48 << 20, // struct mark, by offset
    ZONE_SIZE = 64 << 20,
};

// What a fault at or after an offset in a zone means for the guest.
struct mark {
    uint64_t pc;
    uint32_t offset;
    bool linear;     // copied code follows, so the pc advances with the offset
    bool spilled;    // rcx and r11 are in struct hot
    uint8_t scratch; // this register is in hot.scratch; NO_REGISTER if none
};

enum {
    NO_REGISTER = 0xff
};

enum exit_kind {
    EXIT_MISS = EXIT_MISS_NUMBER, // hot.target is not in the table `detail`
    EXIT_LINK,                    // a direct jump's target has no translation yet
    EXIT_STALE,                   // the guest's code has changed
    EXIT_TICK,                    // a counter ran out, at a return if `detail`; `link` tries again
    EXIT_TICK_TAKEN,              // the same, but the counter reads 0 and `link` is past the tick
    EXIT_STEP,                    // one instruction has run; `detail` is 1 if it ticks
    EXIT_STEP_INDIRECT,           // the same, and it went to hot.target
    EXIT_SYSCALL,
    EXIT_VDSO,        // at a vDSO function that stands for the system call `detail`
    EXIT_INPUT,       // outside values went to the registers in `detail` and to the operand
    EXIT_UNSUPPORTED, // enum unsupported_instruction
    // Only in a recording.
    EXIT_CPUID,
    EXIT_IRET,
    EXIT_ACCESS, // put the operand's address in hot.address, and go on at `link`
    EXIT_COMMIT, // that instruction has written
    EXIT_STRING, // a string instruction that may touch volatile memory; `link` runs it as it is
    EXIT_LONG_STRING, // one that will take long, and likewise
    EXIT_SAMPLE,      // of comparing: the operand is a private page that allows every access
    // Only in a replay. Both go on at `link`.
    EXIT_PROBE, // `detail` holds enum probe
    EXIT_WATCH, // the instruction may touch watched memory
};

enum probe {
    PROBE_INSTRUCTION = 1,
    PROBE_CALL = 2,
    PROBE_RETURN = 4,
};

enum unsupported_instruction {
    UNSUPPORTED_UNKNOWN,
    UNSUPPORTED_32_BIT,
    UNSUPPORTED_ON_SHARED,
};

enum operand_flags {
    OPERAND_READ = 1,
    OPERAND_WRITE = 2,
    OPERAND_ATOMIC = 4,
    OPERAND_MASKED = 8, // only some of the bytes are touched
    OPERAND_FS = 16,
    OPERAND_GS = 32,
    OPERAND_32_BIT = 64,     // the address wraps
    OPERAND_REPEATED = 128,  // rcx times, in the direction flag's sense
    OPERAND_IRREGULAR = 256, // not one run of bytes at the address: gathers, bit strings
    // See lanes.h for these.
    OPERAND_BY_OPMASK = 1 << 9,
    OPERAND_BY_SIGNS = 1 << 10,     // of a vector register's lanes
    OPERAND_COMPRESSED = 1 << 11,   // the chosen lanes lie side by side
    OPERAND_VECTOR_INDEX = 1 << 12, // `index` is a vector register
    OPERAND_WIDE_INDEX = 1 << 13,
    OPERAND_BIT_STRING = 1 << 14, // `selector` is the general register that counts the bits
};

struct __attribute__((packed)) operand {
    int64_t displacement;
    uint16_t size, flags;
    uint8_t base, index, scale; // NO_REGISTER where there is none
    uint8_t selector : 4;       // the register that picks the lanes
    uint8_t lane_shift : 2;
};

_Static_assert(sizeof(struct operand) == sizeof((struct hot){0}.scatter_operand), "its room");

enum {
    MAX_OPERANDS = 2
};

// Follows the code of each exit, which enters the runtime with its address in r11.
struct __attribute__((packed)) exit_record {
    uint64_t pc;
    uint8_t kind;
    uint8_t length; // of the guest's instruction
    uint16_t detail;
    int32_t link;  // from this record
    int16_t steps; // to add to hot.steps
    uint8_t operand_count;
    struct operand operand[];
};

// Both ends treat the other's words as untrusted.
enum request_kind {
    REQUEST_TRANSLATE,  // struct translate_request; answers enum translate_answer, address
    REQUEST_INVALIDATE, // start, end: the code or the zones there are about to go
    REQUEST_PROMOTE,    // pc: a busy target of returns, to be checked first. Drops no code
    REQUEST_PROTECTED,  // page, enum map_flags: a guard has changed it to that
    REQUEST_FIRST_OWN,  // recording and replay number their own from here
};

struct translate_request {
    uint64_t pc;
    uint64_t table; // to enter it in, or TABLE_COUNT
    uint64_t stale; // the present translation is out of date
    // For code in volatile memory, else 0: where its bytes are, as logged and as they really are.
    uint64_t shadow, real, size;
};

enum translate_answer {
    TRANSLATED,
    NOT_MAPPED, // the address is that of the first byte that cannot be fetched
    NOT_EXECUTABLE,
    NO_ANSWER, // the outside has failed
};

struct span {
    uint64_t start, end;
};

// Each side rings the other's bell after writing. See runtime/bell.h.
struct bell {
    _Alignas(64) atomic_uint rings;
    atomic_uint sleeping;
    atomic_uint processor; // where it was last rung
};

struct control {
    struct bell request_bell, answer_bell;
    _Alignas(64) atomic_uint pending; // a request waits for its answer
    uint32_t request;
    union {
        uint64_t word[7];
        struct translate_request translate;
    };

    // The rest changes only while a request is pending.
    _Alignas(64) uint64_t zone_address[ZONE_COUNT]; // 0 while not in use
    uint32_t mark_count[ZONE_COUNT];
    uint32_t watched_count;
    struct span watched[MAX_WATCHED]; // sorted: changing these needs REQUEST_INVALIDATE

    // A robust mutex that the outside holds, so the kernel marks it if the outside dies.
    _Alignas(64) union {
        atomic_uint word;
        char storage[64];
    } alive;

    _Alignas(64) char own[]; // struct record_control or struct replay_control
};

static inline uint64_t page_down(uint64_t address)
{
    return address & -(uint64_t)GUEST_PAGE;
}

static inline uint64_t page_up(uint64_t address)
{
    return page_down(address + GUEST_PAGE - 1);
}

#endif
