// Stack listings that other tools printed, read from text as people paste and save it.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/cpu.h"
#include "base/stack.h"
#include "base/vec.h"

enum listing_os {
    LISTING_OS_UNKNOWN,
    LISTING_LINUX,
    LISTING_WINDOWS,
    LISTING_MACOS,
};

enum listing_state {
    LISTING_STATE_UNKNOWN,
    LISTING_RUNNING,
    LISTING_SLEEPING,
};

struct listing_thread {
    int64_t id; // the OS id, or 0
    const char *label, *name;
    unsigned process; // counts processes and repeated dumps from 0
    enum listing_state state;
    uint64_t cpu_ns;
    struct stack stack;
    struct wait wait;
};

struct listing_crash {
    const char *name; // NULL if the text shows none
    const char *reason;
    int signal;
    bool has_address;
    uint64_t address;
    size_t thread; // index, or NO_THREAD
};

struct listing {
    const char *tool;
    enum listing_os os;
    enum cpu cpu;
    int64_t pid; // 0 if unknown, or if there are several
    struct listing_crash crash;
    VEC(struct listing_thread) threads; // none if the text is not a listing
    string_vec notes;
};

typedef void listing_demangler(const char *raw, struct buffer *out);

// Takes the bytes of a file in any encoding. Strings and frames are put in `arena`.
void listing_parse(const void *data, size_t size, listing_demangler *demangler, struct arena *arena,
                   struct listing *out);
void listing_deinit(struct listing *listing);
