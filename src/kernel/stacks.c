#include "kernel/stacks.h"

#include "base/strings.h"
#include "kernel/a64_recover.h"
#include "kernel/a64_unwind.h"
#include "kernel/stack_use.h"
#include "kernel/tasks.h"
#include "kernel/x64_unwind.h"

struct loader {
    struct kernel *kernel;
    struct kernel_dump *dump;
    struct a64_code code;
    struct saved_cpu *cpus;
    size_t cpu_count;
    frame_vec frames;
};

static void loader_deinit(struct loader *loader)
{
    a64_code_deinit(&loader->code);
    free(loader->cpus);
    vec_deinit(&loader->frames);
}

static bool is_arm(const struct loader *loader)
{
    return loader->kernel->target->cpu == CPU_AARCH64;
}

static bool holds(const struct kernel_task *task, uint64_t address)
{
    return address - task->stack_start < task->stack_size;
}

// kdump leaves out the CPUs that were offline or did not answer, which shifts the others.
static const struct registers *registers_of(const struct loader *loader,
                                            const struct kernel_task *task)
{
    unsigned sp = cpu_info(loader->kernel->target->cpu)->sp;
    bool by_position = loader->cpu_count == loader->dump->cpu_count;
    const struct registers *found = NULL;
    for (size_t i = 0; i < loader->cpu_count; i++) {
        const struct saved_cpu *cpu = &loader->cpus[i];
        if (holds(task, cpu->registers.value[sp]))
            return &cpu->registers;
        // QEMU numbers its CPUs from 1, where the kernel has the task's pid.
        if (by_position || cpu->pid == (int64_t)i + 1 ? (int64_t)i == task->cpu
                                                      : task->pid && cpu->pid == task->pid)
            found = &cpu->registers;
    }
    return found && found->known &&
                   (found->value[sp] || found->value[cpu_info(loader->kernel->target->cpu)->pc])
               ? found
               : NULL;
}

// During a switch two tasks are on one CPU. The one whose stack is not in use has a good context.
static bool gave_way(const struct loader *loader, const struct kernel_task *task,
                     const struct registers *registers)
{
    struct kernel *kernel = loader->kernel;
    uint64_t sp = registers ? registers->value[cpu_info(kernel->target->cpu)->sp] : 0;
    uint64_t entered = kernel_number(kernel, tasks_per_cpu(kernel, "__entry_task", task->cpu), 8);
    vec_each (other, &loader->dump->tasks)
        if (other != task && other->on_cpu && other->cpu == task->cpu &&
            (registers ? holds(other, sp) : other->address == entered))
            return true;
    return false;
}

static void unwind(struct loader *loader, struct thread *thread)
{
    loader->frames.count = 0;
    enum stack_end end = is_arm(loader)
                             ? a64_unwind(&loader->code, &thread->registers, &loader->frames)
                             : x64_unwind(loader->kernel, &thread->registers, &loader->frames);
    thread->stack = frames_keep(&loader->kernel->target->arena, &loader->frames, end);
    if (!thread->stack.count)
        thread->registers.known = 0;
}

static void unwind_running(struct loader *loader, struct kernel_task *task, struct thread *thread)
{
    const struct cpu_info *cpu = cpu_info(loader->kernel->target->cpu);
    const uint64_t *values = thread->registers.value;
    bool in_user_mode =
        is_arm(loader) ? !(values[A64_PSTATE] & 0xc)
                       : !is_kernel_pointer(values[cpu->pc]) && !is_kernel_pointer(values[cpu->sp]);
    if (!in_user_mode || is_kernel_pointer(values[cpu->pc])) {
        unwind(loader, thread);
        return;
    }
    task->user_mode = USER_MODE_YES;
    loader->frames.count = 0;
    frames_add(loader->kernel, &loader->frames, values[cpu->pc], false, TRUST_REGISTERS);
    thread->stack = frames_keep(&loader->kernel->target->arena, &loader->frames, STACK_END_UNKNOWN);
}

static struct stack_word *read_words(struct kernel *kernel, struct kernel_task *task)
{
    uint64_t size = task->stack_used ? task->stack_used : task->stack_size;
    uint64_t address = task->stack_start + task->stack_size - size, value;
    struct stack_word *words = arena_alloc(&kernel->target->arena, size / 8 + 1, sizeof *words);
    for (size_t i = 0; i < size / 8; i++, address += 8) {
        if (!kernel_read(kernel, address, &value, sizeof value))
            continue;
        value = le64toh(value);
        uint64_t code =
            kernel->target->cpu == CPU_AARCH64 ? a64_code_address(kernel, value) : value;
        words[task->word_count++] =
            (struct stack_word){address, value, frames_describe(kernel, code), WORD_PLAIN};
    }
    task->words = words;
    return words;
}

// With a context, the records are known for certain.
static void mark_records(struct kernel *kernel, const struct thread *thread,
                         struct stack_word *words, size_t count)
{
    struct a64_record record = {.fp = thread->registers.value[A64_FP]};
    for (size_t step = 0; count && step < thread->stack.count; step++) {
        uint64_t index = (record.fp - words->address) / 8;
        if (index < count && words[index].address == record.fp)
            words[index].role = WORD_LIVE_RECORD;
        if (!a64_read_record(kernel, record.fp, &record))
            break;
    }
}

static void load(struct loader *loader, struct kernel_task *task, struct thread *thread,
                 struct stack_word *words, bool crashed)
{
    struct kernel *kernel = loader->kernel;
    const struct registers *registers = task->on_cpu ? registers_of(loader, task) : NULL;
    if (!task->on_cpu || gave_way(loader, task, registers)) {
        thread->registers =
            (is_arm(loader) ? a64_saved_context : x64_saved_context)(kernel, task->address);
        unwind(loader, thread);
    } else if (registers) {
        thread->registers = *registers;
        unwind_running(loader, task, thread);
    } else if (is_arm(loader)) {
        a64_recover(&loader->code, task, crashed, words, task->word_count);
        if (task->chain_count)
            thread->stack = task->chains->stack;
    } else {
        target_note(kernel->target, "without registers, the stacks of running tasks are recovered "
                                    "on ARM64 only: give a vmcore that has them");
    }
    if (is_arm(loader) && thread->registers.known)
        mark_records(kernel, thread, words, task->word_count);
}

void stacks_load(struct kernel *kernel, struct kernel_dump *dump,
                 const struct kernel_options *options, int64_t crashed_cpu)
{
    struct target *target = kernel->target;
    DEFER(loader_deinit) struct loader loader = {kernel, dump, .code.kernel = kernel};
    if (!options->ignore_registers)
        loader.cpus = ram_saved_cpus(&kernel->ram, target->cpu, &loader.cpu_count);
    if (!is_arm(&loader))
        x64_find_tables(kernel);
    stack_use_measure(kernel, dump);
    size_t unreadable = 0;
    for (size_t i = 0; i < dump->tasks.count; i++) {
        struct kernel_task *task = &dump->tasks.items[i];
        struct thread *thread = &target->threads.items[i];
        bool crashed = task->on_cpu && task->cpu == crashed_cpu;
        if (crashed) {
            target->crash.thread = i;
            task->hit_guard_page = string_equal(dump->panic, "kernel stack overflow") ||
                                   (dump->fault && strstr(dump->fault, "stack guard page"));
        }
        thread->stack.end = STACK_END_NO_CONTEXT;
        if (!task->stack_start)
            continue;
        load(&loader, task, thread, options->raw_stacks ? read_words(kernel, task) : NULL, crashed);
        unreadable += thread->stack.end == STACK_END_NO_MEMORY;
    }
    if (unreadable && kernel->boot.has_page_tables)
        target_note(target, "the stacks of %zu tasks are not all in the dump", unreadable);
}
