// k and .frame.
#include <inttypes.h>

#include "cli/prompt/layout.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"

enum {
    DEFAULT_FRAMES = 0x100
};

struct stack_view {
    struct session *session;
    const struct thread *thread;
    struct stack stack;
    bool numbers, stack_pointers, return_addresses, stack_words, source, trust; // the columns
};

static struct error *view_open(struct session *session, const char *modifiers,
                               struct stack_view *view)
{
    const struct thread *thread;
    TRY(session_need_thread(session, &thread));
    bool clean = strchr(modifiers, 'c');
    bool unwound = thread->registers.known && !thread->stack.count;
    *view = (struct stack_view){
        .session = session,
        .thread = thread,
        .stack = unwind_thread(session->evidence->unwinder, thread),
        .numbers = !clean || strchr(modifiers, 'n'),
        .stack_pointers = !clean && unwound,
        .stack_words = !clean && unwound && strpbrk(modifiers, "bv"),
        .source = !clean && !strchr(modifiers, 'L'),
        .trust = strchr(modifiers, 'v'),
    };
    for (size_t i = 0; i < view->stack.count && !clean; i++)
        view->return_addresses |= view->stack.frames[i].has_address;
    return NULL;
}

static unsigned words_shown(const struct stack_view *view)
{
    return view->session->evidence->target->cpu == CPU_X86 ? 3 : 4;
}

static void print_heading(const struct stack_view *view)
{
    struct text *out = view->session->out;
    int width = layout_address_width(view->session);
    if (view->numbers)
        text_print(out, " # ");
    if (view->stack_pointers)
        text_print(out, "%-*s ", width, "Child-SP");
    if (view->return_addresses)
        text_print(out, "%-*s ", width, "RetAddr");
    if (view->stack_words)
        text_print(out, ": %-*s: ", (width + 1) * (int)words_shown(view), "Args to Child");
    text_print(out, "Call Site\n");
}

static void print_cell(const struct stack_view *view, bool known, uint64_t value)
{
    struct session *session = view->session;
    text_print(session->out, "%.*s ", layout_address_width(session),
               known ? layout_address(session, value).string : "--------`--------");
}

static void print_stack_words(const struct stack_view *view, uint64_t cfa)
{
    struct target *target = view->session->evidence->target;
    text_print(view->session->out, ": ");
    for (uint64_t i = 0; i < words_shown(view); i++) {
        uint64_t word = 0, address = cfa + i * cpu_info(target->cpu)->pointer_size;
        bool known = cfa && target_read_pointer(target, address, &word);
        print_cell(view, known, word);
    }
    text_print(view->session->out, ": ");
}

static void print_row(const struct stack_view *view, size_t index, const struct frame_state *state)
{
    struct session *session = view->session;
    const struct frame *frame = &view->stack.frames[index];
    if (view->numbers)
        text_print(session->out, "%02zx ", index);
    if (view->stack_pointers && frame->inlined) {
        text_print(session->out, "%s ",
                   layout_address_width(session) > 8 ? "(Inline Function)" : "(Inline)");
    } else if (view->stack_pointers) {
        unsigned sp = cpu_info(session->evidence->target->cpu)->sp;
        print_cell(view, registers_known(&state->registers, sp), state->registers.value[sp]);
    }
    if (view->return_addresses && index + 1 == view->stack.count)
        print_cell(view, view->stack.end == STACK_END_COMPLETE, 0);
    else if (view->return_addresses)
        print_cell(view, !frame->inlined && frame[1].has_address, frame[1].address);
    if (view->stack_words)
        print_stack_words(view, frame->inlined ? 0 : state->cfa);

    layout_frame(session, frame, view->source);
    if (frame->inlined && !view->stack_pointers)
        text_styled(session->out, TEXT_FAINT, " (inlined)");
    if (frame->stale)
        text_styled(session->out, TEXT_FAINT, " (probably returned)");
    if (view->trust || frame->trust == TRUST_SCAN)
        text_styled(session->out, TEXT_FAINT, " (found by %s)", frame_trust_name(frame->trust));
    text_print(session->out, "\n");
}

static struct error *print_rows(const struct stack_view *view, size_t first, size_t count)
{
    SCOPED(free) struct frame_state *states = xcalloc(count + 1, sizeof *states);
    if (view->stack_pointers)
        unwind_frame_states(view->session->evidence->unwinder, &view->thread->registers, first,
                            states, count);
    for (size_t i = 0; i < count; i++) {
        TRY(session_check_interrupt(view->session));
        print_row(view, first + i, &states[i]);
    }
    return NULL;
}

static const char *ending(struct stack stack)
{
    switch (stack.end) {
    case STACK_END_NO_CONTEXT:
        return "there are no registers to start from";
    case STACK_END_NO_MEMORY:
        return "the rest of the stack is not in the evidence";
    case STACK_END_LOST:
        return "no further caller was found";
    case STACK_END_TOO_DEEP:
        return "the stack goes on beyond the frame limit";
    default:
        return stack.count ? NULL : "the evidence has no frames for this thread";
    }
}

static struct error *run_stack(struct session *session, const struct prompt_call *call)
{
    uint64_t limit = DEFAULT_FRAMES;
    if (*call->arguments)
        TRY(masm_evaluate(session, call->arguments, &limit));
    struct stack_view view;
    TRY(view_open(session, call->modifiers, &view));
    if (view.stack.count)
        print_heading(&view);
    TRY(print_rows(&view, 0, MIN(limit, view.stack.count)));
    if (limit >= view.stack.count && ending(view.stack))
        text_styled(session->out, TEXT_FAINT, "(%s)\n", ending(view.stack));
    else if (limit < view.stack.count && !*call->arguments)
        text_styled(session->out, TEXT_FAINT, "(there are more frames: `k %zx` shows all)\n",
                    view.stack.count);
    return NULL;
}

static const struct prompt_command stack_command = {
    .names = "k",
    .modifiers = "bcnpPvL",
    .group = PROMPT_THREADS,
    .usage = "k[bcnvL] [COUNT]",
    .summary = "show the thread's stack",
    .details = "  b  add the words above each return address. They are arguments only where those\n"
               "     go on the stack: on x86-64 and AArch64 the first ones go in registers.\n"
               "  c  only the call sites\n"
               "  n  number the frames, also with c\n"
               "  v  as b, and say how each frame was found\n"
               "  L  leave out source lines\n"
               "kp and kP are taken as k.\n",
    .run = run_stack,
};
REGISTER(prompt_commands, stack_command);

static struct error *run_frame(struct session *session, const struct prompt_call *call)
{
    const char *text = call->arguments;
    bool with_registers = take_word(&text, "/r");
    uint64_t index = session->frame;
    if (*text)
        TRY(masm_evaluate(session, text, &index));
    struct stack_view view;
    TRY(view_open(session, "", &view));
    if (index >= view.stack.count)
        return error_remedy(error_new("thread %zu has no frame 0x%" PRIx64, session->thread, index),
                            "`k` numbers its frames, in hexadecimal");
    session->frame = index;
    TRY(print_rows(&view, index, 1));
    if (!with_registers)
        return NULL;
    const struct registers *innermost;
    TRY(session_need_registers(session, &innermost));
    struct registers registers;
    uint64_t cfa;
    if (!view.stack_pointers ||
        !unwind_frame_registers(session->evidence->unwinder, innermost, index, &registers, &cfa))
        return error_new("the registers of this frame cannot be recovered");
    layout_registers(session, &registers);
    return NULL;
}

static const struct prompt_command frame_command = {
    .names = ".frame",
    .group = PROMPT_THREADS,
    .usage = ".frame [/r] [NUMBER]",
    .summary = "show or choose the current frame; /r adds its registers",
    .run = run_frame,
};
REGISTER(prompt_commands, frame_command);
