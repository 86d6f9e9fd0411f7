// The packets by which gdb finds a thread-local variable.
#include <inttypes.h>
#include <string.h>

#include "base/strings.h"
#include "replay/gdb/connection.h"

// glibc describes its structures to debuggers in these.
#define MODULE_ID_SYMBOL "_thread_db_link_map_l_tls_modid"
#define STATIC_OFFSET_SYMBOL "_thread_db_link_map_l_tls_offset"

// gdb offers to look symbols up whenever it has loaded some.
struct error *gdb_take_symbol(struct connection *connection, const char *rest)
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
        return gdb_agree(connection, rest);
    buffer_puts(&connection->reply, "qSymbol:");
    wire_put_hex(&connection->reply, wanted, strlen(wanted));
    return NULL;
}

struct error *gdb_find_thread_local(struct connection *connection, const char *rest)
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
