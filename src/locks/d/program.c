#include "locks/d/program.h"

#include <time.h>

#include "base/buffer.h"
#include "locks/d/names.h"

enum {
    MAX_HEIGHT = 200
}; // bounds the recursion of every later step

void d_program_init(struct d_program *program)
{
    *program = (struct d_program){.options = d_default_options, .script_name = "dtrace"};
    program->types.arena = &program->arena;
    d_probes_init(&program->probes);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    program->boot_time_ns = now.tv_sec * UINT64_C(1000000000) + now.tv_nsec - monotonic_ns();
    program->names = d_names_create();
}

void d_program_deinit(struct d_program *program)
{
    error_free(program->error);
    d_names_destroy(program->names);
    d_types_deinit(&program->types);
    vec_deinit(&program->clauses);
    vec_deinit(&program->definitions);
    vec_deinit(&program->variables);
    vec_deinit(&program->aggregations);
    vec_deinit(&program->maps);
    vec_deinit(&program->own_lines);
    arena_deinit(&program->arena);
}

void d_fail(struct d_program *program, struct d_place place, const char *format, ...)
{
    if (program->error)
        return;
    DEFER(buffer_deinit) struct buffer message = {0};
    BUFFER_FORMAT_ARGUMENTS(&message, format);
    program->error = error_new("%s: line %u, column %u: %s", place.source, place.line, place.column,
                               buffer_text(&message));
}

void d_refuse(struct d_program *program, struct d_place place, const char *format, ...)
{
    if (program->error)
        return;
    DEFER(buffer_deinit) struct buffer what = {0};
    BUFFER_FORMAT_ARGUMENTS(&what, format);
    d_fail(program, place, "%s is not supported", buffer_text(&what));
    program->error = error_remedy(program->error, "docs/dtrace.md lists the D that Hindcast runs");
}

struct d_node *d_node_new(struct d_program *program, enum d_node_kind kind, struct d_place place,
                          struct d_node *left, struct d_node *right)
{
    struct d_node *node = ARENA_NEW(&program->arena, struct d_node);
    *node = (struct d_node){.kind = kind, .place = place, .left = left, .right = right};
    node->height = 1 + MAX(left ? left->height : 0, right ? right->height : 0);
    if (node->height > MAX_HEIGHT)
        d_fail(program, place, "the expression is too long; split it with this-> variables");
    return node;
}

struct d_node *d_node_number(struct d_program *program, struct d_place place, uint64_t value,
                             struct d_type type)
{
    struct d_node *node = d_node_new(program, D_NUMBER, place, NULL, NULL);
    node->number = value;
    node->type = type;
    return node;
}

bool d_variable_in_map(const struct d_variable *variable)
{
    return variable->scope == D_THREAD || variable->keys.count;
}

uint32_t d_tuple_size(const struct d_tuple *tuple)
{
    uint32_t size = 0;
    for (size_t i = 0; i < tuple->count; i++)
        size += d_slot_size(tuple->types[i]);
    return size;
}

uint64_t d_program_probes(const struct d_program *program)
{
    uint64_t probes = 0;
    vec_each (clause, &program->clauses)
        probes |= (*clause)->probes;
    return probes;
}
