// Files from the servers that DEBUGINFOD_URLS names. Without it, nothing is loaded or sent.
#pragma once

#include "symbols/elf_file.h"

enum debuginfod_kind {
    DEBUGINFOD_EXECUTABLE,
    DEBUGINFOD_DEBUG_FILE,
};

// A descriptor, or -1. `problem` is set when the user should hear why, and otherwise left alone.
int debuginfod_fetch(enum debuginfod_kind kind, struct build_id id, const char **problem);
