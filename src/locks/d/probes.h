// The probes that a script can name: BEGIN, END, lockstat's eleven, and ticks made on demand.
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum d_probe_index {
    D_BEGIN,
    D_END,
    D_ADAPTIVE_ACQUIRE,
    D_ADAPTIVE_ACQUIRE_ERROR,
    D_ADAPTIVE_BLOCK,
    D_ADAPTIVE_RELEASE,
    D_ADAPTIVE_SPIN,
    D_RW_ACQUIRE,
    D_RW_RELEASE,
    D_RW_SPIN,
    D_SPIN_ACQUIRE,
    D_SPIN_RELEASE,
    D_SPIN_SPIN,
    D_FIRST_TICK,
    D_MAX_PROBES = 64,
};

#define D_PROBE_BIT(index) (UINT64_C(1) << (index))
#define D_LOCKSTAT_PROBES (D_PROBE_BIT(D_FIRST_TICK) - D_PROBE_BIT(D_ADAPTIVE_ACQUIRE))

enum {
    D_RW_WRITER,
    D_RW_READER,
};

enum {
    D_MAX_ARGUMENTS = 3
};

// Its function is always empty, and its id is its index plus one.
struct d_probe {
    const char *provider, *module, *name;
    const char *arguments[D_MAX_ARGUMENTS]; // the names of their types; NULL after the last
    uint64_t interval_ns;                   // of a tick
};

struct d_probes {
    struct d_probe items[D_MAX_PROBES];
    size_t count;
};

void d_probes_init(struct d_probes *probes);

// Sets a bit for each probe that "provider:module:function:name" matches. Fields may be empty,
// hold wildcards, or be left out from the left.
struct error *d_probes_match(struct d_probes *probes, struct arena *arena, const char *description,
                             uint64_t *matched);
// Why a description matches nothing.
struct error *d_probes_explain(const struct d_probes *probes, const char *description);
