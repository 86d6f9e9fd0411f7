// Notes what the engine's search looks for, in a buffer that the engine empties.
#include "runtime/lanes.h"
#include "runtime/puppet/puppet.h"

enum {
    MOST_PENDING = 64,
    HITS_SLACK = (MOST_PENDING + 4) * sizeof(struct whole_hit), // for one more instruction
    HITS_LINGER = 1 << 22,                                      // ticks
    LONGEST_REPEAT = 40,                                        // bits
};

#define SEARCH (&SHARED->search)

// An access that has begun. What it did is known once it is over.
static struct pending {
    struct hit *hit;
    struct operand operand;
    uint64_t first, count, checksum;
} pending[MOST_PENDING];
static unsigned pending_count;

static uint64_t oldest_hit; // the clock at the first one in the buffer
static bool urgent;

bool hits_due(uint64_t now)
{
    if (!SEARCH->size)
        return urgent = false;
    return urgent || SEARCH->count >= SEARCH->batch || now - oldest_hit > HITS_LINGER ||
           SEARCH->size > sizeof SEARCH->buffer - HITS_SLACK;
}

static void save_state(struct hit_state *state)
{
    state->cpu = *hot.cpu;
    __asm__ volatile(".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
                     "movups %%xmm\\n, 16 * \\n(%0)\n"
                     ".endr"
                     :
                     : "r"(state->xmm)
                     : "memory");
    for (size_t i = 0; i < COUNT_OF(state->stack); i++)
        state->stack[i] = peek(hot.cpu->gpr[RSP] + 8 * i, 8);
}

static struct hit *add(enum hit_kind kind, struct place place, bool with_state)
{
    struct whole_hit *whole = (struct whole_hit *)(SEARCH->buffer + SEARCH->size);
    if (!SEARCH->size)
        oldest_hit = place.position.sequence;
    whole->hit = (struct hit){.position = place.position,
                              .pc = place.pc,
                              .sp = place.sp,
                              .thread_id = place.thread_id,
                              .watch = NO_WATCH,
                              .kind = (uint8_t)kind,
                              .has_state = with_state};
    if (with_state)
        save_state(&whole->state);
    SEARCH->size += (uint32_t)hit_size(&whole->hit);
    SEARCH->count++;
    return &whole->hit;
}

// The same instruction can be approached more than once, as after a tick's exit. Its steps would
// tell, but they are not always counted.
static bool is_new(struct place here)
{
    uint64_t *last = SEARCH->last_instruction;
    if (last[0] == here.position.sequence + 1 && last[1] == here.pc && last[2] == here.sp)
        return false;
    last[0] = here.position.sequence + 1;
    last[1] = here.pc;
    last[2] = here.sp;
    return true;
}

// The engine must put a probe at a new return address before the function gets there.
static void add_call(struct place here)
{
    struct hit *hit = add(HIT_CALL, here, true);
    hit->address = peek(here.sp, 8);
    uint64_t *known = &SEARCH->return_sites[checksum_mix(0, hit->address) % RETURN_SITE_SLOTS];
    urgent |= *known != hit->address;
    *known = hit->address;
}

bool hits_probe(unsigned probe, unsigned length)
{
    struct place here = place_now();
    if (!is_new(here))
        return false;
    if (probe & PROBE_RETURN && !here.position.steps && peek(here.sp - 8, 8) == here.pc)
        add(HIT_RETURN, here, true);
    if (probe & PROBE_INSTRUCTION)
        add(HIT_INSTRUCTION, here, SEARCH->with_state)->size = length;
    if (probe & PROBE_CALL)
        add_call(here);
    return true;
}

bool hits_interrupted(void)
{
    struct place here = place_now();
    if (!SEARCH->wants_faults || !is_new(here))
        return false;
    add(HIT_INSTRUCTION, here, SEARCH->with_state)->faults = true;
    return true;
}

void hits_system_call(uint64_t number, uint64_t result, unsigned length)
{
    if (!SEARCH->system_calls)
        return;
    struct hit *hit = add(HIT_SYSTEM_CALL, place_now(), true);
    hit->address = number;
    hit->value = result;
    hit->size = length;
}

static bool overlaps(const struct watch *watch, struct span span)
{
    return span.start < watch->end && watch->start < span.end && span.start < span.end;
}

static uint64_t checksum_watched(const struct hit *hit)
{
    const struct watch *watch = &SEARCH->watches[hit->watch];
    uint64_t sum = 0, end = MIN(watch->end, hit->address + hit->size);
    for (uint64_t at = MAX(watch->start, hit->address); at < end; at += 8)
        sum = checksum_mix(sum, peek(at, MIN(end - at, 8)));
    return sum;
}

static void set_span(struct hit *hit, struct span span)
{
    hit->address = span.start;
    hit->size = span.end - span.start;
    hit->value_address =
        hit->size <= 8 ? span.start : MAX(span.start, SEARCH->watches[hit->watch].start);
    hit->value_size = (uint8_t)MIN(span.end - hit->value_address, 8);
}

static unsigned with_change(unsigned access)
{
    return access & ACCESS_WRITE ? access | ACCESS_CHANGE : access;
}

// Returns the index of the first pending access that it adds.
static unsigned begin(enum hit_kind kind, struct place place, struct span span, unsigned access)
{
    unsigned first = pending_count;
    for (unsigned i = 0; i < SEARCH->watch_count && pending_count < MOST_PENDING; i++) {
        if (!(SEARCH->watches[i].access & with_change(access)) ||
            !overlaps(&SEARCH->watches[i], span))
            continue;
        struct hit *hit = add(kind, place, SEARCH->with_state && kind == HIT_ACCESS);
        hit->watch = (uint16_t)i;
        hit->access = (uint8_t)access;
        set_span(hit, span);
        hit->old_value = peek(hit->value_address, hit->value_size);
        bool compares = access & ACCESS_WRITE && kind != HIT_MAPPED;
        pending[pending_count++] =
            (struct pending){.hit = hit, .checksum = compares ? checksum_watched(hit) : 0};
    }
    return first;
}

static struct span operand_span(const struct operand *operand, uint64_t first, uint64_t count)
{
    if (!(operand->flags & OPERAND_REPEATED))
        return (struct span){first, first + operand->size};
    uint64_t size = MIN(count, (uint64_t)1 << LONGEST_REPEAT) * operand->size;
    if (!(hot.cpu->flags & FLAG_DIRECTION))
        return (struct span){first, first + size};
    uint64_t end = first + operand->size;
    return (struct span){end - MIN(size, end), end};
}

_Static_assert((int)OPERAND_READ == ACCESS_READ && (int)OPERAND_WRITE == ACCESS_WRITE,
               "an operand's flags are its access");

static unsigned access_of(const struct operand *operand)
{
    return operand->flags & (OPERAND_READ | OPERAND_WRITE);
}

// The runs of bytes that an operand is about to touch. They last until the next call.
static unsigned operand_runs(const struct operand *operand, const struct span **out)
{
    static struct span runs[MOST_LANES];
    static struct xsave_area area;
    static struct packed_vectors vectors;
    uint64_t first = operand_address(operand, hot.cpu);
    *out = runs;
    if (!(operand->flags & OPERAND_HAS_LANES)) {
        runs[0] = operand_span(operand, first, hot.cpu->gpr[RCX]);
        return 1;
    }
    vectors_save(&xsave_layout, &area);
    vectors_pack(&xsave_layout, &area, &vectors);
    unsigned count = 0;
    for (uint64_t left = lanes_chosen(operand, &vectors); left; left &= left - 1) {
        uint64_t start = lane_address(operand, first, (unsigned)__builtin_ctzll(left), &vectors);
        if (!count || runs[count - 1].end != start)
            runs[count++].start = start;
        runs[count - 1].end = start + lane_size(operand);
    }
    return count;
}

bool hits_touched_by(const struct exit_record *record)
{
    for (unsigned i = 0; i < record->operand_count; i++) {
        const struct operand *operand = &record->operand[i];
        const struct span *runs;
        for (unsigned run = operand_runs(operand, &runs); run--;)
            for (unsigned j = 0; j < SEARCH->watch_count; j++)
                if (SEARCH->watches[j].access & with_change(access_of(operand)) &&
                    overlaps(&SEARCH->watches[j], runs[run]))
                    return true;
    }
    return false;
}

void hits_begin_instruction(const struct exit_record *record)
{
    for (unsigned i = 0; i < record->operand_count; i++) {
        const struct operand *operand = &record->operand[i];
        const struct span *runs;
        unsigned count = operand_runs(operand, &runs), j = pending_count;
        for (unsigned run = 0; run < count; run++)
            begin(HIT_ACCESS, place_now(), runs[run], access_of(operand));
        for (; j < pending_count; j++) {
            pending[j].operand = *operand;
            pending[j].first = operand_address(operand, hot.cpu);
            pending[j].count = hot.cpu->gpr[RCX];
        }
    }
}

// The log has more than was written by an instruction such as xsave, or by another process.
static void begin_outside(const struct record *record, uint64_t start, uint64_t size)
{
    bool is_write = record->kind == RECORD_WRITE;
    bool by_instruction = is_write && last_stop_kind == RECORD_INSTRUCTION;
    for (unsigned i = begin(is_write ? HIT_WRITTEN : HIT_MAPPED, last_stop,
                            (struct span){start, start + size}, ACCESS_WRITE);
         i < pending_count; i++) {
        pending[i].hit->source = (uint8_t)(is_write ? record->field[1] : record->kind);
        if (by_instruction)
            pending[i].hit->kind = HIT_ACCESS;
        if (by_instruction || (is_write && record->field[1] == WRITE_BY_OTHERS))
            pending[i].operand.flags = OPERAND_MASKED;
    }
}

void hits_begin_effect(const struct record *record)
{
    bool is_of_image = !last_stop.thread_id;
    if (!SEARCH->watch_count || record->kind == RECORD_PROTECT || is_of_image)
        return;
    if (SEARCH->size > sizeof SEARCH->buffer - HITS_SLACK)
        request(REQUEST_HITS);
    const uint64_t *field = record->field;
    if (record->kind != RECORD_REMAP) {
        begin_outside(record, field[0], record->kind == RECORD_WRITE ? record->size : field[1]);
    } else if (field[0] != field[2]) {
        begin_outside(record, field[0], field[1]);
        begin_outside(record, field[2], field[3]);
    } else {
        begin_outside(record, field[0] + MIN(field[1], field[3]),
                      MAX(field[1], field[3]) - MIN(field[1], field[3]));
    }
}

// A comparison or a scan can end early. A store that leaves some bytes alone, and it is not known
// which, counts only if it changes some.
static bool finish(const struct pending *access)
{
    struct hit *hit = access->hit;
    const struct watch *watch = &SEARCH->watches[hit->watch];
    if (access->operand.flags & OPERAND_REPEATED && !(hit->access & ACCESS_WRITE)) {
        struct span span =
            operand_span(&access->operand, access->first, access->count - hot.cpu->gpr[RCX]);
        if (!overlaps(watch, span))
            return false;
        set_span(hit, span);
    }
    hit->value = peek(hit->value_address, hit->value_size);
    if (!(hit->access & ACCESS_WRITE)) {
        hit->old_value = hit->value;
        return true;
    }
    if (hit->kind == HIT_MAPPED ? hit->value != hit->old_value
                                : checksum_watched(hit) != access->checksum)
        hit->access |= ACCESS_CHANGE;
    else if (access->operand.flags & OPERAND_MASKED && !(access->operand.flags & OPERAND_HAS_LANES))
        return false;
    return hit->access & watch->access;
}

void hits_finish(void)
{
    for (unsigned i = 0; i < pending_count; i++)
        if (!finish(&pending[i]))
            pending[i].hit->kind = HIT_NONE;
    pending_count = 0;
}
