#include "kernel/dump.h"

enum {
    FLAG_KERNEL_THREAD = 0x200000 // PF_KTHREAD
};

static const struct state {
    char letter;
    enum thread_state thread;
    const char *name;
} states[] = {
    {0, THREAD_STATE_UNKNOWN, "unknown"}, {'R', THREAD_RUNNING, "runnable"},
    {'S', THREAD_SLEEPING, "sleeping"},   {'D', THREAD_UNINTERRUPTIBLE, "uninterruptible"},
    {'I', THREAD_SLEEPING, "idle"},       {'P', THREAD_SLEEPING, "parked"},
    {'T', THREAD_STOPPED, "stopped"},     {'t', THREAD_STOPPED, "traced"},
    {'Z', THREAD_EXITED, "zombie"},       {'X', THREAD_EXITED, "dead"},
};

static const struct state *state_of(char letter)
{
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (states[i].letter == letter)
            return &states[i];
    return &states[0];
}

const char *kernel_state_name(char state)
{
    return state_of(state)->name;
}

static void destroy(void *state)
{
    struct kernel_dump *dump = state;
    vec_deinit(&dump->tasks);
    vec_deinit(&dump->log);
    free(dump);
}

const struct kernel_dump *kernel_dump_of(const struct target *target)
{
    vec_each (attachment, &target->attachments)
        if (attachment->destroy == destroy)
            return attachment->state;
    return NULL;
}

struct kernel_dump *kernel_dump_attach(struct target *target)
{
    target->os = OS_LINUX_KERNEL;
    return vec_push(&target->attachments, {xcalloc(1, sizeof(struct kernel_dump)), destroy})->state;
}

bool task_is_kernel_thread(const struct kernel_task *task)
{
    return (task->flags != TASK_UNKNOWN && task->flags & FLAG_KERNEL_THREAD) || !task->pid;
}

struct kernel_task kernel_task_unknown(void)
{
    return (struct kernel_task){.pid = TASK_UNKNOWN,
                                .tgid = TASK_UNKNOWN,
                                .uid = TASK_UNKNOWN,
                                .flags = TASK_UNKNOWN,
                                .cpu = TASK_UNKNOWN};
}

struct thread *kernel_dump_add_task(struct target *target, struct kernel_dump *dump,
                                    const struct kernel_task *task, const char *name)
{
    vec_push(&dump->tasks, *task);
    // A task sets its state before it leaves the CPU.
    return vec_push(&target->threads,
                    {.id = MAX(task->pid, 0),
                     .name = name,
                     .state = task->on_cpu ? THREAD_RUNNING : state_of(task->state)->thread,
                     .wait.owner = NO_THREAD});
}
