// What the .NET commands share.
#pragma once

#include <inttypes.h>

#include "cli/prompt/session.h"
#include "dotnet/clr_graph.h"
#include "dotnet/clr_types.h"
#include "heap/reach.h"

struct error *sos_runtime(struct session *session, struct clr **out);
// As that, and holds a running process still until clr_resume(). Print only after that: a
// reader that is slow must not keep the process stopped.
struct error *sos_still_runtime(struct session *session, struct clr **out);

// The heap as it was when a command first needed it.
struct sos_heap {
    struct clr *clr;
    struct graph graph;
    struct clr_moment moment;
    struct reach reach; // use sos_is_live()
};

struct error *sos_heap(struct session *session, struct sos_heap **out);
bool sos_is_live(struct sos_heap *heap, uint32_t object);
struct error *sos_find_object(struct sos_heap *heap, uint64_t address, uint32_t *out);
MUST_USE struct error *sos_no_object(const struct clr *clr, uint64_t address);

// Give one destination, or none for an option that is accepted and changes nothing.
struct sos_option {
    const char *name;
    bool *on;
    uint64_t *address; // hexadecimal
    uint64_t *number;  // decimal
    char **text;       // the caller frees it
};

// `options` ends with an empty entry. What is left of the `count` addresses stays as it was.
struct error *sos_parse(struct session *session, const char *text, const struct sos_option *options,
                        uint64_t *addresses, size_t count);
// As that, for a command that needs one object.
struct error *sos_parse_object(struct session *session, const char *text,
                               const struct sos_option *options, uint64_t *address);

// The table of types that ends several commands.
struct sos_statistics {
    const struct sos_heap *heap;
    struct tally *by_type; // and one more, for free space
};

struct sos_statistics sos_statistics_for(const struct sos_heap *heap);
void sos_statistics_deinit(struct sos_statistics *statistics);
void sos_statistics_add(struct sos_statistics *statistics, uint32_t object);
void sos_statistics_add_free(struct sos_statistics *statistics, uint64_t size);
void sos_statistics_print(const struct sos_statistics *statistics, struct text *out);

void sos_print_object_heading(struct text *out);
void sos_print_object_row(struct text *out, const struct graph *graph, uint32_t object);
