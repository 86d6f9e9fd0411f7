#include "target/dump.h"

#include <errno.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/strings.h"
#include "cli/flags.h"
#include "dotnet/clr.h"
#include "dotnet/process.h"
#include "report/text.h"
#include "target/open.h"
#include "target/proc.h"

enum {
    SAMPLE_NS = 100 * 1000 * 1000, // so that the core can still show which threads spin
    NS_PER_BYTE = 2,
    FIXED_PAUSE_NS = 50 * 1000 * 1000,
    GC_PATIENCE_S = 10,
};

struct request {
    const char *target, *path;
    bool force;
    struct target_options options;
};

static volatile sig_atomic_t cancelled;

static void cancel(int signal)
{
    cancelled = signal;
}

// The first such signal lets us remove the partial file. A second one ends us at once.
static void catch_endings(void)
{
    struct sigaction action = {.sa_handler = cancel, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

static struct error *check_room(const struct dump *dump, const struct new_file *file)
{
    struct statvfs disk;
    if (!file->temporary || fstatvfs(file->fd, &disk) || !disk.f_blocks ||
        dump->disk_size <= disk.f_bavail * disk.f_frsize)
        return NULL;
    return error_remedy(error_new("the core needs up to %s, but only %s is free for %s",
                                  text_bytes(dump->disk_size).string,
                                  text_bytes(disk.f_bavail * disk.f_frsize).string, file->path),
                        "name a file on another disk, or add --force to try anyway");
}

// A file on tmpfs is memory, charged to our cgroup, which may well be the target's too.
static struct error *check_memory(uint64_t size, const struct new_file *file)
{
    struct statfs disk;
    SCOPED(close) int self = proc_open(getpid());
    if (!file->temporary || fstatfs(file->fd, &disk) || disk.f_type != TMPFS_MAGIC)
        return NULL;
    const char *limit = NULL;
    uint64_t headroom = dotnet_process_headroom(self, &limit);
    if (size <= headroom)
        return NULL;
    return error_remedy(error_new("%s would be kept in memory, and the core's %s do not fit in "
                                  "the %s that Hindcast has left under %s",
                                  file->path, text_bytes(size).string, text_bytes(headroom).string,
                                  limit),
                        "name a file on a disk, or add --force to try anyway");
}

// Before the process is touched.
static void say_what_to_expect(const char *name)
{
    uint64_t pid, size = 0;
    DEFER(buffer_deinit) struct buffer status = {0};
    SCOPED(close) int dir = string_to_u64(name, &pid) ? proc_open((int64_t)pid) : -1;
    if (dir < 0 || !dotnet_process_is_managed(dir) || !proc_read(dir, 0, "status", &status))
        return;
    static const char *const keys[] = {"RssAnon:", "RssShmem:", "VmSwap:"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        uint64_t part;
        size += dotnet_process_number(status.data, keys[i], &part) ? part : 0;
    }
    command_say("expect a core of about %s, and a pause of about %s on a fast disk",
                text_bytes(size).string, text_duration(FIXED_PAUSE_NS + size * NS_PER_BYTE).string);
}

// Why a .NET heap could not be read from the process as it stands, or NULL.
static struct error *check_managed_heap(struct target *target)
{
    struct clr *clr = NULL;
    if (!target->paused_ns || !dotnet_present(target))
        return NULL;
    TRY(clr_open(target, NULL, &clr));
    return clr_pause(clr);
}

// A collection that never ends is worth a dump too. `*began` is when the last stop was complete.
static struct error *open_between_collections(const struct request *request, struct target **out,
                                              uint64_t *began)
{
    for (uint64_t end = monotonic_ns() + GC_PATIENCE_S * 1000000000ULL;;
         target_destroy(TAKE(*out))) {
        TRY(target_open(request->target, &request->options, out));
        *began = monotonic_ns();
        SCOPED(error_free) struct error *err = check_managed_heap(*out);
        if (err && err->number == EAGAIN && *began < end && !cancelled)
            continue;
        if (err)
            target_note(*out, "the core's .NET heap may be unreadable: %s", err->message);
        return NULL;
    }
}

static struct error *write_core(const struct request *request)
{
    DEFER(new_file_close) struct new_file file = {0};
    TRY(new_file_create(request->path, request->force, &file));
    if (isatty(file.fd))
        return error_remedy(error_new("%s is a terminal", file.path), "name a file or a pipe");
    catch_endings();
    SCOPED(target_destroy) struct target *target = NULL;
    uint64_t began = 0;
    say_what_to_expect(request->target);
    TRY(open_between_collections(request, &target, &began));
    DEFER(dump_deinit) struct dump dump = {0};
    TRY(dump_plan(target, &dump));
    if (!request->force) {
        TRY(check_room(&dump, &file));
        TRY(check_memory(dump.disk_size, &file));
    }
    vec_each (note, &target->notes)
        command_say("%s", *note);
    command_say("writing up to %s to %s",
                text_bytes(file.temporary ? dump.disk_size : dump.size).string, file.path);
    TRY(dump_write(&dump, file.fd, &cancelled));

    size_t threads = target->threads.count;
    uint64_t paused = target->paused_ns ? target->paused_ns + (monotonic_ns() - began) : 0;
    target_destroy(TAKE(target));
    TRY(new_file_commit(&file));
    if (dump.unreadable)
        command_say("%s could not be read and is zero in the core",
                    text_bytes(dump.unreadable).string);
    command_say("wrote %s with %s thread%s%s%s", file.path, text_count(threads).string,
                plural(threads), paused ? "; the process was paused for " : "",
                paused ? text_duration(paused).string : "");
    return NULL;
}

static int run(const struct command *command, int argc, char **argv)
{
    struct request request = {.options = {.keep_stopped = true, .sample_ns = SAMPLE_NS}};
    const struct flag flags[] = {
        {"--output", 'o', .value = "FILE", .help = "write the core to FILE", .text = &request.path},
        {"--force", .help = "replace FILE if it exists, and write even if it may not fit",
         .on = &request.force},
        {"--sysroot", .value = "DIR", .help = "read the target's files under DIR",
         .text = &request.options.sysroot},
        {0},
    };
    struct operands operands = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &operands);
    if (!request.path)
        return command_misused(command, "name the core with -o FILE");
    request.target = operands.items[0];
    return command_finish(write_core(&request));
}

static const struct command dump_command = {
    .name = "dump",
    .group = GROUP_DIAGNOSE,
    .summary = "Write a process's core, and let it run on",
    .usage = "TARGET -o FILE [--force]",
    .examples = "hindcast dump 4242 -o app.core\n",
    .run = run,
};
REGISTER(commands, dump_command);
