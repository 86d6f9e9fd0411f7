#include "locks/d/machine.h"

#include <bpf/bpf.h>
#include <endian.h>
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/map.h"

struct d_machine {
    const struct d_program *program;
    struct d_kernel *kernel;
    struct d_machine_sink sink;
    struct d_shared *shared;
    struct d_cpu *cpu;
    struct string_map *variables; // for each map, when there is no kernel
    struct arena values;
    void *fetched; // the last value that was read from the kernel
    // Every look-up in an aggregation gets this fresh cell, which is passed on once it is written.
    const struct d_aggregation *open_aggregation;
    struct d_cell_key *open_key;
    struct d_cell open_cell;
};

struct d_machine *d_machine_create(const struct d_program *program, struct d_kernel *kernel,
                                   struct d_machine_sink sink)
{
    struct d_machine *machine = xcalloc(1, sizeof *machine);
    *machine = (struct d_machine){.program = program, .kernel = kernel, .sink = sink};
    struct arena *arena = &machine->values;
    machine->shared = kernel ? d_kernel_shared(kernel) : arena_alloc(arena, D_AREA_SIZE, 1);
    machine->cpu = arena_alloc(arena, D_AREA_SIZE, 1);
    machine->fetched = arena_alloc(arena, D_AREA_SIZE, 1);
    machine->open_key = arena_alloc(arena, D_AREA_SIZE, 1);
    machine->variables = arena_alloc(arena, program->maps.count + 1, sizeof *machine->variables);
    return machine;
}

void d_machine_destroy(struct d_machine *machine)
{
    if (!machine)
        return;
    for (size_t i = 0; i < machine->program->maps.count; i++)
        string_map_deinit(&machine->variables[i]);
    arena_deinit(&machine->values);
    free(machine);
}

struct d_shared *d_machine_shared(const struct d_machine *machine)
{
    return machine->shared;
}

const uint64_t *d_machine_drops(const struct d_machine *machine)
{
    return machine->cpu->drops;
}

static void close_cell(struct d_machine *machine)
{
    if (machine->open_aggregation)
        machine->sink.cell(machine->sink.context, TAKE(machine->open_aggregation),
                           machine->open_key, machine->open_cell);
}

static void *look_up(struct d_machine *machine, size_t index, const void *key)
{
    const struct d_map *map = &machine->program->maps.items[index - D_FIRST_PROGRAM_MAP];
    if (map->aggregation) {
        close_cell(machine);
        machine->open_aggregation = map->aggregation;
        machine->open_cell = (struct d_cell){0};
        memcpy(machine->open_key, key, map->key_size);
        return &machine->open_cell;
    }
    if (machine->kernel)
        return bpf_map_lookup_elem(d_kernel_map(machine->kernel, index), key, machine->fetched)
                   ? NULL
                   : machine->fetched;
    union map_value *value =
        string_map_find(&machine->variables[index - D_FIRST_PROGRAM_MAP], key, map->key_size);
    return value ? value->pointer : NULL;
}

// A NULL value deletes.
static int update(struct d_machine *machine, size_t index, const void *key, const void *value)
{
    if (machine->kernel) {
        int fd = d_kernel_map(machine->kernel, index);
        return value ? bpf_map_update_elem(fd, key, value, BPF_ANY) : bpf_map_delete_elem(fd, key);
    }
    const struct d_map *map = &machine->program->maps.items[index - D_FIRST_PROGRAM_MAP];
    union map_value *slot =
        string_map_slot(&machine->variables[index - D_FIRST_PROGRAM_MAP], key, map->key_size);
    if (!slot->pointer)
        slot->pointer = arena_alloc(&machine->values, map->value_size, 1);
    if (value)
        memcpy(slot->pointer, value, map->value_size);
    else
        memset(slot->pointer, 0, map->value_size);
    return 0;
}

static uint64_t call(struct d_machine *machine, int helper, const uint64_t *r)
{
    switch (helper) {
    case BPF_FUNC_map_lookup_elem:
        return (uintptr_t)look_up(machine, r[R1], (void *)r[R2]);
    case BPF_FUNC_map_update_elem:
        return update(machine, r[R1], (void *)r[R2], (void *)r[R3]);
    case BPF_FUNC_map_delete_elem:
        return update(machine, r[R1], (void *)r[R2], NULL);
    case BPF_FUNC_ringbuf_output:
        close_cell(machine);
        machine->sink.record(machine->sink.context, (void *)r[R2]);
        return 0;
    case BPF_FUNC_ktime_get_ns:
        return monotonic_ns();
    case BPF_FUNC_get_current_pid_tgid:
        return UINT64_MAX; // only a key for self->, and no real thread's
    case BPF_FUNC_get_current_uid_gid:
        return (uint64_t)getgid() << 32 | getuid();
    case BPF_FUNC_get_current_comm:
        return prctl(PR_GET_NAME, r[R1]);
    case BPF_FUNC_get_stack:
        memset((void *)r[R2], 0, r[R3]);
        return 0;
    case BPF_FUNC_get_current_task:
        return 0;
    default: // kernel memory is out of reach
        ASSERT(helper == BPF_FUNC_probe_read_kernel || helper == BPF_FUNC_probe_read_kernel_str);
        return -EFAULT;
    }
}

static uint64_t calculate(int op, uint64_t a, uint64_t b)
{
    switch (op) {
    case BPF_ADD:
        return a + b;
    case BPF_SUB:
        return a - b;
    case BPF_MUL:
        return a * b;
    case BPF_DIV:
        return a / b;
    case BPF_MOD:
        return a % b;
    case BPF_AND:
        return a & b;
    case BPF_OR:
        return a | b;
    case BPF_XOR:
        return a ^ b;
    case BPF_LSH:
        return a << b;
    case BPF_RSH:
        return a >> b;
    case BPF_ARSH:
        return (int64_t)a >> b;
    case BPF_NEG:
        return -a;
    case BPF_END:
        return htobe64(a);
    default:
        ASSERT(op == BPF_MOV);
        return b;
    }
}

static bool jumps(int op, uint64_t a, uint64_t b)
{
    bool is_signed = op == BPF_JSGT || op == BPF_JSGE || op == BPF_JSLT || op == BPF_JSLE;
    int order = is_signed ? COMPARE((int64_t)a, (int64_t)b) : COMPARE(a, b);
    switch (op) {
    case BPF_JEQ:
        return order == 0;
    case BPF_JNE:
        return order != 0;
    case BPF_JGT:
    case BPF_JSGT:
        return order > 0;
    case BPF_JGE:
    case BPF_JSGE:
        return order >= 0;
    case BPF_JLT:
    case BPF_JSLT:
        return order < 0;
    case BPF_JLE:
    case BPF_JSLE:
        return order <= 0;
    default:
        ASSERT(op == BPF_JA);
        return true;
    }
}

static void store(const struct bpf_insn *instruction, void *address, uint64_t value)
{
    if (BPF_MODE(instruction->code) == BPF_ATOMIC)
        *(uint64_t *)address += value;
    else if (BPF_SIZE(instruction->code) == BPF_DW)
        memcpy(address, &value, 8);
    else if (BPF_SIZE(instruction->code) == BPF_W)
        memcpy(address, &(uint32_t){(uint32_t)value}, 4);
    else
        memcpy(address, &(uint16_t){(uint16_t)value}, 2);
}

void d_machine_run(struct d_machine *machine, const d_instructions *code)
{
    uint64_t r[R_STACK] = {
        [R_CPU] = (uintptr_t)machine->cpu, [R_SHARED] = (uintptr_t)machine->shared};
    machine->cpu->pid_tid = (uint64_t)getpid() << 32 | gettid();
    machine->cpu->cpu = MAX(sched_getcpu(), 0);
    for (const struct bpf_insn *at = code->items; at->code != (BPF_JMP | BPF_EXIT); at++) {
        uint64_t *to = &r[at->dst_reg], from = r[at->src_reg], constant = (int64_t)at->imm;
        uint64_t operand = BPF_SRC(at->code) == BPF_X ? from : constant;
        switch (BPF_CLASS(at->code)) {
        case BPF_LD:
            *to = (uint32_t)constant | (uint64_t)(++at)->imm << 32;
            break;
        case BPF_LDX:
            memcpy(to, (void *)(from + at->off), 8);
            break;
        case BPF_ST:
        case BPF_STX:
            store(at, (void *)(*to + at->off), BPF_CLASS(at->code) == BPF_ST ? constant : from);
            break;
        case BPF_JMP:
            if (BPF_OP(at->code) == BPF_CALL)
                r[R0] = call(machine, at->imm, r);
            else if (jumps(BPF_OP(at->code), *to, operand))
                at += at->off;
            break;
        default:
            *to = calculate(BPF_OP(at->code), *to, operand);
        }
    }
    close_cell(machine);
}
