#include "replay/written.h"

#include "base/order.h"
#include "replay/keyframe.h"
#include "target/pagemap.h"
#include "target/proc.h"

enum {
    SORTED_EVERY = 1 << 16
};

void written_sort(range_vec *written)
{
    size_t count = 0;
    vec_sort(written, compare_u64);
    vec_each (range, written) {
        if (count && range->start <= written->items[count - 1].end)
            written->items[count - 1].end = MAX(written->items[count - 1].end, range->end);
        else
            written->items[count++] = *range;
    }
    written->count = count;
}

void written_add_record(range_vec *written, const struct record *record)
{
    const uint64_t *field = record->field;
    if (record->kind < RECORD_MAP || record->kind > RECORD_DISCARD ||
        record->kind == RECORD_PROTECT)
        return;
    if (written->count == written->capacity && written->count >= SORTED_EVERY)
        written_sort(written);
    vec_push(written, (struct range){field[0], field[0] + field[1]});
    if (record->kind == RECORD_REMAP)
        vec_push(written, (struct range){field[2], field[2] + field[3]});
}

// The puppet's own variables have certainly been written, which shows that the kernel tells.
void written_add_pages(range_vec *written, const struct engine *engine)
{
    SCOPED(close) int pagemap = proc_open_to_read(engine->puppet, "pagemap");
    DEFER(vec_deinit) range_vec own = {0};
    uint64_t variables = engine->state.home + HOME_PRIVATE;
    pagemap_find(pagemap, PAGES_UNSHARED, variables, variables + GUEST_PAGE, &own);
    bool tells = own.count;
    vec_each (mapping, &engine->state.mappings) {
        own.count = 0;
        tells &=
            pagemap_find(pagemap, PAGES_OWN, mapping->start, mapping->end, &own) == mapping->end;
        vec_each (range, &own)
            tells &= pagemap_find(pagemap, PAGES_UNSHARED, range->start, range->end, written) ==
                     range->end;
    }
    if (!tells)
        vec_push(written, (struct range){0, UINT64_MAX});
}

static bool is_only_for_writes(const struct search *search)
{
    for (size_t i = 0; i < search->watch_count; i++)
        if (search->watches[i].access & (ACCESS_READ | ACCESS_EXECUTE))
            return false;
    return !search->function_count && !search->stepped_thread && !search->system_calls;
}

bool written_may_hit(const struct trace_index *index, size_t keyframe, const struct search *search)
{
    if (!is_only_for_writes(search))
        return true;
    DEFER(buffer_deinit) struct buffer blob = {0};
    SCOPED(error_free)
    struct error *err =
        blob_read(&index->file, NULL, index->keyframes.items[keyframe].written, &blob);
    const struct range *ranges = (const struct range *)blob.data;
    for (size_t i = 0; i < blob.size / sizeof *ranges && !err; i++)
        for (size_t j = 0; j < search->watch_count; j++)
            if (ranges[i].start < search->watches[j].end &&
                search->watches[j].start < ranges[i].end)
                return true;
    return err != NULL;
}
