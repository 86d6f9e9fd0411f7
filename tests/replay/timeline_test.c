// Moves through and searches real recordings of tests/programs/time/counted.c.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "replay/position_text.h"
#include "replay/timeline.h"
#include "replay/written.h"
#include "support/unit.h"

enum {
    ROUNDS = 200,
    SHORT_WORK = 2000,
    LONG_WORK = 700000, // enough for an index and several pieces
};

static void shell(const char *format, ...) PRINTF_LIKE(1, 2);
static void shell(const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer command = {0};
    BUFFER_FORMAT_ARGUMENTS(&command, format);
    assert_int_equal(system(buffer_text(&command)), 0); // NOLINT(cert-env33-c)
}

static struct timeline *open_recording(long work)
{
    SCOPED(free) char *path = xasprintf("counted-%ld.hct", work);
    if (access("counted", F_OK))
        shell("cc -O0 -no-pie -pthread -o counted $HINDCAST_ROOT/tests/programs/time/counted.c");
    if (access(path, F_OK))
        shell("${HINDCAST_BUILD:-$HINDCAST_ROOT/build}/hindcast record -o %s -- ./counted %d %ld",
              path, ROUNDS, work);
    struct trace *trace;
    struct timeline *timeline;
    assert_ok(trace_open(path, &trace));
    assert_ok(timeline_open(trace, &(struct supervisor){0}, &timeline));
    return timeline;
}

static uint64_t address_of(const char *name)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    shell("nm counted | grep ' %s$' > address", name);
    assert_ok(file_read("address", &text));
    return strtoull(text.data, NULL, 16);
}

static struct watch watch_of(const char *name, uint64_t size, unsigned access)
{
    return (struct watch){address_of(name), address_of(name) + size, access};
}

// Of every thread's registers and all writable memory that is not huge.
static uint64_t fingerprint(struct timeline *timeline)
{
    const struct process_state *state;
    DEFER(buffer_deinit) struct buffer all = {0};
    assert_ok(timeline_state(timeline, &state));
    for (size_t slot = 0; slot < state->threads.count; slot++) {
        struct cpu_state cpu;
        struct packed_vectors vectors;
        if (!state->threads.items[slot].live)
            continue;
        assert_ok(timeline_registers(timeline, slot, &cpu, &vectors));
        buffer_append(&all, &cpu, sizeof cpu);
        buffer_append(&all, vectors.legacy.xmm, sizeof vectors.legacy.xmm);
    }
    vec_each (mapping, &state->mappings) {
        size_t size = MIN(mapping->end - mapping->start, 1 << 20);
        if (mapping->flags & MAP_FLAG_WRITE)
            assert_int_equal(
                timeline_read(timeline, mapping->end - size, buffer_extend(&all, size), size),
                size);
    }
    return hash_bytes(all.data, all.size);
}

typedef VEC(struct whole_hit) hit_vec;

static void scan_all(struct timeline *timeline, const struct search *search, hit_vec *out)
{
    SCOPED(scan_destroy) struct scan *scan = NULL;
    out->count = 0;
    assert_ok(timeline_scan(timeline, search, (struct position){0, 0}, POSITION_END, &scan));
    for (const struct hit *hit;;) {
        assert_ok(scan_next(scan, &hit));
        if (!hit)
            return;
        memcpy(vec_push(out, (struct whole_hit){0}), hit, hit_size(hit));
    }
}

static void assert_at(const struct timeline *timeline, struct position position)
{
    assert_string_equal(position_format(timeline->position).text, position_format(position).text);
}

TEST(steps_back_restore_what_steps_forward_changed)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    const struct trace_history *history = timeline_history(timeline);
    unsigned seed = 4;
    for (int round = 0; round < 12; round++) {
        uint64_t sequence =
            round % 2 ? history->turns.items[rand_r(&seed) % history->turns.count].sequence
                      : (uint64_t)rand_r(&seed) % history->last.sequence;
        assert_ok(timeline_seek(timeline, (struct position){sequence - MIN(sequence, 3), 0}));
        int64_t id = history_thread_at(history, timeline->position.sequence)->id;
        struct search step = {.stepped_thread = id};
        struct whole_hit hit;
        assert_ok(timeline_move(timeline, &step, POSITION_END, &hit));
        struct position start = timeline->position;
        uint64_t before = fingerprint(timeline);
        int taken = 0;
        for (int wanted = 1 + rand_r(&seed) % 40; hit.hit.kind && taken < wanted; taken++)
            assert_ok(timeline_move(timeline, &step, POSITION_END, &hit));
        if (!hit.hit.kind) // the thread has ended
            continue;
        assert_int_not_equal(fingerprint(timeline), before);
        while (taken--)
            assert_ok(timeline_move(timeline, &step, history->first, &hit));
        assert_at(timeline, start);
        assert_int_equal(fingerprint(timeline), before);
    }
}

TEST(every_position_has_one_before_it)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    struct position start = {timeline_history(timeline)->signals.items[0].sequence - 3, 0}, before;
    assert_ok(timeline_seek(timeline, start));
    for (int i = 0; i < 100; i++) {
        struct position here = timeline->position;
        assert_ok(timeline_seek(timeline, position_after(here)));
        assert_ok(timeline_previous(timeline, timeline->position, &before));
        assert_int_equal(position_compare(before, here), 0);
    }
    assert_true(timeline->position.sequence > start.sequence + 4);
}

static void check_writes_to_counter(struct timeline *timeline)
{
    struct watch watch = watch_of("counter", 8, ACCESS_WRITE);
    DEFER(vec_deinit) hit_vec hits = {0};
    scan_all(timeline, &(struct search){.watches = &watch, .watch_count = 1}, &hits);
    assert_int_equal(hits.count, 2 * ROUNDS);
    uint64_t value = 0, seen;
    vec_each (whole, &hits) {
        assert_int_equal(whole->hit.old_value, value);
        value = whole->hit.value;
    }
    assert_int_equal(value, ROUNDS * (ROUNDS + 1));
    for (size_t i = 0; i < hits.count; i += 131) {
        const struct hit *hit = &hits.items[hits.count - 1 - i].hit;
        assert_ok(timeline_seek(timeline, hit->position));
        assert_int_equal(timeline_read(timeline, watch.start, &seen, 8), 8);
        assert_int_equal(seen, hit->old_value);
        assert_ok(timeline_seek(timeline, position_after(hit->position)));
        assert_int_equal(timeline_read(timeline, watch.start, &seen, 8), 8);
        assert_int_equal(seen, hit->value);
    }
}

static void check_calls(struct timeline *timeline)
{
    uint64_t functions[] = {address_of("bump"), address_of("fibonacci"), address_of("worker"),
                            address_of("leave")};
    size_t calls[4] = {0}, returns[4] = {0};
    DEFER(vec_deinit) hit_vec hits = {0};
    DEFER(vec_deinit) u64_vec arguments = {0};
    scan_all(timeline, &(struct search){.functions = functions, .function_count = 4}, &hits);
    vec_each (whole, &hits) {
        bool is_call = whole->hit.kind == HIT_CALL;
        for (size_t i = 0; i < COUNT_OF(functions); i++)
            (is_call ? calls : returns)[i] +=
                functions[i] == (is_call ? whole->hit.pc : whole->hit.address);
        if (is_call)
            vec_push(&arguments, whole->state.cpu.gpr[RDI]);
        else if (whole->hit.address == functions[0])
            assert_int_equal(whole->state.cpu.gpr[RAX], 2 * arguments.items[whole->hit.call - 1]);
    }
    assert_memory_equal(calls, ((size_t[]){(size_t)2 * ROUNDS, 177, 2, 1}), sizeof calls);
    assert_memory_equal(returns, ((size_t[]){(size_t)2 * ROUNDS, 177, 2, 0}), sizeof returns);
}

static void check_way_back_to_early_write(struct timeline *timeline)
{
    struct watch watch = watch_of("early", 8, ACCESS_WRITE);
    struct search search = {.watches = &watch, .watch_count = 1};
    struct whole_hit found, again;
    assert_ok(timeline_seek(timeline, POSITION_END));
    assert_ok(timeline_move(timeline, &search, timeline_history(timeline)->first, &found));
    assert_int_equal(found.hit.kind, HIT_ACCESS);
    assert_int_equal(found.hit.value, 7);
    assert_at(timeline, found.hit.position);
    assert_ok(timeline_move(timeline, &search, POSITION_END, &again));
    assert_at(timeline, position_after(found.hit.position));
    assert_ok(timeline_move(timeline, &search, POSITION_END, &again));
    assert_int_equal(again.hit.kind, HIT_NONE);
    assert_at(timeline, timeline_history(timeline)->last);
}

TEST(searches_find_the_known_counts)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    check_writes_to_counter(timeline);
    check_calls(timeline);
    check_way_back_to_early_write(timeline);
    assert_int_equal(timeline->recording.index.state, INDEX_MISSING);
}

TEST(an_index_changes_no_answer)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(LONG_WORK);
    check_writes_to_counter(timeline);
    const struct trace_index *index = &timeline->recording.index;
    assert_int_equal(index->state, INDEX_READY);
    assert_true(index->keyframes.count > 0);
    check_calls(timeline);
    check_way_back_to_early_write(timeline);

    struct watch idle = watch_of("quiet", 8, ACCESS_WRITE);
    struct search search = {.watches = &idle, .watch_count = 1};
    DEFER(vec_deinit) hit_vec hits = {0};
    size_t searched = 0;
    for (size_t i = 0; i < index->keyframes.count; i++)
        searched += written_may_hit(index, i, &search);
    assert_true(searched < index->keyframes.count);
    scan_all(timeline, &search, &hits); // the write changes nothing, and is found all the same
    assert_int_equal(vec_last(&hits)->hit.kind, HIT_ACCESS);

    struct position position = {vec_last(&index->keyframes)->sequence + 5, 2};
    SCOPED(timeline_destroy) struct timeline *jumped = open_recording(LONG_WORK);
    SCOPED(timeline_destroy) struct timeline *ran = open_recording(LONG_WORK);
    assert_int_equal(jumped->recording.index.state, INDEX_READY);
    ran->recording.index.keyframes.count = 0;
    assert_ok(timeline_seek(jumped, position));
    assert_ok(timeline_seek(ran, position));
    assert_int_equal(fingerprint(jumped), fingerprint(ran));
}

TEST(writes_by_strings_and_the_kernel_count)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    uint64_t address = address_of("block") + 4100;
    struct watch watch = {address, address + 2, ACCESS_CHANGE};
    DEFER(vec_deinit) hit_vec hits = {0};
    scan_all(timeline, &(struct search){.watches = &watch, .watch_count = 1}, &hits);
    assert_int_equal(hits.count, 2);
    assert_int_equal(hits.items[0].hit.size, 8192);
    assert_int_equal(hits.items[0].hit.value, 0x7878787878787878);
    assert_int_equal(hits.items[1].hit.kind, HIT_WRITTEN);
    assert_int_equal(hits.items[1].hit.source, WRITE_BY_KERNEL);
    assert_int_equal(hits.items[1].hit.old_value, 0x7878787878787878);
}

static bool is_access(const struct hit *hit, void *context)
{
    (void)context;
    return hit->kind == HIT_ACCESS;
}

TEST(every_push_of_a_run_is_a_write)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    const struct trace_history *history = timeline_history(timeline);
    struct position end = {3000, 0};
    struct whole_hit first;
    struct search step = {.stepped_thread = history->threads.items[0].id};
    assert_ok(timeline_find(timeline, &step, history->first, end, false, &first));
    for (uint64_t depth = 8; depth <= 80; depth += 8) {
        struct watch watch = {first.hit.sp - depth, first.hit.sp - depth + 1, ACCESS_WRITE};
        struct search search = {.watches = &watch, .watch_count = 1, .accept = is_access};
        struct whole_hit quick, stepped;
        assert_ok(timeline_find(timeline, &search, history->first, end, false, &quick));
        search.stepped_thread = step.stepped_thread;
        assert_ok(timeline_find(timeline, &search, history->first, end, false, &stepped));
        assert_int_equal(quick.hit.kind, stepped.hit.kind);
        assert_true(depth > 48 || quick.hit.kind == HIT_ACCESS);
        if (quick.hit.kind)
            assert_memory_equal(&quick.hit, &stepped.hit, offsetof(struct hit, call));
    }
}

TEST(a_breakpoint_is_met_equally_often_in_both_directions)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    struct watch watch = watch_of("fibonacci", 1, ACCESS_EXECUTE);
    struct search search = {.watches = &watch, .watch_count = 1};
    struct position limits[] = {POSITION_END, timeline_history(timeline)->first};
    for (size_t direction = 0; direction < COUNT_OF(limits); direction++) {
        struct whole_hit found;
        int count = -1;
        do {
            assert_ok(timeline_move(timeline, &search, limits[direction], &found));
            count++;
        } while (found.hit.kind);
        assert_int_equal(count, 177);
    }
}

TEST(the_last_of_very_many_hits_is_found)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    struct watch watch = watch_of("churn", 8 << 16, ACCESS_WRITE);
    struct search search = {.watches = &watch, .watch_count = 1};
    struct whole_hit last, further;
    assert_ok(timeline_find(timeline, &search, timeline->position, POSITION_END, true, &last));
    assert_int_equal(last.hit.kind, HIT_ACCESS);
    assert_ok(timeline_find(timeline, &search, position_after(last.hit.position), POSITION_END,
                            false, &further));
    assert_int_equal(further.hit.kind, HIT_NONE);
}

TEST(the_history_lists_threads_modules_and_signals)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    const struct trace_history *history = timeline_history(timeline);
    assert_int_equal(history->threads.count, 2);
    assert_true(history->threads.items[1].ended < history->last.sequence);
    assert_string_equal(history->threads.items[1].name, "other");
    assert_int_equal(history->signals.count, 1);
    assert_int_equal(history->signals.items[0].signal.number, SIGUSR1);
    assert_int_equal(history->modules.count, 3);
    assert_non_null(strstr(history->modules.items[2].path, "libc.so"));
    assert_true(history->modules.items[2].loaded > history->first.sequence);
}

TEST(positions_are_read_in_every_form)
{
    SCOPED(timeline_destroy) struct timeline *timeline = open_recording(SHORT_WORK);
    const struct trace_history *history = timeline_history(timeline);
    struct position position, half = position_at_percent(history, 50);
    assert_ok(position_parse(history, "1a0:12F", &position));
    assert_string_equal(position_format(position).text, "1A0:12F");
    assert_ok(position_parse(history, "50,0%", &position));
    assert_int_equal(position.sequence, half.sequence);
    uint64_t ns = history_time_at(history, half.sequence);
    for (size_t skipped = 0; skipped <= strlen("2026-01-01T"); skipped += strlen("2026-01-01T")) {
        assert_ok(position_parse(history, time_format(ns).text + skipped, &position));
        assert_in_range(history_time_at(history, position.sequence), ns - 2000, ns);
    }
    assert_fails_with(position_parse(history, "FFFFFFFFFF:0", &position), "runs from 0:0 to");
    assert_fails_with(position_parse(history, "101%", &position), "outside the trace");
    assert_fails_with(position_parse(history, "1999-01-01 10:00:00", &position), "outside");
    assert_fails_with(position_parse(history, "1A0", &position), "not a position");
}

UNIT_TESTS(timeline, cmocka_unit_test(steps_back_restore_what_steps_forward_changed),
           cmocka_unit_test(every_position_has_one_before_it),
           cmocka_unit_test(searches_find_the_known_counts),
           cmocka_unit_test(an_index_changes_no_answer),
           cmocka_unit_test(writes_by_strings_and_the_kernel_count),
           cmocka_unit_test(every_push_of_a_run_is_a_write),
           cmocka_unit_test(a_breakpoint_is_met_equally_often_in_both_directions),
           cmocka_unit_test(the_last_of_very_many_hits_is_found),
           cmocka_unit_test(the_history_lists_threads_modules_and_signals),
           cmocka_unit_test(positions_are_read_in_every_form));
