// The container of a little-endian 64-bit ELF core: its segments and notes. It serves a process's
// core and a kernel's alike; core_notes.h has the meaning of a process's notes.
#pragma once

#include "base/cursor.h"
#include "base/file.h"
#include "base/vec.h"

struct core_segment {
    uint64_t address, physical_address, size;
    uint64_t offset;
    uint64_t stored;  // how many of its first bytes were written to the core
    uint64_t present; // how many of those the file still has
    uint32_t flags;   // PF_R, PF_W, PF_X
};

struct core_note {
    const char *owner; // "CORE", "LINUX", "VMCOREINFO"
    uint32_t type;
    struct cursor data;
};

struct core_file {
    const struct mapped_file *file;    // borrowed
    uint16_t machine;                  // EM_X86_64...
    VEC(struct core_segment) segments; // of memory, by address
    VEC(struct core_segment) note_segments;
    uint64_t expected_size; // more than the file's if that was cut short
};

bool core_file_recognise(const struct mapped_file *file); // of any word size and byte order
// The caller releases `out`, also after a failure.
struct error *core_file_parse(const struct mapped_file *file, struct core_file *out);
void core_file_deinit(struct core_file *core);

// Visits the notes in order; they point into the file. False if some are missing or damaged.
bool core_file_each_note(const struct core_file *core,
                         void (*visit)(struct core_note *note, void *context), void *context);

const struct core_segment *core_file_segment_at(const struct core_file *core, uint64_t address);
// Copies what the file has of one segment from that address on, and returns how much that was.
size_t core_file_read(const struct core_file *core, uint64_t address, void *out, size_t size);

// Steps over the next of a run of ELF notes. False at their end; `notes` has failed if damaged.
bool core_note_next(struct cursor *notes, size_t alignment, struct core_note *out);
void core_note_append(struct buffer *notes, const char *owner, uint32_t type, const void *data,
                      size_t size);

// Appends the headers that begin a core, which the notes must follow, and gives each segment its
// `offset`.
void core_file_lay_out(struct buffer *out, uint16_t machine, uint64_t notes_size,
                       struct core_segment *segments, size_t count);
