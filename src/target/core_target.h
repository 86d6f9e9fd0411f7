// What the files of the back end for a process's ELF core share.
#pragma once

#include "base/map.h"
#include "format/core.h"
#include "target/page_cache.h"
#include "target/target.h"

struct core_target {
    struct target target;
    struct mapped_file file;
    struct core_file core;
    int root;                    // --sysroot, or AT_FDCWD
    const char *outside_root;    // a program that is not under it, or NULL
    VEC(struct region) mappings; // of files
    struct map module_files;     // by module start: one more than the descriptor
    int header_file;             // the file last opened for headers that the core lacks
    const char *header_path;
    bool modules_known, by_debugger;
    struct page_cache cache;
};

int core_root_for(const struct core_target *core, const char *path);

// core_threads.c: takes the threads, the crash, the command and the mappings from the notes.
struct error *core_read_notes(struct core_target *core);

// Once the modules are known: completes the threads from the memory.
void core_finish_threads(struct core_target *core);

// core_link_map.c: finds the mappings of a core that does not list them, as an emulator's does
// not, from the auxiliary vector and the dynamic linker's list.
void core_infer_mappings(struct core_target *core);
