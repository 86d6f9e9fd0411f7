// What the files of sequence methods share.
#pragma once

#include "query/value.h"

// One run of a method over its source. A lazy method's value remembers the call, and makes a pass
// each time it is read.
struct pass {
    struct sink sink; // takes the source's items
    struct query *query;
    int variant;
    struct value *source;
    struct value **arguments;
    size_t argument_count;
    struct sink *next;  // of a lazy method
    struct value *kept; // a list for whatever must outlast one item
    uint64_t count;
    bool flag;
    struct string_map keys;
};

#define PASS_OF(sink_) CONTAINER_OF(sink_, struct pass, sink)

struct pass pass_begin(const struct invocation *call);
void pass_deinit(struct pass *pass);
bool pass_run(struct pass *pass, bool (*take)(struct query *, struct sink *, struct value *));

// The result of the lambda that is argument `index`; without one, the item itself.
struct value *pass_apply(struct pass *pass, size_t index, struct value *item);
// Its truth; without one, true.
bool pass_test(struct pass *pass, size_t index, struct value *item, bool *out);
// Numbers distinct keys from 0, by the comparer that is argument `index` if there is one.
// For a new key, gives SIZE_MAX unless `adds`. Uses `count`, and `kept` with a comparer.
bool pass_number_key(struct pass *pass, size_t index, struct value *key, bool adds, size_t *out);
bool pass_equal(struct pass *pass, size_t index, struct value *a, struct value *b, bool *out);

// A sequence that calls `run` with a fresh pass whenever it is read. `lambdas` has a bit for each
// argument that must be one.
struct value *lazy_sequence(const struct invocation *call, void (*run)(struct pass *pass),
                            unsigned lambdas);
bool check_lambdas(const struct invocation *call, unsigned lambdas);
// The call that a lazy sequence remembers, if it was made with `run`.
bool lazy_sequence_call(struct value *sequence, void (*run)(struct pass *pass),
                        struct invocation *out);
