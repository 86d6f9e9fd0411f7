// Checks a whole program and lays out its data.
#include "locks/d/checker.h"
#include "locks/d/layout.h"

bool d_check_ok(struct d_checker *checker, struct d_place place, struct error *err)
{
    struct d_program *program = checker->program;
    if (!err)
        return true;
    if (!program->error) {
        d_fail(program, place, "%s", err->message);
        program->error->remedy = TAKE(err->remedy);
    }
    error_free(err);
    return false;
}

const char *d_check_describe(struct d_checker *checker, struct d_type type)
{
    return d_type_describe(&checker->program->types, type);
}

static void check_clause(struct d_checker *checker, struct d_clause *clause)
{
    struct d_program *program = checker->program;
    checker->clause = clause;
    for (size_t i = 0; i < clause->description_count; i++) {
        const struct d_description *description = &clause->descriptions[i];
        if (!description->probes && !program->options.unmatched_probes)
            d_check_ok(checker, description->place,
                       d_probes_explain(&program->probes, description->text));
    }
    if (clause->predicate)
        d_check_condition(checker, clause->predicate);
    uint32_t size = sizeof(struct d_record);
    bool records = !clause->action_count;
    for (size_t i = 0; i < clause->action_count && !program->error; i++) {
        struct d_action *action = &clause->actions[i];
        d_check_action(checker, action);
        if (action->kind < D_PRINTF)
            continue;
        records = true;
        action->offset = size;
        for (size_t j = 0; j < action->value_count; j++)
            size += d_slot_size(action->values[j]->type);
    }
    clause->record_size = records ? size : 0;
}

static void lay_out(struct d_program *program)
{
    vec_each (slot, &program->variables) {
        struct d_variable *variable = *slot;
        uint32_t size = d_slot_size(variable->type);
        if (d_variable_in_map(variable)) {
            uint32_t key_size = d_tuple_size(&variable->keys) + 8 * (variable->scope == D_THREAD);
            variable->map = program->maps.count;
            vec_push(&program->maps, (struct d_map){key_size, size, NULL});
        } else if (!variable->constant) {
            uint32_t *used =
                variable->scope == D_GLOBAL ? &program->globals_size : &program->locals_size;
            variable->offset = *used;
            *used += size;
        }
    }
    vec_each (slot, &program->aggregations) {
        struct d_aggregation *aggregation = *slot;
        if (!aggregation->function)
            d_fail(program, aggregation->place, "aggregation %s is never given a value",
                   aggregation->name);
        uint32_t key_size = sizeof(struct d_cell_key) + d_tuple_size(&aggregation->keys);
        aggregation->map = program->maps.count;
        vec_push(&program->maps, (struct d_map){key_size, sizeof(struct d_cell), aggregation});
    }
    if (program->globals_size > D_AREA_SIZE - sizeof(struct d_shared))
        d_fail(program, program->clauses.items[0]->place,
               "the global variables are too large; lower the strsize option");
}

struct error *d_check(struct d_program *program)
{
    struct d_checker checker = {.program = program};
    if (!program->clauses.count)
        return error_remedy(error_new("no probes specified"),
                            "a script needs a clause, such as lockstat:::adaptive-block { ... }");
    vec_each (definition, &program->definitions)
        if (!definition->clause && !program->error)
            d_check_declaration(&checker, definition);
    vec_each (clause, &program->clauses)
        check_clause(&checker, *clause);
    // printa() may come before the statement that gives an aggregation its keys.
    vec_each (clause, &program->clauses)
        for (size_t i = 0; i < (*clause)->action_count && !program->error; i++)
            d_check_format(&checker, &(*clause)->actions[i]);
    if (!program->error)
        lay_out(program);
    if (!program->error && program->arguments_used < program->argument_count &&
        !program->options.unused_arguments)
        return error_new("extraneous argument '%s' ($%zu is not referenced)",
                         program->arguments[program->arguments_used], program->arguments_used + 1);
    return TAKE(program->error);
}
