#include "target/activity.h"

#include <string.h>
#include <unistd.h>

#include "target/proc.h"

enum {
    ASLEEP_US = 100 * 1000,
    SETTLE_US = 1000,
};

static uint64_t number_after(const struct buffer *text, const char *label)
{
    const char *at = strstr(buffer_text(text), label);
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

bool activity_read(int64_t pid, int64_t tid, struct activity *out)
{
    SCOPED(close) int dir = proc_open(pid);
    DEFER(buffer_deinit) struct buffer text = {0};
    if (dir < 0 || !proc_read(dir, tid, "status", &text))
        return false;
    *out = (struct activity){
        .runnable = strstr(buffer_text(&text), "\nState:\tR"),
        .sleeps = number_after(&text, "\nvoluntary_ctxt_switches:"),
        .preemptions = number_after(&text, "\nnonvoluntary_ctxt_switches:"),
    };
    struct proc_schedule schedule;
    struct proc_stat stat;
    if (proc_read_schedule(dir, tid, &schedule))
        out->cpu_ns = schedule.cpu_ns;
    else if (proc_read_stat(dir, tid, &stat))
        out->cpu_ns = stat.cpu_ns;
    if (proc_read(dir, tid, "io", &text))
        out->bytes = number_after(&text, "rchar:") + number_after(&text, "wchar:");
    return true;
}

bool activity_may_be_in(int64_t pid, int64_t tid, const struct system_call *call)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_syscall now;
    if (!call->known || dir < 0 || !proc_read_syscall(dir, tid, &now))
        return true;
    // The number is passed over: an interrupted call goes on as restart_syscall.
    return !now.running && now.call.known && now.call.args[0] == call->args[0];
}

bool activity_settle(int64_t pid, int64_t tid, uint64_t deadline, struct activity *out)
{
    if (!activity_read(pid, tid, out))
        return false;
    uint64_t cpu_ns = out->cpu_ns;
    while (out->runnable && out->cpu_ns - cpu_ns < RESUMING_CPU_NS && monotonic_ns() < deadline) {
        usleep(SETTLE_US);
        if (!activity_read(pid, tid, out))
            return false;
    }
    return true;
}

bool activity_all_asleep(const struct sleeper *sleepers, size_t count)
{
    SCOPED(free) struct activity *before = xcalloc(count + 1, sizeof *before);
    uint64_t deadline = monotonic_ns() + SETTLE_LIMIT_NS;
    // A thread shows as asleep just before it is counted so. Asking for its call waits for that.
    for (size_t i = 0; i < count; i++)
        if (!activity_settle(sleepers[i].pid, sleepers[i].tid, deadline, &before[i]) ||
            !activity_may_be_in(sleepers[i].pid, sleepers[i].tid, &sleepers[i].call) ||
            !activity_read(sleepers[i].pid, sleepers[i].tid, &before[i]) || before[i].runnable)
            return false;
    usleep(ASLEEP_US);
    for (size_t i = 0; i < count; i++) {
        struct activity after;
        if (!activity_may_be_in(sleepers[i].pid, sleepers[i].tid, &sleepers[i].call) ||
            !activity_read(sleepers[i].pid, sleepers[i].tid, &after) || after.runnable ||
            after.sleeps != before[i].sleeps || after.preemptions != before[i].preemptions)
            return false;
    }
    return true;
}
