#include "query/ttd/heap_calls.h"

#include <string.h>

enum {
    NONE = -1
};

static const struct allocator {
    const char *name;
    enum heap_action action;
    int size, count;  // which arguments they are
    bool stores;      // the address, through its first argument
    bool is_operator; // the usual ones just call malloc and free
} allocators[] = {
    {"malloc", HEAP_ALLOC, 0, NONE, false, false},
    {"calloc", HEAP_ALLOC, 1, 0, false, false},
    {"memalign", HEAP_ALLOC, 1, NONE, false, false},
    {"aligned_alloc", HEAP_ALLOC, 1, NONE, false, false},
    {"posix_memalign", HEAP_ALLOC, 2, NONE, true, false},
    {"valloc", HEAP_ALLOC, 0, NONE, false, false},
    {"pvalloc", HEAP_ALLOC, 0, NONE, false, false},
    {"realloc", HEAP_REALLOC, 1, NONE, false, false},
    {"reallocarray", HEAP_REALLOC, 2, 1, false, false},
    {"free", HEAP_FREE, NONE, NONE, false, false},
    {"free_sized", HEAP_FREE, NONE, NONE, false, false},
    {"operator new", HEAP_ALLOC, 0, NONE, false, true},
    {"operator new[]", HEAP_ALLOC, 0, NONE, false, true},
    {"operator delete", HEAP_FREE, NONE, NONE, false, true},
    {"operator delete[]", HEAP_FREE, NONE, NONE, false, true},
};

struct running {
    struct heap_call call;
    const struct allocator *allocator; // NULL between calls
};

struct tracker {
    struct travel *travel;
    const struct heap_listener *listener;
    struct function_set set;
    struct map threads; // id -> struct running
    struct arena arena;
    bool stopped;
};

static void tracker_deinit(struct tracker *tracker)
{
    function_set_deinit(&tracker->set);
    map_deinit(&tracker->threads);
    arena_deinit(&tracker->arena);
}

// An allocator such as tcmalloc has operators of its own.
static struct error *find_allocators(struct tracker *tracker)
{
    DEFER(vec_deinit) string_vec libraries = {0};
    for (const struct allocator *allocator = allocators;
         allocator < allocators + COUNT_OF(allocators); allocator++) {
        if (!allocator->is_operator)
            TRY(function_set_add(&tracker->set, tracker->travel, allocator->name));
        for (size_t i = 0; allocator == allocators && i < tracker->set.functions.count; i++)
            vec_push(&libraries,
                     path_basename(tracker->set.functions.items[i].function->module->path));
        for (size_t i = 0; allocator->is_operator && i < libraries.count; i++) {
            SCOPED(free) char *pattern = xasprintf("%s!%s", libraries.items[i], allocator->name);
            TRY(function_set_add(&tracker->set, tracker->travel, pattern));
        }
    }
    return NULL;
}

static void tell(struct tracker *tracker, bool (*listen)(const struct heap_call *, void *),
                 const struct heap_call *call)
{
    tracker->stopped = tracker->stopped || (listen && !listen(call, tracker->listener->context));
}

static void begin(struct tracker *tracker, struct running *running, const struct hit *hit)
{
    const struct watched_function *watched = function_set_find(&tracker->set, hit);
    bool is_again = hit->sp == running->call.sp && hit->address != running->call.return_address;
    if (!watched || (running->allocator && hit->sp <= running->call.sp && !is_again))
        return;
    if (running->allocator) // it was left by an exception or a longjmp
        tell(tracker, tracker->listener->ends, &running->call);
    const struct allocator *allocator = allocators;
    while (!string_equal(allocator->name, watched->name))
        allocator++;
    const uint64_t *gpr = hit_state(hit)->cpu.gpr;
    running->allocator = allocator;
    struct heap_call *call = &running->call;
    *call = (struct heap_call){
        .action = allocator->action,
        .function = allocator->name,
        .start = hit->position,
        .end = POSITION_END,
        .address = allocator->action == HEAP_FREE ? gpr[RDI] : 0,
        .previous = allocator->action == HEAP_REALLOC ? gpr[RDI] : 0,
        .arguments = {gpr[RDI], gpr[RSI], gpr[RDX]},
        .return_address = hit->address,
        .sp = hit->sp,
        .number = hit->call,
    };
    if (allocator->size != NONE &&
        __builtin_mul_overflow(call->arguments[allocator->size],
                               allocator->count == NONE ? 1 : call->arguments[allocator->count],
                               &call->size))
        call->size = UINT64_MAX;
    tell(tracker, tracker->listener->begins, call);
}

static struct error *end(struct tracker *tracker, struct running *running, const struct hit *hit)
{
    struct heap_call *call = &running->call;
    const struct allocator *allocator = TAKE(running->allocator);
    uint64_t result = hit_state(hit)->cpu.gpr[RAX];
    size_t done;
    call->end = hit->position;
    if (allocator->stores && !(int)result)
        TRY(travel_read(tracker->travel, call->end, call->arguments[0], &call->address,
                        sizeof call->address, &done));
    else if (!allocator->stores && call->action != HEAP_FREE)
        call->address = result;
    tell(tracker, tracker->listener->ends, call);
    return NULL;
}

static struct error *take(struct tracker *tracker, const struct hit *hit)
{
    const struct heap_listener *listener = tracker->listener;
    union map_value *slot = map_slot(&tracker->threads, (uint64_t)hit->thread_id);
    if (!slot->pointer)
        slot->pointer = ARENA_NEW(&tracker->arena, struct running);
    struct running *running = slot->pointer;
    if (hit->kind == HIT_SYSTEM_CALL)
        tracker->stopped = !listener->system_call(hit, listener->context);
    else if (hit->kind == HIT_CALL)
        begin(tracker, running, hit);
    else if (running->allocator && hit->call == running->call.number)
        return end(tracker, running, hit);
    return NULL;
}

struct error *heap_calls_scan(struct travel *travel, struct position from,
                              const struct heap_listener *listener, bool *found)
{
    DEFER(tracker_deinit) struct tracker tracker = {.travel = travel, .listener = listener};
    TRY(find_allocators(&tracker));
    *found = tracker.set.functions.count;
    struct search search = {.functions = tracker.set.addresses.items,
                            .function_count = tracker.set.addresses.count,
                            .system_calls = listener->system_call != NULL};
    SCOPED(scan_destroy) struct scan *scan = NULL;
    TRY(timeline_scan(travel->timeline, &search, from, POSITION_END, &scan));
    while (!tracker.stopped) {
        const struct hit *hit;
        TRY(scan_next(scan, &hit));
        if (!hit)
            break;
        TRY(take(&tracker, hit));
    }
    map_each (entry, &tracker.threads) {
        const struct running *running = entry->value.pointer;
        if (running->allocator)
            tell(&tracker, listener->ends, &running->call);
    }
    return NULL;
}
