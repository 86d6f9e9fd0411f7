#include "record/hold.h"

#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "record/socket_waits.h"
#include "record/waits.h"
#include "runtime/record/call_kinds.h"
#include "target/live.h"

enum {
    POLL_US = 50,
    STUCK_POLL_US = 1000,
    REAP_EVERY_NS = 20 * NS_PER_MS,
    // How long the others stand still for one thread that is in uninterruptible sleep.
    STUCK_PATIENCE_NS = 50 * NS_PER_MS,
    PATIENCE_SECONDS = 10,
};

static char state_of(const struct held_process *hold, pid_t tid)
{
    struct proc_stat stat;
    return proc_read_stat(hold->dir, tid, &stat) ? stat.state : (char)'X';
}

static bool has_exited(char state)
{
    return state == 'Z' || state == 'X';
}

// An exec, or the end of the main thread, waits until we collect the other threads, while we may
// be waiting for just that.
static void *reap(void *argument)
{
    struct held_process *hold = argument;
    DEFER(vec_deinit) u64_vec tids = {0};
    for (futex_sleep(&hold->reaping, 1, REAP_EVERY_NS); hold->reaping;
         futex_sleep(&hold->reaping, 1, REAP_EVERY_NS)) {
        char main_thread = state_of(hold, hold->pid); // in its own exec, it waits uninterruptibly
        if (!has_exited(main_thread) && main_thread != 'D')
            continue;
        proc_list_threads(hold->dir, &tids);
        vec_each (tid, &tids)
            if ((pid_t)*tid != hold->pid && has_exited(state_of(hold, (pid_t)*tid)))
                waitid(P_PID, (id_t)*tid, &(siginfo_t){0}, WEXITED | WNOHANG | __WALL);
    }
    return NULL;
}

static void drop(struct held_process *hold, size_t index)
{
    hold->threads.items[index] = hold->threads.items[--hold->threads.count];
}

void hold_hurry(struct held_process *hold)
{
    if (hold->is_hurried)
        return;
    hold->usual_priority = getpriority(PRIO_PROCESS, gettid());
    hold->is_hurried = !setpriority(PRIO_PROCESS, gettid(), PRIO_MIN);
}

void hold_relax(struct held_process *hold)
{
    if (hold->is_hurried)
        setpriority(PRIO_PROCESS, gettid(), hold->usual_priority);
    hold->is_hurried = false;
}

static bool is_traced_by_us(const struct held_process *hold, pid_t tid)
{
    struct proc_status status;
    return proc_read_status(hold->dir, tid, &status) && status.tracer == gettid();
}

// In an exec, the process's id passes from the dead main thread to the caller, at any moment.
static struct error *seize(const struct held_process *hold, pid_t tid)
{
    struct error *err = tracee_seize(tid);
    if (!err || tid != hold->pid || has_exited(state_of(hold, tid)))
        return err;
    error_free(err);
    return is_traced_by_us(hold, tid) ? NULL : tracee_seize(tid);
}

// So a thread that has gone may be the main one now, and would wait for us for ever.
static void find_heir(struct held_process *hold)
{
    struct tracee heir = {.tid = hold->pid}, *main_thread = NULL;
    vec_each (thread, &hold->threads)
        if (thread->tid == hold->pid)
            main_thread = thread;
    if (main_thread && !main_thread->stopped)
        return;
    if (!is_traced_by_us(hold, hold->pid) || has_exited(state_of(hold, hold->pid)))
        return;
    enum tracee_event event = tracee_look(&(struct tracee){.tid = hold->pid}, false);
    if (!main_thread)
        vec_push(&hold->threads, heir);
    else if (event == TRACEE_RUNS || event == TRACEE_EXECED)
        *main_thread = heir;
    map_slot(&hold->seen, (uint64_t)hold->pid)->number = 1;
}

// Says whether there were any.
static struct error *seize_new(struct held_process *hold, bool *found)
{
    if (!atomic_exchange(&hold->reaping, 1) && pthread_create(&hold->reaper, NULL, reap, hold)) {
        hold->reaping = 0;
        return error_remedy(error_new("cannot start a thread"), "raise `ulimit -u`");
    }
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(hold->dir, &tids);
    *found = false;
    vec_each (tid, &tids) {
        if (map_slot(&hold->seen, *tid)->number++)
            continue;
        *found = true;
        SCOPED(error_free) struct error *err = seize(hold, (pid_t)*tid);
        if (!err)
            vec_push(&hold->threads, (struct tracee){.tid = (pid_t)*tid});
        else if (!has_exited(state_of(hold, (pid_t)*tid)))
            return live_refusal(hold->dir, hold->pid, (int64_t)*tid, err->number);
    }
    return NULL;
}

// A thread that was about to take a signal takes it, and stops at the start of the handler.
// Returns one that still runs, or 0.
static pid_t collect_stops(struct held_process *hold, bool look_closely, bool *execed)
{
    bool has_lost_one = false;
    for (size_t i = hold->threads.count; i-- > 0;) {
        struct tracee *thread = &hold->threads.items[i];
        if (thread->stopped)
            continue;
        enum tracee_event event = tracee_look(thread, false);
        if (event == TRACEE_GONE ||
            (event == TRACEE_RUNS && look_closely && has_exited(state_of(hold, thread->tid)))) {
            tracee_look(thread, false);
            drop(hold, i);
            has_lost_one = true;
            continue;
        }
        *execed |= event == TRACEE_EXECED;
        if (event == TRACEE_SIGNALLED || event == TRACEE_HALTED)
            tracee_repair_call(thread);
        if (event == TRACEE_HALTED && hold->lifeline.place)
            lifeline_tie(&hold->lifeline, thread, hold->dir);
        if (event == TRACEE_SIGNALLED) {
            ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
            tracee_continue(thread, false);
        }
    }
    if (has_lost_one)
        find_heir(hold);
    vec_each (thread, &hold->threads)
        if (!thread->stopped)
            return thread->tid;
    return 0;
}

static struct error *does_not_stop(const struct held_process *hold, pid_t tid)
{
    struct error *err = error_remedy(
        error_new("thread %d does not stop: it is in uninterruptible sleep, or frozen", tid),
        "try again later; `hindcast why %d` says what it waits for", hold->pid);
    err->number = EAGAIN;
    return err;
}

static struct error *await_stops(struct held_process *hold, uint64_t stuck_patience_ns)
{
    vec_each (thread, &hold->threads)
        if (!thread->stopped)
            ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
    uint64_t began = monotonic_ns(), waited = 0;
    bool execed = false;
    for (pid_t running; (running = collect_stops(hold, waited > NS_PER_MS, &execed));) {
        usleep(POLL_US);
        waited = monotonic_ns() - began;
        if (waited / NS_PER_SECOND < PATIENCE_SECONDS &&
            (waited < stuck_patience_ns || state_of(hold, running) != 'D'))
            continue;
        return does_not_stop(hold, running);
    }
    if (!execed && hold->threads.count)
        return NULL;
    struct error *err = live_ended(hold->pid);
    err->number = ESRCH;
    return err;
}

// In quick succession, because an ignored signal for a thread that is still traced would break into
// the call of one that is not.
void hold_release_stopped(struct held_process *hold)
{
    vec_each (thread, &hold->threads)
        if (thread->stopped)
            tracee_restore(thread);
    for (size_t i = hold->threads.count; i-- > 0;) {
        if (hold->threads.items[i].stopped) {
            tracee_detach(&hold->threads.items[i]);
            drop(hold, i);
        }
    }
}

// Those that have stopped go first. The rest cannot be detached until they stop, or we end.
void hold_release(struct held_process *hold)
{
    hold_release_stopped(hold);
    if (hold->threads.count)
        error_free(await_stops(hold, UINT64_MAX));
    hold_release_stopped(hold);
    hold_forget(hold);
}

void hold_forget(struct held_process *hold)
{
    if (atomic_exchange(&hold->reaping, 0)) {
        futex_wake_all(&hold->reaping);
        pthread_join(hold->reaper, NULL);
    }
    lifeline_take_up(&hold->lifeline, hold->dir);
    hold_relax(hold);
    vec_deinit(&hold->threads);
    map_deinit(&hold->seen);
    *hold = (struct held_process){.dir = hold->dir, .pid = hold->pid};
}

void hold_move(struct held_process *from, struct held_process *to)
{
    vec_each (thread, &from->threads) {
        vec_push(&to->threads, *thread);
        map_slot(&to->seen, (uint64_t)thread->tid)->number = 1;
    }
    hold_forget(from);
}

static struct error *stop_all(struct held_process *hold, uint64_t stuck_patience_ns)
{
    bool found;
    hold_hurry(hold);
    TRY(seize_new(hold, &found));
    do {
        TRY(await_stops(hold, stuck_patience_ns));
        TRY(seize_new(hold, &found));
    } while (found);
    return NULL;
}

struct error *hold_stop(struct held_process *hold)
{
    struct error *err = stop_all(hold, UINT64_MAX);
    if (err)
        hold_release(hold);
    return err;
}

struct sleeper {
    pid_t tid;
    uint64_t since, sleeps;
};
typedef VEC(struct sleeper) sleeper_vec;

static uint64_t sleeps_of(const struct held_process *hold, pid_t tid)
{
    static const char label[] = "\nvoluntary_ctxt_switches:";
    DEFER(buffer_deinit) struct buffer text = {0};
    const char *at = proc_read(hold->dir, tid, "status", &text) ? strstr(text.data, label) : NULL;
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

// Says whether any thread waits in a call that a stop may cut short.
static bool find_sleepers(const struct held_process *hold, sleeper_vec *out)
{
    bool transfers = false;
    DEFER(vec_deinit) u64_vec tids = {0};
    DEFER(map_deinit) struct map clocks = {0};
    proc_list_threads(hold->dir, &tids);
    vec_each (id, &tids) {
        struct sleeper sleeper = {(pid_t)*id, .sleeps = sleeps_of(hold, (pid_t)*id)};
        struct proc_syscall now;
        struct cpu_state cpu = {0};
        if (!proc_read_syscall(hold->dir, sleeper.tid, &now) || !now.call.known)
            continue;
        for (unsigned i = 0; i < COUNT_OF(now.call.args); i++)
            cpu.gpr[argument_register(i)] = now.call.args[i];
        transfers |= call_transfers_all(now.call.number, &cpu);
        if (now.call.number != SYS_restart_syscall && !timeout_of(now.call.number, &cpu).form &&
            !socket_timeout_of(now.call.number))
            continue;
        sleeper.since = wait_find_start(hold->dir, sleeper.tid, &clocks);
        vec_push(out, sleeper);
    }
    return transfers;
}

// A stuck thread would stay traced after the others had been let go, and its ignored signals would
// break into their calls. So each gets time to come out of its present sleep, while all run on.
static struct error *await_stuck_threads(const struct held_process *hold)
{
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(hold->dir, &tids);
    uint64_t began = monotonic_ns();
    vec_each (id, &tids) {
        pid_t tid = (pid_t)*id;
        if (state_of(hold, tid) != 'D')
            continue;
        for (uint64_t sleeps = sleeps_of(hold, tid);
             state_of(hold, tid) == 'D' && sleeps_of(hold, tid) == sleeps; usleep(STUCK_POLL_US))
            if ((monotonic_ns() - began) / NS_PER_SECOND >= PATIENCE_SECONDS)
                return does_not_stop(hold, tid);
    }
    return NULL;
}

// The stop counts as one sleep. A thread that has had more since the survey is in a new wait.
struct error *hold_capture(struct held_process *hold)
{
    DEFER(vec_deinit) sleeper_vec sleepers = {0};
    DEFER(map_deinit) struct map since = {0};
    TRY(await_stuck_threads(hold));
    if (find_sleepers(hold, &sleepers))
        lifeline_lay(&hold->lifeline, hold->dir, hold->pid);
    struct error *err = stop_all(hold, STUCK_PATIENCE_NS);
    uint64_t stopped = monotonic_ns();
    vec_each (sleeper, &sleepers)
        if (sleeps_of(hold, sleeper->tid) <= sleeper->sleeps + 1)
            map_slot(&since, (uint64_t)sleeper->tid)->number = sleeper->since;
    vec_each (thread, &hold->threads) {
        if (!thread->stopped || thread->lifeline_users)
            continue;
        struct error *failure = tracee_capture(thread);
        uint64_t known = map_slot(&since, (uint64_t)thread->tid)->number;
        thread->wait_began = !thread->start.waiting ? 0 : known ? known : stopped;
        if (!failure)
            socket_wait_take_back(thread);
        if (err)
            error_free(failure);
        else
            err = failure;
    }
    return err;
}

void hold_escort(struct held_process *hold)
{
    bool found;
    error_free(seize_new(hold, &found));
    for (size_t i = hold->threads.count; i-- > 0;) {
        enum tracee_event event = tracee_look(&hold->threads.items[i], false);
        if (event == TRACEE_GONE)
            drop(hold, i);
        else if (event != TRACEE_RUNS)
            tracee_continue(&hold->threads.items[i], false);
    }
}
