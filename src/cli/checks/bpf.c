// What `locks` and `dtrace` can trace here. Programs are loaded, but never attached.
#include <bpf/btf.h>

#include "cli/checks/check.h"
#include "locks/hooks.h"
#include "locks/tracer.h"

static void report_error(struct check_result *result, enum check_status status,
                         const struct error *err, const char *consequence)
{
    check_report(result, status, "%s%s", err->message, consequence);
    if (err->remedy)
        check_remedy(result, "%s", err->remedy);
}

static void run_lock_tracing(struct check_result *result)
{
    SCOPED(tracer_destroy) struct tracer *tracer = NULL;
    SCOPED(error_free)
    struct error *err = tracer_load(
        &(struct tracer_options){.no_lock_hooks = true, .follow_children = true}, &tracer);
    if (err)
        report_error(result, CHECK_UNAVAILABLE, err, "");
    else if (tracer_limits(tracer)->count)
        check_report(result, CHECK_LIMITED, "%s", tracer_limits(tracer)->items[0]);
    else
        check_report(result, CHECK_OK, "`locks` can trace kernel and user-space locks");
}

static void run_lock_hooks(struct check_result *result)
{
    struct btf *types = NULL;
    SCOPED(error_free) struct error *err = hooks_begin(&types);
    if (err)
        report_error(result, CHECK_UNAVAILABLE, err, "");
    else if ((err = hooks_probe(types, HOOK_FUNCTIONS)))
        report_error(result, CHECK_LIMITED, err,
                     "; `locks` sees less of kernel locks, and `dtrace` lacks the acquire and "
                     "release probes");
    else
        check_report(result, CHECK_OK, "the kernel's lock functions can be hooked");
    btf__free(types);
}

static const struct doctor_check tracing_check = {"lock-tracing", GROUP_LOCKS, run_lock_tracing};
REGISTER(doctor_checks, tracing_check);
static const struct doctor_check hooks_check = {"lock-hooks", GROUP_LOCKS, run_lock_hooks};
REGISTER(doctor_checks, hooks_check);
