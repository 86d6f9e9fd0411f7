// Sets a puppet up for a search, and takes its hits.
#include <string.h>

#include "replay/engine.h"

enum {
    FILTERED_REACH = 63, // an access that the filter sees begins at most this far below a byte
    LARGEST_BATCH = 4096,
};

_Static_assert((int)SEARCH_MOST_WATCHES == MAX_WATCHES, "the puppet has room for them");

static void install_probes(struct engine *engine)
{
    const struct search *search = engine->search;
    struct translator *translator = engine->translator;
    DEFER(map_deinit) struct map wanted = {0};
    map_each (old, &translator->instrumentation.probes)
        map_slot(&wanted, old->key);
    for (size_t i = 0; i < search->watch_count; i++) {
        const struct watch *watch = &search->watches[i];
        if (watch->access & ACCESS_EXECUTE && watch->end - watch->start == 1)
            map_slot(&wanted, watch->start)->number |= PROBE_INSTRUCTION;
    }
    for (size_t i = 0; i < search->function_count; i++)
        map_slot(&wanted, search->functions[i])->number |= PROBE_CALL;
    vec_each (site, &engine->return_sites)
        map_slot(&wanted, *site)->number |= PROBE_RETURN;
    map_each (probe, &wanted)
        translator_set_site(translator, &translator->instrumentation.probes, probe->key,
                            probe->value.number);
}

static void install_probed_ranges(struct engine *engine)
{
    const struct search *search = engine->search;
    struct translator *translator = engine->translator;
    __typeof__(translator->instrumentation.probed) *probed = &translator->instrumentation.probed;
    vec_each (old, probed)
        cache_invalidate(&translator->cache, old->start, old->end);
    probed->count = 0;
    for (size_t i = 0; i < search->watch_count; i++) {
        const struct watch *watch = &search->watches[i];
        if (watch->access & ACCESS_EXECUTE && watch->end > watch->start + 1) {
            vec_push(probed, (struct span){watch->start, watch->end});
            cache_invalidate(&translator->cache, watch->start, watch->end);
        }
    }
}

// Changing which accesses are checked costs every translation, so the checks stay afterwards.
static void install_watches(struct engine *engine)
{
    const struct search *search = engine->search;
    struct puppet_search *shared = &engine->shared->search;
    uint8_t *watched = engine->home->tables->watched;
    unsigned checked = engine->translator->instrumentation.watch, count = 0;
    memset(watched, 0, TABLE_SLOTS);
    for (size_t i = 0; i < search->watch_count && count < MAX_WATCHES; i++) {
        const struct watch *watch = &search->watches[i];
        if (!(watch->access & ~ACCESS_EXECUTE) || watch->end <= watch->start)
            continue;
        checked |= watch->access & ACCESS_READ ? OPERAND_READ : 0;
        checked |= watch->access & (ACCESS_WRITE | ACCESS_CHANGE) ? OPERAND_WRITE : 0;
        uint64_t size = MIN(watch->end - watch->start, TABLE_SLOTS) + FILTERED_REACH;
        for (uint64_t offset = 0; offset < size; offset++)
            watched[(watch->start - FILTERED_REACH + offset) % TABLE_SLOTS] = 1;
        engine->watch_index[count] = (uint16_t)i;
        shared->watches[count++] = *watch;
    }
    shared->watch_count = count;
    engine_check_accesses(engine, checked);
}

void engine_check_accesses(struct engine *engine, unsigned operand_flags)
{
    if (!engine->translator || engine->translator->instrumentation.watch == operand_flags)
        return;
    engine->translator->instrumentation.watch = operand_flags;
    cache_flush(&engine->translator->cache);
}

void engine_install_search(struct engine *engine)
{
    const struct search *search = engine->search;
    struct puppet_search *shared = &engine->shared->search;
    const struct instrumentation *instrumentation = &engine->translator->instrumentation;
    install_probes(engine);
    install_probed_ranges(engine);
    install_watches(engine);
    if (search->function_count)
        memset(shared->return_sites, 0, sizeof shared->return_sites);
    shared->stepped_thread = (int32_t)search->stepped_thread;
    shared->with_state = search->with_state;
    shared->system_calls = search->system_calls;
    shared->wants_faults =
        search->stepped_thread || instrumentation->probes.count || instrumentation->probed.count;
    memset(shared->last_instruction, 0, sizeof shared->last_instruction);
    shared->batch = 1;
    engine->batches = 0;
    shared->size = shared->count = 0;
}

void engine_set_search(struct engine *engine, const struct search *search,
                       const u64_vec *return_sites)
{
    static const struct search nothing;
    if (!search && engine->search == &nothing)
        return;
    engine->search = search ? search : &nothing;
    engine->return_sites.count = 0;
    if (return_sites)
        vec_each (site, return_sites)
            vec_push(&engine->return_sites, *site);
    if (engine->translator)
        engine_install_search(engine);
}

static void expect_return(struct engine *engine, uint64_t site)
{
    const union map_value *old = map_find(&engine->translator->instrumentation.probes, site);
    if (old && old->number & PROBE_RETURN)
        return;
    vec_push(&engine->return_sites, site);
    translator_set_site(engine->translator, &engine->translator->instrumentation.probes, site,
                        (old ? old->number : 0) | PROBE_RETURN);
}

static bool is_wanted(struct engine *engine, struct hit *hit)
{
    const struct search *search = engine->search;
    switch (hit->kind) {
    case HIT_INSTRUCTION:
        for (hit->watch = 0; hit->watch < MIN(search->watch_count, UINT16_MAX); hit->watch++) {
            const struct watch *watch = &search->watches[hit->watch];
            if (watch->access & ACCESS_EXECUTE && hit->pc >= watch->start && hit->pc < watch->end)
                return true;
        }
        hit->watch = NO_WATCH;
        return search->stepped_thread && hit->thread_id == search->stepped_thread;
    case HIT_ACCESS:
    case HIT_WRITTEN:
    case HIT_MAPPED:
        hit->watch = engine->watch_index[hit->watch % MAX_WATCHES];
        hit->value_size = MIN(hit->value_size, 8);
        return hit->watch < search->watch_count;
    case HIT_CALL:
        expect_return(engine, hit->address);
        return hit->has_state;
    case HIT_RETURN:
    case HIT_SYSTEM_CALL:
        return hit->has_state;
    default:
        return false;
    }
}

// The batches grow, so that the first hit stops the puppet where it is and many cost little.
void engine_take_hits(struct engine *engine)
{
    struct puppet_search *shared = &engine->shared->search;
    size_t size = MIN(shared->size, sizeof shared->buffer);
    for (size_t at = 0; at + sizeof(struct hit) <= size && !engine->satisfied;) {
        struct whole_hit whole;
        const uint8_t *raw = shared->buffer + at;
        memcpy(&whole.hit, raw, sizeof whole.hit);
        whole.hit.has_state = raw[offsetof(struct hit, has_state)] != 0;
        whole.hit.faults = raw[offsetof(struct hit, faults)] != 0;
        if ((at += hit_size(&whole.hit)) > size)
            break;
        if (whole.hit.has_state)
            memcpy(&whole.state, raw + sizeof whole.hit, sizeof whole.state);
        if (is_wanted(engine, &whole.hit))
            engine->satisfied = !engine->listener.hit(&whole.hit, engine->listener.context);
    }
    if (size && ++engine->batches > 2)
        shared->batch = (uint32_t)MIN(engine->batches * engine->batches, LARGEST_BATCH);
    shared->size = shared->count = 0;
}
