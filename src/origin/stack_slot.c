// What is read from a stack may have been left there by a frame that is gone: either the reader's
// pointer outlived its frame, or a new frame has not set its variable.
#include <inttypes.h>

#include "origin/chain.h"
#include "origin/library.h"
#include "replay/position_text.h"

enum {
    DEEPEST_OWNER = 64,
    MOST_HOPS = 100,
    RED_ZONE = 128,
    FARTHEST_POINTER = 1 << 20,
};

struct machine_frame stack_owner(struct sleuth *sleuth, uint64_t address)
{
    struct machine_frame frames[DEEPEST_OWNER];
    size_t count = sleuth_machine_frames(sleuth, frames, DEEPEST_OWNER);
    for (size_t i = 1;
         i < count && frames[i].is_return_address && address + RED_ZONE >= frames[0].sp; i++)
        if (address < frames[i].sp)
            return frames[i];
    return (struct machine_frame){0};
}

bool stack_reserves(struct sleuth *sleuth)
{
    struct decoded code = sleuth->machine.code;
    uint64_t own = code.pc, pc, end;
    if (!decoded_is(&code, ZYDIS_CATEGORY_PUSH) ||
        code.operands[0].type != ZYDIS_OPERAND_TYPE_REGISTER ||
        code.operands[0].reg.value != ZYDIS_REGISTER_RAX ||
        !symbols_function_range(sleuth->symbols, own, &pc, &end))
        return false;
    for (; pc < own; pc += code.instruction.length) {
        uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
        decode(pc, bytes, timeline_read(sleuth->timeline, pc, bytes, sizeof bytes), &code);
        if (!decoded_is(&code, ZYDIS_CATEGORY_PUSH) &&
            code.instruction.mnemonic != ZYDIS_MNEMONIC_ENDBR64 &&
            decoded_writes(&code, in_register(RBP)).kind == NOWHERE)
            return false;
    }
    // Hand-written code pushes it to keep it.
    const struct stack stack = sleuth_stack(sleuth);
    return stack.count && !library_own_frame(stack);
}

// Moves to the instruction that took the address which the read's pointer stems from.
static struct error *go_to_address_taken(struct sleuth *sleuth, const struct memory_hop *hop,
                                         bool *found)
{
    DEFER(trail_deinit) struct trail trail = {0};
    struct hop step = {0};
    TRY(trail_start(&trail, sleuth, hop->pointer, PURSUE_POINTER));
    for (int i = 0; i < MOST_HOPS && trail.location.kind != NOWHERE && trail.location.size == 8 &&
                    trail.value - hop->write.to.at + FARTHEST_POINTER < 2 * FARTHEST_POINTER;
         i++)
        TRY(trail_next(&trail, &step));
    *found = step.kind == HOP_INSTRUCTION && step.flow.kind == FLOW_ADDRESS;
    return NULL;
}

// `*is_alive` if the pointer is shown to be for a frame that has not returned.
static struct error *judge_pointer(struct sleuth *sleuth, const struct memory_hop *hop,
                                   const struct origin_step *use, bool *is_alive)
{
    struct origin *origin = sleuth->origin;
    struct whole_hit back, last;
    uint64_t address = hop->write.to.at;
    bool found;
    *is_alive = false;
    TRY(go_to_address_taken(sleuth, hop, &found));
    struct machine_frame owner = stack_owner(sleuth, address);
    if (!found || !owner.sp)
        return NULL;
    struct position taken_at = sleuth->timeline->position;
    int64_t thread_id = sleuth->thread_id;
    struct watch watch = {owner.pc, owner.pc + 1, ACCESS_EXECUTE};
    struct hit frame = {.thread_id = (int32_t)thread_id, .sp = owner.sp};
    TRY(timeline_find(sleuth->timeline,
                      &(struct search){&watch, 1, .accept = hit_is_in_frame, .context = &frame},
                      position_after(taken_at), position_after(hop->read_at), false, &back));
    if ((*is_alive = !back.hit.kind))
        return NULL;
    TRY(sleuth_go(sleuth, taken_at, thread_id));
    const char *name = sleuth_name_memory(sleuth, hop->read.at, hop->read.size);
    struct origin_step taking = sleuth_step(sleuth, "takes the address of %s", name);
    TRY(sleuth_previous(sleuth, back.hit.position, &last));
    TRY(sleuth_go(sleuth, last.hit.kind ? last.hit.position : back.hit.position, thread_id));
    struct origin_step leaving = sleuth_step(sleuth, "returns, which ends the life of %s", name);
    vec_push(&origin->steps, leaving);
    vec_push(&origin->steps, taking);
    origin_conclude(sleuth, "use-after-return",
                    "The cause is a use after return: %s reads %s, whose address was taken by %s. "
                    "Its function returned at position %s.",
                    sleuth_site(sleuth, use), name, sleuth_site(sleuth, &taking),
                    position_format(leaving.position).text);
    return NULL;
}

struct error *judge_stack_hop(struct sleuth *sleuth, const struct memory_hop *hop)
{
    bool is_reserved = stack_reserves(sleuth);
    TRY(sleuth_go(sleuth, hop->read_at, hop->reader));
    is_reserved &= !decoded_is(&sleuth->machine.code, ZYDIS_CATEGORY_POP);
    const char *name = sleuth_name_memory(sleuth, hop->read.at, hop->read.size);
    struct origin_step use = sleuth_step(sleuth, "reads %s, which is not set", name);
    bool is_alive = true;
    if (hop->pointer.kind == FLOW_COMPUTED)
        TRY(judge_pointer(sleuth, hop, &use, &is_alive));
    if (!is_alive || !hop->owner.sp)
        return NULL;
    struct whole_hit call;
    TRY(sleuth_go(sleuth, hop->read_at, hop->reader));
    TRY(sleuth_find_call(sleuth, &hop->owner, &call));
    if (!call.hit.kind ||
        (!is_reserved && position_compare(hop->step.position, call.hit.position) >= 0))
        return NULL;
    vec_push(&sleuth->origin->related, hop->step);
    vec_push(&sleuth->origin->steps, use);
    origin_conclude(sleuth, hop->is_null ? "null-pointer" : "uninitialised",
                    "The %s was never set: %s reads %s, which holds what an earlier call left "
                    "there.",
                    hop->is_null ? "null pointer" : "value", sleuth_site(sleuth, &use), name);
    return NULL;
}
