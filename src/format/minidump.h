// The minidump container: its streams, lists, strings, memory and saved registers.
#pragma once

#include "base/arena.h"
#include "base/cpu.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/vec.h"

enum minidump_stream {
    MINIDUMP_THREADS,
    MINIDUMP_THREADS_EX,
    MINIDUMP_MODULES,
    MINIDUMP_MEMORY,
    MINIDUMP_MEMORY64,
    MINIDUMP_EXCEPTION,
    MINIDUMP_SYSTEM,
    MINIDUMP_HANDLES,
    MINIDUMP_UNLOADED_MODULES,
    MINIDUMP_MISC,
    MINIDUMP_MEMORY_INFO,
    MINIDUMP_THREAD_INFO,
    MINIDUMP_THREAD_NAMES,
    MINIDUMP_BREAKPAD,
    MINIDUMP_LINUX_STATUS,
    MINIDUMP_LINUX_AUXV,
    MINIDUMP_LINUX_MAPS,
    MINIDUMP_STREAM_COUNT,
};

struct minidump_range {
    uint64_t address, size, offset;
};

// It borrows the file's bytes.
struct minidump {
    struct cursor file;
    struct cursor streams[MINIDUMP_STREAM_COUNT]; // what is there of each; `data` NULL if nothing
    VEC(struct minidump_range) memory;            // by address, without overlaps
    uint64_t memory_lost;                         // bytes that are listed but not in the file
    string_vec damage;                            // in words
    struct arena arena;
};

// Records of one size, all of which are in the file.
struct minidump_list {
    struct cursor bytes;
    size_t count, record_size;
};

bool minidump_recognise(const void *data, size_t size);
// Fails only if no stream can be found. Deinitialise `out` either way.
struct error *minidump_parse(const void *data, size_t size, struct minidump *out);
void minidump_deinit(struct minidump *dump);
void minidump_damage(struct minidump *dump, const char *format, ...) PRINTF_LIKE(2, 3);

// A stream that starts with a count.
struct minidump_list minidump_counted_list(struct minidump *dump, enum minidump_stream stream,
                                           size_t record_size);
// A stream that starts with the sizes of its header and its records, and then a count.
struct minidump_list minidump_sized_list(struct minidump *dump, enum minidump_stream stream,
                                         size_t least_record_size);
struct minidump_list minidump_thread_list(struct minidump *dump);
struct cursor minidump_record(const struct minidump_list *list, size_t index);
// Reads a size and an offset from `record`, and gives the bytes that they name.
struct cursor minidump_location(const struct minidump *dump, struct cursor *record);
// One line of UTF-8, which lasts as long as `dump`; NULL if it is empty or not in the file.
const char *minidump_string(struct minidump *dump, uint64_t offset);
// Copies memory up to the first byte that the dump lacks.
size_t minidump_read(const struct minidump *dump, uint64_t address, void *out, size_t size);

// From a CONTEXT structure. False if it is short or lacks the program counter.
bool minidump_context(struct cursor context, enum cpu cpu, struct registers *out);
// For the 64-bit CONTEXT of a thread that was running 32-bit code: its x86 registers.
bool minidump_compatibility_context(struct cursor context, struct registers *out);
