// A D program. The parser builds it, the checker types it and lays out its data, and the compiler
// and the consumer read it. Everything in it lives in its arena.
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/vec.h"
#include "locks/d/format.h"
#include "locks/d/options.h"
#include "locks/d/probes.h"
#include "locks/d/types.h"

enum {
    D_MAX_OPERANDS = 32, // arguments of a call, or keys of a tuple
    D_MAX_VARIABLES = 256,
};

struct d_place {
    const char *source;
    unsigned line, column;
};

enum d_operator {
    D_NO_OPERATOR,
    D_ADD,
    D_SUBTRACT,
    D_MULTIPLY,
    D_DIVIDE,
    D_REMAINDER,
    D_BIT_AND,
    D_BIT_OR,
    D_BIT_XOR,
    D_SHIFT_LEFT,
    D_SHIFT_RIGHT,
    D_EQUAL, // the first comparison
    D_UNEQUAL,
    D_LESS,
    D_LESS_EQUAL,
    D_GREATER,
    D_GREATER_EQUAL,
    D_AND, // the first logical operator
    D_OR,
    D_XOR,
    D_COMMA,
};

enum d_node_kind {
    D_NUMBER,
    D_TEXT,
    D_AGGREGATION, // @text[operands]
    D_BINARY,      // left op right
    D_CHOICE,      // test ? left : right
    D_ASSIGN,      // left op= right; also ++ and --
    D_CAST,        // (type) left
    // Only until checked.
    D_NAME, // text, or text[operands]
    D_KERNEL_NAME,
    D_CALL,
    D_MEMBER, // left.text
    D_DEREFERENCE,
    D_ADDRESS,
    D_SIZEOF,
    // Only once checked.
    D_VARIABLE,
    D_BUILTIN,     // `number` is an enum d_builtin
    D_ARGUMENT,    // `number` says which
    D_LOAD,        // kernel memory at the address `left`
    D_LOAD_STRING, // likewise
    D_CAPTURE,     // a stack of the node's type
};

enum d_builtin {
    D_PID,
    D_TID,
    D_UID,
    D_GID,
    D_CPU,
    D_EXECNAME,
    D_CURTHREAD,
    D_CALLER,
    D_TIMESTAMP,
    D_WALLTIMESTAMP,
    D_PROBE_ID,
    D_PROBEPROV,
    D_PROBEMOD,
    D_PROBENAME,
};

enum d_scope {
    D_GLOBAL,
    D_THREAD, // self->
    D_FIRING, // this->
};

struct d_node {
    enum d_node_kind kind;
    struct d_place place;
    struct d_type type;
    enum d_operator op;
    struct d_type op_type; // that the operator works in
    enum d_scope scope;
    uint64_t number;
    const char *text;
    struct d_node *test, *left, *right;
    struct d_node **operands;
    size_t operand_count;
    struct d_variable *variable;
    unsigned bit_offset, bit_count; // of a bit field
    unsigned height;
    bool is_postfix, checked;
};

// The keys of an array or aggregation, one after the other.
struct d_tuple {
    struct d_type types[D_MAX_OPERANDS];
    size_t count;
    bool known;
};

struct d_variable {
    const char *name;
    enum d_scope scope;
    struct d_type type;
    struct d_tuple keys;
    struct d_node *constant; // of an inline
    bool was_read;
    uint32_t offset; // among the globals or the firing's variables, unless it is in a map
    size_t map;      // index among the program's maps, if it is in one
};

enum d_function {
    D_UNDEFINED,
    D_COUNT,
    D_SUM,
    D_AVG,
    D_MIN,
    D_MAX,
    D_QUANTIZE,
    D_LQUANTIZE,
};

struct d_aggregation {
    const char *name;
    struct d_place place;
    enum d_function function;
    struct d_tuple keys;
    int64_t base, step, levels; // of lquantize
    size_t index, map;
};

enum d_action_kind {
    D_EVALUATE,
    D_AGGREGATE,
    // The rest go into the clause's record, for the consumer.
    D_PRINTF,
    D_PRINTA,
    D_TRACE,
    D_TRUNC,
    D_CLEAR,
    D_NORMALIZE,
    D_EXIT,
};

struct d_action {
    enum d_action_kind kind;
    struct d_node *node; // the statement as parsed
    struct d_node **values;
    size_t value_count;
    uint32_t offset; // of the values in the record
    struct d_aggregation **aggregations;
    size_t aggregation_count;
    const struct d_format *format; // or NULL
};

struct d_description {
    const char *text;
    struct d_place place;
    uint64_t probes; // a bit for each of the program's probes
};

struct d_clause {
    size_t index;
    struct d_place place;
    struct d_description *descriptions;
    size_t description_count;
    uint64_t probes;
    struct d_node *predicate; // or NULL
    struct d_action *actions;
    size_t action_count;
    uint32_t record_size; // 0 if it records nothing
};

// A declaration, or the first assignment, that a variable takes its type from.
struct d_definition {
    struct d_node *name;         // the operands of a declaration are casts of nothing
    struct d_node *value;        // or NULL
    const struct d_type *stated; // or NULL
    struct d_clause *clause;     // NULL for a declaration
};

struct d_map {
    uint32_t key_size, value_size;
    const struct d_aggregation *aggregation; // NULL for a variable
};

struct d_program {
    struct arena arena;
    struct error *error; // the first one; later steps do nothing
    struct d_options options;
    struct d_types types;
    // For macros.
    const char *script_name;
    char **arguments;
    size_t argument_count, arguments_used;
    int64_t target; // or 0
    struct d_names *names;
    uint64_t boot_time_ns; // since 1970

    struct d_probes probes;
    VEC(struct d_clause *) clauses;
    VEC(struct d_definition) definitions;
    VEC(struct d_variable *) variables;
    VEC(struct d_aggregation *) aggregations;
    VEC(struct d_map) maps;
    string_vec own_lines; // the script's strings that hold a line feed
    uint32_t globals_size, locals_size;
    bool uses_user_stacks;
};

void d_program_init(struct d_program *program);
void d_program_deinit(struct d_program *program);

// Adds a script. `source` names it in errors and must outlive the program.
struct error *d_parse(struct d_program *program, const char *source, const void *data, size_t size);
// Once, after the last script.
struct error *d_check(struct d_program *program);

// Keeps the first failure, as "source: line 3, column 7: message".
void d_fail(struct d_program *program, struct d_place place, const char *format, ...)
    PRINTF_LIKE(3, 4);
// For D that is valid elsewhere.
void d_refuse(struct d_program *program, struct d_place place, const char *format, ...)
    PRINTF_LIKE(3, 4);

struct d_node *d_node_new(struct d_program *program, enum d_node_kind kind, struct d_place place,
                          struct d_node *left, struct d_node *right);
struct d_node *d_node_number(struct d_program *program, struct d_place place, uint64_t value,
                             struct d_type type);

bool d_variable_in_map(const struct d_variable *variable);
uint32_t d_tuple_size(const struct d_tuple *tuple);
// The probes that some clause names.
uint64_t d_program_probes(const struct d_program *program);
