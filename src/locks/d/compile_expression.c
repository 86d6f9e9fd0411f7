// Operators, and the way from any node to its value.
#include <string.h>

#include "locks/d/compiler.h"

void d_compile_wrap(struct d_compiler *compiler, int reg, struct d_type type)
{
    if (type.size >= 8)
        return;
    d_alu_constant(&compiler->out, BPF_LSH, reg, 64 - 8 * (int)type.size);
    d_alu_constant(&compiler->out, type.is_signed ? BPF_ARSH : BPF_RSH, reg,
                   64 - 8 * (int)type.size);
}

// Negates `reg` where `sign` is all ones.
static void apply_sign(struct d_assembler *out, int reg, int sign)
{
    d_alu(out, BPF_XOR, reg, sign);
    d_alu(out, BPF_SUB, reg, sign);
}

// BPF has no signed division before Linux 6.6.
static void compile_division(struct d_compiler *compiler, const struct d_node *node)
{
    struct d_assembler *out = &compiler->out;
    struct d_label fine = {0};
    int op = node->op == D_DIVIDE ? BPF_DIV : BPF_MOD;
    d_jump_if(out, R1, BPF_JNE, 0, &fine);
    d_compile_fault(compiler, D_FAULT_DIVISION, node->place);
    d_bind(out, &fine);
    if (!node->op_type.is_signed) {
        d_alu(out, op, R0, R1);
        return;
    }
    for (int reg = R0; reg <= R1; reg++) {
        d_alu(out, BPF_MOV, reg + R2, reg);
        d_alu_constant(out, BPF_ARSH, reg + R2, 63);
        apply_sign(out, reg, reg + R2);
    }
    d_alu(out, op, R0, R1);
    if (node->op == D_DIVIDE)
        d_alu(out, BPF_XOR, R2, R3);
    apply_sign(out, R0, R2);
}

static void compile_comparison(struct d_assembler *out, enum d_operator op, bool is_signed)
{
    static const int jumps[][2] = {
        [D_EQUAL] = {BPF_JEQ, BPF_JEQ},    [D_UNEQUAL] = {BPF_JNE, BPF_JNE},
        [D_LESS] = {BPF_JLT, BPF_JSLT},    [D_LESS_EQUAL] = {BPF_JLE, BPF_JSLE},
        [D_GREATER] = {BPF_JGT, BPF_JSGT}, [D_GREATER_EQUAL] = {BPF_JGE, BPF_JSGE},
    };
    struct d_label done = {0};
    d_alu(out, BPF_MOV, R2, R0);
    d_set(out, R0, 1);
    d_jump_if_register(out, R2, jumps[op][is_signed], R1, &done);
    d_set(out, R0, 0);
    d_bind(out, &done);
}

void d_compile_operator(struct d_compiler *compiler, const struct d_node *node)
{
    static const int simple[] = {
        [D_ADD] = BPF_ADD,        [D_SUBTRACT] = BPF_SUB,    [D_MULTIPLY] = BPF_MUL,
        [D_BIT_AND] = BPF_AND,    [D_BIT_OR] = BPF_OR,       [D_BIT_XOR] = BPF_XOR,
        [D_SHIFT_LEFT] = BPF_LSH, [D_SHIFT_RIGHT] = BPF_RSH,
    };
    struct d_assembler *out = &compiler->out;
    if (node->op >= D_EQUAL) {
        compile_comparison(out, node->op, node->op_type.is_signed);
        return;
    }
    if (node->op == D_SHIFT_LEFT || node->op == D_SHIFT_RIGHT)
        d_alu_constant(out, BPF_AND, R1, 63);
    if (node->op == D_DIVIDE || node->op == D_REMAINDER)
        compile_division(compiler, node);
    else if (node->op == D_SHIFT_RIGHT && node->op_type.is_signed)
        d_alu(out, BPF_ARSH, R0, R1);
    else
        d_alu(out, simple[node->op], R0, R1);
    d_compile_wrap(compiler, R0, node->op_type);
}

static int compile_temporary(struct d_compiler *compiler, const struct d_node *node)
{
    int at = d_reserve(compiler, d_slot_size(node->type));
    d_compile_into(compiler, node, at, d_slot_size(node->type));
    return at;
}

// The shorter string's NUL lies within its size, so no more than that is compared.
static void compare_strings(struct d_compiler *compiler, const struct d_node *node)
{
    struct d_assembler *out = &compiler->out;
    struct d_label differ = {0};
    int left = compile_temporary(compiler, node->left);
    int right = compile_temporary(compiler, node->right);
    for (int i = 0; i < (int)MIN(node->left->type.size, node->right->type.size); i += 8) {
        d_load(out, R0, R_CPU, left + i);
        d_load(out, R1, R_CPU, right + i);
        d_jump_if_register(out, R0, BPF_JNE, R1, &differ);
    }
    d_bind(out, &differ);
    d_emit(out, BPF_ALU | BPF_END | BPF_TO_BE, R0, 0, 0, 64);
    d_emit(out, BPF_ALU | BPF_END | BPF_TO_BE, R1, 0, 0, 64);
    compile_comparison(out, node->op, false);
}

static void compile_truth(struct d_compiler *compiler, const struct d_node *node)
{
    struct d_label done = {0};
    d_compile_scalar(compiler, node);
    d_jump_if(&compiler->out, R0, BPF_JEQ, 0, &done);
    d_set(&compiler->out, R0, 1);
    d_bind(&compiler->out, &done);
}

static void compile_binary(struct d_compiler *compiler, const struct d_node *node)
{
    struct d_assembler *out = &compiler->out;
    if (node->op == D_AND || node->op == D_OR) {
        struct d_label done = {0};
        compile_truth(compiler, node->left);
        d_jump_if(out, R0, node->op == D_AND ? BPF_JEQ : BPF_JNE, 0, &done);
        compile_truth(compiler, node->right);
        d_bind(out, &done);
    } else if (node->op == D_XOR) {
        int left = d_reserve(compiler, 8);
        compile_truth(compiler, node->left);
        d_store(out, R_CPU, left, R0);
        compile_truth(compiler, node->right);
        d_load(out, R1, R_CPU, left);
        d_alu(out, BPF_XOR, R0, R1);
    } else if (node->left->type.kind == D_STRING) {
        compare_strings(compiler, node);
    } else {
        int left = compile_temporary(compiler, node->left);
        d_compile_scalar(compiler, node->right);
        d_alu(out, BPF_MOV, R1, R0);
        d_load(out, R0, R_CPU, left);
        d_compile_operator(compiler, node);
    }
}

static bool is_computed_in_register(const struct d_node *node)
{
    return node->kind == D_NUMBER || node->kind == D_CAST || node->kind == D_ARGUMENT ||
           (node->kind == D_BINARY && node->op != D_COMMA);
}

void d_compile_scalar(struct d_compiler *compiler, const struct d_node *node)
{
    struct d_assembler *out = &compiler->out;
    const struct d_probe *probe = &compiler->program->probes.items[compiler->probe];
    int used = compiler->used;
    if (!is_computed_in_register(node)) {
        d_load(out, R0, R_CPU, compile_temporary(compiler, node));
    } else if (node->kind == D_NUMBER) {
        d_set(out, R0, node->number);
    } else if (node->kind == D_CAST) {
        d_compile_scalar(compiler, node->left);
        d_compile_wrap(compiler, R0, node->type);
    } else if (node->kind == D_BINARY) {
        compile_binary(compiler, node);
    } else if (node->number < D_MAX_ARGUMENTS && probe->arguments[node->number]) {
        d_load(out, R0, R_CPU, D_CPU_FIELD(arguments) + 8 * (int)node->number);
    } else {
        d_set(out, R0, 0);
    }
    compiler->used = used;
}

void d_compile_text(struct d_compiler *compiler, const char *text, int at, uint32_t size)
{
    size_t length = strnlen(text, size - 1);
    for (size_t i = 0; i < length; i += 8) {
        uint64_t word = 0;
        memcpy(&word, text + i, MIN(length - i, 8));
        d_set(&compiler->out, R1, word);
        d_store(&compiler->out, R_CPU, at + (int)i, R1);
    }
    uint32_t filled = (uint32_t)ALIGN_UP(length, 8);
    d_compile_zero(compiler, at + (int)filled, size - filled);
}

static void compile_choice(struct d_compiler *compiler, const struct d_node *node, int at)
{
    struct d_label otherwise = {0}, done = {0};
    d_compile_scalar(compiler, node->test);
    d_jump_if(&compiler->out, R0, BPF_JEQ, 0, &otherwise);
    d_compile_into(compiler, node->left, at, d_slot_size(node->type));
    d_jump(&compiler->out, &done);
    d_bind(&compiler->out, &otherwise);
    d_compile_into(compiler, node->right, at, d_slot_size(node->type));
    d_bind(&compiler->out, &done);
}

static void compile_whole(struct d_compiler *compiler, const struct d_node *node, int at)
{
    if (is_computed_in_register(node)) {
        d_compile_scalar(compiler, node);
        d_store(&compiler->out, R_CPU, at, R0);
    } else if (node->kind == D_BINARY) {
        compile_temporary(compiler, node->left);
        compile_whole(compiler, node->right, at);
    } else if (node->kind == D_TEXT) {
        d_compile_text(compiler, node->text, at, node->type.size);
    } else if (node->kind == D_CHOICE) {
        compile_choice(compiler, node, at);
    } else if (node->kind == D_VARIABLE) {
        d_compile_variable(compiler, node, at);
    } else if (node->kind == D_ASSIGN) {
        d_compile_assignment(compiler, node, at);
    } else if (node->kind == D_BUILTIN) {
        d_compile_builtin(compiler, node, at);
    } else if (node->kind == D_CAPTURE) {
        d_compile_capture(compiler, node->type, at);
    } else {
        ASSERT(node->kind == D_LOAD || node->kind == D_LOAD_STRING);
        d_compile_kernel_read(compiler, node, at);
    }
}

void d_compile_into(struct d_compiler *compiler, const struct d_node *node, int at, uint32_t size)
{
    int used = compiler->used;
    uint32_t own = d_slot_size(node->type);
    if (own > size) { // a deep stack that goes into a variable made for a shallow one
        d_compile_copy(compiler, R_CPU, at, R_CPU, compile_temporary(compiler, node), size);
    } else {
        compile_whole(compiler, node, at);
        d_compile_zero(compiler, at + (int)own, size - own);
    }
    compiler->used = used;
}

void d_compile_tuple(struct d_compiler *compiler, const struct d_node *node,
                     const struct d_tuple *tuple, int at)
{
    for (size_t i = 0; i < tuple->count; i++) {
        d_compile_into(compiler, node->operands[i], at, d_slot_size(tuple->types[i]));
        at += (int)d_slot_size(tuple->types[i]);
    }
}
