// Steps through Go code by the runtime's own table of frame sizes. A stripped Go program has no
// other unwind tables.
#include "symbols/elf_module.h"
#include "unwind/step.h"

static enum step_result step(void *state, const struct module *module, uint64_t address,
                             const struct walk_frame *callee, struct walk_frame *caller)
{
    struct target *target = symbols_target(state);
    const struct elf_module *elf = elf_module_of(state, module);
    uint64_t size;
    if (!elf || callee->sp_is_bound || !elf_module_go_frame_size(elf, address, &size))
        return STEP_UNKNOWN;
    const struct cpu_info *cpu = cpu_info(target->cpu);
    uint64_t sp = callee->registers.value[cpu->sp], pc = callee->registers.value[A64_LR];
    // On AArch64 the link register is saved at the bottom of the frame, if there is one.
    bool is_arm = target->cpu == CPU_AARCH64;
    if (is_arm && !size) {
        if (!registers_known(&callee->registers, A64_LR))
            return STEP_UNKNOWN;
    } else if (!target_read_pointer(target, is_arm ? sp : sp + size, &pc)) {
        return STEP_NO_MEMORY;
    }
    registers_set(&caller->registers, cpu->pc, pc);
    registers_set(&caller->registers, cpu->sp, sp + size + (is_arm ? 0 : cpu->pointer_size));
    return STEP_CALLER;
}

static void *create(struct symbols *symbols)
{
    return symbols;
}

static const struct table_stepper go_stepper = {MODULE_ELF, create, NULL, step};
REGISTER(table_steppers, go_stepper);
