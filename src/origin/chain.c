#include "origin/chain.h"

#include <inttypes.h>

#include "base/strings.h"
#include "origin/describe.h"
#include "origin/library.h"
#include "replay/position_text.h"

enum {
    MOST_HOPS = 400,
    MOST_JUDGED = 4,   // writes to the heap or by other threads: each costs searches of its own
    MOST_FOLLOWED = 6, // pointers into a stack, likewise
    MOST_DETOURS = 2,
    NULL_PAGE = 65536,
    LOWEST_PROGRAM = 4 << 20,
};

struct chain_state {
    struct sleuth *sleuth;
    const struct chain_start *start;
    struct trail trail;
    uint64_t first_value;
    unsigned stores, judged, judged_late, followed;
    bool computed;       // the value is no longer just a copy
    bool had_rival;      // so it may be an index, and the other part of the sum a null pointer
    bool ends_in_number; // that is not zero
    bool in_allocator;
    bool is_fragment;        // of a value that is not zero as a whole
    bool is_restored;        // the value has just been popped into a register that calls preserve
    struct origin_step load; // the last in time from memory other than a stack; no summary if none
    struct flow load_pointer, load_index;
    struct origin_step giver;     // the first function of the program's that returned it, likewise
    struct origin_step reckoning; // the last arithmetic of the program's on it, likewise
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

// On either side: the last item of an empty array lies below it.
static bool is_near_null(uint64_t address)
{
    return address + NULL_PAGE < (uint64_t)2 * NULL_PAGE;
}

static bool is_null_pointer(const struct chain_state *chain, const struct hop *hop)
{
    bool is_far_member = chain->start->fault_address < LOWEST_PROGRAM && chain->trail.changes < 2;
    return chain->trail.pursuit == PURSUE_BAD_POINTER && !hop->value && !chain->is_fragment &&
           (is_near_null(chain->start->fault_address) || is_far_member);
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
    const char *since = at_start ? "the recording began" : "an exec or a gap in the recording";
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
    else if (chain->reckoning.summary)
        origin_conclude(sleuth, NULL,
                        "The value was computed by %s from 0x%" PRIx64
                        ", which %s has held since %s.",
                        sleuth_site(sleuth, &chain->reckoning), hop->value, place, since);
    else
        origin_conclude(sleuth, NULL, "Nothing wrote to %s: it has held 0x%" PRIx64 " since %s.",
                        place, hop->value, since);
    return NULL;
}

static void end_at_write(struct chain_state *chain, const struct hop *hop)
{
    struct sleuth *sleuth = chain->sleuth;
    struct origin_step step = hop_ending(sleuth, hop);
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
    if (block.start && chain->first_value - block.start - 1 < block.size)
        origin_conclude(sleuth, NULL,
                        "The value is not the start of a block: it points %" PRIu64
                        " bytes into a %" PRIu64 "-byte one that was allocated by %s.",
                        chain->first_value - block.start, block.size,
                        sleuth_site(sleuth, &block.allocation));
    else if (block.start)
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
        sleuth_step(sleuth, "overwrites the %s: writes %s", what, hop_store_text(sleuth, hop));
    vec_push(&sleuth->origin->steps, step);
    origin_conclude(sleuth, "smashed-stack",
                    "The cause is a smashed stack: %s overwrote a %s, at position %s.",
                    sleuth_site(sleuth, &step), what, position_format(step.position).text);
}

// Most writes to a stack are read back within the same frame, without a pointer.
static bool is_stack_hop_suspect(struct chain_state *chain, const struct memory_hop *hop)
{
    if (chain->trail.passed_over.count) // the write that was found need not be the last
        return false;
    struct machine_frame owner = stack_owner(chain->sleuth, hop->write.to.at);
    return (hop->owner.sp && (owner.sp != hop->owner.sp || owner.pc != hop->owner.pc ||
                              stack_reserves(chain->sleuth))) ||
           (hop->pointer.kind == FLOW_COMPUTED && chain->followed++ < MOST_FOLLOWED);
}

// A value may be copied any number of times after the harm was done. That shows as rubbish written
// over a good pointer, or as a write by an allocator.
static bool is_worth_judging(struct chain_state *chain, const struct memory_hop *hop)
{
    if (chain->judged++ < MOST_JUDGED)
        return true;
    const struct machine *machine = &chain->sleuth->machine;
    bool spoils = hop->write.value && !machine_maps(machine, hop->write.value) &&
                  machine_maps(machine, hop->write.old_value);
    return (chain->in_allocator || spoils) && chain->judged_late++ < MOST_JUDGED;
}

// Returns with the sleuth before the write, unless the cause has been named.
static struct error *take_store(struct chain_state *chain, struct memory_hop *hop, bool is_last)
{
    struct sleuth *sleuth = chain->sleuth;
    struct origin *origin = sleuth->origin;
    bool on_stack = sleuth_is_stack(sleuth, hop->write.to.at);
    bool is_shared = sleuth->thread_id != hop->reader;
    bool is_routine = !is_last && !is_shared && saves_register(sleuth, &hop->write);
    bool is_suspect = on_stack && is_stack_hop_suspect(chain, hop);
    if (is_routine && !is_suspect)
        return NULL;
    hop->step = is_last ? hop_ending(sleuth, &hop->write)
                        : sleuth_step(sleuth, "writes %s", hop_store_text(sleuth, &hop->write));
    size_t count = origin->steps.count;
    if (!is_routine)
        add_step(chain, hop->step, on_stack && !is_last);
    bool is_static = target_module_at(sleuth->target, hop->write.to.at);
    bool is_judged = ((!on_stack && !is_static) || is_shared) && is_worth_judging(chain, hop);
    if (is_suspect)
        TRY_TO_PROVE(sleuth, judge_stack_hop(sleuth, hop));
    if (!origin->cause && is_judged)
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
        chain->load_pointer =
            machine_address_flow(&sleuth->machine, operand, from.at, PURSUE_POINTER);
        chain->load_index = machine_address_flow(&sleuth->machine, operand, from.at, PURSUE_INDEX);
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

// The sleuth stands before the instruction that reads the trail's value.
static void note_reading(struct chain_state *chain, struct memory_hop *hop)
{
    struct sleuth *sleuth = chain->sleuth;
    struct location from = chain->trail.location;
    if (from.kind != IN_MEMORY)
        return;
    const ZydisDecodedOperand *operand = machine_operand_at(&sleuth->machine, from.at, false);
    hop->read = from;
    if (operand)
        hop->pointer = machine_address_flow(&sleuth->machine, operand, from.at, PURSUE_POINTER);
    if (sleuth_is_stack(sleuth, from.at))
        hop->owner = stack_owner(sleuth, from.at);
}

// Arithmetic in a register is a step too, unless it only leads from a pointer to a member.
static void note_reckoning(struct chain_state *chain, const struct hop *hop)
{
    struct sleuth *sleuth = chain->sleuth;
    uint64_t input = chain->trail.value;
    if (hop->flow.kind != FLOW_COMPUTED || hop->value == input || !input ||
        machine_maps(&sleuth->machine, input) || library_own_frame(sleuth_stack(sleuth)))
        return;
    struct origin_step step =
        sleuth_step(sleuth, "computes 0x%" PRIx64 " from 0x%" PRIx64, hop->value, input);
    if (is_same_line(sleuth->origin->steps.items, &step))
        return;
    if (!chain->reckoning.summary)
        chain->reckoning = step;
    if (hop->to.kind != IN_MEMORY)
        add_step(chain, step, true);
}

// The crash's own summary takes any small address for a null pointer.
static void deny_null(struct chain_state *chain)
{
    struct origin *origin = chain->sleuth->origin;
    if (chain->start->fault_address - 1 < NULL_PAGE - 1 && !origin->kind && chain->ends_in_number &&
        !chain->had_rival && chain->trail.pursuit == PURSUE_BAD_POINTER)
        origin->cause = arena_printf(
            &origin->arena, "Here, though, a number was used as a pointer. %s", origin->cause);
}

static struct error *take_hop(struct chain_state *chain, bool *ended)
{
    struct sleuth *sleuth = chain->sleuth;
    struct memory_hop hop = {.read_at = chain->trail.position, .reader = chain->trail.thread_id};
    const struct hop *write = &hop.write;
    uint64_t reader_sp = sleuth->machine.cpu.gpr[RSP];
    unsigned size = chain->trail.value ? chain->trail.location.size : 0;
    note_reading(chain, &hop);
    TRY(trail_next(&chain->trail, &hop.write));
    chain->had_rival |= write->flow.rival.kind != NOWHERE;
    chain->is_fragment |= write->to.kind == IN_MEMORY && write->to.size < size;
    bool is_last = chain->trail.location.kind == NOWHERE;
    *ended = true;
    chain->ends_in_number = is_last && write->value && write->kind != HOP_LOST;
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
        note_reckoning(chain, write);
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
                                                string_equal(origin->kind, "use-after-return") ||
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
    struct chain_state chain = {.sleuth = sleuth,
                                .start = start,
                                .had_rival = start->flow.rival.kind != NOWHERE,
                                .in_allocator = start->starts_in_allocator};
    TRY(trail_start(&chain.trail, sleuth, start->flow, start->pursuit));
    chain.first_value = chain.trail.value;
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
    deny_null(&chain);
    if (is_suspect && start->detours < MOST_DETOURS && chain.load.summary)
        TRY_TO_PROVE(sleuth, take_detour(&chain, first_step, PURSUE_POINTER));
    if (is_suspect && !start->detours && chain.load.summary && sleuth->history->threads.count > 1)
        TRY_TO_PROVE(sleuth, take_detour(&chain, first_step, PURSUE_INDEX));
    if (!sleuth->origin->kind && !is_near_null(start->fault_address) && !start->is_return_address)
        TRY_TO_PROVE(sleuth, judge_unmapped(sleuth, start->fault_address));
    put_in_order(sleuth->origin);
    return NULL;
}
