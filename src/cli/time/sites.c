// From what the user typed to the places where a breakpoint stops.
#include "base/strings.h"
#include "cli/prompt/dx.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"
#include "cli/time/breakpoints.h"
#include "cli/time/travel.h"
#include "replay/nearest.h"
#include "symbols/lines.h"

struct collector {
    const struct history_module *module;
    site_vec *sites;
};

static void add_site(struct collector *collector, uint64_t address)
{
    struct stop_site site = {{address, address + 1, ACCESS_EXECUTE}, 0, NEVER, 0};
    if (collector->module) {
        site.from = collector->module->loaded;
        site.until = collector->module->unloaded;
    }
    vec_each (known, collector->sites)
        if (known->watch.start == address && known->from == site.from)
            return;
    vec_push(collector->sites, site);
}

static bool add_function(const struct symbol *symbol, void *context)
{
    if (symbol->is_function)
        add_site(context, symbol->address);
    return true;
}

// With a `line`, `name` is a file's.
static void search_modules(struct session *session, struct timeline *timeline,
                           const char *module_pattern, const char *name, uint32_t line,
                           site_vec *out)
{
    vec_each (module, &timeline_history(timeline)->modules) {
        if (!history_module_matches(module, module_pattern))
            continue;
        SCOPED(target_destroy) struct target *target = trace_module_target(timeline, module);
        SCOPED(symbols_destroy)
        struct symbols *symbols = symbols_create(target, &session->evidence->symbol_options);
        struct collector collector = {module, out};
        DEFER(vec_deinit) u64_vec addresses = {0};
        if (line)
            symbols_line_addresses(symbols, target->modules.items, name, line, &addresses);
        else
            symbols_search(symbols, name, add_function, &collector);
        vec_each (address, &addresses)
            add_site(&collector, *address);
    }
}

// The length of the word, if it is `FILE:LINE` or FILE.EXTENSION:LINE.
static size_t take_line(const char *text, char **file, uint32_t *line)
{
    bool quoted = *text == '`';
    size_t length = strcspn(text + quoted, quoted ? "`" : " \t\"");
    const char *colon = memrchr(text + quoted, ':', length);
    char *end = NULL;
    *line = colon ? (uint32_t)strtoul(colon + 1, &end, 10) : 0;
    if (!*line || end != text + quoted + length || !memchr(text, '.', colon - text))
        return 0;
    *file = xasprintf("%.*s", (int)(colon - text - quoted), text + quoted);
    return length + quoted + (quoted && *end == '`');
}

struct error *sites_take_code(struct session *session, const char **cursor, site_vec *out)
{
    struct timeline *timeline;
    TRY(travel_timeline(session, &timeline));
    const char *text = skip_spaces(*cursor);
    SCOPED(free) char *word = NULL;
    uint32_t line;
    size_t length = take_line(text, &word, &line);
    if (!length) {
        line = 0;
        length = strcspn(text, " \t\"");
        word = xasprintf("%.*s", (int)length, text);
    }
    char *bang = strchr(word, '!');
    if (bang)
        *bang = '\0';
    // A name such as `add` is also a number; a function of that name wins.
    if (length && (line || !isdigit((unsigned char)*word)))
        search_modules(session, timeline, bang ? word : "*", bang ? bang + 1 : word, line, out);
    if (out->count) {
        *cursor = skip_spaces(text + length);
        return NULL;
    }
    if (line)
        return error_remedy(session_error_at(session, text, "no code for that line"),
                            "check the file's name, and that it was compiled with -g");
    uint64_t address;
    TRY(masm_take(session, cursor, &address));
    add_site(&(struct collector){NULL, out}, address);
    return NULL;
}

struct error *sites_take_memory(struct session *session, const char **cursor, uint64_t *address,
                                uint64_t *size)
{
    const char *text = skip_spaces(*cursor);
    size_t length = strcspn(text, " \t\"");
    SCOPED(free) char *word = xasprintf("%.*s", (int)length, text);
    uint64_t found_size = 0;
    SCOPED(error_free) struct error *no_variable = NULL;
    if (isalpha((unsigned char)*word) || *word == '_' || *word == '*') {
        no_variable = query_locate(dx_query(session), word, address, &found_size);
        if (!no_variable) {
            *size = found_size ? found_size : *size;
            *cursor = skip_spaces(text + length);
            return NULL;
        }
    }
    SCOPED(error_free) struct error *no_address = masm_take(session, cursor, address);
    if (no_address)
        return no_variable ? TAKE(no_variable) : TAKE(no_address);
    struct symbol symbol;
    if (symbols_covering(session->evidence->symbols, *address, &symbol) &&
        symbol.address == *address && !symbol.is_function && symbol.size)
        *size = symbol.size;
    return NULL;
}
