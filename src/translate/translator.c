#include "translate/translator.h"

#include <string.h>

#include "base/order.h"

// A zone this near to code reaches most of what the code names by rip-relative operands.
#define ZONE_REACH ((uint64_t)1900 << 20)
#define LOWEST_LIBRARY ((uint64_t)0x7000 << 32)

enum {
    LARGEST_SELF_PATCHING = 128 * 1024,
    SELF_PATCHING_FETCHES = 4096,
    PLACES_TRIED = 16,
    MOST_COPIED_PAGES = 4096,
};

struct translator *translator_create(struct home *home, struct guest *guest, bool replay)
{
    struct translator *translator = xcalloc(1, sizeof *translator);
    translator->guest = guest;
    translator->instrumentation.replay = replay;
    cache_init(&translator->cache, home);
    return translator;
}

static void forget_pages(struct translator *translator, uint64_t start, uint64_t end)
{
    DEFER(vec_deinit) u64_vec gone = {0};
    map_each (page, &translator->pages)
        if (page->key + GUEST_PAGE > start && page->key < end)
            vec_push(&gone, page->key);
    vec_each (page, &gone) {
        free(map_get(&translator->pages, *page));
        map_remove(&translator->pages, *page);
    }
}

void translator_destroy(struct translator *translator)
{
    if (!translator)
        return;
    forget_pages(translator, 0, UINT64_MAX);
    map_deinit(&translator->pages);
    map_deinit(&translator->crowded);
    map_deinit(&translator->instrumentation.probes);
    vec_deinit(&translator->instrumentation.probed);
    map_deinit(&translator->instrumentation.careful);
    map_deinit(&translator->instrumentation.vdso);
    vec_deinit(&translator->code);
    cache_deinit(&translator->cache);
    free(translator);
}

// Tells the runtime which ranges it must announce changes to.
static void publish_watched(struct translator *translator)
{
    struct control *control = translator->cache.home->control;
    DEFER(vec_deinit) VEC(struct span) ranges = {0};
    vec_each (mapping, &translator->code) {
        if (ranges.count && vec_last(&ranges)->end == mapping->start)
            vec_last(&ranges)->end = mapping->end;
        else
            vec_push(&ranges, (struct span){mapping->start, mapping->end});
    }
    for (size_t i = 0; i < ZONE_COUNT; i++) {
        uint64_t address = translator->cache.zones[i].address;
        if (address)
            vec_push(&ranges, (struct span){address, address + ZONE_SIZE});
    }
    vec_sort(&ranges, compare_u64);
    if (ranges.count > MAX_WATCHED) {
        ranges.items[MAX_WATCHED - 1].end = vec_last(&ranges)->end;
        ranges.count = MAX_WATCHED;
    }
    if (ranges.count)
        memcpy(control->watched, ranges.items, ranges.count * sizeof *ranges.items);
    control->watched_count = (uint32_t)ranges.count;
}

void translator_invalidate(struct translator *translator, uint64_t start, uint64_t end)
{
    struct cache *cache = &translator->cache;
    for (struct zone *zone = cache->zones; zone < cache->zones + ZONE_COUNT; zone++)
        if (zone->address && zone->address < end && start < zone->address + ZONE_SIZE)
            cache_place_zone(cache, zone, 0);
    cache_invalidate(cache, start, end);
    forget_pages(translator, start, end);

    __typeof__(translator->code) kept = {0};
    vec_each (old, &translator->code) {
        if (old->start < start)
            vec_push(&kept, (struct guest_mapping){old->start, MIN(old->end, start), old->flags});
        if (old->end > end)
            vec_push(&kept, (struct guest_mapping){MAX(old->start, end), old->end, old->flags});
    }
    vec_deinit(&translator->code);
    translator->code = kept;
    publish_watched(translator);
}

bool translator_set_site(struct translator *translator, struct map *sites, uint64_t pc,
                         uint64_t value)
{
    const union map_value *old = map_find(sites, pc);
    if ((old ? old->number : 0) == value)
        return false;
    if (value)
        map_slot(sites, pc)->number = value;
    else
        map_remove(sites, pc);
    cache_invalidate(&translator->cache, pc, pc + 1);
    return true;
}

static int compare_to_mapping(const void *key, const void *item)
{
    const struct guest_mapping *mapping = item;
    uint64_t address = *(const uint64_t *)key;
    return address < mapping->start ? -1 : address >= mapping->end;
}

static void remember_code(struct translator *translator, uint64_t address,
                          struct guest_mapping *mapping)
{
    vec_each (known, &translator->code) { // the kernel may have merged it with one of these
        if (known->end <= address)
            mapping->start = MAX(mapping->start, known->end);
        else
            mapping->end = MIN(mapping->end, known->start);
    }
    vec_push(&translator->code, *mapping);
    struct guest_mapping *place = vec_last(&translator->code);
    for (; place > translator->code.items && place[-1].start > mapping->start; place--)
        *place = place[-1];
    *place = *mapping;
    publish_watched(translator);
}

static enum translate_answer find_code(struct translator *translator, uint64_t address,
                                       struct guest_mapping *out)
{
    const struct guest_mapping *known = vec_search(&translator->code, &address, compare_to_mapping);
    if (known) {
        *out = *known;
        return TRANSLATED;
    }
    if (!translator->guest->mapping_at(translator->guest, address, out))
        return NOT_MAPPED;
    if (!(out->flags & MAP_FLAG_EXECUTE))
        return NOT_EXECUTABLE;
    remember_code(translator, address, out);
    return TRANSLATED;
}

static bool can_change(const struct guest_mapping *mapping)
{
    return mapping->flags & (MAP_FLAG_WRITE | MAP_FLAG_VOLATILE);
}

static bool is_guardable(const struct guest_mapping *mapping)
{
    return (mapping->flags & (MAP_FLAG_ACCESS | MAP_FLAG_SHARED | MAP_FLAG_VOLATILE)) ==
           MAP_FLAG_ACCESS;
}

static const uint8_t *fixed_page(struct translator *translator, uint64_t page)
{
    uint8_t *copy = map_get(&translator->pages, page);
    if (copy)
        return copy;
    if (translator->pages.count >= MOST_COPIED_PAGES)
        forget_pages(translator, 0, UINT64_MAX);
    copy = xmalloc(GUEST_PAGE);
    if (translator->guest->read(translator->guest, page, copy, GUEST_PAGE) < GUEST_PAGE) {
        free(copy);
        return NULL;
    }
    return map_slot(&translator->pages, page)->pointer = copy;
}

// Adds the bytes up to the end of the next page to `source`.
static enum translate_answer fetch_more(struct translator *translator, struct unit_source *source,
                                        uint8_t *bytes)
{
    uint64_t address = source->pc + source->size, offset = address % GUEST_PAGE;
    size_t size = MIN(GUEST_PAGE - offset, UNIT_MAX_BYTES - source->size);
    struct guest_mapping mapping;
    enum translate_answer answer = find_code(translator, address, &mapping);
    if (answer != TRANSLATED)
        return answer;
    if (can_change(&mapping)) {
        source->compare_at[0] = source->pc;
        // Looking at every store is slow, and a compiler that makes much code does not need it.
        source->may_patch_itself = mapping.end - mapping.start <= LARGEST_SELF_PATCHING ||
                                   translator->large_fetches++ < SELF_PATCHING_FETCHES;
        if (!source->guardable && is_guardable(&mapping))
            source->guardable = address - offset;
        size = translator->guest->read(translator->guest, address, bytes + source->size, size);
    } else {
        const uint8_t *page = fixed_page(translator, address - offset);
        if (!page)
            return NOT_MAPPED;
        memcpy(bytes + source->size, page + offset, size);
    }
    source->size += size;
    return size ? TRANSLATED : NOT_MAPPED;
}

static bool place_is_free(struct translator *translator, uint64_t address)
{
    const struct cache *cache = &translator->cache;
    if (address < ZONE_SIZE || address >= ((uint64_t)1 << 47) - ZONE_SIZE ||
        (address < cache->home->address + HOME_SIZE && cache->home->address < address + ZONE_SIZE))
        return false;
    for (size_t i = 0; i < ZONE_COUNT; i++)
        if (cache->zones[i].address == address)
            return false;
    return translator->guest->is_free(translator->guest, address, address + ZONE_SIZE);
}

// Keeps out of the guest's way: libraries are mapped downwards, and a program's heap grows up.
static uint64_t find_place(struct translator *translator, uint64_t pc)
{
    uint64_t home = translator->cache.home->address, base = ALIGN_DOWN(pc, ZONE_SIZE);
    uint64_t below_home = ALIGN_DOWN(home, ZONE_SIZE) - ZONE_SIZE;
    if (pc < home && place_is_free(translator, below_home))
        return below_home;
    int64_t direction = pc >= LOWEST_LIBRARY ? 1 : -1;
    for (int side = 0; side < 2; side++, direction = -direction)
        for (int64_t distance = PLACES_TRIED; distance > 0; distance--)
            if (place_is_free(translator, base + direction * distance * ZONE_SIZE))
                return base + direction * distance * ZONE_SIZE;
    return 0;
}

// Any zone will do when none is near: distant operands only cost time.
static struct zone *choose_zone(struct translator *translator, uint64_t pc)
{
    struct zone *zones = translator->cache.zones, *unused = NULL, *any = NULL;
    for (struct zone *zone = zones + ZONE_COUNT; zone-- > zones;) {
        if (zone->address && zone->address - pc + ZONE_REACH < 2 * ZONE_REACH)
            return zone;
        *(zone->address ? &any : &unused) = zone;
    }
    uint64_t region = pc / ZONE_SIZE;
    if (!unused || (any && map_find(&translator->crowded, region)))
        return any;
    uint64_t place = find_place(translator, pc);
    if (!place && !any)
        place = find_place(translator, LOWEST_LIBRARY / 2);
    if (!place) {
        map_slot(&translator->crowded, region);
        return any;
    }
    cache_place_zone(&translator->cache, unused, place);
    publish_watched(translator);
    return unused;
}

static void fetch_volatile(struct translator *translator, const struct translate_request *request,
                           struct unit_source *source, uint8_t *bytes)
{
    source->size = translator->guest->read(translator->guest, request->shadow, bytes,
                                           MIN(request->size, UNIT_MAX_BYTES));
    source->compare_at[0] = request->real;
    source->compare_at[1] = request->shadow;
    for (unsigned last = 0; last < 2 && source->size; last++) {
        uint64_t address = request->pc + last * (source->size - 1);
        struct guest_mapping page = {page_down(address), page_up(address + 1), MAP_FLAG_VOLATILE};
        if (!vec_search(&translator->code, &address, compare_to_mapping))
            remember_code(translator, address, &page);
    }
}

// On failure, *address is the first byte that cannot be fetched.
static enum translate_answer translate(struct translator *translator, struct zone *zone,
                                       const struct translate_request *request,
                                       struct label **label, uint64_t *address)
{
    uint8_t bytes[UNIT_MAX_BYTES];
    struct unit_source source = {.pc = request->pc, .bytes = bytes};
    enum translate_answer answer = TRANSLATED;
    if (request->shadow)
        fetch_volatile(translator, request, &source, bytes);
    // Most units end on their first page, so the next is fetched only for a split instruction.
    while (!(*label = unit_translate(&translator->cache, zone, &translator->instrumentation,
                                     &source, (enum table)request->table, &translator->features))) {
        *address = source.pc + source.size;
        answer = request->shadow ? NOT_EXECUTABLE : fetch_more(translator, &source, bytes);
        if (answer != TRANSLATED)
            break;
    }
    return answer;
}

static struct error *serve_translation(struct translator *translator)
{
    struct cache *cache = &translator->cache;
    struct control *control = cache->home->control;
    struct translate_request request = control->translate;
    request.table = MIN(request.table, TABLE_COUNT);
    uint64_t address = 0;
    if (request.stale)
        cache_invalidate(cache, request.pc, request.pc + 1);
    cache_make_room(cache);
    struct zone *zone = choose_zone(translator, request.pc);
    if (!zone)
        return error_new("no room in the address space for translated code");

    struct label *label = cache_find(cache, request.pc, request.table == TABLE_STEP);
    enum translate_answer answer = TRANSLATED;
    if (!label) {
        answer = translate(translator, zone, &request, &label, &address);
    } else if (request.table < TABLE_STEP && !label->entry[request.table]) {
        cache_emit_entry(cache, zone, label, (enum table)request.table);
        cache_link(cache, label->unit, emit_jump(&zone->hot, CONDITION_ALWAYS), request.pc);
    }
    control->word[0] = answer;
    control->word[1] = label ? label->address : address;
    return NULL;
}

// Saves asking for the mapping, which in a recording means reading all of them.
static void serve_protected(struct translator *translator, uint64_t page, unsigned flags)
{
    translator_invalidate(translator, page, page + GUEST_PAGE);
    remember_code(translator, page, &(struct guest_mapping){page, page + GUEST_PAGE, flags});
}

struct error *translator_serve(struct translator *translator)
{
    const struct control *control = translator->cache.home->control;
    if (control->request == REQUEST_TRANSLATE)
        return serve_translation(translator);
    if (control->request == REQUEST_PROMOTE)
        cache_promote(&translator->cache, control->word[0]);
    else if (control->request == REQUEST_PROTECTED)
        serve_protected(translator, page_down(control->word[0]), (unsigned)control->word[1]);
    else
        translator_invalidate(translator, control->word[0], control->word[1]);
    return NULL;
}
