// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Kernel locks. Waits come from the contention tracepoints and the spinlocks' slow path. Holders
// come from the unlock functions or the release tracepoint or, where neither saw the release, from
// the lock's owner and the order in which the waiters got it.
#pragma once

#include "locks/bpf/stacks.h"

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
    OWNER_FLAG_BITS = 7,
    RWLOCK_QUEUE_AT = 4, // the spinlock on which an rwlock's waiters line up
    LONG_SPIN_NS = 10000,
    EXACT_SPINS = 16, // after so many short spins in a row, stacks are sampled
    SPINS_PER_SAMPLE = 32,
};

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

#define OFFSET_OF(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)

// An inode points to itself, which proves a guess about what surrounds a lock.
static __always_inline bool is_inode(__u64 address)
{
    return (__u64)BPF_CORE_READ((struct inode *)address, i_data.host) == address;
}

// Global, as is number_user_stack.
__noinline __u32 owner_of(__u64 lock, __u32 kind)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    __u64 memory = (__u64)BPF_CORE_READ(task, mm);
    if (kind == LOCK_RWSEM) {
        if (lock == memory + OFFSET_OF(struct mm_struct, mmap_lock))
            return OWNER_MMAP;
        if (is_inode(lock - OFFSET_OF(struct inode, i_rwsem)))
            return OWNER_INODE_RWSEM;
        if (is_inode(lock - OFFSET_OF(struct inode, i_data.i_mmap_rwsem)))
            return OWNER_FILE_MAPPINGS;
    } else if (kind == LOCK_SPINLOCK) {
        if (lock == memory + OFFSET_OF(struct mm_struct, page_table_lock))
            return OWNER_PAGE_TABLE;
        if (lock == (__u64)BPF_CORE_READ(task, files) + OFFSET_OF(struct files_struct, file_lock))
            return OWNER_FILES;
        if (lock == (__u64)BPF_CORE_READ(task, sighand) + OFFSET_OF(struct sighand_struct, siglock))
            return OWNER_SIGNALS;
        if (is_inode(lock - OFFSET_OF(struct inode, i_lock)))
            return OWNER_INODE_LOCK;
        if (is_inode(lock - OFFSET_OF(struct inode, i_data.i_pages.xa_lock)))
            return OWNER_PAGE_CACHE;
    }
    return OWNER_UNKNOWN;
}

// The task that a mutex or an rwsem names as its holder, or 0. Of readers, it names the last.
static __always_inline __u64 holder_of(__u64 lock, enum lock_kind kind)
{
    __u64 owner = 0;
    if (kind == LOCK_MUTEX)
        owner = BPF_CORE_READ((struct mutex *)lock, owner.counter);
    else if (kind == LOCK_RWSEM)
        owner = BPF_CORE_READ((struct rw_semaphore *)lock, owner.counter);
    return owner & ~(__u64)OWNER_FLAG_BITS;
}

// While a task is in the kernel its user stack stands still, and a thread of the same process can
// read it. The saved registers lie at the same place in every task's kernel stack.
__noinline __u32 stack_of_sibling(__u64 sibling, __u32 pid)
{
    struct task_struct *self = bpf_get_current_task_btf(), *task = (void *)sibling;
    struct stack_sample *sample = only_entry(&sample_space);
    if (!sample || !self->mm || BPF_CORE_READ(task, mm) != self->mm)
        return STACK_NONE;
    __u64 own_registers = bpf_task_pt_regs(self), as_number;
    bpf_probe_read_kernel(&as_number, sizeof as_number, &own_registers);
    const struct pt_regs *registers =
        BPF_CORE_READ(task, stack) + (as_number - (__u64)BPF_CORE_READ(self, stack));
    sample->pid = pid;
    sample->evidence = 0;
    bpf_core_read(&sample->pc, sizeof sample->pc, &USER_PC(registers));
    bpf_core_read(&sample->sp, sizeof sample->sp, &registers->sp);
    bpf_core_read(&sample->fp, sizeof sample->fp, &USER_FP(registers));
#ifdef HOST_aarch64
    bpf_core_read(&sample->link, sizeof sample->link, &USER_LINK(registers));
#endif
    return sample->pc ? number_user_stack() : STACK_NONE;
}

// A holder that met no contention has passed no tracepoint, so ask the lock who it is.
static __always_inline void find_holder(struct queue *queue, __u32 pid, bool is_first, __u64 now)
{
    struct tally_key unseen = {queue->lock, {.role = ROLE_ACQUIRED}};
    __u64 holder = settings.reads_kernel ? holder_of(unseen.lock.address, unseen.lock.kind) : 0;
    if (!is_first) {
        if (!holder || holder == queue->holder)
            return;
        if (!queue->released) // it changed hands at an unknown time
            tally_add(&unseen, queue_end_hold(queue, now), 0);
    }
    __u32 stack = holder && pid ? stack_of_sibling(holder, pid) : STACK_NONE;
    if (stack && holder_of(unseen.lock.address, unseen.lock.kind) != holder)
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

static __always_inline bool is_rwlock_queue(struct wait_key key)
{
    key.address -= RWLOCK_QUEUE_AT;
    const struct wait_state *outer = bpf_map_lookup_elem(&waits, &key);
    return outer && outer->active;
}

// Walking a stack takes longer than most spins, and delays whoever needs the locks that this CPU
// holds. So where a lone waiter keeps spinning briefly, most waits borrow the last sample's stack.
static __always_inline bool may_borrow_stack(const struct queue *queue)
{
    return queue && queue->lock.kind == LOCK_SPINLOCK && queue->waiters <= 0 &&
           queue->short_spins >= EXACT_SPINS && bpf_get_prandom_u32() % SPINS_PER_SAMPLE;
}

static __always_inline void describe_wait(void *context, struct cpu_state *cpu,
                                          struct wait_state *wait)
{
    const struct lock_key *lock = &wait->key.lock;
    wait->key.site.kernel_stack = kernel_stack(context, cpu);
    if (settings.reads_kernel)
        wait->owner = owner_of(lock->address, lock->kind);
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
    struct wait_state begun = {
        .key = {{key.address, 0, kind_of(flags)}, {.role = role_of(flags)}},
        .start = now,
        .changed = now,
        .pid = pid,
        .active = true,
        .spinning = flags & CONTENTION_SPIN,
    };
    const struct lock_key *lock = &begun.key.lock;
    if (lock->kind == LOCK_SPINLOCK && is_rwlock_queue(key))
        return 0;
    struct cpu_state *cpu = enter();
    if (!cpu)
        return 0;
    struct queue *queue = queue_make(key.address, lock);
    if (may_borrow_stack(queue)) {
        begun.key.site.kernel_stack = queue->sampled_stack;
        begun.borrowed = true;
    } else {
        describe_wait(context, cpu, &begun);
        begun.key.site.user_stack = user_stack_beneath(lock->kind, pid);
        if (queue)
            queue->sampled_stack = begun.key.site.kernel_stack;
        if (!may_sleep(lock->kind)) // or our own work would be most of the wait
            now = begun.start = begun.changed = bpf_ktime_get_ns();
    }
    if (bpf_map_update_elem(&waits, &key, &begun, BPF_ANY)) {
        lose_event();
    } else if (queue) {
        bool is_first = !__sync_fetch_and_add(&queue->waiters, 1);
        if (is_first) {
            queue->since = now;
            queue->released = false;
        }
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
        tally_add(&hold, held, 0);
    queue->released = false;
}

static __always_inline int wait_ends(void *context, __u64 address, int error)
{
    if (!is_traced(current_pid()))
        return 0;
    struct wait_key key = {address, current_thread()};
    struct wait_state *wait = bpf_map_lookup_elem(&waits, &key);
    if (!wait || !wait->active)
        return 0;
    __u64 now = bpf_ktime_get_ns();
    change_phase(wait, now, false);
    wait->active = false;
    struct queue *queue = queue_find(key.address, 0);
    if (queue)
        queue_leave(queue);
    struct cpu_state *cpu = enter();
    if (!cpu)
        return 0;
    bool is_long = elapsed(wait->start, now) >= LONG_SPIN_NS;
    if (queue)
        queue->short_spins = is_long ? 0 : queue->short_spins + 1;
    if (is_long && wait->borrowed)
        describe_wait(context, cpu, wait);
    tally_wait(wait, now);
    if (queue && !error)
        lock_acquired(queue, wait, now);
    bpf_map_delete_elem(&waits, &key);
    leave(cpu);
    return 0;
}

// Whoever releases a lock that a traced task waits for is its holder.
static __always_inline int lock_released(void *context, __u64 address, bool from_tracepoint)
{
    struct queue *queue = queue_find(address, 0);
    if (!queue || queue->waiters <= 0 || !control.running)
        return 0;
    enum lock_kind kind = queue->lock.kind;
    __u32 pid = current_pid();
    if ((from_tracepoint && is_release_hooked(kind)) ||
        (!settings.sees_untraced_holders && !is_traced(pid)))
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
    queue->released = true;
    struct tally_key hold = {queue->lock, {kernel_stack(context, cpu), 0, ROLE_RELEASES}};
    hold.site.user_stack = user_stack_beneath(kind, pid);
    tally_add(&hold, held, 0);
    leave(cpu);
    return 0;
}

SEC("tp_btf/contention_begin")
int hindcast_waits(__u64 *arguments) // HOOKS_CONTENTION_PROGRAM
{
    return wait_begins(arguments, arguments[0], arguments[1]);
}

SEC("tp_btf/contention_end")
int on_acquired(__u64 *arguments)
{
    return wait_ends(arguments, arguments[0], (int)arguments[1]);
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
        return wait_begins(arguments, lock_argument(arguments), CONTENTION_SPIN);                  \
    }                                                                                              \
    SEC("fexit/" #function) int after_##function(__u64 *arguments)                                 \
    {                                                                                              \
        return wait_ends(arguments, lock_argument(arguments), 0);                                  \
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
