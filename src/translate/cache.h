// The store of translated code: its zones, who jumps to what, and taking translations back.
// The runtime is waiting for an answer whenever any of this runs, so nothing here races with it.
#pragma once

#include "base/map.h"
#include "translate/emit.h"
#include "translate/home.h"
#include "translate/instruction.h"

struct zone {
    uint64_t address; // 0 while not in use
    uint8_t *memory;
    struct emitter hot, cold;
    size_t constants; // their offset: they grow down from the end of the cold part
    uint32_t mark_count;
    uint64_t table_miss[TABLE_COUNT]; // jumps to the runtime's, or 0
};

// A place where translated code can be entered, with all of the guest's registers in place.
// It exists from the first jump to it, and outlives its translations.
struct label {
    uint64_t pc, address; // the address is 0 while there is no translation
    uint64_t request;     // an exit that asks for one, or 0
    bool is_step;
    struct unit *unit;
    struct link *incoming;
    struct entry *entry[TABLE_COUNT];
    struct label *next_in_unit, *next_in_bucket;
};

// A run of guest code that was translated together, and is taken back together.
struct unit {
    uint64_t start, end;
    struct label *labels;
};

struct cache {
    struct home *home;
    bool loop_is_fast; // the instruction: it is on AMD's processors
    struct zone zones[ZONE_COUNT];
    struct map pages;            // number → struct code_page
    struct code_page *last_page; // looked up
    struct map chains;           // table and slot → struct entry
    struct arena arena;
    uint64_t generation; // changes when everything is dropped
    struct shape_memo shapes;
};

void cache_init(struct cache *cache, struct home *home);
void cache_deinit(struct cache *cache);
void cache_flush(struct cache *cache);
void cache_invalidate(struct cache *cache, uint64_t start, uint64_t end);

void cache_place_zone(struct cache *cache, struct zone *zone, uint64_t address); // 0 removes it
// Flushes the cache unless there is room for one more unit in every zone.
void cache_make_room(struct cache *cache);

// Only labels that have a translation.
struct label *cache_find(struct cache *cache, uint64_t pc, bool is_step);
// Whether a unit that begins in the range jumps to the pc.
bool cache_has_jump(struct cache *cache, uint64_t pc, uint64_t start, uint64_t end);
void cache_drop_unit(struct cache *cache, struct unit *unit);
struct unit *cache_add_unit(struct cache *cache, uint64_t start, uint64_t end);
struct label *cache_add_label(struct cache *cache, struct unit *unit, uint64_t pc, bool is_step);
// Once the unit's labels have their addresses: aims the jumps that have been waiting for them.
void cache_finish_unit(struct cache *cache, const struct unit *unit);
uint64_t cache_add_constant(struct zone *zone, uint64_t value);            // returns its address
void cache_mark(struct cache *cache, struct zone *zone, struct mark mark); // at the hot end

// The operand `field` of struct hot.
#define HOT_FIELD(cache, field)                                                                    \
    memory_at(NO_REGISTER,                                                                         \
              (int64_t)((cache)->home->address + HOME_PRIVATE + offsetof(struct hot, field)))

// Emits a way into the runtime, and returns the place of the record's `link` for cache_resume_at().
struct emitter cache_emit_exit(struct cache *cache, struct emitter *e,
                               const struct exit_record *record, const struct operand *operands);
void cache_resume_at(struct emitter link, uint64_t address);

// Aims a jump's operand at the pc's translation, or at an exit that asks for one, and keeps it so
// for as long as the unit `from` lives.
void cache_link(struct cache *cache, const struct unit *from, struct emitter operand, uint64_t pc);
// Emits the check that lets indirect branches reach the label. The label's code must follow.
void cache_emit_entry(struct cache *cache, struct zone *zone, struct label *label,
                      enum table table);
void cache_promote(struct cache *cache, uint64_t pc); // see REQUEST_PROMOTE
