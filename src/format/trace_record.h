// The records inside a trace's event chunks; docs/trace-format.md is the reference.
// Freestanding: the code inside recorded and replayed processes uses it too.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A stop says where the running thread was. The effects after it say what happened there.
// The comments list each record's fields, then its data.
enum record_kind {
    // Stops. Their first two fields are the ticks since the last stop and a register checksum.
    RECORD_CALL = 1,    // number, result, flags: a system call or vDSO function returned
    RECORD_INSTRUCTION, // an instruction whose result comes from outside has run
    RECORD_INTERRUPT,   // enum interrupt_place, pc, sp, count left: before an instruction
    RECORD_LAST_STOP = 15,

    // Effects on memory.
    RECORD_WRITE,   // address, enum write_source; the bytes
    RECORD_MAP,     // start, size, enum map_flags, file id or 0, file offset; a label
    RECORD_UNMAP,   // start, size
    RECORD_PROTECT, // start, size, enum map_flags
    RECORD_REMAP,   // start, size, new start, new size, whether the old range stays mapped
    RECORD_DISCARD, // start, size: back to zeroes, or to the file's content

    // Effects on threads. All but the first three concern the running thread.
    RECORD_THREAD_START = 32, // slot, OS id; struct cpu_state. Vectors are the running thread's.
    RECORD_THREAD_END,        // slot
    RECORD_SWITCH,            // slot
    RECORD_REGISTERS,         // a bit for each word of struct cpu_state; those words
    RECORD_VECTORS,           // ; struct packed_vectors, or nothing for the initial state
    RECORD_NAME,              // another thread's slot plus one, or 0; the name
    RECORD_SIGNAL,            // number, si_code, si_addr, whether it ends the process

    // Effects on the world, and facts about it.
    RECORD_OUTPUT = 48, // stream, address, size, checksum; or stream alone and the bytes
    RECORD_TIME,        // nanoseconds since 1970
    RECORD_OPENED,      // descriptor, open flags; the path
    RECORD_EXIT,        // status
    RECORD_IMAGE,       // clock, home address, process id; the auxiliary vector
    RECORD_VDSO,        // address of a function, its system call number
    RECORD_MARK,        // ; a label

    // About the memory of an image.
    RECORD_UNAVAILABLE = 64, // start, size: left out of a ring's window, which never touches it
    RECORD_KEPT,             // start, size: as in the last keyframe. Only on the way to a ring
    RECORD_STORED,           // start, size, offset in the ring's pages. Only in a ring's segments
};

enum stop_field {
    STOP_TICKS,
    STOP_CHECKSUM,
    STOP_CALL_NUMBER = 2,
    STOP_CALL_RESULT,
    STOP_CALL_FLAGS, // CALL_FLAGS of the flags register, or 0 if they are not known
    STOP_PLACE = 2,
    STOP_PC,
    STOP_SP,
    STOP_COUNT_LEFT,
};

// A system call copies the flags to r11, even those that the last instruction left undefined.
enum {
    CALL_FLAGS = 0x8d7 // the arithmetic ones, and the bit that is always set
};

enum interrupt_place {
    PLACE_ANYWHERE, // replay finds it by stepping
    PLACE_TICK,     // before an instruction that ticks
    PLACE_CALL,     // before a system call or vDSO function
    PLACE_STRING,   // part of the way through a repeated string instruction
};

enum write_source {
    WRITE_BY_KERNEL,
    WRITE_BY_OTHERS, // shared memory, as the program was about to read it
    WRITE_OF_IMAGE,
    WRITE_BY_FORCE, // through /proc/self/mem or the like, so perhaps over read-only code
};

enum map_flags {
    MAP_FLAG_READ = 1, // these three equal PROT_*
    MAP_FLAG_WRITE = 2,
    MAP_FLAG_EXECUTE = 4,
    MAP_FLAG_ACCESS = 7,
    MAP_FLAG_SHARED = 8,
    MAP_FLAG_VOLATILE = 16, // others may change it: it starts as zeroes, and WRITEs fill it
};

// General registers go by their hardware numbers.
enum gpr {
    RAX,
    RCX,
    RDX,
    RBX,
    RSP,
    RBP,
    RSI,
    RDI,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15,
    GPR_COUNT,
    WORD_FLAGS = GPR_COUNT,
    WORD_PC,
    WORD_FS,
    WORD_GS,
    WORD_COUNT,
};

struct cpu_state {
    union {
        uint64_t word[WORD_COUNT];
        struct {
            uint64_t gpr[GPR_COUNT];
            uint64_t flags, pc, fs_base, gs_base;
        };
    };
};

enum {
    RECORD_MAX_FIELDS = 7,
    RECORD_HAS_DATA = 0x80, // in the second byte, beside the number of fields
    RECORD_MAX_HEAD = 2 + 10 * (RECORD_MAX_FIELDS + 1),
    RECORD_MAX_DATA = 256 * 1024,
};

struct record {
    enum record_kind kind;
    uint64_t field[RECORD_MAX_FIELDS]; // those that were left out read as 0
    const uint8_t *data;
    size_t size;
};

// Expands to a record's field count and fields, as the writing functions take them.
#define FIELDS(...)                                                                                \
    sizeof((uint64_t[]){__VA_ARGS__}) / 8, (const uint64_t[])                                      \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define NO_FIELDS 0, NULL

static inline bool record_is_stop(enum record_kind kind)
{
    return kind <= RECORD_LAST_STOP;
}

static inline uint8_t *record_put_number(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

// Writes all of a record but its `size` bytes of data, and returns where those go.
static inline uint8_t *record_put_head(uint8_t *out, enum record_kind kind, size_t count,
                                       const uint64_t *fields, size_t size)
{
    *out++ = (uint8_t)kind;
    *out++ = (uint8_t)(count | (size ? RECORD_HAS_DATA : 0));
    for (size_t i = 0; i < count; i++)
        out = record_put_number(out, fields[i]);
    return size ? record_put_number(out, size) : out;
}

static inline const uint8_t *record_get_number(const uint8_t *in, const uint8_t *end,
                                               uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; in < end && shift < 64; shift += 7) {
        *value |= (uint64_t)(*in & 0x7f) << shift;
        if (!(*in++ & 0x80))
            return in;
    }
    return NULL;
}

// Returns what follows the record, or NULL if it is malformed.
static inline const uint8_t *record_get(const uint8_t *in, const uint8_t *end, struct record *out)
{
    if (end - in < 2 || !in[0] || (in[1] & ~RECORD_HAS_DATA) > RECORD_MAX_FIELDS)
        return NULL;
    unsigned count = in[1] & ~RECORD_HAS_DATA, has_data = in[1] & RECORD_HAS_DATA;
    out->kind = in[0];
    in += 2;
    for (unsigned i = 0; i < RECORD_MAX_FIELDS; i++) {
        out->field[i] = 0;
        if (i < count && !(in = record_get_number(in, end, &out->field[i])))
            return NULL;
    }
    uint64_t size = 0;
    if (has_data && (!(in = record_get_number(in, end, &size)) || size > (uint64_t)(end - in)))
        return NULL;
    out->data = in;
    out->size = size;
    return in + size;
}

// Keeps small negative results short.
static inline uint64_t zigzag(int64_t value)
{
    return (uint64_t)value << 1 ^ (uint64_t)(value >> 63);
}

static inline int64_t unzigzag(uint64_t value)
{
    return (int64_t)(value >> 1 ^ -(value & 1));
}

static inline uint64_t checksum_mix(uint64_t sum, uint64_t word)
{
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    return sum ^ sum >> 32;
}

// Leaves the flags out: the undefined ones differ between processors.
static inline uint64_t checksum_registers(const struct cpu_state *cpu)
{
    uint64_t sum = cpu->pc;
    for (unsigned i = 0; i < GPR_COUNT; i++)
        sum = (sum << 7 | sum >> 57) + cpu->gpr[i];
    return checksum_mix(0, sum) >> 43;
}

// For RECORD_INSTRUCTION, where the other registers have changed by the time it is logged.
static inline uint64_t checksum_place(const struct cpu_state *cpu)
{
    return checksum_mix(0, cpu->pc) >> 50;
}

static inline uint64_t checksum_bytes(const uint8_t *bytes, size_t size)
{
    uint64_t sum = size, word;
    for (; size >= 8; bytes += 8, size -= 8) {
        __builtin_memcpy(&word, bytes, 8);
        sum = checksum_mix(sum, word);
    }
    while (size--)
        sum = checksum_mix(sum, *bytes++);
    return sum >> 36;
}
