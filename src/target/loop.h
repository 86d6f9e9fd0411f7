// Whether busy threads of a live process get anywhere. CPU time alone cannot tell a spin from a
// computation, but a computation keeps bringing forth new values, and a spin does not.
#pragma once

#include "target/target.h"

// Stops these threads, and no others, a few times, and sets `out[i]` for `ids->items[i]`.
void loop_probe(int64_t pid, const u64_vec *ids, enum thread_loop *out);
