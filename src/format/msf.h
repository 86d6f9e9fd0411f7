// The multi-stream container that a PDB file is. It borrows the file's bytes.
#pragma once

#include "base/arena.h"
#include "base/cursor.h"
#include "base/vec.h"

struct msf_stream {
    uint32_t size;
    struct cursor blocks; // their numbers
};

struct msf {
    struct cursor file;
    uint32_t block_size;
    VEC(struct msf_stream) streams;
    struct arena arena;
};

bool msf_parse(struct cursor file, struct msf *out); // deinitialise `out` either way
void msf_deinit(struct msf *msf);
// A stream's bytes; a failed cursor if it is absent or damaged. A stream whose blocks are
// scattered is copied to `arena`.
struct cursor msf_stream(const struct msf *msf, uint32_t index, struct arena *arena);
