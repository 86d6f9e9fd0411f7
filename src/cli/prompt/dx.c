// dx, ?? and dv.
#include "cli/prompt/dx.h"

#include <inttypes.h>

#include "cli/prompt/layout.h"
#include "cli/prompt/operand.h"
#include "cli/prompt/words.h"
#include "query/native.h"

enum {
    ITEMS_SHOWN = 100,
    DEEPEST_VIEW = 32,
};

static struct query_scene scene_of(void *context)
{
    const struct session *session = context;
    const struct evidence *evidence = session->evidence;
    return (struct query_scene){evidence->target, evidence->symbols, evidence->unwinder,
                                session->thread, session->frame};
}

static bool is_interrupted(void *context)
{
    (void)context;
    return session_interrupted();
}

static struct error *read_register(void *context, const char *name, uint64_t *value)
{
    return operand_take(context, &name, value);
}

static void follow_move(void *context, bool modules_changed, size_t thread)
{
    struct session *session = context;
    session_target_changed(session, modules_changed);
    if (thread < session->evidence->target->threads.count)
        session_select_thread(session, thread);
}

static void state_deinit(void *state)
{
    query_destroy(*(struct query **)state);
}

struct query *dx_query(struct session *session)
{
    static const struct session_part part = {sizeof(struct query *), .deinit = state_deinit};
    struct query **query = session_state(session, &part);
    if (!*query)
        *query = query_create(
            &(struct query_host){session, scene_of, is_interrupted, read_register, follow_move});
    return *query;
}

static struct error *take_number(struct session *session, const char **cursor, uint64_t *out)
{
    const char *text = skip_spaces(*cursor);
    SCOPED(free) char *word = xasprintf("%.*s", (int)strcspn(text, " \t"), text);
    if (!string_to_u64(word, out))
        return session_error_at(session, text, "expected a number");
    *cursor = skip_spaces(text + strlen(word));
    return NULL;
}

struct error *dx_take_switches(struct session *session, const char **cursor,
                               struct query_view *view, bool *raw)
{
    for (uint64_t number;;) {
        const char *text = *cursor = skip_spaces(*cursor);
        // The expression itself may begin with a minus sign, as -r2d2 does.
        if (take_word(cursor, "-gc")) {
            TRY(take_number(session, cursor, &number));
            view->cell_width = (unsigned)MIN(number, UINT16_MAX);
            view->grid = true;
        } else if (string_starts(text, "-r") &&
                   isspace((unsigned char)text[2 + strspn(text + 2, "0123456789")])) {
            *cursor += 2;
            number = 1;
            if (isdigit((unsigned char)**cursor))
                TRY(take_number(session, cursor, &number));
            view->depth = (unsigned)MIN(number, DEEPEST_VIEW);
        } else if (take_word(cursor, "-c")) {
            TRY(take_number(session, cursor, &view->skip));
        } else if (take_word(cursor, "-g")) {
            view->grid = true;
        } else if (take_word(cursor, "-v")) {
            view->methods = true;
        } else if (take_word(cursor, "-n")) {
            *raw = true;
        } else {
            return NULL;
        }
    }
}

static struct error *run_dx(struct session *session, const struct prompt_call *call)
{
    const char *text = call->arguments;
    if (!*text || string_equal(text, "-?") || string_equal(text, "-h"))
        return session_execute(session, "help dx", session->out);
    struct query_view view = {.depth = 1, .limit = ITEMS_SHOWN};
    bool raw = false;
    TRY(dx_take_switches(session, &text, &view, &raw));
    struct query *query = dx_query(session);
    struct query_result result;
    struct error *err = query_evaluate(query, text, &result);
    result.format.raw |= raw;
    if (result.is_counted)
        view.limit = UINT64_MAX;
    if (!err)
        err = query_text(session->out, query, text, &result, &view);
    vec_each (note, query_notes(query))
        text_print(session->out, "note: %s\n", *note);
    return err;
}

static const struct prompt_command dx_command = {
    .names = "dx ??",
    .group = PROMPT_SYMBOLS,
    .usage = "dx [-g] [-rN] EXPRESSION[,FORMAT]",
    .summary = "evaluate a C++ or LINQ expression",
    .details =
        "  switches   -g grid, -gc N cell width, -rN depth, -c N skip items, -v methods, -n raw\n"
        "  formats    ,x ,d ,o ,b ,c ,en ,s ,sb ,s8 ,su ,! ,COUNT ,[COUNT]\n"
        "  program    variable, module!variable, p->next, a[2], &x, *p, (struct node *)0x1000\n"
        "  objects    @$curprocess, @$curthread, @$curframe, @$cursession; @$name = EXPRESSION\n"
        "  syntax     x => x.Id, new { Name = t.Name }, and C's operators. Numbers are decimal.\n"
        "Examples:\n"
        "  dx -g @$curprocess.Threads.Select(t => new { t.Id, Top = t.Stack.Frames[0] })\n"
        "  dx -g @$cursession.TTD.Calls(\"libc!malloc\").Where(c => c.Parameters[0] > 4096)\n"
        "  dx @$cursession.TTD.Memory(&total, &total + 1, \"w\").Last().TimeStart.SeekTo()\n",
    .run = run_dx,
};
REGISTER(prompt_commands, dx_command);

struct locals_view {
    bool kinds, types, places;
    const char *pattern;
};

static void print_local(struct session *session, const struct locals_view *view,
                        const struct variable *variable, int width)
{
    struct query *query = dx_query(session);
    const struct place *place = &variable->place;
    if (view->kinds)
        text_print(session->out, variable->is_parameter ? "param " : "local ");
    if (view->places && place->in_memory)
        text_print(session->out, "%s ", layout_address(session, place->address).string);
    else if (view->places)
        text_print(session->out, "%s%-*s ", place->register_name ? "@" : " ",
                   layout_address_width(session) - 1,
                   place->register_name ? place->register_name : "");
    DEFER(buffer_deinit) struct buffer summary = {0};
    value_summarise(query, native_variable(query, variable), &(struct value_format){0}, &summary);
    if (view->types)
        text_print(session->out, "%s ", variable->type->name);
    text_print(session->out, "%*s = %s\n", view->types ? 0 : width, variable->name,
               summary.size ? summary.data : "{...}");
}

static struct error *run_locals(struct session *session, const struct prompt_call *call)
{
    struct locals_view view = {.pattern = call->arguments};
    for (; *view.pattern == '/'; view.pattern = skip_spaces(view.pattern)) {
        while (*++view.pattern && strchr("itvV", *view.pattern)) {
            view.kinds |= *view.pattern == 'i';
            view.types |= *view.pattern == 't';
            view.places |= (*view.pattern | 0x20) == 'v';
        }
        if (is_word_letter(*view.pattern))
            return error_remedy(session_error_at(session, view.pattern, "no such switch"),
                                "there are /i, /t and /V");
    }
    const struct registers *registers;
    TRY(session_need_registers(session, &registers));
    struct query *query = dx_query(session);
    struct query_result result;
    TRY(query_locals(query, &result));
    struct scope scope = query_scope(query);
    DEFER(vec_deinit) variable_vec locals = {0};
    variables_of_frame(query->variables, &scope, &locals);
    int width = 15;
    vec_each (local, &locals)
        width = MAX(width, (int)strlen(local->name));
    size_t shown = 0;
    vec_each (local, &locals) {
        if (*view.pattern && !wildcard_match(view.pattern, local->name, false))
            continue;
        print_local(session, &view, local, width);
        shown++;
    }
    if (!shown)
        text_styled(session->out, TEXT_FAINT, "(no variables)\n");
    return query_take_error(query);
}

static const struct prompt_command locals_command = {
    .names = "dv",
    .group = PROMPT_SYMBOLS,
    .usage = "dv [/i] [/t] [/V] [PATTERN]",
    .summary = "show the frame's parameters and locals",
    .details = "  /i  say which are parameters\n"
               "  /t  add their types\n"
               "  /V  add their addresses or registers\n",
    .run = run_locals,
};
REGISTER(prompt_commands, locals_command);
