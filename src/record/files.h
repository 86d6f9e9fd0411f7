// The files that the process maps. The trace holds what a replay needs of each, once.
#pragma once

#include "record/writer.h"

struct files {
    struct writer *writer;
    struct string_map known; // identity → id
    struct map stored;       // keys of the blocks that are in the trace
    uint64_t count;
};

void files_deinit(struct files *files);

// Whether anything but the program's own stores may change what the mapping shows.
bool file_is_volatile(int fd, const char *path, unsigned flags);

// Returns the file's id. With `content`, stores the part that is mapped, or all of an ELF file,
// for its symbols.
uint64_t files_add(struct files *files, int fd, const char *path, uint64_t offset, uint64_t size,
                   bool content);
