#include "unwind/postfix.h"

#include <ctype.h>
#include <string.h>

static struct postfix_word word_of(const char *text)
{
    return (struct postfix_word){text, strlen(text)};
}

static bool same_word(struct postfix_word a, struct postfix_word b)
{
    return a.length == b.length && memcmp(a.text, b.text, a.length) == 0;
}

struct postfix_word postfix_next_word(const char **text)
{
    const char *start = *text + strspn(*text, " \t$");
    size_t length = *start == '=' ? 1 : strcspn(start, " \t"); // some compilers write "=$T1"
    *text = start + length;
    return (struct postfix_word){start, length};
}

unsigned postfix_register(enum cpu cpu, struct postfix_word name)
{
    const struct cpu_info *info = cpu_info(cpu);
    if (cpu == CPU_AARCH64 && same_word(name, word_of("x29")))
        return A64_FP;
    if (cpu == CPU_AARCH64 && same_word(name, word_of("x30")))
        return A64_LR;
    for (unsigned i = 0; i < info->register_count; i++)
        if (same_word(name, word_of(info->register_names[i])))
            return i;
    return REGISTER_LIMIT;
}

static size_t index_of(const struct postfix *machine, struct postfix_word name)
{
    size_t i = 0;
    while (i < machine->variable_count && !same_word(machine->variables[i].name, name))
        i++;
    return i;
}

static void assign(struct postfix *machine, struct postfix_value value)
{
    size_t i = index_of(machine, value.name);
    if (!value.name.length || i == COUNT_OF(machine->variables)) {
        machine->failed = true;
        return;
    }
    machine->variables[i] = value;
    machine->variable_count = MAX(machine->variable_count, i + 1);
}

static struct postfix_value look_up(const struct postfix *machine, struct postfix_word name)
{
    size_t i = index_of(machine, name);
    return i < machine->variable_count ? machine->variables[i]
                                       : (struct postfix_value){.name = name};
}

void postfix_set(struct postfix *machine, const char *name, uint64_t value)
{
    assign(machine, (struct postfix_value){word_of(name), value, true});
}

bool postfix_get(const struct postfix *machine, const char *name, uint64_t *out)
{
    struct postfix_value value = look_up(machine, word_of(name));
    *out = value.number;
    return value.known && !machine->failed;
}

void postfix_set_registers(struct postfix *machine, const struct registers *registers)
{
    const struct cpu_info *cpu = cpu_info(machine->target->cpu);
    for (unsigned i = 0; i < cpu->register_count; i++) {
        if (!registers_known(registers, i))
            continue;
        postfix_set(machine, cpu->register_names[i], registers->value[i]);
        if (machine->target->cpu == CPU_AARCH64 && (i == A64_FP || i == A64_LR))
            postfix_set(machine, i == A64_FP ? "x29" : "x30", registers->value[i]);
    }
}

static void push(struct postfix *machine, struct postfix_value value)
{
    if (machine->target->cpu == CPU_X86)
        value.number = (uint32_t)value.number;
    if (machine->depth < COUNT_OF(machine->stack))
        machine->stack[machine->depth++] = value;
    else
        machine->failed = true;
}

static struct postfix_value pop(struct postfix *machine)
{
    machine->failed |= !machine->depth;
    return machine->depth ? machine->stack[--machine->depth] : (struct postfix_value){0};
}

bool postfix_pop(struct postfix *machine, uint64_t *out)
{
    struct postfix_value value = pop(machine);
    *out = value.number;
    return value.known && !machine->failed;
}

static uint64_t calculate(char operation, uint64_t a, uint64_t b)
{
    switch (operation) {
    case '+':
        return a + b;
    case '-':
        return a - b;
    case '*':
        return a * b;
    case '/':
        return b ? a / b : 0;
    case '%':
        return b ? a % b : 0;
    default:
        return ALIGN_DOWN(a, b);
    }
}

void postfix_execute(struct postfix *machine, struct postfix_word word)
{
    char first = word.text[0];
    if (word.length == 1 && first == '^') {
        struct postfix_value address = pop(machine), value = {0};
        value.known =
            address.known && target_read_pointer(machine->target, address.number, &value.number);
        machine->lacks_data |= address.known && !value.known;
        push(machine, value);
    } else if (word.length == 1 && strchr("=+-*/%@", first)) {
        struct postfix_value b = pop(machine), a = pop(machine);
        if (first == '=')
            assign(machine, (struct postfix_value){a.name, b.number, b.known});
        else
            push(machine, (struct postfix_value){.number = calculate(first, a.number, b.number),
                                                 .known = a.known && b.known});
    } else if (isdigit((unsigned char)first) || first == '-') {
        push(machine,
             (struct postfix_value){.number = strtoull(word.text, NULL, 10), .known = true});
    } else {
        push(machine, look_up(machine, word));
    }
}
