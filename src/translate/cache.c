#include "translate/cache.h"

#include <cpuid.h>
#include <string.h>

enum {
    UNIT_ROOM = 256 * 1024, // more than any unit takes, in each part of a zone
    MARK_LIMIT = (ZONE_SIZE - ZONE_MARKS - UNIT_ROOM) / sizeof(struct mark),
    RECORD_LINK = offsetof(struct exit_record, link),
};

struct link {
    struct emitter operand;
    struct link *next;
};

// One check in a table slot's chain.
struct entry {
    uint64_t address;
    struct emitter mismatch; // a far jump to the next check
    struct entry *next;
};

struct unit_list {
    struct unit *unit;
    struct unit_list *next;
};

static void reset_zone(struct cache *cache, struct zone *zone)
{
    size_t index = zone - cache->zones;
    zone->hot = (struct emitter){zone->memory, zone->address};
    zone->cold = (struct emitter){zone->memory + ZONE_COLD, zone->address + ZONE_COLD};
    cache->home->control->mark_count[index] = zone->mark_count = 0;
    cache->home->control->zone_address[index] = zone->address;
}

void cache_init(struct cache *cache, struct home *home)
{
    unsigned a, vendor, c, d;
    __cpuid(0, a, vendor, c, d);
    *cache = (struct cache){.home = home, .loop_is_fast = vendor == signature_AMD_ebx};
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
    map_deinit(&cache->labels[0]);
    map_deinit(&cache->labels[1]);
    map_deinit(&cache->units);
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
                             zone->cold.address - zone->address > ZONE_MARKS - UNIT_ROOM ||
                             zone->mark_count > MARK_LIMIT);
}

void cache_make_room(struct cache *cache)
{
    for (size_t i = 0; i < ZONE_COUNT; i++)
        if (is_full(&cache->zones[i]))
            cache_flush(cache);
}

static struct zone *zone_at(struct cache *cache, uint64_t address)
{
    for (struct zone *zone = cache->zones; zone < cache->zones + ZONE_COUNT; zone++)
        if (zone->address && address - zone->address < ZONE_MARKS)
            return zone;
    return NULL;
}

bool cache_operand_at(struct cache *cache, uint64_t address, struct emitter *out)
{
    const struct zone *zone = zone_at(cache, address);
    if (zone)
        *out = (struct emitter){zone->memory + (address - zone->address), address};
    return zone != NULL;
}

struct label *cache_find(const struct cache *cache, uint64_t pc, bool is_step)
{
    return map_get(&cache->labels[is_step], pc);
}

struct unit *cache_add_unit(struct cache *cache, uint64_t start, uint64_t end)
{
    struct unit *unit = ARENA_NEW(&cache->arena, struct unit);
    *unit = (struct unit){.start = start, .end = end};
    for (uint64_t page = start / GUEST_PAGE; page <= (end - 1) / GUEST_PAGE; page++) {
        union map_value *head = map_slot(&cache->units, page);
        struct unit_list *item = ARENA_NEW(&cache->arena, struct unit_list);
        *item = (struct unit_list){unit, head->pointer};
        head->pointer = item;
    }
    return unit;
}

struct label *cache_add_label(struct cache *cache, struct unit *unit, uint64_t pc, bool is_step)
{
    struct label *label = ARENA_NEW(&cache->arena, struct label);
    *label = (struct label){.pc = pc, .is_step = is_step, .next_in_unit = unit->labels};
    map_slot(&cache->labels[is_step], pc)->pointer = unit->labels = label;
    return label;
}

void cache_mark(struct cache *cache, struct zone *zone, struct mark mark)
{
    struct mark *marks = (struct mark *)(zone->memory + ZONE_MARKS);
    mark.offset = (uint32_t)(zone->hot.address - zone->address);
    marks[zone->mark_count++] = mark;
    cache->home->control->mark_count[zone - cache->zones] = zone->mark_count;
}

struct emitter cache_emit_exit(struct cache *cache, struct emitter *e, struct exit_record record,
                               const struct operand *operands)
{
    enum {
        JUMP_SIZE = 7
    };
    emit_memory(e, OP_STORE, true, R11, HOT_FIELD(cache, r11));
    EMIT(e, 0x4c, 0x8d, 0x1d, JUMP_SIZE, 0, 0, 0); // lea r11, [rip + JUMP_SIZE]
    emit_memory(e, 0xff, false, 4, HOT_FIELD(cache, leave));
    struct emitter link = {e->bytes + RECORD_LINK, e->address + RECORD_LINK};
    emit_bytes(e, &record, sizeof record);
    if (record.operand_count)
        emit_bytes(e, operands, record.operand_count * sizeof *operands);
    return link;
}

void cache_resume_at(struct emitter link, uint64_t address)
{
    emit_number(&link, address - (link.address - RECORD_LINK), 4);
}

void cache_link(struct cache *cache, struct emitter operand, uint64_t pc)
{
    struct label *label = cache_find(cache, pc, false);
    if (label && within_reach(operand, label->address)) {
        aim(operand, label->address);
    } else {
        struct emitter *cold = &zone_at(cache, operand.address)->cold;
        aim(operand, cold->address);
        struct exit_record ask = {.pc = pc, .kind = EXIT_LINK};
        if (label)
            emit_far_jump(cold, label->address);
        else
            cache_resume_at(cache_emit_exit(cache, cold, ask, NULL), operand.address);
    }
    if (label) {
        struct link *link = ARENA_NEW(&cache->arena, struct link);
        *link = (struct link){operand, label->incoming};
        label->incoming = link;
    }
}

static uint64_t chain_address(const struct cache *cache, const struct entry *entry,
                              enum table table)
{
    return entry ? entry->address : home_table_miss(cache->home, table);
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
    union map_value *head = map_slot(&cache->chains, chain_key(table, label->pc));
    struct entry *entry = ARENA_NEW(&cache->arena, struct entry);
    entry->next = head->pointer;
    head->pointer = label->entry[table] = entry;

    entry->mismatch = *e;
    emit_far_jump(e, chain_address(cache, entry->next, table));
    cache->home->tables->slot[table][label->pc % TABLE_SLOTS] = entry->address = e->address;
    emit_difference(e, label->pc, cache->loop_is_fast);
    if (cache->loop_is_fast) {
        aim_short(emit_short(e, OP_LOOP), entry->mismatch.address);
    } else {
        struct emitter match = emit_short(e, OP_JRCXZ);
        aim_short(emit_short(e, OP_JUMP_SHORT), entry->mismatch.address);
        aim_short(match, e->address);
    }
    emit_memory(e, OP_LOAD, true, RCX, HOT_FIELD(cache, rcx));
    emit_memory(e, OP_LOAD, true, R11, HOT_FIELD(cache, r11));
}

static void remove_entry(struct cache *cache, const struct label *label, enum table table)
{
    const struct entry *gone = label->entry[table];
    union map_value *head = map_find(&cache->chains, chain_key(table, label->pc));
    uint64_t successor = chain_address(cache, gone->next, table);
    if (head->pointer == gone) {
        head->pointer = gone->next;
        cache->home->tables->slot[table][label->pc % TABLE_SLOTS] = successor;
        return;
    }
    struct entry *before = head->pointer;
    while (before->next != gone)
        before = before->next;
    before->next = gone->next;
    struct emitter mismatch = before->mismatch;
    emit_far_jump(&mismatch, successor);
}

// False if the exits that take the place of its links do not fit.
static bool drop_unit(struct cache *cache, struct unit *unit)
{
    for (const struct label *label = unit->labels; label; label = label->next_in_unit) {
        map_remove(&cache->labels[label->is_step], label->pc);
        for (enum table table = 0; table < TABLE_COUNT; table++)
            if (label->entry[table])
                remove_entry(cache, label, table);
        for (const struct link *link = label->incoming; link; link = link->next) {
            if (is_full(zone_at(cache, link->operand.address)))
                return false;
            cache_link(cache, link->operand, label->pc);
        }
    }
    unit->labels = NULL;
    return true;
}

static bool invalidate_page(struct cache *cache, union map_value *head, uint64_t start,
                            uint64_t end)
{
    struct unit_list *kept = NULL;
    for (struct unit_list *item = head->pointer, *next; item; item = next) {
        next = item->next;
        if (item->unit->start < end && start < item->unit->end && !drop_unit(cache, item->unit))
            return false;
        if (item->unit->labels) {
            item->next = kept;
            kept = item;
        }
    }
    head->pointer = kept;
    return true;
}

void cache_invalidate(struct cache *cache, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    uint64_t first = start / GUEST_PAGE, last = (end - 1) / GUEST_PAGE;
    bool fitted = true;
    if (last - first > cache->units.count) {
        map_each (page, &cache->units)
            if (page->key >= first && page->key <= last)
                fitted = fitted && invalidate_page(cache, &page->value, start, end);
    } else {
        for (uint64_t page = first; page <= last && fitted; page++) {
            union map_value *head = map_find(&cache->units, page);
            fitted = !head || invalidate_page(cache, head, start, end);
        }
    }
    if (!fitted)
        cache_flush(cache);
}
