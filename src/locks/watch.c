#include "locks/watch.h"

#include <inttypes.h>
#include <poll.h>

#include "locks/lock_names.h"

enum {
    NS_PER_MS = 1000 * 1000,
    TICK_NS = 200 * NS_PER_MS,
};

struct lock_watch {
    struct lock_names names; // owns all its parts
    struct ledger ledger;
    struct ledger unfinished; // the waits that were going on at the last report
    uint64_t began, ended, next_tick;
    uint64_t unresolved; // tallies whose sample is no longer known
    struct tracer_losses reported;
};

static void take_sample(const struct stack_sample *sample, void *context)
{
    struct lock_watch *watch = context;
    user_stacks_learn(watch->names.user_stacks, sample);
}

static void take_tally(const struct tally_key *key, const struct tally *tally, void *context)
{
    struct lock_watch *watch = context;
    struct tally_key resolved = *key;
    resolved.site.user_stack = user_stacks_resolve(watch->names.user_stacks, key->site.user_stack);
    watch->unresolved += key->site.user_stack && !resolved.site.user_stack;
    if (resolved.site.user_stack == STACK_NOT_A_LOCK)
        return;
    ledger_add(&watch->ledger, &resolved, tally);
    if (tally->unfinished)
        ledger_add(&watch->unfinished, &resolved, tally);
}

static const char *describe_address(uint64_t address, void *tracer)
{
    return tracer_describe_address(tracer, address);
}

struct error *lock_watch_start(const struct tracer_options *options,
                               const struct symbol_options *symbol_options, struct lock_watch **out)
{
    SCOPED(lock_watch_destroy) struct lock_watch *watch = xcalloc(1, sizeof *watch);
    struct lock_names *names = &watch->names;
    TRY(tracer_load(options, &names->tracer));
    names->images = images_create(symbol_options);
    names->user_stacks = user_stacks_create(names->images, names->tracer);
    names->kernel = kernel_names_create(NULL);
    kernel_names_ask(names->kernel, describe_address, names->tracer);
    if (!options->follow_children) // a launched program is not there yet
        vec_each (pid, &options->pids)
            images_of(names->images, (uint32_t)*pid);
    TRY(tracer_start(names->tracer, &(struct tracer_sink){take_sample, take_tally, watch}));
    watch->began = monotonic_ns();
    *out = TAKE(watch);
    return NULL;
}

void lock_watch_destroy(struct lock_watch *watch)
{
    if (!watch)
        return;
    tracer_destroy(watch->names.tracer);
    ledger_clear(&watch->ledger);
    ledger_clear(&watch->unfinished);
    kernel_names_destroy(watch->names.kernel);
    user_stacks_destroy(watch->names.user_stacks);
    images_destroy(watch->names.images);
    free(watch);
}

int lock_watch_run(struct lock_watch *watch, const int *fds, size_t count, uint64_t deadline_ns)
{
    struct tracer *tracer = watch->names.tracer;
    SCOPED(free) struct pollfd *polled = xcalloc(count + 1, sizeof *polled);
    for (size_t i = 0; i <= count; i++)
        polled[i] = (struct pollfd){.fd = i < count ? fds[i] : tracer_fd(tracer), .events = POLLIN};
    for (;;) {
        if (monotonic_ns() >= watch->next_tick) {
            tracer_tick(tracer);
            watch->next_tick = monotonic_ns() + TICK_NS;
        }
        uint64_t now = monotonic_ns(), until = MAX(now, MIN(deadline_ns, watch->next_tick));
        poll(polled, count + 1, (int)((until - now + NS_PER_MS - 1) / NS_PER_MS));
        for (size_t i = 0; i < count; i++)
            if (polled[i].revents)
                return (int)i;
        if (monotonic_ns() >= deadline_ns)
            return -1;
        tracer_read_samples(tracer);
    }
}

void lock_watch_stop(struct lock_watch *watch)
{
    watch->ended = monotonic_ns();
    tracer_stop(watch->names.tracer);
}

static void add_notes(struct lock_watch *watch, struct contention *out)
{
    vec_each (limit, tracer_limits(watch->names.tracer))
        vec_push(&out->notes, *limit);
    images_add_notes(watch->names.images, &out->notes);
    bool in_kernel = false, nameless = false;
    vec_each (lock, &out->locks) {
        const struct stack *stack = &lock->waiters.items[0].stack;
        in_kernel |= !lock_is_user(lock->kind);
        nameless |= lock_is_user(lock->kind) && stack->count && !stack->frames[0].module;
    }
    if (in_kernel && !kernel_names_available(watch->names.kernel))
        vec_push(&out->notes, "/proc/kallsyms hides its addresses, so kernel code has no names: "
                              "run with CAP_SYSLOG, and with kernel.kptr_restrict below 2");
    if (nameless)
        vec_push(&out->notes, "some code has no names: its process exited before its mappings "
                              "were read, or reading them needs CAP_SYS_PTRACE");
    if (watch->ledger.dropped_ns)
        vec_push(&out->notes, arena_printf(&out->arena,
                                           "there were too many locks and stacks to keep, so the "
                                           "lightest, with %" PRIu64 " ms of waiting, are left out",
                                           watch->ledger.dropped_ns / NS_PER_MS));
}

void lock_watch_take(struct lock_watch *watch, const struct contention_filter *filter,
                     struct contention *out)
{
    uint64_t end = watch->ended ? watch->ended : monotonic_ns();
    if (!watch->ended)
        tracer_flush(watch->names.tracer);
    DEFER(ledger_clear) struct ledger reported = watch->unfinished;
    watch->unfinished = (struct ledger){0};
    tracer_list_unfinished(watch->names.tracer, watch->began, end);
    ledger_deduct(&watch->ledger, &reported);
    struct tracer_losses losses = tracer_losses(watch->names.tracer);
    losses.stacks += watch->unresolved;
    *out = (struct contention){
        .duration_ns = end - watch->began,
        .lost_events = losses.events - watch->reported.events,
        .lost_stacks = losses.stacks - watch->reported.stacks,
    };
    contention_rank(&watch->ledger, filter, &watch->names, out);
    add_notes(watch, out);
    ledger_clear(&watch->ledger);
    watch->reported = losses;
    watch->began = end;
}
