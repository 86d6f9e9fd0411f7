#include "replay/missing.h"

#include <string.h>

// The index of the first range that ends after the address.
static size_t first_reaching(const struct process_state *state, uint64_t address)
{
    size_t first = 0;
    for (size_t count = state->missing.count; count;) {
        size_t half = count / 2;
        bool is_before = state->missing.items[first + half].end <= address;
        first += is_before ? half + 1 : 0;
        count = is_before ? count - half - 1 : half;
    }
    return first;
}

static void set(struct process_state *state, uint64_t start, uint64_t end, bool is_missing)
{
    if (start >= end)
        return;
    vec_reserve(&state->missing, 2);
    struct missing_range *ranges = state->missing.items, pieces[3];
    size_t first = first_reaching(state, start), last = first, count = 0;
    while (last < state->missing.count && ranges[last].start < end)
        last++;
    if (first < last && ranges[first].start < start)
        pieces[count++] = (struct missing_range){ranges[first].start, start};
    if (is_missing)
        pieces[count++] = (struct missing_range){start, end};
    if (first < last && ranges[last - 1].end > end)
        pieces[count++] = (struct missing_range){end, ranges[last - 1].end};
    if (first + count != last)
        memmove(ranges + first + count, ranges + last,
                (state->missing.count - last) * sizeof *ranges);
    memcpy(ranges + first, pieces, count * sizeof *ranges);
    state->missing.count += count - (last - first);
}

static void move(struct process_state *state, uint64_t from, uint64_t old_size, uint64_t to,
                 uint64_t size)
{
    DEFER(vec_deinit) VEC(struct missing_range) moved = {0};
    uint64_t end = from + MIN(old_size, size);
    for (size_t i = first_reaching(state, from); i < state->missing.count; i++) {
        const struct missing_range *range = &state->missing.items[i];
        if (range->start >= end)
            break;
        vec_push(&moved, (struct missing_range){MAX(range->start, from), MIN(range->end, end)});
    }
    set(state, from, from + old_size, false);
    set(state, to, to + size, false);
    vec_each (range, &moved)
        set(state, range->start - from + to, range->end - from + to, true);
}

void missing_apply(struct process_state *state, const struct record *record)
{
    const uint64_t *field = record->field;
    if (record->kind == RECORD_UNAVAILABLE)
        set(state, field[0], field[0] + field[1], true);
    if (!state->missing.count)
        return;
    const struct traced_mapping *mapping;
    switch (record->kind) {
    case RECORD_IMAGE:
        state->missing.count = 0;
        break;
    case RECORD_REMAP:
        move(state, field[0], field[1], field[2], field[3]);
        break;
    case RECORD_DISCARD: // a file's page may be missing too
        if ((mapping = process_state_mapping(state, field[0])) && !mapping->file)
            set(state, field[0], MIN(field[0] + field[1], mapping->end), false);
        break;
    case RECORD_MAP:
    case RECORD_UNMAP:
        set(state, field[0], field[0] + field[1], false);
        break;
    default:
        break;
    }
}

uint64_t missing_known_part(const struct process_state *state, uint64_t address, uint64_t size)
{
    size_t next = first_reaching(state, address);
    if (next == state->missing.count)
        return size;
    uint64_t start = state->missing.items[next].start;
    return start <= address ? 0 : MIN(size, start - address);
}
