// bp, ba, bl, bc, bd and be.
#include "cli/time/breakpoints.h"

#include <inttypes.h>

#include "cli/prompt/dx.h"
#include "cli/prompt/layout.h"
#include "cli/prompt/words.h"
#include "cli/time/travel.h"
#include "query/value.h"

struct breakpoint {
    bool exists, enabled, once;
    char letter;     // as typed: r, w or e
    char *place;     // as typed
    char *commands;  // or NULL
    char *condition; // likewise
    site_vec sites;
};

typedef VEC(struct breakpoint) breakpoint_vec; // by id

static void breakpoint_deinit(struct breakpoint *breakpoint)
{
    free(breakpoint->place);
    free(breakpoint->commands);
    free(breakpoint->condition);
    vec_deinit(&breakpoint->sites);
    *breakpoint = (struct breakpoint){0};
}

static void deinit(void *state)
{
    vec_each (breakpoint, (breakpoint_vec *)state)
        breakpoint_deinit(breakpoint);
    vec_deinit(state);
}

static breakpoint_vec *breakpoints_of(struct session *session)
{
    static const struct session_part part = {.size = sizeof(breakpoint_vec), .deinit = deinit};
    return session_state(session, &part);
}

void breakpoints_sites(struct session *session, site_vec *out)
{
    vec_each (breakpoint, breakpoints_of(session))
        if (breakpoint->enabled)
            vec_each (site, &breakpoint->sites)
                vec_push(out, *site);
}

const char *breakpoint_commands(struct session *session, unsigned id)
{
    return breakpoints_of(session)->items[id].commands;
}

bool breakpoint_is_conditional(struct session *session, unsigned id)
{
    return breakpoints_of(session)->items[id].condition;
}

struct error *breakpoint_test(struct session *session, unsigned id, bool *holds)
{
    struct query *query = dx_query(session);
    struct query_result result;
    struct error *err =
        query_evaluate(query, breakpoints_of(session)->items[id].condition, &result);
    if (!err && !value_to_truth(query, result.value, holds))
        err = query_take_error(query);
    return error_wrap(err, "the condition of breakpoint %u", id);
}

void breakpoint_spend(struct session *session, unsigned id)
{
    struct breakpoint *breakpoint = &breakpoints_of(session)->items[id];
    if (breakpoint->once)
        breakpoint_deinit(breakpoint);
}

static struct error *take_condition(struct session *session, const char **cursor,
                                    struct breakpoint *breakpoint)
{
    DEFER(buffer_deinit) struct buffer condition = {0};
    const char *text = *cursor + (**cursor == '"');
    for (; *text && *text != '"'; text++) {
        text += text[0] == '\\' && (text[1] == '"' || text[1] == '\\');
        buffer_putc(&condition, *text);
    }
    if (**cursor != '"' || !*text || !condition.size)
        return error_remedy(session_error_at(session, *cursor, "expected a condition in quotes"),
                            "for example `bp /w \"size > 100\" parse`");
    free(breakpoint->condition);
    breakpoint->condition = xstrdup(buffer_text(&condition));
    *cursor = skip_spaces(text + 1);
    return NULL;
}

static struct error *take_options(struct session *session, const char **cursor,
                                  struct breakpoint *breakpoint)
{
    while (**cursor == '/') {
        if (take_word(cursor, "/1"))
            breakpoint->once = true;
        else if (take_word(cursor, "/w"))
            TRY(take_condition(session, cursor, breakpoint));
        else
            return error_remedy(session_error_at(session, *cursor, "no such switch"),
                                "there are /1 and /w");
    }
    return NULL;
}

// Takes over what `breakpoint` holds. `rest` may be commands in quotes.
static struct error *add(struct session *session, struct breakpoint *breakpoint, const char *place,
                         const char *rest)
{
    int length = (int)(rest - place);
    while (length && isspace((unsigned char)place[length - 1]))
        length--;
    breakpoint->place = xasprintf("%.*s", length, place);
    const char *end = *rest == '"' ? strrchr(rest + 1, '"') : NULL;
    TRY(session_expect_end(session, end ? end + 1 : rest));
    if (end)
        breakpoint->commands = xasprintf("%.*s", (int)(end - rest - 1), rest + 1);
    breakpoint_vec *all = breakpoints_of(session);
    unsigned id = 0;
    while (id < all->count && all->items[id].exists)
        id++;
    if (id == all->count)
        vec_push(all, (struct breakpoint){0});
    vec_each (site, &breakpoint->sites)
        site->id = id;
    breakpoint->exists = breakpoint->enabled = true;
    all->items[id] = *breakpoint;
    *breakpoint = (struct breakpoint){0};
    return NULL;
}

static struct error *run_code(struct session *session, const struct prompt_call *call)
{
    DEFER(breakpoint_deinit) struct breakpoint breakpoint = {.letter = 'e'};
    const char *rest = call->arguments;
    TRY(take_options(session, &rest, &breakpoint));
    const char *place = rest = *rest ? rest : "@rip";
    TRY(sites_take_code(session, &rest, &breakpoint.sites));
    return add(session, &breakpoint, place, rest);
}

static const struct prompt_command code_command = {
    .names = "bp bu bm",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "bp PLACE [\"COMMANDS\"]",
    .summary = "stop at a function, a source line or an address, in either direction",
    .details = "PLACE is [MODULE!]FUNCTION, with wildcards, `FILE:LINE` or an address.\n"
               "Modules that are loaded earlier or later count too. COMMANDS run at each hit.\n"
               "Before PLACE, /1 is for one hit, and /w \"CONDITION\" takes an expression of dx.\n",
    .run = run_code,
};
REGISTER(prompt_commands, code_command);

// WinDbg joins the size to the letter. A number apart from it is the size only if a place follows.
static uint64_t take_size(const char **cursor)
{
    const char *text = skip_spaces(*cursor);
    char *end;
    uint64_t size = strtoull(text, &end, 10);
    const char *next = skip_spaces(end);
    bool is_joined = text == *cursor;
    if (!isdigit((unsigned char)*text) || (next == end && *next) ||
        (!is_joined && (!*next || strchr("\"+-", *next))))
        size = 0;
    *cursor = size ? next : text;
    return size;
}

static struct error *run_access(struct session *session, const struct prompt_call *call)
{
    struct timeline *timeline;
    TRY(travel_timeline(session, &timeline));
    const char *place = call->arguments;
    DEFER(breakpoint_deinit) struct breakpoint breakpoint = {0};
    TRY(take_options(session, &place, &breakpoint));
    breakpoint.letter = (char)tolower(*place);
    size_t letters = strspn(place, "rweRWE");
    if (!letters || isalpha((unsigned char)place[letters]))
        return session_error_at(session, place, "expected r (read or write), w or e (execute)");
    unsigned access = 0;
    for (; letters--; place++)
        access |= tolower(*place) == 'e'   ? ACCESS_EXECUTE
                  : tolower(*place) == 'r' ? ACCESS_READ | ACCESS_WRITE
                                           : ACCESS_WRITE;
    uint64_t given = take_size(&place), size = 1, address;
    TRY(take_options(session, &place, &breakpoint));
    const char *rest = place;
    if (access == ACCESS_EXECUTE) {
        TRY(sites_take_code(session, &rest, &breakpoint.sites));
        vec_each (site, &breakpoint.sites)
            site->watch.end = site->watch.start + MAX(given, 1);
        return add(session, &breakpoint, place, rest);
    }
    TRY(sites_take_memory(session, &rest, &address, &size));
    size = MIN(given ? given : size, UINT64_MAX - address);
    vec_push(&breakpoint.sites, (struct stop_site){{address, address + size, access}, 0, NEVER, 0});
    return add(session, &breakpoint, place, rest);
}

static const struct prompt_command access_command = {
    .names = "ba",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "ba r|w|e[SIZE] PLACE",
    .summary = "stop at an access to memory, in either direction",
    .details = "w stops at writes, the kernel's too; r at reads and writes; e at execution.\n"
               "PLACE is an address or a variable such as node->next. SIZE is decimal and may be\n"
               "any number of bytes; it defaults to the variable's. `g` stops after the access,\n"
               "`g-` before it.\n",
    .run = run_access,
};
REGISTER(prompt_commands, access_command);

static struct error *run_list(struct session *session, const struct prompt_call *call)
{
    TRY(session_expect_end(session, call->arguments));
    const breakpoint_vec *all = breakpoints_of(session);
    vec_each (breakpoint, all) {
        if (!breakpoint->exists)
            continue;
        const struct watch *first = &breakpoint->sites.items[0].watch;
        text_print(session->out, "%3td %c %s %c %" PRIu64 "  %s", breakpoint - all->items,
                   breakpoint->enabled ? 'e' : 'd', layout_address(session, first->start).string,
                   breakpoint->letter, first->end - first->start, breakpoint->place);
        if (breakpoint->sites.count > 1)
            text_print(session->out, " (%zu places)", breakpoint->sites.count);
        if (breakpoint->once)
            text_print(session->out, " /1");
        if (breakpoint->condition)
            text_print(session->out, " /w \"%s\"", breakpoint->condition);
        if (breakpoint->commands)
            text_print(session->out, " \"%s\"", breakpoint->commands);
        text_print(session->out, "\n");
    }
    return NULL;
}

static const struct prompt_command list_command = {
    .names = "bl",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "bl",
    .summary = "list the breakpoints",
    .run = run_list,
};
REGISTER(prompt_commands, list_command);

static void change(struct breakpoint *breakpoint, char how)
{
    if (how == 'c')
        breakpoint_deinit(breakpoint);
    breakpoint->enabled = breakpoint->exists && how == 'e';
}

static struct error *run_change(struct session *session, const struct prompt_call *call)
{
    breakpoint_vec *all = breakpoints_of(session);
    const char *text = call->arguments;
    if (take_word(&text, "*")) {
        vec_each (breakpoint, all)
            change(breakpoint, call->name[1]);
        return session_expect_end(session, text);
    }
    do {
        char *end;
        size_t id = strtoull(text, &end, 10);
        if (end == text || id >= all->count || !all->items[id].exists)
            return error_remedy(session_error_at(session, text, "expected a breakpoint's number"),
                                "`bl` lists them, and * means all");
        change(&all->items[id], call->name[1]);
        text = end + strspn(end, " ,");
    } while (*text);
    return NULL;
}

static const struct prompt_command change_command = {
    .names = "bc bd be",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "bc, bd, be N...|*",
    .summary = "clear, disable or enable breakpoints",
    .run = run_change,
};
REGISTER(prompt_commands, change_command);
