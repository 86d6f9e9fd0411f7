// How other commands talk to a running recorder: one request and one reply on a local socket.
// A recorder answers only its own user and root.
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/registry.h"
#include "base/vec.h"

struct recorder;

// ---- The recorder's side ----

struct control_request {
    int connection;
    int file;             // that the asker sent along, or -1; a verb that keeps it sets this to -1
    const char *argument; // "" if there is none; valid only during the verb's call
};

// Runs on the thread that serves the runtime, so it must be quick. To reply later, from any
// thread, keep a copy of the request.
struct control_verb {
    const char *name;
    void (*run)(struct recorder *recorder, struct control_request *request);
    bool of_monitor; // which passes no recorder, and has only such verbs
};
DECLARE_REGISTRY(control_verbs, struct control_verb);

// Each request gets exactly one of these, which also releases it.
void control_reply(struct control_request *request, const char *format, ...) PRINTF_LIKE(2, 3);
void control_fail(struct control_request *request, struct error *err); // frees the error

// `pid` is the recorded process's; a monitor gives its own.
struct error *control_listen(pid_t pid, int *listener);
void control_serve(struct recorder *recorder, int listener); // whoever waits now

// ---- The asker's side ----

struct recording {
    pid_t pid;
    char address[64];
};
typedef VEC(struct recording) recording_vec;

// Those that `which` means: a process id, a program's name, or "all", which leaves out other
// users' recordings unless root asks. Finding none is an error, except for "all".
struct error *control_find(const char *which, recording_vec *out);
// `file` is a descriptor to send along, or -1. On success, the caller closes `connection`.
struct error *control_send(const struct recording *recording, const char *verb,
                           const char *argument, int file, int *connection);
// A negative time is for ever. Running out of it is an error with ETIMEDOUT.
struct error *control_receive(int connection, double seconds, struct buffer *reply);
// Both of the above.
struct error *control_ask(const struct recording *recording, const char *verb, const char *argument,
                          int file, double seconds, struct buffer *reply);
