// lm.
#include "base/strings.h"
#include "cli/prompt/layout.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"

struct module_query {
    bool verbose, paths, by_address;
    const char *pattern; // or NULL
    uint64_t address;
};

// The letters may be joined to the name or stand apart: lmvm libc, lm v m libc.
static struct error *parse_query(struct session *session, const struct prompt_call *call,
                                 struct module_query *query)
{
    DEFER(buffer_deinit) struct buffer letters = {0};
    buffer_puts(&letters, call->modifiers);
    const char *text = call->arguments;
    while (!strpbrk(buffer_text(&letters), "ma")) {
        size_t length = strspn(text, "vfma");
        if (!length || is_word_letter(text[length]))
            break;
        buffer_append(&letters, text, length);
        text = skip_spaces(text + length);
    }
    const char *given = buffer_text(&letters);
    *query = (struct module_query){.verbose = strchr(given, 'v'),
                                   .paths = strchr(given, 'f'),
                                   .by_address = strchr(given, 'a')};
    if (query->by_address)
        return masm_evaluate(session, text, &query->address);
    if (!strchr(given, 'm'))
        return error_remedy(session_expect_end(session, text), "`lm m PATTERN` picks modules");
    query->pattern = text;
    return *text ? NULL : session_error_at(session, text, "expected a pattern");
}

static bool name_matches(const char *pattern, const char *name)
{
    if (!pattern)
        return true;
    SCOPED(free) char *with_extension = xasprintf("%s.*", pattern);
    return wildcard_match(pattern, name, true) || wildcard_match(with_extension, name, true);
}

static void print_module(struct session *session, const struct module *module,
                         const struct module_query *query)
{
    struct text *out = session->out;
    text_print(out, "%s %s   %-24s ", layout_address(session, module->start).string,
               layout_address(session, module->end).string, module->name);
    if (query->paths)
        text_print(out, "%s\n", module->path);
    else
        text_print(out, "(%s)\n", symbols_status(session->evidence->symbols, module));
    if (!query->verbose)
        return;
    text_print(out, "    Image path: %s\n    Build id:   ", module->path);
    for (size_t i = 0; i < module->build_id_size; i++)
        text_print(out, "%02x", module->build_id[i]);
    text_print(out, "%s\n", module->build_id_size ? "" : "unknown");
}

// WinDbg spells one module in several cases.
static bool is_new(struct string_map *seen, const char *name)
{
    SCOPED(free) char *key = xstrdup(name);
    for (char *letter = key; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return !string_map_slot(seen, key, strlen(key))->number++;
}

// All that a target without a module table has to offer.
static struct error *list_modules_in_frames(struct session *session, const char *pattern)
{
    const struct target *target = session->evidence->target;
    DEFER(string_map_deinit) struct string_map seen = {0};
    vec_each (thread, &target->threads) {
        for (size_t i = 0; i < thread->stack.count; i++) {
            const char *name = thread->stack.frames[i].module;
            if (!name || !name_matches(pattern, name) || !is_new(&seen, name))
                continue;
            if (seen.count == 1)
                text_print(session->out, "This %s has no module table. Its frames name:\n",
                           target->kind);
            text_print(session->out, "  %s\n", name);
        }
    }
    return seen.count
               ? NULL
               : error_new("this %s names no %smodule", target->kind, pattern ? "such " : "");
}

static struct error *run_modules(struct session *session, const struct prompt_call *call)
{
    const struct target *target = session->evidence->target;
    struct module_query query;
    TRY(parse_query(session, call, &query));
    if (!target->modules.count && !query.by_address)
        return list_modules_in_frames(session, query.pattern);
    size_t shown = 0;
    vec_each (module, &target->modules) {
        TRY(session_check_interrupt(session));
        if (query.by_address ? module != target_module_at(target, query.address)
                             : !name_matches(query.pattern, module->name))
            continue;
        int width = layout_address_width(session);
        if (!shown++)
            text_print(session->out, "%-*s %-*s   module name\n", width, "start", width, "end");
        print_module(session, module, &query);
    }
    return shown ? NULL : error_remedy(error_new("no such module"), "`lm` lists them");
}

static const struct prompt_command modules_command = {
    .names = "lm",
    .modifiers = "vfma",
    .group = PROMPT_SYMBOLS,
    .usage = "lm[vf] [m NAME | a ADDRESS]",
    .summary = "list modules and where their symbols come from",
    .details = "  v  add each module's path and build id\n"
               "  f  show the path in place of the symbols\n"
               "  m  only modules with this name; * and ? are wildcards\n"
               "  a  only the module at this address\n",
    .run = run_modules,
};
REGISTER(prompt_commands, modules_command);
