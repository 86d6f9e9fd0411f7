// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Who is traced, who waits now, and the sums. Every map is preallocated, so that no program
// enters the allocator from inside a lock.
#pragma once

#include "locks/bpf/kernel_types.h"
#include "locks/bpf/records.h"

#define MAP(name, map_type, key_type, value_type, limit)                                           \
    struct {                                                                                       \
        __uint(type, map_type);                                                                    \
        __uint(key_size, sizeof(key_type));                                                        \
        __uint(value_size, sizeof(value_type));                                                    \
        __uint(max_entries, limit);                                                                \
    }(name)SEC(".maps")

struct cpu_state {
    __u64 busy;
    struct kernel_stack stack;
};

const volatile struct settings settings = {0};
struct control control = {0};

MAP(traced, BPF_MAP_TYPE_HASH, __u32, __u8, 4096);
MAP(cpu_states, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct cpu_state, 1);
MAP(waits, BPF_MAP_TYPE_HASH, struct wait_key, struct wait_state, 16384);
MAP(queues, BPF_MAP_TYPE_LRU_HASH, struct lock_key, struct queue, 16384);
MAP(tallies_0, BPF_MAP_TYPE_HASH, struct tally_key, struct tally, TALLY_LIMIT);
MAP(tallies_1, BPF_MAP_TYPE_HASH, struct tally_key, struct tally, TALLY_LIMIT);
MAP(empty_tally, BPF_MAP_TYPE_ARRAY, __u32, struct tally, 1);

static __always_inline void *only_entry(void *map)
{
    __u32 zero = 0;
    return bpf_map_lookup_elem(map, &zero);
}

static __always_inline void lose_event(void)
{
    __sync_fetch_and_add(&control.lost_events, 1);
}

// Changing a map or the ring takes a spinlock, and waiting for that runs these programs again.
// So whatever changes one holds this flag, which all programs share. NULL if it is held already.
static __always_inline struct cpu_state *enter(void)
{
    struct cpu_state *cpu = only_entry(&cpu_states);
    if (cpu && !__sync_lock_test_and_set(&cpu->busy, 1))
        return cpu;
    lose_event();
    return NULL;
}

static __always_inline void leave(struct cpu_state *cpu)
{
    barrier();
    cpu->busy = 0;
}

// 0 unless the current task lives in the command's own PID namespace.
static __always_inline __u32 pid_in_namespace(void)
{
    struct bpf_pidns_info ids = {0};
    bpf_get_ns_current_pid_tgid(settings.namespace_device, settings.namespace_inode, &ids,
                                sizeof ids);
    return ids.tgid;
}

// The current process as the command's /proc names it, or 0.
static __always_inline __u32 current_pid(void)
{
    return settings.in_root_namespace ? bpf_get_current_pid_tgid() >> 32 : pid_in_namespace();
}

static __always_inline bool is_traced(__u32 pid)
{
    if (!control.running)
        return false;
    if (settings.only_pid)
        return pid == settings.only_pid;
    return settings.whole_system ? pid != settings.own_pid : !!bpf_map_lookup_elem(&traced, &pid);
}

static __always_inline __u64 current_thread(void)
{
    __u32 tid = bpf_get_current_pid_tgid();
    return tid ? tid : (bpf_get_smp_processor_id() + 1ull) << 32; // every idle task is 0
}

static __always_inline __u64 elapsed(__u64 from, __u64 to)
{
    return to > from ? to - from : 0;
}

// Counts a hold, or else a wait, part of which may be in a tally already. Global, so that the
// verifier checks it once and not for each path that leads here.
__noinline int tally_add(const struct tally_key *given, __u64 ns, const struct wait_state *wait)
{
    if (!given)
        return 0;
    struct tally_key key = *given; // Linux 6.1 takes no argument as a key
    void *map = control.side ? (void *)&tallies_1 : (void *)&tallies_0;
    struct tally *tally = bpf_map_lookup_elem(map, &key);
    if (!tally) {
        const struct tally *empty = only_entry(&empty_tally);
        if (empty)
            bpf_map_update_elem(map, &key, empty, BPF_NOEXIST);
        if (!(tally = bpf_map_lookup_elem(map, &key))) {
            lose_event();
            return 0;
        }
    }
    __u64 counted_ns = wait ? wait->counted_ns : 0;
    if (counted_ns)
        __sync_fetch_and_add(&tally->histogram[histogram_bucket(counted_ns)], -1);
    else
        __sync_fetch_and_add(&tally->count, 1);
    __sync_fetch_and_add(&tally->histogram[histogram_bucket(ns)], 1);
    __sync_fetch_and_add(&tally->ns, ns - counted_ns);
    if (ns > tally->max_ns)
        tally->max_ns = ns;
    if (!wait)
        return 0;
    if (wait->spin_ns)
        __sync_fetch_and_add(&tally->spin_ns, wait->spin_ns);
    tally->pid = wait->pid;
    if (wait->owner)
        tally->owner = wait->owner;
    return 0;
}

static __always_inline void tally_wait(struct wait_state *wait, __u64 now)
{
    __u64 ns = elapsed(wait->start, now);
    if (ns < settings.min_wait_ns)
        return;
    tally_add(&wait->key, ns, wait);
    wait->counted_ns = ns;
}

static __always_inline struct queue *queue_find(__u64 address, __u32 pid)
{
    struct lock_key key = {address, pid, 0};
    return bpf_map_lookup_elem(&queues, &key);
}

static __always_inline struct queue *queue_make(const struct lock_key *lock)
{
    __u64 address = lock_queue_address(lock);
    struct queue *queue = queue_find(address, lock->pid);
    if (!queue) {
        struct lock_key key = {address, lock->pid, 0};
        struct queue empty = {0};
        bpf_map_update_elem(&queues, &key, &empty, BPF_NOEXIST);
        queue = queue_find(address, lock->pid);
    }
    if (queue)
        queue->lock = *lock;
    return queue;
}

static __always_inline void queue_leave(struct queue *queue)
{
    // The queue may have been evicted and made anew since this waiter joined.
    if (__sync_fetch_and_add(&queue->waiters, -1) <= 0)
        __sync_fetch_and_add(&queue->waiters, 1);
}

// Ends the present hold, and gives the time for which it kept others waiting.
static __always_inline __u64 queue_end_hold(struct queue *queue, __u64 now)
{
    return elapsed(__sync_lock_test_and_set(&queue->since, now), now);
}

static __always_inline void tally_unseen_hold(struct queue *queue, __u64 now)
{
    struct tally_key unseen = {queue->lock, {.role = ROLE_ACQUIRED}};
    tally_add(&unseen, queue_end_hold(queue, now), NULL);
}
