// Waits on the handles of threads and mutexes.
#include "target/windows.h"
#include "threads/extend.h"
#include "threads/windows_frames.h"

enum {
    MOST_HANDLES = 64,
    WAIT_ALL = 0,
    WAIT_FRAME_SIZE = 0xc0,
};

// WaitForSingleObjectEx may repeat the call, so a register that it preserves points to the
// time-out in its frame, which is negative for being relative.
static bool holds_time_out(struct target *target, const struct registers *registers)
{
    static const uint8_t preserved[] = {X64_RBX, X64_RSI, X64_RDI, X64_R12,
                                        X64_R13, X64_R14, X64_R15};
    for (size_t i = 0; i < COUNT_OF(preserved); i++) {
        uint64_t address = registers->value[preserved[i]], time;
        if (address - registers->value[X64_RSP] < WAIT_FRAME_SIZE &&
            target_read_pointer(target, address, &time) && (int64_t)time < 0)
            return true;
    }
    return false;
}

// A mutex that is free or the waiter's own, or a thread that has ended, holds nobody up.
static bool describe(struct target *target, const struct thread *waiter, uint64_t value,
                     struct lock_wait *out)
{
    const struct handle *handle = windows_find_handle(target->windows, value);
    if (!handle || (handle->kind != HANDLE_THREAD && handle->kind != HANDLE_MUTEX))
        return false;
    if (!handle->has_details)
        target_note(target, "the dump lists handles without their threads and owners: take it "
                            "with a current dbghelp.dll and MiniDumpWithHandleData (procdump -ma)");
    else if (!handle->thread_id ||
             (handle->kind == HANDLE_MUTEX && handle->thread_id == waiter->id))
        return false;
    out->wait.kind = handle->kind == HANDLE_THREAD ? WAIT_JOIN : WAIT_MUTEX;
    out->wait.owner_id = handle->thread_id;
    // Windows releases the mutexes of a thread that ends, so an absent owner is elsewhere.
    out->shared = true;
    if (handle->kind == HANDLE_MUTEX) {
        out->wait.address = value;
        out->wait.name = handle->name;
    }
    return true;
}

static bool resolve_multiple(struct target *target, const struct thread *waiter,
                             const struct call_arguments *arguments, struct lock_wait *out)
{
    uint32_t count = (uint32_t)arguments->values[0];
    // A wait for any of several depends on no one thread.
    if (count > MOST_HANDLES ||
        (count > 1 && (arguments->lacks_third || (uint32_t)arguments->values[2] != WAIT_ALL)))
        return false;
    size_t word = cpu_info(target->cpu)->pointer_size;
    uint64_t value;
    out->wait.timed = arguments->values[4] != 0;
    for (size_t i = 0; i < count; i++)
        if (target_read_pointer(target, arguments->values[1] + i * word, &value) &&
            describe(target, waiter, value, out))
            return true;
    return false;
}

static bool resolve(struct triage *triage, const struct triaged_thread *thread,
                    struct lock_wait *out)
{
    struct target *target = triage->target;
    size_t frame;
    if (!windows_is_in_system_wait(target, thread) ||
        windows_find_section_frame(&thread->stack, &frame))
        return false;
    bool is_single = windows_is_in_call(&thread->stack, "WaitForSingleObject");
    if (!is_single && !windows_is_in_call(&thread->stack, "WaitForMultipleObjects"))
        return false;
    if (!target->windows->has_handles) {
        target_note(target, "the dump has no handle data, so waits for threads and mutexes are "
                            "not followed: take it with MiniDumpWithHandleData (procdump -ma)");
        return false;
    }
    struct call_arguments arguments = windows_call_arguments(triage, thread);
    if (!arguments.known)
        return false;
    if (!is_single)
        return resolve_multiple(target, thread->thread, &arguments, out);
    out->wait.timed = arguments.lacks_third ? holds_time_out(target, &thread->thread->registers)
                                            : arguments.values[2] != 0;
    return describe(target, thread->thread, arguments.values[0], out);
}

static const struct wait_resolver handle_resolver = {resolve};
REGISTER(wait_resolvers, handle_resolver);
