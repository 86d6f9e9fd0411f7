// The stop. No signal is sent, so if Hindcast dies the kernel simply lets the threads go.
//
// A thread of our own does the tracing: a tracee that never stops cannot be detached, but the end
// of its tracer frees it. Stops are found by asking for the registers and never with wait(),
// which would take from the tracee a signal that it must still get if we are killed.
#include <elf.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/live.h"
#include "target/system_call.h"

enum {
    POLL_US = 50,
    UNINTERRUPTIBLE_PATIENCE_NS = 3 * 1000 * 1000,
    PATIENCE_NS = 1000 * 1000 * 1000, // for a thread that gets no processor
    ROUND_LIMIT = 64,                 // of looking for threads born meanwhile
    REAP_INTERVAL_NS = 20 * 1000 * 1000,
    REGISTER_SET_LIMIT = 16 * 1024,
};

static size_t get_register_set(int64_t tid, uintptr_t type, void *out, size_t size)
{
    struct iovec place = {out, size};
    return ptrace(PTRACE_GETREGSET, (pid_t)tid, type, &place) ? 0 : place.iov_len;
}

static enum thread_state state_now(const struct live *live, int64_t tid)
{
    struct proc_stat stat;
    return proc_read_stat(live->dir, tid, &stat) ? proc_thread_state(stat.state) : THREAD_EXITED;
}

static struct error *ask_to_stop(struct live *live, size_t index)
{
    pid_t tid = (pid_t)live->target.threads.items[index].id;
    struct live_thread *held = &live->held.items[index];
    // Twice: an exec hands the id of the dead main thread, which refuses, on to a living one.
    for (int attempt = 0; attempt < 2; attempt++) {
        if (ptrace(PTRACE_SEIZE, tid, NULL, NULL) == 0) {
            ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
            held->hold = HOLD_STOPPING;
            return NULL;
        }
    }
    int error_number = errno;
    held->hold = HOLD_GONE;
    if (state_now(live, tid) == THREAD_EXITED)
        return NULL;
    return live_refusal(live->dir, live->target.pid, tid, error_number);
}

// Turns the EINTR that we caused into a result that the kernel restarts, unless a handler runs:
// then the program gets the EINTR that it would have got anyway.
static void repair_call(const struct thread *thread, const struct core_registers *raw)
{
    if (host_cpu == CPU_X86_64 && thread->call.known && -raw->slot[CORE_X64_RAX] == EINTR &&
        live_call_can_be_repeated(thread->call.number))
        ptrace(PTRACE_POKEUSER, (pid_t)thread->id, CORE_X64_RAX * sizeof(uint64_t),
               -(intptr_t)RESTART_NO_HANDLER);
}

static bool take_if_stopped(struct thread *thread, struct live_thread *held)
{
    struct core_registers raw = {0};
    siginfo_t why;
    if (!get_register_set(thread->id, NT_PRSTATUS, &raw, core_registers_size(host_cpu)) ||
        ptrace(PTRACE_GETSIGINFO, (pid_t)thread->id, NULL, &why))
        return false;
    held->hold = HOLD_STOPPED;
    thread_take_registers(thread, host_cpu, &raw);
    uint64_t thread_pointer;
    if (host_cpu == CPU_AARCH64 &&
        get_register_set(thread->id, NT_ARM_TLS, &thread_pointer, sizeof thread_pointer))
        registers_set(&thread->registers, A64_TPIDR, thread_pointer);
    if (why.si_code >> 8 != PTRACE_EVENT_STOP)
        held->signal = why.si_signo;
    if (held->signal || why.si_signo == SIGTRAP)
        repair_call(thread, &raw);
    else
        thread->state = THREAD_STOPPED; // by job control, which goes on after we detach
    return true;
}

static void consider_giving_up(const struct live *live, struct thread *thread,
                               struct live_thread *held, uint64_t waited)
{
    enum thread_state state = state_now(live, thread->id);
    if (state == THREAD_EXITED) {
        held->hold = HOLD_GONE;
    } else if (state == THREAD_UNINTERRUPTIBLE || waited > PATIENCE_NS) {
        held->hold = HOLD_STUCK;
        thread->state = state;
        thread->registers = (struct registers){0};
        thread->call = (struct system_call){0};
        struct proc_syscall now;
        if (proc_read_syscall(live->dir, thread->id, &now) && !now.running)
            thread_take_call(thread, host_cpu, &now.call, now.sp, now.pc);
    }
}

static void await_stops(struct live *live)
{
    uint64_t began = monotonic_ns(), next_look = UNINTERRUPTIBLE_PATIENCE_NS;
    for (bool stalled = false;; usleep(POLL_US)) {
        uint64_t waited = monotonic_ns() - began;
        bool look = stalled && waited > next_look;
        if (look)
            next_look = waited + MAX(waited / 4, (uint64_t)UNINTERRUPTIBLE_PATIENCE_NS);
        size_t left = 0;
        stalled = true;
        for (size_t i = 0; i < live->held.count; i++) {
            struct live_thread *held = &live->held.items[i];
            if (held->hold != HOLD_STOPPING)
                continue;
            if (take_if_stopped(&live->target.threads.items[i], held))
                stalled = false;
            else if (look)
                consider_giving_up(live, &live->target.threads.items[i], held, waited);
            left += held->hold == HOLD_STOPPING;
        }
        if (!left)
            return;
    }
}

// A long transfer wakes for each piece. One that is on a processor just now may well be unfinished.
static bool still_transfers(const struct live *live, const struct thread *thread)
{
    struct proc_syscall now;
    if (!live_call_can_fall_short(live, &thread->call) ||
        !proc_read_syscall(live->dir, thread->id, &now))
        return false;
    return now.running ? live_call_is_long_transfer(&thread->call)
                       : now.call.known && now.call.number == thread->call.number &&
                             now.sp == thread->registers.value[cpu_info(host_cpu)->sp];
}

// A sleeper that has run since the survey is stopped after all. Its wait has only just begun.
static bool recall_woken(struct live *live)
{
    bool any = false;
    for (size_t i = 0; i < live->held.count; i++) {
        struct live_thread *held = &live->held.items[i];
        if (held->hold != HOLD_ASLEEP)
            continue;
        const struct thread *thread = &live->target.threads.items[i];
        struct proc_schedule schedule;
        struct proc_syscall now;
        bool asleep = proc_read_schedule(live->dir, thread->id, &schedule)
                          ? schedule.runs == held->runs
                          : proc_read_syscall(live->dir, thread->id, &now) &&
                                now.sp == thread->registers.value[cpu_info(host_cpu)->sp];
        if (!asleep && !still_transfers(live, thread)) {
            held->hold = HOLD_NONE;
            any = true;
        }
    }
    return any;
}

static bool add_late_threads(struct live *live)
{
    size_t known = live->held.count, present = 0;
    for (size_t i = 0; i < known; i++)
        present += live->held.items[i].hold != HOLD_GONE;
    struct proc_status status;
    if (live->options.only_threads || !proc_read_status(live->dir, 0, &status) ||
        status.threads == present)
        return false;
    DEFER(map_deinit) struct map seen = {0};
    vec_each (thread, &live->target.threads)
        map_slot(&seen, thread->id);
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(live->dir, &tids);
    vec_each (tid, &tids)
        if (!map_find(&seen, *tid))
            live_add_thread(live, (int64_t)*tid);
    live->found_late_threads |= live->held.count > known;
    return live->held.count > known;
}

static struct error *stop_all(struct live *live)
{
    for (int round = 0; round < ROUND_LIMIT && !live->target.all_threads; round++) {
        struct error *err = NULL;
        for (size_t i = 0; i < live->held.count && !err; i++)
            if (live->held.items[i].hold == HOLD_NONE)
                err = ask_to_stop(live, i);
        await_stops(live); // also after a failure, to repair their calls
        if (err)
            return err;
        bool woken = recall_woken(live);
        live->target.all_threads = !add_late_threads(live) && !woken;
    }
    return NULL;
}

static void resume_all(struct live *live)
{
    for (size_t i = 0; i < live->held.count; i++) {
        struct live_thread *held = &live->held.items[i];
        struct thread scratch = {.id = live->target.threads.items[i].id};
        struct live_thread late = {0};
        if (held->hold == HOLD_STUCK && take_if_stopped(&scratch, &late))
            held = &late;
        if (held->hold == HOLD_STOPPED)
            ptrace(PTRACE_DETACH, (pid_t)scratch.id, NULL, (intptr_t)held->signal);
    }
}

static void read_register_sets(struct arena *arena, struct thread *thread)
{
    const uint32_t types[] = {NT_FPREGSET, host_cpu == CPU_X86_64 ? NT_X86_XSTATE : NT_ARM_TLS};
    struct register_set *sets = arena_alloc(arena, COUNT_OF(types), sizeof *sets);
    thread->register_sets = sets;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        uint8_t bytes[REGISTER_SET_LIMIT];
        size_t size = get_register_set(thread->id, types[i], bytes, sizeof bytes);
        if (size)
            sets[thread->register_set_count++] =
                (struct register_set){types[i], arena_copy(arena, bytes, size), size};
    }
}

static void read_stopped(struct live *live)
{
    struct target *target = &live->target;
    for (size_t i = 0; i < live->held.count; i++) {
        if (live->held.items[i].hold != HOLD_STOPPED)
            continue;
        live->speaker = target->threads.items[i].id;
        if (live->options.keep_stopped || live->options.only_threads)
            read_register_sets(&target->arena, &target->threads.items[i]);
    }
    uint64_t masks[2]; // for data and for code
    if (host_cpu == CPU_AARCH64 &&
        get_register_set(live->speaker, NT_ARM_PAC_MASK, masks, sizeof masks))
        target->code_address_mask = masks[1];
    if (!live->options.keep_stopped)
        live_make_copies(live);
}

// While the target calls exec, PTRACE_SEIZE waits for the exec, and the exec waits for us to
// collect the threads that it has killed. So the caller's thread does that.
static void collect_dead_threads(const struct live *live)
{
    siginfo_t event = {0};
    DEFER(vec_deinit) u64_vec tids = {0};
    if (waitid(P_ALL, 0, &event, WEXITED | WNOHANG | WNOWAIT | __WCLONE) || !event.si_pid ||
        event.si_code == CLD_TRAPPED)
        return;
    proc_list_threads(live->dir, &tids);
    vec_each (tid, &tids)
        if ((int64_t)*tid != live->target.pid && state_now(live, (int64_t)*tid) == THREAD_EXITED)
            waitid(P_PID, (id_t)*tid, &event, WEXITED | WNOHANG | __WALL);
}

static void await_capture(struct live *live)
{
    for (;; collect_dead_threads(live)) {
        uint64_t deadline = monotonic_ns() + REAP_INTERVAL_NS;
        struct timespec until = {(time_t)(deadline / 1000000000), (long)(deadline % 1000000000)};
        if (sem_clockwait(&live->captured, CLOCK_MONOTONIC, &until) == 0)
            return;
    }
}

static void *trace(void *context)
{
    struct live *live = context;
    // Where we may: every thread that we wake competes with us, while the others stand still.
    setpriority(PRIO_PROCESS, gettid(), -20);
    uint64_t began = monotonic_ns();
    live->failure = stop_all(live);
    if (!live->failure)
        read_stopped(live);
    live->target.paused_ns = monotonic_ns() - began;
    sem_post(&live->captured);
    while (live->options.keep_stopped && sem_wait(&live->release))
        ASSERT(errno == EINTR);
    resume_all(live);
    live->target.paused_ns = monotonic_ns() - began;
    return NULL;
}

struct error *live_capture(struct live *live)
{
    sigset_t blocked;
    sigfillset(&blocked);
    pthread_sigmask(SIG_BLOCK, &blocked, &live->signal_mask);
    sem_init(&live->captured, 0, 0);
    sem_init(&live->release, 0, 0);
    errno = pthread_create(&live->tracer, NULL, trace, live);
    if (errno) {
        pthread_sigmask(SIG_SETMASK, &live->signal_mask, NULL);
        return error_remedy(error_errno("cannot start a thread"), "raise `ulimit -u`");
    }
    live->tracing = true;
    await_capture(live);
    if (!live->options.keep_stopped) {
        live_release(live);
        return TAKE(live->failure);
    }
    // From here on we may be ended, but being suspended would suspend the target too.
    blocked = live->signal_mask;
    sigaddset(&blocked, SIGTSTP);
    sigaddset(&blocked, SIGTTOU);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    return TAKE(live->failure);
}

void live_release(struct live *live)
{
    if (!live->tracing)
        return;
    live->tracing = false;
    sem_post(&live->release);
    pthread_join(live->tracer, NULL);
    sem_destroy(&live->captured);
    sem_destroy(&live->release);
    pthread_sigmask(SIG_SETMASK, &live->signal_mask, NULL);
}
