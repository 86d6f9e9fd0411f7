// A lock records its owner but not its waiters. So the lock is taken from the waiter's side: it is
// the one object that the runtime reports as held by the frames that do the waiting.
#include "dotnet/clr_waits.h"

#include <inttypes.h>

#include "base/strings.h"
#include "dotnet/clr_gc.h"
#include "dotnet/clr_statics.h"

enum {
    WAITING_FRAME_LIMIT = 12,
    NATIVE_STACK_LIMIT = 64 * 1024,
    // In the word before an object.
    HEADER_KIND = 0x0c000000,
    HEADER_HOLDS_INDEX = 0x08000000,
    HEADER_INDEX = 0x03ffffff,
};

struct awaited {
    enum wait_kind kind;
    uint64_t object;
    uint32_t sync_block;
    const char *name;
};

struct waiting {
    enum wait_kind kind; // by the frames' names; WAIT_NONE if there are none of the runtime's
    uint64_t end;        // the stack pointer of the program's own frame
};

static enum wait_kind kind_of_method(const char *name)
{
    if (string_starts(name, "System.Threading.Monitor.") && strstr(name, "Enter"))
        return WAIT_MONITOR;
    if (string_starts(name, "System.Threading.Lock.") && strstr(name, "Enter"))
        return WAIT_MUTEX;
    return string_starts(name, "System.Threading.Thread.") && strstr(name, "Join") ? WAIT_JOIN
                                                                                   : WAIT_NONE;
}

// False if the thread is in some other wait of the runtime's.
static bool read_waiting_frames(struct clr *clr, const struct clr_thread *thread,
                                struct waiting *out)
{
    DEFER(vec_deinit) clr_frame_vec frames = {0};
    clr_read_frames(clr, thread, WAITING_FRAME_LIMIT, &frames);
    bool is_named = false;
    vec_each (frame, &frames) {
        if (!frame->method)
            continue;
        const char *name = frame->method->name;
        enum wait_kind kind = kind_of_method(name);
        out->end = frame->sp;
        if (kind != WAIT_NONE && (out->kind == WAIT_NONE || out->kind == kind))
            out->kind = kind;
        else if (out->kind != WAIT_NONE || !(string_starts(name, "System.Threading.WaitHandle.") ||
                                             string_starts(name, "ILStubClass.")))
            return out->kind != WAIT_NONE || !(is_named || frame->transition);
        is_named = true;
    }
    return false;
}

static bool read_monitor(struct clr *clr, uint32_t index, struct clr_monitor *out)
{
    return DAC_CALL(clr->dac, clr->sos, SOS_SYNC_BLOCK, DAC_VALUE(index), DAC_OUT(&out->data)) &&
           !out->data.is_free && clr_monitor_waiters(out);
}

static bool native_frames_hold(struct clr *clr, const struct thread *thread, uint64_t end,
                               uint64_t value)
{
    uint64_t sp = ALIGN_DOWN(thread->registers.value[cpu_info(clr->view->cpu)->sp], CLR_WORD);
    for (uint64_t at = sp; at < end && at - sp < NATIVE_STACK_LIMIT; at += CLR_WORD)
        if (clr_word(clr, at) == value)
            return true;
    return false;
}

// Where the compiler calls the runtime's helper directly, no frame says that a monitor is being
// entered. Then the helper's own frames must hold the sync block as well.
static bool consider(struct clr *clr, const struct thread *thread, const struct waiting *waiting,
                     uint64_t object, struct awaited *out)
{
    *out = (struct awaited){waiting->kind, .object = object};
    if (waiting->kind == WAIT_MUTEX || waiting->kind == WAIT_JOIN)
        return clr_type_derives(clr, clr_type_of(clr, object),
                                waiting->kind == WAIT_JOIN ? "System.Threading.Thread"
                                                           : "System.Threading.Lock");
    uint32_t header = (uint32_t)clr_number(clr, object - sizeof header, sizeof header);
    struct clr_monitor monitor;
    out->kind = WAIT_MONITOR;
    out->sync_block = header & HEADER_INDEX;
    return (header & HEADER_KIND) == HEADER_HOLDS_INDEX &&
           read_monitor(clr, out->sync_block, &monitor) && monitor.data.object == object &&
           (waiting->kind == WAIT_MONITOR ||
            native_frames_hold(clr, thread, waiting->end, monitor.data.address));
}

static bool is_held_for_wait(struct clr *clr, const struct dacp_stack_reference *reference,
                             const struct waiting *waiting)
{
    if (reference->source_kind != STACK_SOURCE_CODE)
        return (reference->source ? reference->source : reference->address) < waiting->end;
    const struct clr_method *method = clr_method_at(clr, reference->source);
    return method && reference->sp < waiting->end && kind_of_method(method->name) != WAIT_NONE;
}

static const char *name_lock(struct clr *clr, uint64_t object)
{
    if (!clr->static_values.count) {
        DEFER(vec_deinit) clr_static_vec statics = {0};
        clr_find_statics(clr, &statics);
        map_slot(&clr->static_values, 0);
        vec_each (entry, &statics)
            map_slot(&clr->static_values, clr_word(clr, entry->slot))->pointer =
                arena_copy(&clr->arena, entry, sizeof *entry);
    }
    const struct clr_static *entry = map_get(&clr->static_values, object);
    const struct clr_type *type = clr_type_of(clr, object);
    if (entry)
        return clr_static_name(clr, entry);
    return type ? arena_printf(&clr->arena, "%s@%" PRIx64, type->name, object) : NULL;
}

static struct awaited find_awaited(struct clr *clr, const struct thread *thread)
{
    const struct clr_thread own = {
        .data.os_id = (uint32_t)(thread->inner_id ? thread->inner_id : thread->id)};
    struct waiting waiting = {0};
    if (!read_waiting_frames(clr, &own, &waiting))
        return (struct awaited){0};
    DEFER(vec_deinit) clr_reference_vec references = {0};
    if (!clr_read_references(clr, &own, &references))
        dac_survive_crash(clr->dac); // one thread's wait must not cost the others' stacks
    struct awaited found = {0}, candidate;
    vec_each (reference, &references) {
        if (!reference->object || reference->object == found.object ||
            !is_held_for_wait(clr, reference, &waiting) ||
            !consider(clr, thread, &waiting, reference->object, &candidate))
            continue;
        if (found.object)
            return (struct awaited){.kind = waiting.kind};
        found = candidate;
    }
    if (!found.object)
        found.kind = waiting.kind;
    else if (found.kind != WAIT_JOIN)
        found.name = name_lock(clr, found.object);
    return found;
}

static int64_t os_id_of(struct clr *clr, uint64_t thread)
{
    struct dacp_thread data = {0};
    if (thread && thread != UINT64_MAX) // the latter: its owner has ended
        DAC_CALL(clr->dac, clr->sos, SOS_THREAD, DAC_VALUE(thread), DAC_OUT(&data));
    return clr_os_thread(clr, data.os_id) ? data.os_id : 0;
}

// A Lock holds an OS id where the field is unsigned, else the runtime's own.
static int64_t lock_owner(struct clr *clr, uint64_t object)
{
    const struct clr_field *field =
        clr_field_named(clr, clr_type_of(clr, object), "_owningThreadId");
    uint64_t id = field ? clr_number(clr, object + CLR_WORD + field->data.offset, 4) : 0, thread;
    if (!id || field->data.element != ELEMENT_I4)
        return (int64_t)id;
    DAC_CALL(clr->dac, clr->sos, SOS_THREAD_BY_ID, DAC_VALUE(id), DAC_OUT(&thread));
    return os_id_of(clr, thread);
}

static int64_t owner_of(struct clr *clr, const struct awaited *awaited)
{
    struct clr_monitor monitor;
    if (awaited->kind == WAIT_MUTEX)
        return lock_owner(clr, awaited->object);
    if (awaited->kind == WAIT_JOIN)
        return os_id_of(clr, clr_word(clr, clr_field_address(clr, awaited->object,
                                                             "_DONT_USE_InternalThread")));
    return read_monitor(clr, awaited->sync_block, &monitor) && monitor.data.held & 1
               ? os_id_of(clr, monitor.data.owner)
               : 0;
}

bool clr_find_wait(struct clr *clr, const struct thread *thread, struct wait *out)
{
    const struct awaited *awaited = map_get(&clr->waits, thread->id);
    if (!awaited) {
        struct awaited found = find_awaited(clr, thread);
        awaited = map_slot(&clr->waits, thread->id)->pointer =
            arena_copy(&clr->arena, &found, sizeof found);
    } else if (awaited->object && clr->target->runs_on) {
        clr_forget_memory(clr);
    }
    struct dacp_sync_block first;
    if (awaited->kind == WAIT_MONITOR && !awaited->object && !clr->target->paused_ns &&
        !DAC_CALL(clr->dac, clr->sos, SOS_SYNC_BLOCK, DAC_VALUE(1), DAC_OUT(&first)))
        target_note(clr->target, "this dump does not say who holds each monitor, so it cannot "
                                 "show a deadlock; one with the heap can");
    *out = (struct wait){awaited->kind, .address = awaited->object, .name = awaited->name,
                         .owner = NO_THREAD};
    out->owner_id = awaited->object ? owner_of(clr, awaited) : 0;
    // These locks can be entered again, so such a thread has just been given it.
    if (out->kind != WAIT_JOIN &&
        out->owner_id == (thread->inner_id ? thread->inner_id : thread->id))
        out->owner_id = 0;
    return out->kind != WAIT_NONE && (out->kind != WAIT_JOIN || out->owner_id);
}
