#include "target/activity.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/strings.h"

static bool read_task_file(int64_t pid, int64_t tid, const char *name, struct buffer *out)
{
    char path[96];
    snprintf(path, sizeof path, "/proc/%" PRId64 "/task/%" PRId64 "/%s", pid, tid, name);
    buffer_truncate(out, 0);
    SCOPED(error_free) struct error *err = file_read(path, out);
    return !err;
}

static uint64_t number_after(const struct buffer *text, const char *label)
{
    const char *at = strstr(buffer_text(text), label);
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

bool activity_read(int64_t pid, int64_t tid, struct activity *out)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    if (!read_task_file(pid, tid, "status", &text))
        return false;
    *out = (struct activity){
        .runnable = strstr(buffer_text(&text), "\nState:\tR"),
        .sleeps = number_after(&text, "\nvoluntary_ctxt_switches:"),
        .preemptions = number_after(&text, "\nnonvoluntary_ctxt_switches:"),
    };
    if (read_task_file(pid, tid, "schedstat", &text))
        out->cpu_ns = strtoull(buffer_text(&text), NULL, 10);
    if (read_task_file(pid, tid, "io", &text))
        out->bytes = number_after(&text, "rchar:") + number_after(&text, "wchar:");
    return true;
}

bool activity_may_be_in(int64_t pid, int64_t tid, const struct system_call *call)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    if (!call->known || !read_task_file(pid, tid, "syscall", &text))
        return true;
    // The number is passed over: an interrupted call goes on as restart_syscall.
    const char *first_argument = strchr(buffer_text(&text), ' ');
    return first_argument && strtoull(first_argument, NULL, 16) == call->args[0];
}
