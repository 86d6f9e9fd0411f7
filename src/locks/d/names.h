// Names for the addresses that a script records, spelled as DTrace does: module`function+0x1c.
#pragma once

#include "locks/d/types.h"

struct d_names *d_names_create(void);
void d_names_destroy(struct d_names *names);

// The address of a kernel symbol.
struct error *d_names_address(struct d_names *names, const char *symbol, uint64_t *out);

// The strings last as long as `names`. What has no name is given as a number.
const char *d_names_kernel(struct d_names *names, enum d_kind kind, uint64_t address);
const char *d_names_user(struct d_names *names, uint32_t pid, uint64_t address);
// Notes the process's mappings now, because it may be gone when its stacks are printed.
void d_names_remember(struct d_names *names, uint32_t pid);

// Rewrites a key so that keys which print alike are equal, and names a user stack while it can.
void d_names_canonicalise(struct d_names *names, struct d_type type, uint8_t *slot);
