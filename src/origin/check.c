#include "origin/check.h"

#include <inttypes.h>
#include <string.h>

#include "base/strings.h"
#include "origin/chain.h"
#include "origin/library.h"

enum {
    LONGEST_TEST = 16, // instructions from a comparison to the call that reports its failure
    MOST_COPIES = 3,
    DEEPEST_THROW = 24,
    MOST_RETURNED = 8, // calls of operator new, for the exception's message and its printing
};

// The input of a comparison that is not a constant, nor the stack guard's own copy.
static struct location compared(const struct machine *machine, bool is_bound, bool *is_guard)
{
    struct location input = {NOWHERE, 0, 0, 0};
    *is_guard = false;
    for (unsigned i = machine->code.instruction.operand_count_visible; i--;) {
        const ZydisDecodedOperand *operand = &machine->code.operands[i];
        struct location place = machine_operand(machine, operand);
        if (place.kind == IN_MEMORY && operand->mem.segment == ZYDIS_REGISTER_FS)
            *is_guard = true;
        else if (place.kind != NOWHERE &&
                 (!is_bound || machine_value(machine, place) >= machine_value(machine, input)))
            input = place;
    }
    return input;
}

// Moves back to the instruction that set the flags for the last branch, or for this one if
// `is_used`. The report of a bound may call something first, to put that bound in its message.
static struct error *go_to_test(struct sleuth *sleuth, bool is_used, bool skips_calls, bool *found)
{
    const struct decoded *code = &sleuth->machine.code;
    *found = false;
    for (int i = 0; i < LONGEST_TEST && !*found; i++) {
        struct whole_hit last;
        TRY(sleuth_previous(sleuth, sleuth->timeline->position, &last));
        if (!last.hit.kind)
            return NULL;
        TRY(sleuth_go(sleuth, last.hit.position, sleuth->thread_id));
        if (decoded_is(code, ZYDIS_CATEGORY_RET)) {
            struct machine_frame frame = {.pc = last.state.stack[0], .sp = last.hit.sp + 8};
            if (!skips_calls || is_used)
                return NULL;
            TRY(sleuth_find_call(sleuth, &frame, &last));
            if (!last.hit.kind)
                return NULL;
            TRY(sleuth_go(sleuth, last.hit.position, sleuth->thread_id));
        }
        const ZydisAccessedFlags *flags = code->instruction.cpu_flags;
        *found = is_used && flags && flags->modified & ZYDIS_CPUFLAG_ZF;
        is_used |= decoded_is(code, ZYDIS_CATEGORY_COND_BR);
    }
    return NULL;
}

// Unoptimised code makes a truth value of a comparison first, and then tests that.
static struct error *go_behind_truth_value(struct sleuth *sleuth)
{
    const struct machine *machine = &sleuth->machine;
    struct position test = sleuth->timeline->position;
    int64_t thread_id = sleuth->thread_id;
    struct flow flow = {FLOW_COPIED, .from = machine_operand(machine, machine->code.operands)};
    DEFER(trail_deinit) struct trail trail = {0};
    struct hop hop = {.kind = HOP_LOST};
    bool found = false;
    TRY(trail_start(&trail, sleuth, flow, PURSUE_NUMBER));
    for (int i = 0; i < MOST_COPIES && trail.location.kind == IN_REGISTER; i++)
        TRY(trail_next(&trail, &hop));
    if (hop.kind == HOP_INSTRUCTION && decoded_is(&machine->code, ZYDIS_CATEGORY_SETCC))
        TRY(go_to_test(sleuth, true, false, &found));
    return found ? NULL : sleuth_go(sleuth, test, thread_id);
}

struct error *explain_check(struct sleuth *sleuth, const char *reporter, bool is_bound)
{
    const struct machine *machine = &sleuth->machine;
    bool found;
    TRY(go_to_test(sleuth, false, is_bound, &found));
    if (!found)
        return NULL;
    if (machine->code.instruction.mnemonic == ZYDIS_MNEMONIC_TEST)
        TRY(go_behind_truth_value(sleuth));
    struct chain_start start = {.flow = {FLOW_COPIED}};
    start.flow.from = compared(machine, is_bound, &start.is_guard);
    if (start.flow.from.kind == NOWHERE)
        return NULL;
    start.is_guard |= strstr(reporter, "stack_chk_fail") != NULL;
    vec_push(&sleuth->origin->steps,
             sleuth_step(sleuth, "tests 0x%" PRIx64 ", and so calls %s",
                         machine_value(machine, start.flow.from), reporter));
    return chain_follow(sleuth, &start);
}

static const struct thrower {
    const char *name;
    enum {
        AFTER_BOUND,
        AFTER_TEST,
        FOR_SIZE,
        FOR_INDEX,
    } when;
} throwers[] = {
    {"std::__throw_out_of_range_fmt", AFTER_BOUND},
    {"std::__throw_length_error", AFTER_BOUND},
    {"std::__throw_bad_array_new_length", AFTER_BOUND},
    {"__cxa_throw_bad_array_new_length", AFTER_BOUND},
    {"std::__throw_logic_error", AFTER_TEST},
    {"std::__throw_bad_function_call", AFTER_TEST},
    {"operator new", FOR_SIZE},
    {"core::panicking::panic_bounds_check", FOR_INDEX},
};

struct entries {
    VEC(struct watch) watches;
    VEC(const struct thrower *) throwers;
    const struct thrower *sought;
    int64_t thread_id;
};

static void entries_deinit(struct entries *entries)
{
    vec_deinit(&entries->watches);
    vec_deinit(&entries->throwers);
}

static bool add_entry(const struct symbol *symbol, void *context)
{
    struct entries *entries = context;
    if (symbol->is_function) {
        vec_push(&entries->watches,
                 (struct watch){symbol->address, symbol->address + 1, ACCESS_EXECUTE});
        vec_push(&entries->throwers, entries->sought);
    }
    return true;
}

static bool is_by_thread(const struct hit *hit, void *context)
{
    return hit->thread_id == ((const struct entries *)context)->thread_id;
}

// The throwers lie in parts of the library that have no names, so the stack does not tell which it
// was. It does tell whether the call has returned.
struct error *explain_library_throw(struct sleuth *sleuth, bool *is_so)
{
    struct stack stack = sleuth_stack(sleuth);
    bool throws = library_is_panicking(stack);
    *is_so = false;
    for (size_t i = 0; i < stack.count; i++)
        throws |= string_equal(stack.frames[i].function, "__cxa_throw");
    DEFER(entries_deinit) struct entries entries = {.thread_id = sleuth->thread_id};
    for (size_t i = 0; throws && i < COUNT_OF(throwers); i++) {
        entries.sought = &throwers[i];
        symbols_search(sleuth->symbols, throwers[i].name, add_entry, &entries);
    }
    if (!entries.watches.count)
        return NULL;
    struct machine_frame frames[DEEPEST_THROW];
    size_t count = sleuth_machine_frames(sleuth, frames, DEEPEST_THROW), caller = 0;
    struct search search = {entries.watches.items, entries.watches.count, .with_state = true,
                            .accept = is_by_thread, .context = &entries};
    struct whole_hit entry = {.hit.position = sleuth->timeline->position};
    for (int i = 0; i < MOST_RETURNED && !*is_so; i++) {
        TRY(sleuth_find_before(sleuth, &search, entry.hit.position, &entry));
        if (!entry.hit.kind || entry.hit.watch >= entries.throwers.count)
            return NULL;
        for (caller = 0; caller < count; caller++)
            if (frames[caller].sp == entry.hit.sp + 8 && frames[caller].pc == entry.state.stack[0])
                break;
        *is_so = caller < count;
    }
    struct whole_hit call = {0};
    if (*is_so)
        TRY(sleuth_find_call(sleuth, &frames[caller], &call));
    if (!(*is_so = call.hit.kind))
        return NULL;
    const struct thrower *thrower = entries.throwers.items[entry.hit.watch];
    TRY(sleuth_go(sleuth, call.hit.position, sleuth->thread_id));
    if (thrower->when == AFTER_BOUND || thrower->when == AFTER_TEST)
        return explain_check(sleuth, thrower->name, thrower->when == AFTER_BOUND);
    const uint64_t *arguments = sleuth->machine.cpu.gpr;
    vec_push(
        &sleuth->origin->steps,
        thrower->when == FOR_SIZE
            ? sleuth_step(sleuth, "asks for %" PRIu64 " bytes, which are refused", arguments[RDI])
            : sleuth_step(sleuth, "asks for item %" PRIu64 " of %" PRIu64, arguments[RDI],
                          arguments[RSI]));
    return chain_follow(sleuth,
                        &(struct chain_start){.flow = {FLOW_COPIED, .from = in_register(RDI)}});
}
