// From what the user typed to a target. Each kind of evidence registers an opener.
#pragma once

#include "base/file.h"
#include "base/registry.h"
#include "target/target.h"

// Of a kernel's dump.
struct kernel_options {
    const char *vmlinux;       // or NULL
    const string_vec *folders; // in which to look for it otherwise; or NULL
    const char *ram_base;      // of raw RAM, as typed; or NULL
    string_vec pieces;         // the rest of a split image, each FILE or FILE@ADDRESS
    bool ignore_registers;
    bool raw_stacks;   // keep each stack's words
    bool expected;     // a file of no other kind is raw RAM, and an error says what it lacks
    bool log_suffices; // open it even if no task can be read
};

struct target_options {
    const char *sysroot; // where the target's files are found; NULL for its own root
    uint64_t sample_ns;  // of a live process: watch its CPU use this long first; 0 not to
    bool keep_stopped;   // of a live process: resume it only when the target is destroyed
    // Of a live process: stop only these threads, and leave out the others. NULL for all.
    const u64_vec *only_threads;
    // Of a recording. The functions may be NULL.
    bool starts_at_beginning; // rather than at its end, if no position is given
    void (*progress)(const char *what, double done);
    bool (*cancelled)(void);
    struct kernel_options kernel;
};

// What the user named.
struct target_source {
    const char *path;        // of the file; NULL for a process
    int64_t pid;             // 0 for a file
    const char *suffix;      // what follows the @ in FILE@SUFFIX, or NULL
    struct mapped_file file; // an opener that keeps it moves it out and leaves zeroes
};

// Openers are asked in this order.
enum opener_rank {
    OPENER_SPECIFIC,  // a variety of a general format, such as a kernel's ELF core
    OPENER_SIGNATURE, // a format with a magic number
    OPENER_TEXT,      // recognised from its lines
    OPENER_SEARCH,    // recognised only by searching the whole file
    OPENER_RANKS,
};

struct target_opener {
    const char *what; // for the message about an unknown file: "an ELF core"; NULL for a process
    enum opener_rank rank;
    bool takes_suffix;
    // Leaves *out NULL, with no error, when the source is not of its kind.
    struct error *(*open)(struct target_source *source, const struct target_options *options,
                          struct target **out);
};

DECLARE_REGISTRY(target_openers, struct target_opener);

// Whether target_open() would take `name` for a process id.
bool target_names_process(const char *name, int64_t *pid);

// `name` is a process id, a file, "-" or FILE@SUFFIX. A process wins over a file of that name.
struct error *target_open(const char *name, const struct target_options *options,
                          struct target **out);
