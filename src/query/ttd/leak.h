// What the files behind query/unreleased.h share.
#pragma once

#include "query/ttd/travel.h"
#include "query/unreleased.h"

struct acquisition {
    uint64_t item; // an address or a descriptor
    uint64_t size;
    struct position position;
    uint64_t site; // the same for two that probably have the same stack
    const char *acquirer;
    uint64_t path; // the address of a descriptor's; or 0
    enum holding holding;
};

typedef VEC(struct acquisition) acquisition_vec;

struct run_ledger {
    acquisition_vec blocks, descriptors; // that were never released
    struct map heap_pages;               // where a small block ever began
    uint64_t allocations, openings;
    bool has_allocator;
};

void run_ledger_deinit(struct run_ledger *ledger);
struct error *run_ledger_fill(struct travel *travel, struct position from,
                              struct run_ledger *ledger);
// Sorts the blocks by address, and marks those that the program can reach at the end.
struct error *run_ledger_mark(struct travel *travel, struct position from,
                              struct run_ledger *ledger);
