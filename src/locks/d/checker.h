// What the files of the checker share. Checking gives each node its type, folds constants, and
// rewrites the node in place into one of the few kinds that the compiler knows.
#pragma once

#include "locks/d/program.h"

struct d_checker {
    struct d_program *program;
    const struct d_clause *clause; // NULL in a declaration
    unsigned depth;
};

// Takes over the error, if any, and says whether there was none.
bool d_check_ok(struct d_checker *checker, struct d_place place, struct error *err);
const char *d_check_describe(struct d_checker *checker, struct d_type type);
struct d_type d_string_type(const struct d_program *program, uint64_t size);

// A node of any type; one that can be stored; an integer or pointer; a truth value.
void d_check_node(struct d_checker *checker, struct d_node *node);
void d_check_value(struct d_checker *checker, struct d_node *node);
void d_check_scalar(struct d_checker *checker, struct d_node *node);
void d_check_condition(struct d_checker *checker, struct d_node *node);
int64_t d_check_constant(struct d_checker *checker, struct d_node *node, int64_t least,
                         int64_t most);
// Makes a checked value fit where `type` is wanted, as an assignment does.
void d_check_convert(struct d_checker *checker, struct d_node *node, struct d_type type);
// Replaces the node by one of `kind` and `type` that has the old node on its left.
void d_node_wrap(struct d_checker *checker, struct d_node *node, enum d_node_kind kind,
                 struct d_type type);
bool d_check_arity(struct d_checker *checker, const struct d_node *call, size_t least, size_t most);

void d_check_name(struct d_checker *checker, struct d_node *node);
void d_check_declaration(struct d_checker *checker, const struct d_definition *definition);
// The node's operands against the keys that other uses have.
void d_check_keys(struct d_checker *checker, struct d_node *node, struct d_tuple *tuple);
void d_check_binary(struct d_checker *checker, struct d_node *node);
void d_check_assignment(struct d_checker *checker, struct d_node *node);
void d_check_choice(struct d_checker *checker, struct d_node *node);
void d_check_action(struct d_checker *checker, struct d_action *action);
void d_check_format(struct d_checker *checker, const struct d_action *action);
// Explains a call that is no subroutine.
void d_check_misplaced_call(struct d_checker *checker, const struct d_node *call);
