// What the files of `hindcast leak` share, and how another kind of evidence takes the command over.
#pragma once

#include "cli/heap_source.h"
#include "cli/output.h"
#include "heap/leak.h"

struct leak_request {
    char **targets;
    size_t target_count;
    struct heap_options source;
    string_vec symbol_folders;
    struct output output; // open
    double seconds;
    const char *baseline; // or NULL
    const char *process;  // the instance in a Performance Monitor log, or NULL
};

// Handlers are asked before anything is opened.
struct leak_handler {
    // Must not read from a pipe, since that could not be read again.
    bool (*takes)(const struct leak_request *request);
    // Writes the whole report to request->output, which the caller commits.
    struct error *(*run)(struct leak_request *request, bool *found_leak);
};

DECLARE_REGISTRY(leak_handlers, struct leak_handler);

// These gather the evidence and judge it.
struct error *leak_watch(const struct leak_request *request, int64_t pid, struct leak *leak);
struct error *leak_read_files(const struct leak_request *request, struct leak *leak);
