// Clauses and their records.
#include "locks/d/compiler.h"

#define RECORD_FIELD(name) (compiler->record + (int)offsetof(struct d_record, name))

int d_reserve(struct d_compiler *compiler, uint32_t size)
{
    int at = compiler->used;
    if (at + size <= D_AREA_SIZE)
        compiler->used += (int)size;
    else
        d_fail(compiler->program, compiler->clause->place,
               "the clause needs too much memory; split it or lower the strsize option");
    return at;
}

void d_compile_zero(struct d_compiler *compiler, int at, uint32_t size)
{
    for (int i = 0; i < (int)size; i += 8)
        d_store_constant(&compiler->out, BPF_DW, R_CPU, at + i, 0);
}

void d_compile_copy(struct d_compiler *compiler, int to_base, int to, int from_base, int from,
                    uint32_t size)
{
    for (int i = 0; i < (int)size; i += 8) {
        d_load(&compiler->out, R1, from_base, from + i);
        d_store(&compiler->out, to_base, to + i, R1);
    }
}

static void increment(struct d_assembler *out, int at)
{
    d_set(out, R1, 1);
    d_atomic(out, BPF_ADD, R_CPU, at, R1);
}

void d_compile_drop(struct d_compiler *compiler, enum d_drop kind)
{
    increment(&compiler->out, D_CPU_FIELD(drops) + 8 * (int)kind);
}

void d_compile_locking_call(struct d_compiler *compiler, enum bpf_func_id helper)
{
    struct d_assembler *out = &compiler->out;
    d_store_constant(out, BPF_DW, R_CPU, D_CPU_FIELD(busy), D_IN_HELPER);
    d_call(out, helper);
    d_store_constant(out, BPF_DW, R_CPU, D_CPU_FIELD(busy), D_IN_PROBE);
    increment(out, D_CPU_FIELD(helper_calls) + 8 * (int)compiler->hook);
}

void d_compile_map_key(struct d_compiler *compiler, size_t map, int key)
{
    d_set_map(&compiler->out, R1, BPF_PSEUDO_MAP_FD, map);
    d_point(&compiler->out, R2, R_CPU, key);
}

void d_compile_fault(struct d_compiler *compiler, enum d_fault fault, struct d_place place)
{
    struct d_assembler *out = &compiler->out;
    d_store(out, R_CPU, RECORD_FIELD(address), R1);
    d_store_constant(out, BPF_W, R_CPU, RECORD_FIELD(fault), fault);
    d_store_constant(out, BPF_W, R_CPU, RECORD_FIELD(line), (int32_t)place.line);
    d_store_constant(out, BPF_W, R_CPU, RECORD_FIELD(column), (int32_t)place.column);
    d_jump(out, &compiler->fault);
}

static void send_record(struct d_compiler *compiler, uint32_t size, struct d_label *done)
{
    struct d_assembler *out = &compiler->out;
    d_store_constant(out, BPF_W, R_CPU, RECORD_FIELD(clause), (int32_t)compiler->clause->index);
    d_store_constant(out, BPF_W, R_CPU, RECORD_FIELD(probe), compiler->probe);
    d_load(out, R1, R_CPU, D_CPU_FIELD(cpu));
    d_emit(out, BPF_STX | BPF_MEM | BPF_W, R_CPU, R1, RECORD_FIELD(cpu), 0);
    d_compile_map_key(compiler, D_RECORDS_MAP, compiler->record);
    d_set(out, R3, size);
    d_set(out, R4, BPF_RB_NO_WAKEUP); // waking the consumer would take yet more locks
    d_compile_locking_call(compiler, BPF_FUNC_ringbuf_output);
    d_jump_if(out, R0, BPF_JEQ, 0, done);
    d_compile_drop(compiler, D_DROP_RECORD);
}

static void compile_action(struct d_compiler *compiler, const struct d_action *action)
{
    int used = compiler->used;
    if (action->kind == D_AGGREGATE) {
        d_compile_aggregation(compiler, action);
    } else {
        int at = action->kind == D_EVALUATE ? d_reserve(compiler, d_slot_size(action->node->type))
                                            : compiler->record + (int)action->offset;
        for (size_t i = 0; i < action->value_count; i++) {
            uint32_t size = d_slot_size(action->values[i]->type);
            d_compile_into(compiler, action->values[i], at, size);
            at += (int)size;
        }
    }
    compiler->used = used;
}

static void compile_clause(struct d_compiler *compiler, const struct d_clause *clause)
{
    struct d_assembler *out = &compiler->out;
    struct d_label done = {0};
    compiler->clause = clause;
    compiler->used = (int)sizeof(struct d_cpu);
    d_reserve(compiler, compiler->program->locals_size);
    compiler->record = d_reserve(compiler, MAX(clause->record_size, sizeof(struct d_record)));
    if (compiler->probe != D_END) {
        d_load(out, R0, R_SHARED, D_SHARED_FIELD(exited));
        d_jump_if(out, R0, BPF_JNE, 0, &done);
    }
    if (clause->predicate) {
        d_compile_scalar(compiler, clause->predicate);
        d_jump_if(out, R0, BPF_JEQ, 0, &done);
    }
    for (size_t i = 0; i < clause->action_count; i++)
        compile_action(compiler, &clause->actions[i]);
    // Apart from the record, which a full buffer may drop.
    for (size_t i = 0; i < clause->action_count; i++) {
        if (clause->actions[i].kind != D_EXIT)
            continue;
        d_compile_copy(compiler, R_SHARED, D_SHARED_FIELD(status), R_CPU,
                       compiler->record + (int)clause->actions[i].offset, 8);
        d_store_constant(out, BPF_DW, R_SHARED, D_SHARED_FIELD(exited), 1);
    }
    if (clause->record_size) {
        d_store_constant(out, BPF_W, R_CPU, RECORD_FIELD(fault), D_NO_FAULT);
        send_record(compiler, clause->record_size, &done);
    }
    d_jump(out, &done);
    d_bind(out, &compiler->fault);
    send_record(compiler, sizeof(struct d_record), &done);
    d_bind(out, &done);
}

void d_compile_probe(struct d_compiler *compiler, enum d_probe_index probe)
{
    compiler->probe = probe;
    d_compile_zero(compiler, sizeof(struct d_cpu), compiler->program->locals_size);
    d_compile_zero(compiler, D_CPU_FIELD(timestamp), 8);
    vec_each (clause, &compiler->program->clauses)
        if ((*clause)->probes & D_PROBE_BIT(probe))
            compile_clause(compiler, *clause);
}

struct error *d_compile_finish(struct d_compiler *compiler, d_instructions *out)
{
    d_return(&compiler->out);
    *out = compiler->out.code;
    if (out->count > D_MAX_INSTRUCTIONS)
        d_fail(compiler->program, compiler->clause->place,
               "the clauses of one probe are too long; lower the strsize option or use fewer");
    return TAKE(compiler->program->error);
}
