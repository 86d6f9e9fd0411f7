// Each file of /proc costs microseconds for each thread, so an idle thread gets only two or three.
#include <time.h>
#include <unistd.h>

#include "target/live.h"
#include "target/loop.h"
#include "target/system_call.h"

enum {
    TRANSFER_PIECE_NS = 10 * 1000 * 1000, // of CPU time, within which a transfer sleeps again
    TRANSFER_SEARCH_NS = 300 * 1000 * 1000,
    POLL_US = 200,
};

void live_add_thread(struct live *live, int64_t tid)
{
    struct proc_stat stat;
    if (!proc_read_stat(live->dir, tid, &stat))
        return;
    struct thread thread = {
        .id = tid,
        .name = arena_strdup(&live->target.arena, stat.name),
        .state = proc_thread_state(stat.state),
        .cpu_ns = stat.cpu_ns,
    };
    struct proc_status status;
    if (live->target.inner_pid && proc_read_status(live->dir, tid, &status))
        thread.inner_id = status.inner_id;
    vec_push(&live->target.threads, thread);
    vec_push(&live->held, (struct live_thread){0});
    if (thread.state == THREAD_EXITED)
        vec_last(&live->held)->hold = HOLD_GONE;
    else if (stat.is_kernel_worker)
        vec_last(&live->held)->hold = HOLD_NEVER;
}

static bool read_cpu_time(const struct live *live, int64_t tid, uint64_t *out)
{
    struct proc_schedule schedule;
    struct proc_stat stat;
    if (proc_read_schedule(live->dir, tid, &schedule))
        *out = schedule.cpu_ns;
    else if (proc_read_stat(live->dir, tid, &stat))
        *out = stat.cpu_ns;
    else
        return false;
    return true;
}

// A thread that sleeps, and has not used one clock tick in its life, is not worth sampling.
static void begin_sample(const struct live *live, struct thread *thread, struct live_thread *held)
{
    if ((thread->cpu_ns || thread->state == THREAD_RUNNING) &&
        read_cpu_time(live, thread->id, &thread->cpu_ns))
        held->sampled_at = monotonic_ns();
}

static void end_sample(const struct live *live, struct thread *thread,
                       const struct live_thread *held)
{
    uint64_t before = thread->cpu_ns;
    if (!held->sampled_at || !read_cpu_time(live, thread->id, &thread->cpu_ns) ||
        thread->cpu_ns < before)
        return;
    // Threads are read in turn, so each has its own interval.
    double share = (double)(thread->cpu_ns - before) / (double)(monotonic_ns() - held->sampled_at);
    thread->sampled_cpu_ns = (uint64_t)(MIN(share, 1.0) * (double)live->target.sample_ns);
}

static void sleep_until(uint64_t deadline)
{
    for (uint64_t now; (now = monotonic_ns()) < deadline;) {
        uint64_t left = deadline - now;
        nanosleep(&(struct timespec){(time_t)(left / 1000000000), (long)(left % 1000000000)}, NULL);
    }
}

static bool better_left_asleep(struct live *live, const struct thread *thread)
{
    return !live->options.keep_stopped &&
           (thread->state == THREAD_UNINTERRUPTIBLE ||
            (thread->state == THREAD_SLEEPING && live_stop_would_disturb(live, thread)));
}

static void look_at_call(struct live *live, struct thread *thread, struct live_thread *held)
{
    struct proc_syscall now;
    if (held->hold != HOLD_NONE || !proc_read_syscall(live->dir, thread->id, &now))
        return;
    struct proc_stat stat;
    if (now.running)
        thread->state = THREAD_RUNNING;
    else if (thread->state != THREAD_SLEEPING && proc_read_stat(live->dir, thread->id, &stat))
        thread->state = proc_thread_state(stat.state);
    thread->call = now.call;
    held->may_transfer = now.running || live_call_can_fall_short(live, &now.call);
    if (!better_left_asleep(live, thread))
        return;
    // The count of runs comes first: while it stands, so does everything read after it.
    struct proc_schedule schedule = {0};
    proc_read_schedule(live->dir, thread->id, &schedule);
    if (!proc_read_syscall(live->dir, thread->id, &now) || now.running) {
        held->may_transfer = true;
        return;
    }
    thread_take_call(thread, host_cpu, &now.call, now.sp, now.pc);
    held->may_transfer = false;
    held->hold = HOLD_ASLEEP;
    held->runs = schedule.runs;
}

// /proc shows no call for a thread on a processor, which may be between two pieces of a large
// transfer. Such a thread soon sleeps again. False once it has, or has had the time to.
static bool look_for_transfer(struct live *live, struct thread *thread, struct live_thread *held)
{
    struct proc_syscall now;
    if (!proc_read_syscall(live->dir, thread->id, &now))
        return false;
    if (!now.running && live_call_can_fall_short(live, &now.call)) {
        thread->state = THREAD_SLEEPING;
        thread_take_call(thread, host_cpu, &now.call, now.sp, now.pc);
        held->hold = HOLD_ASLEEP;
    }
    uint64_t cpu_ns;
    if (!now.running || !read_cpu_time(live, thread->id, &cpu_ns))
        return false;
    if (!held->search_ends)
        held->search_ends = cpu_ns + TRANSFER_PIECE_NS;
    return cpu_ns < held->search_ends;
}

static void spare_transfers(struct live *live)
{
    for (uint64_t began = monotonic_ns(); monotonic_ns() - began < TRANSFER_SEARCH_NS;
         usleep(POLL_US)) {
        bool any = false;
        for (size_t i = 0; i < live->held.count; i++) {
            struct live_thread *held = &live->held.items[i];
            if (held->may_transfer)
                held->may_transfer = look_for_transfer(live, &live->target.threads.items[i], held);
            any |= held->may_transfer;
        }
        if (!any)
            return;
    }
}

// On a loaded machine even a spinning thread gets only a share of a processor.
static bool is_busy(const struct live *live, size_t index)
{
    const struct thread *thread = &live->target.threads.items[index];
    return live->held.items[index].hold != HOLD_NEVER && thread->state == THREAD_RUNNING &&
           thread->sampled_cpu_ns > live->target.sample_ns / 10;
}

// A probe stops the thread, so one that is busy with a large transfer is left out.
static void probe_busy_threads(struct live *live)
{
    struct target *target = &live->target;
    DEFER(vec_deinit) u64_vec ids = {0};
    DEFER(vec_deinit) VEC(size_t) indexes = {0};
    for (size_t i = 0; i < target->threads.count; i++)
        live->held.items[i].may_transfer = is_busy(live, i);
    if (!live->options.only_threads)
        spare_transfers(live);
    for (size_t i = 0; i < target->threads.count; i++) {
        struct live_thread *held = &live->held.items[i];
        if (held->hold == HOLD_ASLEEP)
            *held = (struct live_thread){0}; // it is looked at anew
        held->search_ends = 0;
        if (is_busy(live, i)) {
            vec_push(&ids, (uint64_t)target->threads.items[i].id);
            vec_push(&indexes, i);
        }
    }
    SCOPED(free) enum thread_loop *loops = xcalloc(ids.count + 1, sizeof *loops);
    loop_probe(target->pid, &ids, loops);
    for (size_t i = 0; i < indexes.count; i++)
        target->threads.items[indexes.items[i]].loop = loops[i];
}

void live_survey(struct live *live)
{
    struct target *target = &live->target;
    DEFER(vec_deinit) u64_vec tids = {0};
    const u64_vec *wanted = live->options.only_threads;
    if (!wanted) {
        proc_list_threads(live->dir, &tids);
        wanted = &tids;
    }
    vec_reserve(&target->threads, wanted->count);
    vec_each (tid, wanted)
        live_add_thread(live, (int64_t)*tid);

    target->sample_ns = live->options.sample_ns;
    for (size_t i = 0; target->sample_ns && i < target->threads.count; i++)
        begin_sample(live, &target->threads.items[i], &live->held.items[i]);
    uint64_t deadline = monotonic_ns() + target->sample_ns;
    proc_read_regions(live->dir, live->speaker, target);
    live_prepare_copies(live);
    sleep_until(deadline);
    for (size_t i = 0; i < target->threads.count; i++)
        end_sample(live, &target->threads.items[i], &live->held.items[i]);
    if (target->sample_ns)
        probe_busy_threads(live);
    for (size_t i = 0; i < target->threads.count; i++)
        look_at_call(live, &target->threads.items[i], &live->held.items[i]);
    // Threads are singled out for not having slept.
    if (!live->options.keep_stopped && !live->options.only_threads)
        spare_transfers(live);
}
