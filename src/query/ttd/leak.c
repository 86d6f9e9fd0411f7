// Groups what was never released by its calling stack, and judges it.
#include "query/ttd/leak.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/strings.h"

enum {
    STACKS_WALKED = 20000, // after which a site that has always had one stack is believed
    BELIEVED_AFTER = 32,   // walks of that site
    MANY_BLOCKS = 10,      // from one stack: more than a library keeps for itself
    MANY_DESCRIPTORS = 3,  // from one stack, in a program that still runs
};

struct site {
    struct stack stack;
    uint64_t walks;
    bool varies;
};

struct grouper {
    struct travel *travel;
    struct unreleased *out;
    struct string_map stacks; // addresses -> struct stack
    struct string_map groups; // {stack, holding} -> index, plus one
    struct map sites;
    uint64_t walked, believed;
};

static void grouper_deinit(struct grouper *grouper)
{
    string_map_deinit(&grouper->stacks);
    string_map_deinit(&grouper->groups);
    map_deinit(&grouper->sites);
}

static struct error *stack_of(struct grouper *grouper, const struct acquisition *acquisition,
                              struct stack *out)
{
    struct arena *arena = &grouper->out->arena;
    union map_value *slot = map_slot(&grouper->sites, acquisition->site);
    struct site *site = slot->pointer =
        slot->pointer ? slot->pointer : ARENA_NEW(arena, struct site);
    *out = site->stack;
    if (grouper->walked >= STACKS_WALKED && site->walks >= BELIEVED_AFTER && !site->varies) {
        grouper->believed++;
        return NULL;
    }
    DEFER(vec_deinit) frame_list frames = {0};
    DEFER(buffer_deinit) struct buffer key = {0};
    TRY(travel_stack(grouper->travel, acquisition->position, &frames));
    // By source line where there is one, so that an unrolled loop is one place.
    vec_each (frame, &frames)
        buffer_append(&key,
                      (uint64_t[]){(uintptr_t)frame->function, (uintptr_t)frame->file,
                                   frame->line ? frame->line : frame->address},
                      3 * sizeof(uint64_t));
    union map_value *shared = string_map_slot(&grouper->stacks, buffer_text(&key), key.size);
    if (!shared->pointer && frames.count)
        shared->pointer = arena_copy(arena, frames.items, frames.count * sizeof *frames.items);
    *out = (struct stack){.frames = shared->pointer, .count = frames.count};
    site->varies |= site->walks++ && site->stack.frames != out->frames;
    site->stack = *out;
    grouper->walked++;
    return NULL;
}

static struct error *add_to_group(struct grouper *grouper, const struct acquisition *acquisition)
{
    struct unreleased *out = grouper->out;
    struct stack stack;
    TRY(stack_of(grouper, acquisition, &stack));
    const uint64_t key[] = {(uintptr_t)stack.frames, acquisition->holding == HOLDING_DESCRIPTOR};
    union map_value *index = string_map_slot(&grouper->groups, key, sizeof key);
    if (!index->number) {
        char path[PATH_MAX] = "";
        size_t size = 0;
        if (acquisition->path)
            TRY(travel_read(grouper->travel, acquisition->position, acquisition->path, path,
                            sizeof path - 1, &size));
        vec_push(&out->groups, {.holding = acquisition->holding,
                                .acquirer = acquisition->acquirer,
                                .example = size ? arena_strdup(&out->arena, path) : NULL,
                                .first_item = acquisition->item,
                                .first = acquisition->position,
                                .stack = stack});
        index->number = out->groups.count;
    }
    struct unreleased_group *group = &out->groups.items[index->number - 1];
    group->count++;
    group->bytes += acquisition->size;
    group->last = acquisition->position;
    if (acquisition->holding == HOLDING_LOST) {
        group->holding = HOLDING_LOST;
        group->lost_count++;
        group->lost_bytes += acquisition->size;
    }
    return NULL;
}

static int compare_times(const void *a, const void *b)
{
    return position_compare(((const struct acquisition *)a)->position,
                            ((const struct acquisition *)b)->position);
}

static int compare_groups(const void *a, const void *b)
{
    const struct unreleased_group *x = a, *y = b;
    if (x->holding != y->holding)
        return COMPARE(x->holding, y->holding);
    if (x->bytes != y->bytes)
        return COMPARE(y->bytes, x->bytes);
    return x->count != y->count ? COMPARE(y->count, x->count)
                                : position_compare(x->first, y->first);
}

static void judge(struct unreleased *out, bool has_allocator)
{
    uint64_t lost = 0, lost_bytes = 0, open = 0, kept = 0, kept_bytes = 0;
    bool descriptors_leak = false, keeps_many = false;
    vec_each (group, &out->groups) {
        lost += group->lost_count;
        lost_bytes += group->lost_bytes;
        if (group->holding == HOLDING_DESCRIPTOR) {
            open += group->count;
            descriptors_leak |= out->program_ended || group->count >= MANY_DESCRIPTORS;
        } else if (group->holding == HOLDING_REACHABLE) {
            kept += group->count;
            kept_bytes += group->bytes;
            keeps_many |= group->count >= MANY_BLOCKS;
        }
    }
    DEFER(buffer_deinit) struct buffer reason = {0};
    if (lost)
        buffer_printf(
            &reason,
            "%" PRIu64 " block%s (%" PRIu64 " bytes) %s never freed, and nothing points to %s",
            lost, plural(lost), lost_bytes, lost == 1 ? "was" : "were", lost == 1 ? "it" : "them");
    if (descriptors_leak)
        buffer_printf(&reason, "%s%" PRIu64 " descriptor%s never closed", lost ? "; " : "", open,
                      open == 1 ? " was" : "s were");
    out->verdict = lost                           ? RELEASE_MEMORY_LEAK
                   : descriptors_leak             ? RELEASE_DESCRIPTOR_LEAK
                   : keeps_many || !has_allocator ? RELEASE_INCONCLUSIVE
                                                  : RELEASE_NO_LEAK;
    if (!reason.size && !has_allocator)
        buffer_puts(&reason,
                    "no module has a symbol for malloc, so only descriptors were followed");
    else if (!reason.size && keeps_many)
        buffer_printf(&reason,
                      "%" PRIu64 " blocks (%" PRIu64
                      " bytes) were never freed, but the program still "
                      "points to them: they are a leak only if it has no more use for them",
                      kept, kept_bytes);
    else if (!reason.size)
        buffer_puts(&reason, out->groups.count ? "the little that was not released is still in use"
                                               : "everything that was acquired was released");
    out->reason = arena_strdup(&out->arena, buffer_text(&reason));
}

struct error *unreleased_find(struct target *target, const struct symbol_options *options,
                              struct unreleased *out)
{
    struct travel *travel = out->travel = travel_create(target_timeline(target), options);
    const struct trace_history *history = travel->history;
    DEFER(run_ledger_deinit) struct run_ledger ledger = {0};
    DEFER(grouper_deinit) struct grouper grouper = {.travel = travel, .out = out};
    struct position from = {vec_last(&history->images)->first, 0};
    if (history->images.count > 1)
        vec_push(&out->notes,
                 "only what follows the last exec or gap in the recording was looked at");
    TRY(run_ledger_fill(travel, from, &ledger));
    TRY(run_ledger_mark(travel, from, &ledger));
    out->allocations = ledger.allocations;
    out->descriptors = ledger.openings;
    out->program_ended = history->end.exited;
    if (!out->program_ended)
        vec_push(&out->notes, history->end.fatal.number
                                  ? "a signal ended the program, so it had no chance to tidy up"
                                  : "the program was still running when the recording ended");
    vec_each (descriptor, &ledger.descriptors)
        vec_push(&ledger.blocks, *descriptor);
    vec_sort(&ledger.blocks, compare_times);
    vec_each (acquisition, &ledger.blocks)
        TRY(add_to_group(&grouper, acquisition));
    if (grouper.believed)
        vec_push(&out->notes,
                 arena_printf(&out->arena,
                              "%" PRIu64 " of them were grouped by their caller and stack depth, "
                              "without walking each stack",
                              grouper.believed));
    vec_sort(&out->groups, compare_groups);
    judge(out, ledger.has_allocator);
    return NULL;
}

void unreleased_deinit(struct unreleased *unreleased)
{
    vec_deinit(&unreleased->groups);
    vec_deinit(&unreleased->notes);
    arena_deinit(&unreleased->arena);
    travel_destroy(unreleased->travel);
}
