// Updating an aggregation's cell.
#include "locks/d/compiler.h"

#define KEY_FIELD(name) (key + (int)offsetof(struct d_cell_key, name))
#define CELL_FIELD(name) ((int)offsetof(struct d_cell, name))

// R1 = the bucket of the value in R0.
static void power_bucket(struct d_assembler *out)
{
    struct d_label done = {0};
    d_set(out, R1, 0);
    d_jump_if(out, R0, BPF_JEQ, 0, &done);
    d_alu(out, BPF_MOV, R3, R0);
    d_alu_constant(out, BPF_ARSH, R3, 63);
    d_alu(out, BPF_XOR, R0, R3);
    d_alu(out, BPF_SUB, R0, R3);
    d_alu(out, BPF_MOV, R2, R0);
    d_alu_constant(out, BPF_RSH, R2, 63);
    d_alu(out, BPF_SUB, R0, R2); // the least integer shares the last bucket
    // The position of the highest bit, without branches for the verifier to follow.
    for (int step = 5; step >= 0; step--) {
        d_alu(out, BPF_MOV, R2, R0);
        d_alu_constant(out, BPF_RSH, R2, 1 << step);
        d_alu_constant(out, BPF_NEG, R2, 0);
        d_alu_constant(out, BPF_RSH, R2, 63);
        d_alu_constant(out, BPF_LSH, R2, step);
        d_alu(out, BPF_RSH, R0, R2);
        d_alu(out, BPF_ADD, R1, R2);
    }
    d_alu_constant(out, BPF_ADD, R1, 1);
    d_alu(out, BPF_XOR, R1, R3);
    d_alu(out, BPF_SUB, R1, R3);
    d_bind(out, &done);
    d_alu_constant(out, BPF_ADD, R1, D_ZERO_BUCKET);
}

// Likewise. The first and last buckets take what is out of range.
static void linear_bucket(struct d_assembler *out, const struct d_aggregation *aggregation)
{
    struct d_label done = {0};
    d_set(out, R1, 0);
    d_jump_if(out, R0, BPF_JSLT, (int32_t)aggregation->base, &done);
    d_alu_constant(out, BPF_SUB, R0, (int32_t)aggregation->base);
    d_alu_constant(out, BPF_DIV, R0, (int32_t)aggregation->step);
    d_set(out, R1, aggregation->levels + 1);
    d_jump_if(out, R0, BPF_JGE, (int32_t)aggregation->levels, &done);
    d_point(out, R1, R0, 1);
    d_bind(out, &done);
}

// Leaves the cell in R0, or jumps to `done`.
static void find_cell(struct d_compiler *compiler, size_t map, int key, struct d_label *done)
{
    struct d_assembler *out = &compiler->out;
    struct d_label found = {0};
    int empty = d_reserve(compiler, sizeof(struct d_cell));
    d_load(out, R1, R_CPU, D_CPU_FIELD(cpu));
    d_emit(out, BPF_STX | BPF_MEM | BPF_H, R_CPU, R1, KEY_FIELD(cpu), 0);
    d_load(out, R1, R_SHARED, D_SHARED_FIELD(generation));
    d_emit(out, BPF_STX | BPF_MEM | BPF_H, R_CPU, R1, KEY_FIELD(generation), 0);
    d_compile_map_key(compiler, map, key);
    d_call(out, BPF_FUNC_map_lookup_elem);
    d_jump_if(out, R0, BPF_JNE, 0, &found);
    d_compile_zero(compiler, empty, sizeof(struct d_cell));
    d_compile_map_key(compiler, map, key);
    d_point(out, R3, R_CPU, empty);
    d_set(out, R4, BPF_NOEXIST);
    d_compile_locking_call(compiler, BPF_FUNC_map_update_elem);
    d_compile_map_key(compiler, map, key);
    d_call(out, BPF_FUNC_map_lookup_elem);
    d_jump_if(out, R0, BPF_JNE, 0, &found);
    d_compile_drop(compiler, D_DROP_AGGREGATION);
    d_jump(out, done);
    d_bind(out, &found);
}

static void update_cell(struct d_assembler *out, enum d_function function, int value,
                        struct d_label *done)
{
    d_load(out, R1, R0, CELL_FIELD(count));
    d_point(out, R2, R1, 1);
    d_store(out, R0, CELL_FIELD(count), R2);
    d_load(out, R2, R_CPU, value);
    d_load(out, R3, R0, CELL_FIELD(value));
    if (function == D_MIN || function == D_MAX) {
        struct d_label first = {0};
        d_jump_if(out, R1, BPF_JEQ, 0, &first);
        d_jump_if_register(out, R2, function == D_MIN ? BPF_JSGE : BPF_JSLE, R3, done);
        d_bind(out, &first);
    } else {
        d_alu(out, BPF_ADD, R2, R3);
    }
    d_store(out, R0, CELL_FIELD(value), R2);
}

void d_compile_aggregation(struct d_compiler *compiler, const struct d_action *action)
{
    struct d_assembler *out = &compiler->out;
    const struct d_aggregation *aggregation = action->aggregations[0];
    struct d_label done = {0};
    size_t is_histogram = aggregation->function >= D_QUANTIZE;
    int key = d_reserve(compiler, compiler->program->maps.items[aggregation->map].key_size);
    int value = d_reserve(compiler, 8);
    d_compile_tuple(compiler, action->node->left, &aggregation->keys,
                    key + (int)sizeof(struct d_cell_key));
    if (is_histogram)
        d_compile_scalar(compiler, action->values[0]);
    if (aggregation->function == D_QUANTIZE)
        power_bucket(out);
    else if (aggregation->function == D_LQUANTIZE)
        linear_bucket(out, aggregation);
    else
        d_set(out, R1, 0);
    d_emit(out, BPF_STX | BPF_MEM | BPF_W, R_CPU, R1, KEY_FIELD(bucket), 0);
    if (action->value_count > is_histogram)
        d_compile_into(compiler, action->values[is_histogram], value, 8);
    else
        d_store_constant(out, BPF_DW, R_CPU, value, 1);
    find_cell(compiler, D_FIRST_PROGRAM_MAP + aggregation->map, key, &done);
    update_cell(out, aggregation->function, value, &done);
    d_bind(out, &done);
}
