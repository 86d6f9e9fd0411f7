// `hindcast snapshot`: saves a heap's object graph as a .gcdump file.
#include <signal.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/heap_source.h"
#include "format/gcdump.h"
#include "heap/reach.h"
#include "report/text.h"

enum {
    // In the file, at most.
    BYTES_AN_OBJECT = 20,
    BYTES_AN_EDGE = 5,
};

static struct error *check_room(const struct new_file *file, uint64_t size)
{
    struct statvfs disk;
    if (!file->temporary || fstatvfs(file->fd, &disk) || !disk.f_blocks)
        return NULL;
    uint64_t room = disk.f_bavail * disk.f_frsize;
    if (size <= room)
        return NULL;
    return error_remedy(error_new("the snapshot needs up to %s, but only %s is free for %s",
                                  text_bytes(size).string, text_bytes(room).string, file->path),
                        "name a file on another disk, or add --force to try anyway");
}

static struct tally count_live(const struct graph *graph)
{
    DEFER(reach_deinit) struct reach reach = {0};
    reach_compute(graph, &reach);
    return reach.live;
}

static struct error *save(const char *name, const char *path, const struct heap_options *options)
{
    DEFER(new_file_close) struct new_file file = {0};
    TRY(new_file_create(path, options->force, &file));
    if (isatty(file.fd))
        return error_remedy(error_new("%s is a terminal", file.path), "name a file or a pipe");
    signal(SIGXFSZ, SIG_IGN);
    DEFER(heap_source_close) struct heap_source source = {0};
    TRY(heap_source_open(name, options, &source));
    DEFER(graph_deinit) struct graph graph = {0};
    TRY(heap_source_read(&source, &graph));
    if (graph.totals_only)
        return error_remedy(error_new("%s is a table of types, and has no objects to save", name),
                            "give a process id or a dump");
    vec_each (warning, &graph.warnings)
        command_say("%s", *warning);

    struct tally live = count_live(&graph);
    uint64_t size =
        live.count * BYTES_AN_OBJECT + (uint64_t)graph.first_edge[graph.count] * BYTES_AN_EDGE;
    if (!options->force)
        TRY(check_room(&file, size));
    TRY(error_wrap(gcdump_write(&graph, file.fd), "%s", path));
    TRY(new_file_commit(&file));
    bool paused = source.pid && graph.pause_ns;
    command_say("wrote %s with %s live objects (%s)%s%s", path, text_count(live.count).string,
                text_bytes(live.bytes).string, paused ? "; the process was paused for " : "",
                paused ? text_duration(graph.pause_ns).string : "");
    return NULL;
}

static int run(const struct command *command, int argc, char **argv)
{
    struct heap_options options = {.always_announce = true};
    const char *path = NULL;
    const struct flag flags[] = {
        {"--output", 'o', .value = "FILE", .help = "write the .gcdump to FILE", .text = &path},
        {"--force", .help = "replace FILE if it exists, and go on even if space may run out",
         .on = &options.force},
        HEAP_SOURCE_FLAGS(&options),
        {0},
    };
    struct operands operands = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &operands);
    if (!path)
        return command_misused(command, "name the snapshot with -o FILE");
    return command_finish(save(operands.items[0], path, &options));
}

static const struct command snapshot = {
    .name = "snapshot",
    .group = GROUP_MEMORY,
    .summary = "Save a .NET heap's live objects and references as a .gcdump file",
    .usage = "TARGET -o FILE [OPTION...]",
    .examples = "hindcast snapshot 4711 -o before.gcdump\n"
                "hindcast snapshot app.core -o app.gcdump\n",
    .run = run,
};
REGISTER(commands, snapshot);
