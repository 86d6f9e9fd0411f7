// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the BPF programs and the command exchange. Keys have no padding, because they are hashed.
#pragma once

#include <linux/types.h>

enum lock_kind {
    LOCK_USER_MUTEX,
    LOCK_USER_RWLOCK,
    LOCK_SPINLOCK,
    LOCK_RWLOCK,
    LOCK_MUTEX,
    LOCK_RWSEM,
    LOCK_RT_MUTEX,
    LOCK_PERCPU_RWSEM,
    LOCK_SEMAPHORE,
};

enum lock_role {
    ROLE_WAITS,
    ROLE_WAITS_TO_READ,
    ROLE_WAITS_TO_WRITE,
    ROLE_RELEASES, // seen releasing the lock while others waited
    ROLE_ACQUIRED, // the last that is known to have got the lock, and so probably its holder
};

// The structure that a kernel lock was found to lie in.
enum lock_owner {
    OWNER_UNKNOWN,
    OWNER_MMAP,
    OWNER_PAGE_TABLE,
    OWNER_FILES,
    OWNER_SIGNALS,
    OWNER_INODE_RWSEM,
    OWNER_INODE_LOCK,
    OWNER_FILE_MAPPINGS,
    OWNER_PAGE_CACHE,
};

enum {
    HISTOGRAM_BUCKETS = 38, // bucket n counts times from 2^n ns
    KERNEL_FRAME_LIMIT = 40,
    USER_FRAME_LIMIT = 48,
    NODE_FRAMES = 12,
    NODE_REACH = 1024,
    SAMPLE_STACK_SIZE = 7 * 4096,
    SAMPLE_RING_SIZE = 8 << 20,
    TALLY_LIMIT = 8192,
    SYMBOL_TEXT_SIZE = 640,
    RWLOCK_PHASE_AT = 8,
};

#define RESUME_WITHIN_NS 1000000000ull // after this, another sleep is another wait

// A user stack goes by the number that the command gave it, or else by that of its sample.
#define STACK_NONE 0u
#define STACK_IS_SAMPLE 0x80000000u
#define STACK_NOT_A_LOCK 0x7fffffffu

struct settings {
    __u64 min_wait_ns;
    __u64 namespace_device, namespace_inode; // of the command's PID namespace
    __u32 own_pid;
    __u32 only_pid; // if set, the one that is traced
    __u8 in_root_namespace, whole_system, follows_children;
    __u8 hooks_functions, reads_kernel, traces_user;
    __u8 sees_all_spin_holders, sees_untraced_holders;
    char symbol_format[4]; // the kernel takes a format only from a map that is read-only
};

struct control {
    __u32 running;
    __u32 side; // which of the two tally maps is being filled
    __u32 samples;
    __u64 lost_events, lost_stacks;
    char symbol[SYMBOL_TEXT_SIZE]; // what describe_address found
};

struct lock_key {
    __u64 address;
    __u32 pid; // 0 for a kernel lock, and for one that processes can share
    __u32 kind;
};

struct site {
    __u64 kernel_stack; // its hash, or 0
    __u32 user_stack;
    __u32 role;
};

struct tally_key {
    struct lock_key lock;
    struct site site;
};

struct tally {
    __u64 count, ns, spin_ns, max_ns;
    __u32 pid;
    __u16 owner;
    __u16 unfinished;                   // set by the command, for a wait that outlasts the trace
    __s32 histogram[HISTOGRAM_BUCKETS]; // a wait that goes on moves out of its earlier bucket
};

struct wait_key {
    __u64 address;
    __u64 thread;
};

struct wait_state {
    struct tally_key key;
    __u64 start, changed; // `changed`: when it last woke, slept or began to spin
    __u64 counted_ns, spin_ns;
    __u32 pid;
    __u8 owner, active, spinning, resumable;
};

// The waiters of one lock, and what is known of its holder.
struct queue {
    struct lock_key lock;
    __u64 since; // the present holder has kept somebody waiting from this time on
    __u64 owed;  // and before that for so long, until the last waiter gave up
    __s64 waiters;
    __u64 holder; // a task: the last to acquire a kernel lock, or to release a user lock
    struct site acquirer;
    __u64 released; // when a release was last seen; 0 once a waiter has got a kernel lock
    __u64 short_spins, sampled_stack; // how many of late, and the last stack that was walked
};

struct kernel_stack {
    __u64 frames[KERNEL_FRAME_LIMIT]; // the rest is zero
};

// A user stack that BPF does not know yet. With no number, it only announces a process.
struct stack_sample {
    __u32 number, pid;
    __u64 pc, sp, fp, link;
    __u32 size;
    __u32 evidence;
    __u8 stack[SAMPLE_STACK_SIZE];
};

// What a sample's futex call showed.
enum {
    EVIDENCE_FUTEX_WAIT = 1, // the sample is of a wait that may be for a user lock
    EVIDENCE_LAYOUT = 2,     // the memory there is laid out as a pthread lock
    EVIDENCE_UNTIMED = 4,    // plain FUTEX_WAIT
    EVIDENCE_FUTEX_WAKE = 8,
};

// Known user stacks form a tree. The key of a node is the hash of the return addresses so far. It
// lists the next ones of one stack, so that only a stack that parts from it needs another lookup.
// They lie within NODE_REACH bytes of the first: one read of those costs little more than of a
// word.
struct stack_node {
    __u32 stack; // if it ends with these; else STACK_NONE
    __u16 count;
    __u16 size;                 // from the first return address to the end of the last
    __u32 hashes[NODE_FRAMES];  // the low half of the hash, with each return address
    __u16 offsets[NODE_FRAMES]; // from the stack pointer to it
};

static inline __u64 stack_hash(__u64 hash, __u64 word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

static inline __u64 stack_root(const struct stack_sample *sample)
{
    __u64 hash = stack_hash(1, (__u64)sample->pid << 32 | sample->evidence);
    return stack_hash(stack_hash(hash, sample->pc), sample->link);
}

// Where the lock's queue is filed. For a user lock that is the word of eight bytes on which its
// holder makes the wake call: an rwlock's two main futexes share one.
static inline __u64 lock_queue_address(const struct lock_key *lock)
{
    if (lock->kind == LOCK_USER_RWLOCK)
        return lock->address + RWLOCK_PHASE_AT;
    return lock->kind == LOCK_USER_MUTEX ? lock->address & ~7ull : lock->address;
}

static inline __u32 histogram_bucket(__u64 ns)
{
    __u32 bucket = 0;
    // Without branches, of which the verifier would follow every combination.
    for (__u32 step = 32; step; step /= 2) {
        __u32 shift = (__u32)(-(ns >> step) >> 63) * step;
        ns >>= shift;
        bucket += shift;
    }
    return bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1;
}
