// Gives thread triage the waits of .NET's managed threads.
#include "dotnet/clr_waits.h"
#include "threads/extend.h"

static bool resolve(struct triage *triage, const struct triaged_thread *thread,
                    struct lock_wait *out)
{
    struct clr *clr = clr_if_open(triage->target);
    if (!clr || thread->reading.top == READING_NO_WAIT)
        return false;
    bool timed = false;
    const struct frame *frame = thread->stack.frames, *end = frame + thread->stack.count;
    for (; frame < end && frame->trust != TRUST_RUNTIME; frame++)
        timed |= frame->function && strstr(frame->function, "cond_timedwait");
    if (frame == end || !clr_find_wait(clr, thread->thread, &out->wait))
        return false;
    out->wait.timed = timed;
    return true;
}

static const struct wait_resolver dotnet_resolver = {resolve};
REGISTER(wait_resolvers, dotnet_resolver);
