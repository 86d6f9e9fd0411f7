// The page through which a process that runs natively calls for its recorder. Its address, and the
// words that programs use, are fixed by hindcast/record.h.
#pragma once

#include <pthread.h>

#include "hindcast/record.h"
#include "record/mappings.h"
#include "record/remote_calls.h"

#define BEACON_FILE_NAME "hindcast-beacon"

struct beacon_page {
    atomic_uint mode; // HINDCAST_MANUAL_, or the module traps' nonce; 0 once nobody listens
    atomic_uint bell;
    uint32_t message;
    atomic_uint served;  // the bell's value, as far as traps have been dealt with
    atomic_uint entries; // into modules
    _Alignas(HINDCAST_LIFE_WORD_) pthread_mutex_t life;
};

// Makes one in the process, in place of any that a dead recorder has left. The calling thread's
// end is taken for the recorder's.
struct error *beacon_create(struct remote_calls *calls, int dir, struct mappings *mappings,
                            uint32_t mode, struct beacon_page **out);
void beacon_destroy(struct beacon_page *page); // our side; whoever waits there goes on
bool beacon_is_mapped(struct mappings *mappings);
bool beacon_has_recorder(int memory, struct mappings *mappings);
