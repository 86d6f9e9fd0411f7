// Finding and moving. What is near is searched by the timeline's own engine, whose translations
// are warm, and what is far by a scan.
#include <string.h>

#include "replay/timeline.h"

// Costs are as history_cost_at() counts.
enum {
    NEAR = 300000000,
    FIRST_WINDOW = 2000,
    WINDOW_GROWTH = 8,
    MOST_HITS_IN_WINDOW = 20000,
};

struct finding {
    struct whole_hit *out;
    uint64_t hits_left;
};

static bool keep_hit(const struct hit *hit, void *context)
{
    struct finding *finding = context;
    if (hit->kind == HIT_RETURN)
        return true;
    memcpy(finding->out, hit, hit_size(hit));
    return --finding->hits_left;
}

static struct error *check_search(const struct search *search)
{
    size_t count = 0;
    for (size_t i = 0; i < search->watch_count; i++)
        count += !!(search->watches[i].access & ~ACCESS_EXECUTE);
    if (count <= SEARCH_MOST_WATCHES && search->watch_count < NO_WATCH)
        return NULL;
    return error_remedy(error_new("at most %d ranges of memory and %d of code can be watched",
                                  SEARCH_MOST_WATCHES, NO_WATCH - 1 - SEARCH_MOST_WATCHES),
                        "join neighbouring ranges, or search in several goes");
}

static struct position earlier(struct position a, struct position b)
{
    return position_compare(a, b) < 0 ? a : b;
}

static struct position later(struct position a, struct position b)
{
    return position_compare(a, b) > 0 ? a : b;
}

static uint64_t cost_between(const struct timeline *timeline, struct position from,
                             struct position to)
{
    const struct trace_history *history = timeline_history(timeline);
    return history_cost_at(history, later(from, to).sequence) -
           history_cost_at(history, from.sequence);
}

struct error *timeline_scan(struct timeline *timeline, const struct search *search,
                            struct position from, struct position to, struct scan **out)
{
    const struct trace_history *history = timeline_history(timeline);
    TRY(check_search(search));
    TRY(timeline_want_index(timeline, cost_between(timeline, history->first, to)));
    *out = scan_create(&timeline->recording, search, later(from, history->first),
                       earlier(to, history->last), SCAN_FORWARDS, &timeline->supervisor);
    return NULL;
}

static bool only_steps(const struct search *search)
{
    return search->stepped_thread && !search->watch_count && !search->function_count &&
           !search->system_calls;
}

static bool is_turn_of(const struct trace_history *history, size_t turn, int64_t id)
{
    return history->threads.items[history->turns.items[turn].thread].id == id;
}

// These two pass over the turns of other threads.
static struct position first_chance(const struct trace_history *history,
                                    const struct search *search, struct position from)
{
    if (!only_steps(search))
        return from;
    size_t turn = MAX(history_count_to(&history->turns, from.sequence), 1) - 1;
    for (; turn < history->turns.count; turn++)
        if (is_turn_of(history, turn, search->stepped_thread))
            return later(from, (struct position){history->turns.items[turn].sequence, 0});
    return history->last;
}

static struct position end_of_last_chance(const struct trace_history *history,
                                          const struct search *search, struct position to)
{
    if (!only_steps(search))
        return to;
    size_t count = history_count_to(&history->turns, to.sequence - (!to.steps && to.sequence));
    for (; count && !is_turn_of(history, count - 1, search->stepped_thread); count--)
        to = (struct position){history->turns.items[count - 1].sequence, 0};
    return to;
}

// Narrows the range to the first or last piece that has a hit, from that hit's sequence on; or to
// nothing.
static struct error *narrow_by_scan(struct timeline *timeline, const struct search *search,
                                    struct position *from, struct position *to,
                                    enum scan_order order)
{
    SCOPED(scan_destroy)
    struct scan *scan =
        scan_create(&timeline->recording, search, *from, *to, order, &timeline->supervisor);
    const struct hit *hit;
    TRY(scan_next(scan, &hit));
    *from = hit ? later(*from, (struct position){hit->position.sequence, 0}) : *to;
    *to = hit ? scan_piece_end(scan) : *to;
    return NULL;
}

static struct error *find_first(struct timeline *timeline, const struct search *search,
                                struct position from, struct position to, struct whole_hit *out)
{
    const struct trace_history *history = timeline_history(timeline);
    const struct trace_index *index = &timeline->recording.index;
    from = first_chance(history, search, from);
    TRY(timeline_want_index(timeline, traveller_cost(&timeline->traveller, from)));
    struct position near = to;
    size_t next = history_count_to(
        &index->keyframes,
        history_sequence_at_cost(history, history_cost_at(history, from.sequence) + NEAR));
    if (next + 1 < index->keyframes.count)
        near = earlier(to, (struct position){index->keyframes.items[next].sequence, 0});
    TRY(traveller_search(&timeline->traveller, &(struct leg){search, from, near, NULL, keep_hit,
                                                             &(struct finding){out, 1}}));
    if (out->hit.kind || !position_compare(near, to))
        return NULL;
    from = later(from, near);
    TRY(narrow_by_scan(timeline, search, &from, &to, SCAN_FIRST_PIECE_FIRST));
    return traveller_search(&timeline->traveller, &(struct leg){search, from, to, NULL, keep_hit,
                                                                &(struct finding){out, 1}});
}

// Among many hits, the later half of what is left is tried first.
static struct error *find_last_in(struct timeline *timeline, const struct search *search,
                                  struct position from, struct position to, struct whole_hit *out)
{
    for (;;) {
        bool can_halve = to.sequence > from.sequence + 2;
        struct finding finding = {out, can_halve ? MOST_HITS_IN_WINDOW : UINT64_MAX};
        TRY(traveller_search(&timeline->traveller,
                             &(struct leg){search, from, to, NULL, keep_hit, &finding}));
        if (finding.hits_left)
            return NULL;
        from = out->hit.position;
        if (to.sequence <= from.sequence + 2)
            continue;
        struct position middle = {from.sequence + (to.sequence - from.sequence) / 2, 0};
        out->hit.kind = HIT_NONE;
        TRY(find_last_in(timeline, search, middle, to, out));
        if (out->hit.kind)
            return NULL;
        to = middle;
    }
}

// Searches ever longer windows back from *to, which it moves, until they have cost `most`.
static struct error *find_last_near(struct timeline *timeline, const struct search *search,
                                    struct position from, struct position *to, uint64_t most,
                                    struct whole_hit *out)
{
    const struct trace_history *history = timeline_history(timeline);
    uint64_t window = search->stepped_thread ? 0 : FIRST_WINDOW;
    for (uint64_t spent = 0; !out->hit.kind && spent < most;) {
        *to = end_of_last_chance(history, search, *to);
        if (position_compare(from, *to) >= 0)
            break;
        uint64_t last = to->sequence - !to->steps, end = history_cost_at(history, last);
        uint64_t sequence = MIN(history_sequence_at_cost(history, end - MIN(end, window)), last);
        struct position start = later(from, (struct position){sequence, 0});
        TRY(timeline_want_index(timeline, traveller_cost(&timeline->traveller, start)));
        TRY(find_last_in(timeline, search, start, *to, out));
        *to = start;
        spent += window;
        window = MIN(MAX(window * WINDOW_GROWTH, FIRST_WINDOW), NEAR);
    }
    return NULL;
}

static struct error *find_last(struct timeline *timeline, const struct search *search,
                               struct position from, struct position to, struct whole_hit *out)
{
    TRY(find_last_near(timeline, search, from, &to, NEAR / WINDOW_GROWTH, out));
    if (out->hit.kind || position_compare(from, to) >= 0)
        return NULL;
    if (cost_between(timeline, from, to) > (uint64_t)2 * NEAR && !only_steps(search)) {
        TRY(timeline_want_index(timeline, cost_between(timeline, from, to)));
        TRY(narrow_by_scan(timeline, search, &from, &to, SCAN_LAST_PIECE_FIRST));
        return find_last_in(timeline, search, from, to, out);
    }
    return find_last_near(timeline, search, from, &to, UINT64_MAX, out);
}

struct error *timeline_find(struct timeline *timeline, const struct search *search,
                            struct position from, struct position to, bool backwards,
                            struct whole_hit *out)
{
    const struct trace_history *history = timeline_history(timeline);
    out->hit.kind = HIT_NONE;
    TRY(check_search(search));
    from = later(from, history->first);
    to = earlier(to, history->last);
    bool is_empty = !search->watch_count && !search->function_count && !search->stepped_thread &&
                    !search->system_calls;
    if (is_empty || position_compare(from, to) >= 0)
        return NULL;
    return (backwards ? find_last : find_first)(timeline, search, from, to, out);
}

// Leaves out the instruction that a thread stands before.
struct onwards {
    const struct search *search;
    struct position here, stepped;
};

static bool is_further_on(const struct hit *hit, void *context)
{
    const struct onwards *onwards = context;
    const struct search *search = onwards->search;
    if ((hit->kind == HIT_INSTRUCTION || hit->kind == HIT_CALL) &&
        (!position_compare(hit->position, onwards->here) ||
         !position_compare(hit->position, onwards->stepped)))
        return false;
    return !search->accept || search->accept(hit, search->context);
}

static struct error *move_forwards(struct timeline *timeline, const struct search *search,
                                   struct position limit, struct whole_hit *out)
{
    struct onwards onwards = {search, timeline->position, timeline->position};
    struct search further = *search;
    if (search->stepped_thread) {
        TRY(timeline_find(timeline, &(struct search){.stepped_thread = search->stepped_thread},
                          onwards.here, limit, false, out));
        onwards.stepped = out->hit.kind ? out->hit.position : onwards.here;
    }
    further.accept = is_further_on;
    further.context = &onwards;
    TRY(timeline_find(timeline, &further, onwards.here, limit, false, out));
    if (!out->hit.kind)
        return timeline_seek(timeline, limit);
    bool stops_before = out->hit.kind == HIT_INSTRUCTION || out->hit.kind == HIT_CALL;
    return timeline_seek(timeline,
                         stops_before ? out->hit.position : position_after(out->hit.position));
}

// The end of a crash shows the thread at the faulting instruction, so a step goes before that.
static struct error *move_backwards(struct timeline *timeline, const struct search *search,
                                    struct position limit, struct whole_hit *out)
{
    const struct trace_history *history = timeline_history(timeline);
    TRY(timeline_find(timeline, search, limit, timeline->position, true, out));
    if (out->hit.kind == HIT_INSTRUCTION && out->hit.faults && search->stepped_thread &&
        timeline->position.sequence == history->last.sequence &&
        history_signal_at(history, out->hit.position.sequence)->is_fatal)
        TRY(timeline_find(timeline, search, limit, out->hit.position, true, out));
    return timeline_seek(timeline, out->hit.kind ? out->hit.position : limit);
}

struct error *timeline_move(struct timeline *timeline, const struct search *search,
                            struct position limit, struct whole_hit *out)
{
    bool forwards = position_compare(limit, timeline->position) > 0;
    return (forwards ? move_forwards : move_backwards)(timeline, search, limit, out);
}
