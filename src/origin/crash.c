// Picks the value that a crash is about.
#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "base/strings.h"
#include "origin/chain.h"
#include "origin/check.h"
#include "origin/explain.h"
#include "origin/library.h"

enum {
    STACK_REACH = 65536,
    MOST_ATTEMPTS = 8,
};

static bool is_canonical(uint64_t address)
{
    return (int64_t)(address << 16) >> 16 == (int64_t)address;
}

static bool is_transfer(const struct decoded *code)
{
    return decoded_is(code, ZYDIS_CATEGORY_RET) || decoded_is(code, ZYDIS_CATEGORY_CALL) ||
           decoded_is(code, ZYDIS_CATEGORY_UNCOND_BR);
}

// The sleuth stands before an instruction that goes to where there is no code.
static struct error *explain_transfer(struct sleuth *sleuth)
{
    const struct machine *machine = &sleuth->machine;
    bool is_return = decoded_is(&machine->code, ZYDIS_CATEGORY_RET);
    struct location source = is_return ? (struct location){IN_MEMORY, 0, machine->cpu.gpr[RSP], 8}
                                       : machine_operand(machine, &machine->code.operands[0]);
    if (source.kind == NOWHERE)
        return NULL;
    uint64_t target = machine_value(machine, source);
    const char *verb = is_return                                         ? "returns"
                       : decoded_is(&machine->code, ZYDIS_CATEGORY_CALL) ? "makes a call"
                                                                         : "jumps";
    vec_push(&sleuth->origin->steps,
             sleuth_step(sleuth, "%s to 0x%" PRIx64 ", where there is no code", verb, target));
    return chain_follow(sleuth, &(struct chain_start){.flow = {FLOW_COPIED, .from = source},
                                                      .pursuit = PURSUE_BAD_POINTER,
                                                      .is_return_address = is_return,
                                                      .fault_address = target});
}

// A general protection fault reports no address.
static const ZydisDecodedOperand *faulting_operand(const struct machine *machine,
                                                   const struct traced_signal *signal)
{
    const struct decoded *code = &machine->code;
    const ZydisDecodedOperand *likeliest = decoded_scattered(code);
    for (unsigned i = 0; i < code->instruction.operand_count; i++) {
        struct location place = machine_operand(machine, &code->operands[i]);
        if (place.kind != IN_MEMORY)
            continue;
        if (signal->code == SI_KERNEL ? !is_canonical(place.at)
                                      : signal->address - place.at < place.size)
            return &code->operands[i];
        if (!likeliest && !is_transfer(code))
            likeliest = &code->operands[i];
    }
    return likeliest;
}

// The sleuth stands before a call of an allocator that fails at `end`.
static struct error *explain_allocator(struct sleuth *sleuth, const char *allocator,
                                       struct position end)
{
    uint64_t pointer = sleuth->machine.cpu.gpr[RDI];
    bool releases =
        pointer && (string_equal(allocator, "free") || string_equal(allocator, "realloc"));
    struct origin_step use =
        releases ? sleuth_step(sleuth, "frees 0x%" PRIx64 ", which is refused", pointer)
                 : sleuth_step(sleuth, "calls %s, which finds the heap damaged", allocator);
    struct block block = {0};
    vec_push(&sleuth->origin->steps, use);
    if (releases)
        TRY(block_of_argument(sleuth, RDI, &block));
    if (block.known && block.is_freed) {
        judge_block(sleuth, &block, &use, "frees", (struct span){pointer, pointer + 1});
        return NULL;
    }
    TRY(sleuth_go(sleuth, use.position, use.thread_id));
    if (!releases || (block.known && block.start == pointer))
        return judge_heap_damage(sleuth, use.position, end);
    return chain_follow(sleuth,
                        &(struct chain_start){.flow = {FLOW_COPIED, .from = in_register(RDI)},
                                              .pursuit = PURSUE_POINTER});
}

static uint64_t faulting_address(const struct machine *machine, const ZydisDecodedOperand *operand,
                                 const struct traced_signal *signal)
{
    uint64_t address = machine_operand(machine, operand).at;
    if (signal->code != SI_KERNEL) // perhaps part of the way through
        return MAX(signal->address, address);
    if (operand != decoded_scattered(&machine->code))
        return address;
    struct lanes lanes = machine_lanes(machine, operand);
    for (unsigned lane = 0; lane < lanes.count; lane++)
        if (lanes.chosen >> lane & 1 && !is_canonical(lanes.address[lane]))
            return lanes.address[lane];
    return address;
}

static struct error *explain_access(struct sleuth *sleuth, const ZydisDecodedOperand *operand,
                                    const struct traced_signal *signal)
{
    const struct machine *machine = &sleuth->machine;
    uint64_t address = faulting_address(machine, operand, signal), sp = machine->cpu.gpr[RSP];
    struct chain_start start = {
        .flow = machine_address_flow(machine, operand, address, PURSUE_BAD_POINTER),
        .pursuit = PURSUE_BAD_POINTER,
        .starts_in_allocator = sleuth_allocator(sleuth),
        .fault_address = address};
    if (machine->code.instruction.mnemonic == ZYDIS_MNEMONIC_LEAVE)
        start.flow = (struct flow){FLOW_COPIED, .from = in_register(RBP)};
    bool overflows = address - sp + STACK_REACH < (uint64_t)2 * STACK_REACH;
    if (start.flow.kind == FLOW_ADDRESS || overflows)
        return NULL;
    bool writes = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    vec_push(&sleuth->origin->steps, sleuth_step(sleuth, "faults as it %s 0x%" PRIx64,
                                                 writes ? "writes to" : "reads from", address));
    struct origin_step fault = *vec_last(&sleuth->origin->steps);
    if (start.starts_in_allocator) {
        bool called;
        const char *allocator = sleuth_allocator(sleuth);
        TRY(library_go_to_call(sleuth, &called));
        if (called)
            TRY(explain_allocator(sleuth, allocator, fault.position));
        if (sleuth->origin->kind)
            return NULL;
        sleuth->origin->steps.count = 1;
        sleuth->origin->cause = NULL;
        TRY(sleuth_go(sleuth, fault.position, fault.thread_id));
    }
    return chain_follow(sleuth, &start);
}

// A handler that returns lets the instruction fault again, as Rust's does.
static const struct history_signal *earlier_attempt(const struct sleuth *sleuth,
                                                    const struct history_signal *fault)
{
    const struct history_signal *earlier = fault;
    while (earlier > sleuth->history->signals.items)
        if ((--earlier)->thread == fault->thread)
            return earlier->is_fault && earlier->pc == fault->pc ? earlier : NULL;
    return NULL;
}

static struct error *explain_bad_jump(struct sleuth *sleuth, const struct history_signal *fault)
{
    for (int i = 0; fault && i < MOST_ATTEMPTS; i++, fault = earlier_attempt(sleuth, fault)) {
        struct position position;
        struct whole_hit last;
        TRY(timeline_last_step(sleuth->timeline, fault->sequence, &position));
        TRY(sleuth_previous(sleuth, position, &last));
        if (!last.hit.kind)
            return NULL;
        TRY(sleuth_go(sleuth, last.hit.position, sleuth->thread_id));
        if (is_transfer(&sleuth->machine.code))
            return explain_transfer(sleuth);
    }
    return NULL;
}

static struct error *explain_fault(struct sleuth *sleuth, const struct history_signal *signal)
{
    const struct machine *machine = &sleuth->machine;
    struct position position;
    TRY(timeline_last_step(sleuth->timeline, signal->sequence, &position));
    TRY(sleuth_go(sleuth, position, sleuth->history->threads.items[signal->thread].id));
    ZydisMnemonic mnemonic = machine->code.instruction.mnemonic;
    if (signal->signal.number == SIGFPE) {
        if (mnemonic != ZYDIS_MNEMONIC_DIV && mnemonic != ZYDIS_MNEMONIC_IDIV)
            return NULL;
        struct location divisor = machine_operand(machine, &machine->code.operands[0]);
        vec_push(&sleuth->origin->steps,
                 sleuth_step(sleuth, "divides by 0x%" PRIx64, machine_value(machine, divisor)));
        return chain_follow(sleuth, &(struct chain_start){.flow = {FLOW_COPIED, .from = divisor}});
    }
    const struct region *code = target_region_at(sleuth->target, machine->cpu.pc);
    if (!code || !(code->flags & REGION_EXECUTE))
        return explain_bad_jump(sleuth, signal);
    if (signal->signal.number == SIGILL)
        return NULL;
    const ZydisDecodedOperand *operand = faulting_operand(machine, &signal->signal);
    if (operand)
        return explain_access(sleuth, operand, &signal->signal);
    return is_transfer(&machine->code) ? explain_transfer(sleuth) : NULL;
}

static struct error *explain_abort(struct sleuth *sleuth)
{
    struct position end = sleuth->timeline->position;
    const char *allocator = sleuth_allocator(sleuth);
    const char *reporter = library_function(&sleuth->origin->arena, sleuth_stack(sleuth));
    bool called;
    bool panics = library_is_panicking(sleuth_stack(sleuth));
    TRY(explain_library_throw(sleuth, &called));
    if (called || panics) // the last test before a panic's abort is the runtime's own
        return NULL;
    TRY(library_go_to_call(sleuth, &called));
    if (!called || !reporter)
        return NULL;
    if (allocator)
        return explain_allocator(sleuth, allocator, end);
    bool reports = strstr(reporter, "assert") || strstr(reporter, "stack_chk_fail") ||
                   string_equal(reporter, "abort");
    return reports ? explain_check(sleuth, reporter, false) : NULL;
}

// A crash handler raises the signal again, or aborts, with the fault still on its stack.
static const struct history_signal *fault_behind(struct sleuth *sleuth,
                                                 const struct history_signal *fatal)
{
    struct stack stack = sleuth_stack(sleuth);
    for (const struct history_signal *signal = fatal; signal >= sleuth->history->signals.items;
         signal--) {
        if (!signal->is_fault || signal->thread != fatal->thread)
            continue;
        for (size_t i = 0; i < stack.count; i++)
            if (stack.frames[i].address == signal->pc && stack.frames[i].trust == TRUST_REGISTERS)
                return signal;
        break;
    }
    return fatal->is_fault ? fatal : NULL;
}

struct error *explain_crash(struct sleuth *sleuth)
{
    const struct history_signal *fatal = vec_last(&sleuth->history->signals);
    TRY(sleuth_go(sleuth, sleuth->home, sleuth->history->threads.items[fatal->thread].id));
    const struct history_signal *fault = fault_behind(sleuth, fatal);
    struct origin_step end =
        sleuth_step(sleuth, "ends the program with signal %d", fatal->signal.number);
    if (fault)
        TRY(explain_fault(sleuth, fault));
    else if (fatal->signal.number == SIGABRT)
        TRY(explain_abort(sleuth));
    if (!sleuth->origin->steps.count) // no value is to blame
        vec_push(&sleuth->origin->steps, end);
    return NULL;
}
