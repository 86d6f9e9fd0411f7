#include "replay/trim.h"

#include <elf.h>
#include <string.h>
#include <unistd.h>

#include "replay/keyframe.h"
#include "replay/page_use.h"
#include "target/pagemap.h"
#include "target/proc.h"

enum {
    // What a stack trace needs is kept too, within a share of the limit.
    STACK_KEPT = 256 * 1024,
    RED_ZONE = 128,
    SMALL_MAPPING = 256 * 1024,
    SAMPLED_PAGES = 256,
};

struct trimmer {
    const struct trace *trace;
    struct trace_output *out;
    struct page_use use;
    VEC(bool) whole_files; // by id
    uint64_t whole_size;   // of those, as stored

    // At the cut that is being tried.
    struct engine *engine;
    size_t cut;
    range_vec own;     // the pages that are neither zeroes nor as in their file
    struct map extras; // pages that are kept although the window does not touch them
    uint64_t extras_left;
};

static void trimmer_deinit(struct trimmer *trimmer)
{
    engine_destroy(trimmer->engine);
    page_use_deinit(&trimmer->use);
    vec_deinit(&trimmer->whole_files);
    vec_deinit(&trimmer->own);
    map_deinit(&trimmer->extras);
}

static uint64_t block_count(const struct trace *trace, uint64_t file)
{
    return (trace->files.items[file].size + FILE_BLOCK_SIZE - 1) / FILE_BLOCK_SIZE;
}

// Programs and libraries stay whole, for their symbols, as far as they fit in half of the limit.
static struct error *choose_whole_files(struct trimmer *trimmer)
{
    const struct trace *trace = trimmer->trace;
    DEFER(buffer_deinit) struct buffer start = {0};
    for (uint64_t file = 0; file < trace->files.count; file++) {
        bool *whole = vec_push(&trimmer->whole_files, false);
        const struct chunk *block = trace_file_block(trace, file, 0);
        if (!block)
            continue;
        TRY(trace_read_chunk(trace, block, &start));
        if (strncmp(buffer_text(&start), ELFMAG, SELFMAG) != 0)
            continue;
        map_slot(&trimmer->use.file_pages, page_use_file_key(file, 0))->number = UINT64_MAX;
        uint64_t size = trimmer->whole_size;
        for (uint64_t i = 0; i < block_count(trace, file); i++)
            size += (block = trace_file_block(trace, file, i)) ? block->stored_size : 0;
        if ((*whole = size <= trimmer->out->limit / 2))
            trimmer->whole_size = size;
    }
    return NULL;
}

static bool keeps_file_page(const struct trimmer *trimmer, uint64_t file, uint64_t offset)
{
    return trimmer->whole_files.items[file] ||
           page_use_needs(&trimmer->use.file_pages, page_use_file_key(file, offset), trimmer->cut);
}

static bool keeps_page(const struct trimmer *trimmer, uint64_t address)
{
    return page_use_needs(&trimmer->use.pages, address, trimmer->cut) ||
           map_find(&trimmer->extras, address);
}

static struct error *put_block(struct trimmer *trimmer, uint64_t file, uint64_t number)
{
    const struct chunk *block = trace_file_block(trimmer->trace, file, number);
    if (block && trimmer->whole_files.items[file])
        trace_output_copy(trimmer->out, trimmer->trace->file.data, block);
    if (!block || trimmer->whole_files.items[file])
        return NULL;
    DEFER(buffer_deinit) struct buffer data = {0};
    DEFER(buffer_deinit) struct buffer kept = {0};
    for (size_t at = 0; at < block->size; at += GUEST_PAGE) {
        if (!keeps_file_page(trimmer, file, number * FILE_BLOCK_SIZE + at))
            continue;
        if (!data.size) {
            TRY(trace_read_chunk(trimmer->trace, block, &data));
            memset(buffer_extend(&kept, data.size), 0, data.size);
        }
        memcpy(kept.data + at, data.data + at, MIN(data.size - at, GUEST_PAGE));
    }
    if (kept.size)
        trace_output_chunk(trimmer->out, CHUNK_FILE_PART, block->key, kept.data, kept.size,
                           LEVEL_USUAL);
    return NULL;
}

static struct error *put_facts_and_files(struct trimmer *trimmer)
{
    const struct trace *trace = trimmer->trace;
    struct cursor c = trace_chunks(&trace->file);
    for (struct chunk chunk;;) { // all of them come before the records
        TRY(chunk_next(&c, &chunk));
        if (!chunk.type || chunk.type == CHUNK_IMAGE)
            return NULL;
        if (chunk.type == CHUNK_FILE_BLOCK)
            TRY(put_block(trimmer, chunk.key >> FILE_BLOCK_BITS, (uint32_t)chunk.key));
        else
            trace_output_copy(trimmer->out, trace->file.data, &chunk);
    }
}

static void add_extras(struct trimmer *trimmer, uint64_t start, uint64_t end)
{
    for (uint64_t page = page_down(start); page < end && trimmer->extras_left; page += GUEST_PAGE) {
        trimmer->extras_left -= !keeps_page(trimmer, page);
        map_slot(&trimmer->extras, page);
    }
}

static void add_extras_above(struct trimmer *trimmer, uint64_t address, uint64_t most)
{
    const struct traced_mapping *mapping = process_state_mapping(&trimmer->engine->state, address);
    if (mapping)
        add_extras(trimmer, address, MIN(mapping->end, address + most));
}

static void choose_extras(struct trimmer *trimmer)
{
    struct engine *engine = trimmer->engine;
    const struct process_state *state = &engine->state;
    map_deinit(&trimmer->extras);
    trimmer->extras_left = trimmer->out->limit / 4 / GUEST_PAGE;
    vec_each (thread, &state->threads) {
        struct cpu_state cpu;
        uint64_t slot = thread - state->threads.items;
        if (!thread->live ||
            !engine_read(engine, state->home + HOME_SPARE + slot * sizeof(struct puppet_thread),
                         &cpu, sizeof cpu))
            continue;
        add_extras_above(trimmer, cpu.gpr[RSP] - RED_ZONE, STACK_KEPT);
        add_extras_above(trimmer, cpu.fs_base, GUEST_PAGE);
    }
    vec_each (range, &trimmer->own) {
        const struct traced_mapping *mapping = process_state_mapping(state, range->start);
        if (mapping->end - mapping->start <= SMALL_MAPPING)
            add_extras(trimmer, range->start, MIN(range->end, mapping->end));
    }
}

static struct error *find_own_pages(struct trimmer *trimmer)
{
    SCOPED(close) int pagemap = proc_open_to_read(trimmer->engine->puppet, "pagemap");
    DEFER(vec_deinit) range_vec found = {0};
    trimmer->own.count = 0;
    vec_each (mapping, &trimmer->engine->state.mappings) {
        found.count = 0;
        if (pagemap_find(pagemap, PAGES_OWN, mapping->start, mapping->end, &found) < mapping->end)
            return error_errno("cannot read the replay's page map");
        vec_each (range, &found) // none spans two mappings
            vec_push(&trimmer->own, *range);
    }
    return NULL;
}

// Saves trying to write what cannot fit.
static bool may_fit(struct trimmer *trimmer)
{
    DEFER(vec_deinit) u64_vec kept = {0};
    vec_each (range, &trimmer->own)
        for (uint64_t page = range->start; page < range->end; page += GUEST_PAGE)
            if (keeps_page(trimmer, page))
                vec_push(&kept, page);
    DEFER(buffer_deinit) struct buffer sample = {0};
    DEFER(buffer_deinit) struct buffer packed = {0};
    size_t stride = kept.count / SAMPLED_PAGES + 1;
    for (size_t i = 0; i < kept.count; i += stride)
        engine_read(trimmer->engine, kept.items[i], buffer_extend(&sample, GUEST_PAGE), GUEST_PAGE);
    chunk_encode(trimmer->out->encoder, CHUNK_EVENTS, 0, sample.data, sample.size, LEVEL_USUAL,
                 &packed);
    uint64_t size = packed.size * stride + trimmer->use.cuts.items[trimmer->cut].bytes_after;
    return trimmer->whole_size + size / 8 * 7 <= trimmer->out->limit;
}

static void put_unavailable(struct trimmer *trimmer, const range_vec *ranges)
{
    vec_each (range, ranges)
        trace_output_record(trimmer->out, RECORD_UNAVAILABLE,
                            FIELDS(range->start, range->end - range->start), NULL, 0);
}

static void list_missing_file_pages(const struct trimmer *trimmer,
                                    const struct traced_mapping *mapping, uint64_t start,
                                    uint64_t end, range_vec *missing)
{
    if (!mapping->file || mapping->file >= trimmer->whole_files.count ||
        mapping->flags & MAP_FLAG_VOLATILE || trimmer->whole_files.items[mapping->file])
        return;
    uint64_t size = trimmer->trace->files.items[mapping->file].size;
    for (uint64_t offset;
         start < end && (offset = mapping->offset + (start - mapping->start)) < size;
         start += GUEST_PAGE)
        if (!keeps_file_page(trimmer, mapping->file, offset))
            ranges_add(missing, start, start + GUEST_PAGE);
}

static void put_own_pages(struct trimmer *trimmer, const struct range *range, range_vec *missing)
{
    DEFER(buffer_deinit) struct buffer bytes = {0};
    for (uint64_t at = range->start, end; at < range->end && !trimmer->out->full; at = end) {
        bool kept = keeps_page(trimmer, at);
        for (end = at + GUEST_PAGE;
             end < MIN(range->end, at + RECORD_MAX_DATA) && keeps_page(trimmer, end) == kept;)
            end += GUEST_PAGE;
        buffer_truncate(&bytes, 0);
        if (kept &&
            engine_read(trimmer->engine, at, buffer_extend(&bytes, end - at), end - at) == end - at)
            trace_output_record(trimmer->out, RECORD_WRITE, FIELDS(at, WRITE_OF_IMAGE), bytes.data,
                                bytes.size);
        else
            ranges_add(missing, at, end);
    }
}

static void put_memory(struct trimmer *trimmer)
{
    DEFER(vec_deinit) range_vec missing = {0};
    size_t next = 0;
    vec_each (mapping, &trimmer->engine->state.mappings) {
        const char *label = mapping->path && !mapping->file ? mapping->path : "";
        trace_output_record(trimmer->out, RECORD_MAP,
                            FIELDS(mapping->start, mapping->end - mapping->start, mapping->flags,
                                   mapping->file, mapping->offset),
                            label, strlen(label));
        uint64_t at = mapping->start;
        for (; next < trimmer->own.count && trimmer->own.items[next].start < mapping->end; next++) {
            const struct range *range = &trimmer->own.items[next];
            list_missing_file_pages(trimmer, mapping, at, range->start, &missing);
            put_own_pages(trimmer, range, &missing);
            at = range->end;
        }
        list_missing_file_pages(trimmer, mapping, at, mapping->end, &missing);
    }
    put_unavailable(trimmer, &missing);
}

static void put_image(struct trimmer *trimmer)
{
    struct trace_output *out = trimmer->out;
    const struct process_state *state = &trimmer->engine->state;
    trace_output_record(out, RECORD_IMAGE, FIELDS(state->clock, state->home, state->pid),
                        state->auxv, state->auxv_size);
    vec_each (function, &state->vdso)
        trace_output_record(out, RECORD_VDSO, FIELDS(function->address, function->number), NULL, 0);
    put_memory(trimmer);
    DEFER(buffer_deinit) struct buffer records = {0};
    vec_each (thread, &state->threads) {
        if (!thread->live)
            continue;
        buffer_truncate(&records, 0);
        keyframe_put_thread(trimmer->engine->puppet, state, thread - state->threads.items,
                            &records);
        record_append(&records, RECORD_NAME, NO_FIELDS, thread->name, strlen(thread->name));
        trace_output_records(out, records.data, records.size);
    }
    trace_output_record(out, RECORD_SWITCH, FIELDS(state->running), NULL, 0);
    trace_output_record(out, RECORD_TIME, FIELDS(state->time_ns), NULL, 0);
    trace_output_flush(out);
}

static struct error *put_events(struct trimmer *trimmer)
{
    const struct trace *trace = trimmer->trace;
    struct trace_output *out = trimmer->out;
    DEFER(buffer_deinit) struct buffer data = {0};
    DEFER(vec_deinit) range_vec missing = {0};
    size_t skipped = trimmer->engine->applied;
    for (size_t i = trimmer->engine->chunk; i < trace->records.count && !out->full;
         i++, skipped = 0) {
        TRY(trace_read_chunk(trace, &trace->records.items[i], &data));
        const uint8_t *end = (const uint8_t *)data.data + data.size;
        struct record record;
        for (const uint8_t *at = (const uint8_t *)data.data + skipped, *next; at < end; at = next) {
            if (!(next = record_get(at, end, &record)))
                return malformed_records(&trace->records.items[i]);
            trace_output_records(out, at, next - at);
            if (record.kind != RECORD_MAP)
                continue;
            const uint64_t *field = record.field;
            struct traced_mapping mapping = {
                field[0], field[0] + field[1], (unsigned)field[2], field[3], field[4], NULL};
            missing.count = 0;
            list_missing_file_pages(trimmer, &mapping, mapping.start, mapping.end, &missing);
            put_unavailable(trimmer, &missing);
        }
    }
    trace_output_flush(out);
    return NULL;
}

static struct error *try_cut(struct trimmer *trimmer, const char *name)
{
    enum stop_reason reason;
    TRY(engine_run(trimmer->engine,
                   (struct position){trimmer->use.cuts.items[trimmer->cut].clock, 0}, &reason));
    TRY(find_own_pages(trimmer));
    choose_extras(trimmer);
    if (!may_fit(trimmer))
        return NULL;
    TRY(trace_output_restart(trimmer->out, name));
    TRY(put_facts_and_files(trimmer));
    put_image(trimmer);
    return put_events(trimmer);
}

struct error *trace_trim(const struct trace *trace, const char *name, struct trace_output *out)
{
    DEFER(file_store_deinit) struct file_store files = {0};
    DEFER(trimmer_deinit) struct trimmer trimmer = {.trace = trace, .out = out};
    TRY(file_store_init(&files, trace));
    TRY(page_use_find(trace, &files, &trimmer.use));
    TRY(choose_whole_files(&trimmer));
    TRY(engine_create(trace, &files, &(struct engine_options){0}, &trimmer.engine));
    TRY(engine_start_image(trimmer.engine, trimmer.use.image));
    TRY(trace_output_restart(out, name));
    for (out->full = true; out->full && trimmer.cut < trimmer.use.cuts.count; trimmer.cut++)
        TRY(try_cut(&trimmer, name));
    if (out->full)
        return error_remedy(error_new("not even its last moment fits in the limit"),
                            "record with a larger --max-file");
    return NULL;
}
