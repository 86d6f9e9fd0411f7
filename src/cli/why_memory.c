// The memory section of `why`. It appears only while a process is seen to grow, and is never a
// finding: a second of watching cannot tell a leak from a warm-up.
#include <inttypes.h>
#include <time.h>

#include "cli/heap_source.h"
#include "cli/why.h"
#include "dotnet/clr_graph.h"
#include "heap/native.h"
#include "heap/reach.h"
#include "target/proc.h"

enum {
    GLANCE_MS = 150, // of running, from the opening on; all that a steady process costs
    STEP_MS = 300,
    STEPS = 3,
    LEAST_SIZE = 1 << 20,
    LEAST_GROWTH = 128 << 10,
    LARGEST_MARKED = 256 << 20, // a larger managed heap is not paused for
};

struct growth {
    int64_t pid;
    uint64_t from, to, span_ns;
    bool of_objects; // else of private memory
};

static void sleep_ms(long ms)
{
    nanosleep(&(struct timespec){.tv_nsec = ms * 1000 * 1000}, NULL);
}

// 0 if it cannot be told.
static uint64_t reachable_bytes(struct evidence *evidence)
{
    DEFER(graph_deinit) struct graph graph = {0};
    SCOPED(error_free)
    struct error *err = dotnet_read_graph(evidence->target, evidence->symbol_options.dac, &graph);
    if (err)
        return 0;
    DEFER(reach_deinit) struct reach reach = {0};
    reach_compute(&graph, &reach);
    return reach.live.bytes;
}

// Memory that is neither a managed heap nor a runtime's code.
static uint64_t native_bytes(int64_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct native_sample sample;
    if (dir < 0 || !native_sample_process(dir, NULL, &sample))
        return 0;
    return sample.used[NATIVE_MALLOC] + sample.used[NATIVE_MAPPINGS] + sample.used[NATIVE_STACKS];
}

static bool keeps_growing(struct growth *growth, uint64_t (*measure)(int64_t pid))
{
    uint64_t began = monotonic_ns();
    growth->from = growth->to = measure(growth->pid);
    for (int step = 0; step < STEPS; step++) {
        sleep_ms(STEP_MS);
        uint64_t size = measure(growth->pid);
        if (size < growth->to + LEAST_GROWTH / STEPS)
            return false;
        growth->to = size;
    }
    growth->span_ns = monotonic_ns() - began;
    return true;
}

// A managed process grows by garbage alone until its first collections, so ask what is alive.
static bool managed_grows(struct evidence *evidence, struct growth *growth)
{
    uint64_t native = native_bytes(growth->pid), live = reachable_bytes(evidence);
    uint64_t began = monotonic_ns(), first = live;
    bool objects_grow = live;
    for (int step = 0; step < STEPS && (objects_grow || step < 2); step++) {
        sleep_ms(STEP_MS);
        uint64_t before = live;
        live = objects_grow ? reachable_bytes(evidence) : 0;
        objects_grow &= live >= before + LEAST_GROWTH / STEPS;
    }
    if (objects_grow)
        *growth = (struct growth){growth->pid, first, live, monotonic_ns() - began, true};
    return objects_grow || (native_bytes(growth->pid) >= native + 4 * LEAST_GROWTH &&
                            keeps_growing(growth, native_bytes));
}

static struct error *analyse(struct evidence *evidence, struct triage *triage, void **result)
{
    (void)triage;
    struct target *target = evidence->target;
    struct growth growth = {.pid = target->pid};
    uint64_t size = target->runs_on ? target->private_bytes : 0;
    if (size < LEAST_SIZE)
        return NULL;
    long ran_ms = (long)((monotonic_ns() - target->opened_at_ns - target->paused_ns) / 1000000);
    if (ran_ms < GLANCE_MS)
        sleep_ms(GLANCE_MS - ran_ms);
    if (heap_source_bound(target->pid) <= size)
        return NULL;
    bool grows = !dotnet_present(target) ? keeps_growing(&growth, native_bytes)
                 : size > LARGEST_MARKED ? keeps_growing(&growth, heap_source_bound)
                                         : managed_grows(evidence, &growth);
    if (grows) {
        *result = xmalloc(sizeof growth);
        *(struct growth *)*result = growth;
    }
    return NULL;
}

static void write_text(struct text *text, const void *result, bool all)
{
    (void)all;
    const struct growth *growth = result;
    text_styled(text, TEXT_STRONG, "\nMemory is growing: %s went from %s to %s in %s.\n",
                growth->of_objects ? "reachable objects" : "private memory",
                text_bytes(growth->from).string, text_bytes(growth->to).string,
                text_duration(growth->span_ns).string);
    text_print(text,
               "  It may be warming up. `hindcast leak %" PRId64 "` watches for long enough "
               "to tell.\n",
               growth->pid);
}

static void write_json(struct json *json, const void *result)
{
    const struct growth *growth = result;
    json_begin_object(json, "memory");
    json_string(json, "growing", growth->of_objects ? "reachable" : "private");
    json_uint(json, "from", growth->from);
    json_uint(json, "to", growth->to);
    json_uint(json, "span_ns", growth->span_ns);
    json_end_object(json);
}

static const struct why_section memory = {
    .name = "memory",
    .order = 50,
    .analyse = analyse,
    .write_text = write_text,
    .write_json = write_json,
    .destroy = free,
};
REGISTER(why_sections, memory);
