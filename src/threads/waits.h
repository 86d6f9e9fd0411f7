// Who waits for whom: asks the wait resolvers, and follows the chains of owners.
#pragma once

#include "base/map.h"
#include "threads/triage.h"

// What resolving the waits of many threads has in common.
struct wait_finder {
    struct triage *triage;
    struct map by_inner_id; // thread indices
    struct map lock_names;  // by address
};

struct wait_finder wait_finder_for(struct triage *triage);
void wait_finder_deinit(struct wait_finder *finder);
// Its kind is WAIT_NONE if the thread waits for no lock or thread that we know.
struct lock_wait wait_finder_resolve(struct wait_finder *finder,
                                     const struct triaged_thread *thread);

// Sets each thread's `chain` and `owns_awaited_lock`.
void waits_follow_chains(struct triage *triage);
