// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's fields that the programs read. libbpf finds their offsets at load time (CO-RE).
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    long counter;
} atomic_long_t;

struct spinlock {
    int opaque;
};

struct mutex {
    atomic_long_t owner;
};

struct rw_semaphore {
    atomic_long_t owner;
};

struct mm_struct {
    struct rw_semaphore mmap_lock;
    struct spinlock page_table_lock;
};

struct files_struct {
    struct spinlock file_lock;
};

struct sighand_struct {
    struct spinlock siglock;
};

struct task_struct {
    void *stack;
    struct mm_struct *mm;
    struct files_struct *files;
    struct sighand_struct *sighand;
};

struct xarray {
    struct spinlock xa_lock;
};

struct address_space {
    struct inode *host;
    struct xarray i_pages;
    struct rw_semaphore i_mmap_rwsem;
};

struct inode {
    struct spinlock i_lock;
    struct rw_semaphore i_rwsem;
    struct address_space i_data;
};

#ifdef HOST_aarch64
struct pt_regs {
    __u64 regs[31], sp, pc, orig_x0;
    __s32 syscallno;
};
#else
struct pt_regs {
    unsigned long bp, dx, si, di, r10, orig_ax, ip, sp;
};
#endif

#pragma clang attribute pop

#ifdef HOST_aarch64
#define CALL_NUMBER(r) ((r)->syscallno)
#define CALL_ARGUMENT_0(r) ((r)->orig_x0)
#define CALL_ARGUMENT_1(r) ((r)->regs[1])
#define CALL_ARGUMENT_2(r) ((r)->regs[2])
#define CALL_ARGUMENT_3(r) ((r)->regs[3])
#define USER_PC(r) ((r)->pc)
#define USER_FP(r) ((r)->regs[29])
#define USER_LINK(r) ((r)->regs[30])
#define IS_PLAIN_FORK(number) false
enum {
    CALL_FUTEX = 98,
    CALL_CLONE = 220,
    CALL_CLONE3 = 435,
};
#else
#define CALL_NUMBER(r) ((r)->orig_ax)
#define CALL_ARGUMENT_0(r) ((r)->di)
#define CALL_ARGUMENT_1(r) ((r)->si)
#define CALL_ARGUMENT_2(r) ((r)->dx)
#define CALL_ARGUMENT_3(r) ((r)->r10)
#define USER_PC(r) ((r)->ip)
#define USER_FP(r) ((r)->bp)
#define USER_LINK(r) 0
#define IS_PLAIN_FORK(number) ((number) == 57 || (number) == 58)
enum {
    CALL_FUTEX = 202,
    CALL_CLONE = 56,
    CALL_CLONE3 = 435,
};
#endif
