// What a recorder tells people: the log beside the trace, warnings, and the live status.
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/inert.h"
#include "record/recorder.h"

enum {
    STATUS_EVERY_NS = 500000000
};

static void write_line(const struct recorder *recorder, const char *text)
{
    struct timespec now;
    struct tm parts;
    char moment[32];
    if (recorder->log < 0)
        return;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(moment, sizeof moment, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    DEFER(buffer_deinit) struct buffer line = {0};
    inert_printf(&line, "%s.%03ldZ %s\n", moment, now.tv_nsec / 1000000, text);
    (void)!fd_write_all(recorder->log, line.data, line.size);
}

void recorder_note(const struct recorder *recorder, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    write_line(recorder, buffer_text(&text));
}

void recorder_warn(const struct recorder *recorder, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    write_line(recorder, buffer_text(&text));
    recorder->options.warn(buffer_text(&text));
}

// One that is there already has outlived its trace. It is added to, if it is the user's own.
void logbook_open(struct recorder *recorder)
{
    struct stat trace;
    if (lstat(recorder->options.path, &trace) || !S_ISREG(trace.st_mode))
        return;
    SCOPED(free) char *path = xasprintf("%s" LOG_SUFFIX, recorder->options.path);
    if (recorder->options.overwrite)
        unlink(path);
    bool is_own = !lstat(path, &trace) && S_ISREG(trace.st_mode) && trace.st_uid == geteuid() &&
                  trace.st_nlink == 1;
    int flags = O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    recorder->log = open(path, flags | (is_own ? 0 : O_CREAT | O_EXCL), 0600);
    if (recorder->log < 0) {
        SCOPED(error_free)
        struct error *err = error_errno("no log is kept: cannot create %s", path);
        recorder->options.warn(err->message);
    }
    struct utsname system;
    char processor[49];
    uname(&system);
    processor_name(processor);
    recorder_note(recorder, "hindcast %s on %s: Linux %s, %s", HINDCAST_VERSION, system.nodename,
                  system.release, processor);
    const struct record_options *options = &recorder->options;
    recorder_note(recorder, "recording process %d; mode: %s%s%s%s", recorder->pid, recorder->mode,
                  options->ring ? ", ring" : "", options->children ? ", children" : "",
                  options->manual ? ", manual" : "");
    vec_each (name, &options->modules)
        recorder_note(recorder, "module: %s", *name);
    if (options->max_bytes)
        recorder_note(recorder, "size limit: %" PRIu64 " MB", options->max_bytes >> 20);
}

void logbook_discard(struct recorder *recorder)
{
    SCOPED(free) char *path = xasprintf("%s" LOG_SUFFIX, recorder->options.path);
    if (recorder->log >= 0)
        unlink(path);
}

void logbook_show_status(struct recorder *recorder)
{
    uint64_t now = monotonic_ns(), elapsed = now - recorder->status_shown_at;
    if (!recorder->options.show_status || elapsed < STATUS_EVERY_NS)
        return;
    struct store_status status = writer_status(recorder->writer);
    double rate = (double)(status.written - recorder->written_when_shown) * 1e9 / (double)elapsed;
    recorder->status_shown_at = now;
    recorder->written_when_shown = status.written;
    SCOPED(free)
    char *line =
        xasprintf("%s process %d: %.1f MB, %.1f MB/s, window %.0f s",
                  recorder->image ? "recording" : "watching", recorder->pid,
                  (double)status.size / (1 << 20), rate / (1 << 20), (double)status.held_ns / 1e9);
    recorder->options.show_status(line);
}
