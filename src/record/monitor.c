// Records every launch of a program. Where fanotify may hold an exec for us, we meet the program
// before its first instruction. Elsewhere we look through /proc, and come a little late.
#include <dirent.h>
#include <fcntl.h>
#include <mntent.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/crew.h"
#include "target/proc.h"

enum {
    LOOK_EVERY_MS = 10,
    REST_MS = 200,
    // An exec soon follows a fork. Older processes are looked at only once in this many rounds.
    YOUNG_ROUNDS = 100,
    COMMAND_NAME_LENGTH = 15,
    KNOWN = 0, // in `born`: recorded already, or running before we began
};

struct program {
    const char *name; // as the user gave it
    bool is_path;
    char *file; // what that leads to, through PATH and links; or NULL
};

struct monitor {
    struct crew crew;
    const struct monitor_options *options;
    VEC(struct program) programs;
    int execs, listener;
    VEC(struct control_request) stoppers;
    struct map born; // by process id: the round in which we first saw it
    uint64_t round;
};

static struct monitor *the_monitor; // for the verbs

static void names(struct recorder *none, struct control_request *request)
{
    (void)none;
    DEFER(buffer_deinit) struct buffer text = {0};
    vec_each (program, &the_monitor->programs)
        buffer_printf(&text, "%s\n", program->name);
    control_reply(request, "%s", buffer_text(&text));
}

static void await(struct recorder *none, struct control_request *request)
{
    (void)none;
    vec_push(&the_monitor->stoppers, *request);
}

static void stop(struct recorder *none, struct control_request *request)
{
    await(none, request);
    crew_interrupt();
}

static const struct control_verb names_verb = {"names", names, .of_monitor = true};
static const struct control_verb await_verb = {"await", await, .of_monitor = true};
static const struct control_verb stop_verb = {"stop", stop, .of_monitor = true};
REGISTER(control_verbs, names_verb);
REGISTER(control_verbs, await_verb);
REGISTER(control_verbs, stop_verb);

static char *find_in_path(const char *name)
{
    SCOPED(free) char *folders = xstrdup(getenv("PATH") ? getenv("PATH") : "");
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        SCOPED(free) char *path = xasprintf("%s/%s", *folder ? folder : ".", name);
        if (access(path, X_OK) == 0)
            return realpath(path, NULL);
    }
    return NULL;
}

static struct error *add_program(struct monitor *monitor, const char *name)
{
    struct program program = {name, strchr(name, '/') != NULL, NULL};
    struct stat status;
    program.file = program.is_path ? realpath(name, NULL) : find_in_path(name);
    vec_push(&monitor->programs, program);
    if (!*name || (program.is_path &&
                   (!program.file || stat(program.file, &status) || !S_ISREG(status.st_mode))))
        return error_remedy(error_new("cannot monitor '%s': there is no such program", name),
                            "give the path of its file, or only its name");
    return NULL;
}

static bool may_be(const struct program *program, const char *file)
{
    return string_equal(program->file, file) ||
           (!program->is_path && string_equal(program->name, path_basename(file)));
}

static bool is_called(const struct program *program, const char *command_name)
{
    return strncmp(path_basename(program->name), command_name, COMMAND_NAME_LENGTH) == 0;
}

static bool runs_script(int dir, const struct buffer *arguments, const char *script)
{
    struct stat wanted, given;
    SCOPED(close) int folder = proc_open_file(dir, 0, "cwd", O_PATH);
    for (size_t at = 0; at < arguments->size; at += strlen(arguments->data + at) + 1)
        if (!stat(script, &wanted) && !fstatat(folder, arguments->data + at, &given, 0) &&
            wanted.st_dev == given.st_dev && wanted.st_ino == given.st_ino)
            return true;
    return false;
}

// One file may be several programs, told apart by the name of the link that it was run through.
static bool is_wanted(const struct crew *crew, pid_t pid)
{
    const struct monitor *monitor = CONTAINER_OF(crew, struct monitor, crew);
    SCOPED(close) int dir = proc_open(pid);
    DEFER(buffer_deinit) struct buffer arguments = {0};
    struct proc_stat stat;
    char file[4096] = "";
    if (pid == getpid() || readlinkat(dir, "exe", file, sizeof file - 1) < 0 ||
        !proc_read_stat(dir, 0, &stat) || !proc_read(dir, 0, "cmdline", &arguments))
        return false;
    bool matches = false;
    vec_each (program, &monitor->programs) {
        bool is_file = may_be(program, file), called = is_called(program, stat.name);
        if (is_file && string_equal(path_basename(program->name), path_basename(file)))
            matches = true;
        else if (called)
            matches |= !program->is_path || is_file || runs_script(dir, &arguments, program->file);
    }
    for (size_t i = 0; i + 1 < arguments.size; i++)
        if (!arguments.data[i])
            arguments.data[i] = ' ';
    const char *filter = monitor->options->command_filter;
    return matches && (!filter || strstr(buffer_text(&arguments), filter));
}

// The folder, so that a new version of the file is seen too.
static bool watch_folder_of(int execs, const char *file)
{
    SCOPED(free) char *folder = xasprintf("%.*s", (int)(path_basename(file) - file), file);
    return !fanotify_mark(execs, FAN_MARK_ADD, FAN_OPEN_EXEC_PERM | FAN_EVENT_ON_CHILD, AT_FDCWD,
                          folder);
}

static bool watch_everywhere(int execs)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    bool any = false;
    for (struct mntent *mount; mounts && (mount = getmntent(mounts));)
        if (!hasmntopt(mount, "noexec") && !string_equal(mount->mnt_type, "autofs"))
            any |= !fanotify_mark(execs, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, FAN_OPEN_EXEC_PERM,
                                  AT_FDCWD, mount->mnt_dir);
    if (mounts)
        endmntent(mounts);
    return any;
}

// Should we die, the kernel lets every exec go on.
static struct error *hold_execs(struct monitor *monitor)
{
    int execs = fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_TID,
                              O_RDONLY | O_CLOEXEC);
    bool watching = execs >= 0;
    vec_each (program, &monitor->programs)
        watching = watching && (program->is_path ? watch_folder_of(execs, program->file)
                                                 : watch_everywhere(execs));
    struct error *err = watching ? NULL : error_errno("fanotify");
    if (err)
        close_scoped(&execs);
    else
        monitor->execs = execs;
    return err;
}

static void consider_exec(struct monitor *monitor, const struct fanotify_event_metadata *event)
{
    char file[4096] = "";
    SCOPED(free) char *link = xasprintf("/proc/self/fd/%d", event->fd);
    (void)!readlink(link, file, sizeof file - 1);
    bool matches = false;
    vec_each (program, &monitor->programs)
        matches |= may_be(program, file);
    if (matches && event->pid > 0)
        crew_add(&monitor->crew, &(struct newcomer){event->pid, ARRIVES_IN_EXEC, "monitor",
                                                    .is_wanted = is_wanted});
    struct fanotify_response answer = {event->fd, FAN_ALLOW};
    (void)!write(monitor->execs, &answer, sizeof answer);
    close(event->fd);
}

static void serve_execs(struct monitor *monitor)
{
    struct fanotify_event_metadata events[32];
    ssize_t size = read(monitor->execs, events, sizeof events);
    for (const struct fanotify_event_metadata *event = events; FAN_EVENT_OK(event, size);
         event = FAN_EVENT_NEXT(event, size))
        if (event->fd >= 0)
            consider_exec(monitor, event);
}

// A child that has only forked has its parent's program, and is no launch.
static bool has_execed(pid_t pid)
{
    enum {
        FLAGS_COLUMN = 6,
        FORKED_WITHOUT_EXEC = 0x40
    };
    SCOPED(close) int dir = proc_open(pid);
    DEFER(buffer_deinit) struct buffer text = {0};
    const char *at = proc_read(dir, 0, "stat", &text) ? strrchr(buffer_text(&text), ')') : NULL;
    for (int column = 0; at && column <= FLAGS_COLUMN; column++)
        at = strchr(at + 1, ' ');
    return at && !(strtoul(at, NULL, 10) & FORKED_WITHOUT_EXEC);
}

static void look_through_processes(struct monitor *monitor)
{
    struct map born = {0};
    DIR *all = opendir("/proc");
    uint64_t round = ++monitor->round, pid;
    for (struct dirent *entry; all && (entry = readdir(all));) {
        if (!string_to_u64(entry->d_name, &pid))
            continue;
        const union map_value *before = map_find(&monitor->born, pid);
        uint64_t *since = &map_slot(&born, pid)->number;
        *since = before ? before->number : round;
        bool is_due = (*since > 1 && round - *since < YOUNG_ROUNDS) || round % YOUNG_ROUNDS == 1;
        if (*since == KNOWN || !is_due || !is_wanted(&monitor->crew, (pid_t)pid) ||
            !has_execed((pid_t)pid))
            continue;
        *since = KNOWN;
        if (round > 1)
            crew_add(&monitor->crew,
                     &(struct newcomer){(pid_t)pid, ARRIVES_RUNNING, .mode = "monitor"});
    }
    if (all)
        closedir(all);
    map_deinit(&monitor->born);
    monitor->born = born;
}

static void monitor_deinit(struct monitor *monitor)
{
    close_scoped(&monitor->execs);
    close_scoped(&monitor->listener);
    crew_deinit(&monitor->crew);
    vec_each (program, &monitor->programs)
        free(program->file);
    vec_deinit(&monitor->programs);
    vec_deinit(&monitor->stoppers);
    map_deinit(&monitor->born);
    the_monitor = NULL;
}

static struct error *check_folder(const char *output)
{
    struct stat status;
    bool is_folder = output && stat(output, &status) == 0 && S_ISDIR(status.st_mode);
    SCOPED(free)
    char *folder = !output     ? xstrdup(".")
                   : is_folder ? xstrdup(output)
                               : xasprintf("%.*s.", (int)(path_basename(output) - output), output);
    if (access(folder, W_OK | X_OK) == 0)
        return NULL;
    return error_remedy(error_errno("cannot write traces to %s", output ? output : "."),
                        "name a folder that exists with -o");
}

static struct error *arm(struct monitor *monitor)
{
    const struct record_options *options = &monitor->crew.options;
    vec_each (name, &monitor->options->names)
        TRY(add_program(monitor, *name));
    TRY(check_folder(options->path));
    TRY(control_listen(getpid(), &monitor->listener));
    crew_catch_interrupts();
    SCOPED(error_free) struct error *late = hold_execs(monitor);
    if (late) {
        look_through_processes(monitor);
        SCOPED(free)
        char *message = xasprintf("each program's start will be missed, and a brief one altogether "
                                  "(%s); run as root to catch them all",
                                  late->message);
        options->warn(message);
    }
    options->warn("monitoring, until Ctrl-C or `hindcast stop`");
    crew_announce_ready(options);
    return NULL;
}

struct error *record_monitor(const struct record_options *options,
                             const struct monitor_options *what, struct record_result *out)
{
    DEFER(monitor_deinit) struct monitor monitor = {.options = what, .execs = -1, .listener = -1};
    crew_init(&monitor.crew, options);
    monitor.crew.most_recordings = what->most_recordings;
    the_monitor = &monitor;
    TRY(arm(&monitor));
    while (!crew_is_interrupted()) {
        struct pollfd events[] = {{monitor.execs, POLLIN, 0}, {monitor.listener, POLLIN, 0}};
        poll(events, COUNT_OF(events), monitor.execs < 0 ? LOOK_EVERY_MS : REST_MS);
        if (monitor.execs < 0)
            look_through_processes(&monitor);
        else
            serve_execs(&monitor);
        control_serve(NULL, monitor.listener);
    }
    close_scoped(&monitor.execs);
    monitor.execs = -1;
    *out = (struct record_result){.trace_failed = !crew_wait(&monitor.crew)};
    vec_each (request, &monitor.stoppers)
        control_reply(request, "stopped monitoring %s", monitor.programs.items[0].name);
    return NULL;
}
