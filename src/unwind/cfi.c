// Steps through ELF modules by DWARF call frame information. libdw runs the CFI program for an
// address once; the row that results is kept in a form that is quick to apply.
#include <dwarf.h>

#include "base/map.h"
#include "symbols/elf_module.h"
#include "unwind/expression.h"

struct rule {
    unsigned number;
    bool is_value;  // the result is the register's value, not where it is saved
    bool is_offset; // the result is the CFA plus `offset`
    uint64_t offset;
    struct expression expression;
};

struct row {
    bool exists, is_signal_frame, is_outermost;
    unsigned return_column;
    uint64_t bias;
    uint64_t unchanged; // a bit for each register that the caller shares
    struct expression cfa;
    const struct rule *rules;
    size_t rule_count;
};

struct cfi {
    struct symbols *symbols;
    struct target *target;
    struct map rows; // by address
    struct arena arena;
};

#define BIT(number) ((uint64_t)1 << (number))
#define BITS(first, last) (BIT((last) + 1) - BIT(first))

// libdw's own list is not used, because on x86-64 it has rax in place of rbx.
static uint64_t callee_saved(enum cpu cpu)
{
    if (cpu == CPU_X86_64)
        return BIT(X64_RBX) | BIT(X64_RBP) | BITS(X64_R12, X64_R15) |
               BITS(X64_FS_BASE, X64_GS_BASE);
    if (cpu == CPU_AARCH64)
        return BITS(19, A64_FP) | BIT(A64_TPIDR);
    return BIT(X86_EBX) | BITS(X86_EBP, X86_EDI);
}

static struct expression keep(struct cfi *cfi, const Dwarf_Op *ops, size_t count)
{
    return (struct expression){arena_copy(&cfi->arena, ops, count * sizeof *ops), count};
}

static struct rule compile_rule(struct cfi *cfi, unsigned number, const Dwarf_Op *ops, size_t count)
{
    uint8_t last = ops[count - 1].atom;
    struct rule rule = {.number = number,
                        .is_value = last == DW_OP_stack_value || last == DW_OP_regx};
    size_t length = count - (last == DW_OP_stack_value);
    rule.is_offset = ops[0].atom == DW_OP_call_frame_cfa &&
                     (length == 1 || (length == 2 && ops[1].atom == DW_OP_plus_uconst));
    if (rule.is_offset)
        rule.offset = length == 2 ? ops[1].number : 0;
    else
        rule.expression = keep(cfi, ops, count);
    return rule;
}

static void compile_row(struct cfi *cfi, Dwarf_Frame *frame, struct row *row)
{
    const struct cpu_info *cpu = cpu_info(cfi->target->cpu);
    int column = dwarf_frame_info(frame, NULL, NULL, &row->is_signal_frame);
    Dwarf_Op *ops, scratch[3];
    size_t count;
    if (column < 0 || (unsigned)column > cpu->pc || dwarf_frame_cfa(frame, &ops, &count) != 0 ||
        !count)
        return;
    row->return_column = (unsigned)column;
    row->cfa = keep(cfi, ops, count);
    row->unchanged = callee_saved(cfi->target->cpu);
    struct rule rules[REGISTER_LIMIT];
    for (unsigned number = 0; number <= cpu->pc; number++) {
        if (dwarf_frame_register(frame, (int)number, scratch, &ops, &count) != 0)
            return;
        if (count) {
            rules[row->rule_count++] = compile_rule(cfi, number, ops, count);
            row->unchanged &= ~BIT(number);
        } else if (number == row->return_column) {
            row->is_outermost = ops != NULL; // libdw's way to say "undefined"
            row->unchanged |= BIT(number);
        }
    }
    row->rules = arena_copy(&cfi->arena, rules, row->rule_count * sizeof *rules);
    row->exists = true;
}

static const struct row *row_at(struct cfi *cfi, const struct module *module, uint64_t address)
{
    struct row *row = map_get(&cfi->rows, address);
    if (row)
        return row;
    row = map_slot(&cfi->rows, address)->pointer = ARENA_NEW(&cfi->arena, struct row);
    struct elf_module *elf = elf_module_of(cfi->symbols, module);
    SCOPED(free) Dwarf_Frame *frame = elf ? elf_module_cfi_frame(elf, address) : NULL;
    if (frame) {
        row->bias = elf_module_bias(elf);
        compile_row(cfi, frame, row);
    }
    return row;
}

// AArch64's frame pointer points at its own saved copy, and the row tells where that is.
static bool cfa_from_frame_record(const struct row *row, const struct registers *registers,
                                  uint64_t *cfa)
{
    for (size_t i = 0; i < row->rule_count; i++) {
        if (row->rules[i].number == A64_FP && row->rules[i].is_offset) {
            *cfa = registers->value[A64_FP] - row->rules[i].offset;
            return registers_known(registers, A64_FP);
        }
    }
    return false;
}

// False if it must have come from an overwritten register.
static bool is_plausible_cfa(const struct cpu_info *cpu, const struct walk_frame *callee,
                             uint64_t cfa)
{
    return cfa - callee->registers.value[cpu->sp] < INT32_MAX;
}

static enum step_result step(void *state, const struct module *module, uint64_t address,
                             const struct walk_frame *callee, struct walk_frame *caller)
{
    struct cfi *cfi = state;
    const struct row *row = row_at(cfi, module, address);
    if (!row->exists)
        return STEP_UNKNOWN;
    if (row->is_outermost)
        return STEP_OUTERMOST;
    struct expression_context context = {cfi->target, &callee->registers, .bias = row->bias};
    if (callee->sp_is_bound ? !cfa_from_frame_record(row, &callee->registers, &context.cfa)
                            : !expression_evaluate(row->cfa, &context, &context.cfa))
        return STEP_UNKNOWN;
    const struct cpu_info *cpu = cpu_info(cfi->target->cpu);
    struct registers *registers = &caller->registers;
    *registers = callee->registers;
    registers->known &= row->unchanged;
    registers_set(registers, cpu->sp, context.cfa);
    for (const struct rule *rule = row->rules; rule < row->rules + row->rule_count; rule++) {
        uint64_t value = context.cfa + rule->offset;
        if (!rule->is_offset && !expression_evaluate(rule->expression, &context, &value))
            continue;
        if (rule->is_value || target_read_pointer(cfi->target, value, &value))
            registers_set(registers, rule->number, value);
        else if (rule->number == row->return_column)
            return is_plausible_cfa(cpu, callee, context.cfa) ? STEP_NO_MEMORY : STEP_UNKNOWN;
    }
    if (!registers_known(registers, row->return_column))
        return STEP_UNKNOWN;
    uint64_t pc = registers->value[row->return_column];
    registers->known &= ~BIT(row->return_column); // the call overwrote a link register
    registers_set(registers, cpu->pc, pc);
    if (row->is_signal_frame) {
        caller->interrupted = true;
        caller->trust = TRUST_REGISTERS;
    }
    return STEP_CALLER;
}

static void *create(struct symbols *symbols)
{
    struct cfi *cfi = xcalloc(1, sizeof *cfi);
    cfi->symbols = symbols;
    cfi->target = symbols_target(symbols);
    return cfi;
}

static void destroy(void *state)
{
    struct cfi *cfi = state;
    map_deinit(&cfi->rows);
    arena_deinit(&cfi->arena);
    free(cfi);
}

static const struct table_stepper cfi_stepper = {MODULE_ELF, create, destroy, step};
REGISTER(table_steppers, cfi_stepper);
