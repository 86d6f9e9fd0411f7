#include "unwind/walker.h"

#include <elf.h>

#include "base/strings.h"
#include "unwind/calls.h"
#include "unwind/guess.h"
#include "unwind/windows_start.h"

enum {
    START_CODE_SIZE = 48,
};

void walker_init(struct walker *walker, struct target *target, struct symbols *symbols)
{
    *walker = (struct walker){.target = target, .symbols = symbols, .cpu = cpu_info(target->cpu)};
    registry_each (stepper, table_steppers) {
        void *state = stepper->create(symbols);
        if (state)
            vec_push(&walker->steppers, {stepper, state});
    }
}

void walker_deinit(struct walker *walker)
{
    vec_each (opened, &walker->steppers)
        if (opened->stepper->destroy)
            opened->stepper->destroy(opened->state);
    vec_deinit(&walker->steppers);
    map_deinit(&walker->sites);
    string_map_deinit(&walker->verdicts);
    arena_deinit(&walker->arena);
}

uint64_t walker_code_address(const struct walker *walker, uint64_t address)
{
    uint64_t mask = walker->target->code_address_mask;
    if (!mask && walker->target->cpu == CPU_AARCH64)
        mask = 0xffff000000000000; // not all evidence records it; addresses have 48 bits or fewer
    // Bit 55 tells a kernel address, whose upper bits are ones.
    bool is_kernel = address >> 55 & 1 && walker->target->os == OS_LINUX_KERNEL;
    return is_kernel ? address | mask : address & ~mask;
}

// Reads the registers that Linux saved for a handler. Not every trampoline has unwind tables.
static enum step_result step_signal_frame(struct walker *walker, const struct walk_frame *callee,
                                          struct walk_frame *caller)
{
    enum {
        X64_SAVED_AT = 40,            // uc_mcontext in ucontext_t
        A64_SAVED_AT = 128 + 176 + 8, // siginfo_t, then uc_mcontext in ucontext_t, then its regs
    };
    static const uint8_t x64_order[] = {X64_R8,  X64_R9,  X64_R10, X64_R11, X64_R12, X64_R13,
                                        X64_R14, X64_R15, X64_RDI, X64_RSI, X64_RBP, X64_RBX,
                                        X64_RDX, X64_RAX, X64_RCX, X64_RSP, X64_RIP, X64_RFLAGS};
    bool is_x64 = walker->target->cpu == CPU_X86_64;
    uint64_t saved[A64_PSTATE + 1];
    unsigned count = is_x64 ? COUNT_OF(x64_order) : COUNT_OF(saved);
    uint64_t address = walker_sp(walker, callee) + (is_x64 ? X64_SAVED_AT : A64_SAVED_AT);
    if (!target_read(walker->target, address, saved, count * sizeof *saved))
        return STEP_NO_MEMORY;
    for (unsigned i = 0; i < count; i++)
        registers_set(&caller->registers, is_x64 ? x64_order[i] : i, saved[i]);
    caller->trust = TRUST_REGISTERS;
    caller->interrupted = true;
    return STEP_CALLER;
}

// A stack only grows down, except across a signal, whose handler may have a stack of its own.
static bool makes_progress(struct walker *walker, const struct walk_frame *callee,
                           const struct walk_frame *caller)
{
    if (!registers_known(&caller->registers, walker->cpu->pc) ||
        !registers_known(&caller->registers, walker->cpu->sp))
        return false;
    uint64_t from = walker_sp(walker, callee), to = walker_sp(walker, caller);
    if (to == from) // a leaf, or a function that holds its return address in a register
        return callee->interrupted && walker_pc(walker, caller) != walker_pc(walker, callee);
    if (to > from || caller->interrupted)
        return true;
    // Code that switches stacks may describe the switch in its tables.
    return target_region_at(walker->target, from) != target_region_at(walker->target, to) &&
           calls_site(walker, walker_pc(walker, caller))->call != CALL_NONE;
}

enum step_result walker_step_by_tables(struct walker *walker, const struct walk_frame *callee,
                                       struct walk_frame *caller)
{
    *caller = (struct walk_frame){.trust = TRUST_CFI};
    if (calls_site(walker, walker_pc(walker, callee))->is_signal_return && !callee->sp_is_bound)
        return step_signal_frame(walker, callee, caller);
    uint64_t address = walker_address(walker, callee);
    const struct module *module = target_module_at(walker->target, address);
    vec_each (opened, &walker->steppers) {
        if (!module || opened->stepper->format != module->format)
            continue;
        *caller = (struct walk_frame){.trust = TRUST_CFI};
        enum step_result result =
            opened->stepper->step(opened->state, module, address, callee, caller);
        if (result == STEP_CALLER) {
            uint64_t *pc = &caller->registers.value[walker->cpu->pc];
            *pc = walker_code_address(walker, *pc);
            if (!makes_progress(walker, callee, caller))
                continue;
        }
        if (result != STEP_UNKNOWN)
            return result;
    }
    return STEP_UNKNOWN;
}

// Apple's libraries all keep frame pointers, so where the chain ends in one, the stack does.
static bool is_first_apple_frame(struct walker *walker, const struct walk_frame *frame)
{
    static const char *const starters[] = {"dyld", "dyld_sim", "libdyld.dylib",
                                           "libsystem_pthread.dylib", "libdispatch.dylib"};
    struct target *target = walker->target;
    const struct module *module = target_module_at(target, walker_pc(walker, frame));
    bool starts = false;
    for (size_t i = 0; target->os == OS_MACOS && module && i < COUNT_OF(starters); i++)
        starts |= string_equal(module->name, starters[i]);
    if (!starts || frame->interrupted)
        return false;
    if (!registers_known(&frame->registers, walker->cpu->fp))
        return frame->trust == TRUST_FRAME_POINTER;
    uint64_t record[2];
    return target_read(target, frame->registers.value[walker->cpu->fp], record, sizeof record) &&
           !record[0] && !target_module_at(target, walker_code_address(walker, le64toh(record[1])));
}

// Functions at the bottom of a stack whose tables, if any, do not say so.
static bool is_entry_point(struct walker *walker, const struct walk_frame *frame)
{
    static const char *const names[] = {
        "_start",
        "_dl_start_user",
        "__start_context",
        "__startcontext",
        "runtime.goexit",
        "runtime.mstart",
        "runtime.rt0_go",
        "runtime.mcall",
        "runtime.morestack",
        "runtime.systemstack",
        "runtime.asmcgocall",
        "runtime.clone",
        "RtlUserThreadStart",
        "_RtlUserThreadStart",
        "BaseThreadStart",
        "BaseProcessStart",
        "ret_from_fork",
    };
    // _start without its name: the return address of the first call that the program makes.
    uint64_t entry = target_auxv(walker->target, AT_ENTRY);
    if (entry && !frame->interrupted && walker_pc(walker, frame) - entry < START_CODE_SIZE)
        return true;
    if (windows_is_first_frame(walker->target, frame) || is_first_apple_frame(walker, frame))
        return true;
    // Some never made a call: their first instruction was pushed as a return address.
    bool was_called =
        !frame->interrupted && calls_site(walker, walker_pc(walker, frame))->call != CALL_NONE;
    const struct frame *frames;
    size_t count =
        symbols_frames_at(walker->symbols, walker_pc(walker, frame), was_called, &frames);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (string_equal(frames[count - 1].function, names[i]))
            return true;
    return false;
}

enum step_result walker_step(struct walker *walker, const struct walk_frame *callee,
                             struct walk_frame *caller)
{
    if (!registers_known(&callee->registers, walker->cpu->sp))
        return STEP_UNKNOWN;
    enum step_result result = walker_step_by_tables(walker, callee, caller);
    if (result == STEP_OUTERMOST)
        return result;
    bool sound =
        result == STEP_CALLER &&
        (caller->interrupted || calls_site(walker, walker_pc(walker, caller))->call != CALL_NONE);
    if (sound)
        return result;
    if (is_entry_point(walker, callee))
        return STEP_OUTERMOST;
    if (result == STEP_UNKNOWN)
        return guess_caller(walker, callee, caller);
    if (result == STEP_CALLER && !walker_pc(walker, caller)) {
        // Zero ends a stack by convention, unless frames above it show that it was overwritten.
        struct walk_frame above;
        if (guess_caller(walker, caller, &above) != STEP_CALLER)
            return STEP_OUTERMOST;
    }
    return result; // an overwritten return address is evidence, so it is shown
}
