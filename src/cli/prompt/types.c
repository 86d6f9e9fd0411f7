// dt.
#include <inttypes.h>

#include "cli/prompt/dx.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"
#include "query/native.h"

enum {
    DEEPEST_VIEW = 9,
    DEEPEST_BASES = 32,
    MOST_LINES = 10000,
};

struct type_view {
    struct session *session;
    struct query *query;
    unsigned levels; // of members within members
    bool has_address;
    unsigned lines;
};

static void print_value(struct type_view *view, struct native native)
{
    POOL_SCOPE(view->query);
    DEFER(buffer_deinit) struct buffer summary = {0};
    value_summarise(view->query, native_new(view->query, native), &(struct value_format){0},
                    &summary);
    text_print(view->session->out, "%s\n", summary.size ? summary.data : native.type->name);
}

// Bases and anonymous members are laid out in place, from `start` within the object at `address`.
static void print_members(struct type_view *view, const struct type *type, uint64_t address,
                          uint64_t start, unsigned level, unsigned depth)
{
    struct text *out = view->session->out;
    int indent = 3 * (int)(level + 1);
    vec_each (member, &type_plain(type)->members) {
        if (depth == DEEPEST_BASES || view->lines++ >= MOST_LINES)
            return;
        uint64_t offset = start + member->offset;
        bool is_struct = type_plain(member->type)->kind == TYPE_STRUCT;
        if (member->is_virtual) {
            text_print(out, "%*s%-6s %-16s : %s\n", indent, "", "", "(virtual base)",
                       member->type->name);
            continue;
        }
        if (is_struct && (member->is_base || !member->name)) {
            print_members(view, member->type, address, offset, level, depth + 1);
            continue;
        }
        text_print(out, "%*s+0x%03" PRIx64 " %-16s : ", indent, "", offset,
                   member->name ? member->name : "");
        if (view->has_address)
            print_value(view, (struct native){.type = member->type,
                                              .place = {true, address + offset},
                                              .bit_offset = member->bit_offset,
                                              .bit_size = member->bit_size});
        else if (member->bit_size)
            text_print(out, "Pos %u, %u Bit%s\n", member->bit_offset, member->bit_size,
                       member->bit_size == 1 ? "" : "s");
        else
            text_print(out, "%s\n", member->type->name);
        if (is_struct && level < view->levels)
            print_members(view, member->type, address + offset, 0, level + 1, depth + 1);
    }
}

static void print_type(struct type_view *view, const struct type *type, uint64_t address)
{
    struct text *out = view->session->out;
    const struct type *plain = type_plain(type);
    text_print(out, "%s, 0x%" PRIx64 " bytes\n", type->name, plain->size);
    if (plain->kind == TYPE_STRUCT) {
        print_members(view, type, address, 0, 0, 0);
    } else if (view->has_address) {
        print_value(view, (struct native){.type = type, .place = {true, address}});
    } else if (plain->kind == TYPE_ENUM) {
        vec_each (member, &plain->members)
            text_print(out, "   %s = 0n%" PRId64 "\n", member->name, (int64_t)member->offset);
    }
    if (view->lines > MOST_LINES)
        text_styled(out, TEXT_FAINT, "(stopped after %d members)\n", MOST_LINES);
}

// A pointer to a struct stands for that struct.
static struct error *print_variable(struct type_view *view, const char *text)
{
    struct query_result result;
    TRY(query_evaluate(view->query, text, &result));
    struct value *value = result.value ? native_unreferenced(view->query, result.value) : NULL;
    const struct type *pointee = value ? native_pointee(value) : NULL;
    if (pointee && type_plain(pointee)->kind == TYPE_STRUCT &&
        type_plain(native_of(value)->type)->kind == TYPE_POINTER)
        value = native_dereference(view->query, value);
    TRY(query_take_error(view->query));
    if (!value || !native_of(value) || !native_of(value)->place.in_memory ||
        native_of(value)->bit_size || native_of(value)->moment.is_fixed)
        return error_remedy(
            session_error_at(view->session, text, "this is no type, nor an object in memory"),
            "`dx` shows any value");
    view->has_address = true;
    print_type(view, native_of(value)->type, native_of(value)->place.address);
    return query_take_error(view->query);
}

// The name ends at a space outside its template's arguments.
static const char *end_of_name(const char *text)
{
    (void)(take_word(&text, "struct") || take_word(&text, "class") || take_word(&text, "union") ||
           take_word(&text, "enum"));
    for (int depth = 0; *text && (depth > 0 || !isspace((unsigned char)*text)); text++)
        depth += (*text == '<') - (*text == '>');
    return text;
}

static struct error *run_type(struct session *session, const struct prompt_call *call)
{
    struct type_view view = {.session = session, .query = dx_query(session)};
    const char *text = call->arguments;
    for (; *text == '-'; text = skip_spaces(text + strcspn(text, " \t"))) {
        size_t length = strcspn(text, " \t");
        if (word_is(text, length, "-b") || word_is(text, length, "-r"))
            view.levels = word_is(text, length, "-b") ? DEEPEST_VIEW : 1;
        else if (length == 3 && text[1] == 'r' && isdigit((unsigned char)text[2]))
            view.levels = (unsigned)(text[2] - '0');
        else
            return error_remedy(session_error_at(session, text, "no such switch"),
                                "there are -r, -r1 to -r9 and -b");
    }
    if (!*text)
        return error_remedy(session_error_at(session, text, "expected a type or a variable"),
                            "for example `dt node 7f001000`");
    struct query_result unused;
    TRY(query_evaluate(view.query, "0", &unused)); // brings the query to the current frame
    const char *end = end_of_name(text), *rest = skip_spaces(end);
    SCOPED(free) char *name = xasprintf("%.*s", (int)(end - text), text);
    struct scope scope = query_scope(view.query);
    struct variable variable;
    const struct type *type = variables_find_type(view.query->variables, &scope, name);
    if (!type || (!*rest && variables_find(view.query->variables, &scope, name, &variable)))
        return print_variable(&view, text);
    uint64_t address = 0;
    if ((view.has_address = *rest))
        TRY(masm_evaluate(session, rest, &address));
    print_type(&view, type, address);
    return query_take_error(view.query);
}

static const struct prompt_command type_command = {
    .names = "dt",
    .group = PROMPT_SYMBOLS,
    .usage = "dt [-rN] TYPE [ADDRESS] | VARIABLE",
    .summary = "show a type's layout, or an object by it",
    .details = "  -r, -rN  also the members of members, to that depth\n"
               "  -b       to any depth\n",
    .run = run_type,
};
REGISTER(prompt_commands, type_command);
