// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What following kernel pointers tells of a lock: the structure that it lies in, and its holder.
#pragma once

#include "locks/bpf/stacks.h"

enum {
    OWNER_FLAG_BITS = 7
};

#define OFFSET_OF(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)

// An inode points to itself, which proves a guess about what surrounds a lock.
static __always_inline bool is_inode(__u64 address)
{
    return (__u64)BPF_CORE_READ((struct inode *)address, i_data.host) == address;
}

// Global, as is tally_add.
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
