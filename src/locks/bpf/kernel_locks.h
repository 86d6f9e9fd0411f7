// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Kernel locks. Waits come from the contention tracepoints and the spinlocks' slow path. Holders
// come from the unlock functions or the release tracepoint or, where neither saw the release, from
// the lock's owner and the order in which the waiters got it.
#pragma once

#include "locks/bpf/kernel_owners.h"

// include/trace/events/lock.h
enum {
    CONTENTION_SPIN = 1,
    CONTENTION_READ = 2,
    CONTENTION_WRITE = 4,
    CONTENTION_RT = 8,
    CONTENTION_PERCPU = 16,
    CONTENTION_MUTEX = 32,
};

enum {
    RWLOCK_QUEUE_AT = 4, // the spinlock on which an rwlock's waiters line up
    LONG_SPIN_NS = 10000,
    EXACT_SPINS = 16,     // after so many short spins, stacks are sampled
    LONG_SPIN_WEIGHT = 4, // a long one cancels so many of them
    SPINS_PER_SAMPLE = 32,
    SPIN_SLOTS = 64,
};

// A waiter for a spinlock or an rwlock keeps its CPU, so it needs no entry in a shared table.
// Waits nest only when one interrupts another.
struct spin {
    struct wait_state wait;
    __u64 thread;
    bool borrowed;      // its stack is that of an earlier wait for the lock
    bool by_tracepoint; // which follows the hook on the slow path, if both see a wait
};

MAP(spins, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct spin, SPIN_SLOTS);

static __always_inline enum lock_kind kind_of(__u32 flags)
{
    bool has_modes = flags & (CONTENTION_READ | CONTENTION_WRITE);
    if (flags & CONTENTION_MUTEX)
        return LOCK_MUTEX;
    if (flags & CONTENTION_RT)
        return LOCK_RT_MUTEX;
    if (flags & CONTENTION_PERCPU)
        return LOCK_PERCPU_RWSEM;
    if (flags & CONTENTION_SPIN)
        return has_modes ? LOCK_RWLOCK : LOCK_SPINLOCK;
    return has_modes ? LOCK_RWSEM : LOCK_SEMAPHORE;
}

static __always_inline enum lock_role role_of(__u32 flags)
{
    if (flags & CONTENTION_READ)
        return ROLE_WAITS_TO_READ;
    return flags & CONTENTION_WRITE ? ROLE_WAITS_TO_WRITE : ROLE_WAITS;
}

static __always_inline bool may_sleep(enum lock_kind kind)
{
    return kind != LOCK_SPINLOCK && kind != LOCK_RWLOCK;
}

static __always_inline bool is_release_hooked(enum lock_kind kind)
{
    return settings.hooks_functions && (kind == LOCK_MUTEX || kind == LOCK_RWSEM);
}

// A holder that met no contention has passed no tracepoint, so ask the lock who it is.
static __always_inline void find_holder(struct queue *queue, __u32 pid, bool is_first, __u64 now)
{
    struct lock_key lock = queue->lock;
    __u64 holder = settings.reads_kernel ? holder_of(lock.address, lock.kind) : 0;
    if (!is_first) {
        if (!holder || holder == queue->holder)
            return;
        if (!queue->released) // it changed hands at an unknown time
            tally_unseen_hold(queue, now);
    }
    __u32 stack = holder && pid ? stack_of_sibling(holder, pid) : STACK_NONE;
    if (stack && holder_of(lock.address, lock.kind) != holder)
        stack = STACK_NONE;
    if (stack || !holder || holder != queue->holder)
        queue->acquirer = (struct site){.user_stack = stack};
    queue->holder = holder;
}

// The user code that entered the kernel. A spinlock has none: an interrupt may be taking it.
static __always_inline __u32 user_stack_beneath(enum lock_kind kind, __u32 pid)
{
    if (!settings.reads_kernel || !may_sleep(kind) || !pid)
        return STACK_NONE;
    struct task_struct *task = bpf_get_current_task_btf();
    return task->mm ? user_stack((void *)bpf_task_pt_regs(task), pid, 0) : STACK_NONE;
}

static __always_inline void change_phase(struct wait_state *wait, __u64 now, bool spinning)
{
    if (wait->spinning)
        wait->spin_ns += elapsed(wait->changed, now);
    wait->changed = now;
    wait->spinning = spinning;
}

static __always_inline struct spin *spin_slot(__u64 address)
{
    __u32 slot = stack_hash(0, address) % SPIN_SLOTS;
    return bpf_map_lookup_elem(&spins, &slot);
}

static __always_inline bool spins_on(const struct spin *spin, __u64 address)
{
    return spin && spin->wait.active && spin->wait.key.lock.address == address &&
           spin->thread == current_thread();
}

static __always_inline bool is_rwlock_queue(__u64 address)
{
    const struct spin *outer = spin_slot(address - RWLOCK_QUEUE_AT);
    return spins_on(outer, address - RWLOCK_QUEUE_AT) && outer->wait.key.lock.kind == LOCK_RWLOCK;
}

// Walking a stack takes longer than most spins, and delays whoever needs the locks that this CPU
// holds. So where a lone waiter keeps spinning briefly, most waits borrow the last sample's stack.
static __always_inline bool may_borrow_stack(const struct queue *queue)
{
    return queue && queue->lock.kind == LOCK_SPINLOCK && queue->waiters <= 0 &&
           queue->short_spins >= EXACT_SPINS && bpf_get_prandom_u32() % SPINS_PER_SAMPLE;
}

static __always_inline void count_spin(struct queue *queue, bool is_long)
{
    if (is_long && queue->short_spins >= LONG_SPIN_WEIGHT)
        queue->short_spins -= LONG_SPIN_WEIGHT;
    else if (!is_long && queue->short_spins < 2 * EXACT_SPINS)
        queue->short_spins++;
}

static __always_inline void describe_wait(void *context, struct cpu_state *cpu,
                                          struct wait_state *wait)
{
    const struct lock_key *lock = &wait->key.lock;
    wait->key.site.kernel_stack = kernel_stack(context, cpu);
    if (settings.reads_kernel)
        wait->owner = owner_of(lock->address, lock->kind);
}

static __always_inline struct wait_state new_wait(__u64 address, __u32 flags, __u32 pid)
{
    return (struct wait_state){
        .key = {{address, 0, kind_of(flags)}, {.role = role_of(flags)}},
        .pid = pid,
        .active = true,
        .spinning = flags & CONTENTION_SPIN,
    };
}

// True for the first waiter.
static __always_inline bool queue_join(struct queue *queue, __u64 now)
{
    if (__sync_fetch_and_add(&queue->waiters, 1))
        return false;
    queue->since = now;
    queue->released = 0;
    return true;
}

static __always_inline struct queue *stop_waiting(struct wait_state *wait)
{
    wait->active = false;
    struct queue *queue = queue_find(wait->key.lock.address, 0);
    if (queue)
        queue_leave(queue);
    return queue;
}

static __always_inline int spin_begins(void *context, __u64 address, __u32 flags,
                                       bool by_tracepoint)
{
    __u32 pid = current_pid();
    if (!is_traced(pid))
        return 0;
    struct spin *spin = spin_slot(address);
    if (!spin || is_rwlock_queue(address))
        return 0;
    if (by_tracepoint && spins_on(spin, address) && !spin->by_tracepoint) {
        spin->by_tracepoint = true;
        return 0;
    }
    struct cpu_state *cpu = enter();
    if (!cpu)
        return 0;
    struct wait_state *wait = &spin->wait;
    if (wait->active) { // we interrupt that wait, or its end interrupted one of our programs
        stop_waiting(wait);
        lose_event();
    }
    *spin = (struct spin){new_wait(address, flags, pid), current_thread(), false, by_tracepoint};
    struct queue *queue = queue_make(&wait->key.lock);
    if (may_borrow_stack(queue)) {
        wait->key.site.kernel_stack = queue->sampled_stack;
        spin->borrowed = true;
    } else {
        describe_wait(context, cpu, wait);
        if (queue)
            queue->sampled_stack = wait->key.site.kernel_stack;
    }
    wait->start = bpf_ktime_get_ns(); // only now, or our own work would be most of the wait
    if (queue && queue_join(queue, wait->start)) // who holds it now cannot be told
        queue->acquirer = (struct site){0};
    leave(cpu);
    return 0;
}

static __always_inline int wait_begins(void *context, __u64 address, __u32 flags)
{
    __u32 pid = current_pid();
    if (!is_traced(pid))
        return 0;
    __u64 now = bpf_ktime_get_ns();
    struct wait_key key = {address, current_thread()};
    struct wait_state *wait = bpf_map_lookup_elem(&waits, &key);
    if (wait && wait->active) { // a mutex begins anew whenever it goes to sleep or back to spinning
        change_phase(wait, now, flags & CONTENTION_SPIN);
        return 0;
    }
    struct cpu_state *cpu = enter();
    if (!cpu)
        return 0;
    struct wait_state begun = new_wait(address, flags, pid);
    const struct lock_key *lock = &begun.key.lock;
    begun.start = begun.changed = now;
    describe_wait(context, cpu, &begun);
    begun.key.site.user_stack = user_stack_beneath(lock->kind, pid);
    struct queue *queue = queue_make(lock);
    if (bpf_map_update_elem(&waits, &key, &begun, BPF_ANY)) {
        lose_event();
    } else if (queue) {
        bool is_first = queue_join(queue, now);
        if (!is_release_hooked(lock->kind))
            find_holder(queue, pid, is_first, now);
    }
    leave(cpu);
    return 0;
}

static __always_inline void lock_acquired(struct queue *queue, const struct wait_state *wait,
                                          __u64 now)
{
    __u64 held = queue_end_hold(queue, now);
    if (is_release_hooked(wait->key.lock.kind))
        return;
    struct tally_key hold = {wait->key.lock, queue->acquirer};
    bool both_read =
        hold.site.role == ROLE_WAITS_TO_READ && wait->key.site.role == ROLE_WAITS_TO_READ;
    hold.site.role = ROLE_ACQUIRED;
    queue->acquirer = wait->key.site;
    if (queue->acquirer.user_stack) // to match what find_holder can see
        queue->acquirer.kernel_stack = 0;
    queue->holder = bpf_get_current_task();
    if (!both_read && !queue->released)
        tally_add(&hold, held, NULL);
    queue->released = 0;
}

// False if no spin on this lock is going on.
static __always_inline bool spin_ends(void *context, __u64 address)
{
    struct spin *spin = spin_slot(address);
    if (!spins_on(spin, address) || !control.running)
        return false;
    __u64 now = bpf_ktime_get_ns();
    struct cpu_state *cpu = enter();
    struct wait_state *wait = &spin->wait;
    struct queue *queue = stop_waiting(wait);
    if (!cpu)
        return true;
    wait->spin_ns = elapsed(wait->start, now);
    bool is_long = wait->spin_ns >= LONG_SPIN_NS;
    if (is_long && spin->borrowed)
        describe_wait(context, cpu, wait);
    tally_wait(wait, now);
    if (queue) {
        count_spin(queue, is_long);
        lock_acquired(queue, wait, now);
    }
    leave(cpu);
    return true;
}

static __always_inline int wait_ends(__u64 address, int error)
{
    if (!is_traced(current_pid()))
        return 0;
    struct wait_key key = {address, current_thread()};
    struct wait_state *wait = bpf_map_lookup_elem(&waits, &key);
    if (!wait || !wait->active)
        return 0;
    __u64 now = bpf_ktime_get_ns();
    change_phase(wait, now, false);
    struct queue *queue = stop_waiting(wait);
    struct cpu_state *cpu = enter();
    if (!cpu)
        return 0;
    tally_wait(wait, now);
    if (queue && !error)
        lock_acquired(queue, wait, now);
    else if (queue && queue->waiters <= 0) // nobody is left to see the release
        tally_unseen_hold(queue, now);
    bpf_map_delete_elem(&waits, &key);
    leave(cpu);
    return 0;
}

// Whoever releases a lock that a traced task waits for is its holder.
static __always_inline int lock_released(void *context, __u64 address, bool from_tracepoint)
{
    if (!settings.sees_untraced_holders && !is_traced(current_pid()))
        return 0;
    struct queue *queue = queue_find(address, 0);
    if (!queue || queue->waiters <= 0 || !control.running)
        return 0;
    enum lock_kind kind = queue->lock.kind;
    if (from_tracepoint && is_release_hooked(kind))
        return 0;
    __u64 now = bpf_ktime_get_ns();
    // The lock is still held, so walking the stack would make a short spin several times longer.
    if (!may_sleep(kind) && !settings.sees_all_spin_holders &&
        elapsed(queue->since, now) < LONG_SPIN_NS)
        return 0;
    struct cpu_state *cpu = enter();
    if (!cpu)
        return 0;
    __u64 held = queue_end_hold(queue, now);
    queue->released = now;
    struct tally_key hold = {queue->lock, {kernel_stack(context, cpu), 0, ROLE_RELEASES}};
    hold.site.user_stack = user_stack_beneath(kind, current_pid());
    tally_add(&hold, held, NULL);
    leave(cpu);
    return 0;
}

SEC("tp_btf/contention_begin")
int hindcast_waits(__u64 *arguments) // HOOKS_CONTENTION_PROGRAM
{
    __u64 address = arguments[0];
    __u32 flags = arguments[1];
    return may_sleep(kind_of(flags)) ? wait_begins(arguments, address, flags)
                                     : spin_begins(arguments, address, flags, true);
}

SEC("tp_btf/contention_end")
int on_acquired(__u64 *arguments)
{
    return spin_ends(arguments, arguments[0]) ? 0 : wait_ends(arguments[0], (int)arguments[1]);
}

SEC("tp_btf/contended_release")
int on_release(__u64 *arguments)
{
    return lock_released(arguments, arguments[0], true);
}

// As a number, which may be stored.
static __always_inline __u64 lock_argument(__u64 *arguments)
{
    __u64 address = 0;
    bpf_get_func_arg(arguments, 0, &address);
    return address;
}

// The tracepoints miss a spinlock's first waiter, and in some virtual machines every waiter.
#define SLOW_PATH_HOOKS(function)                                                                  \
    SEC("fentry/" #function) int before_##function(__u64 *arguments)                               \
    {                                                                                              \
        return spin_begins(arguments, lock_argument(arguments), CONTENTION_SPIN, false);           \
    }                                                                                              \
    SEC("fexit/" #function) int after_##function(__u64 *arguments)                                 \
    {                                                                                              \
        spin_ends(arguments, lock_argument(arguments));                                            \
        return 0;                                                                                  \
    }

SLOW_PATH_HOOKS(queued_spin_lock_slowpath)
SLOW_PATH_HOOKS(native_queued_spin_lock_slowpath)

#define RELEASE_HOOK(function)                                                                     \
    SEC("fentry/" #function) int on_##function(__u64 *arguments)                                   \
    {                                                                                              \
        return lock_released(arguments, lock_argument(arguments), false);                          \
    }

#define SPINNING_RELEASE_HOOKS(function)                                                           \
    RELEASE_HOOK(function)                                                                         \
    RELEASE_HOOK(function##_bh)                                                                    \
    RELEASE_HOOK(function##_irq)                                                                   \
    RELEASE_HOOK(function##_irqrestore)

RELEASE_HOOK(mutex_unlock)
RELEASE_HOOK(up_read)
RELEASE_HOOK(up_write)
RELEASE_HOOK(downgrade_write)
SPINNING_RELEASE_HOOKS(_raw_spin_unlock)
SPINNING_RELEASE_HOOKS(_raw_read_unlock)
SPINNING_RELEASE_HOOKS(_raw_write_unlock)
