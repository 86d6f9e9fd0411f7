#include "origin/sleuth.h"

#include <inttypes.h>
#include <string.h>

#include "base/strings.h"
#include "dotnet/clr.h"
#include "origin/library.h"
#include "symbols/source_text.h"
#include "symbols/variables.h"
#include "threads/phrase.h"

enum {
    MOST_FRAMES = 64,
    RED_ZONE = 128,
};

#define LEAST_TIME_FOR_PROOFS_NS ((uint64_t)6500 * 1000000)
// A recording this short is searched quickly unless the machine is busy, and that must not change
// the diagnosis.
#define SHORT_RECORDING_NS ((uint64_t)200 * 1000000)
#define LAST_CHANCE_NS ((uint64_t)1000 * 1000000)
#define PATIENCE_NS ((uint64_t)120 * 1000000000)

void origin_destroy(struct origin *origin)
{
    if (!origin)
        return;
    vec_deinit(&origin->steps);
    vec_deinit(&origin->related);
    vec_deinit(&origin->waits);
    arena_deinit(&origin->arena);
    free(origin);
}

struct error *sleuth_init(struct sleuth *sleuth, const struct triage *triage, bool thorough)
{
    struct timeline *timeline = target_timeline(triage->target);
    *sleuth = (struct sleuth){.timeline = timeline,
                              .history = timeline_history(timeline),
                              .home = timeline->position,
                              .symbol_options = symbols_options(triage->symbols),
                              .origin = xcalloc(1, sizeof *sleuth->origin),
                              .machine.timeline = timeline};
    sleuth->origin->time_ns = history_time_at(sleuth->history, sleuth->home.sequence);
    uint64_t cost = history_cost_at(sleuth->history, sleuth->home.sequence) -
                    history_cost_at(sleuth->history, sleuth->history->first.sequence);
    sleuth->deadline_ns = thorough ? UINT64_MAX : monotonic_ns() + PATIENCE_NS + 4 * cost;
    sleuth->proof_deadline_ns =
        thorough || cost < SHORT_RECORDING_NS
            ? sleuth->deadline_ns
            : monotonic_ns() + MAX(LEAST_TIME_FOR_PROOFS_NS, cost + cost / 8);
    TRY(trace_target_view(timeline, &sleuth->target));
    sleuth->symbols = symbols_create(sleuth->target, sleuth->symbol_options);
    return NULL;
}

void sleuth_deinit(struct sleuth *sleuth)
{
    if (sleuth->timeline)
        timeline_return(sleuth->timeline, sleuth->home);
    unwinder_destroy(sleuth->unwinder);
    symbols_destroy(sleuth->symbols);
    vec_deinit(&sleuth->allocators);
    target_destroy(sleuth->target);
    origin_destroy(sleuth->origin);
}

void sleuth_begin_proof(struct sleuth *sleuth)
{
    uint64_t grace = sleuth->origin->gave_up_proof ? 0 : LAST_CHANCE_NS;
    if (!sleuth->proofs_open++)
        sleuth->timeline->supervisor.deadline_ns =
            MAX(sleuth->proof_deadline_ns, monotonic_ns() + grace);
}

struct error *sleuth_end_proof(struct sleuth *sleuth, struct error *err)
{
    struct supervisor *supervisor = &sleuth->timeline->supervisor;
    if (--sleuth->proofs_open)
        return err;
    supervisor->deadline_ns = 0;
    if (!err || err->number != EINTR || supervisor_cancels(supervisor))
        return err;
    error_free(err);
    sleuth->origin->gave_up_proof = true;
    return NULL;
}

struct error *sleuth_go(struct sleuth *sleuth, struct position position, int64_t thread_id)
{
    struct machine *machine = &sleuth->machine;
    const struct process_state *state;
    bool modules_changed;
    unwinder_destroy(TAKE(sleuth->unwinder));
    sleuth->stack = (struct stack){0};
    sleuth->thread_id = thread_id;
    TRY(timeline_seek(sleuth->timeline, position));
    TRY(trace_target_refresh(sleuth->target, &modules_changed));
    if (modules_changed) {
        sleuth->allocators.count = 0;
        sleuth->knows_allocators = false;
        symbols_destroy(sleuth->symbols);
        sleuth->symbols = symbols_create(sleuth->target, sleuth->symbol_options);
    }
    sleuth->unwinder = unwinder_create(sleuth->target, sleuth->symbols);
    TRY(timeline_state(sleuth->timeline, &state));
    size_t slot = state->running;
    vec_each (thread, &state->threads)
        if (thread->live && thread->id == thread_id)
            slot = thread - state->threads.items;
    TRY(timeline_registers(sleuth->timeline, slot, &machine->cpu, &machine->vectors));
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    decode(machine->cpu.pc, bytes,
           timeline_read(sleuth->timeline, machine->cpu.pc, bytes, sizeof bytes), &machine->code);
    return NULL;
}

struct stack sleuth_stack(struct sleuth *sleuth)
{
    struct registers registers = {0};
    registers_from_cpu(&sleuth->machine.cpu, &registers);
    if (!sleuth->stack.count)
        sleuth->stack = unwind_registers(sleuth->unwinder, &registers);
    return sleuth->stack;
}

size_t sleuth_machine_frames(struct sleuth *sleuth, struct machine_frame *out, size_t limit)
{
    struct registers registers = {0};
    registers_from_cpu(&sleuth->machine.cpu, &registers);
    return unwind_machine_frames(sleuth->unwinder, &registers, out, limit);
}

struct error *sleuth_find_before(struct sleuth *sleuth, const struct search *search,
                                 struct position to, struct whole_hit *out)
{
    struct position start = {history_image_at(sleuth->history, to.sequence)->first, 0};
    return timeline_find(sleuth->timeline, search, start, to, true, out);
}

static bool runs(const struct hit *hit, void *context)
{
    (void)context;
    return !hit->faults;
}

struct error *sleuth_previous(struct sleuth *sleuth, struct position position,
                              struct whole_hit *out)
{
    struct search step = {.stepped_thread = sleuth->thread_id, .with_state = true, .accept = runs};
    return sleuth_find_before(sleuth, &step, position, out);
}

bool hit_is_in_frame(const struct hit *hit, void *context)
{
    const struct hit *wanted = context;
    return hit->thread_id == wanted->thread_id && hit->sp == wanted->sp;
}

struct error *sleuth_find_call(struct sleuth *sleuth, const struct machine_frame *frame,
                               struct whole_hit *out)
{
    struct watch watch = {frame->pc - ZYDIS_MAX_INSTRUCTION_LENGTH, frame->pc, ACCESS_EXECUTE};
    struct hit wanted = {.thread_id = (int32_t)sleuth->thread_id, .sp = frame->sp};
    struct search search = {&watch, 1, .with_state = true, .accept = hit_is_in_frame,
                            .context = &wanted};
    return sleuth_find_before(sleuth, &search, sleuth->timeline->position, out);
}

struct error *sleuth_find_return(struct sleuth *sleuth, uint64_t pc, uint64_t sp,
                                 struct position from, struct whole_hit *out)
{
    struct watch watch = {pc, pc + 1, ACCESS_EXECUTE};
    struct hit wanted = {.thread_id = (int32_t)sleuth->thread_id, .sp = sp};
    struct search search = {&watch, 1, .with_state = true, .accept = hit_is_in_frame,
                            .context = &wanted};
    return timeline_find(sleuth->timeline, &search, position_after(from), sleuth->home, false, out);
}

static struct stack keep_stack(struct arena *arena, struct stack stack)
{
    size_t count = MIN(stack.count, MOST_FRAMES);
    struct frame *frames = arena_alloc(arena, count, sizeof *frames);
    for (size_t i = 0; i < count; i++) {
        frames[i] = stack.frames[i];
        frames[i].function = arena_strdup(arena, frames[i].function);
        frames[i].module = arena_strdup(arena, frames[i].module);
        frames[i].file = arena_strdup(arena, frames[i].file);
    }
    return (struct stack){frames, count, count < stack.count ? STACK_END_TOO_DEEP : stack.end};
}

// With managed frames, which are of no use for following a value.
static struct stack shown_stack(struct sleuth *sleuth, bool *is_managed)
{
    *is_managed = dotnet_present(sleuth->target);
    vec_each (thread, &sleuth->target->threads)
        if (*is_managed && thread->id == sleuth->thread_id)
            return unwind_thread(sleuth->unwinder, thread);
    return sleuth_stack(sleuth);
}

struct origin_step sleuth_step(struct sleuth *sleuth, const char *format, ...)
{
    struct arena *arena = &sleuth->origin->arena;
    const struct trace_history *history = sleuth->history;
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    bool is_managed;
    struct origin_step step = {
        .position = sleuth->timeline->position,
        .time_ns = history_time_at(history, sleuth->timeline->position.sequence),
        .thread_id = sleuth->thread_id,
        .summary = arena_strdup(arena, buffer_text(&text)),
        .stack = keep_stack(arena, shown_stack(sleuth, &is_managed)),
    };
    step.own_frame = is_managed ? first_own_frame(&step.stack, 0) : library_own_frame(step.stack);
    const struct frame *own = step.stack.count ? &step.stack.frames[step.own_frame] : NULL;
    buffer_truncate(&text, 0);
    if (own && source_line_read(own->file, own->line,
                                history_time_at(history, history->last.sequence), &text))
        step.source = arena_strdup(arena, text.data);
    return step;
}

static void put_frame(struct buffer *text, const struct frame *frame)
{
    if (frame->function)
        buffer_puts(text, frame->function);
    else if (frame->module)
        buffer_printf(text, "%s+0x%" PRIx64, frame->module, frame->offset);
    else
        buffer_printf(text, "the code at 0x%" PRIx64, frame->address);
    if (frame->file && frame->line)
        buffer_printf(text, " (%s:%" PRIu32 ")", path_basename(frame->file), frame->line);
}

// A destructor's line does not tell why it ran, and clang gives no line to code that several share.
static bool says_little(const struct frame *frame)
{
    return (frame->function && strstr(frame->function, "::~")) || (frame->file && !frame->line);
}

static const struct frame *telling_caller(const struct origin_step *step)
{
    struct stack rest = step->stack;
    for (size_t own = step->own_frame; says_little(&rest.frames[own]) && own + 1 < rest.count;) {
        rest.frames += own + 1;
        rest.count -= own + 1;
        own = library_own_frame(rest);
        if (!says_little(&rest.frames[own]))
            return &rest.frames[own];
    }
    return NULL;
}

const char *sleuth_site(struct sleuth *sleuth, const struct origin_step *step)
{
    if (!step->stack.count)
        return "unknown code";
    const struct frame *caller = telling_caller(step);
    const char *library = library_function(&sleuth->origin->arena, step->stack);
    DEFER(buffer_deinit) struct buffer text = {0};
    if (library && !string_equal(library, "free") && !string_equal(library, "malloc"))
        buffer_printf(&text, "%s in ", library);
    put_frame(&text, &step->stack.frames[step->own_frame]);
    if (caller) {
        buffer_puts(&text, " called from ");
        put_frame(&text, caller);
    }
    return arena_strdup(&sleuth->origin->arena, text.data);
}

bool sleuth_is_stack(struct sleuth *sleuth, uint64_t address)
{
    const struct region *region = target_region_at(sleuth->target, address);
    vec_each (thread, &sleuth->target->threads) {
        uint64_t sp = thread->registers.value[X64_RSP];
        if (region && sp >= region->start && sp < region->end && address + RED_ZONE >= sp &&
            (address < thread->registers.value[X64_FS_BASE] ||
             thread->registers.value[X64_FS_BASE] - region->start >= region->end - region->start))
            return true;
    }
    return false;
}

const char *sleuth_name_memory(struct sleuth *sleuth, uint64_t address, uint64_t size)
{
    struct arena *arena = &sleuth->origin->arena;
    DEFER(buffer_deinit) struct buffer name = {0};
    struct thread thread = {.id = sleuth->thread_id};
    struct symbol symbol;
    registers_from_cpu(&sleuth->machine.cpu, &thread.registers);
    SCOPED(variables_destroy) struct variables *variables = variables_create(sleuth->symbols);
    variables_name_address(variables, &(struct scope){sleuth->unwinder, &thread, 0}, address, size,
                           &name);
    if (!name.size && symbols_covering(sleuth->symbols, address, &symbol))
        buffer_printf(&name, address > symbol.address ? "%s+0x%" PRIx64 : "%s", symbol.name,
                      address - symbol.address);
    if (name.size)
        return arena_printf(arena, "%s (0x%" PRIx64 ")", name.data, address);
    return arena_printf(arena, "0x%" PRIx64 "%s", address,
                        sleuth_is_stack(sleuth, address) ? " on the stack" : "");
}
