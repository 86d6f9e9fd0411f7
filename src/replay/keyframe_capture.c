#include <string.h>
#include <sys/sysinfo.h>
#include <xxhash.h>

#include "base/order.h"
#include "replay/keyframe.h"
#include "target/pagemap.h"
#include "target/proc.h"

enum {
    READ_PAGES = 64,
    LEAST_SLICE_PAGES = 4096,
    MOST_SLICES = 16,
};

struct page_run {
    uint64_t start, end;
    bool starts_as_zeroes; // so a page of zeroes need not be kept
};

// One thread's share of the pages.
struct slice {
    pthread_t thread;
    bool has_thread;
    int memory;
    const struct known_pages *known;
    struct page_reader stored; // its file is NULL if only the changes are wanted
    VEC(struct page_run) runs;

    ZSTD_CCtx *compressor;
    struct buffer blob, bytes;
    VEC(struct page_entry) entries; // their places are within `bytes`
    VEC(struct page_hash) changes;
    u64_vec present;
    bool failed;
};

static void flush_blob(struct slice *slice)
{
    if (slice->blob.size)
        blob_put(slice->compressor, slice->blob.data, slice->blob.size, &slice->bytes);
    buffer_truncate(&slice->blob, 0);
}

static void take_page(struct slice *slice, uint64_t address, uint8_t *page, bool skip_zeroes)
{
    if (skip_zeroes && !page[0] && !memcmp(page, page + 1, GUEST_PAGE - 1))
        return;
    vec_push(&slice->present, address);
    uint64_t hash = XXH3_64bits(page, GUEST_PAGE) | 1;
    const union map_value *known = map_find(&slice->known->hashes, address);
    if (known && known->number == hash)
        return;
    vec_push(&slice->changes, (struct page_hash){address, hash});
    if (!slice->stored.file)
        return;
    const union map_value *base = map_find(&slice->known->bases, address);
    bool is_patch = base && stored_page_patch(&slice->stored, base->number, page);
    uint64_t place = slice->bytes.size * BLOB_PAGES + slice->blob.size / GUEST_PAGE;
    vec_push(&slice->entries, (struct page_entry){address, place, is_patch ? base->number : 0});
    buffer_append(&slice->blob, page, GUEST_PAGE);
    if (slice->blob.size == (size_t)BLOB_PAGES * GUEST_PAGE)
        flush_blob(slice);
}

static void *read_slice(void *context)
{
    struct slice *slice = context;
    SCOPED(free) uint8_t *pages = xmalloc((size_t)READ_PAGES * GUEST_PAGE);
    vec_each (run, &slice->runs) {
        size_t size = run->end - run->start;
        slice->failed |= !fd_pread_all(slice->memory, pages, size, run->start);
        for (size_t at = 0; at < size && !slice->failed; at += GUEST_PAGE)
            take_page(slice, run->start + at, pages + at,
                      slice->stored.file && run->starts_as_zeroes);
    }
    flush_blob(slice);
    return NULL;
}

static void slice_deinit(struct slice *slice)
{
    ZSTD_freeCCtx(slice->compressor);
    page_reader_deinit(&slice->stored);
    buffer_deinit(&slice->blob);
    buffer_deinit(&slice->bytes);
    vec_deinit(&slice->runs);
    vec_deinit(&slice->entries);
    vec_deinit(&slice->changes);
    vec_deinit(&slice->present);
}

// Pages that were never written are zeroes, or as in their file. Gives them all to `all`.
static struct error *list_pages(const struct checkpoint *checkpoint, struct slice *all)
{
    SCOPED(close) int pagemap = proc_open_to_read(checkpoint->pid, "pagemap");
    if (pagemap < 0)
        return error_remedy(error_errno("cannot open the replay's page map"), "mount /proc");
    DEFER(vec_deinit) range_vec own = {0};
    vec_each (mapping, &checkpoint->state.mappings) {
        own.count = 0;
        if (pagemap_find(pagemap, PAGES_OWN, mapping->start, mapping->end, &own) < mapping->end)
            return error_errno("cannot read the replay's page map");
        bool zeroes = !mapping->file && !(mapping->flags & MAP_FLAG_VOLATILE);
        vec_each (range, &own)
            for (uint64_t at = range->start; at < range->end; at = vec_last(&all->runs)->end)
                vec_push(&all->runs,
                         (struct page_run){
                             at, MIN(range->end, at + (uint64_t)READ_PAGES * GUEST_PAGE), zeroes});
    }
    return NULL;
}

void keyframe_put_thread(pid_t puppet, const struct process_state *state, size_t slot,
                         struct buffer *out)
{
    struct puppet_thread thread = {0};
    struct xsave_layout layout;
    struct packed_vectors vectors;
    puppet_read(puppet, state->home + HOME_SPARE + slot * sizeof thread, &thread, sizeof thread);
    xsave_layout_read(&layout);
    vectors_pack(&layout, &thread.vectors, &vectors);
    record_append(out, RECORD_THREAD_START, FIELDS(slot, state->threads.items[slot].id),
                  &thread.cpu, sizeof thread.cpu);
    record_append(out, RECORD_SWITCH, FIELDS(slot), NULL, 0);
    record_append(out, RECORD_VECTORS, NO_FIELDS, &vectors, sizeof vectors);
}

static void put_threads(const struct checkpoint *checkpoint, ZSTD_CCtx *compressor,
                        struct buffer *out)
{
    const struct process_state *state = &checkpoint->state;
    DEFER(buffer_deinit) struct buffer records = {0};
    for (size_t slot = 0; slot < state->threads.count; slot++)
        if (state->threads.items[slot].live || slot == state->running)
            keyframe_put_thread(checkpoint->pid, state, slot, &records);
    record_append(&records, RECORD_SWITCH, FIELDS(state->running), NULL, 0);
    blob_put(compressor, records.data, records.size, out);
}

// Moves a slice's results to the end of those in `all`.
static void join(struct slice *all, struct slice *slice, uint64_t offset)
{
    if (slice->has_thread)
        pthread_join(slice->thread, NULL);
    else
        read_slice(slice);
    vec_each (entry, &slice->entries)
        vec_push(&all->entries,
                 (struct page_entry){entry->address,
                                     entry->place + (offset + all->bytes.size) * BLOB_PAGES,
                                     entry->base});
    vec_each (change, &slice->changes)
        vec_push(&all->changes, *change);
    vec_each (address, &slice->present)
        vec_push(&all->present, *address);
    buffer_append(&all->bytes, slice->bytes.data, slice->bytes.size);
    all->failed |= slice->failed;
    slice_deinit(slice);
}

// One core is left to the replay, which runs on meanwhile.
static void read_in_slices(struct slice *all, uint64_t offset)
{
    struct slice slices[MOST_SLICES];
    size_t worth = all->runs.count * READ_PAGES / LEAST_SLICE_PAGES + 1;
    size_t count = MIN(MIN((size_t)MAX(get_nprocs() - 1, 1), worth), MOST_SLICES);
    for (size_t i = 0; i < count; i++) {
        struct slice *slice = &slices[i];
        *slice = (struct slice){
            .memory = all->memory, .known = all->known, .stored.file = all->stored.file};
        slice->compressor = ZSTD_createCCtx();
        for (size_t j = all->runs.count * i / count; j < all->runs.count * (i + 1) / count; j++)
            vec_push(&slice->runs, all->runs.items[j]);
        if (i)
            slice->has_thread = !pthread_create(&slice->thread, NULL, read_slice, slice);
    }
    for (size_t i = 0; i < count; i++)
        join(all, &slices[i], offset);
}

struct error *keyframe_capture(const struct checkpoint *checkpoint, const struct known_pages *known,
                               const struct mapped_file *index, struct keyframe_draft *out)
{
    uint64_t offset = index ? index->size : 0;
    *out = (struct keyframe_draft){
        .keyframe = {checkpoint->position.sequence, checkpoint->chunk, checkpoint->applied}};
    // Not process_vm_readv: pinning a page would make the checkpoint's copy of it a separate one.
    SCOPED(close) int memory = proc_open_to_read(checkpoint->pid, "mem");
    DEFER(slice_deinit)
    struct slice all = {.memory = memory, .known = known, .stored.file = index};
    TRY(list_pages(checkpoint, &all));
    read_in_slices(&all, offset);
    if (all.failed)
        return error_new("cannot read the replay's memory");
    map_each (page, &known->hashes) {
        if (!vec_search(&all.present, &page->key, compare_u64)) {
            vec_push(&all.entries, (struct page_entry){page->key, 0, 0});
            vec_push(&all.changes, (struct page_hash){page->key, 0});
        }
    }
    vec_each (change, &all.changes)
        vec_push(&out->changes, *change);
    vec_each (entry, &all.entries)
        vec_push(&out->entries, *entry);
    all.compressor = ZSTD_createCCtx();
    out->keyframe.threads = offset + all.bytes.size;
    put_threads(checkpoint, all.compressor, &all.bytes);
    out->keyframe.pages = offset + all.bytes.size;
    blob_put(all.compressor, all.entries.items, all.entries.count * sizeof *all.entries.items,
             &all.bytes);
    out->bytes = all.bytes;
    all.bytes = (struct buffer){0};
    return NULL;
}

void keyframe_accept(const struct keyframe_draft *draft, struct known_pages *known)
{
    vec_each (change, &draft->changes) {
        if (change->hash)
            map_slot(&known->hashes, change->address)->number = change->hash;
        else
            map_remove(&known->hashes, change->address);
    }
    vec_each (entry, &draft->entries) {
        if (!entry->place)
            map_remove(&known->bases, entry->address);
        else if (!entry->base)
            map_slot(&known->bases, entry->address)->number = entry->place;
    }
}

void known_pages_deinit(struct known_pages *known)
{
    map_deinit(&known->hashes);
    map_deinit(&known->bases);
}

void keyframe_draft_deinit(struct keyframe_draft *draft)
{
    buffer_deinit(&draft->bytes);
    vec_deinit(&draft->changes);
    vec_deinit(&draft->entries);
}
