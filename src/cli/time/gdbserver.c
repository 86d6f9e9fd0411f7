// hindcast gdbserver: connects gdb to a recording, and its `monitor` command to the prompt.
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"
#include "cli/prompt/session.h"
#include "cli/time/travel.h"
#include "replay/gdb/loopback.h"
#include "replay/gdb/server.h"

enum {
    NO_PORT = 1 << 20,
    SIGN_OF_LIFE_NS = 500000000, // gdb waits two seconds for each part of an answer
};

// The timeline's supervisor takes no context.
static struct wire wire = {.in = -1};
static uint64_t sign_of_life_due; // 0 unless `monitor` is running

static bool is_cancelled(void)
{
    if (sign_of_life_due && monotonic_ns() > sign_of_life_due) {
        wire_console(&wire, "", 0);
        sign_of_life_due = monotonic_ns() + SIGN_OF_LIFE_NS;
    }
    return wire.in >= 0 && wire_wants_stop(&wire);
}

static ssize_t write_to_console(void *cookie, const char *text, size_t size)
{
    wire_console(cookie, text, size);
    return wire_wants_stop(cookie) ? 0 : (ssize_t)size;
}

static void monitor(void *context, const char *line, int64_t thread)
{
    struct session *session = context;
    struct text out = {fopencookie(&wire, "w", (cookie_io_functions_t){.write = write_to_console}),
                       false};
    if (!out.stream)
        return;
    setvbuf(out.stream, NULL, _IOLBF, BUFSIZ);
    sign_of_life_due = monotonic_ns() + SIGN_OF_LIFE_NS;
    SCOPED(error_free) struct error *err = travel_settle(session, thread);
    err = err ? err : session_execute(session, line, &out);
    if (err)
        text_error(&out, "", err);
    sign_of_life_due = 0;
    session->quit = false;
    fclose(out.stream);
}

static void say(const char *text)
{
    command_say("%s", text);
}

// While the socket that gdb gave us for messages is open, gdb polls it after every byte that it
// receives, which makes loading symbols many times slower. So messages go straight to where gdb's
// own do, if that is a terminal or a pipe.
static void bypass_message_socket(void)
{
    struct ucred gdb;
    socklen_t size = sizeof gdb;
    if (getsockopt(STDERR_FILENO, SOL_SOCKET, SO_PEERCRED, &gdb, &size) || gdb.pid != getppid())
        return;
    SCOPED(free) char *path = xasprintf("/proc/%d/fd/%d", gdb.pid, STDERR_FILENO);
    struct stat status;
    bool usable = !stat(path, &status) && (S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode));
    SCOPED(close)
    int fd = open(usable ? path : "/dev/null", O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0)
        dup2(fd, STDERR_FILENO);
}

static struct error *await_gdb(uint16_t port, int *out)
{
    SCOPED(close) int listener = -1;
    TRY(loopback_listen(&port, &listener));
    command_say("waiting for gdb: target remote 127.0.0.1:%u", port);
    for (;;) {
        TRY(loopback_accept(listener, out));
        if (*out >= 0)
            return NULL;
        command_say("refused a connection that is not known to be this user's");
    }
}

static struct error *serve(struct evidence *evidence, const char *name, uint64_t port)
{
    signal(SIGPIPE, SIG_IGN);
    TRY(evidence_open(evidence, name));
    struct timeline *timeline = target_timeline(evidence->target);
    if (!timeline)
        return error_remedy(error_new("%s is a %s, not a recording", name, evidence->target->kind),
                            "make one with `hindcast record`");
    timeline->supervisor = (struct supervisor){.cancelled = is_cancelled};
    vec_each (note, &evidence->target->notes)
        command_say("note: %s", *note);
    SCOPED(close) int socket = -1;
    if (port != NO_PORT)
        TRY(await_gdb((uint16_t)port, &socket));
    else
        bypass_message_socket();
    wire.in = socket < 0 ? STDIN_FILENO : socket;
    wire.out = socket < 0 ? STDOUT_FILENO : socket;
    DEFER(session_deinit) struct session session;
    session_init(&session, evidence, name);
    struct error *err = gdb_serve(timeline, &wire, &(struct gdb_host){monitor, say, &session});
    wire_deinit(&wire);
    return err;
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(evidence_close) struct evidence evidence = {.target_options.starts_at_beginning = true};
    const char *port_text = NULL;
    const struct flag flags[] = {
        {"--port", .value = "N", .help = "listen on 127.0.0.1:N; 0 picks a free port",
         .text = &port_text},
        SYMBOL_FLAGS(&evidence),
        {0},
    };
    struct operands trace = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &trace);
    uint64_t port = NO_PORT;
    if (port_text && (!string_to_u64(port_text, &port) || port > UINT16_MAX))
        return command_misused(command, "--port takes a number up to 65535, not \"%s\"", port_text);
    if (!port_text && isatty(STDIN_FILENO))
        return command_misused(command,
                               "give --port, or type this in gdb: target remote | hindcast "
                               "gdbserver %s",
                               trace.items[0]);
    int64_t pid;
    if (target_names_process(trace.items[0], &pid))
        return command_misused(
            command, "%s names a process; record it first with `hindcast record`", trace.items[0]);
    return command_finish(serve(&evidence, trace.items[0], port));
}

static const struct command gdbserver_command = {
    .name = "gdbserver",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Let gdb run a recording forwards and backwards",
    .usage = "TRACE [--port N]",
    .examples = "gdb -ex 'target remote | hindcast gdbserver app.hct'\n"
                "hindcast gdbserver app.hct@end --port 2345\n",
    .run = run,
};
REGISTER(commands, gdbserver_command);
