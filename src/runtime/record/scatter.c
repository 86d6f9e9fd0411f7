// A scatter that faults keeps what it has stored, and its mask says what is left. A replay stops
// before the instruction, so both go into the log.
#include "runtime/lanes.h"
#include "runtime/record/runtime.h"

void scatter_log_progress(struct thread *t)
{
    struct operand operand;
    struct packed_vectors vectors;
    memcpy(&operand, hot.scatter_operand, sizeof operand);
    vectors_save(&xsave_layout, &t->vectors);
    vectors_pack(&xsave_layout, &t->vectors, &vectors);
    uint64_t *mask = &vectors.opmask[operand.selector];
    *mask = hot.scatter_mask & ~*mask;
    hot.scatter_mask = 0;
    uint64_t done = lanes_chosen(&operand, &vectors), first = operand_address(&operand, &t->cpu);
    if (!done)
        return;
    log_interrupt(t);
    log_vectors(&t->vectors);
    for (; done; done &= done - 1)
        log_memory(lane_address(&operand, first, __builtin_ctzll(done), &vectors),
                   lane_size(&operand), WRITE_BY_KERNEL);
}
