// Gives the recorded process's children recordings of their own.
#include <linux/kcmp.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "record/crew.h"
#include "target/proc.h"

static pid_t inner_id(pid_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_status status = {0};
    proc_read_status(dir, 0, &status);
    return status.inner_id ? (pid_t)status.inner_id : pid;
}

static void list_children(const struct recorder *recorder, uint64_t tid, u64_vec *out)
{
    DEFER(buffer_deinit) struct buffer list = {0};
    if (!proc_read(recorder->dir, (int64_t)tid, "children", &list) || !list.size)
        return;
    char *rest = list.data;
    for (uint64_t child; (child = strtoull(rest, &rest, 10));)
        vec_push(out, child);
}

static void list_all_children(const struct recorder *recorder, u64_vec *out)
{
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(recorder->dir, &tids);
    vec_each (tid, &tids)
        list_children(recorder, *tid, out);
}

// The number comes from the program's memory, so it counts only if it names one of its children.
pid_t children_find(const struct recorder *recorder, pid_t inner)
{
    DEFER(vec_deinit) u64_vec children = {0};
    bool nested = inner_id(recorder->pid) != recorder->pid;
    list_all_children(recorder, &children);
    vec_each (child, &children)
        if ((nested ? inner_id((pid_t)*child) : (pid_t)*child) == inner)
            return (pid_t)*child;
    return 0;
}

void children_leave_out_present(struct recorder *recorder)
{
    list_all_children(recorder, &recorder->known_children);
}

static bool is_known(const struct recorder *recorder, uint64_t child)
{
    vec_each (known, &recorder->known_children)
        if (*known == child)
            return true;
    return false;
}

static void forget_the_gone(u64_vec *known)
{
    size_t kept = 0;
    vec_each (child, known)
        if (!kill((pid_t)*child, 0) || errno != ESRCH)
            known->items[kept++] = *child;
    known->count = kept;
}

// As after vfork, for which its parent waits uninterruptibly. That tells it where kcmp is absent.
static bool shares_memory(const struct recorder *recorder, uint64_t tid, uint64_t child)
{
    struct proc_stat parent;
    long order = syscall(SYS_kcmp, tid, child, KCMP_VM, 0, 0);
    return order >= 0
               ? !order
               : !proc_read_stat(recorder->dir, (int64_t)tid, &parent) || parent.state == 'D';
}

static bool has_ended(pid_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_status status;
    return !proc_read_status(dir, 0, &status) || status.is_zombie;
}

void children_look(struct recorder *recorder)
{
    if (!recorder->options.children || recorder->end)
        return;
    int inner_twin = recorder->image ? recorder->image->shared->twin : 0;
    pid_t twin = inner_twin ? children_find(recorder, inner_twin) : 0;
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(recorder->dir, &tids);
    forget_the_gone(&recorder->known_children);
    vec_each (tid, &tids) {
        DEFER(vec_deinit) u64_vec children = {0};
        list_children(recorder, *tid, &children);
        vec_each (child, &children) {
            if (is_known(recorder, *child) || shares_memory(recorder, *tid, *child))
                continue;
            vec_push(&recorder->known_children, *child);
            if ((pid_t)*child != twin && !has_ended((pid_t)*child))
                crew_add(recorder->crew,
                         &(struct newcomer){(pid_t)*child, ARRIVES_RUNNING, CHILD_MODE,
                                            .inherited_filters = recorder->inherited_filters});
        }
    }
}

void children_serve(struct recorder *recorder, enum arrival arrival, pid_t inner)
{
    struct image *image = recorder->image;
    struct newcomer child = {children_find(recorder, inner),
                             arrival,
                             CHILD_MODE,
                             image_thread_blocks(image),
                             .of_recorded_parent = true,
                             .ran_natively = recorder->ran_natively && arrival == ARRIVES_FORKED};
    if (child.pid && recorder->intervals) {
        forget_the_gone(&recorder->known_children);
        vec_push(&recorder->known_children, child.pid);
    }
    if (child.pid && recorder->options.children)
        crew_add(recorder->crew, &child);
    else
        recorder_warn(recorder, "child %d runs unrecorded: it is not in /proc", inner);
    image->shared->forks_served++;
    futex_wake_all(&image->shared->forks_served);
}
