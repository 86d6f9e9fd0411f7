// Steps through 32-bit x86 code by the frame data of its PDB or .sym file.
// Code without any, system calls aside, is left to the walk along EBP.
#include "symbols/pe_module.h"
#include "target/windows.h"
#include "unwind/postfix.h"
#include "unwind/saved.h"

enum {
    // A caller's stack pointer lies below the arguments that it pushed. Their size is kept in a
    // register that x86 does not have, for the step from that caller.
    PUSHED_ARGUMENTS = REGISTER_LIMIT - 1,
    SEARCH_WORDS = 64,
};

static const char ebp_program[] = "$T0 $ebp = $eip $T0 4 + ^ = $ebp $T0 ^ = $esp $T0 8 + =";
static const char plain_program[] = "$T0 .raSearch = $eip $T0 ^ = $esp $T0 4 + =";

static bool could_be_return_address(struct symbols *symbols, uint64_t value)
{
    if (symbols_code_kind(symbols, value) != CODE_IN_MODULE)
        return false;
    uint8_t code[7];
    if (symbols_read(symbols, value - sizeof code, code, sizeof code) == sizeof code) {
        for (size_t i = 0; i + 1 < sizeof code; i++)
            if (code[i] == 0xff && (code[i + 1] & 0x38) == 0x10)
                return true;
        return code[2] == 0xe8;
    }
    struct symbol symbol;
    return !symbols_covering(symbols, value, &symbol) || symbol.address != value;
}

// Frame data leaves out what a function pushes on its way, so the return address may lie higher.
static uint64_t search_return_address(struct symbols *symbols, uint64_t start)
{
    uint64_t value;
    for (uint64_t slot = start; slot < start + 4 * SEARCH_WORDS &&
                                target_read_pointer(symbols_target(symbols), slot, &value);
         slot += 4)
        if (could_be_return_address(symbols, value))
            return slot;
    return 0;
}

static enum step_result run(struct symbols *symbols, const struct frame_data *data, uint32_t offset,
                            const struct walk_frame *callee, struct walk_frame *caller)
{
    struct target *target = symbols_target(symbols);
    const struct registers *registers = &callee->registers;
    uint64_t sp = registers->value[X86_ESP];
    uint64_t pushed =
        registers_known(registers, PUSHED_ARGUMENTS) ? registers->value[PUSHED_ARGUMENTS] : 0;
    // A record without a program describes only the function's body.
    bool has_frame = data->program || offset >= data->prologue;
    uint64_t expected = has_frame ? sp + pushed + data->locals + data->saved_registers : sp;
    const char *program = data->program                      ? data->program
                          : data->has_ebp_frame && has_frame ? ebp_program
                                                             : plain_program;
    struct postfix machine = {.target = target};
    postfix_set_registers(&machine, registers);
    postfix_set(&machine, ".cbCalleeParams", pushed);
    postfix_set(&machine, ".cbSavedRegs", data->saved_registers);
    postfix_set(&machine, ".cbLocals", data->locals);
    postfix_set(&machine, ".cbParams", data->parameters);
    if (strstr(program, ".raSearch")) {
        // After the stack has been aligned, only EBP tells where it was.
        if (strchr(program, '@') && registers_known(registers, X86_EBP))
            expected = registers->value[X86_EBP] + 4;
        uint64_t slot = search_return_address(symbols, expected);
        if (!slot)
            return STEP_UNKNOWN;
        if (slot != expected)
            caller->trust = TRUST_SCAN;
        postfix_set(&machine, ".raSearch", slot);
        postfix_set(&machine, ".raSearchStart", slot);
        if (!data->program && data->saves_ebp && has_frame)
            program = "$T0 .raSearch = $eip $T0 ^ = $esp $T0 4 + = "
                      "$ebp $T0 .cbLocals - 8 - ^ =";
    }
    for (struct postfix_word word; (word = postfix_next_word(&program)).length;)
        postfix_execute(&machine, word);
    uint64_t wanted = saved_mask(target) | 1 << X86_EIP | 1 << X86_ESP, value;
    for (unsigned i = 0; i <= X86_EIP; i++)
        if (wanted >> i & 1 && postfix_get(&machine, cpu_info(CPU_X86)->register_names[i], &value))
            registers_set(&caller->registers, i, value);
    registers_set(&caller->registers, PUSHED_ARGUMENTS, data->parameters);
    if (!registers_known(&caller->registers, X86_EIP))
        return machine.lacks_data ? STEP_NO_MEMORY : STEP_UNKNOWN;
    uint64_t pc = caller->registers.value[X86_EIP];
    return !pc || symbols_code_kind(symbols, pc) != CODE_NONE ? STEP_CALLER : STEP_UNKNOWN;
}

// Frame data still describes a frame that an epilogue has begun to take down. If only pops are
// left before the return, they are carried out instead.
static bool finish_epilogue(struct symbols *symbols, const struct registers *callee,
                            struct registers *caller)
{
    struct target *target = symbols_target(symbols);
    uint8_t code[8];
    size_t size = symbols_read(symbols, callee->value[X86_EIP], code, sizeof code), pops = 0;
    while (pops < size && (code[pops] & 0xf8) == 0x58)
        pops++;
    if (pops == size || (code[pops] != 0xc3 && code[pops] != 0xc2))
        return false;
    uint64_t sp = callee->value[X86_ESP];
    *caller = *callee;
    for (size_t i = 0; i < pops; i++, sp += 4)
        saved_restore(target, caller, code[i] & 7, sp);
    caller->known &= saved_mask(target);
    saved_restore(target, caller, X86_EIP, sp);
    registers_set(caller, X86_ESP, sp + 4);
    return true;
}

// The stubs that make system calls keep no frame, so the walk along EBP would skip their callers.
// On 32-bit Windows there are two, one above the other.
static bool leave_stub(struct symbols *symbols, const struct walk_frame *callee,
                       struct walk_frame *caller)
{
    struct target *target = symbols_target(symbols);
    const struct registers *registers = &callee->registers;
    uint64_t pc = registers->value[X86_EIP], sp = registers->value[X86_ESP], back;
    bool is_old = callee->interrupted && windows_is_in_old_wow64_call(target, registers);
    if (is_old) {
        pc += 3; // add esp, 4
        sp += 4;
    }
    uint8_t code[3];
    bool has_code = symbols_read(symbols, pc, code, sizeof code) == sizeof code;
    bool is_exact = callee->interrupted || (registers_known(registers, PUSHED_ARGUMENTS) &&
                                            !registers->value[PUSHED_ARGUMENTS]);
    bool returns = has_code ? is_exact && (code[0] == 0xc2 || code[0] == 0xc3)
                            : callee->interrupted && windows_is_in_system_call(target, registers);
    if (!returns || !target_read_pointer(target, sp, &back) ||
        !could_be_return_address(symbols, back))
        return false;
    caller->registers = *registers;
    caller->registers.known &= saved_mask(target);
    registers_set(&caller->registers, X86_EIP, back);
    registers_set(&caller->registers, X86_ESP, sp + 4);
    if (has_code)
        registers_set(&caller->registers, PUSHED_ARGUMENTS,
                      code[0] == 0xc2 ? (uint64_t)code[2] << 8 | code[1] : 0);
    else if (!is_old)
        caller->trust = TRUST_SCAN;
    return true;
}

static enum step_result step(void *state, const struct module *module, uint64_t address,
                             const struct walk_frame *callee, struct walk_frame *caller)
{
    uint32_t offset;
    const struct frame_data *data = pe_module_frame_data(state, module, address, &offset);
    if (!data)
        return leave_stub(state, callee, caller) ? STEP_CALLER : STEP_UNKNOWN;
    if (callee->interrupted &&
        (windows_is_in_old_wow64_call(symbols_target(state), &callee->registers)
             ? leave_stub(state, callee, caller)
             : finish_epilogue(state, &callee->registers, &caller->registers))) {
        registers_set(&caller->registers, PUSHED_ARGUMENTS, data->parameters);
        return STEP_CALLER;
    }
    return run(state, data, offset, callee, caller);
}

static void *create(struct symbols *symbols)
{
    return symbols_target(symbols)->cpu == CPU_X86 ? symbols : NULL;
}

static const struct table_stepper x86_stepper = {MODULE_PE, create, NULL, step};
REGISTER(table_steppers, x86_stepper);
