// D scripts through every stage. BEGIN and END run in our interpreter; nothing enters the kernel.
#include <bpf/btf.h>

#include "fuzz/fuzz.h"
#include "locks/d/lockstat.h"
#include "report/dtrace.h"

// A few types with each kind of member, in place of this machine's.
static struct btf *model_types(void)
{
    struct btf *btf = btf__new_empty();
    int number = btf__add_int(btf, "int", 4, BTF_INT_SIGNED);
    int name = btf__add_array(btf, number, btf__add_int(btf, "char", 1, BTF_INT_CHAR), 16);
    int counter = btf__add_union(btf, NULL, 4);
    btf__add_field(btf, "counter", number, 0, 0);
    int atomic = btf__add_typedef(btf, "atomic_t", counter);
    int task = btf__add_struct(btf, "task_struct", 40);
    btf__add_field(btf, "parent", task + 1, 0, 0);
    btf__add_field(btf, "comm", name, 64, 0);
    btf__add_field(btf, "pid", number, 192, 0);
    btf__add_field(btf, "flag", number, 227, 2);
    btf__add_field(btf, "usage", atomic, 256, 0);
    btf__add_field(btf, NULL, counter, 288, 0);
    btf__add_ptr(btf, task);
    btf__add_enum(btf, "state", 4);
    btf__add_enum_value(btf, "READY", 1);
    return btf;
}

static void check_fault(void *context, const struct d_record *record)
{
    ASSERT(record->line);
}

static struct error *run_without_kernel(struct d_program *program)
{
    const struct d_hook hook = {.role = D_CONTENTION_END, .probes = D_LOCKSTAT_PROBES};
    DEFER(vec_deinit) d_instructions code = {0};
    TRY(d_lockstat_compile(program, &(struct d_viewpoint){.own_pid = 1}, &hook, 0, &code));
    vec_each (jump, &code)
        if (BPF_CLASS(jump->code) == BPF_JMP)
            ASSERT(jump->off >= 0 && jump->off < code.items + code.count - jump);

    vec_each (clause, &program->clauses)
        (*clause)->probes &= ~D_LOCKSTAT_PROBES;
    struct dtrace_printer printer = {.text = fuzz_text(), .program = program};
    struct d_listener listener = {dtrace_begin_record,
                                  dtrace_end_record,
                                  dtrace_print_values,
                                  dtrace_print_table,
                                  check_fault,
                                  NULL,
                                  &printer};
    SCOPED(d_session_close) struct d_session *session = NULL;
    TRY(d_session_open(program, listener, &session, NULL));
    d_session_begin(session);
    d_session_end(session);
    d_session_print_rest(session);
    return NULL;
}

FUZZ_TARGET(d)
{
    DEFER(d_program_deinit) struct d_program program;
    d_program_init(&program);
    program.types.btf = model_types();
    if (fuzz_ok(d_parse(&program, "input", data, size)) && fuzz_ok(d_check(&program)))
        fuzz_ok(run_without_kernel(&program));
}
