#include "dotnet/clr_graph.h"

#include <inttypes.h>
#include <time.h>

#include "base/strings.h"
#include "dotnet/clr_lookup.h"
#include "dotnet/clr_roots.h"

enum {
    ATTEMPTS = 3, // a running process can be caught in the middle of rewriting an object
    LEAST_COUNTED_HEAP = 32 << 20,
};

struct reading {
    struct clr *clr;
    struct graph *graph;
    struct clr_moment *moment; // or NULL
    struct clr_gc gc;
    struct clr_roots roots;
    struct clr_walk walk;
};

static void reading_deinit(struct reading *reading)
{
    clr_gc_deinit(&reading->gc);
    clr_roots_deinit(&reading->roots);
    vec_deinit(&reading->walk.masks);
}

static struct error *read_finalizable(struct clr *clr, const struct clr_gc *gc, u64_vec *out)
{
    vec_each (heap, &gc->heaps)
        TRY(clr_read_list(
            clr, (struct range){heap->finalizable[GENERATION_2].start, heap->ready.end}, out));
    return NULL;
}

static struct error *check_heap_is_held(struct reading *reading)
{
    uint64_t missing = reading->walk.missing_bytes, total = 0;
    if (!missing)
        return NULL;
    TRY(clr_check(reading->clr));
    vec_each (segment, &reading->gc.segments)
        total += segment->end - segment->start;
    return error_remedy(
        error_new("this %s %s: %" PRIu64 " of the heap's %" PRIu64 " bytes are not in it",
                  reading->clr->target->kind,
                  missing > total / 2 ? "has no heap" : "lacks part of the heap", missing, total),
        "%s",
        reading->clr->target->moment
            ? "record with a --max-file that is larger than the program"
            : "it is a mini dump or was cut short; take one with `hindcast dump PID -o FILE` or "
              "`createdump --withheap`");
}

// Page faults of ours would be half of the pause. So the objects are first counted in the running
// process, which is good enough for making room.
static void make_room(struct clr *clr, struct graph *graph)
{
    DEFER(clr_gc_deinit) struct clr_gc gc = {0};
    SCOPED(error_free) struct error *err = clr_read_gc(clr, &gc);
    uint64_t bytes = 0, objects = 0;
    vec_each (segment, &gc.segments)
        bytes += segment->end - segment->start;
    if (err || bytes < LEAST_COUNTED_HEAP)
        return;
    DEFER(graph_deinit) struct graph totals = {.totals_only = true};
    clr_walk_heap(clr, &gc, &(struct clr_walk){.graph = &totals});
    vec_each (type, &totals.types)
        objects += graph_type_total(type).count;
    graph_reserve(graph, objects + objects / 32, objects + objects / 2);
}

static struct error *read_paused(struct reading *reading)
{
    struct clr *clr = reading->clr;
    struct graph *graph = reading->graph;
    TRY(clr_pause(clr));
    SCOPED(clr_resume) struct clr *paused = clr;
    struct timespec now;
    if (clr->target->paused_ns && clock_gettime(CLOCK_REALTIME, &now) == 0)
        graph->taken_at = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    TRY(clr_read_gc(paused, &reading->gc));
    reading->walk = (struct clr_walk){graph, &reading->roots.static_slots,
                                      reading->moment ? &reading->moment->free_blocks : NULL,
                                      .wants_masks = clr->target->runs_on};
    struct error *err =
        graph->totals_only ? NULL : clr_roots_find(clr, &reading->gc, &reading->roots);
    clr_walk_heap(clr, &reading->gc, &reading->walk);
    struct error *missing = check_heap_is_held(reading);
    if (missing) // the likely cause of the other
        error_free(err);
    TRY(missing ? missing : err);
    if (reading->moment)
        TRY(read_finalizable(clr, &reading->gc, &reading->moment->finalizable));
    return clr_check(clr);
}

static unsigned flags_of(struct clr *clr, const struct clr_type *type)
{
    if (type->component_size)
        return type->address == clr->globals.string ? TYPE_STRING : TYPE_ARRAY;
    return (type->is_finalizable ? TYPE_FINALIZABLE : 0) |
           (clr_type_derives(clr, type, "System.MulticastDelegate") ? TYPE_DELEGATE : 0) |
           (clr_type_implements(clr, type, "System.IDisposable") ? TYPE_DISPOSABLE : 0);
}

// Returns a method table that the DAC disowns, or 0.
static uint64_t name_types(struct clr *clr, struct graph *graph)
{
    uint64_t false_type = 0;
    vec_each (entry, &graph->types) {
        struct clr_type *type = clr_type_at(clr, entry->handle);
        if (!clr_type_describe(clr, type) && !type->allocator_handle)
            false_type = type->address;
        entry->name = arena_strdup(&graph->arena, type->name);
        entry->module = arena_strdup(&graph->arena, type->module ? type->module->path : NULL);
        entry->flags = flags_of(clr, type);
    }
    return false_type;
}

// NULL if the heap is sound. The caller frees it.
static char *describe_damage(const struct reading *reading, uint64_t false_type)
{
    const struct clr_walk *walk = &reading->walk;
    if (!walk->damaged_bytes)
        return false_type
                   ? xasprintf("objects have %" PRIx64 " for a type, which is none", false_type)
                   : NULL;
    struct buffer text = {0};
    const struct clr_type *before = clr_type_of(reading->clr, walk->before_damage);
    buffer_printf(&text, "there is no valid object at %" PRIx64, walk->first_damage);
    if (before)
        buffer_printf(&text, ", after the %s at %" PRIx64, before->name, walk->before_damage);
    buffer_printf(&text, ", and %" PRIu64 " bytes cannot be read as objects%s", walk->damaged_bytes,
                  reading->gc.is_sweeping ? " (a background GC was sweeping, and may be the cause)"
                                          : "");
    return buffer_take(&text);
}

static void describe_heap(const struct reading *reading)
{
    struct graph *graph = reading->graph;
    const char *version = reading->clr->file.version;
    graph->runtime =
        arena_printf(&graph->arena, ".NET%s%s, %s GC", version ? " " : "", version ? version : "",
                     reading->gc.is_server ? "server" : "workstation");
    vec_each (segment, &reading->gc.segments)
        graph->committed += clr_segment_committed(segment);
    size_t unnamed = 0;
    vec_each (type, &graph->types)
        unnamed += string_starts(type->name, "<unknown type");
    if (unnamed)
        graph_warn(graph, "%zu types have no name; their assemblies may be missing: see --sysroot.",
                   unnamed);
}

static struct error *finish(struct reading *reading)
{
    struct graph *graph = reading->graph;
    describe_heap(reading);
    if (!graph->totals_only) {
        clr_roots_add(reading->clr, &reading->roots, graph);
        graph->lookup = clr_lookup_create(reading->clr, &reading->walk);
    }
    TRY(clr_check(reading->clr));
    if (reading->moment) {
        reading->moment->gc = reading->gc;
        reading->moment->handles = reading->roots.handles;
        reading->gc = (struct clr_gc){0};
        reading->roots.handles = (clr_handle_vec){0};
    }
    return graph_finish(graph);
}

// Leaves *again set, and the graph unfinished, if it met damage and `*again` allowed that.
static struct error *attempt(struct clr *clr, struct graph *graph, struct clr_moment *moment,
                             bool *again)
{
    DEFER(reading_deinit) struct reading reading = {clr, graph, .moment = moment};
    if (clr->target->runs_on)
        clr_refresh(clr);
    if (!graph->totals_only)
        clr_roots_prepare(clr, &reading.roots);
    if (!graph->totals_only && clr->target->runs_on)
        make_room(clr, graph);
    TRY(read_paused(&reading));
    uint64_t false_type = name_types(clr, graph);
    TRY(clr_check(clr));
    SCOPED(free) char *damage = describe_damage(&reading, false_type);
    *again = *again && damage;
    if (*again)
        return NULL;
    if (damage && !moment)
        return error_remedy(error_new("the heap is corrupt: %s", damage),
                            "look for unsafe or native code that writes past a buffer; `dumpheap` "
                            "in `hindcast debug` shows the objects that are sound");
    if (damage)
        graph_warn(graph, "The heap is corrupt: %s.", damage);
    return finish(&reading);
}

struct error *clr_read_moment(struct clr *clr, struct graph *graph, struct clr_moment *moment)
{
    uint64_t paused_before = clr->paused_ns;
    for (int attempts = 1;; attempts++) {
        bool again = clr->target->runs_on && attempts < ATTEMPTS, totals_only = graph->totals_only;
        struct error *err = attempt(clr, graph, moment, &again);
        if (err && (!again || !dac_recover(clr->dac)))
            return err;
        error_free(err);
        if (!again)
            break;
        graph_deinit(graph);
        *graph = (struct graph){.totals_only = totals_only};
        if (moment)
            clr_moment_deinit(moment);
    }
    graph->pause_ns = clr->paused_ns - paused_before;
    return NULL;
}

struct error *dotnet_read_graph(struct target *target, const char *dac_path, struct graph *graph)
{
    struct clr *clr = NULL;
    TRY(clr_open(target, dac_path, &clr));
    return clr_read_moment(clr, graph, NULL);
}

void clr_moment_deinit(struct clr_moment *moment)
{
    clr_gc_deinit(&moment->gc);
    vec_deinit(&moment->handles);
    vec_deinit(&moment->finalizable);
    vec_deinit(&moment->free_blocks);
    *moment = (struct clr_moment){0};
}
