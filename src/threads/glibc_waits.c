// Waits on glibc's locks, from a thread's futex call and the words around the futex. Condition
// variables, semaphores and other runtimes make the same call, so each guess must fit the
// operation, the value, the whole structure and the frames. The layouts are those of glibc 2.25
// and later, and are alike on x86-64 and AArch64.
#include <linux/futex.h>
#include <string.h>

#include "base/cursor.h"
#include "base/strings.h"
#include "threads/extend.h"
#include "threads/futex_call.h"

enum {
    TID_LIMIT = 1 << 22, // the kernel's PID_MAX_LIMIT
    OPERATION_LOCK_PI2 = 13,

    LOCK_CONTENDED = 2,
    MUTEX_TYPE_MASK = 3,
    MUTEX_RECURSIVE = 1,
    MUTEX_ROBUST = 16,
    MUTEX_INHERITS = 32,
    MUTEX_PROTECTS = 64,
    MUTEX_SHARED = 128,
    MUTEX_ELISION_MASK = 256 | 512,
    MUTEX_BELOW_CEILING = (1 << 19) - 1,

    RWLOCK_WRITE_PHASE = 1,
    RWLOCK_WRITE_LOCKED = 2,
    RWLOCK_READERS_WAITING = 4,
    RWLOCK_READER_SHIFT = 3,
    RWLOCK_FUTEX_USED = 2,
    RWLOCK_PHASE_FUTEX_AT = 8,
    RWLOCK_WRITERS_FUTEX_AT = 12,

    PLUMBING_STACK_LIMIT = 512,
};

static bool read_words(struct target *target, uint64_t address, uint32_t *words, size_t count)
{
    if (!target_read(target, address, words, count * sizeof *words))
        return false;
    for (size_t i = 0; i < count; i++)
        words[i] = le32toh(words[i]);
    return true;
}

static bool is_glibc(const char *module)
{
    return module && (string_starts(module, "libc.so") || string_starts(module, "libc-2.") ||
                      string_starts(module, "libpthread") || string_starts(module, "ld-linux") ||
                      string_starts(module, "ld-2."));
}

// Whether glibc's own locking code can have made the call. Frames may all be nameless.
static bool frames_fit(const struct target *target, const struct stack *stack)
{
    static const char *const others[] = {"syscall", "runtime.*", "*sem_*wait*", "*pthread_barrier*",
                                         "*pthread_once*"};
    for (size_t i = 0; i < MIN(stack->count, 2); i++) {
        const char *function = stack->frames[i].function;
        for (size_t k = 0; function && k < COUNT_OF(others); k++)
            if (wildcard_match(others[k], function, false))
                return false;
    }
    if (!stack->count || !stack->frames[0].module || is_glibc(stack->frames[0].module))
        return true;
    vec_each (module, &target->modules)
        if (is_glibc(module->name))
            return false;
    return true; // linked statically
}

struct mutex {
    uint32_t lock, count, owner, users, kind, spins, list[4];
};

// True for a pthread_mutex_t that is held and whose fields agree with each other.
static bool read_held_mutex(struct target *target, uint64_t address, struct mutex *out)
{
    uint32_t words[10];
    if (address % 8 || !read_words(target, address, words, COUNT_OF(words)))
        return false;
    memcpy(out, words, sizeof *out);
    uint32_t protocol = out->kind & ~(MUTEX_TYPE_MASK | MUTEX_SHARED | MUTEX_ELISION_MASK);
    bool listed = out->list[0] | out->list[1] | out->list[2] | out->list[3];
    switch (protocol) {
    case MUTEX_ROBUST:
    case MUTEX_INHERITS:
    case MUTEX_ROBUST | MUTEX_INHERITS:
        // The owner field may hold a mark for "inconsistent" instead.
        if (out->owner != (out->lock & FUTEX_TID_MASK) && out->owner != INT32_MAX)
            return false;
        out->owner = out->lock & FUTEX_TID_MASK;
        break;
    case 0:
    case MUTEX_PROTECTS:
        if (listed || (out->lock & (protocol ? MUTEX_BELOW_CEILING : ~0u)) != LOCK_CONTENDED)
            return false;
        if (!protocol && ((out->kind & MUTEX_TYPE_MASK) == MUTEX_RECURSIVE) != (out->count != 0))
            return false;
        break;
    default:
        return false;
    }
    return out->owner && out->owner < TID_LIMIT && out->users && out->users < TID_LIMIT;
}

static void describe_mutex(uint64_t address, const struct mutex *mutex, struct lock_wait *out)
{
    out->wait.kind = WAIT_MUTEX;
    out->wait.address = address;
    out->wait.owner_id = mutex->owner;
    out->shared = mutex->kind & MUTEX_SHARED;
}

static bool match_mutex(struct target *target, const struct futex_call *call, struct lock_wait *out)
{
    bool inherits = call->operation == FUTEX_LOCK_PI || call->operation == OPERATION_LOCK_PI2;
    bool waits =
        call->operation == FUTEX_WAIT || (call->operation == FUTEX_WAIT_BITSET && call->timed);
    struct mutex mutex;
    if (!(inherits || (waits && call->value)) || !read_held_mutex(target, call->address, &mutex))
        return false;
    if (inherits != !!(mutex.kind & MUTEX_INHERITS) || (waits && call->value != mutex.lock))
        return false;
    describe_mutex(call->address, &mutex, out);
    return true;
}

// A contended priority-inheriting mutex that a register points to, or to the kind of. Some
// registers are the caller's, so one that the thread holds itself is the last choice.
static bool match_in_registers(struct target *target, const struct thread *thread,
                               const struct registers *registers, struct lock_wait *out)
{
    int64_t self = thread->inner_id ? thread->inner_id : thread->id;
    struct lock_wait found = *out;
    for (unsigned i = 0; i < 2 * REGISTER_LIMIT; i++) {
        uint64_t address = registers->value[i / 2] - i % 2 * offsetof(struct mutex, kind);
        struct mutex mutex;
        if (!registers_known(registers, i / 2) || address == found.wait.address ||
            !read_held_mutex(target, address, &mutex) || !(mutex.kind & MUTEX_INHERITS) ||
            (mutex.owner != self && !(mutex.lock & FUTEX_WAITERS)))
            continue;
        if (!found.wait.address || found.wait.owner_id == self)
            describe_mutex(address, &mutex, &found);
        else if (mutex.owner != self)
            return false;
    }
    *out = found;
    return found.wait.address;
}

// When the kernel refuses a priority-inheriting lock, because it would close a cycle or its owner
// is gone, glibc sleeps for ever on a zero in its own stack frame. The mutex is then only in a
// register that the locking function keeps.
static bool match_refused_mutex(struct triage *triage, const struct triaged_thread *thread,
                                const struct futex_call *call, struct lock_wait *out)
{
    const struct cpu_info *cpu = cpu_info(triage->target->cpu);
    const struct registers *top = &thread->thread->registers;
    if (!futex_call_is_plain_wait(call) || call->value || call->timed ||
        !registers_known(top, cpu->sp) ||
        call->address - top->value[cpu->sp] > PLUMBING_STACK_LIMIT)
        return false;
    struct registers frame;
    uint64_t cfa;
    for (size_t i = 0; i < thread->stack.count && is_glibc(thread->stack.frames[i].module); i++) {
        if (!unwind_frame_registers(triage->unwinder, top, i, &frame, &cfa))
            return false;
        if (cfa > call->address)
            return match_in_registers(triage->target, thread->thread, &frame, out);
    }
    return false;
}

struct rwlock {
    uint32_t readers, writers, phase_futex, writers_futex, padding[2], writer, shared;
};

static bool read_rwlock(struct target *target, uint64_t address, struct rwlock *out)
{
    uint32_t words[13];
    if (address % 8 || !read_words(target, address, words, COUNT_OF(words)))
        return false;
    memcpy(out, words, sizeof *out);
    bool has_writer = out->readers & RWLOCK_WRITE_LOCKED;
    bool writing = out->readers & RWLOCK_WRITE_PHASE;
    uint32_t preference = words[12];
    return has_writer && (out->writers_futex | RWLOCK_FUTEX_USED) == 3 &&
           (out->phase_futex & ~RWLOCK_FUTEX_USED) == writing && !out->padding[0] &&
           !out->padding[1] && out->shared <= 1 && preference <= 2 && out->writer < TID_LIMIT &&
           (writing ? out->writer : !out->writer && out->readers >> RWLOCK_READER_SHIFT);
}

static bool match_rwlock(struct target *target, const struct futex_call *call,
                         struct lock_wait *out)
{
    if (!futex_call_is_plain_wait(call))
        return false;
    // The futex's alignment and value tell which of three words it is.
    uint64_t offset = 0;
    bool wants_write = false;
    if (call->address % 8 && call->value == (1 | RWLOCK_FUTEX_USED)) {
        offset = RWLOCK_WRITERS_FUTEX_AT;
        wants_write = true;
    } else if ((call->value | 1) == (1 | RWLOCK_FUTEX_USED)) {
        offset = RWLOCK_PHASE_FUTEX_AT;
        wants_write = !(call->value & 1);
    } else if (!(call->value & RWLOCK_READERS_WAITING)) {
        return false;
    }
    struct rwlock lock;
    if (!read_rwlock(target, call->address - offset, &lock) || lock.shared == call->private)
        return false;
    if (offset == RWLOCK_PHASE_FUTEX_AT && lock.phase_futex != call->value)
        return false;
    if (!offset && !(lock.readers & RWLOCK_READERS_WAITING))
        return false;
    out->wait.kind = wants_write ? WAIT_RWLOCK_WRITE : WAIT_RWLOCK_READ;
    out->wait.address = call->address - offset;
    out->wait.owner_id = lock.writer;
    out->readers = lock.writer ? 0 : lock.readers >> RWLOCK_READER_SHIFT;
    out->shared = lock.shared;
    return true;
}

// The id in a struct pthread, or 0 if there is none at that address.
static uint32_t descriptor_tid(struct target *target, uint64_t descriptor)
{
    bool x64 = target->cpu == CPU_X86_64;
    uint64_t self;
    uint32_t tid;
    if (descriptor % 16 ||
        (x64 && (!target_read_pointer(target, descriptor, &self) || self != descriptor)))
        return 0;
    return read_words(target, descriptor + (x64 ? 0x2d0 : 0xd0), &tid, 1) && tid < TID_LIMIT ? tid
                                                                                             : 0;
}

// A joiner waits on the id in the other thread's descriptor, which the kernel clears at its end.
static bool match_join(struct target *target, const struct futex_call *call, struct lock_wait *out)
{
    uint64_t descriptor = call->address - (target->cpu == CPU_X86_64 ? 0x2d0 : 0xd0);
    if (!futex_call_is_plain_wait(call) || call->private || !call->value ||
        descriptor_tid(target, descriptor) != call->value)
        return false;
    // The descriptor is on a doubly linked list, which ends just before the id.
    uint64_t link = call->address - 16, next, back;
    if (!target_read_pointer(target, link, &next) || !next ||
        (target_read_pointer(target, next + 8, &back) && back != link))
        return false;
    out->wait.kind = WAIT_JOIN;
    out->wait.address = descriptor;
    out->wait.owner_id = call->value;
    return true;
}

// The lock of a stdio stream: a futex, a depth and the owner's descriptor.
static bool match_stream(struct target *target, const struct futex_call *call,
                         struct lock_wait *out)
{
    uint32_t words[4];
    if (call->operation != FUTEX_WAIT || !call->private || call->value != LOCK_CONTENDED ||
        call->address % 8 || !read_words(target, call->address, words, COUNT_OF(words)) ||
        words[0] != LOCK_CONTENDED || words[1] > UINT16_MAX)
        return false;
    uint64_t descriptor = words[2] | (uint64_t)words[3] << 32;
    uint32_t tid = descriptor ? descriptor_tid(target, descriptor) : 0;
    if (!tid)
        return false;
    out->wait.kind = WAIT_MUTEX;
    out->wait.address = call->address;
    out->wait.owner_id = tid;
    return true;
}

static bool resolve(struct triage *triage, const struct triaged_thread *thread,
                    struct lock_wait *out)
{
    struct target *target = triage->target;
    struct futex_call call;
    if (!futex_call_read(target, &thread->thread->call, &call))
        return false;
    out->wait.timed = call.timed;
    bool matched = match_mutex(target, &call, out) || match_rwlock(target, &call, out) ||
                   match_join(target, &call, out) || match_stream(target, &call, out) ||
                   match_refused_mutex(triage, thread, &call, out);
    return matched && frames_fit(target, &thread->stack);
}

static const struct wait_resolver glibc = {resolve};
REGISTER(wait_resolvers, glibc);
