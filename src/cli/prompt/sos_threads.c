// clrstack, !threads, syncblk and pe: the managed threads and what they are doing.
#include "cli/prompt/sos.h"
#include "dotnet/clr_exceptions.h"

enum {
    FRAME_LIMIT = 100000,
    INNER_LIMIT = 32,
    TEXT_LIMIT = 16 * 1024,
};

struct listed_stack {
    size_t index; // of the target's thread
    clr_frame_vec frames;
    bool is_whole;
};

typedef VEC(struct listed_stack) stack_vec;

static void stacks_deinit(stack_vec *stacks)
{
    vec_each (stack, stacks)
        vec_deinit(&stack->frames);
    vec_deinit(stacks);
}

// The number that ~ gives it; as text, since it may have none.
static struct quantity thread_number(const struct session *session, int64_t id)
{
    struct quantity number = {"XXXX"};
    const struct target *target = session->evidence->target;
    vec_each (thread, &target->threads)
        if (id && thread->id == id)
            snprintf(number.string, sizeof number.string, "%td", thread - target->threads.items);
    return number;
}

static struct error *not_managed(const struct session *session)
{
    return error_remedy(error_new("thread %zu is not a managed thread", session->thread),
                        "`!threads` lists those that are");
}

static void print_line(struct text *out, struct clr *clr, const struct clr_frame *frame)
{
    struct frame named = frame->method ? clr_named_frame(clr, frame) : (struct frame){0};
    if (named.line)
        text_print(out, " [%s @ %" PRIu32 "]", named.file, named.line);
}

static void print_stack(struct session *session, struct clr *clr, bool with_lines,
                        const struct listed_stack *stack)
{
    struct text *out = session->out;
    text_print(out, "OS Thread Id: 0x%" PRIx64 " (%zu)\n%16s %16s Call Site\n",
               session->evidence->target->threads.items[stack->index].id, stack->index, "Child SP",
               "IP");
    vec_each (frame, &stack->frames) {
        text_print(out, "%016" PRIX64 " %016" PRIX64, frame->sp, frame->pc);
        if (frame->transition)
            text_print(out, " [%s: %016" PRIx64 "]", frame->transition, frame->sp);
        if (frame->method || !frame->transition)
            text_print(out, " %s", frame->method ? frame->method->signature : "<unknown>");
        if (with_lines)
            print_line(out, clr, frame);
        text_print(out, "\n");
    }
    if (!stack->is_whole)
        text_print(out, "<the runtime's walk failed here; `k` may show more>\n");
}

static struct error *run_clrstack(struct session *session, const struct prompt_call *call)
{
    bool all = false, without_lines = false;
    const struct sos_option options[] = {{"-all", .on = &all}, {"-n", .on = &without_lines}, {0}};
    TRY(sos_parse(session, call->arguments, options, NULL, 0));
    DEFER(vec_deinit) clr_thread_vec threads = {0};
    DEFER(stacks_deinit) stack_vec stacks = {0};
    SCOPED(clr_resume) struct clr *clr = NULL;
    TRY(sos_still_runtime(session, &clr));
    TRY(clr_read_threads(clr, &threads));
    for (size_t i = 0; i < clr->target->threads.count; i++) {
        if (!all && i != session->thread)
            continue;
        const struct clr_thread *thread =
            clr_thread_with_id(&threads, clr->target->threads.items[i].id);
        if (thread) {
            struct listed_stack *stack = vec_push(&stacks, (struct listed_stack){.index = i});
            stack->is_whole = clr_read_frames(clr, thread, FRAME_LIMIT, &stack->frames);
        }
    }
    clr_resume(clr);
    TRY(clr_check(clr));
    vec_each (stack, &stacks)
        print_stack(session, clr, !without_lines, stack);
    return stacks.count ? NULL : not_managed(session);
}

static const struct prompt_command clrstack_command = {
    .names = "!clrstack",
    .group = PROMPT_DOTNET,
    .usage = "!clrstack [-all] [-n]",
    .summary = "show the managed stack of this thread, or of all",
    .details = "  -n  leave out source lines\n",
    .run = run_clrstack,
};
REGISTER(prompt_commands, clrstack_command);

static struct error *run_threads(struct session *session, const struct prompt_call *call)
{
    TRY(session_expect_end(session, call->arguments));
    DEFER(vec_deinit) clr_thread_vec threads = {0};
    struct clr *clr = NULL;
    TRY(sos_runtime(session, &clr));
    TRY(clr_read_threads(clr, &threads));
    SCOPED(error_free) struct error *moving = clr_check_objects(clr);
    struct text *out = session->out;
    text_print(out,
               "ThreadCount:      %zu\n DBG   ID     OSID ThreadOBJ           State GC Mode     "
               "Exception\n",
               threads.count);
    vec_each (thread, &threads) {
        text_print(out, "%4s %4u %8" PRIx64 " %016" PRIX64 " %8x %-11s",
                   thread_number(session, thread->id).string, thread->data.managed_id, thread->id,
                   thread->address, thread->data.state,
                   thread->data.cooperative ? "Cooperative" : "Preemptive");
        if (thread->is_finalizer)
            text_print(out, " (Finalizer)");
        uint64_t object = clr_current_exception(clr, thread);
        const struct clr_type *thrown = moving ? NULL : clr_type_of(clr, object);
        if (thrown)
            text_print(out, " %s %016" PRIx64, thrown->name, object);
        else if (moving && object)
            text_print(out, " <an exception, which a GC may be moving>");
        text_print(out, "\n");
    }
    return NULL;
}

static const struct prompt_command threads_command = {
    .names = "!clrthreads !threads",
    .group = PROMPT_DOTNET,
    .usage = "!threads, !clrthreads",
    .summary = "list the managed threads and their last exceptions",
    .run = run_threads,
};
REGISTER(prompt_commands, threads_command);

static void print_monitor(struct session *session, struct clr *clr, const clr_thread_vec *threads,
                          const struct clr_monitor *monitor)
{
    const struct dacp_sync_block *data = &monitor->data;
    int64_t owner = 0;
    vec_each (thread, threads)
        owner = thread->address == data->owner ? thread->id : owner;
    const struct clr_type *type = clr_type_of(clr, data->object);
    text_print(session->out, "%5u %016" PRIX64 " %12u %9u %016" PRIX64 " ", monitor->index,
               data->address, data->held, data->recursion, data->owner);
    if (data->owner)
        text_print(session->out, "%4" PRIx64 " %3s", owner, thread_number(session, owner).string);
    else
        text_print(session->out, "%8s", "none");
    text_print(session->out, "   %016" PRIx64 " %s\n", data->object, type ? type->name : "");
}

static struct error *run_syncblk(struct session *session, const struct prompt_call *call)
{
    bool all = false;
    TRY(sos_parse(session, call->arguments, (const struct sos_option[]){{"-all", .on = &all}, {0}},
                  NULL, 0));
    DEFER(vec_deinit) clr_thread_vec threads = {0};
    DEFER(clr_monitors_deinit) struct clr_monitors monitors = {0};
    SCOPED(clr_resume) struct clr *clr = NULL;
    TRY(sos_still_runtime(session, &clr));
    TRY(clr_read_threads(clr, &threads));
    TRY(clr_check_objects(clr));
    TRY(clr_read_monitors(clr, &monitors));
    clr_resume(clr);
    text_print(session->out, "Index         SyncBlock MonitorHeld Recursion Owning Thread Info     "
                             "     SyncBlock Owner\n");
    vec_each (monitor, &monitors.used)
        if (all || monitor->data.held)
            print_monitor(session, clr, &threads, monitor);
    text_print(session->out,
               "-----------------------------\nTotal           %u\nFree            %zu\n",
               monitors.total, monitors.total - monitors.used.count);
    return NULL;
}

static const struct prompt_command syncblk_command = {
    .names = "!syncblk",
    .group = PROMPT_DOTNET,
    .usage = "!syncblk [-all]",
    .summary = "list the monitors that threads have competed for, and their owners",
    .details = "MonitorHeld counts one for the owner and two for each waiter.\n"
               "`threads` tells who the waiters are.\n",
    .run = run_syncblk,
};
REGISTER(prompt_commands, syncblk_command);

static uint64_t reference_in(struct clr *clr, uint64_t object, const char *field)
{
    return clr_word(clr, clr_field_address(clr, object, field));
}

static void print_text_field(struct text *out, struct clr *clr, uint64_t object, const char *label,
                             const char *field)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    bool has_text = clr_string_text(clr, reference_in(clr, object, field), TEXT_LIMIT, &text);
    text_print(out, "%s%s\n", label, has_text ? buffer_text(&text) : "<none>");
}

static void print_trace(struct text *out, struct clr *clr, uint64_t exception, bool with_lines)
{
    DEFER(vec_deinit) clr_frame_vec frames = {0};
    clr_exception_frames(clr, exception, &frames);
    text_print(out, "StackTrace (generated):\n%s\n",
               frames.count ? "    SP               IP               Function" : "<none>");
    vec_each (frame, &frames) {
        const struct clr_method *method = frame->method;
        text_print(out, "    %016" PRIX64 " %016" PRIX64 " %s!%s", frame->sp, frame->pc,
                   method && method->module ? method->module : "UNKNOWN",
                   method ? method->signature : "<unknown>");
        if (with_lines)
            print_line(out, clr, frame);
        text_print(out, "\n");
    }
}

// Returns the inner exception, or 0.
static uint64_t print_exception(struct text *out, struct clr *clr, uint64_t object, bool with_lines)
{
    const struct clr_type *type = clr_type_of(clr, object);
    uint64_t inner = reference_in(clr, object, "_innerException");
    const struct clr_type *inner_type = clr_type_of(clr, inner);
    text_print(out, "Exception object: %016" PRIx64 "\nException type:   %s\n", object,
               type ? type->name : "<unknown>");
    print_text_field(out, clr, object, "Message:          ", "_message");
    if (inner_type)
        text_print(out, "InnerException:   %s, Use !pe %016" PRIx64 " to see more.\n",
                   inner_type->name, inner);
    else
        text_print(out, "InnerException:   <none>\n");
    print_trace(out, clr, object, with_lines);
    text_print(out, "\n");
    print_text_field(out, clr, object, "StackTraceString: ", "_stackTraceString");
    text_print(out, "HResult: %" PRIx64 "\n",
               clr_number(clr, clr_field_address(clr, object, "_HResult"), 4));
    return inner_type ? inner : 0;
}

static struct error *find_thrown(struct session *session, struct clr *clr, uint64_t *out)
{
    const struct thread *current = NULL;
    DEFER(vec_deinit) clr_thread_vec threads = {0};
    TRY(session_need_thread(session, &current));
    TRY(clr_read_threads(clr, &threads));
    const struct clr_thread *thread = clr_thread_with_id(&threads, current->id);
    if (!thread)
        return not_managed(session);
    *out = clr_current_exception(clr, thread);
    return NULL;
}

static struct error *run_pe(struct session *session, const struct prompt_call *call)
{
    bool nested = false, with_lines = false;
    uint64_t object = 0;
    const struct sos_option options[] = {
        {"-nested", .on = &nested}, {"-lines", .on = &with_lines}, {.name = "/d"}, {0}};
    TRY(sos_parse(session, call->arguments, options, &object, 1));
    struct clr *clr = NULL;
    TRY(sos_runtime(session, &clr));
    TRY(clr_check_objects(clr));
    if (!object)
        TRY(find_thrown(session, clr, &object));
    if (!object) {
        text_print(session->out, "There is no current managed exception on this thread\n");
        return NULL;
    }
    const struct clr_type *type = clr_type_of(clr, object);
    if (!type)
        return sos_no_object(clr, object);
    if (!clr_type_derives(clr, type, "System.Exception"))
        return error_remedy(error_new("%" PRIx64 " is a %s, not an exception", object, type->name),
                            "`dumpheap -type Exception` lists exceptions");
    for (int i = 0; (object = print_exception(session->out, clr, object, with_lines)) && nested &&
                    i < INNER_LIMIT;
         i++)
        text_print(session->out, "\n");
    return clr_check(clr);
}

static const struct prompt_command pe_command = {
    .names = "!pe !printexception",
    .group = PROMPT_DOTNET,
    .usage = "!pe [-nested] [-lines] [OBJECT]",
    .summary = "show an exception, by default this thread's last",
    .details = "  -nested  also show the inner exceptions\n"
               "  -lines   add source lines\n",
    .run = run_pe,
};
REGISTER(prompt_commands, pe_command);
