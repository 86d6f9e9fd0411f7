// The thread that records one more process of a crew: it meets the process, and sees it through.
#include <signal.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "record/crew.h"
#include "record/leftovers.h"
#include "target/proc.h"

enum {
    EXEC_CHECK_US = 100,
    EXEC_QUICK_CHECKS = 500,
    EXEC_SLOW_CHECK_US = 5000,
    EXEC_MOST_CHECKS = 2500,
    SEIZE_PATIENCE_NS = 3000000,
};

enum progress {
    PROGRESS_NONE,
    PROGRESS_SEIZING,
    PROGRESS_HELD,
    PROGRESS_LATE, // the process has been let on before it was held
};

// Both threads own it, and the second to let go frees it.
struct errand {
    struct crew *crew;
    struct newcomer newcomer;
    atomic_uint progress, owners;
};

static void errand_release(struct errand *errand)
{
    if (!--errand->owners)
        free(errand);
}

static enum progress report(struct errand *errand, enum progress progress)
{
    enum progress before = atomic_exchange(&errand->progress, progress);
    futex_wake_all(&errand->progress);
    return before;
}

// An exec that fails may be followed by another.
static enum tracee_event await_exec(struct tracee *thread, pid_t pid)
{
    for (unsigned checks = 0; !crew_is_interrupted() && checks < EXEC_MOST_CHECKS; checks++) {
        enum tracee_event event = tracee_look(thread, false);
        if (event == TRACEE_GONE && thread->tid != pid) { // exec gives it the process's id
            thread->tid = pid;
        } else if (event == TRACEE_SIGNALLED) {
            tracee_repair_call(thread);
            tracee_continue(thread, false);
        } else if (event == TRACEE_RUNS) {
            usleep(checks < EXEC_QUICK_CHECKS ? EXEC_CHECK_US : EXEC_SLOW_CHECK_US);
        } else {
            return event;
        }
    }
    return TRACEE_RUNS;
}

// Before Linux 6.8, a thread inside exec cannot be seized until the call is almost over.
static struct error *meet_at_exec(struct errand *errand, struct held_process *hold, bool *wanted)
{
    struct newcomer *newcomer = &errand->newcomer;
    hold_hurry(hold);
    report(errand, PROGRESS_SEIZING);
    struct error *err = tracee_seize(newcomer->pid);
    bool late = report(errand, PROGRESS_HELD) == PROGRESS_LATE;
    TRY(err);
    struct tracee *thread = vec_push(&hold->threads, (struct tracee){.tid = newcomer->pid});
    if (late)
        ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
    enum tracee_event event = await_exec(thread, hold->pid);
    if (event == TRACEE_HALTED)
        tracee_repair_call(thread);
    *wanted = (event == TRACEE_EXECED || (event == TRACEE_HALTED && late)) &&
              (!newcomer->is_wanted || newcomer->is_wanted(errand->crew, hold->pid));
    if (event == TRACEE_HALTED)
        newcomer->arrival = ARRIVES_RUNNING;
    return *wanted && event == TRACEE_EXECED ? tracee_finish_exec(thread) : NULL;
}

// Unless the process runs, its thread ends up captured, at the first instruction to be recorded.
static struct error *meet(struct errand *errand, struct held_process *hold, bool *wanted)
{
    const struct newcomer *newcomer = &errand->newcomer;
    if (newcomer->arrival == ARRIVES_BY_EXEC || newcomer->arrival == ARRIVES_IN_EXEC)
        return meet_at_exec(errand, hold, wanted);
    struct error *err = newcomer->arrival == ARRIVES_FORKED ? hold_stop(hold) : NULL;
    report(errand, PROGRESS_HELD);
    TRY(err);
    if (newcomer->arrival == ARRIVES_RUNNING)
        return attach_check(newcomer->pid);
    tracee_see_out(hold->threads.items, 1, newcomer->runtime_stacks);
    if (!hold->threads.items->stopped)
        return error_new("it has ended");
    leftovers_remove(hold);
    return NULL;
}

static void say_what_was_missed(struct recorder *recorder)
{
    struct proc_schedule schedule = {0};
    proc_read_schedule(recorder->dir, 0, &schedule);
    double milliseconds = (double)schedule.cpu_ns / 1e6;
    facts_write(recorder, "missed-cpu-ns=%llu", (unsigned long long)schedule.cpu_ns);
    (recorder->intervals ? recorder_note : recorder_warn)(
        recorder, "process %d was caught late: up to %.1f ms of its main thread's work is missing",
        recorder->pid, milliseconds);
}

static struct error *record_newcomer(struct crew *crew, const struct newcomer *newcomer,
                                     struct held_process *hold)
{
    DEFER(recorder_deinit) struct recorder recorder;
    hold_relax(hold); // or the writer's thread would inherit the priority
    TRY(recorder_init(&recorder, crew, &(struct subject){hold->pid, .mode = newcomer->mode}));
    recorder.filters_are_inherited = newcomer->of_recorded_parent;
    recorder.inherited_filters = newcomer->inherited_filters;
    recorder.ran_natively = newcomer->ran_natively;
    hold_move(hold, &recorder.hold);
    facts_write_start(&recorder);
    struct error *err = newcomer->arrival == ARRIVES_RUNNING ? attach_start(&recorder)
                                                             : attach_start_held(&recorder);
    if (err) {
        recorder_discard(&recorder);
        return err;
    }
    if (newcomer->arrival == ARRIVES_RUNNING)
        say_what_was_missed(&recorder);
    while (recorder_serve(&recorder))
        continue;
    recorder_conclude(&recorder);
    if (recorder.is_on_trial)
        recorder_discard(&recorder);
    return NULL;
}

static struct error *admit(struct crew *crew, const struct newcomer *newcomer,
                           struct held_process *hold)
{
    struct error *err = ++crew->recordings > crew->most_recordings && crew->most_recordings
                            ? error_new("as many as --max-concurrent allows are being recorded")
                            : record_newcomer(crew, newcomer, hold);
    crew->recordings--;
    return err;
}

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    struct crew *crew = errand->crew;
    SCOPED(close) int thread_dir = proc_open(errand->newcomer.pid);
    struct proc_status status = {.pid = errand->newcomer.pid};
    proc_read_status(thread_dir, 0, &status);
    SCOPED(close) int dir = proc_open(status.pid);
    struct held_process hold = {dir, .pid = (pid_t)status.pid};
    bool wanted = true;
    SCOPED(error_free) struct error *err = meet(errand, &hold, &wanted);
    if (!err && wanted)
        err = admit(crew, &errand->newcomer, &hold);
    hold_release(&hold);
    SCOPED(free) char *own_thread = xasprintf("/proc/self/task/%d", (int)status.tracer);
    if (err && access(own_thread, F_OK)) { // else another of our threads has met it first
        SCOPED(free)
        char *message = xasprintf("process %d runs unrecorded: %s", hold.pid, err->message);
        crew->options.warn(message);
    }
    errand_release(errand);
    crew->running--;
    futex_wake_all(&crew->running);
    return NULL;
}

static void await_hold(struct errand *errand, bool may_be_blocked)
{
    while (errand->progress == PROGRESS_NONE)
        futex_sleep(&errand->progress, PROGRESS_NONE, 0);
    do
        futex_sleep(&errand->progress, PROGRESS_SEIZING, SEIZE_PATIENCE_NS);
    while (errand->progress == PROGRESS_SEIZING && !may_be_blocked);
    atomic_compare_exchange_strong(&errand->progress, &(unsigned){PROGRESS_SEIZING}, PROGRESS_LATE);
}

void crew_add(struct crew *crew, const struct newcomer *newcomer)
{
    if (crew_is_interrupted())
        return;
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = (struct errand){crew, *newcomer, PROGRESS_NONE, 2};
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_t thread;
    crew->running++;
    if (pthread_create(&thread, NULL, run_errand, errand)) {
        crew->running--;
        errand->owners--;
        crew->options.warn("a process runs unrecorded: cannot start a thread for it");
    } else {
        pthread_detach(thread);
        await_hold(errand, newcomer->arrival == ARRIVES_IN_EXEC);
    }
    errand_release(errand);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}
