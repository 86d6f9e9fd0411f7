#include "cli/prompt/operand.h"

#include "base/strings.h"
#include "cli/prompt/names.h"
#include "cli/prompt/words.h"

// Names may hold what compilers put in them: ns::Type::~Type, helper.part.0, $x.
static size_t name_length(const char *text)
{
    size_t length = 0;
    for (;;) {
        if (string_starts(text + length, "::"))
            length += 2 + (text[length + 2] == '~');
        else if (is_word_letter(text[length]) || (text[length] && strchr("$.`", text[length])))
            length++;
        else
            return length;
    }
}

enum number_form {
    NOT_A_NUMBER,
    NUMBER_FITS,
    NUMBER_TOO_LARGE,
};

static enum number_form read_number(const char *text, size_t length, uint64_t *value)
{
    static const char digits[] = "0123456789abcdef", prefixes[] = "xnty";
    static const unsigned radixes[] = {16, 10, 8, 2};
    unsigned radix = 16;
    const char *end = text + length;
    const char *prefix =
        length > 2 && *text == '0' ? strchr(prefixes, tolower((unsigned char)text[1])) : NULL;
    if (prefix) {
        radix = radixes[prefix - prefixes];
        text += 2;
    } else if (length > 1 && isdigit((unsigned char)*text) && (end[-1] | 0x20) == 'h') {
        end--;
    }
    enum number_form form = text < end && *text != '`' ? NUMBER_FITS : NOT_A_NUMBER;
    for (*value = 0; text < end && form != NOT_A_NUMBER; text++) {
        const char *digit = memchr(digits, tolower((unsigned char)*text), radix);
        if (!digit && *text != '`')
            form = NOT_A_NUMBER;
        else if (digit && (__builtin_mul_overflow(*value, radix, value) ||
                           __builtin_add_overflow(*value, digit - digits, value)))
            form = NUMBER_TOO_LARGE;
    }
    return form;
}

bool operand_is_number(const char *text)
{
    uint64_t value;
    return read_number(text, name_length(text), &value) != NOT_A_NUMBER;
}

static struct error *read_register(struct session *session, const char *position,
                                   struct register_name name, uint64_t *value)
{
    const struct registers *registers;
    TRY(session_need_registers(session, &registers));
    if (!registers_known(registers, name.number))
        return error_new("the value of %.*s is not known for thread %zu",
                         (int)name_length(position), position, session->thread);
    *value = names_register_value(registers, name);
    return NULL;
}

static struct error *return_address(struct session *session, const struct thread *thread,
                                    uint64_t *value)
{
    struct stack stack = unwind_thread(session->evidence->unwinder, thread);
    for (size_t i = 1; i < stack.count; i++) {
        if (!stack.frames[i - 1].inlined && stack.frames[i].has_address) {
            *value = stack.frames[i].address;
            return NULL;
        }
        if (!stack.frames[i - 1].inlined)
            break;
    }
    return error_new("the return address of thread %zu is not known", session->thread);
}

static struct error *read_pseudo_register(struct session *session, const char *text, size_t length,
                                          uint64_t *value)
{
    const struct target *target = session->evidence->target;
    const struct cpu_info *cpu = cpu_info(target->cpu);
    const struct thread *thread;
    TRY(session_need_thread(session, &thread));
    if (word_is(text, length, "$ip") || word_is(text, length, "."))
        return read_register(session, text, (struct register_name){cpu->pc, 0, 64}, value);
    if (word_is(text, length, "$csp"))
        return read_register(session, text, (struct register_name){cpu->sp, 0, 64}, value);
    if (word_is(text, length, "$retreg")) // rax, eax and x0 are all number 0
        return read_register(session, text, (struct register_name){0, 0, 64}, value);
    if (word_is(text, length, "$ra"))
        return return_address(session, thread, value);
    if (word_is(text, length, "$tid"))
        *value = (uint64_t)thread->id;
    else if (word_is(text, length, "$tpid"))
        *value = (uint64_t)target->pid;
    else if (word_is(text, length, "$ptrsize"))
        *value = cpu->pointer_size;
    else
        return error_remedy(session_error_at(session, text, "no such pseudo-register"),
                            "there are $ip, $csp, $ra, $retreg, $tid, $tpid and $ptrsize");
    return *value ? NULL : error_new("this %s does not say %.*s", target->kind, (int)length, text);
}

static struct error *read_symbol(struct session *session, const struct module *module,
                                 const char *text, size_t length, uint64_t *value)
{
    SCOPED(free) char *name = xasprintf("%.*s", (int)length, text);
    TRY(names_find_symbol(session, module, name, value));
    if (*value)
        return NULL;
    const struct target *target = session->evidence->target;
    if (!target->modules.count)
        return session_error_at(session, text, "this %s holds no symbols", target->kind);
    return error_remedy(session_error_at(session, text, "no symbol '%s' in %s", name,
                                         module ? module->name : "any module"),
                        "search with `x *%s*`; `lm` shows which modules have symbols", name);
}

// @!"module!name", for a name that holds spaces or signs.
static struct error *take_quoted(struct session *session, const char **cursor, uint64_t *value)
{
    const char *name = *cursor + strlen("@!\""), *end = strchr(name, '"');
    if (!end)
        return session_error_at(session, strchr(name, '\0'), "expected a closing quote");
    size_t length = strcspn(name, "!\"");
    const struct module *module =
        name[length] == '!' ? names_find_module(session->evidence->target, name, length) : NULL;
    name += module ? length + 1 : 0;
    *cursor = end + 1;
    return read_symbol(session, module, name, (size_t)(end - name), value);
}

// File names hold signs, as in libstdc++.so.6, so the longest text that names a module is taken.
static const struct module *take_module(const struct target *target, const char **cursor)
{
    const char *text = *cursor;
    size_t longest = 0;
    while (longest < 255 && !strchr(" \t!()", text[longest]))
        longest++;
    for (size_t length = longest; length; length--) {
        const struct module *module =
            name_length(text + length) ? NULL : names_find_module(target, text, length);
        if (module) {
            *cursor += length;
            return module;
        }
    }
    return NULL;
}

static struct error *take_register(struct session *session, const char **cursor, uint64_t *value)
{
    const char *text = *cursor + (**cursor == '@');
    size_t length = name_length(text);
    *cursor = text + length;
    if (*text == '$' || *text == '.')
        return read_pseudo_register(session, text, length, value);
    const struct registers *registers;
    TRY(session_need_registers(session, &registers));
    struct register_name name;
    if (!names_find_register(session->evidence->target->cpu, text, length, &name))
        return error_remedy(session_error_at(session, text, "no such register"), "`r` lists them");
    return read_register(session, text, name, value);
}

struct error *operand_take(struct session *session, const char **cursor, uint64_t *value)
{
    const struct target *target = session->evidence->target;
    const char *text = *cursor, *after_module = text;
    if (string_starts(text, "@!\""))
        return take_quoted(session, cursor, value);

    const struct module *module = take_module(target, &after_module);
    if (module && *after_module == '!') {
        const char *name = after_module + 1;
        *cursor = name + name_length(name);
        return *cursor == name ? session_error_at(session, name, "expected a symbol")
                               : read_symbol(session, module, name, name_length(name), value);
    }
    size_t length = name_length(text);
    if (length && text[length] == '!' && text[length + 1] != '=')
        return error_remedy(session_error_at(session, text, "no such module"), "`lm` lists them");

    enum number_form form = read_number(text, length, value);
    struct register_name name;
    if (form == NOT_A_NUMBER && (*text == '@' || *text == '$' || word_is(text, length, ".") ||
                                 names_find_register(target->cpu, text, length, &name)))
        return take_register(session, cursor, value);
    if (module && (form == NOT_A_NUMBER || after_module > text + length)) {
        *cursor = after_module;
        *value = module->start;
        return NULL;
    }
    *cursor += length;
    if (form != NOT_A_NUMBER)
        return form == NUMBER_FITS ? NULL
                                   : session_error_at(session, text, "the number exceeds 64 bits");
    if (!length)
        return session_error_at(session, text, "expected a number, register or symbol");
    if (isdigit((unsigned char)*text))
        return session_error_at(session, text, "not a number");
    return read_symbol(session, NULL, text, length, value);
}
