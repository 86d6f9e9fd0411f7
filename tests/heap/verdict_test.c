// The verdict on made-up evidence, where each sample is exactly as the case needs it.
#include "base/strings.h"
#include "heap/leak.h"
#include "support/unit.h"

enum {
    SAMPLES = 9,
    KB = 1024,
    OWNER = 0x1000,
    LIST = 0x2000,
    ARRAY = 0x100000,
    MEMBERS = 0x10000000,
};

// A static field leads to an object of the application's, and that to a list.
struct story {
    const char *owner, *member;
    uint32_t counts[SAMPLES];
    uint32_t size;           // of a member; 0 if they are structures of 8 bytes
    uint32_t leave[SAMPLES]; // how many of the first have gone by then
    int64_t capacity;        // in a field of the owner
    bool lacks_values;       // as a snapshot does
    uint32_t count;          // now
};

struct trial {
    struct leak leak;
    struct graph graphs[SAMPLES];
};

static void trial_deinit(struct trial *trial)
{
    leak_deinit(&trial->leak);
    for (size_t i = 0; i < SAMPLES; i++)
        graph_deinit(&trial->graphs[i]);
}

static bool number(void *context, const struct graph *graph, uint32_t object, const char *field,
                   int64_t *out)
{
    *out = ((struct story *)context)->capacity;
    return graph->address[object] == OWNER && wildcard_match(field, "_capacity", true);
}

static uint64_t bytes_in_use(void *context, const struct graph *graph, uint32_t holder,
                             uint32_t array)
{
    return graph->address[holder] == LIST ? ((struct story *)context)->count * 8ULL
                                          : graph_size(graph, array);
}

static uint32_t add_type(struct graph *graph, const char *name)
{
    unsigned flags = string_ends(name, "[]") ? TYPE_ARRAY : 0;
    return graph_add_type(graph, &(struct graph_type){.name = name, .flags = flags});
}

static void build(struct story *story, size_t sample, struct graph *graph)
{
    uint64_t room = 4, first = story->leave[sample];
    story->count = story->counts[sample];
    while (room < story->count)
        room *= 2;
    if (!story->lacks_values)
        graph->lookup =
            (struct graph_lookup){story, .number = number, .bytes_in_use = bytes_in_use};
    graph_add_root(graph, &(struct graph_root){ROOT_STATIC, "App.Program.Instance", OWNER});
    graph_add_object(graph, OWNER, add_type(graph, story->owner ? story->owner : "App.Store"), 24,
                     GENERATION_2);
    graph_add_edge(graph, LIST);
    graph_add_object(graph, LIST, add_type(graph, "System.Collections.Generic.List<T>"), 32,
                     GENERATION_2);
    graph_add_edge(graph, ARRAY);
    graph_add_object(graph, ARRAY, add_type(graph, "T[]"), room * 8, GENERATION_LARGE);
    uint64_t end = story->size ? first + story->count : 0;
    for (uint64_t i = first; i < end; i++)
        graph_add_edge(graph, MEMBERS + i * story->size);
    uint32_t type = add_type(graph, story->member ? story->member : "App.Order");
    for (uint64_t i = first; i < end; i++)
        graph_add_object(graph, MEMBERS + i * story->size, type, story->size, GENERATION_0);
    assert_ok(graph_finish(graph));
}

static void judge(struct trial *trial, struct story story)
{
    trial->leak.timed = trial->leak.watched = true;
    for (size_t i = 0; i < SAMPLES; i++) {
        build(&story, i, &trial->graphs[i]);
        leak_add_heap(&trial->leak, &trial->graphs[i], 1.5 * (double)i);
    }
    leak_judge(&trial->leak, &dotnet_dialect);
}

static void expect(struct story story, enum leak_verdict verdict, enum leak_cause cause)
{
    DEFER(trial_deinit) struct trial trial = {0};
    judge(&trial, story);
    assert_int_equal(trial.leak.verdict, verdict);
    if (cause != CAUSE_COUNT)
        assert_int_equal(trial.leak.reasons.items[0].cause, cause);
}

#define EVENLY(step)                                                                               \
    {                                                                                              \
        (step), 2 * (step), 3 * (step), 4 * (step), 5 * (step), 6 * (step), 7 * (step),            \
            8 * (step), 9 * (step)                                                                 \
    }

TEST(a_few_small_objects_that_are_never_let_go_are_a_leak)
{
    expect((struct story){.counts = EVENLY(1), .size = 32}, VERDICT_MANAGED_LEAK, CAUSE_OBJECTS);
    expect((struct story){.counts = {1, 2, 3, 4, 3, 6, 7, 8, 9}, .size = 32}, VERDICT_NO_LEAK,
           CAUSE_STEADY);
}

TEST(a_few_strings_count_only_in_a_collection_of_the_application)
{
    struct story story = {.member = "System.String", .counts = EVENLY(10), .size = 64};
    expect(story, VERDICT_MANAGED_LEAK, CAUSE_OBJECTS);
    story.owner = "System.Net.Http.HttpClient";
    expect(story, VERDICT_NO_LEAK, CAUSE_STEADY);
}

TEST(work_in_flight_is_no_leak_though_each_sample_catches_more)
{
    struct story story = {.counts = EVENLY(100), .size = KB, .leave = EVENLY(1000)};
    expect(story, VERDICT_NO_LEAK, CAUSE_COUNT);
}

TEST(a_backlog_is_a_leak_though_its_oldest_members_leave)
{
    struct story story = {.counts = EVENLY(100), .size = KB, .leave = EVENLY(90)};
    expect(story, VERDICT_MANAGED_LEAK, CAUSE_OBJECTS);
}

TEST(a_list_of_structures_grows_between_its_doublings)
{
    struct story story = {0};
    for (uint32_t i = 0; i < SAMPLES; i++)
        story.counts[i] = 140000 + 10000 * i;
    expect(story, VERDICT_MANAGED_LEAK, CAUSE_OBJECTS);
    story.lacks_values = true;
    story.counts[0] = 130000;
    expect(story, VERDICT_INCONCLUSIVE, CAUSE_UNEVEN);
}

TEST(only_a_limit_that_is_ahead_and_in_sight_excuses_growth)
{
    struct story story = {.counts = EVENLY(100), .size = KB, .capacity = 5000};
    expect(story, VERDICT_INCONCLUSIVE, CAUSE_FILLING);
    story.capacity = 500;
    expect(story, VERDICT_MANAGED_LEAK, CAUSE_OBJECTS);
    story.capacity = 5000000;
    expect(story, VERDICT_MANAGED_LEAK, CAUSE_OBJECTS);
}

TEST(a_cache_that_evicts_in_the_last_interval_has_levelled_off)
{
    struct story story = {.counts = EVENLY(1000), .size = KB};
    story.counts[SAMPLES - 1] = story.counts[SAMPLES - 2];
    expect(story, VERDICT_INCONCLUSIVE, CAUSE_UNEVEN);
    story.leave[SAMPLES - 1] = 1000;
    expect(story, VERDICT_NO_LEAK, CAUSE_LEVELLED);
}

TEST(pools_and_weak_references_are_not_blamed)
{
    struct story story = {.member = "System.WeakReference", .counts = EVENLY(1000), .size = 24};
    expect(story, VERDICT_NO_LEAK, CAUSE_COUNT);
    story = (struct story){"System.Buffers.SharedArrayPool<System.Byte>", "System.Byte[]",
                           EVENLY(2), .size = 64 * KB};
    expect(story, VERDICT_NO_LEAK, CAUSE_COUNT);
}

// The compiler writes `code` bytes in each of 26 intervals, and malloc gains every `period`.
static enum leak_verdict verdict_on_malloc(uint64_t code, uint64_t gain, size_t period)
{
    DEFER(trial_deinit) struct trial trial = {0};
    struct native_sample sample = {.is_live = true, .collector = ".NET"};
    for (size_t i = 0; i <= 26; i++) {
        sample.compiled += code;
        sample.mapped[NATIVE_MALLOC] = sample.used[NATIVE_MALLOC] += i % period ? 0 : gain;
        leak_add_native(&trial.leak, &sample, (double)i * 12 / 26);
    }
    judge(&trial, (struct story){0});
    return trial.leak.verdict;
}

TEST(the_compiler_explains_jumps_in_native_memory_but_not_an_even_pace)
{
    assert_int_equal(verdict_on_malloc(32 * KB, 1200 * KB, 3), VERDICT_NO_LEAK);
    assert_int_equal(verdict_on_malloc(32 * KB, 400 * KB, 1), VERDICT_NATIVE_LEAK);
}

TEST(a_slow_native_leak_counts_once_the_runtime_is_warm)
{
    assert_int_equal(verdict_on_malloc(8 * KB, 32 * KB, 1), VERDICT_NO_LEAK);
    assert_int_equal(verdict_on_malloc(0, 32 * KB, 1), VERDICT_NATIVE_LEAK);
}

UNIT_TESTS(verdict, cmocka_unit_test(a_few_small_objects_that_are_never_let_go_are_a_leak),
           cmocka_unit_test(a_few_strings_count_only_in_a_collection_of_the_application),
           cmocka_unit_test(work_in_flight_is_no_leak_though_each_sample_catches_more),
           cmocka_unit_test(a_backlog_is_a_leak_though_its_oldest_members_leave),
           cmocka_unit_test(a_list_of_structures_grows_between_its_doublings),
           cmocka_unit_test(only_a_limit_that_is_ahead_and_in_sight_excuses_growth),
           cmocka_unit_test(a_cache_that_evicts_in_the_last_interval_has_levelled_off),
           cmocka_unit_test(pools_and_weak_references_are_not_blamed),
           cmocka_unit_test(the_compiler_explains_jumps_in_native_memory_but_not_an_even_pace),
           cmocka_unit_test(a_slow_native_leak_counts_once_the_runtime_is_warm));
