#include "query/ttd/managed_throws.h"

#include "base/strings.h"

enum {
    DISPATCH_DEPTH = 16
};

static struct error *find_in(struct travel *travel, uint64_t counter, struct position from,
                             struct position to, position_vec *out)
{
    struct watch watch = {counter, counter + sizeof(uint32_t), ACCESS_WRITE};
    struct search search = {.watches = &watch, .watch_count = 1};
    SCOPED(scan_destroy) struct scan *scan = NULL;
    TRY(timeline_scan(travel->timeline, &search, from, to, &scan));
    for (;;) {
        const struct hit *hit;
        TRY(scan_next(scan, &hit));
        if (!hit)
            return NULL;
        if (hit->kind == HIT_ACCESS && hit->value == hit->old_value + 1)
            vec_push(out, hit->position);
    }
}

struct error *managed_throws_find(struct travel *travel, struct position from, struct position to,
                                  position_vec *out, bool *complete)
{
    *complete = true;
    vec_each (module, &travel->history->modules) {
        struct position start = {module->loaded, 0}, end = {module->unloaded, 0};
        start = position_compare(from, start) > 0 ? from : start;
        end = position_compare(to, end) < 0 ? to : end;
        if (!dotnet_is_runtime(path_basename(module->path)) || position_compare(start, end) >= 0)
            continue;
        struct outlook *outlook = travel_module(travel, module);
        uint64_t counter = clr_throw_counter(outlook->symbols, outlook->target->modules.items);
        *complete &= counter != 0;
        if (counter)
            TRY(find_in(travel, counter, start, end, out));
    }
    return NULL;
}

static uint64_t throwing_pc(struct clr *clr, const struct clr_thread *thread)
{
    DEFER(vec_deinit) clr_frame_vec frames = {0};
    clr_read_frames(clr, thread, DISPATCH_DEPTH, &frames);
    vec_each (frame, &frames)
        if (!frame->transition && frame->method && !clr_method_dispatches(frame->method->name))
            return frame->pc;
    return 0;
}

struct error *managed_throw_read(struct travel *travel, struct position position,
                                 struct managed_throw *out)
{
    struct clr *clr = NULL;
    DEFER(vec_deinit) clr_thread_vec threads = {0};
    DEFER(arena_deinit) struct arena strings = {0};
    TRY(travel_visit(travel, position));
    TRY(clr_open(travel->visit.target, travel->options.dac, &clr));
    TRY(clr_check_objects(clr));
    TRY(clr_read_threads(clr, &threads));
    const struct clr_thread *thread =
        clr_thread_with_id(&threads, history_thread_at(travel->history, position.sequence)->id);
    if (!thread ||
        !clr_read_exception(clr, clr_current_exception(clr, thread), &strings, &out->exception))
        return clr_unanswered(clr, "the thrown exception");
    out->exception.type = travel_intern(travel, out->exception.type);
    out->exception.message = travel_intern(travel, out->exception.message);
    out->pc = throwing_pc(clr, thread);
    return NULL;
}
