// Answers gdb's packets: see "Packets" and "General Query Packets" in the GDB manual.
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/inert.h"
#include "base/strings.h"
#include "replay/gdb/connection.h"

#define READ_ONLY "a recording is read-only: gdb cannot change it or call its functions"
#define NUMBERED_ERROR "E0e" // EFAULT
// glibc describes its structures to debuggers in these.
#define MODULE_ID_SYMBOL "_thread_db_link_map_l_tls_modid"
#define STATIC_OFFSET_SYMBOL "_thread_db_link_map_l_tls_offset"

struct error *gdb_malformed(void)
{
    return error_new("malformed packet");
}

static struct error *agree(struct connection *connection, const char *rest)
{
    (void)rest;
    buffer_puts(&connection->reply, "OK");
    return NULL;
}

static struct error *leave(struct connection *connection, const char *rest)
{
    connection->is_over = true;
    return agree(connection, rest);
}

static struct error *negotiate(struct connection *connection, const char *rest)
{
    connection->multiprocess = strstr(rest, "multiprocess+");
    connection->swbreak = strstr(rest, "swbreak+");
    connection->hwbreak = strstr(rest, "hwbreak+");
    connection->exec_events = strstr(rest, "exec-events+");
    buffer_printf(&connection->reply,
                  "PacketSize=%x;QStartNoAckMode+;QPassSignals+;ReverseContinue+;ReverseStep+;"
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
    return agree(connection, rest);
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
    return agree(connection, rest);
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
    return agree(connection, rest);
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
    return error_new(READ_ONLY);
}

static struct error *refuse_memory(struct connection *connection, const char *rest)
{
    connection->host->say(READ_ONLY);
    return refuse_register(connection, rest);
}

// The signals that gdb would deliver are ignored: the recording has decided them.
static struct error *resume_threads(struct connection *connection, const char *rest)
{
    struct resumption how = {0};
    size_t actions = 0;
    bool covers_all = false; // a thread takes the leftmost action that matches it
    for (; wire_take(&rest, ";"); actions++) {
        struct resumption action = {0};
        uint64_t signal;
        bool valid = true;
        action.steps = *rest != 'c' && *rest != 'C';
        if (wire_take(&rest, "r"))
            valid = wire_take_pair(&rest, &action.range_start, &action.range_end);
        else if (wire_take(&rest, "C") || wire_take(&rest, "S"))
            valid = wire_take_number(&rest, &signal);
        else
            valid = wire_take(&rest, "c") || wire_take(&rest, "s");
        if (!valid || (wire_take(&rest, ":") && !wire_take_thread(&rest, &action.thread)))
            return gdb_malformed();
        bool is_overruled = covers_all || (action.thread && action.thread == how.thread);
        if (!actions || (action.steps && !how.steps && !is_overruled))
            how = action;
        covers_all |= !action.thread;
    }
    if (*rest || !actions)
        return gdb_malformed();
    how.alone = actions == 1 && how.thread;
    if (how.steps && !how.thread)
        how.thread = connection->thread;
    return gdb_resume(connection, &how);
}

static int64_t current_thread(const struct connection *connection)
{
    return connection->focus.prompted ? connection->focus.thread : connection->thread;
}

static struct error *resume_plainly(struct connection *connection, bool backwards, bool steps)
{
    int64_t alone = connection->resumed_thread;
    return gdb_resume(
        connection,
        &(struct resumption){.backwards = backwards,
                             .steps = steps,
                             .alone = alone != 0,
                             .thread = alone || !steps ? alone : current_thread(connection)});
}

static struct error *run(struct connection *connection, const char *rest)
{
    return *rest ? error_new(READ_ONLY) : resume_plainly(connection, false, false);
}

static struct error *step(struct connection *connection, const char *rest)
{
    return *rest ? error_new(READ_ONLY) : resume_plainly(connection, false, true);
}

static struct error *run_with_signal(struct connection *connection, const char *rest)
{
    uint64_t signal;
    return wire_take_number(&rest, &signal) ? run(connection, rest) : gdb_malformed();
}

static struct error *step_with_signal(struct connection *connection, const char *rest)
{
    uint64_t signal;
    return wire_take_number(&rest, &signal) ? step(connection, rest) : gdb_malformed();
}

static struct error *go_back(struct connection *connection, const char *rest)
{
    bool steps = string_equal(rest, "s");
    return steps || string_equal(rest, "c") ? resume_plainly(connection, true, steps) : NULL;
}

static struct error *use_file(struct connection *connection, const char *rest)
{
    gdb_files_answer(&connection->files, connection->timeline, rest, &connection->reply);
    return NULL;
}

// gdb offers to look symbols up whenever it has loaded some.
static struct error *take_symbol(struct connection *connection, const char *rest)
{
    DEFER(buffer_deinit) struct buffer name = {0};
    uint64_t address;
    uint32_t description[3] = {0}; // bits, count, offset
    if (wire_take_number(&rest, &address))
        timeline_read(connection->timeline, address, description, sizeof description);
    if (!wire_take(&rest, ":"))
        return gdb_malformed();
    wire_take_hex(&rest, &name);
    const char *wanted = name.size || connection->tls.module_id ? NULL : MODULE_ID_SYMBOL;
    if (string_equal(name.data, MODULE_ID_SYMBOL)) {
        connection->tls.module_id = description[2];
        wanted = STATIC_OFFSET_SYMBOL;
    } else if (string_equal(name.data, STATIC_OFFSET_SYMBOL)) {
        connection->tls.static_offset = description[2];
    }
    if (!wanted)
        return agree(connection, rest);
    buffer_puts(&connection->reply, "qSymbol:");
    wire_put_hex(&connection->reply, wanted, strlen(wanted));
    return NULL;
}

static struct error *find_thread_local(struct connection *connection, const char *rest)
{
    int64_t id;
    uint64_t offset, link_map;
    struct cpu_state cpu = {0};
    if (!wire_take_thread(&rest, &id) || !wire_take(&rest, ",") ||
        !wire_take_pair(&rest, &offset, &link_map))
        return gdb_malformed();
    TRY(gdb_thread_registers(connection, id, &cpu, NULL));
    uint64_t block =
        loader_tls_block(connection->timeline, &connection->tls, cpu.fs_base, link_map);
    if (!block)
        return error_new("the thread has no storage for that module yet");
    buffer_printf(&connection->reply, "%" PRIx64, block + offset);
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
    host->monitor(host->context, line.size ? line.data : "help", current_thread(connection));
    connection->wire->interrupted = false;
    TRY(motion_stay_inside(&connection->motion));
    if (position_compare(before, connection->timeline->position)) {
        gdb_hold_new_position(connection, before);
        wire_console(connection->wire, hint, sizeof hint - 1);
    }
    return agree(connection, rest);
}

// A name that ends in $ is a whole packet, and any other is how one starts.
static const struct {
    const char *name;
    struct error *(*handle)(struct connection *connection, const char *rest);
    const char *fixed_reply;
} packets[] = {
    {"?$", gdb_report_halt, NULL},
    {"b", go_back, NULL},
    {"C", run_with_signal, NULL},
    {"c", run, NULL},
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
    {"qGetTLSAddr:", find_thread_local, NULL},
    {"QPassSignals:", gdb_pass_signals, NULL},
    {"qRcmd,", monitor, NULL},
    {"QStartNoAckMode$", stop_acks, NULL},
    {"qSupported", negotiate, NULL},
    {"qSymbol:", take_symbol, NULL},
    {"qXfer:", gdb_transfer, NULL},
    {"S", step_with_signal, NULL},
    {"s", step, NULL},
    {"T", check_thread, NULL},
    {"vCont?$", NULL, "vCont;c;C;s;S;r"},
    {"vCont", resume_threads, NULL},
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
