// Look-ups in a trace's history.
#include "replay/history.h"

enum {
    TICK_COST_NS = 4,
    SLOWEST_TICK_NS = 50,
};

void trace_history_deinit(struct trace_history *history)
{
    vec_each (chunk, &history->chunks) {
        if (chunk->state)
            process_state_deinit(chunk->state);
        free(chunk->state);
    }
    process_state_deinit(&history->end);
    vec_deinit(&history->threads);
    vec_deinit(&history->turns);
    vec_deinit(&history->modules);
    vec_deinit(&history->signals);
    vec_deinit(&history->images);
    vec_deinit(&history->marks);
    vec_deinit(&history->times);
    vec_deinit(&history->code_changes);
    vec_deinit(&history->chunks);
    string_map_deinit(&history->strings);
}

const struct history_thread *history_thread_at(const struct trace_history *history,
                                               uint64_t sequence)
{
    size_t count = history_count_to(&history->turns, sequence);
    return &history->threads.items[history->turns.items[count ? count - 1 : 0].thread];
}

const struct history_image *history_image_at(const struct trace_history *history, uint64_t sequence)
{
    size_t count = history_count_to(&history->images, sequence);
    const struct history_image *image = &history->images.items[count ? count - 1 : 0];
    return sequence >= image->end && image < vec_last(&history->images) ? image + 1 : image;
}

const struct history_signal *history_signal_at(const struct trace_history *history,
                                               uint64_t sequence)
{
    size_t count = history_count_to(&history->signals, sequence);
    bool found = count && history->signals.items[count - 1].sequence == sequence;
    return found ? &history->signals.items[count - 1] : NULL;
}

static uint64_t share_of(uint64_t amount, uint64_t part, uint64_t whole)
{
    return (uint64_t)((unsigned __int128)amount * part / whole);
}

// The time is logged often while the program computes, and right after it has waited. So a long
// span between two readings was spent waiting, at its end.
uint64_t history_time_at(const struct trace_history *history, uint64_t sequence)
{
    size_t count = history_count_to(&history->times, sequence);
    if (!count)
        return history->times.count ? history->times.items[0].ns : 0;
    const struct history_time *time = &history->times.items[count - 1];
    if (count == history->times.count)
        return time->ns;
    uint64_t ticks = sequence - time->sequence;
    uint64_t even = share_of(time[1].ns - time->ns, ticks, time[1].sequence - time->sequence);
    return time->ns + MIN(even, MIN(ticks, UINT32_MAX) * SLOWEST_TICK_NS);
}

uint64_t history_duration(const struct trace_history *history)
{
    return history_time_at(history, history->last.sequence) -
           history_time_at(history, history->first.sequence);
}

uint64_t history_cost_at(const struct trace_history *history, uint64_t sequence)
{
    sequence = MIN(MAX(sequence, history->first.sequence), history->last.sequence);
    const struct history_chunk *chunk =
        &history->chunks.items[history_count_to(&history->chunks, sequence) - 1];
    uint64_t bytes = chunk->bytes;
    if (chunk < vec_last(&history->chunks))
        bytes += share_of(chunk[1].bytes - bytes, sequence - chunk->sequence,
                          chunk[1].sequence - chunk->sequence);
    return sequence * TICK_COST_NS + bytes;
}

// The last sequence at which `measure` has not passed the value, or the first of all.
static uint64_t invert(const struct trace_history *history,
                       uint64_t (*measure)(const struct trace_history *, uint64_t), uint64_t value)
{
    uint64_t low = history->first.sequence, high = history->last.sequence;
    while (low < high) {
        uint64_t middle = high - (high - low) / 2;
        if (measure(history, middle) <= value)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

uint64_t history_sequence_at_time(const struct trace_history *history, uint64_t ns)
{
    return invert(history, history_time_at, ns);
}

uint64_t history_sequence_at_cost(const struct trace_history *history, uint64_t cost)
{
    return invert(history, history_cost_at, cost);
}

struct error *history_state_at(const struct trace_history *history, size_t chunk, size_t offset,
                               struct process_state *out)
{
    size_t first = chunk;
    while (!history->chunks.items[first].state)
        first--;
    process_state_copy(out, history->chunks.items[first].state);
    DEFER(buffer_deinit) struct buffer data = {0};
    for (size_t i = first; i <= chunk; i++) {
        TRY(trace_read_chunk(history->trace, &history->trace->records.items[i], &data));
        const uint8_t *at = (const uint8_t *)data.data;
        const uint8_t *end = at + (i == chunk ? MIN(offset, data.size) : data.size);
        for (struct record record; at < end && (at = record_get(at, end, &record));)
            process_state_apply(out, &record);
    }
    return NULL;
}
