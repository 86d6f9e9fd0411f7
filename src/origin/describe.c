#include "origin/describe.h"

#include <inttypes.h>

const char *hop_store_text(struct sleuth *sleuth, const struct hop *hop)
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

struct origin_step hop_ending(struct sleuth *sleuth, const struct hop *hop)
{
    uint64_t number = sleuth->machine.cpu.gpr[RAX], first = sleuth->machine.cpu.gpr[RDI];
    bool in_memory = hop->to.kind == IN_MEMORY;
    if (hop->kind == HOP_OTHER_PROCESS)
        return sleuth_step(sleuth, "finds that another process wrote %s",
                           hop_store_text(sleuth, hop));
    if (hop->kind == HOP_MAPPED)
        return sleuth_step(sleuth, "maps the memory at 0x%" PRIx64 ", which is never written",
                           hop->to.at);
    if (hop->kind == HOP_KERNEL && in_memory && is_system_call(sleuth))
        return sleuth_step(sleuth,
                           "makes system call %" PRIu64 " (first argument %" PRId64
                           "), in which the kernel writes %s",
                           number, (int64_t)first, hop_store_text(sleuth, hop));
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
        return sleuth_step(sleuth, "writes the constant %s", hop_store_text(sleuth, hop));
    return sleuth_step(sleuth, "produces the constant 0x%" PRIx64, hop->value);
}
