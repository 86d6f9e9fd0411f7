#include "base/map.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

uint64_t hash_bytes(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

void map_deinit(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}

static size_t home_of(const struct map *map, uint64_t key)
{
    key = (key ^ key >> 32) * 0x9e3779b97f4a7c15;
    return (key ^ key >> 32) & (map->capacity - 1);
}

// The entry that holds a non-zero key, or the free one where it belongs.
static struct map_entry *probe(const struct map *map, uint64_t key)
{
    size_t i = home_of(map, key);
    while (map->entries[i].key && map->entries[i].key != key)
        i = (i + 1) & (map->capacity - 1);
    return &map->entries[i];
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 16;
    map->entries = xcalloc(map->capacity + 1, sizeof *map->entries);
    map_each (entry, &old)
        *(entry->key ? probe(map, entry->key) : &map->entries[map->capacity]) = *entry;
    free(old.entries);
}

union map_value *map_find(const struct map *map, uint64_t key)
{
    if (!map->count)
        return NULL;
    if (!key)
        return map->has_zero ? &map->entries[map->capacity].value : NULL;
    struct map_entry *entry = probe(map, key);
    return entry->key ? &entry->value : NULL;
}

union map_value *map_slot(struct map *map, uint64_t key)
{
    if (map->count >= map->capacity / 4 * 3)
        grow(map);
    struct map_entry *entry = key ? probe(map, key) : &map->entries[map->capacity];
    if (key ? !entry->key : !map->has_zero) {
        *entry = (struct map_entry){.key = key};
        map->has_zero |= !key;
        map->count++;
    }
    return &entry->value;
}

void *map_get(const struct map *map, uint64_t key)
{
    const union map_value *value = map_find(map, key);
    return value ? value->pointer : NULL;
}

bool map_remove(struct map *map, uint64_t key)
{
    if (!map_find(map, key))
        return false;
    map->count--;
    if (!key) {
        map->has_zero = false;
        return true;
    }
    // Pull later entries of the run back, so that no probe stops early at the hole.
    size_t mask = map->capacity - 1, hole = probe(map, key) - map->entries;
    for (size_t i = (hole + 1) & mask; map->entries[i].key; i = (i + 1) & mask) {
        if (((i - home_of(map, map->entries[i].key)) & mask) >= ((i - hole) & mask)) {
            map->entries[hole] = map->entries[i];
            hole = i;
        }
    }
    map->entries[hole].key = 0;
    return true;
}

struct map_entry *map_next(const struct map *map, struct map_entry *previous)
{
    size_t i = previous ? (size_t)(previous - map->entries) + 1 : 0;
    while (i < map->capacity && !map->entries[i].key)
        i++;
    return i < map->capacity || (i == map->capacity && map->has_zero) ? &map->entries[i] : NULL;
}

struct string_entry {
    union map_value value;
    struct string_entry *same_hash;
    size_t size;
    char key[];
};

void string_map_deinit(struct string_map *map)
{
    map_deinit(&map->by_hash);
    arena_deinit(&map->arena);
    map->count = 0;
}

static struct string_entry *find_in_chain(struct string_entry *entry, const void *key, size_t size)
{
    while (entry && (entry->size != size || (size && memcmp(entry->key, key, size) != 0)))
        entry = entry->same_hash;
    return entry;
}

union map_value *string_map_find(const struct string_map *map, const void *key, size_t size)
{
    struct string_entry *chain = map_get(&map->by_hash, hash_bytes(key, size));
    struct string_entry *entry = find_in_chain(chain, key, size);
    return entry ? &entry->value : NULL;
}

union map_value *string_map_slot(struct string_map *map, const void *key, size_t size)
{
    union map_value *chain = map_slot(&map->by_hash, hash_bytes(key, size));
    struct string_entry *entry = find_in_chain(chain->pointer, key, size);
    if (!entry) {
        entry = arena_alloc(&map->arena, 1, sizeof *entry + size + 1);
        entry->same_hash = chain->pointer;
        entry->size = size;
        if (size)
            memcpy(entry->key, key, size);
        chain->pointer = entry;
        map->count++;
    }
    return &entry->value;
}

const char *string_map_intern(struct string_map *map, const void *key, size_t size)
{
    return CONTAINER_OF(string_map_slot(map, key, size), struct string_entry, value)->key;
}
