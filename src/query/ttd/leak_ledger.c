// Pairs each allocation and each new descriptor with its release.
#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/syscall.h>

#include "query/ttd/heap_calls.h"
#include "query/ttd/leak.h"

enum {
    NO_PATH = -1,
    STANDARD_STREAMS = 3,
    OWN_MAPPING = 64 * 1024, // no smaller block gets one
};

struct bookkeeper {
    struct travel *travel;
    struct run_ledger *ledger;
    struct map blocks, descriptors; // item -> its index in the ledger
    struct map moving;              // number of a realloc in progress -> its old acquisition
    struct error *error;
};

static bool release(acquisition_vec *list, struct map *indexes, uint64_t item,
                    struct acquisition *out)
{
    const union map_value *found = map_find(indexes, item);
    if (!found)
        return false;
    size_t index = found->number;
    if (out)
        *out = list->items[index];
    list->items[index] = list->items[--list->count];
    map_slot(indexes, list->items[index].item)->number = index;
    return map_remove(indexes, item);
}

static void acquire(acquisition_vec *list, struct map *indexes, struct acquisition acquisition)
{
    release(list, indexes, acquisition.item, NULL); // its release was not seen
    map_slot(indexes, acquisition.item)->number = list->count;
    vec_push(list, acquisition);
}

// Another thread may be given the address before this call returns.
static bool call_begins(const struct heap_call *call, void *context)
{
    struct bookkeeper *keeper = context;
    struct acquisition old;
    if (call->action == HEAP_FREE) {
        release(&keeper->ledger->blocks, &keeper->blocks, call->address, NULL);
    } else if (release(&keeper->ledger->blocks, &keeper->blocks, call->previous, &old)) {
        struct acquisition *copy = xmalloc(sizeof *copy);
        *copy = old;
        map_slot(&keeper->moving, call->number)->pointer = copy;
    }
    return true;
}

static uint64_t site_of(uint64_t pc, uint64_t sp)
{
    return hash_bytes((uint64_t[]){pc, sp}, 2 * sizeof pc);
}

static bool call_ends(const struct heap_call *call, void *context)
{
    struct bookkeeper *keeper = context;
    struct run_ledger *ledger = keeper->ledger;
    SCOPED(free) struct acquisition *old = map_get(&keeper->moving, call->number);
    if (old)
        map_remove(&keeper->moving, call->number);
    if (old && !call->address && call->size && position_compare(call->end, POSITION_END))
        acquire(&ledger->blocks, &keeper->blocks, *old); // realloc failed
    if (call->action == HEAP_FREE || !call->address)
        return true;
    ledger->allocations++;
    if (call->size < OWN_MAPPING) // whose addresses may later serve anything
        map_slot(&ledger->heap_pages, ALIGN_DOWN(call->address, 4096));
    acquire(&ledger->blocks, &keeper->blocks,
            (struct acquisition){call->address, call->size, call->start,
                                 site_of(call->return_address, call->sp), call->function, 0,
                                 HOLDING_LOST});
    return true;
}

static const struct opener {
    uint64_t number;
    const char *name;
    int path; // which register has it
    int pair; // and which points to two descriptors; or NO_PATH
} openers[] = {
#define GIVES(name)                                                                                \
    {                                                                                              \
        SYS_##name, #name, NO_PATH, NO_PATH                                                        \
    }
    {SYS_open, "open", RDI, NO_PATH},
    {SYS_creat, "creat", RDI, NO_PATH},
    {SYS_openat, "open", RSI, NO_PATH},
    {SYS_openat2, "openat2", RSI, NO_PATH},
    {SYS_memfd_create, "memfd_create", RDI, NO_PATH},
    {SYS_mq_open, "mq_open", RDI, NO_PATH},
    {SYS_pipe, "pipe", NO_PATH, RDI},
    {SYS_pipe2, "pipe", NO_PATH, RDI},
    {SYS_socketpair, "socketpair", NO_PATH, R10},
    GIVES(socket),
    GIVES(accept),
    GIVES(accept4),
    GIVES(dup),
    GIVES(dup2),
    GIVES(dup3),
    GIVES(fcntl),
    GIVES(epoll_create),
    GIVES(epoll_create1),
    GIVES(eventfd),
    GIVES(eventfd2),
    GIVES(signalfd),
    GIVES(signalfd4),
    GIVES(timerfd_create),
    GIVES(inotify_init),
    GIVES(inotify_init1),
    GIVES(fanotify_init),
    GIVES(pidfd_open),
    GIVES(pidfd_getfd),
    GIVES(userfaultfd),
    GIVES(perf_event_open),
    GIVES(io_uring_setup),
    GIVES(open_by_handle_at),
};

static bool gives_new_descriptor(const struct hit *hit, const uint64_t *gpr)
{
    if ((int64_t)hit->value < 0)
        return false;
    if (hit->address == SYS_fcntl)
        return (int)gpr[RSI] == F_DUPFD || (int)gpr[RSI] == F_DUPFD_CLOEXEC;
    if (hit->address == SYS_signalfd || hit->address == SYS_signalfd4 || hit->address == SYS_dup2)
        return (int)gpr[RDI] != (int)hit->value;
    return true;
}

static void note_opening(struct bookkeeper *keeper, const struct opener *opener,
                         const struct hit *hit)
{
    const uint64_t *gpr = hit_state(hit)->cpu.gpr;
    int32_t descriptors[2] = {(int32_t)hit->value, -1};
    size_t done;
    if (opener->pair != NO_PATH)
        keeper->error = travel_read(keeper->travel, position_after(hit->position),
                                    gpr[opener->pair], descriptors, sizeof descriptors, &done);
    for (size_t i = 0; i < COUNT_OF(descriptors); i++) {
        if (descriptors[i] < STANDARD_STREAMS) // redirecting one of those is for good
            continue;
        keeper->ledger->openings++;
        acquire(&keeper->ledger->descriptors, &keeper->descriptors,
                (struct acquisition){(uint64_t)descriptors[i], 0, hit->position,
                                     site_of(hit->pc, hit->sp), opener->name,
                                     opener->path == NO_PATH ? 0 : gpr[opener->path],
                                     HOLDING_DESCRIPTOR});
    }
}

static bool system_call(const struct hit *hit, void *context)
{
    struct bookkeeper *keeper = context;
    acquisition_vec *open = &keeper->ledger->descriptors;
    const uint64_t *gpr = hit_state(hit)->cpu.gpr;
    if (hit->address == SYS_close)
        release(open, &keeper->descriptors, (uint32_t)gpr[RDI], NULL);
    if (hit->address == SYS_close_range && !hit->value && !(gpr[RDX] & CLOSE_RANGE_CLOEXEC))
        for (size_t i = open->count; i-- > 0;)
            if (open->items[i].item >= (uint32_t)gpr[RDI] &&
                open->items[i].item <= (uint32_t)gpr[RSI])
                release(open, &keeper->descriptors, open->items[i].item, NULL);
    for (size_t i = 0; i < COUNT_OF(openers); i++)
        if (openers[i].number == hit->address && gives_new_descriptor(hit, gpr))
            note_opening(keeper, &openers[i], hit);
    return !keeper->error;
}

struct error *run_ledger_fill(struct travel *travel, struct position from,
                              struct run_ledger *ledger)
{
    struct bookkeeper keeper = {.travel = travel, .ledger = ledger};
    struct heap_listener listener = {&keeper, call_begins, call_ends, system_call};
    struct error *err = heap_calls_scan(travel, from, &listener, &ledger->has_allocator);
    map_each (entry, &keeper.moving)
        free(entry->value.pointer);
    map_deinit(&keeper.blocks);
    map_deinit(&keeper.descriptors);
    map_deinit(&keeper.moving);
    if (err)
        error_free(keeper.error);
    return err ? err : keeper.error;
}

void run_ledger_deinit(struct run_ledger *ledger)
{
    vec_deinit(&ledger->blocks);
    vec_deinit(&ledger->descriptors);
    map_deinit(&ledger->heap_pages);
}
