#include "replay/gdb/motion.h"

struct run {
    const struct motion *motion;
    const struct trace_history *history;
    struct resumption how;
    struct position from;
    struct position stepped; // going forwards, the instruction that the step executes
    bool after_signal;       // gdb has been told of the one at `from`
    bool after_call;         // likewise
    struct search search;
};

void motion_deinit(struct motion *motion)
{
    retrace_deinit(&motion->retrace);
    vec_deinit(&motion->watches);
    vec_deinit(&motion->caught_calls);
}

void motion_forget(struct motion *motion)
{
    motion->at_reported_signal = motion->at_reported_call = false;
    motion->lone = (struct lone_step){0};
}

static bool is_before(struct position a, struct position b)
{
    return position_compare(a, b) < 0;
}

static bool was_stepped_over(const struct lone_step *lone, const struct hit *hit)
{
    return hit->thread_id == lone->thread &&
           !is_before(hit->position, lone->backwards ? lone->to : lone->from) &&
           is_before(hit->position, lone->backwards ? lone->from : lone->to);
}

static bool catches(const struct motion *motion, const struct hit *hit)
{
    bool is_listed = !motion->caught_calls.count;
    vec_each (number, &motion->caught_calls)
        is_listed |= *number == hit->address;
    return is_listed && hit->size;
}

static bool is_reason_to_stop(const struct hit *hit, void *context)
{
    const struct run *run = context;
    const struct resumption *how = &run->how;
    if ((how->alone && hit->thread_id != how->thread) || was_stepped_over(&run->motion->lone, hit))
        return false;
    if (hit->kind == HIT_SYSTEM_CALL)
        return catches(run->motion, hit);
    if (hit->kind != HIT_INSTRUCTION)
        return true;
    if ((run->after_signal || run->after_call) && !position_compare(hit->position, run->from))
        return false;
    if (how->steps && !how->backwards && !is_before(run->stepped, hit->position) &&
        hit->thread_id == how->thread)
        return false;
    return hit->watch != NO_WATCH || hit->pc < how->range_start || hit->pc >= how->range_end;
}

static int64_t thread_of(const struct run *run, const struct history_signal *signal)
{
    return run->history->threads.items[signal->thread].id;
}

// gdb must hear of any signal that diverts a step forwards, to run through its handler.
static bool stops_at(const struct run *run, const struct history_signal *signal)
{
    const struct resumption *how = &run->how;
    bool is_own = thread_of(run, signal) == how->thread;
    if ((how->alone && !is_own) || (how->backwards && (how->steps || signal->is_fatal)))
        return false;
    unsigned bit = (unsigned)signal->signal.number - 1;
    return signal->is_fatal || (how->steps && is_own) || bit >= 64 ||
           !(run->motion->passed_signals >> bit & 1);
}

// The nearest one within the image.
static const struct history_signal *next_signal(const struct run *run,
                                                const struct history_image *image)
{
    const struct history_signal *all = run->history->signals.items;
    uint64_t sequence = run->from.sequence;
    size_t before = sequence ? history_count_to(&run->history->signals, sequence - 1) : 0;
    if (run->how.backwards) {
        while (before-- && all[before].sequence >= image->first)
            if (stops_at(run, &all[before]))
                return &all[before];
        return NULL;
    }
    for (size_t i = before; i < run->history->signals.count && all[i].sequence < image->end; i++)
        if (stops_at(run, &all[i]) && !(run->after_signal && all[i].sequence == sequence))
            return &all[i];
    return NULL;
}

// Where the program exits or is killed; the history's last position is just after that.
static struct error *find_end(struct timeline *timeline, struct position *out)
{
    const struct trace_history *history = timeline_history(timeline);
    *out = history->last;
    if (history->end.exited || history->end.fatal.number)
        return timeline_previous(timeline, history->last, out);
    return NULL;
}

struct error *motion_stay_inside(struct motion *motion)
{
    struct timeline *timeline = motion->timeline;
    struct position end;
    if (is_before(timeline->position, timeline_history(timeline)->last))
        return NULL;
    TRY(find_end(timeline, &end));
    return timeline_seek(timeline, end);
}

// A system call stops a run twice going forwards, and only before it going backwards.
static bool is_call_entry(const struct run *run, const struct hit *hit)
{
    return hit->kind == HIT_SYSTEM_CALL &&
           (run->how.backwards || position_compare(hit->position, run->from) ||
            !(run->after_call || run->how.steps));
}

static struct position place_of(const struct run *run, const struct hit *hit)
{
    bool stops_before =
        hit->kind == HIT_INSTRUCTION || run->how.backwards || is_call_entry(run, hit);
    return stops_before ? hit->position : position_after(hit->position);
}

static struct halt halt_at(const struct run *run, const struct hit *hit)
{
    struct halt halt = {.kind = HALT_STEPPED, .thread = hit->thread_id};
    if (hit->kind == HIT_SYSTEM_CALL) {
        halt.kind = is_call_entry(run, hit) ? HALT_CALL : HALT_RETURN;
        halt.call_number = hit->address;
    } else if (hit->watch != NO_WATCH) {
        halt.kind = hit->kind == HIT_INSTRUCTION ? HALT_BREAKPOINT : HALT_WATCHPOINT;
        halt.watch = run->search.watches[hit->watch];
    }
    return halt;
}

static struct error *leave_image(const struct run *run, const struct history_image *image,
                                 struct position *goal, struct halt *out)
{
    struct timeline *timeline = run->motion->timeline;
    const struct trace_history *history = run->history;
    bool backwards = run->how.backwards;
    bool is_edge =
        backwards ? image->first <= history->first.sequence : image == vec_last(&history->images);
    *out = (struct halt){.kind = is_edge ? HALT_EDGE : HALT_IMAGE,
                         .thread = is_edge ? 0 : run->how.thread};
    if (is_edge && run->how.alone && run->how.steps) {
        *out = (struct halt){.kind = HALT_STUCK, .thread = run->how.thread};
        *goal = timeline->position;
        return NULL;
    }
    if (backwards)
        return timeline_previous(timeline, (struct position){image->first, 0}, goal);
    if (is_edge)
        return find_end(timeline, goal);
    *goal = (struct position){image[1].first, 0};
    return NULL;
}

// A signal strikes at the last step of its sequence. Finding that step means going there, so it is
// only done when no hit lies clearly nearer.
static struct error *find_halt(struct run *run, struct position *goal, struct halt *out)
{
    struct timeline *timeline = run->motion->timeline;
    const struct history_image *image = history_image_at(run->history, run->from.sequence);
    const struct history_signal *signal = next_signal(run, image);
    struct whole_hit found;
    const struct hit *hit = &found.hit;
    if (run->how.backwards) {
        struct position limit = {signal ? signal->sequence + 1 : image->first, 0};
        TRY(timeline_find(timeline, &run->search, limit, run->from, true, &found));
    } else {
        struct position limit = {signal ? signal->sequence + 1 : image->end, 0};
        if (run->how.steps) {
            TRY(timeline_find(timeline, &(struct search){.stepped_thread = run->how.thread},
                              run->from, limit, false, &found));
            run->stepped = hit->kind && !run->after_signal ? hit->position : run->from;
        }
        TRY(timeline_find(timeline, &run->search, run->from, limit, false, &found));
    }
    if (signal && (!hit->kind || hit->position.sequence == signal->sequence)) {
        TRY(timeline_last_step(timeline, signal->sequence, goal));
        *out = (struct halt){HALT_SIGNAL, thread_of(run, signal), .signal = signal->signal};
        if (!hit->kind || is_before(*goal, place_of(run, hit)))
            return NULL;
    }
    if (!hit->kind)
        return leave_image(run, image, goal, out);
    *goal = place_of(run, hit);
    *out = halt_at(run, hit);
    return NULL;
}

static bool others_ran(const struct trace_history *history, struct position a, struct position b)
{
    return history_count_to(&history->turns, a.sequence) !=
           history_count_to(&history->turns, b.sequence);
}

static bool watches_memory(const struct motion *motion)
{
    vec_each (watch, &motion->watches)
        if (watch->access != ACCESS_EXECUTE)
            return true;
    return false;
}

struct error *motion_resume(struct motion *motion, const struct resumption *how, struct halt *out)
{
    struct timeline *timeline = motion->timeline;
    struct lone_step *lone = &motion->lone;
    if (lone->backwards != how->backwards)
        *lone = (struct lone_step){0};
    bool stepped = false;
    if (how->backwards && how->steps && !watches_memory(motion))
        TRY(retrace_step_back(&motion->retrace, how->thread, &stepped));
    if (stepped) {
        motion->at_reported_signal = motion->at_reported_call = lone->is_owed = false;
        *out = (struct halt){.kind = HALT_STEPPED, .thread = how->thread};
        return NULL;
    }
    TRY(retrace_settle(&motion->retrace));
    bool repays = lone->is_owed && !how->alone && !how->steps;
    struct run run = {
        .motion = motion,
        .history = timeline_history(timeline),
        .how = *how,
        .from = repays ? lone->from : timeline->position,
        .after_signal = motion->at_reported_signal && !repays && !how->backwards,
        .after_call = motion->at_reported_call && !repays && !how->backwards,
        .search = {.watches = motion->watches.items,
                   .watch_count = motion->watches.count,
                   .stepped_thread = how->steps ? how->thread : 0,
                   .system_calls = motion->catches_calls,
                   .accept = is_reason_to_stop,
                   .context = &run},
    };
    struct position goal;
    TRY(find_halt(&run, &goal, out));
    TRY(timeline_seek(timeline, goal));
    TRY(motion_stay_inside(motion));
    bool moved = position_compare(run.from, timeline->position) != 0;
    motion->at_reported_signal = out->kind == HALT_SIGNAL || (motion->at_reported_signal && !moved);
    motion->at_reported_call = out->kind == HALT_CALL;
    lone->is_owed = false;
    if (how->alone && how->steps && out->kind != HALT_IMAGE &&
        others_ran(run.history, run.from, timeline->position))
        *lone = (struct lone_step){how->thread, how->backwards, true, run.from, timeline->position};
    return NULL;
}
