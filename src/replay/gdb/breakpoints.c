// The Z and z packets. Both are idempotent, and an unknown type gets an empty reply.
#include "replay/gdb/connection.h"

enum {
    TYPE_SOFTWARE,
    TYPE_HARDWARE,
};

// By type. gdb stops at a write only if the value has changed, so other writes are not looked for.
static const unsigned accesses[] = {ACCESS_EXECUTE, ACCESS_EXECUTE, ACCESS_CHANGE, ACCESS_READ,
                                    ACCESS_READ | ACCESS_WRITE};

static void set_watch(struct motion *motion, struct watch wanted, bool is_set)
{
    vec_each (watch, &motion->watches) {
        if (watch->start == wanted.start && watch->end == wanted.end &&
            watch->access == wanted.access) {
            if (!is_set)
                *watch = motion->watches.items[--motion->watches.count];
            return;
        }
    }
    if (is_set)
        vec_push(&motion->watches, wanted);
}

// Both types can be at one address, and share a watch. Returns whether either is left.
static bool set_breakpoint(struct map *types, uint64_t address, uint64_t type, bool is_set)
{
    uint64_t *bits = &map_slot(types, address)->number, bit = (uint64_t)1 << type;
    *bits = is_set ? *bits | bit : *bits & ~bit;
    return *bits != 0;
}

static struct error *change(struct connection *connection, const char *rest, bool is_set)
{
    uint64_t type, address, size;
    if (!wire_take_pair(&rest, &type, &address) || !wire_take(&rest, ",") ||
        !wire_take_number(&rest, &size))
        return gdb_malformed();
    if (type >= COUNT_OF(accesses))
        return NULL;
    bool is_breakpoint = accesses[type] == ACCESS_EXECUTE;
    struct watch watch = {address, address + (is_breakpoint ? 1 : size), accesses[type]};
    if (watch.end <= watch.start)
        return gdb_malformed();
    if (is_breakpoint)
        is_set = set_breakpoint(&connection->breakpoint_types, address, type, is_set);
    set_watch(&connection->motion, watch, is_set);
    buffer_puts(&connection->reply, "OK");
    return NULL;
}

struct error *gdb_insert_breakpoint(struct connection *connection, const char *rest)
{
    return change(connection, rest, true);
}

struct error *gdb_remove_breakpoint(struct connection *connection, const char *rest)
{
    return change(connection, rest, false);
}

struct error *gdb_catch_system_calls(struct connection *connection, const char *rest)
{
    struct motion *motion = &connection->motion;
    motion->caught_calls.count = 0;
    motion->catches_calls = wire_take(&rest, "1");
    if (!motion->catches_calls && !wire_take(&rest, "0"))
        return gdb_malformed();
    for (uint64_t number; *rest;) {
        if (!wire_take(&rest, ";") || !wire_take_number(&rest, &number))
            return gdb_malformed();
        vec_push(&motion->caught_calls, number);
    }
    buffer_puts(&connection->reply, "OK");
    return NULL;
}

void gdb_forget_breakpoints(struct connection *connection)
{
    connection->motion.watches.count = 0;
    map_deinit(&connection->breakpoint_types);
}

bool gdb_is_hardware_breakpoint(const struct connection *connection, uint64_t address)
{
    const union map_value *types = map_find(&connection->breakpoint_types, address);
    return types && types->number == 1 << TYPE_HARDWARE;
}
