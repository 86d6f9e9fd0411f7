// The recorded program's files, read-only: see "Host I/O Packets" in the GDB manual.
#pragma once

#include "replay/timeline.h"

struct gdb_file {
    bool is_open;
    uint64_t id; // in the trace; if 0, `fd` has the content
    int fd;
    uint64_t size;
    uint64_t run_start, run_end; // of the latest reads that followed one another
};

struct gdb_files {
    VEC(struct gdb_file) handles;
};

void gdb_files_deinit(struct gdb_files *files);
// `request` is what follows "vFile:".
void gdb_files_answer(struct gdb_files *files, struct timeline *timeline, const char *request,
                      struct buffer *reply);
