// The parts of the minidump back end. Private to src/target.
#pragma once

#include "base/file.h"
#include "base/map.h"
#include "format/minidump.h"
#include "target/windows.h"

struct minidump_target {
    struct target target;
    struct mapped_file file;
    struct minidump dump;
    struct windows_process windows;
    struct map threads_by_id; // indices
    bool is_wow64;            // a 64-bit dump of a 32-bit process, shown as that process
};

// In this order.
void minidump_load_regions(struct minidump_target *self);
void minidump_load_modules(struct minidump_target *self);
void minidump_load_threads(struct minidump_target *self);
void minidump_load_exception(struct minidump_target *self);
void minidump_load_handles(struct minidump_target *self);

// The first of the modules with this name, in any case; or NULL.
const struct module *minidump_module_named(const struct minidump_target *self, const char *name);
// False, with the thread left as it was, if the context is not usable.
bool minidump_take_context(const struct minidump_target *self, struct cursor context,
                           struct thread *thread);
