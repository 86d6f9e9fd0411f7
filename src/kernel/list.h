// The kernel's circular lists, which in a dump may be broken or may loop.
#pragma once

#include "kernel/kernel.h"

// Appends the addresses of the entries, whose links are at `offset`. False if the list is damaged:
// then it has those that can be reached from either end.
bool list_entries(struct kernel *kernel, uint64_t head, uint64_t offset, u64_vec *out);

// The list_head's own members.
uint64_t list_next(struct kernel *kernel, uint64_t link);
uint64_t list_previous(struct kernel *kernel, uint64_t link);
