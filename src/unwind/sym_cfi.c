// Steps by the STACK CFI records of a Breakpad .sym file.
#include "symbols/pe_module.h"
#include "symbols/sym_module.h"
#include "unwind/postfix.h"
#include "unwind/saved.h"

// After those of the registers.
enum {
    RULE_IGNORED = REGISTER_LIMIT,
    RULE_CFA,
    RULE_RETURN,
    RULE_COUNT,
};

static bool is_label(struct postfix_word word)
{
    return word.length && word.text[word.length - 1] == ':';
}

// Points each rule at its latest expression, which runs up to the next label.
static void index_rules(enum cpu cpu, const char *text, const char *rules[RULE_COUNT])
{
    for (struct postfix_word word; (word = postfix_next_word(&text)).length;) {
        if (!is_label(word))
            continue;
        word.length--;
        if (strncmp(word.text, ".cfa:", 5) == 0)
            rules[RULE_CFA] = text;
        else if (strncmp(word.text, ".ra:", 4) == 0)
            rules[RULE_RETURN] = text;
        else
            rules[postfix_register(cpu, word)] = text;
    }
}

static bool evaluate(struct postfix *machine, const char *rule, uint64_t *out)
{
    machine->depth = 0;
    machine->lacks_data = false;
    for (struct postfix_word word;
         rule && (word = postfix_next_word(&rule)).length && !is_label(word);)
        postfix_execute(machine, word);
    return postfix_pop(machine, out);
}

static enum step_result apply(struct target *target, const char *text,
                              const struct walk_frame *callee, struct walk_frame *caller)
{
    const struct cpu_info *cpu = cpu_info(target->cpu);
    const char *rules[RULE_COUNT] = {0};
    index_rules(target->cpu, text, rules);
    struct postfix machine = {.target = target};
    struct registers known = callee->registers;
    if (callee->sp_is_bound)
        known.known &= ~((uint64_t)1 << cpu->sp);
    postfix_set_registers(&machine, &known);
    uint64_t cfa, pc, value;
    if (!evaluate(&machine, rules[RULE_CFA], &cfa))
        return STEP_UNKNOWN;
    postfix_set(&machine, ".cfa", cfa);
    // Breakpad writes no rule where DWARF says that there is no return address.
    if (!rules[RULE_RETURN] || strncmp(rules[RULE_RETURN], " .undef", 7) == 0)
        return STEP_OUTERMOST;
    if (!evaluate(&machine, rules[RULE_RETURN], &pc))
        return machine.lacks_data ? STEP_NO_MEMORY : STEP_UNKNOWN;
    caller->registers = callee->registers;
    caller->registers.known &= saved_mask(target);
    registers_set(&caller->registers, cpu->sp, cfa);
    for (unsigned i = 0; i < cpu->register_count; i++) {
        if (rules[i] && evaluate(&machine, rules[i], &value))
            registers_set(&caller->registers, i, value);
        else if (rules[i])
            caller->registers.known &= ~((uint64_t)1 << i);
    }
    registers_set(&caller->registers, cpu->pc, pc);
    return STEP_CALLER;
}

static enum step_result step(void *state, const struct module *module, uint64_t address,
                             const struct walk_frame *callee, struct walk_frame *caller)
{
    struct target *target = symbols_target(state);
    const struct sym_file *sym = NULL;
    if (module->format == MODULE_ELF)
        sym = sym_module_file(sym_module_standing_in(state, module));
    else if (target->cpu == CPU_X86 || !pe_module_image(state, module)) // which knows epilogues
        sym = pe_module_sym(state, module);
    DEFER(buffer_deinit) struct buffer rules = {0};
    if (!sym || !sym_find_cfi(sym, (uint32_t)(address - module->start), &rules))
        return STEP_UNKNOWN;
    return apply(target, buffer_text(&rules), callee, caller);
}

static void *create(struct symbols *symbols)
{
    return symbols;
}

static const struct table_stepper elf_stepper = {MODULE_ELF, create, NULL, step};
static const struct table_stepper pe_stepper = {MODULE_PE, create, NULL, step};
REGISTER(table_steppers, elf_stepper);
REGISTER(table_steppers, pe_stepper);
