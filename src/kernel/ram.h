// A machine's physical memory, from raw images, an ELF vmcore or a kdump file.
#pragma once

#include "base/cpu.h"
#include "format/kdump.h"

// Where pieces whose address is not known yet are kept meanwhile.
#define RAM_UNPLACED ((uint64_t)1 << 62)

struct ram_piece {
    uint64_t address, size;
    size_t file;
    uint64_t offset;
};

struct saved_cpu {
    struct registers registers;
    int64_t pid; // of the task that ran, if the kernel wrote this
};

struct ram {
    const char *form; // for people: "raw RAM"
    VEC(struct mapped_file) files;
    VEC(struct ram_piece) pieces; // in the order given
    struct kdump *kdump;          // instead of pieces
    struct buffer vmcoreinfo;     // the container's copy, or empty
    struct buffer notes;          // its ELF notes
    bool truncated;
    struct cached_frame *cache;
    uint8_t *expanded; // the last page of the kdump
    uint64_t expanded_page;
};

void ram_deinit(struct ram *ram);

// Whether the file is an ELF core with a kernel's memory, as against a process's.
bool ram_is_vmcore(const struct mapped_file *file);
// These take over the file.  A raw piece whose address is not known is given RAM_UNPLACED.
struct error *ram_add_vmcore(struct ram *ram, struct mapped_file *file);
struct error *ram_add_kdump(struct ram *ram, struct mapped_file *file);
struct error *ram_add_raw(struct ram *ram, struct mapped_file *file, uint64_t address);

bool ram_has_unplaced(const struct ram *ram);
// One address for each piece.
void ram_get_addresses(const struct ram *ram, u64_vec *addresses);
void ram_set_addresses(struct ram *ram, const uint64_t *addresses);

// Copies memory up to the first byte that the dump lacks, and returns how much that was.
size_t ram_read(struct ram *ram, uint64_t address, void *out, size_t size);

// Visits each address at which the bytes stand, until `visit` returns false. With a `phase` other
// than ANY_PHASE, looks only at that offset of each 4 KiB, which is far quicker.
#define ANY_PHASE UINT64_MAX
void ram_search(struct ram *ram, const void *bytes, size_t size, uint64_t phase,
                bool (*visit)(uint64_t address, void *context), void *context);

// The registers that the notes hold, in their order. The caller frees them.
struct saved_cpu *ram_saved_cpus(const struct ram *ram, enum cpu cpu, size_t *count);

struct error *unsupported_cpu(const char *name);
