#include <inttypes.h>

#include "base/buffer.h"
#include "report/fold.h"
#include "report/tasks.h"
#include "threads/phrase.h"

enum {
    LOG_TAIL = 10,
    ALTERNATIVE_FRAMES = 4,
};

static const double WORTH_SHOWING = 0.01;

static bool is_chosen(const struct tasks_view *view, size_t index)
{
    return !view->chosen || view->chosen[index];
}

static void write_heading(struct text *text, const struct tasks_view *view)
{
    const struct target *target = view->triage->target;
    const struct kernel_dump *dump = view->dump;
    DEFER(arena_deinit) struct arena arena = {0};
    text_print(text, "%s", target->kind);
    if (dump->has_ram_base)
        text_print(text, " at 0x%" PRIx64, dump->ram_base);
    if (dump->release)
        text_print(text, ": Linux %s, %s, %s", dump->release, cpu_info(target->cpu)->name,
                   phrase_count(&arena, dump->cpu_count, "CPU"));
    text_print(text, "%s %s\n", dump->release ? "," : ":",
               phrase_count(&arena, dump->tasks.count, "task"));
    vec_each (finding, &view->triage->findings) {
        text_print(text, "\n");
        fold_paragraph(text, TEXT_ALARM, "Finding: ", finding->summary, 2);
    }
}

static void write_number(struct text *text, int width, int64_t value)
{
    if (value == TASK_UNKNOWN)
        text_print(text, " %*s", width, "-");
    else
        text_print(text, " %*" PRId64, width, value);
}

static const char *name_of(const struct tasks_view *view, size_t index)
{
    const char *name = view->triage->target->threads.items[index].name;
    return name ? name : "-";
}

static void write_table(struct text *text, const struct tasks_view *view)
{
    int digits = (int)view->dump->word_size * 2;
    text_styled(text, TEXT_STRONG, "\n%-*s %-16s %-17s %6s %7s %8s %3s\n", digits, "TASK",
                "COMMAND", "STATE", "UID", "PID", "FLAGS", "CPU");
    for (size_t i = 0; i < view->dump->tasks.count; i++) {
        const struct kernel_task *task = &view->dump->tasks.items[i];
        if (!is_chosen(view, i) || !task->address)
            continue;
        text_print(text, "%0*" PRIx64 " %-16s ", digits, task->address, name_of(view, i));
        text_styled(text, task->on_cpu || task->state == 'D' ? TEXT_STRONG : TEXT_PLAIN, "%c %-15s",
                    task->state ? task->state : '?',
                    task->on_cpu ? "current" : kernel_state_name(task->state));
        write_number(text, 6, task->uid);
        write_number(text, 7, task->pid);
        if (task->flags == TASK_UNKNOWN)
            text_print(text, " %8s", "-");
        else
            text_print(text, " %08" PRIx64, (uint64_t)task->flags);
        write_number(text, 3, task->cpu);
        text_print(text, "\n");
    }
}

static size_t stale_count(const struct stack *stack)
{
    size_t count = 0;
    while (count < stack->count && stack->frames[count].stale)
        count++;
    return count;
}

static void write_chain_frames(struct text *text, const struct recovered_chain *chain, size_t first,
                               size_t end)
{
    size_t stale = stale_count(&chain->stack);
    for (size_t i = first; i < end; i++) {
        struct frame frame = chain->stack.frames[i];
        bool doubtful = i >= stale && i - stale < chain->doubtful;
        frame.trust = TRUST_FRAME_POINTER;
        text_styled(text, TEXT_FAINT, "    #%-2zu ", i);
        text_frame(text, &frame);
        text_styled(text, TEXT_STRONG, "%s", doubtful ? " (doubtful)" : "");
        text_print(text, "\n");
    }
}

static void write_restore(struct text *text, const struct recovered_chain *chain)
{
    text_print(text, "    r.s sp 0x%" PRIx64 "\n    r.s pc 0x%" PRIx64 "\n", chain->sp, chain->pc);
}

static void write_alternatives(struct text *text, const struct tasks_view *view,
                               const struct kernel_task *task)
{
    for (size_t i = 1; i < task->chain_count; i++) {
        const struct recovered_chain *chain = &task->chains[i];
        if (!view->all && i > 1 && chain->likelihood < WORTH_SHOWING)
            break;
        text_styled(text, TEXT_STRONG, "  Alternative %zu", i);
        text_print(text, "%s%s:\n", chain->inside ? ", inside " : "",
                   chain->inside ? chain->inside : "");
        size_t first = view->all ? 0 : stale_count(&chain->stack);
        size_t end =
            view->all ? chain->stack.count : MIN(chain->stack.count, first + ALTERNATIVE_FRAMES);
        write_chain_frames(text, chain, first, end);
        if (end < chain->stack.count)
            text_styled(text, TEXT_FAINT, "        ... %zu more\n", chain->stack.count - end);
        if (view->all)
            write_restore(text, chain);
    }
}

static void write_recovery(struct text *text, const struct tasks_view *view,
                           const struct kernel_task *task)
{
    const struct recovered_chain *best = task->chains;
    DEFER(buffer_deinit) struct buffer words = {0};
    buffer_puts(&words, "A call that has returned looks like a live one, so the top is a guess.");
    if (best->inside)
        buffer_printf(&words,
                      " The likeliest place is inside %s, or a leaf function that it called.",
                      best->inside);
    if (task->user_mode == USER_MODE_LIKELY)
        buffer_puts(&words, " The task was probably in user mode: its last entry to the kernel had "
                            "ended. All these frames are then from earlier.");
    else if (task->user_mode == USER_MODE_POSSIBLE)
        buffer_puts(
            &words,
            " The task may have been in user mode; all these frames are then from earlier.");
    fold_paragraph(text, TEXT_STRONG, "  Recovered without registers. ", words.data, 2);
    write_chain_frames(text, best, 0, best->stack.count);
    if (best->stack.end != STACK_END_COMPLETE)
        fold_stack(text, &(struct stack){.end = best->stack.end}, 0, SIZE_MAX);
    text_styled(text, TEXT_STRONG, "  In TRACE32:\n");
    write_restore(text, best);
    write_alternatives(text, view, task);
}

static void write_words(struct text *text, const struct tasks_view *view,
                        const struct kernel_task *task)
{
    static const char *const roles[] = {
        [WORD_PLAIN] = "",
        [WORD_LIVE_RECORD] = "  <- frame record",
        [WORD_STALE_RECORD] = "  <- frame record, probably returned",
        [WORD_OTHER_RECORD] = "  <- frame record of another chain",
    };
    int digits = (int)view->dump->word_size * 2;
    text_styled(text, TEXT_STRONG, "  Raw stack:\n");
    for (const struct stack_word *word = task->words; word < task->words + task->word_count;
         word++) {
        text_print(text, "    %0*" PRIx64 ": %0*" PRIx64 "%s%s", digits, word->address, digits,
                   word->value, word->symbol ? "  " : "", word->symbol ? word->symbol : "");
        text_styled(text, word->role == WORD_LIVE_RECORD ? TEXT_STRONG : TEXT_FAINT, "%s",
                    roles[word->role]);
        text_print(text, "\n");
    }
}

static void write_task(struct text *text, const struct tasks_view *view, size_t index)
{
    const struct kernel_task *task = &view->dump->tasks.items[index];
    const struct triaged_thread *thread = &view->triage->threads.items[index];
    DEFER(arena_deinit) struct arena arena = {0};
    text_styled(text, TEXT_STRONG, "\nTask %s: ", phrase_thread(&arena, thread));
    text_print(text, "%s", task->on_cpu ? "current" : kernel_state_name(task->state));
    if (task->on_cpu && task->cpu != TASK_UNKNOWN)
        text_print(text, " on CPU %" PRId64, task->cpu);
    text_print(text, "%s%s", task->in_interrupt ? ", in an interrupt" : "",
               task->user_mode == USER_MODE_YES ? ", in user mode" : "");
    if (task->stack_used)
        text_print(text, "; has used %s of %s of stack", text_bytes(task->stack_used).string,
                   text_bytes(task->stack_size).string);
    text_print(text, "\n");
    if (task->chain_count)
        write_recovery(text, view, task);
    else
        fold_stack(text, &thread->stack, 0, SIZE_MAX);
    if (task->word_count)
        write_words(text, view, task);
}

// Tasks that sleep in the same place share one stack.
static void write_group(struct text *text, const struct tasks_view *view, const index_vec *members)
{
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(buffer_deinit) struct buffer names = {0};
    vec_each (index, members)
        buffer_printf(&names, "%s%s", names.size ? ", " : "",
                      phrase_thread(&arena, &view->triage->threads.items[*index]));
    text_print(text, "\n");
    fold_paragraph(text, TEXT_STRONG,
                   arena_printf(&arena, "%s: ", phrase_count(&arena, members->count, "task")),
                   names.data, 2);
    fold_stack(text, &view->triage->threads.items[members->items[0]].stack, 0, SIZE_MAX);
}

static bool stands_alone(const struct tasks_view *view, size_t index)
{
    const struct kernel_task *task = &view->dump->tasks.items[index];
    return view->all || view->chosen || task->word_count || task->chain_count || task->on_cpu ||
           task->state == 'D';
}

static bool comes_first(const struct kernel_task *task)
{
    return task->on_cpu || task->chain_count;
}

static void write_stacks(struct text *text, const struct tasks_view *view)
{
    const struct kernel_task *tasks = view->dump->tasks.items;
    size_t count = view->dump->tasks.count;
    for (size_t i = 0; i < count; i++)
        if (is_chosen(view, i) && comes_first(&tasks[i]))
            write_task(text, view, i);
    DEFER(vec_deinit) index_vec members = {0};
    SCOPED(free) bool *written = xcalloc(view->triage->groups.count + 1, sizeof *written);
    for (size_t i = 0; i < count; i++) {
        const struct triaged_thread *thread = &view->triage->threads.items[i];
        // A pasted table has no stacks.
        if (!is_chosen(view, i) || comes_first(&tasks[i]) ||
            (!thread->stack.count && !view->dump->release))
            continue;
        if (stands_alone(view, i)) {
            write_task(text, view, i);
        } else if (!written[thread->group]) {
            written[thread->group] = true;
            members.count = 0;
            vec_each (member, &view->triage->groups.items[thread->group].threads)
                if (!stands_alone(view, *member))
                    vec_push(&members, *member);
            if (members.count > 1)
                write_group(text, view, &members);
            else
                write_task(text, view, i);
        }
    }
}

static void write_log(struct text *text, const struct kernel_dump *dump, size_t first)
{
    for (const struct log_line *line = dump->log.items + first;
         line < dump->log.items + dump->log.count; line++) {
        if (line->continues) // as dmesg shows it
            text_print(text, "%15s%s\n", "", line->text);
        else
            text_print(text, "[%5" PRIu64 ".%06" PRIu64 "] %s\n", line->time_ns / 1000000000,
                       line->time_ns / 1000 % 1000000, line->text);
    }
}

void tasks_text_log(struct text *text, const struct kernel_dump *dump)
{
    if (dump->log.count)
        write_log(text, dump, 0);
}

void tasks_text(struct text *text, const struct tasks_view *view)
{
    const struct kernel_dump *dump = view->dump;
    write_heading(text, view);
    if (dump->tasks.count && dump->tasks.items[0].address)
        write_table(text, view);
    write_stacks(text, view);
    if (dump->log.count && !view->chosen) {
        bool whole = view->all || dump->log.count <= LOG_TAIL;
        text_styled(text, TEXT_STRONG, "\n%s\n",
                    whole ? "The kernel log:"
                          : "The end of the kernel log (--log prints all of it):");
        write_log(text, dump, whole ? 0 : dump->log.count - LOG_TAIL);
    }
    text_own_lines(text, view->triage->target->notes.count ? "\n" : "");
    vec_each (note, &view->triage->target->notes)
        fold_paragraph(text, TEXT_STRONG, "Note: ", *note, 2);
}
