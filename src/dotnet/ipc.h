// Commands to a runtime's diagnostics socket: ipc-protocol.md in dotnet/diagnostics.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// The command set in the high byte, and the command in the low one.
enum ipc_command {
    IPC_STOP_TRACING = 0x0201,
    IPC_COLLECT_TRACING_2 = 0x0203, // the newest that every supported runtime knows
};

void ipc_put_number(struct buffer *payload, uint64_t value, size_t size);
void ipc_put_string(struct buffer *payload, const char *ascii); // or NULL

// Each command takes a connection of its own, which the caller closes. `dir` is the process's
// folder in /proc.
struct error *ipc_send(int dir, enum ipc_command command, const struct buffer *payload, int *fd);
// Reads a reply that carries one 64-bit number. What the runtime sends next stays in the socket.
struct error *ipc_receive(int fd, double timeout, uint64_t *out);
