// A process's seccomp filters. They stay in force, so the recorder must know beforehand that they
// let its own system calls through: many kill the process for one that they forbid.
#pragma once

#include "base/buffer.h"
#include "base/vec.h"
#include "record/tracee.h"

struct filters {
    VEC(struct buffer) programs; // of all the threads, each once
    bool unread;                 // there are others
    bool has_ours;               // and among those are the ones that we have ourselves
};

void filters_deinit(struct filters *filters);
// The threads are stopped. Fails if there is a filter that cannot be read.
struct error *filters_read(struct filters *filters, int dir, const struct tracee *threads,
                           size_t count);
// The most that any of the threads has; 0 if the kernel does not say.
uint64_t filters_count(int dir, const struct tracee *threads, size_t count);
// Fails if a filter blocks a call without which there is no recording.
struct error *filters_check(const struct filters *filters, bool uses_rseq);
// Fails if the process has a filter that we would not be allowed to read. It need not be stopped.
struct error *filters_check_readable(pid_t pid);
void filters_add(struct filters *filters, struct buffer *program); // takes it, unless it is known
bool filters_spare_sockets(const struct filters *filters);         // see `may_ask_sockets`
// Whether the call would do worse than fail.
bool filters_punish(const struct filters *filters, long number, const uint64_t args[6]);
bool filters_allow(const struct filters *filters, long number, const uint64_t args[6]);
#define FILTERS_ALLOW(filters, name, ...)                                                          \
    filters_allow(filters, SYS_##name, (const uint64_t[6]){__VA_ARGS__})
