#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "cli/flags.h"
#include "record/control.h"
#include "replay/ring_finish.h"
#include "replay/summary.h"
#include "report/text.h"

enum {
    ANSWER_SECONDS = 120
};

struct window {
    double seconds, megabytes, base_megabytes;
    const char *path;
};

static struct error *ask_recorder(const char *which, struct buffer *reply, struct window *out)
{
    DEFER(vec_deinit) recording_vec found = {0};
    TRY(control_find(which, &found));
    if (found.count != 1)
        return error_remedy(error_new("'%s' means %zu recordings", which, found.count),
                            "give the id of one recorded process");
    TRY(control_ask(found.items, "window", NULL, -1, ANSWER_SECONDS, reply));
    char *rest;
    out->seconds = strtod(buffer_text(reply), &rest) / 1e9;
    out->megabytes = strtod(rest, &rest) / (1 << 20);
    out->base_megabytes = strtod(rest, &rest) / (1 << 20);
    out->path = rest + (*rest == ' ');
    return NULL;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat one, other;
    return !stat(a, &one) && !stat(b, &other) && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

static struct error *copy_window(const char *from, const char *to, bool overwrite)
{
    if (is_same_file(from, to))
        return error_remedy(error_new("%s is the recording itself", to), "choose another name");
    DEFER(new_file_close) struct new_file file = {0};
    TRY(new_file_create(to, overwrite, &file));
    TRY(trace_save(from, file.fd, to));
    TRY(new_file_commit(&file));
    SCOPED(trace_destroy) struct trace *trace = NULL;
    DEFER(trace_summary_deinit) struct trace_summary summary = {0};
    struct stat status;
    if (fstat(file.fd, &status) || !S_ISREG(status.st_mode))
        return NULL;
    TRY(trace_open(to, &trace));
    TRY(trace_summarise(trace, &summary));
    command_say("saved %.1f seconds to %s (%.1f MB); the recording goes on",
                (double)(summary.end_ns - summary.start_ns) / 1e9, to,
                (double)summary.size / (1 << 20));
    return NULL;
}

static struct error *save_or_tell(const char *which, const char *path, bool overwrite)
{
    DEFER(buffer_deinit) struct buffer reply = {0};
    struct window window = {.path = ""};
    TRY(ask_recorder(which, &reply, &window));
    if (path)
        return copy_window(window.path, path, overwrite);
    struct text text = text_on(stdout);
    text_print(&text, "%s holds the last %.1f seconds in %.1f MB", window.path, window.seconds,
               window.megabytes);
    if (window.base_megabytes > 0)
        printf(", and its base takes %.1f MB", window.base_megabytes);
    putchar('\n');
    return NULL;
}

static int run(const struct command *command, int argc, char **argv)
{
    const char *path = NULL;
    bool overwrite = false, only_status = false;
    const struct flag flags[] = {
        {"--output", 'o', .value = "FILE", .help = "the trace to write", .text = &path},
        {"--force", .help = "replace FILE if it exists", .on = &overwrite},
        {"--status", .help = "only say how many seconds the recording holds", .on = &only_status},
        {0},
    };
    struct operands which = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &which);
    if (only_status == (path != NULL))
        return command_misused(command, "give either -o FILE or --status");
    return command_finish(save_or_tell(which.items[0], path, overwrite));
}

static const struct command save = {
    .name = "save",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Copy what a recording holds by now, while it goes on",
    .usage = "PID|NAME -o FILE [--force]\n"
             "PID|NAME --status",
    .examples = "hindcast save 4242 -o slow-request.hct\n"
                "hindcast save redis-server --status\n",
    .run = run,
};
REGISTER(commands, save);
