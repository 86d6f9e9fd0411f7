#include "origin/chain.h"

#include <inttypes.h>

#include "base/strings.h"
#include "origin/library.h"
#include "replay/position_text.h"

enum {
    MOST_HOPS = 400,
    MOST_JUDGED = 4, // writes to the heap or by other threads: each costs searches of its own
    MOST_DETOURS = 2,
    NULL_PAGE = 65536,
};

struct chain_state {
    struct sleuth *sleuth;
    const struct chain_start *start;
    struct trail trail;
    unsigned stores, judged;
    bool computed; // the value is no longer just a copy
    bool in_allocator;
    bool is_fragment;        // of a value that is not zero as a whole
    bool is_restored;        // the value has just been popped into a register that calls preserve
    struct origin_step load; // the last in time from memory other than a stack; no summary if none
    struct flow load_pointer, load_index;
    struct origin_step giver; // the first function of the program's that returned it, likewise
};

static void chain_deinit(struct chain_state *chain)
{
    trail_deinit(&chain->trail);
}

static bool is_same_line(const struct origin_step *a, const struct origin_step *b)
{
    if (a->thread_id != b->thread_id || !a->stack.count || !b->stack.count ||
        a->stack.count - a->own_frame != b->stack.count - b->own_frame)
        return false;
    const struct frame *x = &a->stack.frames[a->own_frame], *y = &b->stack.frames[b->own_frame];
    return x->line ? x->line == y->line && string_equal(x->file, y->file)
                   : x->address == y->address;
}

// One line of source is one step, and a minor one gives way to any other.
static void add_step(struct chain_state *chain, struct origin_step step, bool is_minor)
{
    step_vec *steps = &chain->sleuth->origin->steps;
    if (!is_minor || !is_same_line(vec_last(steps), &step))
        vec_push(steps, step);
}

static const char *describe_store(struct sleuth *sleuth, const struct hop *hop)
{
    struct arena *arena = &sleuth->origin->arena;
    const char *place = sleuth_name_memory(sleuth, hop->to.at, hop->to.size);
    bool replaces =
        hop->old_value && hop->old_value != hop->value && !sleuth_is_stack(sleuth, hop->to.at);
    return arena_printf(arena, "0x%" PRIx64 " to %s%s%s", hop->value, place,
                        replaces ? arena_printf(arena, ", over 0x%" PRIx64, hop->old_value) : "",
                        hop->looped ? ", in a loop" : "");
}

static bool is_system_call(const struct sleuth *sleuth)
{
    return sleuth->machine.code.instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL;
}

static struct origin_step describe_end(struct sleuth *sleuth, const struct hop *hop)
{
    uint64_t number = sleuth->machine.cpu.gpr[RAX], first = sleuth->machine.cpu.gpr[RDI];
    bool in_memory = hop->to.kind == IN_MEMORY;
    if (hop->kind == HOP_OTHER_PROCESS)
        return sleuth_step(sleuth, "finds that another process wrote %s",
                           describe_store(sleuth, hop));
    if (hop->kind == HOP_MAPPED)
        return sleuth_step(sleuth, "maps the memory at 0x%" PRIx64 ", which is never written",
                           hop->to.at);
    if (hop->kind == HOP_KERNEL && in_memory && is_system_call(sleuth))
        return sleuth_step(sleuth,
                           "makes system call %" PRIu64 " (first argument %" PRId64
                           "), in which the kernel writes %s",
                           number, (int64_t)first, describe_store(sleuth, hop));
    if (is_system_call(sleuth))
        return sleuth_step(sleuth, "gets 0x%" PRIx64 " from system call %" PRIu64, hop->value,
                           number);
    if (hop->kind == HOP_KERNEL || hop->flow.kind == FLOW_FROM_OUTSIDE)
        return sleuth_step(sleuth, "gets 0x%" PRIx64 " from the kernel or the processor",
                           hop->value);
    if (hop->flow.kind == FLOW_RETURN_ADDRESS)
        return sleuth_step(sleuth, "pushes the return address 0x%" PRIx64, hop->value);
    if (hop->flow.kind == FLOW_ADDRESS && !in_memory)
        return sleuth_step(sleuth, "takes the address of %s",
                           sleuth_name_memory(sleuth, hop->value, 0));
    if (in_memory)
        return sleuth_step(sleuth, "writes the constant %s", describe_store(sleuth, hop));
    return sleuth_step(sleuth, "produces the constant 0x%" PRIx64, hop->value);
}

static bool is_null_pointer(const struct chain_state *chain, const struct hop *hop)
{
    return chain->trail.pursuit == PURSUE_BAD_POINTER && !hop->value && !chain->is_fragment &&
           chain->start->fault_address < NULL_PAGE;
}

static struct error *end_without_write(struct chain_state *chain, const struct hop *hop)
{
    struct sleuth *sleuth = chain->sleuth;
    struct position position = chain->trail.position;
    TRY(sleuth_go(sleuth, position, chain->trail.thread_id));
    const char *place = hop->to.kind == IN_MEMORY
                            ? sleuth_name_memory(sleuth, hop->to.at, hop->to.size)
                            : "the register";
    bool at_start =
        history_image_at(sleuth->history, position.sequence) == sleuth->history->images.items;
    const struct region *region =
        hop->to.kind == IN_MEMORY ? target_region_at(sleuth->target, hop->to.at) : NULL;
    if (hop->kind == HOP_INITIAL && hop->to.kind == IN_MEMORY && at_start &&
        is_null_pointer(chain, hop)) {
        struct origin_step step = sleuth_step(sleuth, "reads 0x0 from %s", place);
        if (position_compare(vec_last(&sleuth->origin->steps)->position, position))
            vec_push(&sleuth->origin->steps, step);
        origin_conclude(sleuth, "null-pointer",
                        "The null pointer comes from %s, which reads it from %s. Nothing wrote "
                        "there since the recording began.",
                        sleuth_site(sleuth, &step), place);
    } else if (hop->kind == HOP_INITIAL && region && !(region->flags & REGION_WRITE)) {
        struct origin_step step = sleuth_step(sleuth, "reads it");
        origin_conclude(sleuth, NULL,
                        "The value comes from %s, which reads it from read-only data at %s.",
                        sleuth_site(sleuth, &step), place);
    } else if (hop->kind == HOP_LOST)
        origin_conclude(sleuth, NULL,
                        "The value was followed back as far as position %s, and no further: it "
                        "passes through too many hands.",
                        position_format(position).text);
    else
        origin_conclude(sleuth, NULL, "Nothing wrote to %s: it has held 0x%" PRIx64 " since %s.",
                        place, hop->value,
                        at_start ? "the recording began" : "an exec or a gap in the recording");
    return NULL;
}

static void end_at_write(struct chain_state *chain, const struct hop *hop)
{
    struct sleuth *sleuth = chain->sleuth;
    struct origin_step step = describe_end(sleuth, hop);
    const char *site = sleuth_site(sleuth, &step);
    vec_push(&sleuth->origin->steps, step);
    bool is_constant = hop->kind == HOP_INSTRUCTION && hop->flow.kind == FLOW_CONSTANT;
    if (is_null_pointer(chain, hop) && hop->kind == HOP_MAPPED)
        origin_conclude(sleuth, "null-pointer",
                        "The null pointer was read from memory that nothing had ever set.");
    else if (is_null_pointer(chain, hop) && is_constant)
        origin_conclude(sleuth, "null-pointer", "The null pointer comes from %s, at position %s.",
                        site, position_format(step.position).text);
    else
        origin_conclude(sleuth, NULL, "The value %s %s, at position %s.",
                        chain->computed ? "was computed from one that comes from" : "comes from",
                        site, position_format(step.position).text);
}

// A pointer that comes out of an allocator is explained by its block.
static struct error *end_at_allocator(struct chain_state *chain, uint64_t value, bool *ended)
{
    struct sleuth *sleuth = chain->sleuth;
    struct origin *origin = sleuth->origin;
    struct position here = sleuth->timeline->position;
    int64_t thread_id = sleuth->thread_id;
    struct origin_step use = origin->steps.items[0];
    struct block block;
    TRY(block_being_made(sleuth, value, use.position, &block));
    if (!(*ended = block.known))
        return sleuth_go(sleuth, here, thread_id);
    uint64_t address = chain->start->fault_address;
    if (address && chain->trail.pursuit == PURSUE_BAD_POINTER)
        judge_block(sleuth, &block, &use, "touches", (struct span){address, address + 1});
    if (string_equal(origin->kind, "heap-overflow")) // the faulting access is the culprit
        origin->steps.count = 1;
    if (origin->kind)
        return NULL;
    vec_push(&origin->steps, block.allocation);
    if (block.start)
        origin_conclude(sleuth, NULL, "The value is a block that was allocated by %s.",
                        sleuth_site(sleuth, &block.allocation));
    else
        origin_conclude(sleuth, "null-pointer",
                        "The null pointer comes from %s, which failed to allocate %" PRIu64
                        " bytes.",
                        sleuth_site(sleuth, &block.allocation), block.size);
    return NULL;
}

static bool saves_register(const struct sleuth *sleuth, const struct hop *hop)
{
    return decoded_is(&sleuth->machine.code, ZYDIS_CATEGORY_PUSH) &&
           hop->flow.from.kind == IN_REGISTER;
}

// The library's unwinder changes saved registers on purpose.
static bool restores_register(struct sleuth *sleuth, const struct hop *hop)
{
    const struct decoded *code = &sleuth->machine.code;
    unsigned number = hop->to.number;
    return hop->kind == HOP_INSTRUCTION && hop->to.kind == IN_REGISTER &&
           (decoded_is(code, ZYDIS_CATEGORY_POP) ||
            code->instruction.mnemonic == ZYDIS_MNEMONIC_LEAVE) &&
           (number == RBX || number == RBP || number >= R12) &&
           !library_own_frame(sleuth_stack(sleuth));
}

// As a compiler addresses it, or code that switches stacks prepares it.
static bool is_own_slot(const struct sleuth *sleuth, const struct hop *hop)
{
    const ZydisDecodedOperand *store = machine_operand_at(&sleuth->machine, hop->to.at, true);
    const struct region *stack = target_region_at(sleuth->target, hop->to.at);
    return !stack || sleuth->machine.cpu.gpr[RSP] - stack->start >= stack->end - stack->start ||
           (store && store->mem.base == ZYDIS_REGISTER_RSP &&
            store->mem.index == ZYDIS_REGISTER_NONE);
}

static void smashed(struct chain_state *chain, const struct hop *hop, const char *what)
{
    struct sleuth *sleuth = chain->sleuth;
    struct origin_step step =
        sleuth_step(sleuth, "overwrites the %s: writes %s", what, describe_store(sleuth, hop));
    vec_push(&sleuth->origin->steps, step);
    origin_conclude(sleuth, "smashed-stack",
                    "The cause is a smashed stack: %s overwrote a %s, at position %s.",
                    sleuth_site(sleuth, &step), what, position_format(step.position).text);
}

// Returns with the sleuth before the write, unless the cause has been named.
static struct error *take_store(struct chain_state *chain, struct memory_hop *hop, bool is_last)
{
    struct sleuth *sleuth = chain->sleuth;
    struct origin *origin = sleuth->origin;
    bool on_stack = sleuth_is_stack(sleuth, hop->write.to.at);
    bool is_shared = sleuth->thread_id != hop->reader;
    if (!is_last && !is_shared && saves_register(sleuth, &hop->write))
        return NULL;
    hop->step = is_last ? describe_end(sleuth, &hop->write)
                        : sleuth_step(sleuth, "writes %s", describe_store(sleuth, &hop->write));
    size_t count = origin->steps.count;
    add_step(chain, hop->step, on_stack && !is_last);
    bool is_static = target_module_at(sleuth->target, hop->write.to.at);
    if (((!on_stack && !is_static) || is_shared) && chain->judged++ < MOST_JUDGED)
        TRY_TO_PROVE(sleuth, judge_memory_hop(sleuth, hop));
    if (origin->cause)
        return NULL;
    origin->steps.count = is_last ? count : origin->steps.count;
    return sleuth_go(sleuth, hop->step.position, hop->step.thread_id);
}

// The sleuth stands before the instruction that reads the trail's value from memory.
static struct origin_step note_load(struct chain_state *chain)
{
    struct sleuth *sleuth = chain->sleuth;
    struct location from = chain->trail.location;
    struct origin_step step = sleuth_step(sleuth, "reads 0x%" PRIx64 " from %s", chain->trail.value,
                                          sleuth_name_memory(sleuth, from.at, from.size));
    const ZydisDecodedOperand *operand = machine_operand_at(&sleuth->machine, from.at, false);
    if (operand && !chain->load.summary) {
        chain->load = step;
        chain->load_pointer = machine_address_flow(&sleuth->machine, operand, PURSUE_POINTER);
        chain->load_index = machine_address_flow(&sleuth->machine, operand, PURSUE_INDEX);
    }
    return step;
}

// Whether the write sets what a function of the program's returns to the frame of that stack
// pointer.
static bool is_result(struct sleuth *sleuth, const struct hop *hop, uint64_t reader_sp)
{
    struct machine_frame frames[2];
    return hop->kind == HOP_INSTRUCTION && hop->to.kind == IN_REGISTER && hop->to.number == RAX &&
           sleuth_machine_frames(sleuth, frames, 2) == 2 && frames[1].sp <= reader_sp &&
           !library_own_frame(sleuth_stack(sleuth));
}

// A lookup that fails may return the null that ends its list, which was set for a good reason.
static void name_giver(struct chain_state *chain)
{
    struct sleuth *sleuth = chain->sleuth;
    struct origin *origin = sleuth->origin;
    if (!chain->giver.summary || !string_equal(origin->kind, "null-pointer") ||
        is_same_line(&chain->giver, vec_last(&origin->steps)))
        return;
    vec_push(&origin->related, chain->giver);
    origin_conclude(sleuth, origin->kind, "%s returned null, at position %s. %s",
                    sleuth_site(sleuth, &chain->giver), position_format(chain->giver.position).text,
                    origin->cause);
}

static struct error *take_hop(struct chain_state *chain, bool *ended)
{
    struct sleuth *sleuth = chain->sleuth;
    struct memory_hop hop = {.read_at = chain->trail.position, .reader = chain->trail.thread_id};
    const struct hop *write = &hop.write;
    uint64_t reader_sp = sleuth->machine.cpu.gpr[RSP];
    unsigned size = chain->trail.value ? chain->trail.location.size : 0;
    TRY(trail_next(&chain->trail, &hop.write));
    chain->is_fragment |= write->to.kind == IN_MEMORY && write->to.size < size;
    bool is_last = chain->trail.location.kind == NOWHERE;
    *ended = true;
    sleuth->origin->is_unset = write->kind == HOP_INITIAL || write->kind == HOP_MAPPED;
    if (write->kind == HOP_INITIAL || write->kind == HOP_LOST)
        return end_without_write(chain, write);
    hop.is_null = is_null_pointer(chain, write);
    if (hop.is_null && sleuth->thread_id == hop.reader && is_result(sleuth, write, reader_sp))
        chain->giver = sleuth_step(sleuth, "is about to return null");
    bool was_restored = chain->is_restored, was_in_allocator = chain->in_allocator;
    chain->is_restored = restores_register(sleuth, write);
    chain->in_allocator = write->kind == HOP_INSTRUCTION && sleuth_allocator(sleuth);
    bool is_first_store = write->to.kind == IN_MEMORY && !chain->stores++;
    if (is_first_store && (chain->start->is_guard || (chain->start->is_return_address &&
                                                      write->flow.kind != FLOW_RETURN_ADDRESS &&
                                                      !saves_register(sleuth, write)))) {
        smashed(chain, write, chain->start->is_guard ? "guard value" : "return address");
        return NULL;
    }
    if (was_restored && write->to.kind == IN_MEMORY && write->value != write->old_value &&
        sleuth_is_stack(sleuth, write->to.at) &&
        !decoded_is(&sleuth->machine.code, ZYDIS_CATEGORY_PUSH) && !is_own_slot(sleuth, write)) {
        smashed(chain, write, "saved register");
        return NULL;
    }
    if (write->to.kind == IN_MEMORY) {
        TRY(take_store(chain, &hop, is_last));
    } else if (chain->in_allocator && !was_in_allocator && chain->trail.pursuit != PURSUE_NUMBER) {
        TRY(end_at_allocator(chain, write->value, ended));
        if (*ended)
            return NULL;
    }
    if (!(*ended = is_last || sleuth->origin->cause)) {
        struct location from = chain->trail.location;
        chain->computed |= write->flow.kind == FLOW_COMPUTED && write->value != chain->trail.value;
        if (write->to.kind != IN_MEMORY && from.kind == IN_MEMORY &&
            !sleuth_is_stack(sleuth, from.at))
            add_step(chain, note_load(chain), false);
    } else if (!sleuth->origin->cause) {
        end_at_write(chain, write);
    }
    return NULL;
}

// A free can lie between any two steps. What is older than the culprit explains nothing.
static void put_in_order(struct origin *origin)
{
    struct origin_step culprit = *vec_last(&origin->steps);
    size_t count = 1;
    while (count < origin->steps.count - 1 &&
           position_compare(origin->steps.items[count].position, culprit.position) > 0)
        count++;
    origin->steps.count = MIN(count, origin->steps.count - 1);
    vec_push(&origin->steps, culprit);
}

// A value that nothing spoilt may have been read from the wrong place, through a pointer or index
// that was. That chain replaces this one only if it proves so.
static struct error *take_detour(struct chain_state *chain, size_t first_step, enum pursuit pursuit)
{
    struct sleuth *sleuth = chain->sleuth;
    struct origin *origin = sleuth->origin;
    struct flow flow = pursuit == PURSUE_INDEX ? chain->load_index : chain->load_pointer;
    if ((origin->kind && !origin->is_unset) || flow.kind != FLOW_COMPUTED)
        return NULL;
    struct origin before = *origin;
    origin->steps = origin->related = (step_vec){0};
    origin->kind = origin->cause = NULL;
    for (size_t i = 0; i < first_step; i++)
        vec_push(&origin->steps, before.steps.items[i]);
    if (position_compare(vec_last(&origin->steps)->position, chain->load.position))
        vec_push(&origin->steps, chain->load);
    struct error *err = sleuth_go(sleuth, chain->load.position, chain->load.thread_id);
    if (!err)
        err = chain_follow(sleuth, &(struct chain_start){.flow = flow,
                                                         .pursuit = pursuit,
                                                         .detours = chain->start->detours + 1});
    bool proves = pursuit == PURSUE_INDEX ? string_equal(origin->kind, "race")
                                          : string_equal(origin->kind, "use-after-free") ||
                                                string_equal(origin->kind, "heap-overflow");
    origin->is_unset = false;
    struct origin *loser = proves ? &before : origin;
    vec_deinit(&loser->steps);
    vec_deinit(&loser->related);
    before.arena = origin->arena;
    if (!proves)
        *origin = before;
    return err;
}

struct error *chain_follow(struct sleuth *sleuth, const struct chain_start *start)
{
    DEFER(chain_deinit)
    struct chain_state chain = {
        .sleuth = sleuth, .start = start, .in_allocator = start->starts_in_allocator};
    TRY(trail_start(&chain.trail, sleuth, start->flow, start->pursuit));
    bool ended = chain.trail.location.kind == NOWHERE;
    size_t first_step = sleuth->origin->steps.count;
    if (chain.trail.location.kind == IN_MEMORY && !sleuth_is_stack(sleuth, chain.trail.location.at))
        note_load(&chain);
    for (int i = 0; !ended; i++) {
        if (i == MOST_HOPS)
            sleuth->deadline_ns = 0;
        TRY(take_hop(&chain, &ended));
    }
    bool is_suspect = start->pursuit == PURSUE_BAD_POINTER || start->detours;
    name_giver(&chain);
    if (is_suspect && start->detours < MOST_DETOURS && chain.load.summary)
        TRY_TO_PROVE(sleuth, take_detour(&chain, first_step, PURSUE_POINTER));
    if (is_suspect && !start->detours && chain.load.summary && sleuth->history->threads.count > 1)
        TRY_TO_PROVE(sleuth, take_detour(&chain, first_step, PURSUE_INDEX));
    if (!sleuth->origin->kind && start->fault_address >= NULL_PAGE && !start->is_return_address)
        TRY_TO_PROVE(sleuth, judge_unmapped(sleuth, start->fault_address));
    put_in_order(sleuth->origin);
    return NULL;
}
