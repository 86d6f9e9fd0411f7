// Ends an image while the process lives on. The runtime can leave by itself, and does when we are
// gone. With our help its memory goes too, and calls that wait keep their time-outs in place.
#include <signal.h>
#include <unistd.h>

#include "record/intervals.h"
#include "record/leftovers.h"
#include "record/living.h"
#include "runtime/record/call_kinds.h"
#include "target/proc.h"

enum {
    LEAVING_CHECK_NS = 20 * NS_PER_MS,
    KICK_EVERY_NS = 200 * NS_PER_MS,
    LINGER_CHECKS = 50,
    LINGER_CHECK_US = 10000,
};

struct span image_thread_blocks(const struct image *image)
{
    uint64_t start = image->shared->thread_blocks;
    return (struct span){start, start + (uint64_t)MAX_THREADS * THREAD_BLOCK_SIZE};
}

// The process is stopped by job control, but the runtime has to run to come in or to leave.
static void escort_if_stopped(struct recorder *recorder)
{
    struct proc_stat stat;
    if (!recorder->hold.threads.count &&
        !(proc_read_stat(recorder->dir, living_thread(recorder->dir), &stat) && stat.state == 'T'))
        return;
    hold_escort(&recorder->hold);
}

static bool is_uninterruptible(const struct recorder *recorder, uint64_t tid)
{
    struct proc_stat stat;
    return proc_read_stat(recorder->dir, (int64_t)tid, &stat) && stat.state == 'D';
}

// Threads leave together, so all would wait for one that is stuck on a disk. They had better run
// on, recorded, until it is back.
static bool awaits_stuck_thread(struct recorder *recorder)
{
    struct image *image = recorder->image;
    if (image->shared->stop_wanted)
        return false;
    if (image->stuck_thread)
        return is_uninterruptible(recorder, image->stuck_thread);
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(recorder->dir, &tids);
    vec_each (tid, &tids)
        if (tids.count > 1 && is_uninterruptible(recorder, *tid))
            image->stuck_thread = *tid;
    return image->stuck_thread;
}

void detach_hasten(struct recorder *recorder)
{
    struct image *image = recorder->image;
    bool leaving = (recorder->end || image->leave_wanted) && image->started && !image->twin;
    if (leaving && recorder->end && awaits_stuck_thread(recorder))
        return;
    if (leaving)
        image->shared->stop_wanted = true;
    if (leaving || !image->started)
        escort_if_stopped(recorder);
    // A thread that is about to exit may swallow a kick, so they are repeated.
    uint64_t now = monotonic_ns();
    if (!leaving || now - image->kicked_at < KICK_EVERY_NS)
        return;
    image->kicked_at = now;
    detach_kick(recorder);
}

void detach_kick(struct recorder *recorder)
{
    siginfo_t kick = {.si_signo = SIGBUS, .si_code = SI_QUEUE};
    kick.si_int = KICK_VALUE;
    recorder->image->shared->kicks++;
    SYS(pidfd_send_signal, recorder->pidfd, SIGBUS, &kick);
    recorder->image->shared->kicks++;
}

static bool await_leaving(struct recorder *recorder)
{
    struct home *home = recorder->image->home;
    while (!home_wait(home, recorder->hold.threads.count ? NS_PER_MS / 10 : LEAVING_CHECK_NS)) {
        if (recorder_process_ended(recorder))
            return false;
        escort_if_stopped(recorder);
    }
    return home->control->request == REQUEST_LEAVING;
}

// The runtime notes the state of an unfinished call at the last moment.
static void adopt_wait(int memory, struct tracee *thread, uint64_t address)
{
    struct thread_start left;
    if (!thread->stopped || !fd_pread_all(memory, &left, sizeof left, address))
        return;
    thread->start.waiting = left.waiting && left.cpu.pc == thread->regs.rip;
    thread->wait_began = left.waited_ns ? monotonic_ns() - left.waited_ns : 0;
}

// The others wait for the one that has asked, so that goes first.
static void see_threads_out(struct recorder *recorder, uint64_t asker)
{
    struct held_process *hold = &recorder->hold;
    struct span blocks = image_thread_blocks(recorder->image);
    DEFER(vec_deinit) u64_vec places = {0}; // of each one's struct thread_start
    vec_each (thread, &hold->threads) {
        error_free(tracee_capture(thread));
        uint64_t sp = thread->regs.rsp;
        bool inside = sp >= blocks.start && sp < blocks.end;
        vec_push(&places, inside ? ALIGN_DOWN(sp, THREAD_BLOCK_SIZE) + THREAD_OFFSET : 0);
        if (*vec_last(&places) == asker)
            tracee_see_out(thread, 1, blocks);
    }
    tracee_see_out(hold->threads.items, hold->threads.count, blocks);
    for (size_t i = 0; i < places.count; i++)
        adopt_wait(recorder->image->memory, &hold->threads.items[i], places.items[i]);
    size_t kept = 0;
    vec_each (thread, &hold->threads)
        if (thread->stopped)
            hold->threads.items[kept++] = *thread;
    hold->threads.count = kept;
}

static bool is_lingering(int memory, uint64_t home)
{
    struct presence presence;
    return fd_pread_all(memory, &presence, sizeof presence, home + HOME_PRESENCE) &&
           presence.lingering;
}

// A write that does not block is over at once.
static enum leftovers remove_after_lingering(struct recorder *recorder)
{
    const struct image *image = recorder->image;
    for (int i = 0; is_lingering(image->memory, image->home->address); i++) {
        if (i == (recorder->end ? LINGER_CHECKS : 1)) // the next interval would have to wait
            return LEFTOVERS_IN_USE;
        usleep(LINGER_CHECK_US);
    }
    SCOPED(error_free) struct error *err = attach_hold(recorder);
    if (err)
        return LEFTOVERS_IN_USE;
    enum leftovers left = leftovers_remove(&recorder->hold);
    return inject_release(recorder) ? LEFTOVERS_IN_USE : left;
}

void detach_serve(struct recorder *recorder, bool may_help)
{
    struct home *home = recorder->image->home;
    struct held_process *hold = &recorder->hold;
    recorder->image->shared->will_return = recorder_will_return(recorder);
    home_answer(home);
    if (!await_leaving(recorder)) {
        hold_release(hold);
        return;
    }
    uint64_t asker = home->control->word[0];
    SCOPED(error_free) struct error *err = may_help ? hold_stop(hold) : NULL;
    home->control->word[0] = may_help && !err;
    home_answer(home);
    enum leftovers left = LEFTOVERS_IN_USE;
    if (may_help && !err) {
        see_threads_out(recorder, asker);
        left = hold->threads.count ? leftovers_remove(hold) : LEFTOVERS_NONE;
    }
    if (recorder_will_return(recorder))
        intervals_resume_watch(recorder);
    hold_release(hold);
    if (left && may_help && !err)
        left = remove_after_lingering(recorder);
    if (left && !recorder_will_return(recorder) && !recorder_process_ended(recorder))
        recorder_note(recorder,
                      "some of the recorder's memory stays in the process until it is "
                      "next recorded: %s",
                      err ? err->message : "a thread is still using it");
}
