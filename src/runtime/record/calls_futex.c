// Futexes. The kernel changes a few futex words by itself; those changes must happen, or at least
// be logged, while we hold the token.
#include "runtime/record/calls.h"

enum {
    MOST_ROBUST_FUTEXES = 2048,
    LOCK_PI_2 = 13,
};

static void log_word(uint64_t address)
{
    if (!volatile_at(address))
        log_memory(address, sizeof(uint32_t), WRITE_BY_KERNEL);
}

// The kernel would set the bit at some moment while the owner runs, and make its unlock fail.
static void announce_waiter(struct thread *t, uint64_t address)
{
    uint32_t word;
    if (volatile_at(address) || !guest_read(&word, address, sizeof word) || !word ||
        word & FUTEX_WAITERS)
        return;
    word |= FUTEX_WAITERS;
    log_interrupt(t);
    guest_write(address, &word, sizeof word);
}

void record_futex(struct thread *t, struct call *call)
{
    uint64_t first = call->args[0], second = call->args[4];
    uint32_t word = 0;
    switch (call->args[1] & FUTEX_CMD_MASK) {
    case FUTEX_WAIT:
    case FUTEX_WAIT_BITSET:
        call_record(t, call, RULE(WAITS));
        break;
    case FUTEX_LOCK_PI:
    case LOCK_PI_2:
        announce_waiter(t, first);
        guest_read(&word, first, sizeof word);
        if (call_record(t, call, RULE(word || volatile_at(first) ? WAITS : QUICK)) != INTERRUPTED)
            log_word(first);
        break;
    case FUTEX_TRYLOCK_PI:
    case FUTEX_UNLOCK_PI:
        if (call_record(t, call, RULE(QUICK)) != INTERRUPTED)
            log_word(first);
        break;
    case FUTEX_WAIT_REQUEUE_PI:
        if (call_record(t, call, RULE(WAITS)) != INTERRUPTED)
            log_word(second);
        break;
    case FUTEX_WAKE_OP:
    case FUTEX_CMP_REQUEUE_PI:
        if (call_record(t, call, RULE(QUICK)) != INTERRUPTED)
            log_word(second);
        break;
    default:
        call_record(t, call, RULE(QUICK));
    }
}

// `entry` is odd for a priority-inheriting futex, whose waiters the kernel wakes by itself.
static void abandon(const struct thread *t, uint64_t entry, long offset)
{
    uint64_t address = (entry & ~(uint64_t)1) + offset;
    uint32_t word[2], marked[2];
    int outcome = 0;
    while (!outcome && guest_read(word, address, sizeof *word) &&
           (word[0] & FUTEX_TID_MASK) == (uint32_t)t->tid) {
        marked[0] = (word[0] & FUTEX_WAITERS) | FUTEX_OWNER_DIED;
        outcome = safe_exchange((void *)reachable(address), word, marked, sizeof *word);
    }
    if (outcome <= 0)
        return;
    log_word(address);
    if (!(entry & 1))
        SYS(futex, reachable(address), FUTEX_WAKE, 1);
}

void robust_futexes_abandon(struct thread *t)
{
    struct robust_list_head head;
    uint64_t address = 0, size;
    if (SYS(get_robust_list, 0, &address, &size) || !guest_read(&head, address, sizeof head))
        return;
    uint64_t entry = (uint64_t)head.list.next, next;
    for (unsigned i = 0; i < MOST_ROBUST_FUTEXES && entry != address; i++, entry = next) {
        if (!guest_read(&next, entry & ~(uint64_t)1, sizeof next))
            break;
        abandon(t, entry, head.futex_offset);
    }
    if (head.list_op_pending)
        abandon(t, (uint64_t)head.list_op_pending, head.futex_offset);
    SYS(set_robust_list, NULL, sizeof head);
}
