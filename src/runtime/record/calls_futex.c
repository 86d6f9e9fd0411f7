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

// The kernel would change a priority-inheriting futex at moments of its own, so these are built
// from plain waits. With one thread running at a time, there is no priority to inherit.
static void wait_for_owner(struct thread *t, const struct call *call, uint32_t word)
{
    uint64_t operation = call->args[1];
    bool by_wall_clock =
        operation & FUTEX_CLOCK_REALTIME || (operation & FUTEX_CMD_MASK) != LOCK_PI_2;
    const struct call wait = {SYS_futex,
                              {call->args[0],
                               FUTEX_WAIT_BITSET | (by_wall_clock ? FUTEX_CLOCK_REALTIME : 0), word,
                               reachable(call->args[3]), 0, FUTEX_BITSET_MATCH_ANY}};
    long result = call_execute(t, &wait, WAITS);
    if (result == -ETIMEDOUT || result == -EINVAL || result == -EFAULT)
        call_finish(t, call, result); // otherwise the program makes its call again
}

static void record_lock_pi(struct thread *t, const struct call *call, bool only_try)
{
    uint64_t address = call->args[0];
    uint32_t word;
    guest_read(&word, address, sizeof word);
    uint32_t owner = word & FUTEX_TID_MASK;
    if (!owner) {
        call_finish(t, call, 0);
        word |= (uint32_t)t->tid;
        guest_write(address, &word, sizeof word);
    } else if (owner == (uint32_t)t->tid || only_try) {
        call_finish(t, call, owner == (uint32_t)t->tid ? -EDEADLK : -EAGAIN);
    } else {
        log_interrupt(t);
        word |= FUTEX_WAITERS;
        guest_write(address, &word, sizeof word);
        wait_for_owner(t, call, word);
    }
}

static void record_unlock_pi(struct thread *t, const struct call *call)
{
    uint32_t word;
    guest_read(&word, call->args[0], sizeof word);
    bool owns = (word & FUTEX_TID_MASK) == (uint32_t)t->tid;
    call_finish(t, call, owns ? 0 : -EPERM);
    if (owns && guest_write(call->args[0], &(uint32_t){0}, sizeof word))
        SYS(futex, call->args[0], FUTEX_WAKE, INT32_MAX);
}

static void record_pi(struct thread *t, const struct call *call, unsigned command)
{
    uint64_t address = call->args[0];
    if (volatile_at(address) || address % sizeof(uint32_t) || !guest_can_write(address))
        call_record(t, call, RULE(WAITS));
    else if (command == FUTEX_UNLOCK_PI)
        record_unlock_pi(t, call);
    else
        record_lock_pi(t, call, command == FUTEX_TRYLOCK_PI);
}

void record_futex(struct thread *t, struct call *call)
{
    unsigned command = (unsigned)call->args[1] & FUTEX_CMD_MASK;
    switch (command) {
    case FUTEX_WAIT:
    case FUTEX_WAIT_BITSET:
        call_record(t, call, RULE(WAITS));
        break;
    case FUTEX_LOCK_PI:
    case LOCK_PI_2:
    case FUTEX_TRYLOCK_PI:
    case FUTEX_UNLOCK_PI:
        record_pi(t, call, command);
        break;
    case FUTEX_WAIT_REQUEUE_PI:
    case FUTEX_CMP_REQUEUE_PI:
        call_finish(t, call, -ENOSYS);
        break;
    case FUTEX_WAKE_OP:
        if (call_record(t, call, RULE(QUICK)) != INTERRUPTED)
            log_word(call->args[4]);
        break;
    default:
        call_record(t, call, RULE(QUICK));
    }
}

// `entry` is odd for a priority-inheriting futex. In shared memory, the kernel wakes its waiters.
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
    if (!(entry & 1) || !volatile_at(address))
        SYS(futex, reachable(address), FUTEX_WAKE, INT32_MAX);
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
