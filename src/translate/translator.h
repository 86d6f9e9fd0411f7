// Answers a runtime's requests for translations, for recording and replay alike.
#pragma once

#include "base/vec.h"
#include "translate/unit.h"

struct guest_mapping {
    uint64_t start, end;
    unsigned flags; // enum map_flags
};

// How the translator sees the process.
struct guest {
    bool (*mapping_at)(struct guest *guest, uint64_t address, struct guest_mapping *out);
    size_t (*read)(struct guest *guest, uint64_t address, void *out, size_t size);
    bool (*is_free)(struct guest *guest, uint64_t start, uint64_t end);
};

struct translator {
    struct guest *guest;
    struct cache cache;
    struct instrumentation instrumentation;
    VEC(struct guest_mapping) code; // sorted: the mappings that code was translated from
    struct map pages;               // page → a copy, for code that cannot change unannounced
    uint64_t large_fetches;         // from large mappings that can change
    feature_set features;           // of every instruction translated
    struct map crowded;             // regions of ZONE_SIZE that have no room for a zone nearby
};

struct translator *translator_create(struct home *home, struct guest *guest, bool replay);
void translator_destroy(struct translator *translator);

// Puts the answer to a pending request of enum request_kind in its place.
struct error *translator_serve(struct translator *translator);

// Forgets the code in a range, and gives up any zone there.
void translator_invalidate(struct translator *translator, uint64_t start, uint64_t end);
// Gives a pc its value among the probes or the careful ones; 0 takes it out. False if it had that.
bool translator_set_site(struct translator *translator, struct map *sites, uint64_t pc,
                         uint64_t value);
