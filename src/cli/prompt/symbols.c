// x, ln and ?.
#include <inttypes.h>

#include "cli/prompt/layout.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"

typedef VEC(struct symbol) symbol_vec;

static struct error *need_symbols(const struct session *session)
{
    const struct target *target = session->evidence->target;
    if (target->modules.count)
        return NULL;
    return error_remedy(error_new("this %s holds no symbols", target->kind),
                        "`~*k` shows the functions that it names");
}

static bool collect(const struct symbol *symbol, void *context)
{
    vec_push((symbol_vec *)context, *symbol);
    return !session_interrupted();
}

static int compare_addresses(const void *a, const void *b)
{
    const struct symbol *x = a, *y = b;
    return x->address != y->address ? COMPARE(x->address, y->address) : strcmp(x->name, y->name);
}

static int compare_names(const void *a, const void *b)
{
    int order = strcmp(((const struct symbol *)a)->name, ((const struct symbol *)b)->name);
    return order ? order : compare_addresses(a, b);
}

static struct error *run_examine(struct session *session, const struct prompt_call *call)
{
    TRY(need_symbols(session));
    const char *pattern = call->arguments;
    bool by_name = take_word(&pattern, "/n");
    take_word(&pattern, "/a");
    if (!*pattern || *pattern == '/')
        return error_remedy(session_error_at(session, pattern, "expected a pattern"),
                            "for example `x libc!pthread_*`; `db` and `dq` show memory");
    DEFER(vec_deinit) symbol_vec found = {0};
    symbols_search(session->evidence->symbols, pattern, collect, &found);
    TRY(session_check_interrupt(session));
    if (!found.count)
        return error_remedy(error_new("no symbol matches '%s'", pattern),
                            "* and ? are wildcards; `lm` shows which modules have symbols");
    vec_sort(&found, by_name ? compare_names : compare_addresses);
    vec_each (symbol, &found) {
        TRY(session_check_interrupt(session));
        if (symbol == found.items || compare_addresses(symbol - 1, symbol) != 0)
            text_print(session->out, "%s %s%s%s\n", layout_address(session, symbol->address).string,
                       symbol->module ? symbol->module->name : "", symbol->module ? "!" : "",
                       symbol->name);
    }
    return NULL;
}

static const struct prompt_command examine_command = {
    .names = "x",
    .group = PROMPT_SYMBOLS,
    .usage = "x [/n] [MODULE!]NAME",
    .summary = "list symbols; * and ? are wildcards, /n sorts by name",
    .run = run_examine,
};
REGISTER(prompt_commands, examine_command);

static struct error *run_name_address(struct session *session, const struct prompt_call *call)
{
    TRY(need_symbols(session));
    uint64_t address;
    TRY(masm_evaluate(session, *call->arguments ? call->arguments : ".", &address));
    struct text *out = session->out;
    struct symbol symbol;
    if (!symbols_covering(session->evidence->symbols, address, &symbol)) {
        const struct region *region = target_region_at(session->evidence->target, address);
        text_print(out, "no symbol covers %s", layout_address(session, address).string);
        if (!layout_symbol(session, ", which is ", address) && region)
            text_print(out, ", which is in %s", region->path ? region->path : "anonymous memory");
        text_print(out, "\n");
        return NULL;
    }
    text_print(out, "(%s)", layout_address(session, symbol.address).string);
    layout_symbol(session, "   ", address);
    if (symbol.is_function) {
        const struct frame *frames;
        size_t count = symbols_frames_at(session->evidence->symbols, address, false, &frames);
        const struct frame *own = &frames[count - 1]; // the others were inlined into it
        if (own->file && own->line)
            text_styled(out, TEXT_FAINT, " [%s @ %" PRIu32 "]", own->file, own->line);
    }
    text_print(out, "\n");
    return NULL;
}

static const struct prompt_command name_address_command = {
    .names = "ln",
    .group = PROMPT_SYMBOLS,
    .usage = "ln [ADDRESS]",
    .summary = "name the symbol that covers an address",
    .run = run_name_address,
};
REGISTER(prompt_commands, name_address_command);

static struct error *run_evaluate(struct session *session, const struct prompt_call *call)
{
    if (!*call->arguments)
        return session_execute(session, "help", session->out);
    uint64_t value;
    TRY(masm_evaluate(session, call->arguments, &value));
    text_print(session->out, "Evaluate expression: %" PRId64 " = %s\n", (int64_t)value,
               layout_address(session, value).string);
    return NULL;
}

static const struct prompt_command evaluate_command = {
    .names = "?",
    .group = PROMPT_SYMBOLS,
    .usage = "? EXPRESSION",
    .summary = "evaluate an expression; `help ?` gives the syntax",
    .details =
        "  numbers    hexadecimal: 1f, 0x1f, 7ffe`0000001f; 0n31 is decimal, 0t37 octal, 0y11 "
        "binary\n"
        "  symbols    name, module!name, module (its start), @!\"any text\"\n"
        "  registers  @rsp, @eax, @$ip, @$csp, @$ra, @$retreg, @$tid, @$tpid, @$ptrsize\n"
        "  memory     poi(A) reads a pointer; by, wo, dwo and qwo read 1, 2, 4 and 8 bytes\n"
        "  operators  - ~ not, * / %, + -, << >> >>>, == != < <= > >=, &, ^, | (tightest first)\n"
        "A word such as `add` is a number; write module!add for the symbol.\n",
    .run = run_evaluate,
};
REGISTER(prompt_commands, evaluate_command);
