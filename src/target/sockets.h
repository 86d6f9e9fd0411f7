// Words for a live process's socket, from the tables of its network namespace.
#pragma once

#include "base/buffer.h"
#include "target/target.h"

enum socket_table {
    SOCKETS_TCP,
    SOCKETS_TCP6,
    SOCKETS_UDP,
    SOCKETS_UDP6,
    SOCKETS_UNIX,
    SOCKET_TABLES,
};

// Each table is read when it is first needed. All zeroes is the start.
struct socket_tables {
    struct buffer text[SOCKET_TABLES];
};

void socket_tables_deinit(struct socket_tables *tables);

// "the TCP connection to 10.0.0.5:5432", "TCP port 0.0.0.0:80"; at worst "a socket".
const char *socket_describe(struct socket_tables *tables, struct arena *arena, int64_t pid, int fd,
                            uint64_t inode);
