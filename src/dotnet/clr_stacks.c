// Puts managed frames into the stacks that the unwinder finds.
#include <errno.h>

#include "base/strings.h"
#include "dotnet/clr_threads.h"
#include "unwind/step.h"

enum {
    FRAME_LIMIT = 4096
};

typedef VEC(struct frame) frame_vec;

struct rewriter {
    struct clr *clr;
    struct symbols *symbols;
    clr_thread_vec threads;
    struct map stacks; // by thread
    struct arena arena;
};

static void rewriter_destroy(void *state)
{
    struct rewriter *rewriter = state;
    vec_deinit(&rewriter->threads);
    map_deinit(&rewriter->stacks);
    arena_deinit(&rewriter->arena);
    free(rewriter);
}

static void *rewriter_create(struct unwinder *unwinder, struct symbols *symbols)
{
    (void)unwinder;
    struct target *target = symbols_target(symbols);
    if (!dotnet_present(target))
        return NULL;
    struct rewriter *rewriter = xcalloc(1, sizeof *rewriter);
    rewriter->symbols = symbols;
    SCOPED(error_free)
    struct error *err = clr_open(target, symbols_options(symbols)->dac, &rewriter->clr);
    if (!err)
        err = clr_read_threads(rewriter->clr, &rewriter->threads);
    if (!err)
        return rewriter;
    bool has_way_out = err->remedy && target->os == OS_LINUX;
    if (err->number != ENODATA) // else no managed code has run yet
        target_note(target, "no managed frames: %s%s%s", err->message, has_way_out ? "; " : "",
                    has_way_out ? err->remedy : "");
    rewriter_destroy(rewriter);
    return NULL;
}

// The runtime's walk, without its records that name no method or repeat the next one.
static void walk(struct rewriter *rewriter, const struct clr_thread *thread, frame_vec *out)
{
    DEFER(vec_deinit) clr_frame_vec frames = {0};
    clr_read_frames(rewriter->clr, thread, FRAME_LIMIT, &frames);
    vec_each (frame, &frames) {
        const struct clr_method *next = frame < vec_last(&frames) ? frame[1].method : NULL;
        if (frame->method &&
            !(frame->transition && next && string_equal(next->name, frame->method->name)))
            vec_push(out, clr_named_frame(rewriter->clr, frame));
    }
}

static const struct clr_method *method_in(struct rewriter *rewriter, const struct frame *frame)
{
    bool is_native = target_module_at(rewriter->clr->target, frame->address) != NULL;
    return frame->has_address && !is_native ? clr_method_at(rewriter->clr, frame->address) : NULL;
}

static bool has_address(const frame_vec *frames, uint64_t address)
{
    vec_each (frame, frames)
        if (frame->address == address)
            return true;
    return false;
}

// Native frames up to the first managed one, then the runtime's frames.
// The runtime's walk begins too far out when the thread is in a helper that
// leaves no record, or has moved on since its stack was copied: the unwinder's frames fill that in.
static void merge(struct rewriter *rewriter, const struct stack *native, const frame_vec *managed,
                  frame_vec *out)
{
    size_t i = 0;
    for (; i < native->count && !has_address(managed, native->frames[i].address); i++) {
        const struct frame *frame = &native->frames[i];
        const struct clr_method *method = method_in(rewriter, frame);
        if (method && managed->count && string_equal(method->name, managed->items->function))
            break;
        if (frame->trust == TRUST_SCAN && managed->count)
            continue;
        struct clr_frame own = {frame->address, .method = method,
                                .is_return_address = frame->trust != TRUST_REGISTERS};
        struct frame *added = vec_push(out, method ? clr_named_frame(rewriter->clr, &own) : *frame);
        added->trust = frame->trust;
        added->stale = frame->stale;
    }
    vec_each (frame, managed)
        vec_push(out, *frame);
}

// The runtime ships without symbols, and its nameless frames down here would only be noise.
static void add_thread_start(const struct rewriter *rewriter, const struct clr_thread *thread,
                             const struct stack *native, frame_vec *out)
{
    size_t rest = native->count;
    while (rest && native->frames[rest - 1].address != vec_last(out)->address)
        rest--;
    if (thread->is_finalizer)
        vec_push(out, (struct frame){"[Finalizer]", .trust = TRUST_RUNTIME});
    for (bool found = rest > 0; found && rest < native->count; rest++) {
        const struct frame *frame = &native->frames[rest];
        if (frame->function || !string_equal(frame->module, rewriter->clr->module->name))
            vec_push(out, *frame);
    }
}

static void rewrite(void *state, const struct thread *thread, struct stack *stack)
{
    struct rewriter *rewriter = state;
    const struct clr_thread *own = clr_thread_with_id(&rewriter->threads, thread->id);
    if (!own)
        return;
    struct stack *known = map_get(&rewriter->stacks, thread->id);
    if (!known) {
        DEFER(vec_deinit) frame_vec managed = {0}, merged = {0};
        walk(rewriter, own, &managed);
        merge(rewriter, stack, &managed, &merged);
        if (managed.count)
            add_thread_start(rewriter, own, stack, &merged);
        known = map_slot(&rewriter->stacks, thread->id)->pointer =
            ARENA_NEW(&rewriter->arena, struct stack);
        *known = (struct stack){
            arena_copy(&rewriter->arena, merged.items, merged.count * sizeof *merged.items),
            merged.count, stack->end};
        if (dac_failure(rewriter->clr->dac))
            target_note(rewriter->clr->target, "managed frames are missing, as the DAC failed: %s",
                        dac_failure(rewriter->clr->dac));
    }
    *stack = *known;
}

static const struct stack_rewriter managed_frames = {rewriter_create, rewriter_destroy, rewrite};
REGISTER(stack_rewriters, managed_frames);
