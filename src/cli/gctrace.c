#include <inttypes.h>
#include <sys/statvfs.h>
#include <time.h>

#include "base/strings.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "dotnet/eventpipe.h"
#include "dotnet/process.h"
#include "report/gc_log.h"

enum {
    KEYWORD_GC = 1,
    BUFFER_MB = 64,
    PATIENCE_SECONDS = 60,
    DISK_RESERVE = 64 << 20, // left free for the method names, and for others
    SLICE_NS = 250 * 1000 * 1000,
};

struct request {
    struct output output;
    const char *target, *save;
    double duration;
    bool all, no_save;
    char usual_name[64];
};

static struct error *read_file(const char *path, struct gc_log *log)
{
    DEFER(mapped_file_close) struct mapped_file file = {0};
    TRY(mapped_file_open(path, &file));
    if (!nettrace_recognise(file.data, file.size))
        return error_remedy(error_new("%s is not a .nettrace file", path),
                            "name such a file, or a process id from `hindcast ps`");
    SCOPED(nettrace_destroy) struct nettrace *trace = nettrace_create(gc_log_take, log);
    TRY(error_wrap(nettrace_feed(trace, file.data, file.size), "%s", path));
    if (!nettrace_summary(trace)->events && !nettrace_summary(trace)->complete)
        return error_remedy(error_new("%s is cut short before its first event", path),
                            "copy or collect it again");
    gc_log_finish(log, nettrace_summary(trace));
    if (!log->collections.count && !log->allocated)
        vec_push(&log->notes, "The trace may have been collected without the collector's events.");
    return NULL;
}

static struct error *create_trace_file(struct request *request, int64_t pid, struct new_file *file)
{
    if (request->save)
        return new_file_create(request->save, request->output.force, file);
    if (request->no_save)
        return NULL;
    time_t now = time(NULL);
    struct tm local;
    char date[24];
    strftime(date, sizeof date, "%Y%m%d-%H%M%S", localtime_r(&now, &local));
    snprintf(request->usual_name, sizeof request->usual_name, "gc-%" PRId64 "-%s.nettrace", pid,
             date);
    SCOPED(error_free) struct error *err = new_file_create(request->usual_name, false, file);
    if (err)
        command_say("the trace will not be saved: %s", err->message);
    else
        request->save = request->usual_name;
    return NULL;
}

static bool disk_is_filling(const struct new_file *file)
{
    struct statvfs disk;
    return file->temporary && !fstatvfs(file->fd, &disk) && disk.f_blocks &&
           disk.f_bavail * disk.f_frsize < DISK_RESERVE;
}

static struct error *follow(struct eventpipe *session, const struct request *request,
                            const struct new_file *file, struct gc_log *log)
{
    uint64_t end = monotonic_ns() + (uint64_t)(request->duration * 1e9);
    for (uint64_t now; !interrupt_came() && (now = monotonic_ns()) < end;) {
        enum eventpipe_state state;
        TRY(eventpipe_pump(session, MIN(end, now + SLICE_NS), &state));
        if (state == EVENTPIPE_ENDED) {
            vec_push(&log->notes, "The process exited during the trace.");
            break;
        }
        if (!request->output.force && disk_is_filling(file)) {
            vec_push(&log->notes, "The trace ended early, as its disk is nearly full.");
            break;
        }
    }
    // What has arrived is worth keeping, and the log says that it breaks off.
    SCOPED(error_free) struct error *err = eventpipe_finish(session);
    if (err)
        command_say("could not end the trace in order: %s", err->message);
    return NULL;
}

static struct error *trace_process(struct request *request, int64_t pid, struct gc_log *log)
{
    SCOPED(close) int dir = -1;
    TRY(dotnet_process_open(pid, &dir));
    DEFER(new_file_close) struct new_file file = {0};
    TRY(create_trace_file(request, pid, &file));
    const char *limit;
    uint64_t spare_mb = dotnet_process_headroom(dir, &limit) / 4 >> 20;
    struct eventpipe_request events = {
        .provider = EVENTPIPE_RUNTIME,
        .keywords = KEYWORD_GC,
        .level = EVENTPIPE_VERBOSE,
        .buffer_mb = (uint32_t)MAX(MIN(spare_mb, BUFFER_MB), 1),
        .rundown = true,
        .patience = PATIENCE_SECONDS,
        .handler = gc_log_take,
        .context = log,
        .copy_fd = file.path ? &file.fd : NULL,
    };
    interrupt_catch();
    SCOPED(eventpipe_destroy) struct eventpipe *session = NULL;
    TRY(error_wrap(eventpipe_start(dir, &events, &session), "process %" PRId64, pid));
    command_say("tracing process %" PRId64 " for %g s; Ctrl-C ends it early", pid,
                request->duration);
    TRY(follow(session, request, &file, log));
    gc_log_finish(log, eventpipe_summary(session));
    if (file.path) {
        TRY(new_file_commit(&file));
        command_say("saved %s", file.path);
    }
    return NULL;
}

static struct error *report(struct request *request, const uint64_t *pid)
{
    struct output *output = &request->output;
    TRY(output_open(output));
    DEFER(gc_log_deinit) struct gc_log log = {0};
    TRY(pid ? trace_process(request, (int64_t)*pid, &log) : read_file(request->target, &log));
    if (output->json)
        gc_log_write_json(output->text.stream, &log, request->save);
    else
        gc_log_write_text(&output->text, &log, request->all);
    return output_commit(output);
}

static int run(const struct command *command, int argc, char **argv)
{
    struct request request = {.duration = 10};
    const struct flag flags[] = {
        {"--duration", .value = "SECONDS", .help = "how long to trace (default 10)",
         .seconds = &request.duration},
        {"--save", .value = "FILE", .help = "name the trace; so does -o NAME.nettrace",
         .text = &request.save},
        {"--no-save", .help = "keep no trace", .on = &request.no_save},
        {"--all", .help = "list every collection, type and stack", .on = &request.all},
        OUTPUT_FLAGS(&request.output),
        {0},
    };
    struct operands operands = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &operands);
    request.target = operands.items[0];
    if (!request.save && request.output.path && string_ends(request.output.path, ".nettrace"))
        request.save = TAKE(request.output.path);
    uint64_t pid;
    bool is_live = string_to_u64(request.target, &pid);
    if (request.save && (request.no_save || !is_live))
        return command_misused(command, "a trace is saved only from a process, without --no-save");
    struct error *err = report(&request, is_live ? &pid : NULL);
    output_close(&request.output);
    return command_finish(err);
}

static const struct command gctrace_command = {
    .name = "gctrace",
    .group = GROUP_MEMORY,
    .summary = "Show a .NET process's collections and pauses, and what allocates",
    .usage = "PID [--duration SECONDS] [--save FILE | --no-save]\nFILE.nettrace",
    .examples = "hindcast gctrace 4242 --duration 30 -o app.nettrace\n"
                "hindcast gctrace app.nettrace --all\n",
    .run = run,
};
REGISTER(commands, gctrace_command);
