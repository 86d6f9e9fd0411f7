#include "report/gc_log.h"

#include <inttypes.h>

#include "base/strings.h"
#include "report/json.h"

enum {
    COLLECTIONS_SHOWN = 5,
    TYPES_SHOWN = 10,
    STACKS_SHOWN = 5,
    FRAMES_SHOWN = 8,
};

static double percent(uint64_t part, uint64_t whole)
{
    return whole ? 100 * (double)part / (double)whole : 0;
}

static void write_summary(struct text *text, const struct gc_log *log)
{
    size_t count = log->collections.count;
    text_styled(text, TEXT_STRONG, "Process %" PRIu64 ", %s: ", log->stream.pid,
                text_duration(log->duration_ns).string);
    if (count)
        text_styled(text, TEXT_STRONG, "%s collection%s paused it for %s (%.1f%%), %s at most.\n",
                    text_count(count).string, plural(count), text_duration(log->paused_ns).string,
                    percent(log->paused_ns, log->duration_ns),
                    text_duration(log->longest_pause_ns).string);
    else
        text_styled(text, TEXT_STRONG, "no collections.\n");
    uint64_t rate = (uint64_t)((__uint128_t)log->allocated * 1000000000 / MAX(log->duration_ns, 1));
    if (log->allocated)
        text_print(text, "It allocated about %s, or %s a second.\n",
                   text_bytes(log->allocated).string, text_bytes(rate).string);
    else
        text_print(text, "No allocation was sampled; the runtime reports one in every 100 KB.\n");
    vec_each (note, &log->notes)
        text_styled(text, TEXT_ALARM, "%s\n", *note);
}

static void write_generations(struct text *text, const struct gc_log *log)
{
    text_styled(text, TEXT_STRONG, "\n%-10s %11s %9s %11s %11s %11s\n", "GENERATION", "COLLECTIONS",
                "INDUCED", "PAUSED", "MEAN", "LONGEST");
    for (uint32_t generation = 0; generation <= GENERATION_2; generation++) {
        uint64_t count = 0, induced = 0, paused = 0, longest = 0;
        vec_each (collection, &log->collections) {
            if (collection->generation != generation)
                continue;
            count++;
            induced += strstr(collection->reason, "induced") != NULL;
            paused += collection->pause_ns;
            longest = MAX(longest, collection->pause_ns);
        }
        if (count)
            text_print(text, "%-10" PRIu32 " %11s %9s %11s %11s %11s\n", generation,
                       text_count(count).string, text_count(induced).string,
                       text_duration(paused).string, text_duration(paused / count).string,
                       text_duration(longest).string);
    }
}

static void write_collection(struct text *text, const struct gc_collection *collection)
{
    uint64_t heap = 0;
    for (size_t i = 0; i < GC_LOG_GENERATIONS; i++)
        heap += collection->size_after[i];
    text_print(text, "%8" PRIu32 " %9.3f s %4" PRIu32 " %9s", collection->number,
               (double)collection->start_ns / 1e9, collection->generation,
               text_duration(collection->pause_ns).string);
    const uint64_t sizes[] = {collection->promoted, heap, collection->size_after[GENERATION_2],
                              collection->size_after[GENERATION_LARGE]};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        text_print(text, " %10s", collection->has_sizes ? text_bytes(sizes[i]).string : "-");
    text_print(text, "  %s%s\n", collection->reason, collection->background ? ", background" : "");
}

static int compare_pauses(const void *a, const void *b)
{
    const struct gc_collection *x = a, *y = b;
    return COMPARE(y->pause_ns, x->pause_ns);
}

static void write_collections(struct text *text, const struct gc_log *log, bool all)
{
    DEFER(vec_deinit) VEC(struct gc_collection) shown = {0};
    vec_each (collection, &log->collections)
        vec_push(&shown, *collection);
    bool is_cut = !all && shown.count > COLLECTIONS_SHOWN;
    if (is_cut) {
        vec_sort(&shown, compare_pauses);
        shown.count = COLLECTIONS_SHOWN;
    }
    text_styled(text, TEXT_STRONG, "\n%s\n%8s %11s %4s %9s %10s %10s %10s %10s  %s\n",
                is_cut ? "Longest pauses" : "Collections", "NUMBER", "AT", "GEN", "PAUSE",
                "SURVIVED", "HEAP AFTER", "GEN 2", "LOH", "REASON");
    vec_each (collection, &shown)
        write_collection(text, collection);
}

static void write_stack(struct text *text, const struct stack *stack, size_t most)
{
    for (size_t i = 0; i < MIN(stack->count, most); i++) {
        text_print(text, "%21s", "");
        text_frame(text, &stack->frames[i]);
        text_print(text, "\n");
    }
    if (stack->count > most)
        text_styled(text, TEXT_FAINT, "%21s(%zu more)\n", "", stack->count - most);
}

static void write_allocations(struct text *text, const struct gc_log *log, const char *title,
                              const gc_allocation_vec *allocations, size_t most)
{
    text_styled(text, TEXT_STRONG, "\n%s\n", title);
    for (size_t i = 0; i < MIN(allocations->count, most); i++) {
        const struct gc_allocation *allocation = &allocations->items[i];
        text_print(text, "%10s %5.1f%%  %s", text_bytes(allocation->bytes).string,
                   percent(allocation->bytes, log->allocated), allocation->type);
        if (allocation->large_bytes)
            text_styled(text, TEXT_FAINT, " (%s in large objects)",
                        text_bytes(allocation->large_bytes).string);
        text_print(text, "\n");
        write_stack(text, &allocation->stack, most == SIZE_MAX ? SIZE_MAX : FRAMES_SHOWN);
    }
    if (allocations->count > most)
        text_styled(text, TEXT_FAINT, "%19s(%zu more: --all lists them)\n", "",
                    allocations->count - most);
}

void gc_log_write_text(struct text *text, const struct gc_log *log, bool all)
{
    write_summary(text, log);
    if (log->collections.count) {
        write_generations(text, log);
        write_collections(text, log, all);
    }
    if (log->types.count) {
        write_allocations(text, log, "Allocated by type", &log->types,
                          all ? SIZE_MAX : TYPES_SHOWN);
        write_allocations(text, log, "Allocated by call stack", &log->stacks,
                          all ? SIZE_MAX : STACKS_SHOWN);
    }
}

static void write_json_collection(struct json *json, const struct gc_collection *collection)
{
    json_begin_object(json, NULL);
    json_uint(json, "number", collection->number);
    json_uint(json, "generation", collection->generation);
    json_string(json, "reason", collection->reason);
    json_bool(json, "background", collection->background);
    json_uint(json, "start_ns", collection->start_ns);
    json_uint(json, "pause_ns", collection->pause_ns);
    if (collection->has_sizes) {
        json_uint(json, "survived_bytes", collection->promoted);
        json_begin_object(json, "bytes_after");
        for (unsigned i = 0; i < GC_LOG_GENERATIONS; i++)
            json_uint(json, generation_name(i), collection->size_after[i]);
        json_end_object(json);
    } else {
        json_null(json, "survived_bytes");
        json_null(json, "bytes_after");
    }
    json_end_object(json);
}

static void write_json_allocations(struct json *json, const gc_allocation_vec *allocations,
                                   bool with_frames)
{
    json_begin_array(json, with_frames ? "stacks" : "types");
    vec_each (allocation, allocations) {
        json_begin_object(json, NULL);
        json_string(json, with_frames ? "type" : "name", allocation->type);
        json_uint(json, "bytes", allocation->bytes);
        json_uint(json, "large_bytes", allocation->large_bytes);
        json_uint(json, "samples", allocation->samples);
        if (with_frames)
            json_frames(json, "frames", allocation->stack.frames, allocation->stack.count);
        json_end_object(json);
    }
    json_end_array(json);
}

void gc_log_write_json(FILE *stream, const struct gc_log *log, const char *saved)
{
    struct json json = json_begin_document(stream);
    json_uint(&json, "pid", log->stream.pid);
    json_string(&json, "saved", saved);
    json_uint(&json, "duration_ns", log->duration_ns);
    json_uint(&json, "paused_ns", log->paused_ns);
    json_uint(&json, "longest_pause_ns", log->longest_pause_ns);
    json_uint(&json, "allocated_bytes", log->allocated);
    json_uint(&json, "events", log->stream.events);
    json_uint(&json, "lost", log->stream.lost);
    json_bool(&json, "complete", log->stream.complete);
    json_strings(&json, "notes", &log->notes);
    json_begin_array(&json, "collections");
    vec_each (collection, &log->collections)
        write_json_collection(&json, collection);
    json_end_array(&json);
    write_json_allocations(&json, &log->types, false);
    write_json_allocations(&json, &log->stacks, true);
    json_end_document(&json);
}
