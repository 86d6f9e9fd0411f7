// Runs a checked D program's BEGIN and END, and only compiles what would enter the kernel.
#pragma once

#include "locks/d/lockstat.h"
#include "report/dtrace.h"

static void check_fault(void *context, const struct d_record *record)
{
    (void)context;
    ASSERT(record->line);
}

static struct error *run_without_kernel(struct d_program *program, struct text *text)
{
    const struct d_hook hook = {.role = D_CONTENTION_END, .probes = D_LOCKSTAT_PROBES};
    DEFER(vec_deinit) d_instructions code = {0};
    struct d_viewpoint viewpoint = d_lockstat_viewpoint(program);
    TRY(d_lockstat_compile(program, &viewpoint, &hook, 0, &code));
    vec_each (jump, &code)
        if (BPF_CLASS(jump->code) == BPF_JMP)
            ASSERT(jump->off >= 0 && jump->off < code.items + code.count - jump);

    vec_each (clause, &program->clauses)
        (*clause)->probes &= ~D_LOCKSTAT_PROBES;
    struct dtrace_printer printer = {.text = text, .program = program};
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
