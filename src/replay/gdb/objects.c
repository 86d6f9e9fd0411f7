// What gdb reads through qXfer: threads, libraries, the description of the registers and more.
#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "replay/gdb/connection.h"

void gdb_put_thread(const struct connection *connection, int64_t id, struct buffer *out)
{
    if (connection->multiprocess)
        buffer_printf(out, "p%" PRIx64 ".", timeline_history(connection->timeline)->end.pid);
    buffer_printf(out, "%" PRIx64, id);
}

struct error *gdb_thread_registers(struct connection *connection, int64_t id, struct cpu_state *cpu,
                                   struct packed_vectors *vectors)
{
    const struct process_state *state;
    TRY(timeline_state(connection->timeline, &state));
    vec_each (thread, &state->threads)
        if (thread->live && thread->id == id)
            return timeline_registers(connection->timeline, (size_t)(thread - state->threads.items),
                                      cpu, vectors);
    return error_new("thread %" PRId64 " does not exist at this position", id);
}

static void list_threads(const struct connection *connection, const struct process_state *state,
                         struct buffer *xml)
{
    buffer_puts(xml, "<threads>\n");
    vec_each (thread, &state->threads) {
        if (!thread->live)
            continue;
        char name[sizeof thread->name + 1] = {0};
        memcpy(name, thread->name, sizeof thread->name);
        buffer_puts(xml, "<thread id=\"");
        gdb_put_thread(connection, thread->id, xml);
        if (*name) {
            buffer_puts(xml, "\" name=\"");
            wire_put_xml(xml, name);
        }
        buffer_puts(xml, "\"/>\n");
    }
    buffer_puts(xml, "</threads>\n");
}

static struct error *describe_signal(const struct halt *halt, struct buffer *out)
{
    if (halt->kind != HALT_SIGNAL)
        return error_new("this stop is not for a signal");
    siginfo_t info;
    memset(&info, 0, sizeof info);
    info.si_signo = halt->signal.number;
    info.si_code = halt->signal.code;
    memcpy((void *)&info.si_addr, &halt->signal.address, sizeof halt->signal.address);
    buffer_append(out, &info, sizeof info);
    return NULL;
}

// Leaves `rest` at the offset. *known is false for an object that we do not have.
static struct error *make_object(struct connection *connection, const char **rest, bool *known)
{
    struct timeline *timeline = connection->timeline;
    struct buffer *out = &connection->object;
    const struct process_state *state;
    TRY(timeline_state(timeline, &state));
    buffer_truncate(out, 0);
    *known = true;
    if (wire_take(rest, "features:read:")) {
        gdb_registers_describe(connection->vectors, out);
        return wire_take(rest, "target.xml:") ? NULL : gdb_malformed();
    }
    if (wire_take(rest, "threads:read:")) {
        int64_t focus = connection->focus.thread;
        connection->focus = (struct focus){focus, focus, .prompted = true};
        list_threads(connection, state, out);
    } else if (wire_take(rest, "auxv:read:")) {
        buffer_append(out, state->auxv, state->auxv_size);
    } else if (wire_take(rest, "siginfo:read:")) {
        TRY(describe_signal(&connection->halt, out));
    } else if (wire_take(rest, "libraries-svr4:read:")) {
        loader_list_libraries(timeline, out);
        connection->known_libraries = gdb_libraries_stamp(timeline);
    } else if (wire_take(rest, "exec-file:read:")) {
        const struct traced_mapping *program = loader_program(timeline);
        if (!program)
            return error_new("the trace does not name its program");
        // Without the prefix, gdb replaces a file that does not match with the same local one.
        buffer_printf(out, "target:%s", program->path);
    } else {
        *known = false;
    }
    *rest += strcspn(*rest, ":");
    return !*known || wire_take(rest, ":") ? NULL : gdb_malformed();
}

struct error *gdb_transfer(struct connection *connection, const char *rest)
{
    const struct buffer *object = &connection->object;
    uint64_t offset, size;
    bool known = false;
    TRY(make_object(connection, &rest, &known));
    if (!known)
        return NULL;
    if (!wire_take_pair(&rest, &offset, &size))
        return gdb_malformed();
    offset = MIN(offset, object->size);
    size = MIN(MIN(size, object->size - offset), WIRE_PACKET_SIZE / 2);
    buffer_putc(&connection->reply, offset + size < object->size ? 'm' : 'l');
    buffer_append(&connection->reply, buffer_text(object) + offset, size);
    return NULL;
}
