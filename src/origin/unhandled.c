// Goes back from an unhandled .NET exception to each throw of it, and of those that it wraps.
#include "base/strings.h"
#include "dotnet/clr_exceptions.h"
#include "dotnet/clr_types.h"
#include "origin/explain.h"

enum {
    MOST_THROWS = 64, // that are looked at, whoever's they are
    MOST_WRAPPED = 8,
};

// A collection moves objects and gives their addresses to others. So an address stands for the
// exception only back to when it came to lie there.
struct followed {
    uint64_t object;
    struct position since;
    size_t last_step; // index, plus one
};

struct hunt {
    struct sleuth *sleuth;
    struct watch counter;
    struct position at, earliest;
    size_t looked_at;
    struct followed chain[MOST_WRAPPED];
    size_t count;
    struct clr *clr;
    struct clr_exception thrown; // at `at`; zeroes if it cannot be read
};

static bool counts_throw(const struct hit *hit, void *context)
{
    const int64_t *thread = context;
    return hit->kind == HIT_ACCESS && (!*thread || hit->thread_id == *thread);
}

// Of one thread, or of any for 0.
static struct error *go_to_earlier_throw(struct hunt *hunt, int64_t thread_id, bool *found)
{
    struct sleuth *sleuth = hunt->sleuth;
    struct search search = {&hunt->counter, 1, .accept = counts_throw, .context = &thread_id};
    struct whole_hit last = {0};
    hunt->thrown = (struct clr_exception){0};
    if (hunt->looked_at++ < MOST_THROWS)
        TRY(timeline_find(sleuth->timeline, &search, hunt->earliest, hunt->at, true, &last));
    *found = last.hit.kind != HIT_NONE;
    if (!*found)
        return NULL;
    hunt->at = last.hit.position;
    TRY(sleuth_go(sleuth, hunt->at, last.hit.thread_id));
    DEFER(vec_deinit) clr_thread_vec threads = {0};
    TRY(clr_open(sleuth->target, sleuth->symbol_options->dac, &hunt->clr));
    TRY(clr_read_threads(hunt->clr, &threads));
    SCOPED(error_free) struct error *moving = clr_check_objects(hunt->clr);
    const struct clr_thread *thread = clr_thread_with_id(&threads, sleuth->thread_id);
    if (thread && !moving)
        clr_read_exception(hunt->clr, clr_current_exception(hunt->clr, thread),
                           &sleuth->origin->arena, &hunt->thrown);
    return NULL;
}

static bool is_more_than_marking(const struct hit *hit, void *context)
{
    (void)context;
    return hit->value == hit->old_value ||
           clr_strip_marks(hit->value) != clr_strip_marks(hit->old_value);
}

static struct error *take_chain(struct hunt *hunt)
{
    struct sleuth *sleuth = hunt->sleuth;
    struct clr_exception link = hunt->thrown;
    do
        hunt->chain[hunt->count++].object = link.object;
    while (hunt->count < MOST_WRAPPED &&
           clr_read_exception(hunt->clr, link.inner, &sleuth->origin->arena, &link));
    struct position start = hunt->earliest;
    hunt->earliest = hunt->at;
    for (struct followed *one = hunt->chain; one < hunt->chain + hunt->count; one++) {
        struct watch type = {one->object, one->object + CLR_WORD, ACCESS_WRITE};
        struct whole_hit made;
        TRY(sleuth_find_before(sleuth, &(struct search){&type, 1, .accept = is_more_than_marking},
                               hunt->at, &made));
        one->since = made.hit.kind ? made.hit.position : start;
        if (position_compare(one->since, hunt->earliest) < 0)
            hunt->earliest = one->since;
    }
    return NULL;
}

// The stack begins at the method that throws, beneath the runtime's work on its behalf.
static struct origin_step throw_step(struct hunt *hunt)
{
    struct origin_step step = sleuth_step(hunt->sleuth, "throws %s", hunt->thrown.type);
    for (; step.own_frame; step.own_frame--, step.stack.frames++, step.stack.count--)
        if (step.stack.frames->trust == TRUST_RUNTIME &&
            !clr_method_dispatches(step.stack.frames->function))
            break;
    return step;
}

static void add_step(struct hunt *hunt, struct followed *one, struct origin_step step)
{
    struct origin *origin = hunt->sleuth->origin;
    struct origin_step *later = one->last_step ? &origin->steps.items[one->last_step - 1] : NULL;
    if (later)
        later->summary = arena_printf(&origin->arena, "%s again", later->summary);
    vec_push(&origin->steps, step);
    one->last_step = origin->steps.count;
}

static struct error *follow_chain(struct hunt *hunt)
{
    add_step(hunt, hunt->chain, throw_step(hunt));
    TRY(take_chain(hunt));
    for (;;) {
        bool found;
        TRY(go_to_earlier_throw(hunt, 0, &found));
        if (!found)
            return NULL;
        for (struct followed *one = hunt->chain; one < hunt->chain + hunt->count; one++)
            if (one->object == hunt->thrown.object && position_compare(hunt->at, one->since) > 0)
                add_step(hunt, one, throw_step(hunt));
    }
}

struct error *explain_unhandled(struct sleuth *sleuth, const struct triage *triage)
{
    const struct managed_exception *unhandled = triage->unhandled;
    int64_t thread_id = triage->target->threads.items[triage->target->crash.thread].id;
    TRY(sleuth_go(sleuth, sleuth->home, thread_id));
    vec_push(&sleuth->origin->steps, sleuth_step(sleuth, "ends the program"));
    uint64_t counter =
        unhandled ? clr_throw_counter(sleuth->symbols, clr_if_open(triage->target)->module) : 0;
    struct hunt hunt = {
        .sleuth = sleuth,
        .counter = {counter, counter + sizeof(uint32_t), ACCESS_WRITE},
        .at = sleuth->home,
        .earliest = {history_image_at(sleuth->history, sleuth->home.sequence)->first, 0},
    };
    // What reports the exception may throw and catch others on the way.
    for (bool found = counter != 0; found;) {
        TRY(go_to_earlier_throw(&hunt, thread_id, &found));
        if (found && string_equal(hunt.thrown.type, unhandled->type))
            return follow_chain(&hunt);
    }
    return NULL;
}
