#include "threads/waits.h"

#include <inttypes.h>

#include "threads/extend.h"

struct wait_finder wait_finder_for(struct triage *triage)
{
    struct wait_finder finder = {.triage = triage};
    for (size_t i = 0; i < triage->target->threads.count; i++) {
        const struct thread *thread = &triage->target->threads.items[i];
        map_slot(&finder.by_inner_id, thread->inner_id ? thread->inner_id : thread->id)->number = i;
    }
    return finder;
}

void wait_finder_deinit(struct wait_finder *finder)
{
    map_deinit(&finder->by_inner_id);
    map_deinit(&finder->lock_names);
}

static const char *lock_name(struct wait_finder *finder, uint64_t address)
{
    const union map_value *known = map_find(&finder->lock_names, address);
    if (known)
        return known->pointer;
    struct arena *arena = &finder->triage->arena;
    struct symbol symbol;
    char *name = NULL;
    if (symbols_covering(finder->triage->symbols, address, &symbol) && !symbol.is_function)
        name = symbol.address == address
                   ? arena_strdup(arena, symbol.name)
                   : arena_printf(arena, "%s+0x%" PRIx64, symbol.name, address - symbol.address);
    return map_slot(&finder->lock_names, address)->pointer = name;
}

// False if the wait makes no sense after all.
static bool complete(struct wait_finder *finder, struct wait *wait)
{
    if (wait->owner == NO_THREAD && wait->owner_id) {
        const union map_value *owner = map_find(&finder->by_inner_id, wait->owner_id);
        if (owner)
            wait->owner = owner->number;
        else if (wait->kind == WAIT_JOIN)
            return false;
    }
    if (wait->owner != NO_THREAD)
        wait->owner_id = finder->triage->target->threads.items[wait->owner].id;
    if (!wait->name && wait->address && wait->kind != WAIT_JOIN)
        wait->name = lock_name(finder, wait->address);
    return true;
}

struct lock_wait wait_finder_resolve(struct wait_finder *finder,
                                     const struct triaged_thread *thread)
{
    const struct lock_wait none = {.wait.owner = NO_THREAD};
    struct lock_wait found = {.wait = thread->thread->wait};
    if (found.wait.kind != WAIT_NONE) {
        if (found.wait.owner >= finder->triage->target->threads.count)
            found.wait.owner = NO_THREAD;
        return found;
    }
    registry_each (resolver, wait_resolvers) {
        found = none;
        if (resolver->resolve(finder->triage, thread, &found) && complete(finder, &found.wait))
            return found;
    }
    return none;
}

static bool waits_for_lock(const struct triaged_thread *thread)
{
    return thread->blocked.wait.kind != WAIT_NONE && thread->blocked.wait.kind != WAIT_JOIN;
}

static bool tells_no_holder(const struct lock_wait *blocked)
{
    return blocked->wait.owner == NO_THREAD && !blocked->wait.owner_id && !blocked->readers;
}

// A thread's chain, given that of its owner.
static struct chain chain_behind(const struct triaged_thread *threads, size_t index)
{
    size_t owner = triaged_owner(&threads[index]);
    struct chain chain = {CHAIN_FREE, index, NO_THREAD};
    if (owner != NO_THREAD)
        chain = threads[owner].chain;
    if (chain.end != CHAIN_FREE)
        chain.end = CHAIN_BEHIND_CYCLE;
    else if (waits_for_lock(&threads[index]) &&
             (chain.last_lock == NO_THREAD || tells_no_holder(&threads[chain.last_lock].blocked)))
        chain.last_lock = index;
    return chain;
}

// A thread waits for at most one other, so each is walked once and settled on the way back.
void waits_follow_chains(struct triage *triage)
{
    enum {
        UNSEEN,
        ON_PATH,
        SETTLED
    };
    struct triaged_thread *threads = triage->threads.items;
    SCOPED(free) uint8_t *marks = xcalloc(triage->threads.count + 1, 1);
    DEFER(vec_deinit) index_vec path = {0};
    vec_each (thread, &triage->threads)
        thread->owns_awaited_lock = false;
    for (size_t start = 0; start < triage->threads.count; start++) {
        size_t at = start;
        for (; at != NO_THREAD && marks[at] == UNSEEN; at = triaged_owner(&threads[at])) {
            marks[at] = ON_PATH;
            vec_push(&path, at);
        }
        bool in_cycle = at != NO_THREAD && marks[at] == ON_PATH;
        while (path.count) {
            size_t index = path.items[--path.count], owner = triaged_owner(&threads[index]);
            threads[index].chain = in_cycle ? (struct chain){CHAIN_IN_CYCLE, at, NO_THREAD}
                                            : chain_behind(threads, index);
            marks[index] = SETTLED;
            in_cycle = in_cycle && index != at;
            if (owner != NO_THREAD && waits_for_lock(&threads[index]))
                threads[owner].owns_awaited_lock = true;
        }
    }
}
