// What a sleeping thread of a live process waits for outside it: a pipe, a socket, a file's lock
// or a child. All comes from /proc, and stops nothing.
#pragma once

#include "target/relatives.h"
#include "target/sockets.h"

struct awaited {
    const char *words; // what follows "waits": "to read from the TCP connection to ... (fd 5)"
    int64_t process;   // the one that is expected to end the wait; or 0
    bool only;         // no other relative can, and the wait has no time-out
    uint64_t pipe;     // the inode of the unnamed pipe that it waits for; or 0
};

// What is read once for a process and its relatives. Set `pid` and `arena`; the rest starts as 0.
struct awaited_reader {
    int64_t pid;
    struct arena *arena; // holds the words
    struct relatives relatives;
    struct socket_tables sockets;
};

void awaited_reader_deinit(struct awaited_reader *reader);

// `pid` is the reader's process or a relative. `call` is updated to the one that the thread is in.
bool awaited_read(struct awaited_reader *reader, int64_t pid, int64_t tid, struct system_call *call,
                  struct awaited *out);

// `process 4711 "git"`
const char *awaited_process_name(struct arena *arena, int64_t pid);
