#include "replay/traveller.h"

#include "replay/keyframe.h"

// Costs are in the estimated nanoseconds of history_cost_at().
enum {
    RESTORE_COST = 1000000,
    REBUILD_COST = 50000000,
    WORTH_RETRANSLATING = 500000000,
    LONGEST_HOP = 250000000, // between checkpoints on a long run
    MOST_CHECKPOINTS = 24,
    MOST_CHANGES_APART = 1000,
};

// Checkpoints are left this far behind a goal.
static const uint64_t rungs[] = {64000000, 8000000, 500000};

struct route {
    enum {
        FROM_IMAGE,
        FROM_KEYFRAME,
        FROM_CHECKPOINT,
        FROM_HERE
    } kind;
    size_t index;
    uint64_t sequence, cost;
};

static bool is_cancelled(const struct traveller *traveller)
{
    return traveller->cancelled && traveller->cancelled(traveller->context);
}

struct run {
    struct traveller *traveller;
    const struct leg *leg;
    bool ended; // by the leg's visitor
};

static bool wants_stop(void *context)
{
    return is_cancelled(((struct run *)context)->traveller);
}

static bool pass_hit_on(const struct hit *hit, void *context)
{
    struct run *run = context;
    const struct search *search = run->leg->search;
    if (hit->faults) {
        const struct history_signal *signal =
            history_signal_at(&run->traveller->recording->history, hit->position.sequence);
        if (!signal || !signal->is_fault)
            return true;
    }
    if (hit->kind != HIT_RETURN && search->accept && !search->accept(hit, search->context))
        return true;
    run->ended = !run->leg->visit(hit, run->leg->context);
    return !run->ended;
}

struct error *traveller_init(struct traveller *traveller, struct recording *recording)
{
    traveller->recording = recording;
    return engine_create(
        recording->trace, &recording->files,
        &(struct engine_options){.count_steps = !traveller->is_rough, .checkpoints = true},
        &traveller->engine);
}

void traveller_deinit(struct traveller *traveller)
{
    engine_destroy(TAKE(traveller->engine));
}

static uint64_t cost_between(const struct traveller *traveller, uint64_t from, uint64_t to)
{
    const struct trace_history *history = &traveller->recording->history;
    return history_cost_at(history, MAX(from, to)) - history_cost_at(history, MIN(from, to));
}

static void consider(const struct traveller *traveller, struct route *best, struct route route,
                     struct position goal)
{
    route.cost += cost_between(traveller, route.sequence, goal.sequence);
    if (route.cost < best->cost)
        *best = route;
}

static struct route find_route(const struct traveller *traveller, struct position goal)
{
    const struct engine *engine = traveller->engine;
    const struct trace_index *index = &traveller->recording->index;
    const struct history_image *image =
        history_image_at(&traveller->recording->history, goal.sequence);
    struct route best = {.cost = UINT64_MAX};
    consider(traveller, &best, (struct route){FROM_IMAGE, image->chunk, image->first, REBUILD_COST},
             goal);
    size_t count = history_count_to(&index->keyframes, goal.sequence);
    uint64_t keyframe = count ? index->keyframes.items[count - 1].sequence : 0;
    if (keyframe > image->first)
        consider(traveller, &best, (struct route){FROM_KEYFRAME, count - 1, keyframe, REBUILD_COST},
                 goal);
    if (!engine->stopped || engine->image != image->chunk)
        return best;
    for (count = engine->checkpoints.count; count-- > 0;) {
        struct position at = engine->checkpoints.items[count].position;
        if (position_compare(at, goal) <= 0) {
            consider(traveller, &best,
                     (struct route){FROM_CHECKPOINT, count, at.sequence, RESTORE_COST}, goal);
            break;
        }
    }
    if (position_compare(engine->position, goal) <= 0)
        consider(traveller, &best, (struct route){FROM_HERE, 0, engine->position.sequence, 0},
                 goal);
    return best;
}

uint64_t traveller_cost(const struct traveller *traveller, struct position goal)
{
    return find_route(traveller, goal).cost;
}

// Translations outlast a jump, but for those of code that is not the same at both ends of it.
static void forget_changed_code(struct traveller *traveller, uint64_t sequence)
{
    struct engine *engine = traveller->engine;
    const struct trace_history *history = &traveller->recording->history;
    if (!engine->stopped)
        return;
    uint64_t here = engine->position.sequence;
    size_t first = history_count_to(&history->code_changes, MIN(here, sequence));
    size_t end = history_count_to(&history->code_changes, MAX(here, sequence));
    if (end - first > MOST_CHANGES_APART) {
        translator_invalidate(engine->translator, 0, UINT64_MAX);
        return;
    }
    for (const struct code_change *change; first < end; first++) {
        change = &history->code_changes.items[first];
        translator_invalidate(engine->translator, change->start, change->end);
    }
}

// Keeps them spaced in proportion to their distance from here. The earliest always stays.
static struct error *leave_checkpoint(struct traveller *traveller)
{
    struct engine *engine = traveller->engine;
    const struct checkpoint *all = engine->checkpoints.items;
    size_t count = engine->checkpoints.count, victim = 0;
    double least_loss = 0;
    if (!traveller->leaves_checkpoints)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        if (!position_compare(all[i].position, engine->position))
            return NULL;
        if (!i || i == count - 1)
            continue;
        uint64_t gap = all[i + 1].position.sequence - all[i - 1].position.sequence;
        uint64_t away =
            cost_between(traveller, all[i].position.sequence, engine->position.sequence);
        double loss = (double)gap / (double)(away + RESTORE_COST);
        if (!victim || loss < least_loss) {
            victim = i;
            least_loss = loss;
        }
    }
    if (count >= MOST_CHECKPOINTS)
        engine_drop_checkpoint(engine, victim);
    return engine_checkpoint(engine);
}

static struct error *jump(struct traveller *traveller, struct route route)
{
    struct recording *recording = traveller->recording;
    if (route.kind == FROM_HERE)
        return NULL;
    if (route.kind != FROM_IMAGE)
        forget_changed_code(traveller, route.sequence);
    if (route.kind == FROM_CHECKPOINT)
        return engine_restore(traveller->engine, route.index);
    if (route.kind == FROM_IMAGE)
        TRY(engine_start_image(traveller->engine, route.index));
    else
        TRY(engine_fail(traveller->engine, keyframe_restore(&recording->history, &recording->index,
                                                            route.index, traveller->engine)));
    return leave_checkpoint(traveller);
}

// Where the next checkpoint on the way belongs; the goal if there is none.
static struct position next_stage(const struct traveller *traveller, struct position goal,
                                  size_t rung_count)
{
    const struct trace_history *history = &traveller->recording->history;
    uint64_t here = traveller->engine->position.sequence;
    uint64_t start = history_cost_at(history, here), end = history_cost_at(history, goal.sequence);
    uint64_t stage = end - start > (uint64_t)2 * LONGEST_HOP ? start + LONGEST_HOP : 0;
    for (size_t i = 0; i < rung_count && !stage; i++)
        if (end - start > 2 * rungs[i])
            stage = end - rungs[i];
    if (!traveller->leaves_checkpoints || !stage)
        return goal;
    uint64_t sequence = MAX(history_sequence_at_cost(history, stage), here + 1);
    return sequence < goal.sequence ? (struct position){sequence, 0} : goal;
}

static struct error *run_to(struct traveller *traveller, struct position goal, struct run *run)
{
    struct engine *engine = traveller->engine;
    struct error *err = NULL;
    engine->listener = (struct engine_listener){pass_hit_on, wants_stop, run, NULL};
    for (enum stop_reason reason = STOPPED_AT_GOAL; !err && !run->ended &&
                                                    reason != STOPPED_AT_END &&
                                                    position_compare(engine->position, goal) < 0;) {
        struct position stage = next_stage(traveller, goal, run->leg ? 0 : COUNT_OF(rungs));
        err = engine_run(engine, stage, &reason);
        if (err || run->ended)
            break;
        if (reason == STOPPED_ON_REQUEST && is_cancelled(traveller))
            err = cancelled_error();
        else if (reason == STOPPED_AT_GOAL && position_compare(stage, goal) < 0)
            err = leave_checkpoint(traveller);
    }
    engine->listener = (struct engine_listener){0};
    return err;
}

struct error *traveller_go(struct traveller *traveller, struct position goal)
{
    struct route route = find_route(traveller, goal);
    if (route.cost > WORTH_RETRANSLATING)
        engine_check_accesses(traveller->engine, 0);
    TRY(jump(traveller, route));
    return run_to(traveller, goal, &(struct run){.traveller = traveller});
}

struct error *traveller_search(struct traveller *traveller, const struct leg *leg)
{
    if (position_compare(leg->from, leg->to) >= 0)
        return NULL;
    TRY(traveller_go(traveller, leg->from));
    engine_set_search(traveller->engine, leg->search, leg->return_sites);
    struct error *err = run_to(traveller, leg->to, &(struct run){traveller, leg, false});
    engine_set_search(traveller->engine, NULL, NULL);
    return err;
}
