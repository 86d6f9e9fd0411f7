#include <ctype.h>

#include "report/heap.h"
#include "report/leak.h"

struct wording {
    const char *name;
    const char *cause, *remedy;
};

static const char watch_longer[] =
    "Watch for longer (--duration), or add later dumps, under the load that makes it grow.";

static const struct wording wordings[CAUSE_COUNT] = {
    [CAUSE_OBJECTS] = {"objects", "Something keeps a reference to each of these objects.",
                       "Run `hindcast leak` on the process, or on dumps, to see what holds them."},
    [CAUSE_SURVIVORS] = {"survivors", "Something keeps references to objects that it is done with.",
                         "Counters cannot name the type. Run `hindcast leak` on the process, or on "
                         "three .gcdump files taken some minutes apart."},
    [CAUSE_MALLOC] = {"malloc",
                      "Blocks from malloc or new are not freed. In .NET that includes "
                      "AllocHGlobal, NativeMemory and native libraries.",
                      "Free each block when its owner is done. To see the calls that make them, "
                      "record a few seconds with `hindcast record --attach PID`, and give the "
                      "trace to `hindcast leak`."},
    [CAUSE_MAPPINGS] = {"mappings",
                        "Memory from mmap is not unmapped: by the program itself, or "
                        "by an allocator other than the C library's.",
                        "Pair each mmap with a munmap. `strace -k -e trace=mmap,munmap` shows the "
                        "calls."},
    [CAUSE_THREAD_STACKS] = {"thread-stacks",
                             "Threads are started, and never end or are never joined.",
                             "See what they wait for with `hindcast threads`. Join or detach each "
                             "one, or use a pool with a limit."},
    [CAUSE_OUTSIDE_HEAP] = {"outside-heap",
                            "Native allocations, thread stacks or compiled code pile up.",
                            "Look at interop code and undisposed objects that wrap it. On Linux, "
                            "`hindcast leak` on the process tells which kind it is."},
    [CAUSE_DESCRIPTORS] = {"descriptors",
                           "Files, sockets or other handles are opened and never closed.",
                           "Close or dispose each one on every path, the failing ones too."},
    [CAUSE_LEVELLED] = {"levelled-off"},
    [CAUSE_BOUNDED] = {"bounded-cache"},
    [CAUSE_FRAGMENTATION] = {"fragmentation", NULL,
                             "To use less, rent large buffers from a pool (ArrayPool), or have the "
                             "GC compact them (GCConserveMemory)."},
    [CAUSE_WAITING_FOR_GC] = {"waiting-for-gc", NULL,
                              "None is needed. A heap limit (GCHeapHardLimit) or GCConserveMemory "
                              "makes the GC run sooner."},
    [CAUSE_CHURN] = {"churn"},
    [CAUSE_STEADY] = {"steady"},
    [CAUSE_TOO_SHORT] = {"too-short", NULL, "Watch for 12 seconds or more."},
    [CAUSE_TOO_FEW] = {"too-few-samples", NULL,
                       "Give three or more dumps or snapshots, taken under load, or a process id."},
    [CAUSE_UNEVEN] = {"uneven-growth", NULL, watch_longer},
    [CAUSE_FILLING] = {"filling", NULL, watch_longer},
    [CAUSE_NO_COLLECTION] = {"no-collection", NULL,
                             "Log until there have been a few gen 2 collections, or run `hindcast "
                             "leak` on the process, which needs none."},
    [CAUSE_UNREAD_HEAP] = {"unread-heap", NULL,
                           "Compare what is alive after full collections, with that runtime's own "
                           "tools or counters."},
};

const char *leak_cause_name(enum leak_cause cause)
{
    return wordings[cause].name;
}

const char *leak_metric_label(const struct leak *leak, enum leak_metric metric)
{
    bool estimated = leak->from_counters && metric == METRIC_REACHABLE;
    return estimated ? "what survives collections" : metric_kinds[metric].label;
}

static void say_rate(struct buffer *out, const struct leak *leak, double growth, bool in_bytes)
{
    double rate = leak_rate(leak, growth);
    const char *unit = leak->timed ? "a second" : "a sample";
    if (leak->timed && rate < (in_bytes ? 1024 : 0.5)) {
        rate *= 3600;
        unit = "an hour";
    }
    buffer_printf(out, "%s %s", heap_amount(rate, in_bytes, false).string, unit);
}

// The field nearest to the growth that is not a collection's own, or else the root.
static void say_holder(struct buffer *out, const struct suspect *suspect)
{
    const struct path *path = &suspect->path;
    if (!path->count)
        return;
    const struct path_step *step = suspect->owner;
    if (step)
        buffer_printf(out, ", held by %s%s%s", step->type, step->field ? "." : "",
                      step->field ? step->field : "");
    else if (path->root.kind == ROOT_STATIC && path->root.name)
        buffer_printf(out, ", held by static %s", path->root.name);
    else if (path->root.kind == ROOT_STACK && path->root.name)
        buffer_printf(out, ", held by a local of %s", path->root.name);
    else
        buffer_printf(out, ", held by a %s", root_kind_name(path->root.kind));
}

static void say_suspect(struct buffer *out, const struct leak *leak, const struct suspect *suspect)
{
    buffer_printf(out, "%s grows by ", suspect->type.name);
    say_rate(out, leak, (double)suspect->bytes_growth, true);
    if (suspect->count_growth > 0)
        buffer_printf(out, " (%s more objects)", text_count(suspect->count_growth).string);
    say_holder(out, suspect);
    buffer_printf(out, "%s%s.", suspect->pattern ? ": " : "",
                  suspect->pattern ? suspect->pattern->title : "");
}

static void say_change(struct buffer *out, const struct leak *leak, enum leak_metric metric)
{
    const struct leak_series *series = &leak->series[metric];
    bool in_bytes = metric_kinds[metric].in_bytes;
    buffer_printf(out, "%s went from %s to %s", leak_metric_label(leak, metric),
                  heap_amount(series_last(series) - series_change(series), in_bytes, false).string,
                  heap_amount(series_last(series), in_bytes, false).string);
}

static void say_growth(struct buffer *out, const struct leak *leak,
                       const struct leak_reason *reason)
{
    double change = series_change(&leak->series[reason->metric]);
    buffer_puts(out, "Steady growth: ");
    say_change(out, leak, reason->metric);
    buffer_puts(out, ", ");
    say_rate(out, leak, change, metric_kinds[reason->metric].in_bytes);
    struct native_name most = native_names_most(
        reason->cause == CAUSE_DESCRIPTORS ? &leak->descriptors : &leak->mappings);
    if (reason->cause == CAUSE_DESCRIPTORS && most.name)
        buffer_printf(out, "; %s of the new ones are %s", text_count(most.count).string, most.name);
    else if (reason->cause == CAUSE_MAPPINGS && most.count >= 5)
        buffer_printf(out, "; %s new ones map %s", text_count(most.count).string, most.name);
    else if (reason->metric == METRIC_THREADS)
        buffer_puts(out, "; thread stacks pile up with them");
    else if (reason->metric == METRIC_STACKS)
        buffer_puts(out, "; their threads have ended and were not joined");
    buffer_putc(out, '.');
}

static void say_fragmentation(struct buffer *out, const struct leak *leak)
{
    if (leak->from_counters) {
        buffer_printf(out, "Fragmentation: %.0f%% of the heap is gaps between objects.",
                      leak->fragmentation * 100);
        return;
    }
    const struct heap_sample *last = vec_last(&leak->history.samples);
    if (last->large_free)
        buffer_printf(out, "LOH fragmentation: the large object heap has %s of gaps around %s.",
                      text_bytes(last->large_free).string, text_bytes(last->large).string);
    else
        buffer_printf(out, "Fragmentation: the heap has %s of gaps around %s of objects.",
                      text_bytes(last->free).string, text_bytes(last->all.bytes).string);
}

static bool may_be_warming_up(const struct leak *leak)
{
    return leak->collector &&
           leak->series[METRIC_USED + NATIVE_MALLOC].trend.shape >= TREND_UNCLEAR;
}

static void say_health(struct buffer *out, const struct leak *leak,
                       const struct leak_reason *reason)
{
    const struct suspect *settled = leak->settled.count ? leak->settled.items : NULL;
    if (reason->cause == CAUSE_FRAGMENTATION) {
        say_fragmentation(out, leak);
    } else if (reason->cause == CAUSE_WAITING_FOR_GC) {
        const struct heap_sample *last = vec_last(&leak->history.samples);
        buffer_printf(out, "%s of the heap is garbage waiting for GC; %s is reachable.",
                      text_bytes(last->all.bytes - last->live.bytes).string,
                      text_bytes(last->live.bytes).string);
    } else if (reason->cause == CAUSE_CHURN) {
        buffer_printf(out, "Allocation churn: %s rises and falls, and nothing piles up.",
                      reason->metric == METRIC_HEAP ? "the heap" : "memory in use");
    } else if (reason->cause == CAUSE_STEADY) {
        buffer_puts(out, may_be_warming_up(leak) ? "Nothing grew more than in a runtime's warm-up."
                                                 : "Nothing grew.");
    } else if (settled && settled->members == 1) {
        buffer_printf(out, "A buffer that has stopped growing: %s", settled->type.name);
        say_holder(out, settled);
        buffer_putc(out, '.');
    } else if (settled) {
        buffer_printf(out, "A cache or a queue that has levelled off: %s stays at about %s objects",
                      settled->type.name,
                      text_count(settled->members ? settled->members : settled->count).string);
        say_holder(out, settled);
        buffer_putc(out, '.');
    } else {
        buffer_puts(out, "A warm-up or a cache that has levelled off: ");
        say_change(out, leak, reason->metric);
        buffer_puts(out, ", and has stopped.");
    }
}

static void say_doubt(struct buffer *out, const struct leak *leak, const struct leak_reason *reason)
{
    if (reason->cause == CAUSE_TOO_SHORT)
        buffer_printf(out, "A window of %.1f s is too short to tell. ", leak->span);
    else if (reason->cause == CAUSE_TOO_FEW)
        buffer_printf(out, "%s cannot tell a leak from a warm-up. ",
                      leak->samples < 2 ? "One sample" : "Two samples");
    if (reason->metric == METRIC_COUNT) {
        buffer_truncate(out, out->size - 1);
        return;
    }
    if (leak->suspects.count && reason->metric <= METRIC_HEAP) {
        buffer_printf(out, "%s grew by %s", leak->suspects.items->type.name,
                      text_bytes(leak->suspects.items->bytes_growth).string);
        say_holder(out, leak->suspects.items);
    } else {
        buffer_puts(out, "Growth: ");
        say_change(out, leak, reason->metric);
    }
    if (reason->cause == CAUSE_UNEVEN)
        buffer_puts(out, ", but not steadily enough to tell a leak from a warm-up in this window");
    else if (reason->cause == CAUSE_FILLING && reason->metric <= METRIC_HEAP)
        buffer_printf(
            out, ", but that has %s, so it is probably a cache or a queue that is still filling",
            leak->suspects.items->bound);
    else if (reason->cause == CAUSE_FILLING)
        buffer_puts(out, ", but within memory that was mapped before, which may be a fixed buffer");
    else if (reason->cause == CAUSE_NO_COLLECTION)
        buffer_puts(
            out,
            ", but no full collection was seen to follow, so it may be garbage waiting for GC");
    else if (reason->cause == CAUSE_UNREAD_HEAP)
        buffer_printf(out, ", but it may be garbage in a %s heap, which was not examined",
                      leak->collector ? leak->collector : "collected");
    buffer_putc(out, '.');
}

// What someone who watches the process from outside would have seen.
static const char *say_symptom(const struct leak *leak, struct arena *arena)
{
    const enum leak_metric outermost[] = {METRIC_WORKING_SET, METRIC_HEAP, METRIC_REACHABLE};
    for (size_t i = 0; i < COUNT_OF(outermost); i++) {
        if (leak->series[outermost[i]].points.count < 2)
            continue;
        DEFER(buffer_deinit) struct buffer text = {0};
        say_change(&text, leak, outermost[i]);
        return arena_printf(arena, "%c%s.", toupper(text.data[0]), text.data + 1);
    }
    return NULL;
}

static void ask(struct leak_words *words, const char *question)
{
    vec_push(&words->questions, question);
}

static void add_questions(const struct leak *leak, struct leak_words *words)
{
    if (verdict_is_leak(leak->verdict))
        ask(words, "Is there a bound or an expiry beyond this window? A cache that is still "
                   "filling looks the same; a longer run would show it level off.");
    if (leak->verdict == VERDICT_NO_LEAK)
        ask(words, "Was the process under the load that makes it grow? A leak stops when its "
                   "load does, and a very slow one needs a longer window.");
    if (leak->verdict == VERDICT_NO_LEAK && may_be_warming_up(leak))
        ask(words, "Does the malloc heap stop growing? It rose no more than a runtime's does while "
                   "it warms up; watch again once it has.");
    if (leak->history.counts_garbage && leak->suspects.count)
        ask(words, "Are these objects alive? The tables count garbage too; `dumpheap -stat -live` "
                   "or a .gcdump leaves it out.");
    if (leak->history.lacks_references && leak->suspects.count)
        ask(words, "Which type owns which? Tables of types have no references, so the "
                   "application's types are put first.");
    if (leak->history.samples.count && !leak->series[METRIC_THREADS].points.count)
        ask(words, "Does native memory grow? This evidence shows only the managed heap.");
}

void leak_words_compose(const struct leak *leak, struct leak_words *out)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    vec_each (reason, &leak->reasons) {
        if (text.size)
            buffer_putc(&text, ' ');
        if (reason->cause == CAUSE_OBJECTS)
            say_suspect(&text, leak, leak->suspects.items);
        else if (verdict_is_leak(leak->verdict))
            say_growth(&text, leak, reason);
        else if (leak->verdict == VERDICT_NO_LEAK)
            say_health(&text, leak, reason);
        else
            say_doubt(&text, leak, reason);
    }
    enum leak_cause cause = leak->reasons.items[0].cause;
    const struct pattern *pattern = cause == CAUSE_OBJECTS ? leak->suspects.items->pattern : NULL;
    out->reason = arena_strdup(&out->arena, buffer_text(&text));
    out->symptom = say_symptom(leak, &out->arena);
    out->cause = pattern ? pattern->cause : wordings[cause].cause;
    out->remedy = pattern ? pattern->remedy : wordings[cause].remedy;
    if (cause == CAUSE_OBJECTS && !pattern && leak->suspects.items->path.count)
        out->remedy = "Clear the reference that the root path shows, once the object is done with.";
    add_questions(leak, out);
}

void leak_words_deinit(struct leak_words *words)
{
    vec_deinit(&words->questions);
    arena_deinit(&words->arena);
}
