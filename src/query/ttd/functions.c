#include "query/ttd/functions.h"

#include <Zydis/Zydis.h>
#include <string.h>

#include "base/strings.h"

typedef VEC(struct symbol) symbol_vec;

struct pattern {
    char *module; // "*" for any
    const char *name;
};

static void pattern_deinit(struct pattern *pattern)
{
    free(pattern->module);
}

static struct pattern pattern_split(const char *text)
{
    const char *bang = strchr(text, '!');
    if (!bang || (bang - text >= 8 && string_starts(bang - 8, "operator")))
        return (struct pattern){xstrdup("*"), text};
    return (struct pattern){
        bang == text ? xstrdup("*") : xasprintf("%.*s", (int)(bang - text), text), bang + 1};
}

static bool is_in(const struct history_module *module, const struct pattern *pattern)
{
    return symbols_module_matches(&(struct module){.name = path_basename(module->path)},
                                  pattern->module);
}

// Without .so and what follows.
static int short_length(const char *name)
{
    const char *suffix = strstr(name, ".so");
    return (int)(suffix && (!suffix[3] || suffix[3] == '.') ? (size_t)(suffix - name)
                                                            : strlen(name));
}

void function_set_deinit(struct function_set *set)
{
    vec_deinit(&set->functions);
    vec_deinit(&set->addresses);
    map_deinit(&set->by_address);
}

static bool is_plainer(const char *name, const char *other)
{
    size_t lead = strspn(name, "_"), other_lead = strspn(other, "_");
    return lead != other_lead ? lead < other_lead : strlen(name) < strlen(other);
}

static void add(struct function_set *set, struct travel *travel,
                const struct history_module *module, uint64_t address, const char *name)
{
    uint64_t key = hash_bytes((uint64_t[]){(uintptr_t)module, address}, 2 * sizeof address);
    union map_value *known = map_slot(&travel->functions, key);
    if (!known->pointer)
        known->pointer = arena_copy(&travel->arena,
                                    &(struct traced_function){.module = module, .address = address},
                                    sizeof(struct traced_function));
    const char *file = module ? path_basename(module->path) : "";
    SCOPED(free)
    char *full = xasprintf("%.*s%s%s", short_length(file), file, module ? "!" : "", name);
    union map_value *first = map_slot(&set->by_address, address);
    struct watched_function watched = {known->pointer, travel_intern(travel, name),
                                       travel_intern(travel, full), first->number};
    for (size_t i = first->number; i; i = set->functions.items[i - 1].next) {
        struct watched_function *alias = &set->functions.items[i - 1];
        if (alias->function != watched.function)
            continue;
        watched.next = alias->next;
        if (is_plainer(name, alias->name))
            *alias = watched;
        return;
    }
    if (!first->number)
        vec_push(&set->addresses, address);
    vec_push(&set->functions, watched);
    first->number = set->functions.count;
}

static bool has_suffix(const struct symbol *symbol, const char *suffix)
{
    return symbol->linker_name && strstr(symbol->linker_name, suffix);
}

// The compiler's .cold parts are jumped to, not called.
static bool collect(const struct symbol *symbol, void *context)
{
    if (symbol->is_function && !has_suffix(symbol, ".cold"))
        vec_push((symbol_vec *)context, *symbol);
    return true;
}

static void search(struct travel *travel, const struct history_module *module, const char *name,
                   symbol_vec *out)
{
    SCOPED(free) char *pattern = xasprintf("*!%s", name);
    symbols_search(travel_module(travel, module)->symbols, pattern, collect, out);
}

// A function goes on in its .part, which would count the call twice.
static bool is_second_half(const symbol_vec *all, const struct symbol *symbol)
{
    if (has_suffix(symbol, ".part."))
        vec_each (other, all)
            if (other->name == symbol->name && !has_suffix(other, ".part."))
                return true;
    return false;
}

struct error *function_set_add(struct function_set *set, struct travel *travel, const char *text)
{
    DEFER(pattern_deinit) struct pattern pattern = pattern_split(text);
    vec_each (module, &travel->history->modules) {
        DEFER(vec_deinit) symbol_vec found = {0};
        if (is_in(module, &pattern))
            search(travel, module, pattern.name, &found);
        vec_each (symbol, &found) {
            uint64_t address = symbol->address;
            if (symbol->is_indirect)
                TRY(indirect_function_target(travel, module, symbol, !strpbrk(pattern.name, "*?"),
                                             &address));
            set->unbound += !address;
            if (address && !is_second_half(&found, symbol))
                add(set, travel, module, address, symbol->name);
        }
    }
    return NULL;
}

void function_set_add_address(struct function_set *set, struct travel *travel, uint64_t address)
{
    static const char nameless[] = "UnknownOrMissingSymbols";
    bool is_in_module = false;
    vec_each (module, &travel->history->modules) {
        if (address < module->start || address >= module->end)
            continue;
        struct symbols *symbols = travel_module(travel, module)->symbols;
        struct symbol symbol;
        uint64_t start = address, end;
        symbols_function_range(symbols, address, &start, &end);
        add(set, travel, module, start,
            symbols_covering(symbols, address, &symbol) ? symbol.name : nameless);
        is_in_module = true;
    }
    if (!is_in_module)
        add(set, travel, NULL, address, nameless);
}

const struct watched_function *function_set_find(const struct function_set *set,
                                                 const struct hit *call)
{
    const union map_value *first = map_find(&set->by_address, call->pc);
    for (size_t i = first ? first->number : 0; i; i = set->functions.items[i - 1].next) {
        const struct history_module *module = set->functions.items[i - 1].function->module;
        uint64_t sequence = call->position.sequence;
        if (!module || (sequence >= module->loaded && sequence < module->unloaded))
            return &set->functions.items[i - 1];
    }
    return NULL;
}

const struct signature *function_signature(struct travel *travel, struct traced_function *function)
{
    if (!function->sought_signature && function->module)
        function->has_signature =
            variables_signature(travel_module(travel, function->module)->variables,
                                function->address, &function->signature);
    function->sought_signature = true;
    return function->has_signature ? &function->signature : NULL;
}

bool function_loops_to_entry(struct travel *travel, struct traced_function *function)
{
    if (function->sought_loop || !function->module)
        return function->has_loop;
    function->sought_loop = true;
    struct symbols *symbols = travel_module(travel, function->module)->symbols;
    uint64_t at, end;
    if (!symbols_function_range(symbols, function->address, &at, &end))
        return false;
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    while (at < end && !function->has_loop) {
        uint8_t code[ZYDIS_MAX_INSTRUCTION_LENGTH];
        ZydisDecodedInstruction decoded;
        size_t size = symbols_read(symbols, at, code, sizeof code);
        if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, code, size, &decoded)))
            break;
        at += decoded.length;
        function->has_loop = decoded.raw.imm[0].is_relative &&
                             decoded.mnemonic != ZYDIS_MNEMONIC_CALL &&
                             at + decoded.raw.imm[0].value.s == function->address;
    }
    return function->has_loop;
}

size_t functions_count_inlined(struct travel *travel, const char *text,
                               const struct function_set *set)
{
    DEFER(pattern_deinit) struct pattern pattern = pattern_split(text);
    size_t count = 0;
    vec_each (module, &travel->history->modules) {
        bool is_wanted = !set;
        for (size_t i = 0; set && i < set->functions.count && !is_wanted; i++)
            is_wanted = set->functions.items[i].function->module == module;
        if (is_wanted && is_in(module, &pattern) && !strpbrk(pattern.name, "*?")) {
            size_t here = variables_count_inlined(travel_module(travel, module)->variables, "*",
                                                  pattern.name);
            count = MAX(count, here);
        }
    }
    return count;
}

static void explain_module(struct travel *travel, const struct pattern *pattern, struct buffer *out)
{
    buffer_printf(out, "no module matches '%s'; the trace has", pattern->module);
    DEFER(string_map_deinit) struct string_map seen = {0};
    vec_each (module, &travel->history->modules) {
        const char *name = path_basename(module->path);
        if (!string_map_slot(&seen, name, strlen(name))->number++)
            buffer_printf(out, "%s %.*s", seen.count > 1 ? "," : "", short_length(name), name);
    }
}

// Names that hold the one that was typed, as a qualified one does, or are spelt nearly so.
static void append_near_names(struct travel *travel, const struct pattern *pattern,
                              struct buffer *out)
{
    enum {
        MOST_NAMES = 4
    };
    DEFER(vec_deinit) string_vec near = {0};
    struct suggestion spelling = {.typed = pattern->name};
    vec_each (module, &travel->history->modules) {
        DEFER(vec_deinit) symbol_vec all = {0};
        if (is_in(module, pattern))
            search(travel, module, "*", &all);
        vec_each (symbol, &all) {
            suggestion_offer(&spelling, symbol->name);
            if (near.count < MOST_NAMES && strstr(symbol->name, pattern->name) &&
                (!near.count || *vec_last(&near) != symbol->name))
                vec_push(&near, symbol->name);
        }
    }
    size_t shown = 0;
    if (spelling.best)
        buffer_printf(out, "; near names: %s", spelling.best);
    vec_each (name, &near)
        if (!string_equal(*name, spelling.best))
            buffer_printf(out, "%s%s", shown++ || spelling.best ? ", " : "; near names: ", *name);
}

void functions_explain_absence(struct travel *travel, const char *text, struct buffer *out)
{
    DEFER(pattern_deinit) struct pattern pattern = pattern_split(text);
    const struct history_module *first = NULL, *elsewhere = NULL;
    vec_each (module, &travel->history->modules)
        if (!first && is_in(module, &pattern))
            first = module;
    if (!first) {
        explain_module(travel, &pattern, out);
        return;
    }
    size_t inlined = functions_count_inlined(travel, text, NULL);
    if (inlined) {
        buffer_printf(out,
                      "%s was inlined wherever it is used (%zu place%s), so it is never called; "
                      "query its caller, or build with -fno-inline",
                      pattern.name, inlined, plural(inlined));
        return;
    }
    buffer_printf(out, "no such symbol: no function matches '%s'", text);
    vec_each (module, &travel->history->modules) {
        DEFER(vec_deinit) symbol_vec found = {0};
        if (!is_in(module, &pattern)) // the last one, since the loader has private copies
            search(travel, module, pattern.name, &found);
        elsewhere = found.count ? module : elsewhere;
    }
    const char *name = path_basename((elsewhere ? elsewhere : first)->path);
    if (elsewhere) {
        buffer_printf(out, "; there is %.*s!%s", short_length(name), name, pattern.name);
        return;
    }
    append_near_names(travel, &pattern, out);
    struct outlook *outlook = travel_module(travel, first);
    const char *status = symbols_status(outlook->symbols, outlook->target->modules.items);
    if (string_equal(status, "none") || string_equal(status, "exports"))
        buffer_printf(out, "; %s is stripped: give its debug file with --symbols DIR", name);
}
