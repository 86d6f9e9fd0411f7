// The values of the expression language.
//
// A new value belongs to the query's pool and lives until the POOL_SCOPE around it ends, or for as
// long as another value holds it. So a sequence of any length streams in constant memory.
//
// A function that fails leaves its error in the query and returns NULL or false.
#pragma once

#include "base/map.h"
#include "base/registry.h"
#include "format/position.h"
#include "query/query.h"

enum {
    MOST_ITEMS_KEPT = 4000000, // by a method that must see all of a sequence, such as OrderBy
};

enum integer_style {
    INTEGER_DECIMAL,
    INTEGER_HEX,
    INTEGER_ADDRESS, // a string in JSON
};

struct value {
    const struct value_class *class;
    size_t references;
    VEC(struct value *) held; // a list's items, or whatever the class must keep alive
    union {
        struct {
            uint64_t bits; // also of a truth value
            bool is_signed;
            uint8_t size; // in the program, else 8
            enum integer_style style;
        };
        double real;
        struct position position;
    };
    _Alignas(16) char data[]; // a string's text, or the class's own structure
};

#define VALUE_DATA(type, value) ((type *)(void *)(value)->data)

// Receives a sequence's items.
struct sink {
    bool (*take)(struct query *query, struct sink *sink, struct value *item); // false to stop
    bool stopped;
};

struct invocation {
    struct query *query;
    const struct method *method;
    struct value *self;
    struct value **arguments;
    size_t count;
};

struct method {
    const char *name;
    const char *parameters; // for people
    unsigned least, most;
    struct value *(*call)(const struct invocation *call);
    int variant; // for a function that serves several methods
};

// Everything but the name is optional.
struct value_class {
    const char *name;
    const char *const *members; // ends with NULL
    // `member` is an index into `members`. Gives null for one that does not apply.
    struct value *(*get)(struct query *query, struct value *self, unsigned member);
    uint32_t costly; // a bit for each member that is computed only when it is asked for
    uint32_t minor;  // and for each that one-line summaries and grids leave out
    const struct method *methods; // ends with an empty entry
    void (*each)(struct query *query, struct value *self, struct sink *sink);
    // Without it, or after null, the key is the item's number.
    struct value *(*index)(struct query *query, struct value *self, struct value *key);
    void (*summarise)(struct query *query, struct value *self, struct buffer *out);
    bool is_scalar; // the summary stands for it, also in JSON
    void (*deinit)(struct value *self);
};

extern const struct value_class null_class, truth_class, integer_class, real_class, string_class,
    position_class, list_class, record_class, named_list_class, error_class, lambda_class,
    native_class;

// Members and methods that a part of the program adds to a class, such as the process's TTD.
struct class_extension {
    const struct value_class *extends;
    struct value_class adds; // `members`, `get`, `costly` and `methods`
    bool (*applies)(struct query *query);
};

DECLARE_REGISTRY(class_extensions, struct class_extension);

struct query {
    struct query_host host;
    struct query_scene scene;
    struct variables *variables;
    struct error *error;
    string_vec notes;
    // Reads memory as it was at a position; set by whoever makes values that are tied to one.
    size_t (*read_at)(struct query *query, struct position position, uint64_t address, void *out,
                      size_t size);
    struct {
        void *state;
        void (*destroy)(void *state);
    } travel; // belongs to query/ttd
    // Private.
    VEC(struct value *) pool;
    struct value *user_names; // a record of every @$name
    struct value *names_seen; // a record of the program's names, at this position
    unsigned depth;
    struct string_map strings;
    struct arena arena;
};

// Returns 0 from the enclosing function if the expression is NULL or false; else yields it.
#define NEED(expression) NEED_NUMBERED(expression, __COUNTER__)
#define NEED_NUMBERED(expression, number) NEED_AS(expression, number)
#define NEED_AS(expression, number)                                                                \
    ({                                                                                             \
        __auto_type needed_##number = (expression);                                                \
        if (!needed_##number)                                                                      \
            return 0;                                                                              \
        needed_##number;                                                                           \
    })

// All of these return NULL. A mistake is in the expression and ends the query. A fault is in the
// data, such as unreadable memory, and spoils only its own item of a sequence.
void *query_mistake(struct query *query, const char *format, ...) PRINTF_LIKE(2, 3);
void *query_fault(struct query *query, const char *format, ...) PRINTF_LIKE(2, 3);
void *query_remedy(struct query *query, const char *format, ...) PRINTF_LIKE(2, 3);
bool query_check(struct query *query, struct error *err); // true if there is no error
MUST_USE struct error *query_take_error(struct query *query);
// Passes a value through, and makes an error value out of NULL after a fault.
struct value *query_catch(struct query *query, struct value *value);
bool query_goes_on(struct query *query); // false after Ctrl-C or an error
bool query_descend(struct query *query); // bounds recursion; undo it with `query->depth--`
void query_note(struct query *query, const char *format, ...) PRINTF_LIKE(2, 3);
const char *query_intern(struct query *query, const char *text);
void query_refresh(struct query *query); // after the target has moved
struct scope query_scope(const struct query *query);

struct pool_mark {
    struct query *query;
    size_t count;
};

void pool_drain(struct pool_mark *mark);
#define POOL_SCOPE(query_) DEFER(pool_drain) struct pool_mark mark_ = {query_, (query_)->pool.count}

// `data`, unless NULL, is copied into the value.
struct value *value_new(struct query *query, const struct value_class *class, const void *data,
                        size_t size);
struct value *value_null(struct query *query);
struct value *value_truth(struct query *query, bool truth);
struct value *value_signed(struct query *query, int64_t number);
struct value *value_unsigned(struct query *query, uint64_t number, enum integer_style style);
struct value *value_address(struct query *query, uint64_t address);
struct value *value_real(struct query *query, double number);
struct value *value_string(struct query *query, const char *text); // null for NULL
struct value *value_position(struct query *query, struct position position);
struct value *value_list(struct query *query);
struct value *value_record(struct query *query, const struct value_class *class);

struct value *value_hold(struct value *holder, struct value *value); // returns `holder`
void value_replace(struct value *holder, size_t index, struct value *value);
struct value *value_adopt(struct query *query, struct value *value); // into the current pool scope
void value_release(struct value *value);
// Appends to a list, within MOST_ITEMS_KEPT.
bool list_add(struct query *query, struct value *list, struct value *item);
// `name` must outlive the query's values. Returns `record`.
struct value *record_add(struct value *record, const char *name, struct value *value);
const char *record_name(const struct value *record, size_t index);
size_t record_find(const struct value *record, const char *name); // the last, or SIZE_MAX

// members.c
struct value *value_member(struct query *query, struct value *self, const char *name);
struct value *value_index(struct query *query, struct value *self, struct value *key);
struct value *value_invoke(struct query *query, struct value *self, const char *name,
                           struct value **arguments, size_t count);
enum member_choice {
    MEMBERS_MAIN, // neither minor nor costly
    MEMBERS_CHEAP,
    MEMBERS_ALL,
};
// A record of the members that apply; faults are error values in it.
struct value *value_members(struct query *query, struct value *self, enum member_choice choice);
void value_methods(struct query *query, struct value *self,
                   void (*visit)(const struct method *method, void *context), void *context);
const char *value_kind(const struct value *value); // for messages

// The value as something with `each`, or NULL without an error.
struct value *value_as_sequence(struct query *query, struct value *value);
bool value_each(struct query *query, struct value *sequence, struct sink *sink);
bool sink_give(struct query *query, struct sink *sink, struct value *item); // false to stop
struct value *value_collect(struct query *query, struct value *sequence);   // into a list

// convert.c
// Reads a program's number or string class, and turns an error value back into a failure.
struct value *value_load(struct query *query, struct value *value);
bool value_to_bits(struct query *query, struct value *value, uint64_t *out); // also of a pointer
bool value_to_truth(struct query *query, struct value *value, bool *out);
const char *value_to_text(struct query *query, struct value *value);
bool value_to_position(struct query *query, struct value *value, struct position *out);
bool value_compare(struct query *query, struct value *a, struct value *b, int *order);
bool value_equal(struct query *query, struct value *a, struct value *b, bool *equal);
// Appends bytes that are the same for equal values.
bool value_key(struct query *query, struct value *value, struct buffer *out);

// evaluate.c
struct value *value_call(struct query *query, struct value *lambda, struct value **arguments,
                         size_t count);

// operators.c
struct value *value_operate(struct query *query, const char *operator_, struct value *a,
                            struct value *b);

// summary.c
// Appends one line that stands for the value; nothing for a sequence that is not yet computed.
void value_summarise(struct query *query, struct value *value, const struct value_format *format,
                     struct buffer *out);
void summarise_text(const char *text, size_t size, char quote, struct buffer *out);
void summarise_integer(const struct value *integer, char radix, struct buffer *out);
bool value_format_parse(const char *suffix, struct value_format *format);

extern const struct method sequence_filters[], sequence_gatherers[], sequence_reducers[],
    string_methods[];
