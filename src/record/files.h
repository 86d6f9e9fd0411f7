// The files that the process maps. The trace holds what a replay needs of each, once.
#pragma once

#include "record/writer.h"

struct known_file {
    uint64_t identity, size;
};

struct files {
    struct writer *writer;
    struct map known;             // hash of the identity → id
    struct map stored;            // keys of the blocks that are in the trace
    VEC(struct known_file) by_id; // from id 1
    u64_vec free_ids;
    uint64_t added;
};

void files_deinit(struct files *files);

// Whether anything but the program's own stores may change what the mapping shows.
bool file_is_volatile(int fd, const char *path, unsigned flags);
bool file_is_data(int fd, const char *path); // neither code nor part of an installation

// Returns the file's id. With `content`, stores the part that is mapped, or all of an ELF file,
// for its symbols.
uint64_t files_add(struct files *files, int fd, const char *path, uint64_t offset, uint64_t size,
                   bool content);
// Whether the trace has all of this part, as far as the file reaches.
bool files_hold(const struct files *files, uint64_t id, uint64_t offset, uint64_t size);
// For a file that a ring has dropped. Its id will be used again.
void files_forget(struct files *files, uint64_t id);
