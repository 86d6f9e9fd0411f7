#include "kernel/a64_unwind.h"

#include "base/strings.h"

enum {
    RECORD_OF_REGISTERS = 2, // FRAME_META_TYPE_PT_REGS
    REGISTER_SIZE = 8,
};

static uint64_t saved_register(struct kernel *kernel, uint64_t saved, unsigned number)
{
    return kernel_number(kernel,
                         saved + types_field(kernel->types, "pt_regs", "regs").offset +
                             number * REGISTER_SIZE,
                         REGISTER_SIZE);
}

bool a64_read_record(struct kernel *kernel, uint64_t address, struct a64_record *out)
{
    uint64_t words[2];
    if (address % 8 || !kernel_read(kernel, address, words, sizeof words))
        return false;
    *out = (struct a64_record){.fp = le64toh(words[0]),
                               .pc = a64_code_address(kernel, le64toh(words[1]))};
    struct field place = types_field(kernel->types, "pt_regs", "stackframe");
    uint64_t saved = address - place.offset, pc = kernel_get(kernel, saved, "pt_regs", "pc");
    // Until 6.13 such a record repeats x29 and the pc; since then it is empty and has a type.
    bool is_empty = !out->fp && !out->pc;
    out->is_exception =
        place.known &&
        (is_empty ? kernel_get(kernel, saved, "pt_regs", "stackframe.type") == RECORD_OF_REGISTERS
                  : pc == out->pc && saved_register(kernel, saved, A64_FP) == out->fp);
    out->is_final = is_empty && !out->is_exception;
    if (out->is_exception) {
        out->fp = saved_register(kernel, saved, A64_FP);
        out->pc = pc;
        out->link = saved_register(kernel, saved, A64_LR);
        out->sp = kernel_get(kernel, saved, "pt_regs", "sp");
    }
    return true;
}

// An exception has been taken, and its record is not written yet or no longer in use.
static bool is_entry_code(const char *name)
{
    return string_ends(name, "vectors") || wildcard_match("el??_??_*", name, false) ||
           string_starts(name, "ret_to_");
}

uint64_t a64_unrecorded_caller(struct a64_code *code, uint64_t pc, uint64_t link, uint64_t fp)
{
    struct a64_record record;
    struct function function;
    link = a64_code_address(code->kernel, link);
    struct a64_step call = a64_call_before(code, link);
    if (a64_read_record(code->kernel, fp, &record) && record.pc == link)
        return 0;
    if (!names_function_at(code->kernel, pc, &function)) // a call through a bad pointer
        return call.op == A64_CALL_INDIRECT ? link : 0;
    bool is_own_call = link > function.start && link <= function.end;
    // The interrupted pc is in no general register, so x30 is all that tells of its function.
    if (string_ends(function.name, "vectors"))
        return call.op != A64_OTHER ? link : 0;
    return !is_own_call && a64_call_leads_to(code, call, pc) ? link : 0;
}

struct registers a64_saved_context(struct kernel *kernel, uint64_t task)
{
    struct registers registers = {0};
    uint64_t context =
        task + types_field(kernel->types, "task_struct", "thread.cpu_context").offset;
    for (unsigned number = 19; number <= A64_PC; number++) {
        const char *name = cpu_info(CPU_AARCH64)->register_names[number];
        if (types_field(kernel->types, "cpu_context", name).known)
            registers_set(&registers, number, kernel_get(kernel, context, "cpu_context", name));
    }
    registers.value[A64_PC] = a64_code_address(kernel, registers.value[A64_PC]);
    return registers;
}

void a64_add_frames(struct a64_code *code, const struct a64_record *at, frame_vec *frames)
{
    frames_add(code->kernel, frames, at->pc, !at->is_exception,
               at->is_exception ? TRUST_REGISTERS : TRUST_FRAME_POINTER);
    uint64_t caller = at->is_exception ? a64_unrecorded_caller(code, at->pc, at->link, at->fp) : 0;
    if (caller)
        frames_add(code->kernel, frames, caller, true, TRUST_REGISTERS);
}

enum stack_end a64_unwind(struct a64_code *code, const struct registers *registers,
                          frame_vec *frames)
{
    struct kernel *kernel = code->kernel;
    struct a64_record record = {registers->value[A64_FP], registers->value[A64_PC],
                                .is_exception = true, .link = registers->value[A64_LR]};
    if (registers_known(registers, A64_LR))
        a64_add_frames(code, &record, frames);
    else if (record.pc) // a task that has never run begins at a function's start
        frames_add(kernel, frames, record.pc, a64_call_before(code, record.pc).op != A64_OTHER,
                   TRUST_REGISTERS);
    if (!is_kernel_pointer(record.fp) && is_entry_code(names_function_name(kernel, record.pc)))
        return STACK_END_COMPLETE; // x29 is still the program's
    DEFER(map_deinit) struct map seen = {0};
    while (record.fp) {
        if (!is_kernel_pointer(record.fp) || map_slot(&seen, record.fp)->number++)
            return STACK_END_LOST;
        if (seen.count > KERNEL_FRAME_LIMIT)
            return STACK_END_TOO_DEEP;
        if (!a64_read_record(kernel, record.fp, &record))
            return STACK_END_NO_MEMORY;
        if (record.is_exception || is_kernel_pointer(record.pc))
            a64_add_frames(code, &record, frames);
        else if (!record.is_final)
            return STACK_END_LOST;
    }
    return frames->count ? STACK_END_COMPLETE : STACK_END_NO_CONTEXT;
}
