#include "locks/ledger.h"

#include "base/vec.h"

void lock_times_add(struct lock_times *sum, const struct lock_times *more)
{
    sum->count += more->count;
    sum->ns += more->ns;
    sum->spin_ns += more->spin_ns;
    sum->max_ns = MAX(sum->max_ns, more->max_ns);
    sum->unfinished += more->unfinished;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        sum->histogram[i] += more->histogram[i];
}

static int compare_by_time(const void *left, const void *right)
{
    const struct ledger_entry *a = ((const struct map_entry *)left)->value.pointer;
    const struct ledger_entry *b = ((const struct map_entry *)right)->value.pointer;
    return COMPARE(a->times.ns, b->times.ns);
}

static void drop_lighter_half(struct ledger *ledger)
{
    DEFER(vec_deinit) VEC(struct map_entry) lightest = {0};
    map_each (slot, &ledger->entries)
        vec_push(&lightest, *slot);
    vec_sort(&lightest, compare_by_time);
    lightest.count /= 2;
    vec_each (slot, &lightest) {
        struct ledger_entry *entry = slot->value.pointer;
        if (role_waits(entry->key.site.role))
            ledger->dropped_ns += entry->times.ns;
        map_remove(&ledger->entries, slot->key);
        free(entry);
    }
}

void ledger_add(struct ledger *ledger, const struct tally_key *key, const struct tally *tally)
{
    uint64_t hash = hash_bytes(key, sizeof *key);
    struct ledger_entry *entry = map_get(&ledger->entries, hash);
    if (!entry) {
        if (ledger->entries.count >= LEDGER_LIMIT)
            drop_lighter_half(ledger);
        entry = map_slot(&ledger->entries, hash)->pointer = xcalloc(1, sizeof *entry);
        entry->key = *key;
    }
    struct lock_times times = {tally->count,  tally->ns,         tally->spin_ns,
                               tally->max_ns, tally->unfinished, {0}};
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        times.histogram[i] = tally->histogram[i];
    lock_times_add(&entry->times, &times);
    entry->pid = tally->pid;
    if (tally->owner)
        entry->owner = tally->owner;
}

void ledger_deduct(struct ledger *ledger, const struct ledger *reported)
{
    map_each (slot, &reported->entries) {
        const struct ledger_entry *earlier = slot->value.pointer;
        struct ledger_entry *entry = map_get(&ledger->entries, slot->key);
        if (!entry)
            continue;
        struct lock_times *times = &entry->times;
        times->ns -= MIN(times->ns, earlier->times.ns);
        times->spin_ns -= MIN(times->spin_ns, earlier->times.spin_ns);
        times->spin_ns = MIN(times->spin_ns, times->ns);
    }
}

void ledger_clear(struct ledger *ledger)
{
    map_each (slot, &ledger->entries)
        free(slot->value.pointer);
    map_deinit(&ledger->entries);
    *ledger = (struct ledger){0};
}
