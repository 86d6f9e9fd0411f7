#include "threads/dotnet_crash.h"

#include <signal.h>

#include "base/strings.h"
#include "dotnet/clr_exceptions.h"
#include "threads/phrase.h"

enum {
    TOP_FRAMES = 32,
    FRAME_LIMIT = 20000,
    INNER_LIMIT = 16,
    MESSAGE_SHOWN = 200,
};

size_t dotnet_own_frame(const struct stack *stack)
{
    for (size_t i = 0; i < stack->count; i++) {
        const struct frame *frame = &stack->frames[i];
        const char *module = frame->module ? frame->module : "";
        if (!frame_is_library(frame) && !frame->stale && !string_starts(module, "System.") &&
            !string_starts(module, "Microsoft."))
            return i;
    }
    return 0;
}

static const struct clr_frame *first_method(const clr_frame_vec *frames)
{
    vec_each (frame, frames)
        if (frame->method && !clr_method_dispatches(frame->method->name))
            return frame;
    return NULL;
}

static const struct clr_frame *find_frame(const clr_frame_vec *frames,
                                          const struct clr_frame *wanted)
{
    vec_each (frame, frames)
        if (wanted && !frame->transition && frame->sp == wanted->sp)
            return frame;
    return NULL;
}

static bool is_at(const struct frame *frame, const struct clr_frame *passed)
{
    return frame->address - passed->pc <= 1; // a trace points into a call, and not after it
}

// For evidence that lacks what the runtime's own walk needs.
static bool passed_whole_stack(const struct stack *stack, const clr_frame_vec *passed)
{
    const struct frame *top = NULL, *bottom = NULL;
    for (const struct frame *frame = stack->frames; frame < stack->frames + stack->count; frame++) {
        if (frame->function && frame->module && string_ends(frame->module, ".dll") &&
            !clr_method_dispatches(frame->function)) {
            top = top ? top : frame;
            bottom = frame;
        }
    }
    vec_each (frame, passed)
        if (top && is_at(top, frame))
            return stack->end == STACK_END_COMPLETE && is_at(bottom, vec_last(passed));
    return false;
}

// A thread also has a current exception while it handles one. But then it runs in a frame that the
// exception has not passed, or the search for a handler has stopped short of the runtime's own
// code.
static bool found_no_handler(struct clr *clr, const struct clr_thread *thread,
                             const struct stack *stack, uint64_t object)
{
    DEFER(vec_deinit) clr_frame_vec frames = {0}, passed = {0};
    clr_exception_frames(clr, object, &passed);
    if (!clr_read_frames(clr, thread, FRAME_LIMIT, &frames))
        return passed_whole_stack(stack, &passed);
    if (!find_frame(&passed, first_method(&frames)))
        return false;
    const struct clr_frame *last = find_frame(&frames, vec_last(&passed));
    return last && (last == vec_last(&frames) || last[1].transition);
}

static const struct managed_exception *describe(struct arena *arena, struct clr *clr,
                                                uint64_t object)
{
    const struct managed_exception *first = NULL, **link = &first;
    struct clr_exception read;
    for (int i = 0; i < INNER_LIMIT && clr_read_exception(clr, object, arena, &read); i++) {
        DEFER(vec_deinit) clr_frame_vec passed = {0};
        clr_exception_frames(clr, object, &passed);
        struct frame *frames = arena_alloc(arena, passed.count + 1, sizeof *frames);
        size_t count = 0;
        vec_each (frame, &passed)
            if (frame->method)
                frames[count++] = clr_named_frame(clr, frame);
        struct managed_exception *exception = ARENA_NEW(arena, struct managed_exception);
        *exception = (struct managed_exception){read.type, read.message,
                                                .stack = {frames, count, STACK_END_UNKNOWN}};
        *link = exception;
        link = &exception->inner;
        object = read.inner;
    }
    return first;
}

static void tell_exception(struct arena *arena, const struct managed_exception *exception,
                           struct buffer *text)
{
    const struct stack *stack = &exception->stack;
    buffer_puts(text, exception->type);
    if (exception->message) {
        size_t length = MIN(strcspn(exception->message, "\r\n"), (size_t)MESSAGE_SHOWN);
        while (length && (exception->message[length] & 0xc0) == 0x80) // within a letter
            length--;
        buffer_printf(text, " (\"%.*s%s\")", (int)length, exception->message,
                      exception->message[length] ? "..." : "");
    }
    size_t own = dotnet_own_frame(stack);
    if (stack->count)
        buffer_printf(text, ", thrown in %s", phrase_frame(arena, stack->frames));
    if (own)
        buffer_printf(text, ", which reached the program's code in %s",
                      phrase_frame(arena, &stack->frames[own]));
}

static void tell_unhandled(struct triage *triage, const char *thread, struct buffer *text)
{
    const struct managed_exception *outer = triage->unhandled, *root = outer;
    buffer_puts(text, "Unhandled ");
    tell_exception(&triage->arena, outer, text);
    buffer_printf(text, ". It ended the program in thread %s.", thread);
    while (root->inner)
        root = root->inner;
    if (root == outer)
        return;
    buffer_puts(text, root == outer->inner ? " It wraps " : " The innermost that it wraps is ");
    tell_exception(&triage->arena, root, text);
    buffer_putc(text, '.');
}

static const char *own_place(struct arena *arena, const struct stack *stack)
{
    return stack->count ? phrase_frame(arena, &stack->frames[dotnet_own_frame(stack)])
                        : "unknown code";
}

bool dotnet_explain_crash(struct triage *triage, const struct triaged_thread *thread,
                          struct buffer *text)
{
    struct arena *arena = &triage->arena;
    struct clr *clr = clr_if_open(triage->target);
    if (!clr || triage->target->crash.signal != SIGABRT)
        return false;
    DEFER(vec_deinit) clr_thread_vec threads = {0};
    SCOPED(error_free) struct error *err = clr_read_threads(clr, &threads);
    err = err ? err : clr_check_objects(clr);
    const struct clr_thread *own = err ? NULL : clr_thread_with_id(&threads, thread->thread->id);
    if (!own)
        return false;
    DEFER(vec_deinit) clr_frame_vec frames = {0};
    clr_read_frames(clr, own, TOP_FRAMES, &frames);
    const struct clr_frame *top = first_method(&frames);
    struct clr_exception current = {0};
    clr_read_exception(clr, clr_current_exception(clr, own), arena, &current);
    const char *name = phrase_thread(arena, thread);
    if (top && string_starts(top->method->name, "System.Environment.FailFast")) {
        buffer_printf(text,
                      "Thread %s ended the program with Environment.FailFast, called from %s.",
                      name, own_place(arena, &thread->stack));
    } else if (current.object && found_no_handler(clr, own, &thread->stack, current.object)) {
        triage->unhandled = describe(arena, clr, current.object);
        tell_unhandled(triage, name, text);
    } else if (string_equal(current.type, "System.StackOverflowException")) {
        buffer_printf(text, "A stack overflow ended the program in thread %s, in %s.", name,
                      own_place(arena, &thread->stack));
    } else {
        if (!current.object && clr_current_exception(clr, own))
            target_note(triage->target,
                        "the crashed thread has a managed exception, which this %s "
                        "does not hold",
                        triage->target->kind);
        return false;
    }
    triage->runtime_gave_up = true;
    return true;
}
