#include "target/dump.h"

#include <signal.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/flags.h"
#include "report/text.h"
#include "target/open.h"

enum {
    SAMPLE_NS = 100 * 1000 * 1000 // so that the core can still show which threads spin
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

static struct error *write_core(const struct request *request)
{
    DEFER(new_file_close) struct new_file file = {0};
    TRY(new_file_create(request->path, request->force, &file));
    if (isatty(file.fd))
        return error_remedy(error_new("%s is a terminal", file.path), "name a file or a pipe");
    catch_endings();
    SCOPED(target_destroy) struct target *target = NULL;
    TRY(target_open(request->target, &request->options, &target));
    uint64_t began = monotonic_ns();
    DEFER(dump_deinit) struct dump dump = {0};
    TRY(dump_plan(target, &dump));
    if (!request->force)
        TRY(check_room(&dump, &file));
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
                threads == 1 ? "" : "s", paused ? "; the process was paused for " : "",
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
