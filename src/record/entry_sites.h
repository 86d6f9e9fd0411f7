// Where a five-byte call can stand at the start of each function of a loaded module.
#pragma once

#include "base/error.h"
#include "runtime/abi.h"
#include "target/target.h"

enum {
    SITE_SIZE = 5
};

// `bytes` are those of `text`, which is unpatched. Fails if the module does not list its
// functions.
struct error *entry_sites_find(struct target *target, const struct module *module, struct span text,
                               const uint8_t *bytes, u64_vec *out);
// Whether a function that starts with `bytes` only returns, and has room for a site.
bool entry_site_is_empty_function(const uint8_t bytes[16]);
