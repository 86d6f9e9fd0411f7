// A scatter that faults keeps what it has stored, and its mask says what is left. A replay stops
// before the instruction, so both go into the log.
#include "runtime/record/runtime.h"

static int64_t index_of(const struct packed_vectors *vectors, unsigned element)
{
    const struct scatter *scatter = &hot.scatter;
    unsigned number = scatter->index, at = element * scatter->index_size;
    const uint8_t *bytes = number >= 16 ? &vectors->zmm_upper[number - 16][at]
                           : at >= 32   ? &vectors->zmm_high[number][at - 32]
                           : at >= 16   ? &vectors->ymm_high[number][at - 16]
                                        : &vectors->legacy.xmm[number][at];
    int64_t index = 0;
    memcpy(&index, bytes, scatter->index_size);
    return scatter->index_size == 4 ? (int32_t)index : index;
}

void scatter_log_progress(struct thread *t)
{
    struct scatter *scatter = &hot.scatter;
    struct packed_vectors vectors;
    vectors_save(&xsave_layout, &t->vectors);
    vectors_pack(&xsave_layout, &t->vectors, &vectors);
    uint64_t done =
        scatter->mask & ~vectors.opmask[scatter->mask_register] & ((1U << scatter->count) - 1);
    scatter->mask = 0;
    if (!done)
        return;
    log_interrupt(t);
    log_vectors(&t->vectors);
    for (; done; done &= done - 1) {
        uint64_t offset = (uint64_t)index_of(&vectors, __builtin_ctzll(done)) * scatter->scale;
        const struct operand element = {.displacement = (int64_t)(offset + scatter->displacement),
                                        .flags = scatter->flags,
                                        .base = scatter->base,
                                        .index = NO_REGISTER};
        log_memory(operand_address(&element, &t->cpu), scatter->element_size, WRITE_BY_KERNEL);
    }
}
