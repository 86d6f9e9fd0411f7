// Reading and writing the script's variables.
#include "locks/d/compiler.h"

struct location {
    const struct d_variable *variable;
    int base, offset; // of the value, or of the key of one that is in a map
    uint32_t size;
};

static struct location locate(struct d_compiler *compiler, const struct d_node *node)
{
    struct d_assembler *out = &compiler->out;
    const struct d_variable *variable = node->variable;
    struct location at = {variable, R_CPU, (int)variable->offset, d_slot_size(variable->type)};
    if (!d_variable_in_map(variable)) {
        at.base = variable->scope == D_GLOBAL ? R_SHARED : R_CPU;
        at.offset += (int)(at.base == R_CPU ? sizeof(struct d_cpu) : sizeof(struct d_shared));
        return at;
    }
    at.offset = d_reserve(compiler, compiler->program->maps.items[variable->map].key_size);
    d_compile_tuple(compiler, node, &variable->keys, at.offset);
    if (variable->scope == D_THREAD) {
        struct d_label known = {0};
        d_call(out, BPF_FUNC_get_current_pid_tgid);
        d_jump_if(out, R0, BPF_JNE, 0, &known);
        d_load(out, R0, R_CPU, D_CPU_FIELD(cpu)); // every CPU's idle thread has id 0
        d_bind(out, &known);
        d_store(out, R_CPU, at.offset + (int)d_tuple_size(&variable->keys), R0);
    }
    return at;
}

static void read_from(struct d_compiler *compiler, struct location from, int to)
{
    if (!d_variable_in_map(from.variable)) {
        d_compile_copy(compiler, R_CPU, to, from.base, from.offset, from.size);
        return;
    }
    struct d_label absent = {0};
    d_compile_zero(compiler, to, from.size);
    d_compile_map_key(compiler, D_FIRST_PROGRAM_MAP + from.variable->map, from.offset);
    d_call(&compiler->out, BPF_FUNC_map_lookup_elem);
    d_jump_if(&compiler->out, R0, BPF_JEQ, 0, &absent);
    d_compile_copy(compiler, R_CPU, to, R0, 0, from.size);
    d_bind(&compiler->out, &absent);
}

static void write_to(struct d_compiler *compiler, struct location to, int from)
{
    struct d_assembler *out = &compiler->out;
    if (!d_variable_in_map(to.variable)) {
        d_compile_copy(compiler, to.base, to.offset, R_CPU, from, to.size);
        return;
    }
    struct d_label keep = {0}, done = {0};
    d_compile_map_key(compiler, D_FIRST_PROGRAM_MAP + to.variable->map, to.offset);
    d_load(out, R0, R_CPU, from);
    d_jump_if(out, R0, BPF_JNE, 0, &keep);
    d_compile_locking_call(compiler, BPF_FUNC_map_delete_elem);
    d_jump(out, &done);
    d_bind(out, &keep);
    d_point(out, R3, R_CPU, from);
    d_set(out, R4, BPF_ANY);
    d_compile_locking_call(compiler, BPF_FUNC_map_update_elem);
    d_jump_if(out, R0, BPF_JEQ, 0, &done);
    d_compile_drop(compiler, D_DROP_VARIABLE);
    d_bind(out, &done);
}

void d_compile_variable(struct d_compiler *compiler, const struct d_node *node, int at)
{
    read_from(compiler, locate(compiler, node), at);
}

void d_compile_assignment(struct d_compiler *compiler, const struct d_node *node, int at)
{
    struct d_assembler *out = &compiler->out;
    struct location variable = locate(compiler, node->left);
    if (!node->op) {
        d_compile_into(compiler, node->right, at, variable.size);
        write_to(compiler, variable, at);
        return;
    }
    int changed = d_reserve(compiler, 8);
    d_compile_into(compiler, node->right, changed, 8);
    read_from(compiler, variable, at);
    d_load(out, R0, R_CPU, at);
    d_compile_wrap(compiler, R0, node->op_type);
    d_load(out, R1, R_CPU, changed);
    d_compile_operator(compiler, node);
    d_compile_wrap(compiler, R0, node->type);
    d_store(out, R_CPU, changed, R0);
    if (!node->is_postfix)
        d_store(out, R_CPU, at, R0);
    write_to(compiler, variable, changed);
}
