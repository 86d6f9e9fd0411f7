// Calls that act on a range of addresses without changing what is mapped there. Volatile parts of
// the range lie elsewhere, so such a call is made once for each part.
#include "runtime/record/calls.h"

enum {
    ADVICE_DONTNEED_LOCKED = 24,
    ADVICE_GUARD_INSTALL = 102,
};

// As in the kernel, a hole makes it fail, but only after the rest has been done.
static long run_by_parts(const struct call *call)
{
    uint64_t start = call->args[0], end = start + call->args[1];
    long outcome = 0;
    for (uint64_t at = start, next; at < end; at = next) {
        const struct volatile_range *range = volatile_next(at, end);
        next = !range ? end : range->start > at ? range->start : MIN(range->end, end);
        uint64_t third = call->args[2];
        if (call->number == SYS_mincore)
            third = reachable(third + (at - start) / GUEST_PAGE);
        long result = raw_syscall(call->number, (long)reachable(at), (long)(next - at), (long)third,
                                  (long)call->args[3], (long)call->args[4], (long)call->args[5]);
        if (result && result != -ENOMEM)
            return result;
        outcome = result ? result : outcome;
    }
    return outcome;
}

static bool has_several_parts(const struct call *call)
{
    uint64_t start = call->args[0], end = start + call->args[1];
    const struct volatile_range *range = volatile_next(start, end);
    return range && (range->start > start || range->end < end);
}

static long record_range(struct thread *t, const struct call *call)
{
    if (!has_several_parts(call))
        return call_record(t, call, rule_of_call(call));
    if (call->number == SYS_mincore)
        guards_remove(t, 0, UINT64_MAX);
    long result = run_by_parts(call);
    call_finish(t, call, result);
    if (call->number == SYS_mincore)
        log_memory(call->args[2], page_up(call->args[1]) / GUEST_PAGE, WRITE_BY_KERNEL);
    return result;
}

// Volatile memory is read afresh in any case.
static void log_discard(uint64_t at, uint64_t end)
{
    for (const struct volatile_range *range; (range = volatile_next(at, end)); at = range->end)
        if (range->start > at)
            LOG_EFFECT(RECORD_DISCARD, at, range->start - at);
    if (at < end)
        LOG_EFFECT(RECORD_DISCARD, at, end - at);
}

static void record_madvise(struct thread *t, struct call *call)
{
    uint64_t start = call->args[0], size = page_up(call->args[1]);
    int advice = (int)call->args[2];
    // The first is as on a kernel before 6.13. The second is for anonymous memory only.
    if (advice == ADVICE_GUARD_INSTALL ||
        (advice == MADV_FREE && size &&
         SYS(madvise, reachable(start), GUEST_PAGE, MADV_FREE) == -EINVAL)) {
        call_finish(t, call, -EINVAL);
        return;
    }
    if (advice == MADV_FREE) // would let the kernel discard the pages at any time
        call->args[2] = advice = MADV_DONTNEED;
    bool discards = advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED;
    if (discards && !prepare_change(t, start, size))
        return;
    long result = record_range(t, call);
    if (discards && (!result || result == -ENOMEM))
        log_discard(start, start + size);
}

bool record_range_call(struct thread *t, struct call *call)
{
    switch (call->number) {
    case SYS_madvise:
        record_madvise(t, call);
        return true;
    case SYS_msync:
    case SYS_mincore:
    case SYS_mlock:
    case SYS_mlock2:
    case SYS_munlock:
    case SYS_mbind:
        record_range(t, call);
        return true;
    default:
        return false;
    }
}
