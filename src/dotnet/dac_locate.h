// Finds the DAC that belongs to a target's runtime, and decides whether it may be loaded.
#pragma once

#include "target/target.h"

struct dac_file {
    int fd;
    const char *path;    // in the target's arena
    const char *version; // the runtime's, such as "8.0.15"; NULL if unknown
    int runtime;         // the runtime's own file, checked by its build id; or -1
};

// `given` is the user's choice, or NULL for the one beside the runtime.
struct error *dac_locate(struct target *target, const struct module *runtime, const char *given,
                         struct dac_file *out);
void dac_file_close(struct dac_file *file);

// The file of that name in the folder of `path`. The caller frees it.
char *path_beside(const char *path, const char *name);
