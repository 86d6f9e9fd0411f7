// A query's life and its errors.
#include <errno.h>
#include <string.h>

#include "query/native.h"
#include "query/process.h"
#include "query/syntax.h"

enum {
    DEEPEST_EVALUATION = 1000
};

struct query *query_create(const struct query_host *host)
{
    struct query *query = xcalloc(1, sizeof *query);
    query->host = *host;
    query->user_names = value_record(query, &record_class);
    query->user_names->references++;
    return query;
}

static void forget_result(struct query *query)
{
    pool_drain(&(struct pool_mark){query, 0});
    error_free(query_take_error(query));
    query->notes.count = 0;
    query->depth = 0;
}

void query_destroy(struct query *query)
{
    if (!query)
        return;
    forget_result(query);
    value_release(query->user_names);
    value_release(query->names_seen);
    if (query->travel.destroy)
        query->travel.destroy(query->travel.state);
    variables_destroy(query->variables);
    vec_deinit(&query->pool);
    vec_deinit(&query->notes);
    string_map_deinit(&query->strings);
    arena_deinit(&query->arena);
    free(query);
}

void query_refresh(struct query *query)
{
    query->scene = query->host.scene(query->host.context);
    if (query->variables)
        variables_rebind(query->variables, query->scene.symbols);
    else
        query->variables = variables_create(query->scene.symbols);
    value_release(query->names_seen);
    query->names_seen = value_record(query, &record_class);
    query->names_seen->references++;
}

struct scope query_scope(const struct query *query)
{
    const struct query_scene *scene = &query->scene;
    bool has_thread = scene->thread < scene->target->threads.count;
    return (struct scope){scene->unwinder,
                          has_thread ? &scene->target->threads.items[scene->thread] : NULL,
                          scene->frame};
}

static void begin(struct query *query, struct query_result *out)
{
    forget_result(query);
    query_refresh(query);
    *out = (struct query_result){0};
}

// ",10": that many items of a sequence, or of what a pointer points to.
static struct value *counted(struct query *query, struct value *value, const struct node *count)
{
    struct value *number = NEED(evaluate(query, count, NULL));
    uint64_t items;
    NEED(value_to_bits(query, number, &items));
    struct value *array = native_as_array(query, value, items);
    return array || query->error ? array : value_invoke(query, value, "Take", &number, 1);
}

struct error *query_evaluate(struct query *query, const char *text, struct query_result *out)
{
    begin(query, out);
    struct statement statement;
    if (parse_statement(query, text, &statement))
        out->value = evaluate(query, statement.expression, NULL);
    if (out->value && statement.count)
        out->value = counted(query, out->value, statement.count);
    out->format = statement.format;
    out->is_counted = statement.count != NULL;
    return query_take_error(query);
}

struct error *query_locals(struct query *query, struct query_result *out)
{
    begin(query, out);
    out->value = process_variables(query, query_scope(query), LOCALS_AND_PARAMETERS);
    return query_take_error(query);
}

struct error *query_locate(struct query *query, const char *text, uint64_t *address, uint64_t *size)
{
    struct query_result result;
    TRY(query_evaluate(query, text, &result));
    if (result.value->class != &native_class)
        return error_new("'%s' is %s, not a part of the program's memory", text,
                         value_kind(result.value));
    struct value *object = native_unreferenced(query, result.value);
    if (object && native_address(query, object, address)) {
        const struct native *native = native_of(object);
        *size = native->bit_size ? (native->bit_offset + native->bit_size + 7) / 8
                                 : type_plain(native->type)->size;
    }
    return error_wrap(query_take_error(query), "%s", text);
}

const string_vec *query_notes(const struct query *query)
{
    return &query->notes;
}

const char *query_intern(struct query *query, const char *text)
{
    return text ? string_map_intern(&query->strings, text, strlen(text)) : NULL;
}

void query_note(struct query *query, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    const char *note = query_intern(query, buffer_text(&text));
    vec_each (known, &query->notes)
        if (*known == note)
            return;
    vec_push(&query->notes, note);
}

bool query_check(struct query *query, struct error *err)
{
    if (query->error)
        error_free(err); // the first one is the cause
    else
        query->error = err;
    return !query->error;
}

static void *fail(struct query *query, int number, const struct buffer *message)
{
    struct error *err = error_new("%s", buffer_text(message));
    err->number = number;
    query_check(query, err);
    return NULL;
}

void *query_mistake(struct query *query, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer message = {0};
    BUFFER_FORMAT_ARGUMENTS(&message, format);
    return fail(query, EINVAL, &message);
}

void *query_fault(struct query *query, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer message = {0};
    BUFFER_FORMAT_ARGUMENTS(&message, format);
    return fail(query, EFAULT, &message);
}

void *query_remedy(struct query *query, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer remedy = {0};
    BUFFER_FORMAT_ARGUMENTS(&remedy, format);
    query->error = error_remedy(query->error, "%s", buffer_text(&remedy));
    return NULL;
}

struct error *query_take_error(struct query *query)
{
    return TAKE(query->error);
}

bool query_goes_on(struct query *query)
{
    if (!query->error && query->host.interrupted && query->host.interrupted(query->host.context)) {
        query->error = error_new("interrupted");
        query->error->number = EINTR;
    }
    return !query->error;
}

bool query_descend(struct query *query)
{
    if (query->depth == DEEPEST_EVALUATION)
        return query_mistake(query, "the expression nests more than %d deep", DEEPEST_EVALUATION);
    query->depth++;
    return true;
}

void *query_point_at(struct query *query, const char *source, const char *position)
{
    struct error *err = query->error;
    if (err && (err->number == EINVAL || err->number == EFAULT))
        error_point_at(err, source, position);
    return NULL;
}
