// Short cuts through loops, which may store a value millions of times.
#include "origin/trail.h"

enum {
    LONGEST_CIRCLE = 16, // stores
    SURE_LAPS = 3,
};

bool trail_wants_store(const struct hit *hit, void *context)
{
    const struct trail *trail = context;
    vec_each (loop, &trail->passed_over)
        if (loop->pc == hit->pc && loop->address == trail->location.at && hit->kind == HIT_ACCESS &&
            !(loop->only_copies && hit->access & ACCESS_CHANGE))
            return false;
    return true;
}

static bool is_by_reader(const struct hit *hit, void *context)
{
    return hit->pc == ((const struct trail *)context)->reader_pc;
}

// What was written before a loop matters only if the loop reads it before it writes there itself.
// Otherwise the place is merely on the value's way round, and the first round's write counts.
struct error *trail_settle_loop(struct trail *trail, struct whole_hit *found)
{
    struct sleuth *sleuth = trail->sleuth;
    struct location at = trail->location;
    bool is_looped = false;
    vec_each (loop, &trail->passed_over)
        is_looped |= loop->address == at.at;
    if (!is_looped)
        return NULL;
    struct position from = {history_image_at(sleuth->history, trail->position.sequence)->first, 0};
    if (found->hit.kind)
        from = position_after(found->hit.position);
    struct watch watch = {at.at, at.at + at.size, ACCESS_WRITE};
    struct search search = {.watches = &watch, .watch_count = 1};
    struct whole_hit first, use;
    TRY(timeline_find(sleuth->timeline, &search, from, trail->position, false, &first));
    if (first.hit.kind != HIT_ACCESS || first.hit.access & ACCESS_READ)
        return NULL;
    watch.access = ACCESS_READ;
    search.accept = is_by_reader;
    search.context = trail;
    TRY(timeline_find(sleuth->timeline, &search, from, first.hit.position, true, &use));
    if (!use.hit.kind)
        *found = first;
    return NULL;
}

bool trail_note_store(struct trail *trail, uint64_t pc)
{
    uint64_t *met = &map_slot(&trail->stores, checksum_mix(pc, trail->location.at))->number;
    bool is_loop = *met;
    vec_push(&trail->copies, (struct loop){pc, trail->location.at, .only_copies = true});
    if (is_loop)
        vec_push(&trail->passed_over,
                 (struct loop){pc, trail->location.at, .only_copies = *met == trail->changes + 1});
    *met = trail->changes + 1;
    return is_loop && !vec_last(&trail->passed_over)->only_copies;
}

struct circle {
    const struct loop *stores;
    size_t count;
};

static struct circle find_circle(const struct trail *trail)
{
    const struct loop *end = trail->copies.items + trail->copies.count;
    for (size_t count = 2; count <= LONGEST_CIRCLE && count * SURE_LAPS <= trail->copies.count;
         count++) {
        const struct loop *store = end - count * SURE_LAPS;
        while (store < end - count && store->pc == store[count].pc &&
               store->address == store[count].address)
            store++;
        if (store == end - count)
            return (struct circle){store, count};
    }
    return (struct circle){0};
}

static bool is_from_outside(const struct hit *hit, void *context)
{
    const struct circle *circle = context;
    for (size_t i = 0; i < circle->count; i++)
        if (circle->stores[i].pc == hit->pc && hit->kind == HIT_ACCESS)
            return false;
    return true;
}

static size_t list_places(struct trail *trail, struct circle circle, bool on_stack,
                          struct watch out[LONGEST_CIRCLE])
{
    size_t count = 0;
    for (const struct loop *store = circle.stores; store < circle.stores + circle.count; store++) {
        size_t same = 0;
        while (same < count && out[same].start != store->address)
            same++;
        if (same == count && sleuth_is_stack(trail->sleuth, store->address) == on_stack)
            out[count++] =
                (struct watch){store->address, store->address + trail->location.size, ACCESS_WRITE};
    }
    return count;
}

// Two buffers that are swapped again and again are the usual case. If only one of the circle's
// places held the value when something else last wrote to any of them, it has come from there.
struct error *trail_leave_circle(struct trail *trail)
{
    struct sleuth *sleuth = trail->sleuth;
    struct circle circle = find_circle(trail);
    if (!circle.count || trail->location.kind != IN_MEMORY)
        return NULL;
    struct watch places[LONGEST_CIRCLE];
    size_t count = list_places(trail, circle, false, places), holders = 0;
    if (!count) // otherwise the stack only has temporaries, whose room is used for much else
        count = list_places(trail, circle, true, places);
    struct search search = {places, count, .accept = is_from_outside, .context = &circle};
    struct whole_hit found;
    TRY(sleuth_find_before(sleuth, &search, trail->position, &found));
    trail->copies.count = 0;
    if (!found.hit.kind)
        return NULL;
    TRY(sleuth_go(sleuth, position_after(found.hit.position), found.hit.thread_id));
    struct location place = trail->location, holder = place;
    for (size_t i = 0; i < count; i++) {
        place.at = places[i].start;
        if (machine_value(&sleuth->machine, place) == trail->value && !holders++)
            holder = place;
    }
    if (holders != 1)
        return sleuth_go(sleuth, trail->position, trail->thread_id);
    trail->position = sleuth->timeline->position;
    trail->location = holder;
    return NULL;
}
