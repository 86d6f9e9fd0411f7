// A stack is littered with the return addresses of calls that have ended. What tells a live one
// is the chain above it: each call there must lead to the function below, whereas a dead chain
// meets a slot that a later call has reused.
#include "unwind/guess.h"

#include "base/cursor.h"
#include "base/strings.h"
#include "target/windows.h"
#include "unwind/calls.h"

enum {
    SCAN_REACH = 256 << 10,  // bytes above the stack pointer
    SUPPORT_REACH = 8 << 10, // bytes in which to seek the caller of a doubtful frame
    LARGEST_FRAME = 8 << 20,
    CHAIN_STEPS = 64,
    USUAL_FUNCTION = 8 << 10, // bytes that few functions exceed
};

enum chain {
    CHAIN_BROKEN,
    CHAIN_UNKNOWN, // there are no tables to follow it by
    CHAIN_HOLDS,
};

// Reads the words of a stack upwards, and stops at those that follow a call.
struct scan {
    struct walker *walker;
    uint64_t next, end;
    uint64_t slot, value; // the latest find
    bool ran_out;         // of evidence, before `end`
    struct cursor window;
    uint8_t bytes[512];
};

static void scan_start(struct scan *scan, struct walker *walker, uint64_t from, uint64_t reach)
{
    const struct region *region = target_region_at(walker->target, from);
    *scan = (struct scan){.walker = walker, .next = ALIGN_UP(from, walker->cpu->pointer_size)};
    scan->end = from + MIN(reach, (region ? region->end : UINT64_MAX - 8) - from);
}

static bool scan_next(struct scan *scan)
{
    struct walker *walker = scan->walker;
    size_t word = walker->cpu->pointer_size;
    while (scan->next < scan->end) {
        if (cursor_left(&scan->window) < word) {
            size_t size =
                target_read_some(walker->target, scan->next, scan->bytes, sizeof scan->bytes);
            scan->window = cursor_over(scan->bytes, size);
            if ((scan->ran_out = size < word))
                return false;
        }
        scan->slot = scan->next;
        scan->next += word;
        scan->value = walker_code_address(walker, cursor_uint(&scan->window, word));
        const struct code_site *site = calls_site(walker, scan->value);
        if (site->call != CALL_NONE || site->is_signal_return)
            return true;
    }
    return false;
}

static enum chain follow_chain(struct walker *walker, struct walk_frame frame)
{
    enum chain chain = CHAIN_UNKNOWN;
    for (unsigned step = 0; step < CHAIN_STEPS; step++) {
        struct walk_frame caller;
        enum step_result result = walker_step_by_tables(walker, &frame, &caller);
        if (result != STEP_CALLER)
            return result == STEP_OUTERMOST ? CHAIN_HOLDS : chain;
        uint64_t pc = walker_pc(walker, &caller);
        const struct code_site *site = calls_site(walker, pc);
        if (caller.interrupted) {
            const struct region *stack =
                target_region_at(walker->target, walker_sp(walker, &caller));
            if ((site->code == CODE_NONE && pc) ||
                (stack && stack->flags & REGION_EXECUTE && !(stack->flags & REGION_WRITE)))
                return CHAIN_BROKEN;
        } else if (!site->is_signal_return) {
            if (site->code == CODE_GENERATED && site->call == CALL_NONE)
                return chain; // interpreters make up their return addresses
            if (calls_verdict(walker, pc, &frame) == CALL_MISSES)
                return CHAIN_BROKEN;
            chain = CHAIN_HOLDS;
        }
        frame = caller;
    }
    return chain;
}

// The frame that a return address in `slot` would belong to. Its frame pointer is either saved
// just below that slot or still in the register.
static struct walk_frame frame_above(struct walker *walker, const struct walk_frame *callee,
                                     uint64_t slot, uint64_t pc, bool fp_was_saved)
{
    const struct cpu_info *cpu = walker->cpu;
    // On AArch64 the return address may be saved anywhere in the callee's frame.
    struct walk_frame frame = {.trust = TRUST_SCAN,
                               .sp_is_bound = walker->target->cpu == CPU_AARCH64};
    registers_set(&frame.registers, cpu->pc, pc);
    registers_set(&frame.registers, cpu->sp, slot + cpu->pointer_size);
    uint64_t fp = callee->registers.value[cpu->fp];
    bool has_fp = fp_was_saved ? target_read_pointer(walker->target, slot - cpu->pointer_size, &fp)
                               : registers_known(&callee->registers, cpu->fp);
    if (has_fp && fp > slot && fp - slot < LARGEST_FRAME)
        registers_set(&frame.registers, cpu->fp, fp);
    return frame;
}

static enum chain try_candidate(struct walker *walker, const struct walk_frame *callee,
                                const struct scan *scan, struct walk_frame *out)
{
    *out = frame_above(walker, callee, scan->slot, scan->value, true);
    enum chain chain = follow_chain(walker, *out);
    if (chain == CHAIN_HOLDS && registers_known(&out->registers, walker->cpu->fp))
        return chain;
    struct walk_frame other = frame_above(walker, callee, scan->slot, scan->value, false);
    if (!registers_known(&other.registers, walker->cpu->fp))
        return chain;
    enum chain other_chain = follow_chain(walker, other);
    if (other_chain > chain ||
        (other_chain == chain && !registers_known(&out->registers, walker->cpu->fp))) {
        *out = other;
        return other_chain;
    }
    return chain;
}

// Whether the nearest word that returns from a call to this very function could be live.
static bool has_own_caller(struct walker *walker, const struct walk_frame *frame)
{
    struct scan scan;
    struct walk_frame caller;
    for (scan_start(&scan, walker, walker_sp(walker, frame), SUPPORT_REACH); scan_next(&scan);)
        if (calls_verdict(walker, scan.value, frame) == CALL_REACHES)
            return try_candidate(walker, frame, &scan, &caller) != CHAIN_BROKEN;
    return false;
}

// A chain that the tables cannot follow to its end may be what a deep call left behind. Then
// nothing above it returns from a call to its last function.
static bool is_anchored(struct walker *walker, struct walk_frame frame)
{
    struct walk_frame caller;
    enum step_result result = STEP_CALLER;
    for (unsigned step = 0; step < CHAIN_STEPS && result == STEP_CALLER; step++)
        if ((result = walker_step_by_tables(walker, &frame, &caller)) == STEP_CALLER)
            frame = caller;
    return result == STEP_CALLER || result == STEP_OUTERMOST || has_own_caller(walker, &frame);
}

// Seeks, within `reach` bytes, only a call that provably leads to the callee.
static bool scan_for_proof(struct walker *walker, const struct walk_frame *callee, uint64_t reach,
                           struct walk_frame *caller)
{
    struct scan scan;
    for (scan_start(&scan, walker, walker_sp(walker, callee), MIN(reach, SCAN_REACH));
         scan_next(&scan);)
        if (calls_verdict(walker, scan.value, callee) == CALL_REACHES &&
            try_candidate(walker, callee, &scan, caller) != CHAIN_BROKEN)
            return true;
    return false;
}

// Whether a word that nothing vouches for may stand in for the caller, for want of a better one.
static bool is_passable(struct walker *walker, uint64_t pc)
{
    const struct code_site *site = calls_site(walker, pc);
    // Where the code cannot be read, an aligned address is likelier to be a pointer to a function.
    // Generated code is too full of calls, and of pointers to itself, to be taken on trust.
    return site->code == CODE_IN_MODULE && (site->call != CALL_UNREADABLE || pc % 16);
}

static enum step_result scan_for_caller(struct walker *walker, const struct walk_frame *callee,
                                        struct walk_frame *caller)
{
    bool is_code = calls_site(walker, walker_pc(walker, callee))->code != CODE_NONE;
    bool has_fallback = false;
    struct scan scan;
    uint64_t from = walker_sp(walker, callee) + calls_least_frame_size(walker, callee);
    for (scan_start(&scan, walker, from, SCAN_REACH); scan_next(&scan);) {
        struct walk_frame candidate;
        enum chain chain = try_candidate(walker, callee, &scan, &candidate);
        if (chain == CHAIN_BROKEN)
            continue;
        enum call_verdict verdict = calls_site(walker, scan.value)->is_signal_return
                                        ? CALL_MAY_REACH
                                        : calls_verdict(walker, scan.value, callee);
        // A call to something else has either ended or lies above the callee's own caller.
        if (verdict == CALL_MISSES && chain == CHAIN_HOLDS && has_fallback)
            return STEP_CALLER;
        if (verdict == CALL_MISSES)
            continue;
        if (!is_code && chain == CHAIN_HOLDS && !is_anchored(walker, candidate)) {
            *caller = has_fallback ? *caller : candidate;
            scan.end = MIN(scan.end, scan.next + SUPPORT_REACH);
            has_fallback = true;
            continue;
        }
        if (verdict == CALL_REACHES || chain == CHAIN_HOLDS ||
            (verdict == CALL_MAY_REACH && calls_site(walker, scan.value)->call != CALL_UNREADABLE &&
             has_own_caller(walker, &candidate))) {
            *caller = candidate;
            return STEP_CALLER;
        }
        if (verdict == CALL_MAY_REACH && is_code && !has_fallback &&
            is_passable(walker, scan.value)) {
            *caller = candidate;
            scan.end = MIN(scan.end, scan.next + SUPPORT_REACH);
            has_fallback = true;
        }
    }
    if (has_fallback)
        return STEP_CALLER;
    return scan.ran_out ? STEP_NO_MEMORY : STEP_UNKNOWN;
}

// Whether `pc`, from x30 or the top of the stack, is the caller's, where no code can be read to
// check that. x30 holds either the caller or what a finished call has left: a place in the callee.
static bool is_caller_unseen(struct walker *walker, const struct walk_frame *callee, uint64_t pc)
{
    struct target *target = walker->target;
    uint64_t own = walker_pc(walker, callee), start, end, linked;
    const struct module *module = target_module_at(target, own);
    if (!module || !target_module_at(target, pc) || calls_site(walker, pc)->call != CALL_UNREADABLE)
        return false;
    // The frame pointer's record gives the same, and more surely.
    if (registers_known(&callee->registers, walker->cpu->fp) &&
        target_read_pointer(target, callee->registers.value[walker->cpu->fp] + 8, &linked) &&
        walker_code_address(walker, linked) == pc)
        return false;
    if (target->os == OS_MACOS && string_equal(module->name, "libsystem_kernel.dylib"))
        return true;
    if (target->cpu != CPU_AARCH64)
        return false;
    if (symbols_function_range(walker->symbols, own, &start, &end))
        return pc <= start || pc > end;
    return module != target_module_at(target, pc) || MAX(pc, own) - MIN(pc, own) > USUAL_FUNCTION ||
           (target->os == OS_WINDOWS && windows_is_in_system_call(target, &callee->registers));
}

// For a function that has not touched the stack, or a call through a null or wild pointer.
static bool step_frameless(struct walker *walker, const struct walk_frame *callee,
                           struct walk_frame *caller)
{
    const struct cpu_info *cpu = walker->cpu;
    uint64_t pc = callee->registers.value[A64_LR], sp = walker_sp(walker, callee);
    if (walker->target->cpu == CPU_AARCH64) {
        if (!registers_known(&callee->registers, A64_LR))
            return false;
    } else if (target_read_pointer(walker->target, sp, &pc)) {
        sp += cpu->pointer_size;
    } else {
        return false;
    }
    pc = walker_code_address(walker, pc);
    *caller = (struct walk_frame){.registers = callee->registers, .trust = TRUST_SCAN};
    registers_set(&caller->registers, cpu->pc, pc);
    registers_set(&caller->registers, cpu->sp, sp);
    enum call_verdict verdict = calls_verdict(walker, pc, callee);
    if (verdict == CALL_MISSES || pc == walker_pc(walker, callee))
        return false;
    if (calls_site(walker, walker_pc(walker, callee))->code == CODE_NONE)
        return follow_chain(walker, *caller) != CHAIN_BROKEN;
    caller->sp_is_bound = walker->target->cpu == CPU_AARCH64; // x30 outlasts the prologue
    enum chain chain = follow_chain(walker, *caller);
    return chain == CHAIN_HOLDS ||
           (chain == CHAIN_UNKNOWN &&
            (verdict == CALL_REACHES || is_caller_unseen(walker, callee, pc)));
}

static bool step_frame_pointer(struct walker *walker, const struct walk_frame *callee,
                               struct walk_frame *caller)
{
    const struct cpu_info *cpu = walker->cpu;
    uint64_t fp = callee->registers.value[cpu->fp], sp = walker_sp(walker, callee), pc;
    if (!registers_known(&callee->registers, cpu->fp) || fp < sp || fp - sp > LARGEST_FRAME ||
        fp % cpu->pointer_size || !target_read_pointer(walker->target, fp + cpu->pointer_size, &pc))
        return false;
    // On Windows x64 a frame pointer points anywhere into its frame, and forms no chain.
    if (walker->target->os == OS_WINDOWS && walker->target->cpu == CPU_X86_64)
        return false;
    pc = walker_code_address(walker, pc);
    *caller = frame_above(walker, callee, fp + cpu->pointer_size, pc, true);
    caller->trust = TRUST_FRAME_POINTER;
    const struct code_site *site = calls_site(walker, pc);
    if (site->call != CALL_NONE || site->is_signal_return)
        return true;
    // Where no regions are listed, the stack itself would pass for code.
    if (site->code == CODE_UNKNOWN && pc - sp < LARGEST_FRAME)
        return false;
    // Runtimes push return addresses of their own making. A further link must vouch for those.
    return site->code != CODE_NONE && pc && registers_known(&caller->registers, cpu->fp);
}

enum step_result guess_caller(struct walker *walker, const struct walk_frame *callee,
                              struct walk_frame *caller)
{
    if (callee->interrupted && step_frameless(walker, callee, caller))
        return STEP_CALLER;
    // Above an overwritten return address, nothing says that the code keeps a frame pointer.
    if (calls_site(walker, walker_pc(walker, callee))->code == CODE_NONE ||
        !step_frame_pointer(walker, callee, caller))
        return scan_for_caller(walker, callee, caller);
    // A function that keeps no frame pointer still holds an older frame's, which skips its caller.
    struct walk_frame nearer;
    uint64_t skipped = walker_sp(walker, caller) - walker_sp(walker, callee);
    if (calls_verdict(walker, walker_pc(walker, caller), callee) != CALL_REACHES &&
        scan_for_proof(walker, callee, skipped - 2 * walker->cpu->pointer_size, &nearer))
        *caller = nearer;
    return STEP_CALLER;
}
