#include "translate/cache.h"

#include <cpuid.h>
#include <string.h>

enum {
    UNIT_ROOM = 256 * 1024, // more than any unit takes, in each part of a zone
    MARK_LIMIT = (ZONE_SIZE - ZONE_MARKS - UNIT_ROOM) / sizeof(struct mark),
    BUCKETS = 64,
    RECORD_LINK = offsetof(struct exit_record, link),
};

struct link {
    struct emitter operand;
    const struct unit *from;
    struct link *next;
};

// One check in a table slot's chain.
struct entry {
    uint64_t pc, address;
    struct emitter mismatch; // the operand of the jump to the next check
    struct entry *next;
};

struct unit_list {
    struct unit *unit;
    struct unit_list *next;
};

// The labels and units of a guest page lie together, since that is how they are asked for.
struct code_page {
    uint64_t number;
    struct unit_list *units;
    uint64_t labelled[BUCKETS]; // a bit for each byte
    struct label *buckets[BUCKETS];
};

static void reset_zone(struct cache *cache, struct zone *zone)
{
    size_t index = zone - cache->zones;
    zone->hot = (struct emitter){zone->memory, zone->address};
    zone->cold = (struct emitter){zone->memory + ZONE_COLD, zone->address + ZONE_COLD};
    zone->constants = ZONE_MARKS;
    memset(zone->table_miss, 0, sizeof zone->table_miss);
    cache->home->control->mark_count[index] = zone->mark_count = 0;
    cache->home->control->zone_address[index] = zone->address;
}

void cache_init(struct cache *cache, struct home *home)
{
    unsigned a, vendor, c, d;
    __cpuid(0, a, vendor, c, d);
    memset(cache, 0, sizeof *cache);
    cache->home = home;
    cache->loop_is_fast = vendor == signature_AMD_ebx;
    for (size_t i = 0; i < ZONE_COUNT; i++)
        cache->zones[i].memory = home->memory + HOME_SIZE + i * ZONE_SIZE;
    for (enum table table = 0; table < TABLE_COUNT; table++) {
        uint64_t miss = home_table_miss(home, table);
        for (size_t slot = 0; slot < TABLE_SLOTS; slot++)
            home->tables->slot[table][slot] = miss;
    }
}

void cache_deinit(struct cache *cache)
{
    cache->last_page = NULL;
    map_deinit(&cache->pages);
    map_deinit(&cache->chains);
    arena_deinit(&cache->arena);
}

static uint64_t chain_key(enum table table, uint64_t pc)
{
    return (uint64_t)table * TABLE_SLOTS + pc % TABLE_SLOTS;
}

void cache_flush(struct cache *cache)
{
    map_each (chain, &cache->chains) {
        enum table table = (enum table)(chain->key / TABLE_SLOTS);
        cache->home->tables->slot[table][chain->key % TABLE_SLOTS] =
            home_table_miss(cache->home, table);
    }
    cache_deinit(cache);
    for (size_t i = 0; i < ZONE_COUNT; i++)
        reset_zone(cache, &cache->zones[i]);
    cache->generation++;
}

void cache_place_zone(struct cache *cache, struct zone *zone, uint64_t address)
{
    if (zone->address)
        cache_flush(cache);
    zone->address = address;
    reset_zone(cache, zone);
}

static bool is_full(const struct zone *zone)
{
    return zone->address && (zone->hot.address - zone->address > ZONE_COLD - UNIT_ROOM ||
                             zone->cold.address - zone->address > zone->constants - UNIT_ROOM ||
                             zone->mark_count > MARK_LIMIT);
}

static bool any_is_full(const struct cache *cache)
{
    for (size_t i = 0; i < ZONE_COUNT; i++)
        if (is_full(&cache->zones[i]))
            return true;
    return false;
}

void cache_make_room(struct cache *cache)
{
    if (any_is_full(cache))
        cache_flush(cache);
}

static struct zone *zone_at(struct cache *cache, uint64_t address)
{
    for (struct zone *zone = cache->zones; zone < cache->zones + ZONE_COUNT; zone++)
        if (zone->address && address - zone->address < ZONE_MARKS)
            return zone;
    return NULL;
}

static struct code_page *page_at(struct cache *cache, uint64_t pc)
{
    uint64_t number = pc / GUEST_PAGE;
    if (cache->last_page && cache->last_page->number == number)
        return cache->last_page;
    union map_value *known = map_slot(&cache->pages, number);
    if (!known->pointer) {
        struct code_page *page = known->pointer = ARENA_NEW(&cache->arena, struct code_page);
        page->number = number;
    }
    return cache->last_page = known->pointer;
}

static struct label *find_label(const struct code_page *page, uint64_t pc, bool is_step)
{
    size_t bucket = pc / 64 % BUCKETS;
    if (!(page->labelled[bucket] >> pc % 64 & 1))
        return NULL;
    struct label *label = page->buckets[bucket];
    while (label && (label->pc != pc || label->is_step != is_step))
        label = label->next_in_bucket;
    return label;
}

static struct label *label_at(struct cache *cache, uint64_t pc, bool is_step)
{
    struct code_page *page = page_at(cache, pc);
    struct label *label = find_label(page, pc, is_step);
    if (label)
        return label;
    size_t bucket = pc / 64 % BUCKETS;
    label = ARENA_NEW(&cache->arena, struct label);
    *label = (struct label){.pc = pc, .is_step = is_step, .next_in_bucket = page->buckets[bucket]};
    page->labelled[bucket] |= (uint64_t)1 << pc % 64;
    return page->buckets[bucket] = label;
}

struct label *cache_find(struct cache *cache, uint64_t pc, bool is_step)
{
    struct label *label = find_label(page_at(cache, pc), pc, is_step);
    return label && label->unit ? label : NULL;
}

bool cache_has_jump(struct cache *cache, uint64_t pc, uint64_t start, uint64_t end)
{
    for (const struct link *link = label_at(cache, pc, false)->incoming; link; link = link->next)
        if (link->from->labels && link->from->start >= start && link->from->start < end)
            return true;
    return false;
}

struct unit *cache_add_unit(struct cache *cache, uint64_t start, uint64_t end)
{
    struct unit *unit = ARENA_NEW(&cache->arena, struct unit);
    *unit = (struct unit){.start = start, .end = end};
    for (uint64_t number = start / GUEST_PAGE; number <= (end - 1) / GUEST_PAGE; number++) {
        struct code_page *page = page_at(cache, number * GUEST_PAGE);
        struct unit_list *item = ARENA_NEW(&cache->arena, struct unit_list);
        *item = (struct unit_list){unit, page->units};
        page->units = item;
    }
    return unit;
}

struct label *cache_add_label(struct cache *cache, struct unit *unit, uint64_t pc, bool is_step)
{
    struct label *label = label_at(cache, pc, is_step);
    label->unit = unit;
    label->next_in_unit = unit->labels;
    return unit->labels = label;
}

uint64_t cache_add_constant(struct zone *zone, uint64_t value)
{
    zone->constants -= sizeof value;
    memcpy(zone->memory + zone->constants, &value, sizeof value);
    return zone->address + zone->constants;
}

void cache_mark(struct cache *cache, struct zone *zone, struct mark mark)
{
    struct mark *marks = (struct mark *)(zone->memory + ZONE_MARKS);
    mark.offset = (uint32_t)(zone->hot.address - zone->address);
    marks[zone->mark_count++] = mark;
    cache->home->control->mark_count[zone - cache->zones] = zone->mark_count;
}

struct emitter cache_emit_exit(struct cache *cache, struct emitter *e,
                               const struct exit_record *record, const struct operand *operands)
{
    enum {
        JUMP_SIZE = 7
    };
    emit_memory(e, OP_STORE, true, R11, HOT_FIELD(cache, r11));
    EMIT(e, 0x4c, 0x8d, 0x1d, JUMP_SIZE, 0, 0, 0); // lea r11, [rip + JUMP_SIZE]
    emit_memory(e, 0xff, false, 4, HOT_FIELD(cache, leave));
    struct emitter link = {e->bytes + RECORD_LINK, e->address + RECORD_LINK};
    emit_bytes(e, record, sizeof *record);
    if (record->operand_count)
        emit_bytes(e, operands, record->operand_count * sizeof *operands);
    return link;
}

void cache_resume_at(struct emitter link, uint64_t address)
{
    emit_number(&link, address - (link.address - RECORD_LINK), 4);
}

static void aim_anywhere(struct cache *cache, struct emitter operand, uint64_t target)
{
    if (!within_reach(operand, target)) {
        struct emitter *cold = &zone_at(cache, operand.address)->cold;
        uint64_t bridge = cold->address;
        emit_far_jump(cold, target);
        target = bridge;
    }
    aim(operand, target);
}

static void aim_at_label(struct cache *cache, struct emitter operand, struct label *label)
{
    if (!label->unit && !label->request) {
        struct emitter *cold = &zone_at(cache, operand.address)->cold;
        label->request = cold->address;
        cache_emit_exit(cache, cold, &(struct exit_record){.pc = label->pc, .kind = EXIT_LINK},
                        NULL);
    }
    aim_anywhere(cache, operand, label->unit ? label->address : label->request);
}

void cache_link(struct cache *cache, const struct unit *from, struct emitter operand, uint64_t pc)
{
    struct label *label = label_at(cache, pc, false);
    aim_at_label(cache, operand, label);
    if (label->unit == from) // they go together
        return;
    struct link *link = ARENA_NEW(&cache->arena, struct link);
    *link = (struct link){operand, from, label->incoming};
    label->incoming = link;
}

// False if the exits and bridges that it needs do not fit.
static bool aim_incoming(struct cache *cache, struct label *label)
{
    for (struct link **place = &label->incoming, *link; (link = *place);) {
        if (!link->from->labels) {
            *place = link->next;
            continue;
        }
        bool needs_room = !label->unit || !within_reach(link->operand, label->address);
        if (needs_room && is_full(zone_at(cache, link->operand.address)))
            return false;
        aim_at_label(cache, link->operand, label);
        place = &link->next;
    }
    return true;
}

// A jump that is left out still asks, and the next request flushes the cache.
void cache_finish_unit(struct cache *cache, const struct unit *unit)
{
    for (struct label *label = unit->labels; label; label = label->next_in_unit)
        aim_incoming(cache, label);
}

// The runtime is seldom within a jump's reach, so each zone has one bridge to it.
static void aim_along_chain(struct cache *cache, struct emitter operand, const struct entry *next,
                            enum table table)
{
    struct zone *zone = zone_at(cache, operand.address);
    if (!next && !zone->table_miss[table]) {
        zone->table_miss[table] = zone->cold.address;
        emit_far_jump(&zone->cold, home_table_miss(cache->home, table));
    }
    aim_anywhere(cache, operand, next ? next->address : zone->table_miss[table]);
}

static void set_first(struct cache *cache, enum table table, uint64_t pc, struct entry *first)
{
    struct tables *tables = cache->home->tables;
    tables->slot[table][pc % TABLE_SLOTS] =
        first ? first->address : home_table_miss(cache->home, table);
    if (first && table == TABLE_RETURN)
        tables->first_return[pc % TABLE_SLOTS] = (uint16_t)(first->pc / TABLE_SLOTS);
}

static void add_entry(struct cache *cache, struct label *label, enum table table,
                      struct entry *entry)
{
    union map_value *head = map_slot(&cache->chains, chain_key(table, label->pc));
    entry->next = head->pointer;
    head->pointer = label->entry[table] = entry;
    aim_along_chain(cache, entry->mismatch, entry->next, table);
    set_first(cache, table, label->pc, entry);
}

// rcx = r11 - pc + bias
static void emit_difference(struct emitter *e, uint64_t pc, unsigned bias)
{
    struct operand sum = memory_at(R11, (int64_t)(bias - pc));
    if (!fits_32_bits(sum.displacement)) {
        emit_constant(e, RCX, sum.displacement);
        sum.displacement = 0;
        sum.index = RCX;
    }
    emit_memory(e, OP_LEA, true, RCX, sum);
}

void cache_emit_entry(struct cache *cache, struct zone *zone, struct label *label, enum table table)
{
    struct emitter *e = &zone->hot;
    struct entry *entry = ARENA_NEW(&cache->arena, struct entry);
    uint64_t mismatch = e->address;
    entry->pc = label->pc;
    entry->mismatch = emit_jump(e, CONDITION_ALWAYS);
    entry->address = e->address;
    add_entry(cache, label, table, entry);
    emit_difference(e, label->pc, cache->loop_is_fast);
    if (cache->loop_is_fast) {
        aim_short(emit_short(e, OP_LOOP), mismatch);
    } else {
        struct emitter match = emit_short(e, OP_JRCXZ);
        aim_short(emit_short(e, OP_JUMP_SHORT), mismatch);
        aim_short(match, e->address);
    }
    emit_memory(e, OP_LOAD, true, RCX, HOT_FIELD(cache, rcx));
    emit_memory(e, OP_LOAD, true, R11, HOT_FIELD(cache, r11));
}

// False if a bridge that it needs might not fit.
static bool remove_entry(struct cache *cache, struct label *label, enum table table)
{
    const struct entry *gone = TAKE(label->entry[table]);
    union map_value *head = map_find(&cache->chains, chain_key(table, label->pc));
    if (head->pointer == gone) {
        head->pointer = gone->next;
        set_first(cache, table, label->pc, gone->next);
        return true;
    }
    struct entry *before = head->pointer;
    while (before->next != gone)
        before = before->next;
    before->next = gone->next;
    if (is_full(zone_at(cache, before->mismatch.address)))
        return false;
    aim_along_chain(cache, before->mismatch, gone->next, table);
    return true;
}

void cache_promote(struct cache *cache, uint64_t pc)
{
    struct label *label = cache_find(cache, pc, false);
    struct entry *entry = label ? label->entry[TABLE_RETURN] : NULL;
    if (entry && !any_is_full(cache) && remove_entry(cache, label, TABLE_RETURN))
        add_entry(cache, label, TABLE_RETURN, entry);
}

// False if the exits that take the place of its links do not fit.
static bool drop_unit(struct cache *cache, struct unit *unit)
{
    for (struct label *label = TAKE(unit->labels); label; label = label->next_in_unit) {
        label->unit = NULL;
        label->address = 0;
        for (enum table table = 0; table < TABLE_COUNT; table++)
            if (label->entry[table] && !remove_entry(cache, label, table))
                return false;
        if (!aim_incoming(cache, label))
            return false;
    }
    return true;
}

void cache_drop_unit(struct cache *cache, struct unit *unit)
{
    if (!drop_unit(cache, unit))
        cache_flush(cache);
}

static bool invalidate_page(struct cache *cache, struct code_page *page, uint64_t start,
                            uint64_t end)
{
    for (struct unit_list **place = &page->units, *item; (item = *place);) {
        if (item->unit->start < end && start < item->unit->end && !drop_unit(cache, item->unit))
            return false;
        if (item->unit->labels)
            place = &item->next;
        else
            *place = item->next;
    }
    return true;
}

void cache_invalidate(struct cache *cache, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    uint64_t first = start / GUEST_PAGE, last = (end - 1) / GUEST_PAGE;
    bool fitted = true;
    if (last - first > cache->pages.count) {
        map_each (page, &cache->pages)
            if (page->key >= first && page->key <= last)
                fitted = fitted && invalidate_page(cache, page->value.pointer, start, end);
    } else {
        for (uint64_t number = first; number <= last && fitted; number++) {
            struct code_page *page = map_get(&cache->pages, number);
            fitted = !page || invalidate_page(cache, page, start, end);
        }
    }
    if (!fitted)
        cache_flush(cache);
}
