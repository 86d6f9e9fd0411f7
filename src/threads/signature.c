#include "threads/signature.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "base/order.h"
#include "base/strings.h"
#include "threads/dotnet_crash.h"
#include "threads/phrase.h"

enum {
    PLACE_FRAMES = 3,
    RUNAWAY_DEPTH = 256, // a crashed stack this deep is taken for a recursion that ran away
};

typedef VEC(uint64_t) hash_vec;

// Without what the compiler added to a copy of the function, or the runtime's address in its name.
static size_t stable_length(const char *name)
{
    static const char *const tails[] = {".isra.",     ".constprop.", ".part.", ".cold",   ".llvm.",
                                        ".lto_priv.", " [clone",     "/0x",    "$$Lambda"};
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(tails); i++) {
        const char *tail = strstr(name, tails[i]);
        if (tail)
            length = MIN(length, (size_t)(tail - name));
    }
    return length;
}

static void append_frame(struct buffer *words, const struct frame *frame, bool is_parked)
{
    if (frame->function)
        buffer_append(words, frame->function, stable_length(frame->function));
    else if (frame->module)
        buffer_printf(words, "%s+%" PRIx64, frame->module, is_parked ? frame->offset : 0);
    buffer_putc(words, '\n');
}

static uint64_t hash_of(const struct buffer *words)
{
    return XXH64(buffer_text(words), words->size, 0);
}

// The stack may run out in any function of the recursion, so the least of them stands for it.
static uint64_t recursion_place(const struct stack *stack)
{
    uint64_t least = UINT64_MAX;
    for (size_t i = RUNAWAY_DEPTH / 4; i < RUNAWAY_DEPTH / 2; i++) {
        DEFER(buffer_deinit) struct buffer words = {0};
        append_frame(&words, &stack->frames[i], true);
        if (!stack->frames[i].inlined)
            least = MIN(least, hash_of(&words));
    }
    return least;
}

// Code through which every thread of its language or system fails or waits.
static bool is_machinery(const struct frame *frame)
{
    static const char *const modules[] = {"ntdll*", "kernel32*",  "kernelbase*", "ucrtbase*",
                                          "msvcr*", "vcruntime*", "coreclr*"};
    for (size_t i = 0; frame->module && i < COUNT_OF(modules); i++)
        if (wildcard_match(modules[i], frame->module, true))
            return true;
    return frame_is_library(frame);
}

// How many it found.
static size_t append_frames(struct buffer *words, const struct triaged_thread *thread, size_t start,
                            bool own_only)
{
    size_t taken = 0;
    for (size_t i = start; i < thread->stack.count && taken < PLACE_FRAMES; i++) {
        const struct frame *frame = &thread->stack.frames[i];
        if (!frame->inlined && !frame->stale && !(own_only && is_machinery(frame)))
            append_frame(words, frame, taken++ || thread->class != CLASS_RUNNING);
    }
    return taken;
}

// Inlined frames are left out, because they are known only where debug information is at hand.
static uint64_t thread_place(const struct triaged_thread *thread, size_t crash_site)
{
    const struct stack *stack = &thread->stack;
    bool crashed = thread->class == CLASS_CRASHED;
    if (crashed && stack->count >= RUNAWAY_DEPTH)
        return recursion_place(stack);
    size_t start = thread->watch.has_loop_frame ? thread->watch.loop_frame
                   : crashed                    ? crash_site
                                                : thread->reading.first_frame;
    start = start < stack->count ? start : 0;
    DEFER(buffer_deinit) struct buffer words = {0};
    if (!append_frames(&words, thread, start, true))
        append_frames(&words, thread, start, false);
    return hash_of(&words);
}

// Every place of a deadlock matters. Elsewhere threads come and go, and the commonest counts.
static void append_places(struct buffer *words, const hash_vec *sorted, bool all)
{
    uint64_t commonest = 0;
    for (size_t i = 0, run, longest = 0; i < sorted->count; i += run) {
        for (run = 1; i + run < sorted->count && sorted->items[i + run] == sorted->items[i];)
            run++;
        if (all)
            buffer_printf(words, " %" PRIx64, sorted->items[i]);
        else if (run > longest)
            commonest = sorted->items[i];
        longest = MAX(longest, run);
    }
    buffer_printf(words, " %" PRIx64, commonest);
}

struct problem_signature signature_of(const char *kind, const struct buffer *words)
{
    struct problem_signature signature;
    snprintf(signature.text, sizeof signature.text, "%s-%016" PRIx64, kind, hash_of(words));
    return signature;
}

void signature_append_place(struct buffer *words, const struct stack *stack)
{
    struct triaged_thread parked = {.stack = *stack, .class = CLASS_WAITING};
    if (!append_frames(words, &parked, 0, true))
        append_frames(words, &parked, 0, false);
}

// The thread that ends the program may only have awaited the one that threw.
static struct problem_signature exception_signature(const struct managed_exception *exception)
{
    DEFER(buffer_deinit) struct buffer words = {0};
    for (; exception; exception = exception->inner) {
        buffer_printf(&words, "%s\n", exception->type);
        size_t own = dotnet_own_frame(&exception->stack);
        signature_append_place(&words, &(struct stack){exception->stack.frames + own,
                                                       .count = exception->stack.count - own});
    }
    return signature_of("crash", &words);
}

struct problem_signature finding_signature(const struct triage *triage,
                                           const struct finding *finding)
{
    if (finding->signature) {
        struct problem_signature given;
        snprintf(given.text, sizeof given.text, "%s", finding->signature);
        return given;
    }
    if (triage->unhandled && string_equal(finding->kind, "crash"))
        return exception_signature(triage->unhandled);
    bool skips_holder = string_equal(finding->kind, "convoy") && finding->threads.count > 1;
    DEFER(vec_deinit) hash_vec places = {0};
    for (size_t i = skips_holder; i < finding->threads.count; i++)
        vec_push(&places,
                 thread_place(&triage->threads.items[finding->threads.items[i]], finding->site));
    vec_sort(&places, compare_u64);
    DEFER(buffer_deinit) struct buffer words = {0};
    buffer_puts(&words, finding->kind);
    if (string_equal(finding->kind, "crash") && triage->target->crash.name)
        buffer_printf(&words, " %s", triage->target->crash.name);
    append_places(&words, &places, string_equal(finding->kind, "deadlock"));
    return signature_of(finding->kind, &words);
}
