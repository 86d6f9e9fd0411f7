#include "locks/kernel_names.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "base/strings.h"
#include "base/vec.h"

// kallsyms gives no sizes, so a symbol ends where the next begins. A longer gap is a hole.
enum {
    LARGEST_SYMBOL = 1 << 20,
    FIRST_LINES = 16, // a few symbols at the start really are at 0
};

struct kernel_symbol {
    uint64_t address;
    const char *name, *module;
    char type;
};

struct kernel_names {
    const char *path;
    bool loaded;
    struct buffer text; // the symbols point into it
    VEC(struct kernel_symbol) symbols;
    kernel_describer *describe; // NULL unless it is to be used
    void *context;
    struct map answers; // address -> struct kernel_name
    struct string_map strings;
    struct arena arena;
};

struct kernel_names *kernel_names_create(const char *path)
{
    struct kernel_names *names = xcalloc(1, sizeof *names);
    names->path = path ? path : "/proc/kallsyms";
    return names;
}

void kernel_names_destroy(struct kernel_names *names)
{
    if (!names)
        return;
    buffer_deinit(&names->text);
    vec_deinit(&names->symbols);
    map_deinit(&names->answers);
    string_map_deinit(&names->strings);
    arena_deinit(&names->arena);
    free(names);
}

// The linker's section boundaries, which name no object.
static bool is_marker(const char *name)
{
    static const char *const markers[] = {
        "__start*", "__stop*", "__end*", "_*_start", "_*_end", "_*_begin", "_*_stop",
        "_text",    "_?text",  "_?data", "_?init*",  "_end",   "__pfx_*",  NULL,
    };
    return name[0] == '_' && wildcard_match_any(name, markers);
}

// "ffffffffc0a01000 t ext4_sync_file\t[ext4]"
static bool parse_line(char *line, struct kernel_symbol *out)
{
    char *rest;
    out->address = strtoull(line, &rest, 16);
    if (!out->address || rest[0] != ' ' || !rest[1] || rest[2] != ' ')
        return false;
    out->type = rest[1];
    rest += 3;
    out->name = strsep(&rest, "\t");
    out->module = "vmlinux";
    if (rest && *rest++ == '[')
        out->module = strsep(&rest, "]");
    return true;
}

// Among aliases the last one is used, so markers go first.
static int compare_symbols(const void *left, const void *right)
{
    const struct kernel_symbol *a = left, *b = right;
    if (a->address != b->address)
        return COMPARE(a->address, b->address);
    int by_use = COMPARE(is_marker(b->name), is_marker(a->name));
    return by_use ? by_use : COMPARE(a->name, b->name);
}

// Where the file hides its addresses, names are not meant to be had.
void kernel_names_ask(struct kernel_names *names, kernel_describer *describe, void *context)
{
    FILE *file = fopen(names->path, "re");
    char line[1024];
    for (int i = 0; file && i < FIRST_LINES && fgets(line, sizeof line, file); i++)
        if (strtoull(line, NULL, 16))
            names->describe = describe;
    names->context = context;
    if (file)
        fclose(file);
}

static bool load(struct kernel_names *names)
{
    if (!names->loaded) {
        names->loaded = true;
        error_free(file_read(names->path, &names->text));
        char *rest = names->text.data;
        struct kernel_symbol symbol;
        while (rest)
            if (parse_line(strsep(&rest, "\n"), &symbol))
                vec_push(&names->symbols, symbol);
        vec_sort(&names->symbols, compare_symbols);
    }
    return names->symbols.count;
}

bool kernel_names_available(struct kernel_names *names)
{
    return names->describe || load(names);
}

enum answer {
    ANSWER_NAME,
    ANSWER_NO_NAME,
    ANSWER_UNSURE,
};

static enum answer read_answer(struct kernel_names *names, const char *text,
                               struct kernel_name *out)
{
    const char *plus = strchr(text, '+'), *module = strchr(text, '[');
    char *rest;
    if (!plus)
        return ANSWER_NO_NAME;
    out->name = string_map_intern(&names->strings, text, plus - text);
    out->offset = strtoull(plus + 1, &rest, 16);
    uint64_t size = *rest == '/' ? strtoull(rest + 1, NULL, 16) : 0;
    out->module = module ? string_map_intern(&names->strings, module + 1, strcspn(module + 1, " ]"))
                         : "vmlinux";
    if (out->offset < size && size <= LARGEST_SYMBOL && !is_marker(out->name))
        return ANSWER_NAME;
    // The kernel measures a module's variable up to the end of that module's code.
    return module ? ANSWER_UNSURE : ANSWER_NO_NAME;
}

// Addresses without a name are not remembered: there is no end to those of locks.
static enum answer ask(struct kernel_names *names, uint64_t address, struct kernel_name *out)
{
    const struct kernel_name *known = map_get(&names->answers, address);
    if (known) {
        *out = *known;
        return ANSWER_NAME;
    }
    const char *text = names->describe ? names->describe(address, names->context) : NULL;
    enum answer answer = text ? read_answer(names, text, out) : ANSWER_UNSURE;
    if (answer == ANSWER_NAME)
        map_slot(&names->answers, address)->pointer = arena_copy(&names->arena, out, sizeof *out);
    return answer;
}

static bool find(struct kernel_names *names, uint64_t address, const char *types,
                 uint64_t reach_of_last, struct kernel_name *out)
{
    enum answer answer = ask(names, address, out);
    if (answer != ANSWER_UNSURE)
        return answer == ANSWER_NAME;
    if (!load(names))
        return false;
    const struct kernel_symbol *symbols = names->symbols.items;
    size_t after = 0;
    for (size_t end = names->symbols.count; after < end;) {
        size_t middle = after + (end - after) / 2;
        if (symbols[middle].address <= address)
            after = middle + 1;
        else
            end = middle;
    }
    if (!after)
        return false;
    const struct kernel_symbol *symbol = &symbols[after - 1];
    uint64_t size = reach_of_last;
    if (after < names->symbols.count && string_equal(symbols[after].module, symbol->module) &&
        symbols[after].address - symbol->address <= LARGEST_SYMBOL)
        size = symbols[after].address - symbol->address;
    if (address - symbol->address >= size || !strchr(types, symbol->type) ||
        is_marker(symbol->name))
        return false;
    *out = (struct kernel_name){symbol->name, symbol->module, address - symbol->address};
    return true;
}

bool kernel_names_function(struct kernel_names *names, uint64_t address, struct kernel_name *out)
{
    return find(names, address, "tTwW", 16384, out);
}

bool kernel_names_variable(struct kernel_names *names, uint64_t address, struct kernel_name *out)
{
    return find(names, address, "bBdD", 1, out);
}

uint64_t kernel_names_address(struct kernel_names *names, const char *name)
{
    load(names);
    vec_each (symbol, &names->symbols)
        if (string_equal(symbol->name, name))
            return symbol->address;
    return 0;
}

bool kernel_name_is_tracing(const char *function)
{
    static const char *const patterns[] = {
        "bpf_prog_*",     "bpf_trampoline_*", "bpf_trace_run*",
        "bpf_get_stack*", "__bpf_trace_*",    "__traceiter_*",
        "trace_conten*",  "__trace_conten*",  NULL,
    };
    return wildcard_match_any(function, patterns);
}

bool kernel_name_is_locking(const char *function)
{
    static const char *const patterns[] = {
        "mutex_*lock*",
        "ww_mutex_*",
        "rt_mutex_*",
        "raw_spin_*lock",
        "raw_spin_*lock_*",
        "raw_read_*",
        "raw_write_*",
        "*queued_*lock*",
        "rwsem_*",
        "down_read*",
        "down_write*",
        "up_read",
        "up_write",
        "percpu_down_*",
        "percpu_rwsem_*",
        "down",
        "down_common*",
        "down_killable",
        "down_interrupt*",
        "down_timeout",
        "downgrade_write",
        "up",
        "percpu_up_*",
        "queued_*release*",
        NULL,
    };
    const char *bare = function + strspn(function, "_");
    return !string_starts(bare, "raw_spin_rq_") && wildcard_match_any(bare, patterns);
}
