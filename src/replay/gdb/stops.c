// Resuming, and saying why it stopped: see "Stop Reply Packets" in the GDB manual.
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "replay/gdb/connection.h"

// The protocol has its own signal numbers.
enum {
    GDB_SIGINT = 2,
    GDB_SIGTRAP = 5,
    GDB_SIGWAITING = 36, // gdb passes it on without a word
    GDB_SIG33 = 45,
    GDB_SIG32 = 77,
    GDB_SIG64 = 78,
    GDB_UNKNOWN_SIGNAL = 143,
    LAST_SIGNAL = 64,
};

static unsigned gdb_signal(int number)
{
    static const uint8_t classic[] = {
        0,  1,  2,  3,  4,  5,  6,  10, 8,  9,  30, 11, 31, 13, 14, 15,       GDB_UNKNOWN_SIGNAL,
        20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28, 23, 32, 12, GDB_SIG32};
    if (number < 0 || number > LAST_SIGNAL)
        return GDB_UNKNOWN_SIGNAL;
    if ((size_t)number < COUNT_OF(classic))
        return classic[number];
    return number == LAST_SIGNAL ? GDB_SIG64 : GDB_SIG33 + (unsigned)number - 33;
}

struct error *gdb_pass_signals(struct connection *connection, const char *rest)
{
    uint64_t passed = 0;
    for (uint64_t signal; *rest; wire_take(&rest, ";")) {
        if (!wire_take_number(&rest, &signal))
            return gdb_malformed();
        for (int number = 1; number <= LAST_SIGNAL; number++)
            passed |= (uint64_t)(gdb_signal(number) == signal) << (number - 1);
    }
    connection->motion.passed_signals = passed;
    buffer_puts(&connection->reply, "OK");
    return NULL;
}

uint64_t gdb_libraries_stamp(const struct timeline *timeline)
{
    uint64_t now = timeline->position.sequence, changes = 0;
    vec_each (module, &timeline_history(timeline)->modules)
        changes += (uint64_t)(module->loaded <= now) + (module->unloaded <= now);
    return changes;
}

// An exec changes it, and a gap in the recording does not.
static uint64_t program_stamp(struct timeline *timeline)
{
    const struct process_state *state;
    SCOPED(error_free) struct error *err = timeline_state(timeline, &state);
    const struct traced_mapping *program = err ? NULL : loader_program(timeline);
    if (!program)
        return 0;
    return hash_bytes(state->auxv, state->auxv_size) ^
           hash_bytes(program->path, strlen(program->path));
}

void gdb_stops_init(struct connection *connection)
{
    connection->halt = (struct halt){.kind = HALT_STEPPED};
    connection->known_program = program_stamp(connection->timeline);
    connection->known_libraries = gdb_libraries_stamp(connection->timeline);
}

void gdb_hold_new_position(struct connection *connection, struct position before)
{
    if (!connection->is_left_behind)
        connection->left_at = before;
    connection->is_left_behind = true;
    motion_forget(&connection->motion);
    connection->halt = (struct halt){.kind = HALT_PLACED};
    connection->halt_is_held = connection->held_for_any_resumption = true;
}

static void tell(struct connection *connection, const char *text)
{
    wire_console(connection->wire, text, strlen(text));
}

// Makes the halt's thread gdb's current one or, if that is gone, the one that runs, or any.
static struct error *put_stop(struct connection *connection, unsigned signal)
{
    const struct process_state *state;
    TRY(timeline_state(connection->timeline, &state));
    size_t slot = state->running;
    vec_each (thread, &state->threads)
        if (thread->live && (thread->id == connection->halt.thread ||
                             slot >= state->threads.count || !state->threads.items[slot].live))
            slot = (size_t)(thread - state->threads.items);
    if (slot >= state->threads.count)
        return error_new("there is no thread at this position");
    connection->thread = state->threads.items[slot].id;
    connection->focus = (struct focus){.thread = connection->thread};
    struct cpu_state cpu;
    TRY(timeline_registers(connection->timeline, slot, &cpu, NULL));
    buffer_printf(&connection->reply, "T%02xthread:", signal);
    gdb_put_thread(connection, connection->thread, &connection->reply);
    buffer_putc(&connection->reply, ';');
    const struct cpu_state *ahead = retrace_registers(&connection->motion.retrace);
    gdb_registers_expedite(ahead ? ahead : &cpu, &connection->reply);
    return NULL;
}

static unsigned signal_of(const struct halt *halt)
{
    switch (halt->kind) {
    case HALT_SIGNAL:
        return gdb_signal(halt->signal.number);
    case HALT_INTERRUPTED:
        return GDB_SIGINT;
    case HALT_IMAGE:
    case HALT_STUCK:
    case HALT_PLACED:
        return 0;
    default:
        return GDB_SIGTRAP;
    }
}

struct error *gdb_report_halt(struct connection *connection, const char *rest)
{
    (void)rest;
    return put_stop(connection, signal_of(&connection->halt));
}

static struct error *put_halt(struct connection *connection, bool backwards)
{
    const struct halt *halt = &connection->halt;
    struct buffer *reply = &connection->reply;
    // If the wrong thread was stepped, gdb passes over a breakpoint's stop there and asks again.
    bool is_guess = halt->kind == HALT_STEPPED && backwards && connection->focus.prompted;
    connection->halt_is_held = false;
    TRY(put_stop(connection, signal_of(halt)));
    if (halt->kind == HALT_EDGE) {
        buffer_printf(reply, "replaylog:%s;", backwards ? "begin" : "end");
    } else if (halt->kind == HALT_BREAKPOINT &&
               gdb_is_hardware_breakpoint(connection, halt->watch.start)) {
        buffer_puts(reply, connection->hwbreak ? "hwbreak:;" : "");
    } else if ((halt->kind == HALT_BREAKPOINT || is_guess) && connection->swbreak) {
        buffer_puts(reply, "swbreak:;");
    } else if (halt->kind == HALT_CALL || halt->kind == HALT_RETURN) {
        buffer_printf(reply, "syscall_%s:%" PRIx64 ";",
                      halt->kind == HALT_CALL ? "entry" : "return", halt->call_number);
    } else if (halt->kind == HALT_WATCHPOINT) {
        unsigned access = halt->watch.access;
        const char *kind = access == ACCESS_READ ? "r" : access & ACCESS_READ ? "a" : "";
        buffer_printf(reply, "%swatch:%" PRIx64 ";", kind, halt->watch.start);
    }
    return NULL;
}

// gdb's own breakpoint in the loader is not enough: it is made for going forwards, step by step.
static struct error *put_news_or_halt(struct connection *connection, const struct resumption *how)
{
    struct timeline *timeline = connection->timeline;
    uint64_t program = program_stamp(timeline), libraries = gdb_libraries_stamp(timeline);
    bool is_exec = program && program != connection->known_program && connection->exec_events;
    bool runs_on = connection->halt.kind == HALT_IMAGE && !how->steps;
    if (connection->halt.kind == HALT_IMAGE && program == connection->known_program)
        tell(connection, "[Passing a gap in the recording]\n");
    if (connection->halt.kind == HALT_IMAGE)
        connection->halt.kind = HALT_PLACED;
    if (!is_exec && !runs_on && libraries == connection->known_libraries)
        return put_halt(connection, how->backwards);
    connection->known_program = program;
    connection->known_libraries = libraries;
    connection->halt_is_held = !runs_on;
    connection->held_for = *how;
    connection->held_for_any_resumption |= is_exec;
    TRY(put_stop(connection, GDB_SIGTRAP));
    if (!is_exec) {
        buffer_puts(&connection->reply, "library:;");
        return NULL;
    }
    const char *path = loader_program(timeline)->path;
    buffer_puts(&connection->reply, "exec:");
    wire_put_hex(&connection->reply, path, strlen(path));
    buffer_putc(&connection->reply, ';');
    gdb_forget_breakpoints(connection); // gdb takes them for gone
    connection->tls = (struct tls_layout){0};
    return NULL;
}

static void tell_of_end(struct connection *connection)
{
    const struct process_state *end = &timeline_history(connection->timeline)->end;
    SCOPED(free)
    char *text =
        end->fatal.number ? xasprintf("[Signal %d ends the program here]\n", end->fatal.number)
        : end->exited
            ? xasprintf("[The program exits here with status %d]\n", process_state_status(end))
            : xstrdup("[The recording ends here]\n");
    tell(connection, text);
}

// gdb waits for a stop whatever happens, so a failure is shown and becomes one.
static void move(struct connection *connection, const struct resumption *how)
{
    struct halt *halt = &connection->halt;
    SCOPED(error_free)
    struct error *err = wire_wants_stop(connection->wire)
                            ? cancelled_error()
                            : motion_resume(&connection->motion, how, halt);
    if (err) {
        bool interrupted = err->number == EINTR;
        connection->wire->interrupted &= !interrupted;
        *halt = (struct halt){.kind = interrupted ? HALT_INTERRUPTED : HALT_PLACED,
                              .thread = how->thread ? how->thread : connection->thread};
        if (interrupted)
            return;
        DEFER(buffer_deinit) struct buffer text = {0};
        buffer_puts(&text, "hindcast: ");
        error_describe(err, &text);
        tell(connection, text.data);
    } else if (halt->kind == HALT_STUCK) {
        tell(connection, "[This thread runs no further in the recording. For the others to go on, "
                         "disable any breakpoint here and scheduler-locking]\n");
    } else if (halt->kind == HALT_EDGE && !how->backwards) {
        tell_of_end(connection);
    }
}

// While gdb passes a breakpoint it accepts a stop only of that thread, which may not exist where
// `monitor` went. A signal at the old position makes it put that off and resume every thread.
static struct error *put_off_lone_step(struct connection *connection, int64_t thread)
{
    struct timeline *timeline = connection->timeline;
    struct position goal = timeline->position;
    connection->halt.thread = thread;
    timeline->uninterruptible = true;
    struct error *err = timeline_seek(timeline, connection->left_at);
    err = err ? err : put_stop(connection, GDB_SIGWAITING);
    err = err ? err : timeline_seek(timeline, goal);
    timeline->uninterruptible = false;
    connection->halt.thread = 0;
    return err;
}

struct error *gdb_resume(struct connection *connection, const struct resumption *how)
{
    bool was_left_behind = connection->is_left_behind;
    connection->is_left_behind = false;
    if (was_left_behind && how->alone && how->steps)
        return put_off_lone_step(connection, how->thread);
    const struct resumption *held = &connection->held_for;
    bool is_repeated = held->backwards == how->backwards && held->steps == how->steps &&
                       held->thread == how->thread;
    if (!connection->halt_is_held || !(is_repeated || connection->held_for_any_resumption)) {
        connection->held_for_any_resumption = false;
        move(connection, how);
    } else if (how->alone && connection->halt.kind == HALT_PLACED) {
        connection->halt.thread = how->thread;
    }
    struct focus focus = connection->focus;
    TRY(put_news_or_halt(connection, how));
    if (how->alone) // gdb may be passing another thread's breakpoint before the step that was asked
        connection->focus = focus;
    return NULL;
}
