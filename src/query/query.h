// The expression language of `dx`, over any target. docs/queries.md describes it.
#pragma once

#include "symbols/variables.h"

// What a query looks at. It is asked for anew before each expression and after each move in time.
struct query_scene {
    struct target *target;
    struct symbols *symbols;
    struct unwinder *unwinder;
    size_t thread, frame; // indexes; the thread's may be past the end
};

// Any function but `scene` may be NULL.
struct query_host {
    void *context;
    struct query_scene (*scene)(void *context);
    bool (*interrupted)(void *context);
    // Reads "@rax" or "@$tid".
    struct error *(*read_register)(void *context, const char *name, uint64_t *value);
    // The query has moved the target in time, and the thread of that index should be current.
    void (*moved)(void *context, bool modules_changed, size_t thread);
};

// What a suffix such as ",x" asks for. All zeroes is the default.
struct value_format {
    char radix;         // 'x', 'd', 'o', 'b' or 'c'
    unsigned text_unit; // show what is pointed to as a string of characters of this size
    bool bare;          // strings without quotes, enumerators without numbers
    bool raw;           // the members of a std::vector, not its items
};

struct query_result {
    struct value *value; // see query/value.h; it lasts until the next expression
    struct value_format format;
    bool is_counted; // a suffix has said how many items to show
};

struct query *query_create(const struct query_host *host);
void query_destroy(struct query *query);
DEFINE_SCOPED(query_destroy, struct query *)

// Sequences are lazy, so reading the result may fail too. Errors carry a caret.
struct error *query_evaluate(struct query *query, const char *text, struct query_result *out);
// The parameters and locals of the current frame, by name.
struct error *query_locals(struct query *query, struct query_result *out);
// The memory that an expression such as `list->items[2].next` occupies.
struct error *query_locate(struct query *query, const char *text, uint64_t *address,
                           uint64_t *size);

// Remarks on the last result, such as why it is empty.
const string_vec *query_notes(const struct query *query);
