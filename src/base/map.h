// Hash maps from any 64-bit key, or from a byte string, to a number or pointer.
// All zeroes is an empty map. Adding or removing a key moves the values.
#pragma once

#include "base/arena.h"

union map_value {
    uint64_t number;
    void *pointer;
};

struct map_entry {
    uint64_t key;
    union map_value value;
};

struct map {
    struct map_entry *entries; // `capacity` slots, where key 0 means free, then one for key 0
    size_t capacity, count;
    bool has_zero;
};

void map_deinit(struct map *map);
union map_value *map_find(const struct map *map, uint64_t key); // NULL if absent
union map_value *map_slot(struct map *map, uint64_t key);       // adds a zero value if absent
void *map_get(const struct map *map, uint64_t key);             // the pointer, or NULL
bool map_remove(struct map *map, uint64_t key);

struct map_entry *map_next(const struct map *map, struct map_entry *previous);
#define map_each(entry, map)                                                                       \
    for (struct map_entry * (entry) = map_next(map, NULL); (entry); (entry) = map_next(map, entry))

struct string_map {
    struct map by_hash;
    struct arena arena;
    size_t count;
};

void string_map_deinit(struct string_map *map);
union map_value *string_map_find(const struct string_map *map, const void *key, size_t size);
// Copies the key. Unlike a struct map's, these values never move.
union map_value *string_map_slot(struct string_map *map, const void *key, size_t size);
// The map's own NUL-terminated copy of the key: equal keys give the same pointer.
const char *string_map_intern(struct string_map *map, const void *key, size_t size);

uint64_t hash_bytes(const void *data, size_t size);
