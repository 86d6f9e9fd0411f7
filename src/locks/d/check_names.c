// What a name means: a built-in variable, a probe's argument, or the script's own variable.
#include <ctype.h>
#include <string.h>

#include "base/strings.h"
#include "locks/d/checker.h"

static const struct builtin {
    const char *name, *type;
    enum d_node_kind kind;
    uint64_t number;
    uint32_t string_size;
} builtins[] = {
    {"pid", "int", D_BUILTIN, D_PID, 0},
    {"tid", "int", D_BUILTIN, D_TID, 0},
    {"uid", "unsigned", D_BUILTIN, D_UID, 0},
    {"gid", "unsigned", D_BUILTIN, D_GID, 0},
    {"cpu", "int", D_BUILTIN, D_CPU, 0},
    {"execname", "string", D_BUILTIN, D_EXECNAME, 16},
    {"curthread", "struct task_struct *", D_BUILTIN, D_CURTHREAD, 0},
    {"caller", "uintptr_t", D_BUILTIN, D_CALLER, 0},
    {"timestamp", "uint64_t", D_BUILTIN, D_TIMESTAMP, 0},
    {"walltimestamp", "int64_t", D_BUILTIN, D_WALLTIMESTAMP, 0},
    {"id", "unsigned", D_BUILTIN, D_PROBE_ID, 0},
    {"probeprov", "string", D_BUILTIN, D_PROBEPROV, 16},
    {"probemod", "string", D_BUILTIN, D_PROBEMOD, 8},
    {"probefunc", "string", D_TEXT, 0, 8},
    {"probename", "string", D_BUILTIN, D_PROBENAME, 24},
    {"NULL", "int", D_NUMBER, 0, 0},
    {"RW_WRITER", "int", D_NUMBER, D_RW_WRITER, 0},
    {"RW_READER", "int", D_NUMBER, D_RW_READER, 0},
};

static const char *const refused[] = {
    "ppid",     "vtimestamp", "errno",       "epid", "ipl",  "ucaller",     "stackdepth",
    "uregs",    "curcpu",     "curpsinfo",   "fds",  "cwd",  "root",        "zonename",
    "execargs", "chip",       "curlwpsinfo", "lgrp", "pset", "ustackdepth",
};

static const char *scope_prefix(enum d_scope scope)
{
    return scope == D_THREAD ? "self->" : scope == D_FIRING ? "this->" : "";
}

// The type of args[N] that all of the clause's probes agree on.
static void check_typed_argument(struct d_checker *checker, struct d_node *node)
{
    struct d_program *program = checker->program;
    if (node->operand_count != 1 || !checker->clause) {
        d_fail(program, node->place, "args needs one index, as in args[0]");
        return;
    }
    int64_t index = d_check_constant(checker, node->operands[0], 0, 9);
    const char *agreed = NULL;
    for (size_t i = 0; i < program->probes.count; i++) {
        const struct d_probe *probe = &program->probes.items[i];
        const char *name = index < D_MAX_ARGUMENTS ? probe->arguments[index] : NULL;
        if (!(checker->clause->probes & D_PROBE_BIT(i)))
            continue;
        if (!name)
            d_fail(program, node->place, "index %d is out of range for %s:::%s args[ ]", (int)index,
                   probe->provider, probe->name);
        else if (!agreed || string_equal(agreed, name))
            agreed = name;
        else
            agreed = index ? "int64_t" : "void *";
    }
    node->kind = D_ARGUMENT;
    node->number = index;
    node->type = d_type_from_name(&program->types, agreed ? agreed : "int64_t");
}

static bool check_builtin(struct d_checker *checker, struct d_node *node)
{
    const char *name = node->text;
    if (string_equal(name, "args")) {
        check_typed_argument(checker, node);
        return true;
    }
    if (string_starts(name, "arg") && isdigit((unsigned char)name[3]) && !name[4]) {
        node->kind = D_ARGUMENT;
        node->number = name[3] - '0';
        node->type = D_INT64;
    }
    for (const struct builtin *known = builtins; known < builtins + COUNT_OF(builtins); known++) {
        if (!string_equal(name, known->name))
            continue;
        node->kind = known->kind;
        node->number = known->number;
        node->text = "";
        node->type = known->string_size ? d_string_type(checker->program, known->string_size)
                                        : d_type_from_name(&checker->program->types, known->type);
    }
    if (node->kind != D_NAME && node->operand_count)
        d_fail(checker->program, node->place, "%s is not an array", name);
    return node->kind != D_NAME;
}

static struct d_variable *find_variable(const struct d_program *program, const struct d_node *name)
{
    vec_each (variable, &program->variables)
        if ((*variable)->scope == name->scope && string_equal((*variable)->name, name->text))
            return *variable;
    return NULL;
}

static struct d_variable *add_variable(struct d_program *program, const struct d_node *name)
{
    struct d_variable *variable = ARENA_NEW(&program->arena, struct d_variable);
    *variable = (struct d_variable){.name = name->text, .scope = name->scope, .type = D_INT64};
    if (program->variables.count == D_MAX_VARIABLES)
        d_fail(program, name->place, "there are more than %d variables", D_MAX_VARIABLES);
    vec_push(&program->variables, variable);
    return variable;
}

static struct d_type storage_type(struct d_checker *checker, struct d_place place,
                                  struct d_type type)
{
    d_check_ok(checker, place, d_type_resolve(&checker->program->types, &type));
    if (type.kind == D_STRING)
        return d_string_type(checker->program, UINT32_MAX);
    if (type.kind == D_VOID || type.kind >= D_RECORD)
        d_refuse(checker->program, place, "a variable of type %s", d_check_describe(checker, type));
    return type;
}

void d_check_declaration(struct d_checker *checker, const struct d_definition *definition)
{
    struct d_program *program = checker->program;
    struct d_node *name = definition->name, copy = *name;
    if (find_variable(program, name) || (name->scope == D_GLOBAL && check_builtin(checker, &copy)))
        d_fail(program, name->place, "%s is already defined", name->text);
    struct d_type type = storage_type(checker, name->place, *definition->stated);
    struct d_node *value = definition->value;
    if (value) {
        d_check_value(checker, value);
        d_check_convert(checker, value, type);
        if (value->kind != D_NUMBER && value->kind != D_TEXT)
            d_refuse(program, name->place, "an inline that is not a constant");
    }
    struct d_variable *variable = add_variable(program, name);
    variable->type = type;
    variable->constant = value;
    variable->keys.known = true;
    for (size_t i = 0; i < name->operand_count; i++)
        variable->keys.types[variable->keys.count++] =
            storage_type(checker, name->place, name->operands[i]->type);
}

// An undeclared variable takes its type from the first assignment to it, wherever that is.
static struct d_variable *infer_variable(struct d_checker *checker, const struct d_node *name)
{
    vec_each (definition, &checker->program->definitions) {
        if (!definition->clause || definition->name->scope != name->scope ||
            !string_equal(definition->name->text, name->text))
            continue;
        struct d_variable *variable = add_variable(checker->program, name);
        if (definition->value) {
            struct d_checker there = {checker->program, definition->clause, checker->depth};
            d_check_value(&there, definition->value);
            if (!variable->was_read) // as in x = x + 1, which leaves it a 64-bit integer
                variable->type = storage_type(checker, name->place, definition->value->type);
        }
        return variable;
    }
    return NULL;
}

static void explain_unknown(struct d_program *program, const struct d_node *node)
{
    struct suggestion near = {.typed = node->text};
    for (size_t i = 0; i < COUNT_OF(refused) && node->scope == D_GLOBAL; i++)
        if (string_equal(node->text, refused[i]))
            d_refuse(program, node->place, "the built-in variable %s", node->text);
    for (size_t i = 0; i < COUNT_OF(builtins) && node->scope == D_GLOBAL; i++)
        suggestion_offer(&near, builtins[i].name);
    vec_each (definition, &program->definitions)
        if (definition->name->scope == node->scope)
            suggestion_offer(&near, definition->name->text);
    d_fail(program, node->place, "%s%s is never declared or assigned", scope_prefix(node->scope),
           node->text);
    if (near.best && *near.best)
        program->error = error_remedy(program->error, "did you mean %s?", near.best);
}

void d_check_keys(struct d_checker *checker, struct d_node *node, struct d_tuple *tuple)
{
    for (size_t i = 0; i < node->operand_count; i++)
        d_check_value(checker, node->operands[i]);
    if (!tuple->known) {
        tuple->known = true;
        tuple->count = node->operand_count;
        for (size_t i = 0; i < tuple->count; i++)
            tuple->types[i] = node->operands[i]->type;
    }
    if (tuple->count != node->operand_count)
        d_fail(checker->program, node->place, "%s has %zu key%s elsewhere, but %zu here",
               node->text, tuple->count, plural(tuple->count), node->operand_count);
    for (size_t i = 0; i < tuple->count && !checker->program->error; i++) {
        struct d_type *type = &tuple->types[i], given = node->operands[i]->type;
        if (type->kind != given.kind && !(d_is_scalar(*type) && d_is_scalar(given)))
            d_fail(checker->program, node->operands[i]->place,
                   "key %zu of %s is %s elsewhere, but %s here", i + 1, node->text,
                   d_check_describe(checker, *type), d_check_describe(checker, given));
        if (given.size > type->size)
            *type = given;
    }
}

void d_check_name(struct d_checker *checker, struct d_node *node)
{
    if (node->scope == D_GLOBAL && check_builtin(checker, node))
        return;
    struct d_variable *variable = find_variable(checker->program, node);
    if (!variable && !(variable = infer_variable(checker, node))) {
        explain_unknown(checker->program, node);
        return;
    }
    if (node->scope == D_FIRING && node->operand_count)
        d_refuse(checker->program, node->place, "indexing a this-> variable");
    if (node->operand_count && variable->keys.known && !variable->keys.count &&
        (variable->type.kind == D_STRING || variable->type.kind == D_POINTER))
        d_refuse(checker->program, node->place, "indexing a string or a pointer");
    d_check_keys(checker, node, &variable->keys);
    variable->was_read = true;
    node->kind = D_VARIABLE;
    node->variable = variable;
    node->type = variable->type;
    if (variable->constant) {
        struct d_place place = node->place;
        *node = *variable->constant;
        node->place = place;
    }
}
