#include "replay/nearest.h"

#include <stdio.h>
#include <string.h>

#include "base/strings.h"

static bool is_spelt(const char *name, size_t length, const char *prefix, const char *stem,
                     const char *suffix)
{
    char spelling[16];
    size_t size = snprintf(spelling, sizeof spelling, "%s%s%s", prefix, stem, suffix);
    return size == length && !strncasecmp(name, spelling, length);
}

static unsigned width_as(const char *name, size_t length, unsigned number, unsigned *shift)
{
    static const char *const stems[GPR_COUNT] = {"ax", "cx", "dx", "bx", "sp", "bp", "si", "di",
                                                 "8",  "9",  "10", "11", "12", "13", "14", "15"};
    const char *stem = stems[number], letter[] = {stem[0], '\0'};
    bool is_new = number >= R8, has_high = number <= RBX;
    *shift = has_high && is_spelt(name, length, "", letter, "h") ? 8 : 0;
    if (is_spelt(name, length, "r", stem, ""))
        return 64;
    if (is_spelt(name, length, is_new ? "r" : "e", stem, is_new ? "d" : ""))
        return 32;
    if (is_spelt(name, length, is_new ? "r" : "", stem, is_new ? "w" : ""))
        return 16;
    bool is_low =
        is_spelt(name, length, is_new ? "r" : "", has_high ? letter : stem, is_new ? "b" : "l");
    return is_low || *shift ? 8 : 0;
}

bool register_part_parse(const char *name, size_t length, struct register_part *out)
{
    if (length && *name == '@')
        name++, length--;
    for (unsigned number = 0; number < GPR_COUNT; number++) {
        char digits[4];
        snprintf(digits, sizeof digits, "%u", number);
        *out = (struct register_part){is_spelt(name, length, "xmm", digits, ""), number, 0, 64};
        if (out->is_vector || (out->bits = width_as(name, length, number, &out->shift)))
            return true;
    }
    return false;
}

static uint64_t register_part_value(struct register_part part, const struct hit_state *state)
{
    uint64_t whole = part.is_vector ? state->xmm[part.number][0] : state->cpu.gpr[part.number];
    return whole >> part.shift & UINT64_MAX >> (64 - part.bits);
}

// From the position, or from just past a hit, to one end of the trace.
static struct error *find_onwards(struct timeline *timeline, const struct search *search,
                                  struct position from, bool backwards, struct whole_hit *out)
{
    return timeline_find(timeline, search, backwards ? (struct position){0, 0} : from,
                         backwards ? from : POSITION_END, backwards, out);
}

struct comparison {
    struct register_part part;
    uint64_t value;
    bool equal;
};

static bool compares(const struct hit *hit, void *context)
{
    const struct comparison *comparison = context;
    return hit->has_state && (register_part_value(comparison->part, hit_state(hit)) ==
                              comparison->value) == comparison->equal;
}

static struct error *present_state(struct timeline *timeline, int64_t thread_id,
                                   struct hit_state *out)
{
    const struct process_state *state;
    TRY(timeline_state(timeline, &state));
    vec_each (thread, &state->threads) {
        if (thread->live && thread->id == thread_id) {
            struct packed_vectors vectors;
            TRY(timeline_registers(timeline, thread - state->threads.items, &out->cpu, &vectors));
            memcpy(out->xmm, vectors.legacy.xmm, sizeof out->xmm);
            return NULL;
        }
    }
    return error_new("the thread does not exist at this position");
}

struct error *nearest_register_change(struct timeline *timeline, int64_t thread_id,
                                      struct register_part part, const uint64_t *wanted,
                                      bool backwards, struct register_change *out)
{
    struct whole_hit found = {.hit.position = timeline->position};
    *out = (struct register_change){0};
    TRY(present_state(timeline, thread_id, &found.state));
    struct comparison comparison = {part, register_part_value(part, &found.state), false};
    struct search search = {.stepped_thread = thread_id,
                            .with_state = true,
                            .accept = compares,
                            .context = &comparison};
    // Going backwards the wanted value must hold first, and going forwards it must not.
    if (wanted && (comparison.value == *wanted) != backwards) {
        comparison = (struct comparison){part, *wanted, backwards};
        TRY(find_onwards(timeline, &search, found.hit.position, backwards, &found));
        if (!found.hit.kind)
            return NULL;
    }
    uint64_t before = register_part_value(part, &found.state);
    comparison = (struct comparison){part, wanted ? *wanted : before, wanted && !backwards};
    TRY(find_onwards(timeline, &search, found.hit.position, backwards, &found));
    if (!found.hit.kind)
        return NULL;
    uint64_t there = register_part_value(part, &found.state);
    *out = (struct register_change){true, found.hit.position, backwards ? before : there,
                                    backwards ? there : before};
    if (!wanted || backwards)
        return NULL;
    search.accept = NULL;
    TRY(find_onwards(timeline, &search, out->position, true, &found));
    out->old_value = register_part_value(part, &found.state);
    return NULL;
}

bool history_module_matches(const struct history_module *module, const char *pattern)
{
    SCOPED(free) char *name = xstrdup(module->path ? path_basename(module->path) : "");
    for (char *end = name + strlen(name); end; end = strrchr(name, '.')) {
        *end = '\0';
        if (wildcard_match(pattern, name, true))
            return true;
    }
    return false;
}

const struct history_module *history_module_at(const struct trace_history *history,
                                               uint64_t address, uint64_t sequence)
{
    vec_each (module, &history->modules)
        if (address >= module->start && address < module->end && sequence >= module->loaded &&
            sequence < module->unloaded)
            return module;
    return NULL;
}

struct module_search {
    const struct trace_history *history;
    int64_t thread_id;
    const string_vec *patterns; // NULL for anywhere
};

static bool is_named(const struct history_module *module, const string_vec *patterns)
{
    vec_each (pattern, patterns)
        if (module && history_module_matches(module, *pattern))
            return true;
    return false;
}

static bool is_in_modules(const struct hit *hit, void *context)
{
    const struct module_search *search = context;
    return hit->thread_id == search->thread_id &&
           (!search->patterns ||
            is_named(history_module_at(search->history, hit->pc, hit->position.sequence),
                     search->patterns));
}

struct error *nearest_module_access(struct timeline *timeline, int64_t thread_id,
                                    const string_vec *patterns, bool backwards,
                                    struct whole_hit *out)
{
    const struct trace_history *history = timeline_history(timeline);
    struct module_search context = {history, thread_id, NULL};
    DEFER(vec_deinit) VEC(struct watch) named = {0};
    vec_each (module, &history->modules)
        if (is_named(module, patterns))
            vec_push(&named, (struct watch){module->start, module->end, ACCESS_EXECUTE});
    if (patterns->count && !named.count)
        return error_remedy(error_new("the recording has no module %s", patterns->items[0]),
                            "`hindcast info --all` lists its modules");

    *out = (struct whole_hit){.hit.position = timeline->position};
    TRY(present_state(timeline, thread_id, &out->state));
    uint64_t pc = out->state.cpu.pc;
    const struct history_module *here = history_module_at(history, pc, out->hit.position.sequence);
    struct search search = {.accept = is_in_modules, .context = &context};
    if (!patterns->count || is_named(here, patterns)) {
        struct watch outside[] = {{0, here ? here->start : page_down(pc), ACCESS_EXECUTE},
                                  {here ? here->end : page_up(pc + 1), INT64_MAX, ACCESS_EXECUTE}};
        search.watches = outside;
        search.watch_count = COUNT_OF(outside);
        TRY(find_onwards(timeline, &search, out->hit.position, backwards, out));
        if (!out->hit.kind || !patterns->count)
            return NULL;
    }
    context.patterns = patterns;
    search.watches = named.items;
    search.watch_count = named.count;
    return find_onwards(timeline, &search, out->hit.position, backwards, out);
}
