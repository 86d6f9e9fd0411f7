#include "record/crew.h"

#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/leftovers.h"
#include "target/proc.h"

#define TRACE_SUFFIX ".hct"

enum {
    EXEC_CHECK_US = 100,
    EXEC_QUICK_CHECKS = 500,
    EXEC_SLOW_CHECK_US = 5000,
    EXEC_MOST_CHECKS = 2500,
};

static volatile sig_atomic_t interrupted;

void crew_init(struct crew *crew, const struct record_options *options)
{
    *crew = (struct crew){.options = *options, .lock = PTHREAD_MUTEX_INITIALIZER};
    struct rlimit files; // each recording keeps some ten open
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

bool crew_wait(struct crew *crew)
{
    for (unsigned count; (count = crew->running);)
        futex_sleep(&crew->running, count, 0);
    return !crew->failed;
}

void crew_deinit(struct crew *crew)
{
    crew_wait(crew);
}

void crew_interrupt(void)
{
    interrupted = true;
}

bool crew_is_interrupted(void)
{
    return interrupted;
}

static void on_interrupt(int number)
{
    (void)number;
    crew_interrupt();
    recorder_wake();
}

void crew_catch_interrupts(void)
{
    static const int ignored[] = {SIGPIPE, SIGXFSZ, SIGTSTP, SIGTTIN, SIGTTOU};
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESETHAND}, before;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (!sigaction(SIGHUP, NULL, &before) && before.sa_handler != SIG_IGN) // not under nohup
        sigaction(SIGHUP, &action, NULL);
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
}

static bool is_taken(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

// STEM01.hct, STEM02.hct...; or STEM_2024-05-17_09-30-00.hct
static char *free_name(const char *stem, bool timestamp)
{
    char moment[32] = "";
    struct tm now;
    if (timestamp)
        strftime(moment, sizeof moment, "_%Y-%m-%d_%H-%M-%S",
                 localtime_r(&(time_t){time(NULL)}, &now));
    for (unsigned number = 1;; number++) {
        char *name = timestamp && number == 1 ? xasprintf("%s%s" TRACE_SUFFIX, stem, moment)
                                              : xasprintf("%s%s%s%02u" TRACE_SUFFIX, stem, moment,
                                                          timestamp ? "_" : "", number);
        if (!is_taken(name))
            return name;
        free(name);
    }
}

char *crew_name_trace(const struct crew *crew, const char *program, pid_t pid, bool is_first)
{
    const char *output = crew->options.path;
    bool timestamp = crew->options.timestamp_name;
    struct stat status;
    if (!output || (stat(output, &status) == 0 && S_ISDIR(status.st_mode))) {
        SCOPED(free)
        char *stem = xasprintf("%s%s%s", output ? output : "",
                               output && !string_ends(output, "/") ? "/" : "", program);
        return free_name(stem, timestamp);
    }
    if (is_first && !timestamp)
        return xstrdup(output);
    int length =
        (int)(strlen(output) - (string_ends(output, TRACE_SUFFIX) ? strlen(TRACE_SUFFIX) : 0));
    SCOPED(free)
    char *stem =
        is_first ? xasprintf("%.*s", length, output) : xasprintf("%.*s-%d", length, output, pid);
    SCOPED(free) char *plain = xasprintf("%s" TRACE_SUFFIX, stem);
    return timestamp || (is_taken(plain) && !crew->options.overwrite) ? free_name(stem, timestamp)
                                                                      : TAKE(plain);
}

struct errand {
    struct crew *crew;
    struct newcomer newcomer;
    sem_t held; // after which the errand is gone
};

// False if it has ended, or gone on without. An exec that fails may be followed by another.
static bool await_exec(struct tracee *thread, pid_t pid)
{
    for (unsigned checks = 0; !interrupted && checks < EXEC_MOST_CHECKS; checks++) {
        enum tracee_event event = tracee_look(thread, false);
        if (event == TRACEE_GONE && thread->tid != pid) { // exec gives it the process's id
            thread->tid = pid;
            continue;
        }
        if (event == TRACEE_EXECED || event == TRACEE_GONE)
            return event == TRACEE_EXECED;
        if (event == TRACEE_HALTED) // by job control, which we must not undo
            break;
        if (event == TRACEE_SIGNALLED)
            tracee_continue(thread, false);
        else if (checks < EXEC_QUICK_CHECKS)
            usleep(EXEC_CHECK_US);
        else
            usleep(EXEC_SLOW_CHECK_US);
    }
    return false;
}

// The thread ends up captured, at the first instruction that is to be recorded.
static struct error *meet(struct errand *errand, struct held_process *hold, bool *wanted)
{
    struct newcomer newcomer = errand->newcomer;
    struct crew *crew = errand->crew;
    struct error *err = NULL;
    if (newcomer.arrival == ARRIVES_FORKED)
        err = hold_stop(hold);
    if (newcomer.arrival == ARRIVES_BY_EXEC && !(err = tracee_seize(newcomer.pid)))
        vec_push(&hold->threads, (struct tracee){.tid = newcomer.pid});
    sem_post(&errand->held);
    TRY(err);
    struct tracee *thread = hold->threads.items;
    if (newcomer.arrival == ARRIVES_RUNNING)
        return attach_check(newcomer.pid);
    if (newcomer.arrival == ARRIVES_FORKED) {
        TRY(tracee_see_out(thread, newcomer.runtime_stacks));
        leftovers_remove(hold);
        return NULL;
    }
    *wanted = await_exec(thread, hold->pid) &&
              (!newcomer.is_wanted || newcomer.is_wanted(crew, hold->pid));
    return *wanted ? tracee_finish_exec(thread) : NULL;
}

static struct error *record_newcomer(struct crew *crew, const struct newcomer *newcomer,
                                     struct held_process *hold)
{
    DEFER(recorder_deinit) struct recorder recorder;
    TRY(recorder_init(&recorder, crew, &(struct subject){hold->pid, .mode = newcomer->mode}));
    recorder.filters_are_known = newcomer->of_recorded_parent;
    recorder.ran_natively = newcomer->ran_natively;
    facts_write_start(&recorder);
    struct error *err;
    if (newcomer->arrival == ARRIVES_RUNNING) {
        err = attach_start(&recorder);
    } else if (!(err = inject_check_filters(&recorder, hold->threads.items, 1))) {
        err = inject_runtime(&recorder, hold->threads.items, 1);
        hold_forget(hold);
    }
    if (err) {
        recorder_discard(&recorder);
        return err;
    }
    while (recorder_serve(&recorder))
        continue;
    recorder_conclude(&recorder);
    return NULL;
}

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    struct crew *crew = errand->crew;
    struct newcomer newcomer = errand->newcomer;
    SCOPED(close) int dir = proc_open(newcomer.pid);
    struct proc_status status = {.pid = newcomer.pid};
    proc_read_status(dir, 0, &status);
    SCOPED(close) int process_dir = proc_open(status.pid);
    struct held_process hold = {process_dir, .pid = (pid_t)status.pid};
    bool wanted = true;
    SCOPED(error_free) struct error *err = meet(errand, &hold, &wanted);
    if (!err && wanted)
        err = record_newcomer(crew, &newcomer, &hold);
    hold_release(&hold);
    // One that we trace already is trying the next folder of its PATH.
    if (err && !(status.tracer && newcomer.arrival == ARRIVES_BY_EXEC)) {
        SCOPED(free)
        char *message = xasprintf("process %d runs unrecorded: %s", hold.pid, err->message);
        crew->options.warn(message);
    }
    crew->running--;
    futex_wake_all(&crew->running);
    return NULL;
}

void crew_add(struct crew *crew, const struct newcomer *newcomer)
{
    if (interrupted)
        return;
    struct errand errand = {crew, .newcomer = *newcomer};
    sem_init(&errand.held, 0, 0);
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_t thread;
    crew->running++;
    if (pthread_create(&thread, NULL, run_errand, &errand)) {
        crew->running--;
        crew->options.warn("a process runs unrecorded: cannot start a thread for it");
    } else {
        pthread_detach(thread);
        TEMP_FAILURE_RETRY(sem_wait(&errand.held));
    }
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    sem_destroy(&errand.held);
}
