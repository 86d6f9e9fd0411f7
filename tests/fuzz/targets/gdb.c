// GDB's packets, one to a line, then the memory that the recorded program is to have at 0x1000.
// The timeline is a model of a sound trace, so that nothing is replayed.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "replay/gdb/server.h"

enum {
    MEMORY_START = 0x1000,
    LAST_STEP = 3,
};

static struct cursor memory;

STAND_IN(struct error *, timeline_seek, struct timeline *timeline, struct position goal)
{
    struct position last = timeline_history(timeline)->last;
    if (goal.steps > LAST_STEP)
        goal = (struct position){goal.sequence + 1, 0};
    timeline->position = position_compare(goal, last) > 0 ? last : goal;
    return NULL;
}

STAND_IN(struct error *, timeline_last_step, struct timeline *timeline, uint64_t sequence,
         struct position *out)
{
    struct position last = timeline_history(timeline)->last;
    *out = sequence < last.sequence ? (struct position){sequence, LAST_STEP} : last;
    return NULL;
}

STAND_IN(struct error *, timeline_previous, struct timeline *timeline, struct position position,
         struct position *out)
{
    struct position first = timeline_history(timeline)->first;
    *out = position_compare(position, first) <= 0 ? first
           : position.steps ? (struct position){position.sequence, position.steps - 1}
                            : (struct position){position.sequence - 1, LAST_STEP};
    return NULL;
}

STAND_IN(struct error *, timeline_state, struct timeline *timeline,
         const struct process_state **out)
{
    *out = &timeline_history(timeline)->end;
    return NULL;
}

STAND_IN(size_t, timeline_read, struct timeline *timeline, uint64_t address, void *out, size_t size)
{
    struct cursor c = memory;
    cursor_seek(&c, address - MEMORY_START);
    size = MIN(size, cursor_left(&c));
    cursor_read(&c, out, size);
    return size;
}

STAND_IN(struct error *, timeline_registers, struct timeline *timeline, size_t slot,
         struct cpu_state *cpu, struct packed_vectors *vectors)
{
    *cpu = (struct cpu_state){.pc = MEMORY_START, .fs_base = MEMORY_START};
    if (vectors)
        *vectors = (struct packed_vectors){0};
    return NULL;
}

STAND_IN(struct error *, timeline_find, struct timeline *timeline, const struct search *search,
         struct position from, struct position to, bool backwards, struct whole_hit *out)
{
    memset(out, 0, sizeof *out);
    return NULL;
}

STAND_IN(struct error *, traveller_search, struct traveller *traveller, const struct leg *leg)
{
    return NULL;
}

static struct timeline *model_timeline(void)
{
    static struct timeline timeline;
    struct recording *recording = &timeline.recording;
    if (!recording->trace) {
        DEFER(buffer_deinit) struct buffer seed = {0};
        fuzz_read(FUZZ_INPUTS "/trace/seed-threads", &seed);
        // The store of files opens its own memory again, by a name of its choosing.
        fuzz_offer_part("*", &(struct cursor){(const uint8_t *)seed.data, seed.size});
        ASSERT(fuzz_ok(trace_open("model.hct", &recording->trace)) &&
               fuzz_ok(trace_history_read(recording->trace, &recording->history)) &&
               fuzz_ok(file_store_init(&recording->files, recording->trace)));
    }
    timeline.position = recording->history.first;
    return &timeline;
}

// A line that begins with ~ goes as it is, and any other gets its frame and checksum.
static int frame_packets(struct cursor lines)
{
    DEFER(buffer_deinit) struct buffer stream = {0};
    SCOPED(free) char *text = fuzz_string(lines.data, lines.size);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        uint8_t sum = 0;
        for (const char *byte = line; *byte; byte++)
            sum += (uint8_t)*byte;
        if (*line == '~')
            buffer_puts(&stream, line + 1);
        else
            buffer_printf(&stream, "$%s#%02x", line, sum);
    }
    fuzz_offer("packets", stream.data, stream.size);
    return open("packets", O_RDONLY);
}

static void monitor(void *wire, const char *line, int64_t thread)
{
    wire_console(wire, line, strlen(line));
}

static void say(const char *text)
{
    text_print(fuzz_text(), "%s\n", text);
}

FUZZ_TARGET(gdb)
{
    struct cursor input = cursor_over(data, size);
    SCOPED(close) int in = frame_packets(fuzz_part(&input)), out = memfd_create("replies", 0);
    memory = fuzz_part(&input);
    DEFER(wire_deinit) struct wire wire = {.in = in, .out = out};
    fuzz_ok(gdb_serve(model_timeline(), &wire, &(struct gdb_host){monitor, say, &wire}));
}
