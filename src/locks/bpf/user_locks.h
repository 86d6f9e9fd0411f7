// SPDX-License-Identifier: MIT OR GPL-2.0-only
// glibc's locks, from their futex calls: a thread that must sleep makes one, and so does the
// holder that wakes it. The layouts are those of glibc 2.25 and later. The command has the last
// word on each stack, by the functions in it.
#pragma once

#include <linux/errno.h>
#include <linux/futex.h>
#include <linux/sched.h>

#include "locks/bpf/stacks.h"

enum {
    TID_LIMIT = 1 << 22,
    OPERATION_LOCK_PI2 = 13,
    MUTEX_CONTENDED = 2,
    MUTEX_RECURSIVE = 1,
    MUTEX_ROBUST = 16,
    MUTEX_PROTECTS = 64,
    MUTEX_KIND_BITS = 0x3f3,
    MUTEX_BELOW_CEILING = (1 << 19) - 1,
    RWLOCK_READERS_WAITING = 4,
    RWLOCK_WRITERS_AT = 12,
};

struct futex_call {
    __u64 address;
    __u32 operation, value;
    __u32 pid;
    __u32 space; // the process, or 0 if the futex can be shared
    bool timed;
};

struct pthread_mutex {
    __u32 lock, count, owner, users, kind, spins;
    __u64 previous, next;
};

struct pthread_rwlock {
    __u32 readers, writers, phase_futex, writers_futex, padding[2], writer, shared;
    __u64 elision, more_padding;
    __u32 preference;
};

static __always_inline struct futex_call futex_call_of(const struct pt_regs *registers, __u32 pid)
{
    __u32 operation = CALL_ARGUMENT_1(registers);
    return (struct futex_call){
        .address = CALL_ARGUMENT_0(registers),
        .operation = operation & FUTEX_CMD_MASK,
        .value = CALL_ARGUMENT_2(registers),
        .pid = pid,
        .space = operation & FUTEX_PRIVATE_FLAG ? pid : 0,
        .timed = CALL_ARGUMENT_3(registers) != 0,
    };
}

static __always_inline __u64 futex_word(const struct futex_call *call)
{
    return call->address & ~7ull;
}

static __always_inline bool inherits_priority(const struct futex_call *call)
{
    return call->operation == FUTEX_LOCK_PI || call->operation == OPERATION_LOCK_PI2;
}

static __always_inline bool may_wait_for_lock(const struct futex_call *call)
{
    // Condition variables, semaphores and most runtimes sleep on a zero.
    return inherits_priority(call) ||
           ((call->operation == FUTEX_WAIT || call->operation == FUTEX_WAIT_BITSET) && call->value);
}

// The layout checks use only what stays the same while the lock changes hands.
static __always_inline bool fits_mutex(const struct futex_call *call)
{
    struct pthread_mutex mutex;
    if (call->address % 8 || (call->operation == FUTEX_WAIT_BITSET && !call->timed) ||
        bpf_probe_read_user(&mutex, sizeof mutex, (void *)call->address) ||
        mutex.kind & ~MUTEX_KIND_BITS || mutex.users >= TID_LIMIT)
        return false;
    if (inherits_priority(call))
        return true;
    if (mutex.kind & MUTEX_ROBUST)
        return call->value & FUTEX_WAITERS;
    if (mutex.count && !(mutex.kind & MUTEX_RECURSIVE))
        return false;
    __u32 state = mutex.kind & MUTEX_PROTECTS ? call->value & MUTEX_BELOW_CEILING : call->value;
    return state == MUTEX_CONTENDED && !(mutex.previous | mutex.next) && mutex.owner < TID_LIMIT;
}

static __always_inline bool fits_rwlock(const struct futex_call *call, struct tally_key *key)
{
    __u64 offset = 0;
    key->site.role = ROLE_WAITS_TO_READ;
    if ((call->value | 1) == 3) {
        offset = call->address % 8 ? RWLOCK_WRITERS_AT : RWLOCK_PHASE_AT;
        if (offset == RWLOCK_WRITERS_AT || call->value == 2)
            key->site.role = ROLE_WAITS_TO_WRITE;
    } else if ((call->value & 7) != (RWLOCK_READERS_WAITING | 2) || call->address % 8) {
        return false;
    }
    struct pthread_rwlock lock;
    key->lock.address = call->address - offset;
    key->lock.kind = LOCK_USER_RWLOCK;
    if (bpf_probe_read_user(&lock, sizeof lock, (void *)key->lock.address))
        return false;
    // A writer that waits for the readers to leave has shut out the other writers.
    if (call->value == 2 && (call->address % 8 || !(lock.writers_futex & 1) || !(lock.readers & 2)))
        return false;
    __u64 stray = lock.padding[0] | lock.padding[1] | lock.more_padding | lock.writer >> 22 |
                  (lock.phase_futex | lock.writers_futex | lock.preference) >> 2;
    return !stray && lock.shared == !call->space && (offset || lock.preference == 2);
}

// Fills in the lock and the role. Returns the evidence, or 0 if this is no wait for a lock.
static __always_inline __u32 recognise(const struct futex_call *call, struct tally_key *key)
{
    bool untimed = call->operation == FUTEX_WAIT && !call->timed;
    __u32 evidence = EVIDENCE_FUTEX_WAIT | (untimed ? EVIDENCE_UNTIMED : 0);
    if (fits_mutex(call))
        evidence |= EVIDENCE_LAYOUT;
    else if (fits_rwlock(call, key))
        return evidence | EVIDENCE_LAYOUT;
    else if (!untimed || call->value != MUTEX_CONTENDED) // else one of libc's own, as in malloc
        return 0;
    key->lock.address = call->address;
    key->lock.kind = LOCK_USER_MUTEX;
    key->site.role = ROLE_WAITS;
    return evidence;
}

static __always_inline void user_wait_begins(const struct pt_regs *registers,
                                             const struct futex_call *call, __u64 now)
{
    struct wait_key key = {futex_word(call), current_thread()};
    struct wait_state *wait = bpf_map_lookup_elem(&waits, &key);
    // Woken, but another thread took the lock first.
    bool resumed = wait && now - wait->changed < RESUME_WITHIN_NS;
    struct wait_state begun = {.key.lock.pid = call->space, .start = now, .pid = call->pid};
    if (!resumed) {
        __u32 evidence = recognise(call, &begun.key);
        if (!evidence)
            return;
        begun.key.site.user_stack = user_stack(registers, call->pid, evidence);
        if (begun.key.site.user_stack == STACK_NOT_A_LOCK)
            return;
        bpf_map_update_elem(&waits, &key, &begun, BPF_ANY);
        if (!(wait = bpf_map_lookup_elem(&waits, &key))) {
            lose_event();
            return;
        }
    }
    wait->active = true;
    wait->changed = now;
    // After a sleep on these futexes, glibc's unlock always wakes. So until this thread does
    // that, it has not had the lock.
    wait->resumable = wait->key.lock.kind == LOCK_USER_MUTEX
                          ? !inherits_priority(call)
                          : call->address - wait->key.lock.address == RWLOCK_WRITERS_AT;
    struct queue *queue = queue_make(&wait->key.lock);
    if (queue && !__sync_fetch_and_add(&queue->waiters, 1) && !resumed)
        queue->since = now;
}

// A hold that no release accounts for must still count, or a brief holder would have all the blame.
static __always_inline void account_for_holder(struct queue *queue, __u64 slept, long result,
                                               __u64 now)
{
    bool is_shared = !queue->lock.pid;
    if (!result) {
        // Its waker is not traced, or has the lock at another address.
        if (is_shared && queue->released < slept)
            tally_unseen_hold(queue, now);
    } else if (result != -EAGAIN && queue->waiters <= 0) {
        // The last waiter gave up. Only a mutex's holder is sure to make its wake call even so.
        if (is_shared || queue->lock.kind != LOCK_USER_MUTEX)
            tally_unseen_hold(queue, now);
        else
            queue->owed += queue_end_hold(queue, now);
    }
}

static __always_inline void user_wait_ends(const struct futex_call *call, long result)
{
    struct wait_key key = {futex_word(call), current_thread()};
    struct wait_state *wait = bpf_map_lookup_elem(&waits, &key);
    if (!wait || !wait->active)
        return;
    __u64 now = bpf_ktime_get_ns(), slept = wait->changed;
    wait->active = false;
    wait->changed = now;
    struct queue *queue = queue_find(lock_queue_address(&wait->key.lock), call->space);
    if (queue)
        queue_leave(queue);
    struct cpu_state *cpu = enter();
    if (!cpu)
        return;
    if (queue) {
        account_for_holder(queue, slept, result, now);
        if (!result && !wait->resumable) // it was handed the lock
            queue->since = now;
    }
    tally_wait(wait, now);
    if (!wait->resumable || result == -ETIMEDOUT)
        bpf_map_delete_elem(&waits, &key);
    leave(cpu);
}

static __always_inline void user_lock_released(const struct pt_regs *registers,
                                               const struct futex_call *call, struct queue *queue)
{
    __u64 now = bpf_ktime_get_ns();
    struct wait_key key = {futex_word(call), current_thread()};
    __u64 held = queue_end_hold(queue, now);
    const struct wait_state *own = bpf_map_lookup_elem(&waits, &key);
    if (own) {
        if (held > now - own->changed) // it was still waiting itself
            held = now - own->changed;
        bpf_map_delete_elem(&waits, &key);
    }
    // One write unlock can wake first the readers and then a writer.
    bool wakes_writer = call->address % 8, is_second = wakes_writer && queue->holder == key.thread;
    queue->holder = wakes_writer ? 0 : key.thread;
    queue->released = now;
    if (queue->waiters <= 0 || is_second)
        held = 0;
    if (queue->owed)
        held += __sync_lock_test_and_set(&queue->owed, 0);
    if (!held)
        return;
    struct tally_key hold = {queue->lock, {.role = ROLE_RELEASES}};
    hold.site.user_stack = user_stack(registers, call->pid, EVIDENCE_FUTEX_WAKE);
    tally_add(&hold, held, NULL);
}

static __always_inline void futex_called(const struct pt_regs *registers, __u32 pid)
{
    struct futex_call call = futex_call_of(registers, pid);
    struct cpu_state *cpu;
    if (call.operation == FUTEX_WAKE || call.operation == FUTEX_UNLOCK_PI) {
        struct queue *queue = queue_find(futex_word(&call), call.space);
        if (queue && (cpu = enter())) {
            user_lock_released(registers, &call, queue);
            leave(cpu);
        }
    } else if (may_wait_for_lock(&call) && (cpu = enter())) {
        user_wait_begins(registers, &call, bpf_ktime_get_ns());
        leave(cpu);
    }
}

static __always_inline const struct pt_regs *own_registers(void)
{
    return (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

// These two cost other system calls a third of what on_call and on_return do.
SEC("tracepoint/syscalls/sys_enter_futex")
int on_futex(void)
{
    __u32 pid = current_pid();
    if (pid && is_traced(pid))
        futex_called(own_registers(), pid);
    return 1; // 0 would hide the event from other tracers
}

SEC("tracepoint/syscalls/sys_exit_futex")
int on_futex_return(const long *event)
{
    __u32 pid = current_pid();
    if (!is_traced(pid))
        return 1;
    struct futex_call call = futex_call_of(own_registers(), pid);
    if (may_wait_for_lock(&call))
        user_wait_ends(&call, event[2]); // after the common fields and the call's number
    return 1;
}

SEC("tp_btf/sys_enter")
int on_call(__u64 *arguments)
{
    if (arguments[1] != CALL_FUTEX)
        return 0;
    __u32 pid = current_pid();
    if (pid && is_traced(pid))
        futex_called((void *)arguments[0], pid);
    return 0;
}

static __always_inline void follow_child(const struct pt_regs *registers, __u32 pid, __u32 child)
{
    long number = CALL_NUMBER(registers);
    __u64 flags = IS_PLAIN_FORK(number) ? 0 : CALL_ARGUMENT_0(registers);
    if (number == CALL_CLONE3)
        bpf_probe_read_user(&flags, sizeof flags, (void *)flags);
    struct cpu_state *cpu = enter();
    if (!cpu)
        return;
    __u8 present = 1;
    if (flags & CLONE_THREAD)
        announce_process(pid);
    else if (pid_in_namespace() && bpf_map_update_elem(&traced, &child, &present, BPF_ANY))
        lose_event();
    leave(cpu);
}

SEC("tp_btf/sys_exit")
int on_return(__u64 *arguments)
{
    const struct pt_regs *registers = (void *)arguments[0];
    long number = CALL_NUMBER(registers), result = (long)arguments[1];
    bool forked = settings.follows_children &&
                  (number == CALL_CLONE || number == CALL_CLONE3 || IS_PLAIN_FORK(number));
    if (!forked && (number != CALL_FUTEX || !settings.traces_user))
        return 0;
    __u32 pid = current_pid();
    if (!is_traced(pid))
        return 0;
    struct futex_call call = futex_call_of(registers, pid);
    if (forked && result > 0)
        follow_child(registers, pid, result);
    else if (!forked && may_wait_for_lock(&call))
        user_wait_ends(&call, result);
    return 0;
}
