// The recorded process's address space, as /proc shows it.
#pragma once

#include "base/buffer.h"
#include "target/target.h"

struct mapping {
    struct region region; // its flags equal enum map_flags
    uint64_t inode;
};

struct mappings {
    int dir; // the caller's
    int fd;  // stays open: the process may later drop the privileges that let us open it
    struct buffer text;
    VEC(struct mapping) all;
    uint64_t stack_limit;
    bool fresh; // cleared whenever the process has run
};

struct error *mappings_init(struct mappings *mappings, int dir, int64_t pid);
void mappings_deinit(struct mappings *mappings);
void mappings_refresh(struct mappings *mappings); // unless fresh; earlier pointers are void

const struct mapping *mappings_at(struct mappings *mappings, uint64_t address);
const struct mapping *mappings_labelled(struct mappings *mappings, const char *label);
// The room that the main stack may grow into counts as taken.
bool mappings_free(struct mappings *mappings, uint64_t start, uint64_t end);
uint64_t mappings_lowest_extent(const struct mappings *mappings, const struct mapping *mapping);
// Returns what that adds to the room, which may be nothing.
struct region mappings_raise_stack_limit(struct mappings *mappings, uint64_t limit);

// The very file behind a mapping, or -1.
int mapping_open(int dir, const struct mapping *mapping);
