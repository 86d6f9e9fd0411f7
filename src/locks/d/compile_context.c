// What a firing can see: built-in variables, stacks and kernel memory.
#include "locks/d/compiler.h"
#include "locks/d/names.h"

enum {
    TRACING_FRAMES = 14
}; // the most that BPF and a lock's slow path put on a stack

static void get_stack(struct d_compiler *compiler, int at, uint32_t size, uint64_t flags)
{
    struct d_assembler *out = &compiler->out;
    d_alu(out, BPF_MOV, R1, R_CONTEXT);
    d_point(out, R2, R_CPU, at);
    d_set(out, R3, size);
    d_set(out, R4, flags);
    d_call(out, BPF_FUNC_get_stack); // zeroes what it does not fill
}

// The linker keeps the mutex code in one section and the spinning locks' code in another.
static bool find_lock_code(struct d_compiler *compiler, uint64_t *start, uint64_t *end)
{
    struct d_names *names = compiler->program->names;
    bool sleeps = compiler->probe <= D_ADAPTIVE_SPIN;
    struct error *err =
        d_names_address(names, sleeps ? "__sched_text_start" : "__lock_text_start", start);
    if (!err)
        err = d_names_address(names, sleeps ? "__sched_text_end" : "__lock_text_end", end);
    if (err)
        d_fail(compiler->program, compiler->clause->place,
               "stack() and caller need the kernel's "
               "symbols: %s",
               err->message);
    error_free(err);
    return !compiler->program->error;
}

// Frame 0 is the lock function that was called, and frame 1 its caller.
static void capture_kernel_stack(struct d_compiler *compiler, int at, uint32_t size, int first)
{
    struct d_assembler *out = &compiler->out;
    struct d_label found = {0};
    uint64_t start, end;
    if (!(D_PROBE_BIT(compiler->probe) & D_LOCKSTAT_PROBES) ||
        !find_lock_code(compiler, &start, &end)) {
        d_compile_zero(compiler, at, size);
        return;
    }
    uint32_t raw_size = size + 8 * (TRACING_FRAMES + 2);
    int raw = d_reserve(compiler, raw_size);
    get_stack(compiler, raw, raw_size, 0);
    d_set(out, R4, start);
    d_set(out, R5, end - start);
    for (int i = 0; i < TRACING_FRAMES; i++) {
        struct d_label next = {0};
        // The last frame of lock code. A hook's trampoline may lie between two such frames.
        for (int ahead = 0; ahead <= 2; ahead++) {
            d_load(out, R0, R_CPU, raw + 8 * (i + ahead));
            d_alu(out, BPF_SUB, R0, R4);
            d_jump_if_register(out, R0, ahead ? BPF_JLT : BPF_JGE, R5, &next);
        }
        d_point(out, R3, R_CPU, raw + 8 * (i + first));
        d_jump(out, &found);
        d_bind(out, &next);
    }
    d_point(out, R3, R_CPU, raw);
    if (first) // an unknown caller is 0, which the failed read leaves
        d_set(out, R3, 0);
    d_bind(out, &found);
    d_point(out, R1, R_CPU, at);
    d_set(out, R2, size);
    d_call(out, BPF_FUNC_probe_read_kernel);
}

static void store_half(struct d_compiler *compiler, bool upper, int at)
{
    if (!upper)
        d_alu_constant(&compiler->out, BPF_LSH, R0, 32);
    d_alu_constant(&compiler->out, BPF_RSH, R0, 32);
    d_store(&compiler->out, R_CPU, at, R0);
}

void d_compile_capture(struct d_compiler *compiler, struct d_type type, int at)
{
    if (type.kind == D_STACK) {
        capture_kernel_stack(compiler, at, type.size, 0);
        return;
    }
    d_load(&compiler->out, R0, R_CPU, D_CPU_FIELD(pid_tid));
    store_half(compiler, true, at);
    get_stack(compiler, at + 8, type.size - 8, BPF_F_USER_STACK);
}

// All clauses of a firing see one time.
static void compile_timestamp(struct d_compiler *compiler, bool since_1970)
{
    struct d_assembler *out = &compiler->out;
    struct d_label known = {0};
    d_load(out, R0, R_CPU, D_CPU_FIELD(timestamp));
    d_jump_if(out, R0, BPF_JNE, 0, &known);
    d_call(out, BPF_FUNC_ktime_get_ns);
    d_store(out, R_CPU, D_CPU_FIELD(timestamp), R0);
    d_bind(out, &known);
    if (since_1970) {
        d_set(out, R1, compiler->program->boot_time_ns);
        d_alu(out, BPF_ADD, R0, R1);
    }
}

void d_compile_builtin(struct d_compiler *compiler, const struct d_node *node, int at)
{
    struct d_assembler *out = &compiler->out;
    const struct d_probe *probe = &compiler->program->probes.items[compiler->probe];
    enum d_builtin which = (enum d_builtin)node->number;
    switch (which) {
    case D_PID:
    case D_TID:
        d_load(out, R0, R_CPU, D_CPU_FIELD(pid_tid));
        store_half(compiler, which == D_PID, at);
        return;
    case D_UID:
    case D_GID:
        d_call(out, BPF_FUNC_get_current_uid_gid);
        store_half(compiler, which == D_GID, at);
        return;
    case D_EXECNAME:
        d_compile_zero(compiler, at, node->type.size);
        d_point(out, R1, R_CPU, at);
        d_set(out, R2, node->type.size);
        d_call(out, BPF_FUNC_get_current_comm);
        return;
    case D_CALLER:
        capture_kernel_stack(compiler, at, 8, 1);
        return;
    case D_PROBEPROV:
    case D_PROBEMOD:
    case D_PROBENAME:
        d_compile_text(compiler,
                       which == D_PROBEPROV  ? probe->provider
                       : which == D_PROBEMOD ? probe->module
                                             : probe->name,
                       at, node->type.size);
        return;
    case D_CPU:
        d_load(out, R0, R_CPU, D_CPU_FIELD(cpu));
        break;
    case D_CURTHREAD:
        d_call(out, BPF_FUNC_get_current_task);
        break;
    case D_TIMESTAMP:
    case D_WALLTIMESTAMP:
        compile_timestamp(compiler, which == D_WALLTIMESTAMP);
        break;
    case D_PROBE_ID:
        d_set(out, R0, compiler->probe + 1);
        break;
    }
    d_store(out, R_CPU, at, R0);
}

void d_compile_kernel_read(struct d_compiler *compiler, const struct d_node *node, int at)
{
    struct d_assembler *out = &compiler->out;
    struct d_label fine = {0};
    bool is_string = node->kind == D_LOAD_STRING;
    d_compile_scalar(compiler, node->left);
    d_alu(out, BPF_MOV, R_KEPT, R0);
    d_compile_zero(compiler, at, d_slot_size(node->type));
    d_point(out, R1, R_CPU, at);
    d_set(out, R2,
          node->bit_count ? MIN((node->bit_offset + node->bit_count + 7) / 8, 8) : node->type.size);
    d_alu(out, BPF_MOV, R3, R_KEPT);
    d_call(out, is_string ? BPF_FUNC_probe_read_kernel_str : BPF_FUNC_probe_read_kernel);
    d_jump_if(out, R0, BPF_JSGE, 0, &fine);
    d_alu(out, BPF_MOV, R1, R_KEPT);
    d_compile_fault(compiler, D_FAULT_ADDRESS, node->place);
    d_bind(out, &fine);
    if (is_string)
        return;
    int bits = (int)(node->bit_count ? node->bit_count : 8 * node->type.size);
    d_load(out, R0, R_CPU, at);
    d_alu_constant(out, BPF_LSH, R0, 64 - bits - (int)node->bit_offset);
    d_alu_constant(out, node->type.is_signed ? BPF_ARSH : BPF_RSH, R0, 64 - bits);
    d_store(out, R_CPU, at, R0);
}
