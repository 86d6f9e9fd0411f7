#include "kernel/types.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/map.h"

struct kernel_types {
    const struct type_source *source;
    void *state;
    struct string_map structures; // name -> handle
    struct string_map fields;     // "type.path" -> struct field
    struct buffer key;
    struct arena arena;
};

struct kernel_types *types_create(const struct type_source *source, void *state)
{
    struct kernel_types *types = xcalloc(1, sizeof *types);
    types->source = source;
    types->state = state;
    return types;
}

void types_destroy(struct kernel_types *types)
{
    if (!types)
        return;
    types->source->destroy(types->state);
    string_map_deinit(&types->structures);
    string_map_deinit(&types->fields);
    buffer_deinit(&types->key);
    arena_deinit(&types->arena);
    free(types);
}

static uint64_t structure(struct kernel_types *types, const char *name)
{
    const union map_value *known = string_map_find(&types->structures, name, strlen(name));
    if (known)
        return known->number;
    return string_map_slot(&types->structures, name, strlen(name))->number =
               types->source->find(types->state, name, false);
}

static struct field resolve(struct kernel_types *types, const char *name, const char *path)
{
    SCOPED(free) char *copy = xstrdup(path);
    uint64_t type = structure(types, name), offset = 0;
    for (char *rest = copy, *part; type && *path && (part = strsep(&rest, "."));)
        type = types->source->member(types->state, type, part, &offset);
    if (!type)
        return (struct field){0};
    return (struct field){(uint32_t)offset, (uint32_t)types->source->size(types->state, type),
                          true};
}

struct field types_field(struct kernel_types *types, const char *type, const char *path)
{
    if (!types)
        return (struct field){0};
    buffer_truncate(&types->key, 0);
    buffer_append(&types->key, type, strlen(type) + 1);
    buffer_puts(&types->key, path);
    union map_value *slot = string_map_slot(&types->fields, types->key.data, types->key.size);
    if (!slot->pointer) {
        struct field field = resolve(types, type, path);
        slot->pointer = arena_copy(&types->arena, &field, sizeof field);
    }
    return *(struct field *)slot->pointer;
}

bool types_constant(struct kernel_types *types, const char *type, const char *name, uint64_t *out)
{
    uint64_t found = types ? types->source->find(types->state, type, true) : 0;
    return found && types->source->constant(types->state, found, name, out);
}

bool types_per_cpu(struct kernel_types *types, const char *name, uint64_t *out)
{
    return types && types->source->per_cpu && types->source->per_cpu(types->state, name, out);
}
