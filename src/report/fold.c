#include "report/fold.h"

#include <string.h>

#include "base/strings.h"
#include "threads/phrase.h"

enum {
    WIDTH = 100,
    LONGEST_PERIOD = 8, // of a recursion, in frames
    FEWEST_REPEATS = 3,
    FUNCTION_WIDTH = 110,
};

void fold_paragraph(struct text *text, enum text_style style, const char *lead, const char *body,
                    unsigned indent)
{
    text_styled(text, style, "%s", lead);
    size_t column = strlen(lead);
    for (bool first = true; *body; first = false) {
        size_t length = strcspn(body, " ");
        if (!first && column + 1 + length > WIDTH) {
            text_print(text, "\n%*s", (int)indent, "");
            column = indent;
        } else if (!first) {
            text_print(text, " ");
            column++;
        }
        text_print(text, "%.*s", (int)length, body);
        column += length;
        body += length + strspn(body + length, " ");
    }
    text_print(text, "\n");
}

static bool starts_thread(const struct frame *frame)
{
    static const char *const names[] = {
        "start",  "start_thread",        "thread_start",      "clone",
        "clone3", "BaseThreadInitThunk", "RtlUserThreadStart"};
    for (size_t i = 0; frame->function && i < COUNT_OF(names); i++)
        if (string_equal(names[i], frame->function + strspn(frame->function, "_")))
            return true;
    return frame_is_library(frame);
}

// Whatever lies beneath this is start-up code, named or not.
static bool calls_main(const struct frame *frame)
{
    return frame->function && (string_starts(frame->function, "__libc_start_") ||
                               string_ends(frame->function, "::__rust_begin_short_backtrace"));
}

static bool same_function(const struct frame *a, const struct frame *b)
{
    return string_equal(a->function, b->function) && string_equal(a->module, b->module) &&
           (a->function || a->address == b->address);
}

// How many times the frames from `at` on repeat themselves, and with which period.
static size_t find_repeats(const struct frame *frames, size_t at, size_t end, size_t *period)
{
    for (*period = 1; *period <= LONGEST_PERIOD; ++*period) {
        size_t next = at + *period;
        while (next < end && same_function(&frames[next], &frames[next - *period]))
            next++;
        if (next <= end && (next - at) / *period >= FEWEST_REPEATS)
            return (next - at) / *period;
    }
    *period = 1;
    return 1;
}

static void write_frame(struct text *text, const struct stack *stack, size_t index, bool shorten)
{
    struct frame frame = stack->frames[index];
    char name[FUNCTION_WIDTH + sizeof "..."];
    if (shorten && frame.function && strlen(frame.function) > FUNCTION_WIDTH) {
        snprintf(name, sizeof name, "%.*s...", FUNCTION_WIDTH, frame.function);
        frame.function = name;
    }
    text_styled(text, TEXT_FAINT, "    #%-2zu ", index);
    text_frame(text, &frame);
    text_print(text, "\n");
}

static void write_end(struct text *text, enum stack_end end)
{
    static const char *const reasons[] = {
        [STACK_END_NO_CONTEXT] = "the evidence has no stack for it",
        [STACK_END_NO_MEMORY] = "the rest of the stack is not in the evidence",
        [STACK_END_LOST] = "no caller could be found",
        [STACK_END_TOO_DEEP] = "cut at the frame limit",
    };
    if (reasons[end])
        text_styled(text, TEXT_FAINT, "    (%s)\n", reasons[end]);
}

void fold_stack(struct text *text, const struct stack *stack, size_t first, size_t most)
{
    bool folds = most != SIZE_MAX;
    size_t end = stack->count, at = folds ? first : 0;
    for (size_t i = end; folds && i > at + 1; i--)
        if (calls_main(&stack->frames[i - 1]))
            end = i - 1;
    while (folds && end > at && starts_thread(&stack->frames[end - 1]))
        end--;
    if (end <= at + 1)
        end = stack->count;
    for (size_t lines = 0; at < end && (lines < most || at + 1 == end);) {
        size_t period = 1, repeats = folds ? find_repeats(stack->frames, at, end, &period) : 1;
        for (size_t i = 0; i < period; i++)
            write_frame(text, stack, at + i, folds);
        if (repeats > 1)
            text_styled(text, TEXT_FAINT, "        ... recursion: %s %s more times\n",
                        period == 1 ? "that frame" : "those frames",
                        text_count(repeats - 1).string);
        at += period * repeats;
        lines += period + (repeats > 1);
    }
    if (at < end)
        text_styled(text, TEXT_FAINT, "        ... %s more frames\n", text_count(end - at).string);
    else
        write_end(text, stack->end);
}
