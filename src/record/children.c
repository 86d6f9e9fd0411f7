// Gives the recorded process's children recordings of their own.
#include <string.h>

#include "record/crew.h"
#include "target/proc.h"

static pid_t inner_id(pid_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_status status = {0};
    proc_read_status(dir, 0, &status);
    return status.inner_id ? (pid_t)status.inner_id : pid;
}

// The number comes from the program's memory, so it counts only if it names one of its children.
pid_t children_find(const struct recorder *recorder, pid_t inner)
{
    DEFER(vec_deinit) u64_vec tids = {0};
    DEFER(buffer_deinit) struct buffer list = {0};
    bool nested = inner_id(recorder->pid) != recorder->pid;
    proc_list_threads(recorder->dir, &tids);
    vec_each (tid, &tids) {
        if (!proc_read(recorder->dir, (int64_t)*tid, "children", &list) || !list.size)
            continue;
        char *rest = list.data;
        for (pid_t child; (child = (pid_t)strtol(rest, &rest, 10));)
            if ((nested ? inner_id(child) : child) == inner)
                return child;
    }
    return 0;
}

void children_serve(struct recorder *recorder, enum arrival arrival, pid_t inner)
{
    struct image *image = recorder->image;
    struct newcomer child = {children_find(recorder, inner),
                             arrival,
                             "child",
                             image_thread_blocks(image),
                             .of_recorded_parent = true,
                             .ran_natively = recorder->ran_natively && arrival == ARRIVES_FORKED};
    if (child.pid && recorder->options.children)
        crew_add(recorder->crew, &child);
    else
        recorder_warn(recorder, "child %d runs unrecorded: it is not in /proc", inner);
    image->shared->forks_served++;
    futex_wake_all(&image->shared->forks_served);
}
