// A store that the dump does not show has probably not happened, and one that it shows probably
// has. But if the replay has read a word and written it, the dump may hold the new value already,
// and then what was reckoned from that word tells nothing.
#include "kernel/a64_stores.h"

#include <math.h>

// A replay may have strayed, and an earlier round may have left the same value. So stores are no
// independent witnesses: those after the first count less, and after a few not at all.
static const double ODDS[SIGN_COUNT] = {
    [SIGN_NONE] = 1,
    [SIGN_LOCK_DIFFERS] = 0.007,
    [SIGN_LOCK_HELD] = 10,
    [SIGN_RECORD_INTACT] = 0.02,
    [SIGN_LOCAL_DIFFERS] = 0.2,
    [SIGN_CONSTANT_DIFFERS] = 0.3,
    [SIGN_OTHER_DIFFERS] = 0.8,
    [SIGN_SAME] = 2,
};
static const double WITNESSES[] = {0, 1, 1.6, 2, 2.3};

static struct a64_stores *stores_of(struct a64_memory *memory)
{
    return CONTAINER_OF(memory, struct a64_stores, memory);
}

static struct a64_word *word_at(struct a64_stores *stores, uint64_t address)
{
    union map_value *place = map_slot(&stores->places, ALIGN_DOWN(address, 8));
    if (!place->number) {
        struct a64_value dumped = a64_entries_load(stores->entries, ALIGN_DOWN(address, 8), 8);
        vec_push(&stores->words, {.value = dumped, .dumped = dumped});
        place->number = stores->words.count;
    }
    return &stores->words.items[place->number - 1];
}

static uint64_t mask_of(uint64_t address, unsigned size)
{
    return a64_low_bytes(UINT64_MAX, size) << address % 8 * 8;
}

// The whole word, trusted as far as the part of it that is read.
static struct a64_value load_word(struct a64_stores *stores, uint64_t address, unsigned size)
{
    struct a64_word *word = word_at(stores, address);
    uint64_t mask = mask_of(address, size), fresh = mask & ~word->written;
    struct a64_value value = mask & word->known ? word->value : word->dumped;
    word->read |= fresh;
    value.bits = word->value.bits;
    value.sources |= fresh ? word->dumped.sources : 0;
    value = a64_at_most(value, mask & ~word->known ? word->dumped.trust : A64_SURE);
    return a64_at_most(value, mask & word->written & ~word->known ? A64_GUESSED : A64_SURE);
}

static struct a64_value load(struct a64_memory *memory, uint64_t address, unsigned size)
{
    unsigned room = 8 - address % 8;
    struct a64_value low = load_word(stores_of(memory), address, size);
    struct a64_value high =
        size > room ? load_word(stores_of(memory), address + room, size - room) : low;
    return a64_bytes_of(low, high, address % 8, size);
}

static double witnesses(unsigned count)
{
    return WITNESSES[MIN(count, COUNT_OF(WITNESSES) - 1)];
}

static void add_sign(struct a64_stores *stores, enum a64_sign sign, int count)
{
    double before = witnesses(stores->signs[sign]);
    stores->signs[sign] += count;
    if (sign != SIGN_NONE && witnesses(stores->signs[sign]) != before)
        stores->odds *= pow(ODDS[sign], witnesses(stores->signs[sign]) - before);
}

static void set_sign(struct a64_stores *stores, struct a64_word *word, enum a64_sign sign)
{
    if (sign == word->sign)
        return;
    add_sign(stores, word->sign, -1);
    add_sign(stores, sign, 1);
    word->sign = sign;
}

static void mark_changed(struct a64_stores *stores, uint64_t source)
{
    if (!(source & ~stores->changed))
        return;
    stores->changed |= source;
    vec_each (word, &stores->words)
        if (word->sign >= SIGN_LOCAL_DIFFERS && word->value.sources & source)
            set_sign(stores, word, SIGN_NONE);
}

static enum a64_sign judge(const struct a64_stores *stores, const struct a64_cpu *cpu,
                           uint64_t address, const struct a64_word *word)
{
    bool is_same = word->known && !((word->value.bits ^ word->dumped.bits) & word->known);
    if (!is_same && a64_entries_hit_record(stores->entries, cpu, address))
        return SIGN_RECORD_INTACT;
    if (!word->known || word->value.sources & stores->changed)
        return SIGN_NONE;
    if (word->value.trust == A64_GUESSED) // an atomic operation's was made from the dump's
        return cpu->is_ordered ? SIGN_NONE : is_same ? SIGN_SAME : SIGN_OTHER_DIFFERS;
    if (is_same)
        return SIGN_SAME;
    return a64_cpu_is_local(cpu, address)  ? SIGN_LOCAL_DIFFERS
           : word->value.trust == A64_SURE ? SIGN_CONSTANT_DIFFERS
                                           : SIGN_OTHER_DIFFERS;
}

// It writes that a lock is free, held, or whose it is.
static bool is_lock(const struct a64_cpu *cpu, struct a64_value value)
{
    return cpu->is_ordered && value.trust == A64_SURE &&
           (value.bits <= 1 || value.bits == cpu->task);
}

static void store_word(struct a64_stores *stores, const struct a64_cpu *cpu, uint64_t address,
                       unsigned size, struct a64_value value)
{
    struct a64_word *word = word_at(stores, address);
    uint64_t mask = mask_of(address, size);
    uint64_t bits = value.trust ? value.bits << address % 8 * 8 : word->dumped.bits;
    bool is_first = !(word->written & mask), is_held = word->dumped.bits & mask;
    if (word->read & mask)
        mark_changed(stores, word->dumped.sources);
    if (value.trust) {
        bool joins = word->known & ~mask;
        word->value.trust = joins ? MIN(value.trust, word->value.trust) : value.trust;
        word->value.sources = value.sources | (joins ? word->value.sources : 0);
    }
    word->value.bits = (word->value.bits & ~mask) | (bits & mask);
    word->written |= mask;
    word->known = value.trust ? word->known | mask : word->known & ~mask;
    if (!word->dumped.trust)
        return;
    if (!is_lock(cpu, value)) {
        set_sign(stores, word, judge(stores, cpu, address, word));
        return;
    }
    stores->is_overtaken |= is_first && !value.bits && !is_held;
    set_sign(stores, word,
             (value.bits != 0) != is_held ? SIGN_LOCK_DIFFERS
             : is_held                    ? SIGN_LOCK_HELD
                                          : SIGN_NONE);
}

static void store(struct a64_memory *memory, struct a64_cpu *cpu, uint64_t address, unsigned size,
                  struct a64_value value)
{
    struct a64_stores *stores = stores_of(memory);
    unsigned room = 8 - address % 8;
    store_word(stores, cpu, address, size, value);
    if (size > room)
        store_word(stores, cpu, address + room, size - room,
                   (struct a64_value){value.bits >> room * 8, value.trust, value.sources});
    if (value.trust || !value.bits || size < 4)
        return;
    // If the store has happened, the dump tells what was not known.
    struct a64_value dumped = a64_entries_load(stores->entries, address, size);
    if (dumped.trust)
        a64_cpu_learn(cpu, value, a64_at_most(dumped, A64_GUESSED));
}

void a64_stores_init(struct a64_stores *stores, struct a64_entries *entries)
{
    *stores = (struct a64_stores){{load, store}, entries, .odds = 1};
}

void a64_stores_deinit(struct a64_stores *stores)
{
    vec_deinit(&stores->words);
    map_deinit(&stores->places);
}
