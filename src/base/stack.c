#include "base/stack.h"

const char *frame_trust_name(enum frame_trust trust)
{
    static const char *const names[] = {
        [TRUST_REGISTERS] = "registers",
        [TRUST_CFI] = "cfi",
        [TRUST_FRAME_POINTER] = "frame-pointer",
        [TRUST_SCAN] = "scan",
        [TRUST_RUNTIME] = "runtime",
        [TRUST_LISTING] = "listing",
    };
    return names[trust];
}

const char *stack_end_name(enum stack_end end)
{
    static const char *const names[] = {
        [STACK_END_UNKNOWN] = "unknown",
        [STACK_END_COMPLETE] = "complete",
        [STACK_END_NO_CONTEXT] = "no-context",
        [STACK_END_NO_MEMORY] = "no-memory",
        [STACK_END_LOST] = "lost",
        [STACK_END_TOO_DEEP] = "too-deep",
    };
    return names[end];
}

const char *wait_kind_name(enum wait_kind kind)
{
    static const char *const names[] = {
        [WAIT_NONE] = "none",
        [WAIT_MUTEX] = "mutex",
        [WAIT_RWLOCK_READ] = "rwlock-read",
        [WAIT_RWLOCK_WRITE] = "rwlock-write",
        [WAIT_JOIN] = "join",
        [WAIT_CRITICAL_SECTION] = "critical-section",
        [WAIT_MONITOR] = "monitor",
        [WAIT_SYNCHRONIZER] = "synchronizer",
    };
    return names[kind];
}
