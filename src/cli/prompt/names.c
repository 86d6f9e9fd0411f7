#include "cli/prompt/names.h"

#include "cli/prompt/words.h"

static bool is_spelt(const char *text, size_t length, const char *prefix, const char *stem,
                     const char *suffix)
{
    char name[32];
    snprintf(name, sizeof name, "%s%s%s", prefix, stem, suffix);
    return word_is(text, length, name);
}

// Which part of the x86 register called `whole` the text names; no bits if none.
static struct register_name x86_part(const char *whole, const char *text, size_t length)
{
    const char *stem = whole + 1, letter[] = {*stem, '\0'};
    struct register_name part = {0};
    if (isdigit((unsigned char)*stem)) {
        part.bits = is_spelt(text, length, "", whole, "d")   ? 32
                    : is_spelt(text, length, "", whole, "w") ? 16
                    : is_spelt(text, length, "", whole, "b") ? 8
                                                             : 0;
    } else if (strlen(stem) == 2) {
        bool has_high = stem[1] == 'x';
        part.shift = has_high && is_spelt(text, length, "", letter, "h") ? 8 : 0;
        bool low = is_spelt(text, length, "", has_high ? letter : stem, "l");
        part.bits = is_spelt(text, length, "e", stem, "") ? 32
                    : word_is(text, length, stem)         ? 16
                    : low || part.shift                   ? 8
                                                          : 0;
    }
    return part;
}

static struct register_name aarch64_part(unsigned number, const char *text, size_t length)
{
    char digits[16];
    snprintf(digits, sizeof digits, "%u", number);
    unsigned bits = is_spelt(text, length, "x", digits, "")   ? 64
                    : is_spelt(text, length, "w", digits, "") ? 32
                                                              : 0;
    return (struct register_name){.bits = number <= A64_LR ? bits : 0};
}

bool names_find_register(enum cpu cpu, const char *text, size_t length, struct register_name *out)
{
    const struct cpu_info *info = cpu_info(cpu);
    for (unsigned number = 0; number < info->register_count; number++) {
        const char *whole = info->register_names[number];
        if (word_is(text, length, whole))
            *out =
                (struct register_name){.bits = strcmp(whole, "efl") ? info->pointer_size * 8 : 32};
        else if (cpu == CPU_AARCH64)
            *out = aarch64_part(number, text, length);
        else
            *out = x86_part(whole, text, length);
        out->number = number;
        if (out->bits)
            return true;
    }
    return false;
}

uint64_t names_register_value(const struct registers *registers, struct register_name name)
{
    return registers->value[name.number] >> name.shift & UINT64_MAX >> (64 - name.bits);
}

const struct module *names_find_module(const struct target *target, const char *text, size_t length)
{
    const struct module *shortened = NULL;
    vec_each (module, &target->modules) {
        if (!length || strncasecmp(module->name, text, length) != 0)
            continue;
        const char *rest = module->name + length;
        if (!*rest)
            return module;
        if (!shortened && (*rest == '.' || (*rest == '-' && isdigit((unsigned char)rest[1]))))
            shortened = module;
    }
    return shortened;
}

typedef VEC(struct symbol) symbol_vec;

struct candidates {
    const char *name;
    symbol_vec exact, other_case;
};

static bool collect(const struct symbol *symbol, void *context)
{
    struct candidates *found = context;
    if (strcasecmp(symbol->name, found->name) != 0) // the name held a wildcard
        return true;
    symbol_vec *list = strcmp(symbol->name, found->name) ? &found->other_case : &found->exact;
    vec_each (known, list)
        if (known->address == symbol->address)
            return true;
    vec_push(list, *symbol);
    return true;
}

static void candidates_deinit(struct candidates *found)
{
    vec_deinit(&found->exact);
    vec_deinit(&found->other_case);
}

static void search(struct session *session, const char *module, struct candidates *found)
{
    SCOPED(free) char *pattern = xasprintf("%s!%s", module, found->name);
    symbols_search(session->evidence->symbols, pattern, collect, found);
}

struct error *names_find_symbol(struct session *session, const struct module *module,
                                const char *name, uint64_t *address)
{
    DEFER(candidates_deinit) struct candidates found = {.name = name};
    vec_each (first, &session->evidence->target->modules)
        if (module ? first == module : first->is_main)
            search(session, first->name, &found);
    if (!module && !found.exact.count)
        search(session, "*", &found);

    const symbol_vec *list = found.exact.count ? &found.exact : &found.other_case;
    *address = list->count ? list->items[0].address : 0;
    if (list->count < 2)
        return NULL;
    return error_remedy(error_new("'%s' names %zu different addresses", name, list->count),
                        "`x %s` lists them; give the module too, or the address", name);
}
