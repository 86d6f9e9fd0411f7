#include "replay/page_use.h"

#include <unistd.h>

#include "target/proc.h"

enum {
    MOST_OPENINGS = 24000, // each may cost two of the kernel's 65,530 mappings
    COARSENING = 4,
};

struct move {
    uint64_t from, to, size;
    size_t cuts_before;
};

struct finder {
    struct page_use *use;
    struct engine *engine;
    int memory;
    size_t cuts_passed;
    uint64_t granule, openings;
    VEC(struct move) moves;

    // While planning.
    u64_vec stops_before; // by cut
    uint64_t stops, first_stop, bytes;
};

static void finder_deinit(struct finder *finder)
{
    close_scoped(&finder->memory);
    vec_deinit(&finder->moves);
    vec_deinit(&finder->stops_before);
}

void page_use_deinit(struct page_use *use)
{
    vec_deinit(&use->cuts);
    map_deinit(&use->pages);
    map_deinit(&use->file_pages);
}

static void count_stops(const struct process_state *state, const struct record *record,
                        void *context)
{
    (void)state;
    struct finder *finder = context;
    finder->stops += record_is_stop(record->kind);
    if (record->kind == RECORD_IMAGE)
        finder->first_stop = finder->stops;
}

static void place_cuts(const struct process_state *state, const struct record *record,
                       void *context)
{
    struct finder *finder = context;
    struct page_use *use = finder->use;
    const uint64_t *field = record->field;
    size_t placed = use->cuts.count;
    finder->stops += record_is_stop(record->kind);
    if (record->kind == RECORD_REMAP && placed && field[0] != field[2])
        vec_push(&finder->moves,
                 (struct move){field[0], field[2], MIN(field[1], field[3]), placed});
    if (!record_is_stop(record->kind) || placed == finder->stops_before.count ||
        finder->stops != finder->stops_before.items[placed] + 1)
        return;
    vec_push(&use->cuts, (struct cut){state->clock - field[STOP_TICKS] - 1, 0});
}

static struct error *scan(const struct trace *trace, struct finder *finder,
                          void (*visit)(const struct process_state *, const struct record *,
                                        void *))
{
    DEFER(string_map_deinit) struct string_map strings = {0};
    DEFER(process_state_deinit) struct process_state state = {.trace = trace, .strings = &strings};
    finder->stops = 0;
    return process_state_scan(&state, visit, finder);
}

// Each cut leaves a fifth fewer stops than the one before.
static struct error *plan(const struct trace *trace, struct finder *finder)
{
    TRY(scan(trace, finder, count_stops));
    for (uint64_t left = finder->stops - finder->first_stop; left; left = left * 4 / 5)
        vec_push(&finder->stops_before, finder->stops - left);
    vec_each (chunk, &trace->records)
        if (chunk->type == CHUNK_IMAGE)
            finder->use->image = chunk - trace->records.items;
    return scan(trace, finder, place_cuts);
}

static void raise_to(struct map *pages, uint64_t key, uint64_t cuts)
{
    union map_value *until = map_slot(pages, key);
    until->number = MAX(until->number, cuts);
}

static void note(struct finder *finder, uint64_t start, uint64_t end, size_t cuts)
{
    for (uint64_t page = page_down(start); page < end; page += GUEST_PAGE) {
        const struct traced_mapping *mapping = process_state_mapping(&finder->engine->state, page);
        raise_to(&finder->use->pages, page, cuts);
        if (mapping && mapping->file)
            raise_to(&finder->use->file_pages,
                     page_use_file_key(mapping->file, mapping->offset + (page - mapping->start)),
                     cuts);
    }
}

static void protect(struct finder *finder, uint64_t start, uint64_t end, bool open)
{
    struct replay_control *shared = finder->engine->shared;
    uint32_t count = MIN(shared->protection_count, MAX_PROTECTIONS);
    struct protection *last = count ? &shared->protections[count - 1] : NULL;
    if (last && last->end == start && last->open == open) {
        last->end = end;
    } else if (count < MAX_PROTECTIONS) {
        shared->protections[count] = (struct protection){start, end, open};
        shared->protection_count = count + 1;
    } else { // it stays open, so all of it may be used
        note(finder, start, end, finder->use->cuts.count);
    }
}

static void close_all(struct finder *finder, uint64_t granule)
{
    vec_each (mapping, &finder->engine->state.mappings)
        protect(finder, mapping->start, mapping->end, false);
    finder->openings = 0;
    finder->granule = granule;
}

static bool touched(void *context, uint64_t address)
{
    struct finder *finder = context;
    const struct traced_mapping *mapping = process_state_mapping(&finder->engine->state, address);
    if (!mapping)
        return false;
    if (++finder->openings > MOST_OPENINGS)
        close_all(finder, finder->granule * COARSENING);
    uint64_t first = ALIGN_DOWN(address, finder->granule);
    uint64_t start = MAX(first, mapping->start), end = MIN(first + finder->granule, mapping->end);
    note(finder, start, end, finder->cuts_passed);
    protect(finder, start, end, true);
    return true;
}

// A translation may be used at any later time without its code being read again.
static size_t read_code(struct guest *guest, uint64_t address, void *out, size_t size)
{
    struct finder *finder = CONTAINER_OF(guest, struct engine, guest)->options.context;
    ssize_t got = pread(finder->memory, out, size, (off_t)address);
    if (got > 0)
        note(finder, address, address + got, finder->use->cuts.count);
    return MAX(got, 0);
}

// A page that is used after it has moved is needed where it was before.
static void follow_moves_back(struct finder *finder)
{
    struct map *pages = &finder->use->pages;
    for (size_t i = finder->moves.count; i--;) {
        const struct move *move = &finder->moves.items[i];
        for (uint64_t at = 0; at < move->size; at += GUEST_PAGE)
            if (page_use_needs(pages, move->to + at, move->cuts_before - 1))
                raise_to(pages, move->from + at, move->cuts_before);
    }
}

static uint64_t bytes_ahead(const struct engine *engine)
{
    const struct trace *trace = engine->trace;
    uint64_t bytes = 0;
    for (size_t i = engine->chunk + 1; i < trace->records.count; i++)
        bytes += trace->records.items[i].stored_size;
    return bytes;
}

struct error *page_use_find(const struct trace *trace, struct file_store *files,
                            struct page_use *out)
{
    DEFER(finder_deinit) struct finder finder = {.use = out, .memory = -1};
    TRY(plan(trace, &finder));
    SCOPED(engine_destroy) struct engine *engine = NULL;
    TRY(engine_create(trace, files,
                      &(struct engine_options){.touched = touched, .context = &finder}, &engine));
    TRY(engine_start_image(engine, out->image));
    if ((finder.memory = proc_open_to_read(engine->puppet, "mem")) < 0)
        return error_errno("cannot read the replay's memory");
    finder.engine = engine;
    engine->guest.read = read_code;
    engine->shared->reports_touches = true;
    for (size_t i = 0; i < out->cuts.count; i++) {
        enum stop_reason reason;
        out->cuts.items[i].bytes_after = bytes_ahead(engine);
        close_all(&finder, GUEST_PAGE);
        finder.cuts_passed = i + 1;
        bool is_last = i + 1 == out->cuts.count;
        TRY(engine_run(engine,
                       is_last ? POSITION_END : (struct position){out->cuts.items[i + 1].clock, 0},
                       &reason));
    }
    follow_moves_back(&finder);
    return NULL;
}
