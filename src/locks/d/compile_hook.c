// The code around a lockstat probe's clauses.
//
// Updating a map takes spinlocks, which fire these very hooks. Two rules keep that from
// deadlocking: a hook does nothing on a CPU that is in a hook already, and nothing in our own
// process, whose system calls hold the maps' locks.
#include "locks/d/compiler.h"
#include "locks/d/lockstat.h"

#define ARGUMENT(index) (D_CPU_FIELD(arguments) + 8 * (index))
#define WAIT_FIELD(name) ((int)offsetof(struct d_wait, name))

// On the BPF stack.
enum {
    PID_TID = -8,
    KEY = -16,
    NEW_WAIT = KEY - (int)sizeof(struct d_wait),
};

// LCB_F_* in the kernel's include/trace/events/lock.h
enum {
    SPINS = 1,
    READS = 2,
    WRITES = 4,
    IS_MUTEX = 32,
};

#define MUTEX_PROBES                                                                               \
    (D_PROBE_BIT(D_ADAPTIVE_BLOCK) | D_PROBE_BIT(D_ADAPTIVE_SPIN) |                                \
     D_PROBE_BIT(D_ADAPTIVE_ACQUIRE_ERROR))

struct hook_compiler {
    struct d_compiler compiler;
    const struct d_hook *hook;
    struct d_label release; // gives up the CPU's memory
};

// Leaves the process id in R0, as our PID namespace sees it: 0 for a process of another.
static void identify(struct d_assembler *out, const struct d_viewpoint *viewpoint)
{
    if (viewpoint->namespace_inode) {
        d_set(out, R1, viewpoint->namespace_device);
        d_set(out, R2, viewpoint->namespace_inode);
        d_point(out, R3, R_STACK, PID_TID);
        d_set(out, R4, sizeof(struct bpf_pidns_info));
        d_call(out, BPF_FUNC_get_ns_current_pid_tgid);
        d_load(out, R0, R_STACK, PID_TID);
    } else {
        d_call(out, BPF_FUNC_get_current_pid_tgid);
        d_store(out, R_STACK, PID_TID, R0);
    }
    d_alu_constant(out, BPF_RSH, R0, 32);
}

static void enter(struct d_compiler *compiler, const struct d_viewpoint *viewpoint,
                  struct d_label *leave)
{
    struct d_assembler *out = &compiler->out;
    struct d_label entered = {0};
    d_alu(out, BPF_MOV, R_CONTEXT, R1);
    d_set_map(out, R_SHARED, BPF_PSEUDO_MAP_VALUE, D_SHARED_MAP);
    d_load(out, R0, R_SHARED, D_SHARED_FIELD(running));
    d_jump_if(out, R0, BPF_JEQ, 0, leave);
    identify(out, viewpoint);
    d_jump_if(out, R0, BPF_JEQ, viewpoint->own_pid, leave);
    if (viewpoint->only_pid)
        d_jump_if(out, R0, BPF_JNE, viewpoint->only_pid, leave);
    d_call(out, BPF_FUNC_get_smp_processor_id);
    d_alu(out, BPF_MOV, R_KEPT, R0);
    d_emit(out, BPF_STX | BPF_MEM | BPF_W, R_STACK, R0, KEY, 0);
    d_set_map(out, R1, BPF_PSEUDO_MAP_FD, D_CPU_MAP);
    d_point(out, R2, R_STACK, KEY);
    d_call(out, BPF_FUNC_map_lookup_elem);
    d_jump_if(out, R0, BPF_JEQ, 0, leave);
    d_alu(out, BPF_MOV, R_CPU, R0);
    d_set(out, R0, D_IDLE);
    d_set(out, R1, D_IN_PROBE);
    d_atomic(out, BPF_CMPXCHG, R_CPU, D_CPU_FIELD(busy), R1);
    d_jump_if(out, R0, BPF_JEQ, D_IDLE, &entered);
    d_jump_if(out, R0, BPF_JEQ, D_IN_HELPER, leave);
    d_compile_drop(compiler, D_DROP_NESTED);
    d_jump(out, leave);
    d_bind(out, &entered);
    d_store(out, R_CPU, D_CPU_FIELD(cpu), R_KEPT);
    d_compile_copy(compiler, R_CPU, D_CPU_FIELD(pid_tid), R_STACK, PID_TID, 8);
    d_compile_copy(compiler, R_CPU, ARGUMENT(0), R_CONTEXT, 0, 8);
}

// Fires the probe, if it is wanted, and ends.
static void fire(struct hook_compiler *self, enum d_probe_index probe)
{
    if (self->hook->probes & D_PROBE_BIT(probe))
        d_compile_probe(&self->compiler, probe);
    d_jump(&self->compiler.out, &self->release);
}

static void load_int(struct hook_compiler *self, int reg, int index)
{
    d_load(&self->compiler.out, reg, R_CONTEXT, 8 * index);
    d_compile_wrap(&self->compiler, reg, D_INT);
}

// Fires adaptive-acquire-error if the hook's value at `index` is not 0.
static void fire_if_failed(struct hook_compiler *self, int index)
{
    struct d_label acquired = {0};
    load_int(self, R0, index);
    d_jump_if(&self->compiler.out, R0, BPF_JEQ, 0, &acquired);
    d_store(&self->compiler.out, R_CPU, ARGUMENT(1), R0);
    fire(self, D_ADAPTIVE_ACQUIRE_ERROR);
    d_bind(&self->compiler.out, &acquired);
}

// R_KEPT = the slot for a spin on the lock, and R2 = the lock.
static void find_spin(struct d_assembler *out)
{
    d_load(out, R2, R_CPU, ARGUMENT(0));
    d_set(out, R1, 0x9e3779b97f4a7c15);
    d_alu(out, BPF_MUL, R1, R2);
    d_alu_constant(out, BPF_RSH, R1, 64 - __builtin_ctz(D_WAIT_SLOTS));
    d_alu_constant(out, BPF_MUL, R1, sizeof(struct d_wait));
    d_point(out, R_KEPT, R_CPU, D_CPU_FIELD(spins));
    d_alu(out, BPF_ADD, R_KEPT, R1);
}

static void begin_spin(struct hook_compiler *self)
{
    struct d_assembler *out = &self->compiler.out;
    struct d_label vacant = {0};
    find_spin(out);
    d_load(out, R0, R_KEPT, WAIT_FIELD(lock));
    d_jump_if(out, R0, BPF_JEQ, 0, &vacant);
    d_compile_drop(&self->compiler, D_DROP_WAIT);
    d_bind(out, &vacant);
    d_store(out, R_KEPT, WAIT_FIELD(lock), R2);
    d_store_constant(out, BPF_DW, R_KEPT, WAIT_FIELD(flags), 0);
    d_call(out, BPF_FUNC_ktime_get_ns);
    d_store(out, R_KEPT, WAIT_FIELD(start_ns), R0);
}

// args[1] = the time since the wait at R_KEPT began.
static void measure_wait(struct d_assembler *out)
{
    d_call(out, BPF_FUNC_ktime_get_ns);
    d_load(out, R1, R_KEPT, WAIT_FIELD(start_ns));
    d_alu(out, BPF_SUB, R0, R1);
    d_store(out, R_CPU, ARGUMENT(1), R0);
}

static void end_spin(struct d_assembler *out, struct d_label *unknown)
{
    find_spin(out);
    d_load(out, R0, R_KEPT, WAIT_FIELD(lock));
    d_jump_if_register(out, R0, BPF_JNE, R2, unknown);
    d_store_constant(out, BPF_DW, R_KEPT, WAIT_FIELD(lock), 0);
    measure_wait(out);
}

static void set_mutex_key(struct d_assembler *out)
{
    d_set_map(out, R1, BPF_PSEUDO_MAP_FD, D_MUTEX_MAP);
    d_point(out, R2, R_STACK, KEY);
}

// R_KEPT = this thread's wait for this mutex. It is kept by thread, since a sleeper changes CPU.
static void find_mutex_wait(struct d_assembler *out, struct d_label *unknown)
{
    d_call(out, BPF_FUNC_get_current_pid_tgid);
    d_store(out, R_STACK, KEY, R0);
    set_mutex_key(out);
    d_call(out, BPF_FUNC_map_lookup_elem);
    d_jump_if(out, R0, BPF_JEQ, 0, unknown);
    d_alu(out, BPF_MOV, R_KEPT, R0);
    d_load(out, R0, R_KEPT, WAIT_FIELD(lock));
    d_load(out, R1, R_CPU, ARGUMENT(0));
    d_jump_if_register(out, R0, BPF_JNE, R1, unknown);
}

// One wait begins again whenever it goes from spinning to sleeping or back.
static void begin_mutex_wait(struct hook_compiler *self)
{
    struct d_assembler *out = &self->compiler.out;
    struct d_label fresh = {0};
    find_mutex_wait(out, &fresh);
    load_int(self, R0, 1);
    d_load(out, R1, R_KEPT, WAIT_FIELD(flags));
    d_alu(out, BPF_AND, R0, R1); // SPINS stays only if it never slept
    d_store(out, R_KEPT, WAIT_FIELD(flags), R0);
    d_jump(out, &self->release);
    d_bind(out, &fresh);
    d_compile_copy(&self->compiler, R_STACK, NEW_WAIT + WAIT_FIELD(lock), R_CPU, ARGUMENT(0), 8);
    load_int(self, R0, 1);
    d_store(out, R_STACK, NEW_WAIT + WAIT_FIELD(flags), R0);
    d_call(out, BPF_FUNC_ktime_get_ns);
    d_store(out, R_STACK, NEW_WAIT + WAIT_FIELD(start_ns), R0);
    set_mutex_key(out);
    d_point(out, R3, R_STACK, NEW_WAIT);
    d_set(out, R4, BPF_ANY);
    d_compile_locking_call(&self->compiler, BPF_FUNC_map_update_elem);
    d_jump_if(out, R0, BPF_JEQ, 0, &self->release);
    d_compile_drop(&self->compiler, D_DROP_WAIT);
}

static void begin_contention(struct hook_compiler *self)
{
    struct d_assembler *out = &self->compiler.out;
    struct d_label spins = {0}, mutex = {0};
    load_int(self, R0, 1);
    if (self->hook->probes & D_PROBE_BIT(D_SPIN_SPIN))
        d_jump_if(out, R0, BPF_JEQ, SPINS, &spins);
    if (self->hook->probes & D_PROBE_BIT(D_RW_SPIN)) {
        d_jump_if(out, R0, BPF_JEQ, SPINS | READS, &spins);
        d_jump_if(out, R0, BPF_JEQ, SPINS | WRITES, &spins);
    }
    if (self->hook->probes & MUTEX_PROBES)
        d_jump_if(out, R0, BPF_JSET, IS_MUTEX, &mutex);
    d_jump(out, &self->release);
    d_bind(out, &spins);
    begin_spin(self);
    load_int(self, R0, 1);
    d_store(out, R_KEPT, WAIT_FIELD(flags), R0);
    d_jump(out, &self->release);
    d_bind(out, &mutex);
    begin_mutex_wait(self);
}

static void end_spinning_contention(struct hook_compiler *self)
{
    struct d_assembler *out = &self->compiler.out;
    struct d_label other = {0}, plain = {0};
    find_spin(out);
    d_load(out, R0, R_KEPT, WAIT_FIELD(flags));
    d_jump_if(out, R0, BPF_JEQ, 0, &other); // a function's hook began it, and will end it
    end_spin(out, &other);
    d_load(out, R0, R_KEPT, WAIT_FIELD(flags));
    d_jump_if(out, R0, BPF_JEQ, SPINS, &plain);
    d_alu_constant(out, BPF_AND, R0, READS);
    d_alu_constant(out, BPF_DIV, R0, READS); // D_RW_READER is 1
    d_store(out, R_CPU, ARGUMENT(2), R0);
    fire(self, D_RW_SPIN);
    d_bind(out, &plain);
    fire(self, D_SPIN_SPIN);
    d_bind(out, &other);
}

static void end_contention(struct hook_compiler *self)
{
    struct d_assembler *out = &self->compiler.out;
    struct d_label spun = {0};
    if (self->hook->probes & ~MUTEX_PROBES)
        end_spinning_contention(self);
    find_mutex_wait(out, &self->release);
    measure_wait(out);
    d_load(out, R_KEPT, R_KEPT, WAIT_FIELD(flags));
    set_mutex_key(out);
    d_compile_locking_call(&self->compiler, BPF_FUNC_map_delete_elem);
    fire_if_failed(self, 1);
    d_jump_if(out, R_KEPT, BPF_JSET, SPINS, &spun);
    fire(self, D_ADAPTIVE_BLOCK);
    d_bind(out, &spun);
    fire(self, D_ADAPTIVE_SPIN);
}

static void compile_role(struct hook_compiler *self)
{
    struct d_assembler *out = &self->compiler.out;
    const struct d_hook *hook = self->hook;
    enum d_probe_index probe = __builtin_ctzll(hook->probes);
    switch (hook->role) {
    case D_TRIED:
        d_load(out, R0, R_CONTEXT, 8 * hook->argument_count);
        d_alu_constant(out, BPF_AND, R0, 0xff); // an int or a bool
        d_jump_if(out, R0, BPF_JEQ, 0, &self->release);
        __attribute__((fallthrough));
    case D_PASS:
        d_store_constant(out, BPF_DW, R_CPU, ARGUMENT(1), hook->reader);
        fire(self, probe);
        break;
    case D_MAY_FAIL:
        fire_if_failed(self, hook->argument_count);
        fire(self, D_ADAPTIVE_ACQUIRE);
        break;
    case D_SPIN_BEGIN:
        begin_spin(self);
        break;
    case D_SPIN_END:
        end_spin(out, &self->release);
        d_store_constant(out, BPF_DW, R_CPU, ARGUMENT(2), hook->reader);
        fire(self, probe);
        break;
    case D_CONTENTION_BEGIN:
        begin_contention(self);
        break;
    case D_CONTENTION_END:
        end_contention(self);
        break;
    }
}

struct error *d_lockstat_compile(struct d_program *program, const struct d_viewpoint *viewpoint,
                                 const struct d_hook *hook, size_t index, d_instructions *out)
{
    struct hook_compiler self = {.compiler = {.program = program, .hook = index}, .hook = hook};
    struct d_label leave = {0};
    enter(&self.compiler, viewpoint, &leave);
    compile_role(&self);
    d_bind(&self.compiler.out, &self.release);
    d_set(&self.compiler.out, R1, D_IDLE);
    d_atomic(&self.compiler.out, BPF_XCHG, R_CPU, D_CPU_FIELD(busy), R1);
    d_bind(&self.compiler.out, &leave);
    return d_compile_finish(&self.compiler, out);
}
