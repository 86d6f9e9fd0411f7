// From what the user typed to the places where a breakpoint stops.
#include "base/strings.h"
#include "cli/prompt/dx.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"
#include "cli/time/breakpoints.h"
#include "cli/time/travel.h"
#include "query/ttd/functions.h"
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

// For an IFUNC it is the code that the program chose.
static struct error *add_functions(struct travel *travel, const char *pattern, site_vec *out)
{
    DEFER(function_set_deinit) struct function_set set = {0};
    TRY(function_set_add(&set, travel, pattern));
    vec_each (watched, &set.functions)
        add_site(&(struct collector){watched->function->module, out}, watched->function->address);
    return NULL;
}

static void add_lines(struct travel *travel, char *place, uint32_t line, site_vec *out)
{
    char *bang = strchr(place, '!');
    if (bang)
        *bang = '\0';
    vec_each (module, &travel->history->modules) {
        if (!history_module_matches(module, bang ? place : "*"))
            continue;
        struct outlook *outlook = travel_module(travel, module);
        DEFER(vec_deinit) u64_vec addresses = {0};
        symbols_line_addresses(outlook->symbols, outlook->target->modules.items,
                               bang ? bang + 1 : place, line, &addresses);
        vec_each (address, &addresses)
            add_site(&(struct collector){module, out}, *address);
    }
}

static void travel_release(struct travel **travel)
{
    travel_destroy(*travel);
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
    const char *quote = string_starts(text, "@!\"") ? strchr(text + 3, '"') : NULL;
    if (!length && quote) { // a name with spaces
        line = 0;
        length = quote + 1 - text;
        word = xasprintf("%.*s", (int)(quote - text - 3), text + 3);
    } else if (!length) {
        line = 0;
        length = strcspn(text, " \t\"");
        word = xasprintf("%.*s", (int)length, text);
    }
    DEFER(travel_release)
    struct travel *travel = travel_create(timeline, &session->evidence->symbol_options);
    if (line)
        add_lines(travel, word, line, out);
    else if (length && !isdigit((unsigned char)*word)) // `add` is also a number; a function wins
        TRY(add_functions(travel, word, out));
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
