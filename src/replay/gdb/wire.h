// The packets of GDB's remote protocol: see "Overview" in that appendix of the GDB manual.
#pragma once

#include "base/buffer.h"

enum {
    WIRE_PACKET_SIZE = 0x20000
};

// Set the descriptors, which stay the caller's, and zero the rest.
struct wire {
    int in, out;
    bool without_acks;
    bool interrupted; // Ctrl-C came; whoever acts on it clears it
    bool closed;
    // Private.
    struct buffer sent;
    char input[4096];
    size_t taken, filled;
};

void wire_deinit(struct wire *wire);
// Waits for the next sound packet; one that is too long arrives empty. False once closed.
bool wire_receive(struct wire *wire, struct buffer *packet);
void wire_send(struct wire *wire, const char *data, size_t size);    // escapes what needs it
void wire_console(struct wire *wire, const char *text, size_t size); // while gdb awaits a stop
// Without waiting: whether gdb has sent Ctrl-C or gone away.
bool wire_wants_stop(struct wire *wire);

void wire_put_hex(struct buffer *out, const void *data, size_t size);
void wire_put_xml(struct buffer *out, const char *text); // as an attribute's value

// These move *text past what they take, and fail if it is not there.
bool wire_take(const char **text, const char *prefix);
bool wire_take_number(const char **text, uint64_t *out);
bool wire_take_pair(const char **text, uint64_t *first, uint64_t *second); // "1f,8"
bool wire_take_thread(const char **text, int64_t *id);                     // 0 for any or all
void wire_take_hex(const char **text, struct buffer *out);
