// The memory of one replay: its stores on top of the dump, and what the dump says of each.
#pragma once

#include "kernel/a64_entry.h"

// Whether a store has happened, as the word that the dump has there suggests.
enum a64_sign {
    SIGN_NONE,
    SIGN_LOCK_DIFFERS,
    SIGN_LOCK_HELD,
    SIGN_RECORD_INTACT, // which the store would have destroyed
    // These go by the value.
    SIGN_LOCAL_DIFFERS,
    SIGN_CONSTANT_DIFFERS,
    SIGN_OTHER_DIFFERS,
    SIGN_SAME,
    SIGN_COUNT,
};

struct a64_word {
    struct a64_value value, dumped;
    uint64_t read, written, known; // its bits: read before being written; written; with a value
    enum a64_sign sign;
};

struct a64_stores {
    struct a64_memory memory;
    struct a64_entries *entries;
    VEC(struct a64_word) words;
    struct map places; // address -> 1 + index among the words
    uint64_t changed;  // the sources that were read and then written
    unsigned signs[SIGN_COUNT];
    double odds;       // that the stores so far have all happened, against none
    bool is_overtaken; // a lock has just been released that the dump shows free
};

void a64_stores_init(struct a64_stores *stores, struct a64_entries *entries);
void a64_stores_deinit(struct a64_stores *stores);
