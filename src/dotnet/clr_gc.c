#include "dotnet/clr_gc.h"

#include "base/order.h"
#include "base/strings.h"
#include "dotnet/clr_types.h"

enum {
    GENERATIONS = 5, // the three, then the large and the pinned objects
    FILL_POINTERS = GENERATIONS + 2,
    HEAP_LIMIT = 1024,
    SEGMENT_LIMIT = 1 << 22,
    SEGMENT_READ_ONLY = 1,
    BACKGROUND_SWEEPING = 1,
    HANDLE_BATCH = 4096,
    ENTRY_LIMIT = 1 << 27, // of handles, sync blocks, or objects to finalize
};

struct heap_data {
    struct dacp_heap heap;
    struct dacp_generation generations[GENERATIONS];
    uint64_t fill[FILL_POINTERS];
};

static bool read_heap_data(struct clr *clr, uint64_t address, struct heap_data *out)
{
    struct dac *dac = clr->dac;
    if (!address)
        return DAC_CALL(dac, clr->sos, SOS_WORKSTATION_HEAP, DAC_OUT(&out->heap)) &&
               DAC_CALL(dac, clr->sos8, SOS8_GENERATIONS, DAC_VALUE(GENERATIONS),
                        DAC_OUT(&out->generations), DAC_UNWANTED) &&
               DAC_CALL(dac, clr->sos8, SOS8_FINALIZATION, DAC_VALUE(FILL_POINTERS),
                        DAC_OUT(&out->fill), DAC_UNWANTED);
    return DAC_CALL(dac, clr->sos, SOS_SERVER_HEAP, DAC_VALUE(address), DAC_OUT(&out->heap)) &&
           DAC_CALL(dac, clr->sos8, SOS8_SERVER_GENERATIONS, DAC_VALUE(address),
                    DAC_VALUE(GENERATIONS), DAC_OUT(&out->generations), DAC_UNWANTED) &&
           DAC_CALL(dac, clr->sos8, SOS8_SERVER_FINALIZATION, DAC_VALUE(address),
                    DAC_VALUE(FILL_POINTERS), DAC_OUT(&out->fill), DAC_UNWANTED);
}

// Without regions, the young generations share the end of one of generation 2's segments.
static void split_ephemeral(struct clr_gc *gc, const struct heap_data *data)
{
    for (int generation = GENERATION_1; generation >= GENERATION_0; generation--) {
        struct clr_segment *older = vec_last(&gc->segments), part = *older;
        uint64_t start = data->generations[generation].start;
        older->end = part.start = part.committed = MIN(MAX(start, older->start), older->end);
        part.generation = generation;
        vec_push(&gc->segments, part);
    }
}

static bool read_segments(struct clr *clr, const struct heap_data *data, enum generation generation,
                          struct clr_gc *gc)
{
    bool has_regions = data->generations[0].first_segment != data->generations[1].first_segment;
    if (!has_regions && generation < GENERATION_2)
        return true;
    DEFER(map_deinit) struct map seen = {0};
    struct dacp_segment raw;
    for (uint64_t next = data->generations[generation].first_segment; next; next = raw.next) {
        if (map_slot(&seen, next)->number++ || gc->segments.count > SEGMENT_LIMIT ||
            !DAC_CALL(clr->dac, clr->sos, SOS_SEGMENT, DAC_VALUE(next), DAC_OUT(&raw)))
            return false;
        bool is_ephemeral = next == data->heap.ephemeral_segment;
        struct clr_segment segment = {
            .address = next,
            .start = raw.start,
            .end = is_ephemeral ? data->heap.allocated : raw.allocated,
            .committed = raw.committed,
            .generation = raw.flags & SEGMENT_READ_ONLY ? GENERATION_FROZEN : generation,
            .heap = (uint32_t)gc->heaps.count,
        };
        if (segment.end < segment.start || segment.end > INT64_MAX || segment.start % CLR_WORD)
            return false;
        vec_push(&gc->segments, segment);
        if (is_ephemeral && !has_regions)
            split_ephemeral(gc, data);
    }
    return true;
}

// The collector keeps room for one more object after the limit.
static void add_unused(struct clr_gc *gc, uint64_t next, uint64_t limit)
{
    if (next && next <= limit && limit <= INT64_MAX)
        vec_push(&gc->unused, {next, limit + CLR_SMALLEST_OBJECT});
}

static bool read_heap(struct clr *clr, uint64_t address, struct clr_gc *gc)
{
    struct heap_data data;
    if (!read_heap_data(clr, address, &data))
        return false;
    for (int generation = 0; generation < GENERATIONS; generation++)
        if (!read_segments(clr, &data, generation, gc))
            return false;
    add_unused(gc, data.generations[0].allocation_next, data.generations[0].allocation_limit);
    gc->is_sweeping |= data.heap.background[1] == BACKGROUND_SWEEPING;
    // Each pointer ends a list: the generations from the last to the first, then two of the dead.
    struct clr_heap heap = {address,
                            .ready = {data.fill[GENERATIONS - 1], data.fill[FILL_POINTERS - 1]}};
    for (int i = 0; i < CLR_FINALIZABLE_LISTS; i++)
        heap.finalizable[i] = (struct range){data.fill[3 - i], data.fill[4 - i]};
    heap.finalizable[GENERATION_2].start = data.fill[0];
    vec_push(&gc->heaps, heap);
    return true;
}

static int compare_segments(const void *left, const void *right)
{
    const struct clr_segment *a = left, *b = right;
    return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(a->end, b->end);
}

static bool read_heaps(struct clr *clr, struct clr_gc *gc)
{
    struct dacp_gc state;
    uint64_t heaps[HEAP_LIMIT] = {0};
    if (!DAC_CALL(clr->dac, clr->sos, SOS_GC, DAC_OUT(&state)) || !state.heap_count ||
        state.heap_count > HEAP_LIMIT)
        return false;
    gc->is_server = state.is_server;
    if (state.is_server && !DAC_CALL(clr->dac, clr->sos, SOS_SERVER_HEAPS,
                                     DAC_VALUE(state.heap_count), DAC_OUT(&heaps), DAC_UNWANTED))
        return false;
    for (uint32_t i = 0; i < state.heap_count; i++)
        if (!read_heap(clr, heaps[i], gc))
            return false;
    vec_sort(&gc->segments, compare_segments);
    for (size_t i = 1; i < gc->segments.count; i++)
        if (gc->segments.items[i].start < gc->segments.items[i - 1].end)
            return false;
    return gc->segments.count > 0;
}

struct error *clr_read_gc(struct clr *clr, struct clr_gc *out)
{
    if (!read_heaps(clr, out))
        return clr_unanswered(clr, "the layout of the heap");
    TRY(clr_read_threads(clr, &out->threads));
    vec_each (thread, &out->threads)
        add_unused(out, thread->data.allocation_next, thread->data.allocation_limit);
    uint64_t next, limit; // shared by all threads on a machine with one processor
    DAC_CALL(clr->dac, clr->sos12, SOS12_ALLOCATION_CONTEXT, DAC_OUT(&next), DAC_OUT(&limit));
    add_unused(out, next, limit);
    vec_sort(&out->unused, compare_u64);
    return NULL;
}

void clr_gc_deinit(struct clr_gc *gc)
{
    vec_deinit(&gc->heaps);
    vec_deinit(&gc->segments);
    vec_deinit(&gc->unused);
    vec_deinit(&gc->threads);
}

uint64_t clr_segment_committed(const struct clr_segment *segment)
{
    return segment->committed > segment->start
               ? segment->committed - ALIGN_DOWN(segment->start, 4096)
               : 0;
}

struct error *clr_read_list(struct clr *clr, struct range list, u64_vec *out)
{
    uint64_t count = (list.end - list.start) / CLR_WORD;
    if (count > ENTRY_LIMIT)
        return clr_unanswered(clr, "the finalization queue");
    vec_reserve(out, count + 1);
    if (clr_read_some(clr, list.start, out->items + out->count, count * CLR_WORD) !=
        count * CLR_WORD)
        return clr_unanswered(clr, "the finalization queue");
    out->count += count;
    return NULL;
}

static bool enumerate_handles(struct clr *clr, clr_handle_vec *out)
{
    SCOPED(free) struct dacp_handle *batch = xcalloc(HANDLE_BATCH, sizeof *batch);
    uint64_t list;
    bool whole = DAC_CALL(clr->dac, clr->sos, SOS_HANDLES, DAC_OBJECT(&list));
    for (uint32_t got = HANDLE_BATCH; whole && got == HANDLE_BATCH;) {
        whole = DAC_CALL(clr->dac, list, ENUM_NEXT, DAC_VALUE(HANDLE_BATCH),
                         DAC_OUT_BYTES(batch, HANDLE_BATCH * sizeof *batch), DAC_OUT(&got)) &&
                out->count < ENTRY_LIMIT;
        for (const struct dacp_handle *raw = batch; raw < batch + MIN(got, HANDLE_BATCH); raw++) {
            struct clr_handle handle = {
                .address = raw->address,
                .object = clr_word(clr, raw->address),
                .dependent = raw->kind == HANDLE_DEPENDENT ? raw->secondary : 0,
                .kind = raw->kind < HANDLE_KINDS ? raw->kind : HANDLE_VARIABLE,
                .is_strong = raw->is_strong && raw->kind != HANDLE_DEPENDENT,
            };
            if (handle.object)
                vec_push(out, handle);
        }
    }
    dac_release(clr->dac, list);
    return whole;
}

static void disguise(struct clr *clr, uint64_t address, uint32_t value)
{
    clr->disguise.address = address;
    clr->disguise.value = value;
    clr_forget_memory(clr);
}

static bool is_heap(struct clr *clr, uint64_t address)
{
    uint64_t fill[FILL_POINTERS];
    bool is_sound =
        address && DAC_CALL(clr->dac, clr->sos8, SOS8_SERVER_FINALIZATION, DAC_VALUE(address),
                            DAC_VALUE(FILL_POINTERS), DAC_OUT(&fill), DAC_UNWANTED);
    for (size_t i = 1; is_sound && i < FILL_POINTERS; i++)
        is_sound = fill[i - 1] && fill[i - 1] <= fill[i];
    return is_sound;
}

// For dumps without thread names. Retired heaps stay in the list, after those in use, and there
// are fewer of them than threads.
static uint32_t count_listed_heaps(struct clr *clr, uint64_t variable, uint32_t known)
{
    uint64_t heaps[HEAP_LIMIT];
    uint32_t most = (uint32_t)MIN(clr->view->threads.count, (size_t)HEAP_LIMIT);
    disguise(clr, variable, most);
    DAC_CALL(clr->dac, clr->sos, SOS_SERVER_HEAPS, DAC_VALUE(most), DAC_OUT(&heaps), DAC_UNWANTED);
    while (known < most && is_heap(clr, heaps[known]))
        known++;
    return known;
}

// Each of the server collector's heaps has a handle table, which stays in use when the collector
// retires the heap. The DAC reads only as many tables as there are heaps now, so it is shown the
// number that there can be: one for each of the collector's threads.
static void show_all_heaps(struct clr *clr, const struct clr_gc *gc)
{
    uint32_t most = 0;
    vec_each (thread, &clr->view->threads)
        most += string_equal(thread->name, ".NET Server GC");
    if (!gc->is_server || most == gc->heaps.count)
        return;
    struct dacp_gc state;
    disguise(clr, 0, 0);
    DAC_CALL(clr->dac, clr->sos, SOS_GC, DAC_OUT(&state));
    uint64_t variable = dac_last_word(clr->dac);
    if (most < gc->heaps.count)
        most = count_listed_heaps(clr, variable, (uint32_t)gc->heaps.count);
    disguise(clr, variable, most);
    if (!DAC_CALL(clr->dac, clr->sos, SOS_GC, DAC_OUT(&state)) || state.heap_count != most)
        disguise(clr, 0, 0);
}

struct error *clr_read_handles(struct clr *clr, const struct clr_gc *gc, clr_handle_vec *out)
{
    show_all_heaps(clr, gc);
    bool whole = enumerate_handles(clr, out);
    if (clr->disguise.address)
        disguise(clr, 0, 0);
    return whole ? NULL : clr_unanswered(clr, "the handle table");
}

struct error *clr_read_monitors(struct clr *clr, struct clr_monitors *out)
{
    for (uint32_t index = 1; index == 1 || index <= out->total; index++) {
        struct clr_monitor monitor = {.index = index};
        if (!DAC_CALL(clr->dac, clr->sos, SOS_SYNC_BLOCK, DAC_VALUE(index), DAC_OUT(&monitor.data)))
            return clr_unanswered(clr, "the sync blocks");
        if (index == 1)
            out->total = MIN(monitor.data.total, ENTRY_LIMIT);
        if (!monitor.data.is_free && index <= out->total)
            vec_push(&out->used, monitor);
    }
    return NULL;
}

void clr_monitors_deinit(struct clr_monitors *monitors)
{
    vec_deinit(&monitors->used);
}
