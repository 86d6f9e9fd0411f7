// Rule files as parsed. Every list of patterns is a numbered set of frames.
#pragma once

#include "base/error.h"
#include "base/map.h"
#include "threads/rule_pattern.h"

// The sets that all files add to. Those of single rules are numbered after them.
enum {
    SET_NONE, // a clause that the rule does not have; it holds no frame
    SET_WAIT,
    SET_LOCK,
    SET_GLUE,
    SET_WORK,
    SET_START,
    SET_FINALIZER,
    SET_FINALIZER_ENTRY,
    SET_WAITS_FOR_GC,
    SET_SUSPENDS_FOR_GC,
    SET_RUNS_GC,
    SET_WAITS_FOR_TASK,
    SET_WAITS_FOR_FINALIZER,
    SET_WAITS_FOR_RUNTIME_LOCK,
    SHARED_SETS,
};

struct rule_entry {
    struct rule_name pattern;
    unsigned set;
    bool strict; // see rule_pattern_matches()
    bool kernel_only;
};

enum {
    RULE_MAX_LIMITS = 4
};

struct rule_limit {
    unsigned set;
    uint64_t most; // frames of the set in the whole stack
};

struct rule {
    const char *role; // interned
    unsigned in, through, from, under, base, unless, pool;
    struct rule_limit limits[RULE_MAX_LIMITS];
    size_t limit_count;
    size_t first_name, name_count; // in the book's `thread_names`
    bool frameless;
};

// All zeroes is an empty book.
struct rule_book {
    VEC(struct rule) rules; // in the order in which they are tried: the last file's first
    VEC(struct rule_entry) entries;
    string_vec thread_names;
    unsigned rule_sets; // how many follow the shared ones
    struct string_map roles;
    struct arena arena;
};

void rule_book_deinit(struct rule_book *book);
// An error leaves the book's rules as they were.
struct error *rule_book_add(struct rule_book *book, const char *origin, const char *text);
