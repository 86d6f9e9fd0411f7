#include "kernel/stack_use.h"

enum {
    END_MAGIC = 0x57ac6e9d,
    // A stray word or a flipped bit is no frame: use begins where several words lie close.
    CLUSTER_WORDS = 3,
    CLUSTER_REACH = 256,
};

// A stack begins as zeroes, so the lowest words that are not tell how far it has grown.
static uint64_t lowest_use(struct cursor stack)
{
    size_t recent[CLUSTER_WORDS] = {0};
    for (size_t seen = 0; cursor_left(&stack) >= 8;) {
        size_t at = stack.pos;
        if (!cursor_le64(&stack))
            continue;
        recent[seen++ % CLUSTER_WORDS] = at;
        if (seen >= CLUSTER_WORDS && at - recent[seen % CLUSTER_WORDS] < CLUSTER_REACH)
            return recent[seen % CLUSTER_WORDS];
    }
    return stack.size;
}

void stack_use_measure(struct kernel *kernel, struct kernel_dump *dump)
{
    // Old kernels keep thread_info at the stack's end, beyond the marker.
    uint64_t marker = types_field(kernel->types, "task_struct", "thread_info").known
                          ? 0
                          : ALIGN_UP(types_field(kernel->types, "thread_info", "").size, 8);
    SCOPED(free) uint8_t *bytes = xmalloc(kernel->stack_size + 1);
    size_t measured = 0, deep = 0;
    vec_each (task, &dump->tasks) {
        if (!task->stack_size || task->stack_start % 4096 ||
            !kernel_read(kernel, task->stack_start, bytes, task->stack_size))
            continue;
        struct cursor stack = cursor_over(bytes, task->stack_size);
        cursor_seek(&stack, marker);
        bool intact = cursor_le64(&stack) == END_MAGIC;
        task->stack_used = task->stack_size - lowest_use(stack);
        // A stack that is all zeroes was left out of the dump.
        task->end_marker = intact             ? END_MARKER_INTACT
                           : task->stack_used ? END_MARKER_OVERWRITTEN
                                              : END_MARKER_UNKNOWN;
        measured++;
        deep += task->stack_used > task->stack_size / 4 * 3;
    }
    // Kernels before 4.17 did not clear stacks, and a debugging option fills them with poison.
    if (deep * 4 > measured)
        vec_each (task, &dump->tasks)
            task->stack_used = 0;
}
