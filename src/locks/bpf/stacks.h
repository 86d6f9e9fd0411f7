// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Numbers for stacks. A user stack is copied out and unwound once. The command then teaches us
// where its return addresses lie, and from then on we recognise it by reading just those words.
#pragma once

#include "locks/bpf/tally.h"

enum {
    PAGE = 4096
};

MAP(kernel_stacks, BPF_MAP_TYPE_HASH, __u64, struct kernel_stack, 8192);
MAP(stack_nodes, BPF_MAP_TYPE_HASH, __u64, struct stack_node, 16384);
MAP(sample_space, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct stack_sample, 1);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, SAMPLE_RING_SIZE);
} samples SEC(".maps");

static __always_inline int lose_stack(void)
{
    __sync_fetch_and_add(&control.lost_stacks, 1);
    return STACK_NONE;
}

// The functions that are not static are so for the same reason as tally_add.
__noinline __u64 hash_kernel_stack(void)
{
    struct cpu_state *cpu = only_entry(&cpu_states);
    if (!cpu)
        return 0;
    __u64 hash = 1;
    for (int i = 0; i < KERNEL_FRAME_LIMIT; i++)
        hash = stack_hash(hash, cpu->stack.frames[i]);
    if (!bpf_map_lookup_elem(&kernel_stacks, &hash) &&
        bpf_map_update_elem(&kernel_stacks, &hash, &cpu->stack, BPF_ANY))
        return lose_stack();
    return hash;
}

static __always_inline __u64 kernel_stack(void *context, struct cpu_state *cpu)
{
    return bpf_get_stack(context, &cpu->stack, sizeof cpu->stack, 0) > 0 ? hash_kernel_stack()
                                                                         : lose_stack();
}

// Pages that were never touched cannot be read, and become zeroes.
static __always_inline __u32 copy_stack(struct stack_sample *sample)
{
    __u64 head = PAGE - sample->sp % PAGE;
    barrier_var(head);
    if (head > PAGE)
        return 0;
    bpf_probe_read_user(sample->stack, head, (void *)sample->sp);
    sample->size = head;
    for (__u64 page = 0; page < SAMPLE_STACK_SIZE / PAGE - 1; page++) {
        __u64 at = head + page * PAGE;
        if (!bpf_probe_read_user(sample->stack + at, PAGE, (void *)(sample->sp + at)))
            sample->size = at + PAGE;
    }
    return sample->size;
}

// Advances `hash` through its node. STACK_IS_SAMPLE if the stack goes on to another node.
__noinline __u32 follow_node(__u64 *hash, __u64 sp)
{
    if (!hash)
        return STACK_NONE;
    __u64 key = *hash; // Linux 6.1 takes no argument as a key
    const struct stack_node *node = bpf_map_lookup_elem(&stack_nodes, &key);
    struct stack_sample *sample = only_entry(&sample_space);
    if (!node || !sample)
        return STACK_NONE;
    __u64 first = sp + node->offsets[0], size = node->size;
    barrier_var(size);
    if (size > NODE_REACH)
        return STACK_NONE;
    // A stack that parts from the node's may not go on into the next page.
    if (bpf_probe_read_user(sample->stack, size, (void *)first))
        bpf_probe_read_user(sample->stack, -first % NODE_REACH, (void *)first);
    const __u64 *words = (void *)sample->stack;
    for (__u32 i = 0; i < NODE_FRAMES && i < node->count; i++) {
        __u32 at = (__u32)(node->offsets[i] - node->offsets[0]) % NODE_REACH;
        *hash = stack_hash(*hash, words[at / sizeof *words]);
        if ((__u32)*hash != node->hashes[i])
            return STACK_IS_SAMPLE;
    }
    return node->stack ? node->stack : STACK_IS_SAMPLE;
}

__noinline __u32 number_user_stack(void)
{
    struct stack_sample *sample = only_entry(&sample_space);
    if (!sample)
        return STACK_NONE;
    __u64 hash = stack_root(sample);
    __u32 known = STACK_IS_SAMPLE;
    for (int depth = 0; depth < USER_FRAME_LIMIT && known == STACK_IS_SAMPLE; depth++)
        known = follow_node(&hash, sample->sp);
    if (known != STACK_NONE && known != STACK_IS_SAMPLE)
        return known;
    __u32 number = __sync_fetch_and_add(&control.samples, 1) | STACK_IS_SAMPLE;
    sample->number = number;
    __u64 size = copy_stack(sample);
    barrier_var(size);
    if (size > SAMPLE_STACK_SIZE ||
        bpf_ringbuf_output(&samples, sample, offsetof(struct stack_sample, stack) + size, 0))
        return lose_stack();
    return number;
}

static __always_inline __u32 user_stack(const struct pt_regs *registers, __u32 pid, __u32 evidence)
{
    struct stack_sample *sample = only_entry(&sample_space);
    if (!sample)
        return STACK_NONE;
    sample->pid = pid;
    sample->evidence = evidence;
    sample->pc = USER_PC(registers);
    sample->sp = registers->sp;
    sample->fp = USER_FP(registers);
    sample->link = USER_LINK(registers);
    return sample->pc ? number_user_stack() : STACK_NONE;
}

// Lets the command read the process's mappings before it can exit.
static __always_inline void announce_process(__u32 pid)
{
    struct stack_sample *sample = only_entry(&sample_space);
    if (!sample)
        return;
    sample->number = sample->size = 0;
    sample->pid = pid;
    bpf_ringbuf_output(&samples, sample, offsetof(struct stack_sample, stack), 0);
}
