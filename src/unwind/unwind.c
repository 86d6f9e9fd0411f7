#include "unwind/unwind.h"

#include "symbols/reader.h"
#include "unwind/calls.h"

enum {
    FRAME_LIMIT = 4096, // machine frames; inlined ones come on top
};

// A frame before it is named. It has no padding, because runs of these are hashed.
struct bare_frame {
    uint64_t pc;
    uint32_t trust;
    uint32_t is_return_address;
};

struct open_rewriter {
    const struct stack_rewriter *rewriter;
    void *state;
};

struct unwinder {
    struct walker walker;
    VEC(struct bare_frame) bare; // of the stack being walked
    struct string_map stacks;    // bare frames -> struct stack
    VEC(struct open_rewriter) rewriters;
    bool rewriters_opened;
    struct arena arena;
};

struct unwinder *unwinder_create(struct target *target, struct symbols *symbols)
{
    struct unwinder *unwinder = xcalloc(1, sizeof *unwinder);
    walker_init(&unwinder->walker, target, symbols);
    return unwinder;
}

void unwinder_destroy(struct unwinder *unwinder)
{
    if (!unwinder)
        return;
    vec_each (opened, &unwinder->rewriters)
        opened->rewriter->destroy(opened->state);
    walker_deinit(&unwinder->walker);
    vec_deinit(&unwinder->rewriters);
    vec_deinit(&unwinder->bare);
    string_map_deinit(&unwinder->stacks);
    arena_deinit(&unwinder->arena);
    free(unwinder);
}

static bool can_start(const struct walker *walker, const struct registers *registers)
{
    return walker->cpu->register_count && registers_known(registers, walker->cpu->pc);
}

static struct walk_frame innermost_frame(const struct registers *registers)
{
    return (struct walk_frame){*registers, TRUST_REGISTERS, .interrupted = true};
}

// A signal trampoline or a coroutine's exit is returned to without having made a call, so what
// precedes it is another function.
static bool is_after_call(struct walker *walker, const struct walk_frame *frame)
{
    if (frame->interrupted)
        return false;
    const struct code_site *site = calls_site(walker, walker_pc(walker, frame));
    return site->call != CALL_NONE && !site->is_signal_return;
}

static enum stack_end walk(struct unwinder *unwinder, const struct registers *registers)
{
    struct walker *walker = &unwinder->walker;
    struct walk_frame frames[2] = {innermost_frame(registers)};
    for (unwinder->bare.count = 0; unwinder->bare.count < FRAME_LIMIT;) {
        const struct walk_frame *frame = &frames[unwinder->bare.count % 2];
        vec_push(&unwinder->bare,
                 {walker_pc(walker, frame), frame->trust, is_after_call(walker, frame)});
        switch (walker_step(walker, frame, &frames[unwinder->bare.count % 2])) {
        case STEP_CALLER:
            break;
        case STEP_OUTERMOST:
            return STACK_END_COMPLETE;
        case STEP_NO_MEMORY:
            return STACK_END_NO_MEMORY;
        case STEP_UNKNOWN:
            return STACK_END_LOST;
        }
    }
    return STACK_END_TOO_DEEP;
}

static struct stack *name_frames(struct unwinder *unwinder)
{
    DEFER(vec_deinit) frame_vec named = {0};
    vec_each (bare, &unwinder->bare) {
        const struct frame *frames;
        size_t count =
            symbols_frames_at(unwinder->walker.symbols, bare->pc, bare->is_return_address, &frames);
        for (size_t i = 0; i < count; i++)
            vec_push(&named, frames[i])->trust = (enum frame_trust)bare->trust;
    }
    struct stack *stack = ARENA_NEW(&unwinder->arena, struct stack);
    stack->frames = arena_copy(&unwinder->arena, named.items, named.count * sizeof *named.items);
    stack->count = named.count;
    return stack;
}

struct stack unwind_registers(struct unwinder *unwinder, const struct registers *registers)
{
    if (!can_start(&unwinder->walker, registers))
        return (struct stack){.end = STACK_END_NO_CONTEXT};
    enum stack_end end = walk(unwinder, registers);
    union map_value *shared = string_map_slot(&unwinder->stacks, unwinder->bare.items,
                                              unwinder->bare.count * sizeof *unwinder->bare.items);
    if (!shared->pointer)
        shared->pointer = name_frames(unwinder);
    const struct stack *stack = shared->pointer;
    return (struct stack){stack->frames, stack->count, end};
}

size_t unwind_machine_frames(struct unwinder *unwinder, const struct registers *registers,
                             struct machine_frame *out, size_t limit)
{
    struct walker *walker = &unwinder->walker;
    struct walk_frame current = innermost_frame(registers), caller;
    size_t count = 0;
    for (; count < limit && can_start(walker, &current.registers); current = caller) {
        struct machine_frame *frame = &out[count++];
        *frame = (struct machine_frame){walker_pc(walker, &current), walker_sp(walker, &current), 0,
                                        current.trust, is_after_call(walker, &current)};
        if (frame->is_return_address && calls_site(walker, frame->pc)->call == CALL_DIRECT)
            frame->called = calls_site(walker, frame->pc)->destination;
        if (walker_step(walker, &current, &caller) != STEP_CALLER)
            break;
    }
    return count;
}

static void open_rewriters(struct unwinder *unwinder)
{
    unwinder->rewriters_opened = true;
    registry_each (rewriter, stack_rewriters) {
        void *state = rewriter->create(unwinder, unwinder->walker.symbols);
        if (state)
            vec_push(&unwinder->rewriters, {rewriter, state});
    }
}

struct stack unwind_thread(struct unwinder *unwinder, const struct thread *thread)
{
    if (thread->stack.count)
        return thread->stack;
    struct stack stack = unwind_registers(unwinder, &thread->registers);
    if (!unwinder->rewriters_opened)
        open_rewriters(unwinder);
    vec_each (opened, &unwinder->rewriters)
        opened->rewriter->rewrite(opened->state, thread, &stack);
    return stack;
}

size_t unwind_frame_states(struct unwinder *unwinder, const struct registers *innermost,
                           size_t first, struct frame_state *out, size_t limit)
{
    struct walker *walker = &unwinder->walker;
    if (!can_start(walker, innermost))
        return 0;
    struct walk_frame current = innermost_frame(innermost), caller;
    size_t done = 0, passed = 0;
    for (size_t depth = 0; depth < FRAME_LIMIT && done < limit; depth++, current = caller) {
        const struct frame *frames;
        passed += symbols_frames_at(walker->symbols, walker_pc(walker, &current),
                                    is_after_call(walker, &current), &frames);
        bool has_caller = walker_step(walker, &current, &caller) == STEP_CALLER;
        bool is_exact = has_caller && !caller.sp_is_bound &&
                        (caller.trust == TRUST_CFI || caller.trust == TRUST_FRAME_POINTER);
        if (current.sp_is_bound)
            current.registers.known &= ~((uint64_t)1 << walker->cpu->sp);
        while (done < limit && first + done < passed)
            out[done++] =
                (struct frame_state){current.registers, is_exact ? walker_sp(walker, &caller) : 0};
        if (!has_caller)
            break;
    }
    return done;
}

bool unwind_frame_registers(struct unwinder *unwinder, const struct registers *innermost,
                            size_t frame, struct registers *out, uint64_t *cfa)
{
    struct frame_state state;
    if (!unwind_frame_states(unwinder, innermost, frame, &state, 1))
        return false;
    *out = state.registers;
    if (cfa)
        *cfa = state.cfa;
    return true;
}
