// Answers gdb's packets: see "Packets" and "General Query Packets" in the GDB manual.
#include <ctype.h>
#include <string.h>

#include "base/inert.h"
#include "base/strings.h"
#include "replay/gdb/connection.h"

#define NUMBERED_ERROR "E0e" // EFAULT

struct error *gdb_malformed(void)
{
    return error_new("malformed packet");
}

struct error *gdb_agree(struct connection *connection, const char *rest)
{
    (void)rest;
    buffer_puts(&connection->reply, "OK");
    return NULL;
}

static struct error *leave(struct connection *connection, const char *rest)
{
    connection->is_over = true;
    return gdb_agree(connection, rest);
}

static struct error *negotiate(struct connection *connection, const char *rest)
{
    connection->multiprocess = strstr(rest, "multiprocess+");
    connection->swbreak = strstr(rest, "swbreak+");
    connection->hwbreak = strstr(rest, "hwbreak+");
    connection->exec_events = strstr(rest, "exec-events+");
    buffer_printf(&connection->reply,
                  "PacketSize=%x;QStartNoAckMode+;QPassSignals+;QCatchSyscalls+;"
                  "ReverseContinue+;ReverseStep+;"
                  "qXfer:features:read+;qXfer:threads:read+;qXfer:auxv:read+;qXfer:siginfo:read+;"
                  "qXfer:libraries-svr4:read+;qXfer:exec-file:read+;swbreak+;hwbreak+;"
                  "vContSupported+%s%s",
                  WIRE_PACKET_SIZE, connection->multiprocess ? ";multiprocess+" : "",
                  connection->exec_events ? ";exec-events+" : "");
    return NULL;
}

static struct error *stop_acks(struct connection *connection, const char *rest)
{
    connection->wire->without_acks = true;
    return gdb_agree(connection, rest);
}

static struct error *name_thread(struct connection *connection, const char *rest)
{
    (void)rest;
    buffer_puts(&connection->reply, "QC");
    gdb_put_thread(connection, connection->thread, &connection->reply);
    return NULL;
}

static struct error *choose_thread(struct connection *connection, const char *rest)
{
    bool to_resume = wire_take(&rest, "c");
    int64_t id;
    if (!(to_resume || wire_take(&rest, "g")) || !wire_take_thread(&rest, &id))
        return gdb_malformed();
    if (to_resume)
        connection->resumed_thread = id;
    else if (id)
        connection->thread = id;
    return gdb_agree(connection, rest);
}

static struct error *check_thread(struct connection *connection, const char *rest)
{
    int64_t id;
    struct cpu_state cpu;
    if (!wire_take_thread(&rest, &id))
        return gdb_malformed();
    TRY(gdb_thread_registers(connection, id, &cpu, NULL));
    struct focus *focus = &connection->focus;
    focus->thread = focus->checks++ ? focus->at_listing : id;
    return gdb_agree(connection, rest);
}

// gdb may still ask about a thread that time has left behind, and cannot go on after an error.
static struct error *read_registers(struct connection *connection, const char *rest)
{
    (void)rest;
    struct cpu_state cpu = {0};
    struct packed_vectors vectors = {0};
    SCOPED(error_free)
    struct error *err = gdb_thread_registers(connection, connection->thread, &cpu, &vectors);
    gdb_registers_encode(connection->vectors, &cpu, &vectors, &connection->reply);
    return NULL;
}

static struct error *read_memory(struct connection *connection, const char *rest)
{
    uint64_t address, size;
    if (!wire_take_pair(&rest, &address, &size) || !size)
        return gdb_malformed();
    size = MIN(size, WIRE_PACKET_SIZE / 2);
    SCOPED(free) void *bytes = xmalloc(size);
    if ((size = retrace_read(&connection->motion.retrace, address, bytes, size)))
        wire_put_hex(&connection->reply, bytes, size);
    else
        buffer_puts(&connection->reply, NUMBERED_ERROR);
    return NULL;
}

// gdb shows the reason for a register, but not for memory.
static struct error *refuse_register(struct connection *connection, const char *rest)
{
    (void)connection, (void)rest;
    return error_new(GDB_READ_ONLY);
}

static struct error *refuse_memory(struct connection *connection, const char *rest)
{
    connection->host->say(GDB_READ_ONLY);
    return refuse_register(connection, rest);
}

static struct error *use_file(struct connection *connection, const char *rest)
{
    gdb_files_answer(&connection->files, connection->timeline, rest, &connection->reply);
    return NULL;
}

static struct error *monitor(struct connection *connection, const char *rest)
{
    static const char hint[] = "[gdb still shows the old position: `stepi` catches up]\n";
    DEFER(buffer_deinit) struct buffer line = {0};
    wire_take_hex(&rest, &line);
    if (*rest)
        return gdb_malformed();
    const struct gdb_host *host = connection->host;
    struct position before = connection->timeline->position;
    connection->wire->interrupted = false;
    host->monitor(host->context, line.size ? line.data : "help", gdb_current_thread(connection));
    connection->wire->interrupted = false;
    TRY(motion_stay_inside(&connection->motion));
    if (position_compare(before, connection->timeline->position)) {
        gdb_hold_new_position(connection, before);
        wire_console(connection->wire, hint, sizeof hint - 1);
    }
    return gdb_agree(connection, rest);
}

// A name that ends in $ is a whole packet, and any other is how one starts.
static const struct {
    const char *name;
    struct error *(*handle)(struct connection *connection, const char *rest);
    const char *fixed_reply;
} packets[] = {
    {"?$", gdb_report_halt, NULL},
    {"b", gdb_go_back, NULL},
    {"C", gdb_run_with_signal, NULL},
    {"c", gdb_run, NULL},
    {"D", leave, NULL},
    {"G", refuse_register, NULL},
    {"g$", read_registers, NULL},
    {"H", choose_thread, NULL},
    {"k$", leave, NULL},
    {"M", refuse_memory, NULL},
    {"m", read_memory, NULL},
    {"P", refuse_register, NULL},
    {"qAttached", NULL, "1"},
    {"qC$", name_thread, NULL},
    {"qGetTLSAddr:", gdb_find_thread_local, NULL},
    {"QCatchSyscalls:", gdb_catch_system_calls, NULL},
    {"QPassSignals:", gdb_pass_signals, NULL},
    {"qRcmd,", monitor, NULL},
    {"QStartNoAckMode$", stop_acks, NULL},
    {"qSupported", negotiate, NULL},
    {"qSymbol:", gdb_take_symbol, NULL},
    {"qXfer:", gdb_transfer, NULL},
    {"S", gdb_step_with_signal, NULL},
    {"s", gdb_step, NULL},
    {"T", check_thread, NULL},
    {"vCont?$", NULL, "vCont;c;C;s;S;r"},
    {"vCont", gdb_resume_threads, NULL},
    {"vFile:", use_file, NULL},
    {"vKill;", leave, NULL},
    {"Z", gdb_insert_breakpoint, NULL},
    {"z", gdb_remove_breakpoint, NULL},
};

// A name of several letters must not be merely the start of a longer one.
static bool has_name(const char *packet, const char *name, size_t length)
{
    if (strncmp(packet, name, length) != 0)
        return false;
    if (name[length])
        return !packet[length];
    return length == 1 || !isalpha((uint8_t)name[length - 1]) || strchr(":;", packet[length]);
}

// An empty reply says that the packet is not supported.
static struct error *dispatch(struct connection *connection, const char *packet)
{
    static const char between_steps[] = "bHmQZz"; // gdb's packets between steps backwards
    if (!strchr(between_steps, *packet))
        TRY(retrace_settle(&connection->motion.retrace));
    for (size_t i = 0; i < COUNT_OF(packets); i++) {
        size_t length = strcspn(packets[i].name, "$");
        if (!has_name(packet, packets[i].name, length))
            continue;
        if (packets[i].handle)
            return packets[i].handle(connection, packet + length);
        buffer_puts(&connection->reply, packets[i].fixed_reply);
        break;
    }
    return NULL;
}

// In reply to `m` and `qRcmd`, gdb would take an error in words for data.
static void put_error(struct connection *connection, const char *packet, const struct error *err)
{
    struct buffer *reply = &connection->reply;
    bool is_monitor = string_starts(packet, "qRcmd,");
    if (is_monitor) {
        DEFER(buffer_deinit) struct buffer text = {0};
        buffer_puts(&text, "hindcast: ");
        error_describe(err, &text);
        wire_console(connection->wire, text.data, text.size);
    }
    buffer_truncate(reply, 0);
    if (is_monitor || *packet == 'm')
        buffer_puts(reply, NUMBERED_ERROR);
    else
        inert_printf(reply, "E.%s", err->message);
}

static void connection_deinit(struct connection *connection)
{
    buffer_deinit(&connection->reply);
    buffer_deinit(&connection->object);
    gdb_forget_breakpoints(connection);
    gdb_files_deinit(&connection->files);
    motion_deinit(&connection->motion);
}

struct error *gdb_serve(struct timeline *timeline, struct wire *wire, const struct gdb_host *host)
{
    DEFER(connection_deinit)
    struct connection connection = {.timeline = timeline,
                                    .wire = wire,
                                    .host = host,
                                    .vectors = gdb_vectors_here(),
                                    .motion = {timeline, .retrace.timeline = timeline}};
    TRY(motion_stay_inside(&connection.motion));
    connection.thread =
        history_thread_at(timeline_history(timeline), timeline->position.sequence)->id;
    gdb_stops_init(&connection);
    DEFER(buffer_deinit) struct buffer packet = {0};
    struct buffer *reply = &connection.reply;
    while (!connection.is_over && wire_receive(wire, &packet)) {
        buffer_truncate(reply, 0);
        SCOPED(error_free) struct error *err = dispatch(&connection, buffer_text(&packet));
        if (err)
            put_error(&connection, buffer_text(&packet), err);
        if (!string_equal(packet.data, "k"))
            wire_send(wire, reply->data, reply->size);
    }
    return NULL;
}
