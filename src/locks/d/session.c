#include "locks/d/session.h"

#include "locks/d/compiler.h"
#include "locks/d/machine.h"

enum {
    USER_STACK_NS = 100000000,    // a process's stacks can be named only while it lives
    LONGEST_SLEEP_NS = 100000000, // so that exit() and the target's end are noticed
};

struct d_session {
    struct d_program *program;
    struct d_listener listener;
    struct d_kernel *kernel; // NULL without lockstat probes
    struct d_machine *machine;
    volatile struct d_shared *shared;
    d_instructions code[D_MAX_PROBES]; // of the probes that run here
    uint64_t due_ns[D_MAX_PROBES];     // of the ticks
    uint64_t collect_ns;               // when the kernel's cells are next taken
    uint64_t records_ns;               // and its records
    struct d_totals *totals;           // for each aggregation
    uint64_t reported_drops[D_DROP_KINDS];
    bool in_firing; // of a probe that runs here
};

static void take_cell(void *context, const struct d_aggregation *aggregation,
                      const struct d_cell_key *key, struct d_cell cell)
{
    struct d_session *session = context;
    d_totals_add(&session->totals[aggregation->index], key, cell);
}

static void collect(struct d_session *session)
{
    if (session->kernel)
        d_kernel_cells(session->kernel, take_cell, session);
    uint64_t interval = session->program->options.aggregate_ns;
    if (session->program->uses_user_stacks)
        interval = MIN(interval, USER_STACK_NS);
    session->collect_ns = monotonic_ns() + interval;
}

static void print_table(struct d_session *session, const struct d_action *action,
                        struct d_aggregation *const *aggregations, size_t count)
{
    struct d_totals *columns[D_MAX_OPERANDS];
    for (size_t i = 0; i < count; i++) {
        columns[i] = &session->totals[aggregations[i]->index];
        columns[i]->printed = true;
    }
    DEFER(d_table_deinit) struct d_table table;
    d_table_init(&table, columns, count);
    session->listener.table(session->listener.context, action, &table);
}

static void act_on_aggregation(struct d_session *session, const struct d_action *action,
                               const uint8_t *values)
{
    struct d_totals *totals = &session->totals[action->aggregations[0]->index];
    int64_t number = action->value_count ? (int64_t)d_word(values) : 0;
    if (action->kind == D_PRINTA)
        print_table(session, action, action->aggregations, action->aggregation_count);
    else if (action->kind == D_TRUNC)
        d_totals_truncate(totals, number);
    else if (action->kind == D_CLEAR)
        d_totals_clear(totals);
    else
        totals->divisor = MAX(number, 1);
}

static void take_record(void *context, const struct d_record *record)
{
    struct d_session *session = context;
    const struct d_listener *listener = &session->listener;
    const struct d_clause *clause = session->program->clauses.items[record->clause];
    if (record->fault) {
        listener->fault(listener->context, record);
        return;
    }
    // Once for the record, so that printa(@); clear(@) clears only what it has printed.
    bool collected = false;
    listener->begin_record(listener->context, record);
    for (size_t i = 0; i < clause->action_count; i++) {
        const struct d_action *action = &clause->actions[i];
        const uint8_t *values = (const uint8_t *)record + action->offset;
        if (action->kind == D_PRINTF || action->kind == D_TRACE)
            listener->values(listener->context, action, values);
        if (action->kind < D_PRINTF || !action->aggregation_count)
            continue;
        if (!collected && !session->in_firing)
            collect(session);
        collected = true;
        act_on_aggregation(session, action, values);
    }
    listener->end_record(listener->context);
}

// Whether some clause of the probe prints or changes an aggregation.
static bool reads_aggregations(const struct d_program *program, size_t probe)
{
    vec_each (clause, &program->clauses)
        for (size_t i = 0; i < (*clause)->action_count && (*clause)->probes & D_PROBE_BIT(probe);
             i++)
            if ((*clause)->actions[i].kind >= D_PRINTF && (*clause)->actions[i].aggregation_count)
                return true;
    return false;
}

// All clauses of the firing see the aggregations as they were at its start.
static void fire(struct d_session *session, size_t probe)
{
    if (!session->code[probe].count)
        return;
    if (reads_aggregations(session->program, probe))
        collect(session);
    session->in_firing = true;
    d_machine_run(session->machine, &session->code[probe]);
    session->in_firing = false;
}

struct error *d_session_open(struct d_program *program, struct d_listener listener,
                             struct d_session **out, struct error **warning)
{
    SCOPED(d_session_close) struct d_session *session = xcalloc(1, sizeof *session);
    session->program = program;
    session->listener = listener;
    session->totals = xcalloc(program->aggregations.count + 1, sizeof *session->totals);
    for (size_t i = 0; i < program->aggregations.count; i++)
        session->totals[i] =
            (struct d_totals){program, program->aggregations.items[i], .divisor = 1};
    uint64_t probes = d_program_probes(program);
    for (size_t i = 0; i < program->probes.count; i++) {
        if (!(probes & ~D_LOCKSTAT_PROBES & D_PROBE_BIT(i)))
            continue;
        struct d_compiler compiler = {.program = program};
        d_compile_probe(&compiler, (enum d_probe_index)i);
        TRY(d_compile_finish(&compiler, &session->code[i]));
    }
    if (probes & D_LOCKSTAT_PROBES)
        TRY(d_kernel_open(program, &session->kernel, warning));
    session->machine = d_machine_create(program, session->kernel,
                                        (struct d_machine_sink){take_record, take_cell, session});
    session->shared = d_machine_shared(session->machine);
    *out = TAKE(session);
    return NULL;
}

void d_session_close(struct d_session *session)
{
    if (!session)
        return;
    d_machine_destroy(session->machine);
    d_kernel_close(session->kernel);
    for (size_t i = 0; i < D_MAX_PROBES; i++)
        vec_deinit(&session->code[i]);
    for (size_t i = 0; i < session->program->aggregations.count; i++)
        d_totals_deinit(&session->totals[i]);
    free(session->totals);
    free(session);
}

void d_session_begin(struct d_session *session)
{
    fire(session, D_BEGIN);
    uint64_t now = monotonic_ns();
    for (size_t i = D_FIRST_TICK; i < session->program->probes.count; i++)
        session->due_ns[i] = now + session->program->probes.items[i].interval_ns;
    session->shared->running = true;
}

// A storm of nested events would repeat its message for ever, so that is told once, at the end.
static void report_drops(struct d_session *session, bool at_end)
{
    uint64_t drops[D_DROP_KINDS];
    for (size_t kind = 0; kind < D_DROP_KINDS; kind++)
        drops[kind] = d_machine_drops(session->machine)[kind];
    if (session->kernel)
        d_kernel_drops(session->kernel, drops);
    for (enum d_drop kind = 0; kind < (at_end ? D_DROP_KINDS : D_DROP_NESTED); kind++) {
        if (drops[kind] > session->reported_drops[kind])
            session->listener.drops(session->listener.context, kind,
                                    drops[kind] - session->reported_drops[kind]);
        session->reported_drops[kind] = drops[kind];
    }
}

// The one that is due first; of equals, the one that the script names first. 0 if there is none.
static size_t next_tick(const struct d_session *session)
{
    size_t next = 0;
    for (size_t i = D_FIRST_TICK; i < session->program->probes.count; i++)
        if (!next || session->due_ns[i] < session->due_ns[next])
            next = i;
    return next;
}

uint64_t d_session_work(struct d_session *session)
{
    uint64_t switch_ns = session->program->options.switch_ns;
    bool behind = false;
    if (session->kernel && monotonic_ns() >= session->records_ns) {
        behind = d_kernel_records(session->kernel, take_record, session);
        session->records_ns = behind ? 0 : monotonic_ns() + switch_ns;
    }
    if (monotonic_ns() >= session->collect_ns) {
        collect(session);
        report_drops(session, false);
    }
    uint64_t now = monotonic_ns(), pause = behind ? 0 : MIN(switch_ns, LONGEST_SLEEP_NS);
    size_t tick = next_tick(session);
    if (!tick)
        return pause;
    if (session->due_ns[tick] > now)
        return MIN(pause, session->due_ns[tick] - now);
    session->due_ns[tick] += session->program->probes.items[tick].interval_ns;
    fire(session, tick);
    return 0;
}

bool d_session_exited(const struct d_session *session)
{
    return session->shared->exited;
}

int d_session_status(const struct d_session *session)
{
    return (int)(session->shared->status & 0xff);
}

void d_session_end(struct d_session *session)
{
    session->shared->running = false;
    if (session->kernel) {
        d_kernel_settle(session->kernel);
        while (d_kernel_records(session->kernel, take_record, session))
            continue;
    }
    collect(session);
    fire(session, D_END);
    report_drops(session, true);
}

void d_session_print_rest(struct d_session *session)
{
    vec_each (aggregation, &session->program->aggregations)
        if (!session->totals[(*aggregation)->index].printed)
            print_table(session, NULL, aggregation, 1);
}
