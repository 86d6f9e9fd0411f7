#include "report/locks.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/strings.h"
#include "cli/output.h"
#include "locks/launch.h"
#include "locks/watch.h"
#include "target/proc.h"

enum {
    TOP_IN_TEXT = 10,
    TOP_IN_JSON = 100,
    STACKS_PER_LOCK = 100,
};

struct request {
    struct tracer_options tracing;
    struct contention_filter filter;
    struct symbol_options symbols;
    struct output output;
    string_vec pids;
    char **program; // or NULL
    double duration, interval;
    bool all, folded;
};

typedef VEC(int) fd_vec; // the signals, then one for each process, which is -1 once it has exited

static void request_deinit(struct request *request)
{
    vec_deinit(&request->tracing.pids);
    vec_deinit(&request->filter.locks);
    vec_deinit(&request->symbols.folders);
    vec_deinit(&request->pids);
    output_close(&request->output);
}

static void close_all(fd_vec *fds)
{
    vec_each (fd, fds)
        close_scoped(fd);
    vec_deinit(fds);
}

static struct error *open_signals(fd_vec *fds)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    return *vec_push(fds, signalfd(-1, &endings, SFD_CLOEXEC)) < 0 ? error_errno("signalfd") : NULL;
}

// `pid` may be a thread's, and becomes that of its process.
static struct error *open_process(uint64_t *pid, fd_vec *fds)
{
    SCOPED(close) int dir = proc_open((int64_t)*pid);
    struct proc_status status;
    if (!proc_read_status(dir, 0, &status))
        return error_remedy(error_new("there is no process %" PRIu64, *pid),
                            "find its id with `ps` or `pidof`");
    *pid = status.pid;
    if (*vec_push(fds, (int)syscall(SYS_pidfd_open, status.pid, 0)) < 0)
        return error_errno("cannot watch process %" PRIu64, *pid);
    return NULL;
}

// Every traced program's files are held open.
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void report(struct request *request, struct lock_watch *watch)
{
    DEFER(contention_deinit) struct contention contention = {0};
    lock_watch_take(watch, &request->filter, &contention);
    struct text *text = &request->output.text;
    if (request->output.json) {
        struct json json = json_begin_document(text->stream);
        locks_json(&json, &contention);
        json_end_document(&json);
    } else if (request->folded) {
        locks_folded(text, &contention);
        vec_each (note, &contention.notes)
            command_say("%s", *note);
        if (contention.lost_events || contention.lost_stacks)
            command_say("lost %" PRIu64 " events and %" PRIu64 " stacks", contention.lost_events,
                        contention.lost_stacks);
    } else {
        locks_text(text, &contention, request->all);
        text_own_lines(text, request->interval > 0 ? "\n" : "");
    }
    fflush(text->stream);
}

static uint64_t after(uint64_t start, double seconds)
{
    return seconds > 0 ? start + (uint64_t)(seconds * 1e9) : UINT64_MAX;
}

// Until the time is up, a signal comes, every process has exited, or nobody reads our output.
static void trace(struct request *request, struct lock_watch *watch, fd_vec *fds)
{
    uint64_t start = monotonic_ns();
    uint64_t end = request->duration == 0 ? start : after(start, request->duration);
    uint64_t next_report = after(start, request->interval);
    for (size_t alive = fds->count - 1; !ferror(request->output.text.stream);) {
        int ready = lock_watch_run(watch, fds->items, fds->count, MIN(end, next_report));
        if (ready == 0 || monotonic_ns() >= end || (ready > 0 && !--alive))
            return;
        if (ready > 0) {
            close(fds->items[ready]);
            fds->items[ready] = -1;
            continue;
        }
        report(request, watch);
        while (next_report <= monotonic_ns())
            next_report = after(next_report, request->interval);
    }
}

static void say_how_it_ended(const struct launch *launch)
{
    int status;
    pid_t ended = waitpid(launch->pid, &status, WNOHANG);
    if (ended == 0)
        command_say("%s runs on as process %d", launch->name, launch->pid);
    else if (ended > 0 && WIFSIGNALED(status))
        command_say("%s was ended by a signal: %s", launch->name, strsignal(WTERMSIG(status)));
    else if (ended > 0 && WEXITSTATUS(status))
        command_say("%s exited with status %d", launch->name, WEXITSTATUS(status));
}

static struct error *watch_locks(struct request *request)
{
    TRY(output_open(&request->output));
    DEFER(launch_close) struct launch launch = {0};
    if (request->program) {
        bool is_parsed = !request->output.path && (request->output.json || request->folded);
        TRY(launch_prepare(request->program, is_parsed, &launch));
        vec_push(&request->tracing.pids, launch.pid);
        request->tracing.follow_children = true;
    }
    allow_many_files();
    DEFER(close_all) fd_vec fds = {0};
    TRY(open_signals(&fds));
    vec_each (pid, &request->tracing.pids)
        TRY(open_process(pid, &fds));
    SCOPED(lock_watch_destroy) struct lock_watch *watch = NULL;
    TRY(lock_watch_start(&request->tracing, &request->symbols, &watch));
    if (request->program)
        TRY(launch_release(&launch));
    else
        command_say("tracing locks%s; Ctrl-C prints the report",
                    request->tracing.pids.count ? "" : " in the whole system");
    trace(request, watch, &fds);
    lock_watch_stop(watch);
    report(request, watch);
    if (request->program)
        say_how_it_ended(&launch);
    return output_commit(&request->output);
}

static bool parse_time(const char *text, uint64_t *ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    char *unit;
    double value = strtod(text, &unit);
    for (size_t i = 0; i < COUNT_OF(units) && unit != text; i++) {
        if (value >= 0 && value < 1e18 &&
            (string_equal(unit, units[i]) || (!*unit && value == 0))) {
            *ns = (uint64_t)value;
            return true;
        }
        value *= 1000;
    }
    return false;
}

// Returns the exit status for wrong usage, or EXIT_DONE.
static int check_request(const struct command *command, struct request *request,
                         const char *min_wait)
{
    uint64_t pid;
    vec_each (text, &request->pids) {
        if (!string_to_u64(*text, &pid) || !pid || pid > INT32_MAX)
            return command_misused(command, "-p needs a process id, not '%s'", *text);
        vec_push(&request->tracing.pids, pid);
    }
    if (request->program && string_to_u64(request->program[0], &pid))
        return command_misused(command, "to trace a running process, use -p %" PRIu64, pid);
    if (request->program && request->pids.count)
        return command_misused(command, "give -p or a program, not both");
    if (request->output.html && (request->folded || request->interval >= 0))
        return command_misused(command, "--html is one report: it takes no --folded or --interval");
    if (request->folded && request->output.json)
        return command_misused(command, "give --folded or --json, not both");
    if (request->interval >= 0 && request->interval < 0.01)
        return command_misused(command, "--interval must be at least 0.01 seconds");
    if (min_wait && !parse_time(min_wait, &request->tracing.min_wait_ns))
        return command_misused(command, "--min-wait needs a time such as 50us or 2ms, not '%s'",
                               min_wait);
    return EXIT_DONE;
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(request_deinit)
    struct request request = {.duration = -1, .interval = -1, .filter.top = UINT64_MAX};
    const char *min_wait = NULL;
    bool user = false, kernel = false;
    const struct flag flags[] = {
        {"--pid", 'p', .value = "PID", .help = "trace this process; may be repeated",
         .list = &request.pids},
        {"--duration", .value = "SECONDS", .help = "stop after this long",
         .seconds = &request.duration},
        {"--interval", .value = "SECONDS", .help = "report, and start afresh, this often",
         .seconds = &request.interval},
        {"--user", .help = "trace only user-space locks", .on = &user},
        {"--kernel", .help = "trace only kernel locks", .on = &kernel},
        {"--lock", .value = "NAME",
         .help = "show only this lock: a name with * and ?, or an address",
         .list = &request.filter.locks},
        {"--min-wait", .value = "TIME", .help = "leave out waits shorter than TIME, such as 50us",
         .text = &min_wait},
        {"--top", .value = "N", .help = "list the N worst locks; 0 lists all",
         .number = &request.filter.top},
        {"--holds", .help = "rank by, and show, how long holders kept others waiting",
         .on = &request.filter.by_hold_time},
        {"--all", .help = "show every stack and frame of each listed lock", .on = &request.all},
        {"--folded", .help = "write folded stacks for a flame graph", .on = &request.folded},
        {"--spin-holders", .help = "see who holds kernel spinlocks and rwlocks; this slows them",
         .on = &request.tracing.spin_holders},
        {"--no-lock-hooks", .help = "use only tracepoints, and only in the traced processes",
         .on = &request.tracing.no_lock_hooks},
        {"--no-kernel-reads", .help = "read no kernel structure; kernel locks get less detail",
         .on = &request.tracing.no_kernel_reads},
        {"--symbols", .value = "DIR", .help = "look for binaries and debug files in DIR too",
         .list = &request.symbols.folders},
        OUTPUT_FLAGS(&request.output),
        {0},
    };
    struct operands operands = {.most = SIZE_MAX, .ends_flags = true};
    flags_parse(command, flags, argc, argv, &operands);
    if (operands.after_dashes && !operands.count) // tracing everything would be a bad guess
        return command_misused(command, "name a program after --");
    request.program = operands.count ? operands.items : NULL;
    request.tracing.skip_user = kernel && !user;
    request.tracing.skip_kernel = user && !kernel;
    if (request.filter.top == UINT64_MAX)
        request.filter.top = request.folded ? 0 : request.output.json ? TOP_IN_JSON : TOP_IN_TEXT;
    request.filter.stacks = request.all || request.folded ? 0 : STACKS_PER_LOCK;
    int status = check_request(command, &request, min_wait);
    return status ? status : command_finish(watch_locks(&request));
}

static const struct command locks_command = {
    .name = "locks",
    .group = GROUP_LOCKS,
    .summary = "Show which locks are contended, who waits and who holds them",
    .usage = "[-p PID] [--duration SECONDS]\n[OPTIONS] -- PROGRAM ARGS...",
    .examples = "hindcast locks -p 4242 --duration 10\n"
                "hindcast locks -- ./server --threads 8\n"
                "hindcast locks --kernel --interval 5 --top 3\n"
                "hindcast locks -p 4242 --duration 10 --folded | flamegraph.pl > waits.svg\n",
    .run = run,
};
REGISTER(commands, locks_command);
