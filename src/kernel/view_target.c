// Text pasted from TRACE32 as a target: the tasks of its table, and a stack for each view.
#include <inttypes.h>
#include <string.h>

#include "kernel/view_recover.h"
#include "target/open.h"

enum {
    STACK_WORDS = 2048, // 16 KiB on ARM64, 8 KiB on ARM
    FEWEST_WORDS = 2,
};

struct paste {
    struct target *target;
    struct kernel_dump *dump;
    struct trace32_text text;
    uint64_t stack_size;
    size_t view_count;
    bool keep_words;
};

static void paste_deinit(struct paste *paste)
{
    trace32_deinit(&paste->text);
}

static void add_table(struct paste *paste)
{
    vec_each (row, &paste->text.tasks) {
        struct kernel_task task = kernel_task_unknown();
        task.address = row->address;
        task.pid = row->pid;
        task.uid = row->uid;
        task.flags = row->flags;
        task.cpu = row->cpu;
        task.state = row->state;
        task.on_cpu = row->is_current;
        kernel_dump_add_task(paste->target, paste->dump, &task, row->command)->stack.end =
            STACK_END_NO_CONTEXT;
    }
}

// The named stack that the view lies in; else the nearest, with *inside false; else NULL.
static const struct trace32_stack *named_stack(const struct paste *paste, uint64_t first,
                                               uint64_t last, bool *inside)
{
    const struct trace32_stack *nearest = NULL;
    uint64_t least = UINT64_MAX;
    bool has_member = false;
    vec_each (stack, &paste->text.stacks)
        has_member |= !stack->by_command;
    vec_each (stack, &paste->text.stacks) {
        uint64_t start =
            stack->by_command ? ALIGN_DOWN(stack->start, paste->stack_size) : stack->start;
        uint64_t middle = first + (last - first) / 2;
        uint64_t distance = middle - start < paste->stack_size ? 0
                            : middle > start                   ? middle - start
                                                               : start - middle;
        if (stack->by_command != has_member && distance < least) {
            least = distance;
            nearest = stack;
        }
    }
    *inside = !least;
    return nearest;
}

// The task that the text names for the stack, or else the only one that was running.
static size_t owner_of(const struct paste *paste, const struct trace32_stack *named)
{
    size_t current = NO_THREAD, running = 0;
    for (size_t i = 0; i < paste->text.tasks.count; i++) {
        const struct kernel_task *task = &paste->dump->tasks.items[i];
        if (named && named->task == task->address)
            return task->stack_start ? NO_THREAD : i;
        if (task->on_cpu && task->pid) {
            current = i;
            running++;
        }
    }
    if (running > 1)
        target_note(paste->target, "the text does not say whose stack the view is; paste the "
                                   "task_struct's `stack` too, with the command that showed it");
    return running == 1 && paste->view_count == 1 && !(named && named->task) ? current : NO_THREAD;
}

static void add_view(struct paste *paste, const struct trace32_word *words, size_t count)
{
    struct target *target = paste->target;
    uint64_t first = words->address, last = words[count - 1].address;
    bool inside;
    const struct trace32_stack *named = named_stack(paste, first, last, &inside);
    if (named && !inside)
        target_note(target,
                    "the view at 0x%" PRIx64
                    " lies outside the stack that the text names, at 0x%" PRIx64
                    ": it is probably a neighbouring task's",
                    first, named->start);
    size_t index = named && !inside ? NO_THREAD : owner_of(paste, named);
    if (index == NO_THREAD) {
        struct kernel_task task = kernel_task_unknown();
        task.on_cpu = inside || !named;
        task.address = inside && !paste->text.tasks.count ? named->task : 0;
        index = target->threads.count;
        kernel_dump_add_task(target, paste->dump, &task, NULL)->label =
            arena_printf(&target->arena, "at 0x%" PRIx64, first);
    }
    struct kernel_task *task = &paste->dump->tasks.items[index];
    task->stack_start =
        inside && !named->by_command ? named->start : ALIGN_DOWN(first, paste->stack_size);
    task->stack_size = paste->stack_size;
    target->threads.items[index].stack =
        view_recover(words, count, task->on_cpu, &target->arena, task);
    if (task->on_cpu && task->chain_count && !task_is_kernel_thread(task)) {
        const struct stack *stack = &task->chains->stack;
        const char *root = stack->frames[stack->count - 1].function;
        task->user_mode = root && strstr(root, "ret_from_fork") ? USER_MODE_NO : USER_MODE_POSSIBLE;
    }
    if (!task->chain_count)
        target_note(target,
                    "the view at 0x%" PRIx64
                    " has no chain of frame records, so any return addresses are "
                    "listed as they lie, stale ones too: paste the whole stack, up to its top",
                    first);
    if (!paste->keep_words) {
        task->words = NULL;
        task->word_count = 0;
    }
}

// Stacks are aligned to their size. Views of fewer words than a record are passed over.
static void each_view(struct paste *paste, bool add)
{
    const struct trace32_word *words = paste->text.words.items;
    for (size_t first = 0, end; first < paste->text.words.count; first = end) {
        for (end = first + 1; end < paste->text.words.count; end++) {
            bool crosses = (words[end].address ^ words[end - 1].address) >= paste->stack_size;
            bool chained = false; // as on a kernel with larger stacks
            for (size_t i = first; crosses && i < end && !chained; i++)
                chained = words[i].value - words[end].address < paste->stack_size / 4 &&
                          words[end].address - words[end - 1].address < paste->stack_size;
            if (crosses && !chained)
                break;
        }
        if (end - first >= FEWEST_WORDS && add)
            add_view(paste, words + first, end - first);
        paste->view_count += end - first >= FEWEST_WORDS && !add;
    }
}

static void destroy(struct target *target)
{
    free(target);
}

static struct error *open_paste(struct target_source *source, const struct target_options *options,
                                struct target **out)
{
    static const struct target_ops ops = {.destroy = destroy};
    SCOPED(target_destroy) struct target *target = xcalloc(1, sizeof *target);
    target->ops = &ops;
    target->kind = "TRACE32 listing";
    DEFER(paste_deinit) struct paste paste = {target, .keep_words = options->kernel.raw_stacks};
    trace32_parse(source->file.data, source->file.size, &target->arena, &paste.text);
    paste.dump = kernel_dump_attach(target);
    bool wide =
        paste.text.words.count ? paste.text.words.items->size == 8 : paste.text.wide_addresses;
    paste.dump->word_size = wide ? 8 : 4;
    paste.stack_size = (uint64_t)STACK_WORDS * paste.dump->word_size;
    target->cpu = wide ? CPU_AARCH64 : CPU_UNKNOWN;
    add_table(&paste);
    each_view(&paste, false);
    each_view(&paste, true);
    if (!paste.view_count)
        target_note(target,
                    "the text has no view of a stack: add the output of `d.v %%y.q ADDRESS`, "
                    "with the address from the running task's `stack`");
    if (paste.text.conflicts)
        target_note(target,
                    "%zu words were pasted again with other values; the later ones were taken",
                    paste.text.conflicts);
    if (paste.text.cut_symbols)
        target_note(target,
                    "%zu symbols are cut off, so their frames have no names and may be function "
                    "pointers: widen the window and paste the view again",
                    paste.text.cut_symbols);
    if (target->threads.count)
        *out = TAKE(target);
    return NULL;
}

static const struct target_opener opener = {"TRACE32's view of a kernel stack", OPENER_SIGNATURE,
                                            .open = open_paste};
REGISTER(target_openers, opener);
