#include "threads/futex_call.h"

#include <linux/futex.h>

bool futex_call_read(const struct target *target, const struct system_call *call,
                     struct futex_call *out)
{
    bool x64 = target->cpu == CPU_X86_64;
    if (!call->known || target->os != OS_LINUX || (!x64 && target->cpu != CPU_AARCH64))
        return false;
    // A timed wait that was once interrupted goes on as restart_syscall, with its arguments intact.
    int64_t futex = x64 ? 202 : 98, restart = x64 ? 219 : 128;
    *out = (struct futex_call){
        .address = call->args[0],
        .operation = (uint32_t)call->args[1] & FUTEX_CMD_MASK,
        .private = call->args[1] & FUTEX_PRIVATE_FLAG,
        .value = (uint32_t)call->args[2],
        .timed = call->args[3] != 0,
    };
    return call->number == futex || (call->number == restart && out->timed);
}

bool futex_call_is_plain_wait(const struct futex_call *call)
{
    return call->operation == FUTEX_WAIT || call->operation == FUTEX_WAIT_BITSET;
}
