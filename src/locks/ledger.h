// Sums of the tallies that BPF hands over, for each lock and stack, in bounded memory.
#pragma once

#include "base/map.h"
#include "locks/bpf/records.h"

struct lock_times {
    uint64_t count, ns, spin_ns, max_ns;
    uint64_t unfinished;
    int64_t histogram[HISTOGRAM_BUCKETS]; // bucket n counts times from 2^n ns
};

void lock_times_add(struct lock_times *sum, const struct lock_times *more);

struct ledger_entry {
    struct tally_key key;
    struct lock_times times;
    uint32_t pid; // of a waiter
    enum lock_owner owner;
};

enum {
    LEDGER_LIMIT = 32768
};

// All zeroes is an empty ledger. When it is full, its lighter half is dropped.
struct ledger {
    struct map entries;  // hash of the key -> struct ledger_entry
    uint64_t dropped_ns; // of waiting
};

void ledger_add(struct ledger *ledger, const struct tally_key *key, const struct tally *tally);
// Takes away the time that `reported` holds for the same locks and stacks.
void ledger_deduct(struct ledger *ledger, const struct ledger *reported);
void ledger_clear(struct ledger *ledger);

static inline bool role_waits(uint32_t role)
{
    return role < ROLE_RELEASES;
}

static inline bool lock_is_user(uint32_t kind)
{
    return kind <= LOCK_USER_RWLOCK;
}
