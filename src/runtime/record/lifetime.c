// Taking a process over, and giving it back.
#include <sys/prctl.h>

#include "runtime/record/calls.h"
#include "runtime/record/frame_vectors.h"

enum {
    SIGNAL_STACK_SIZE = 40 * 1024, // at the start of a thread's block
    START_CHECK_NS = 20000000,
    RSEQ_UNREGISTER = 1,
    RSEQ_CPU_FIELDS = 32,
};

enum phase {
    PHASE_ARRIVING,
    PHASE_PREPARED,
    PHASE_RECORDING,
    PHASE_NATIVE,
};

struct process main_process;
unsigned thread_count, slots_used;
enum end_reason ending;

static uint64_t end_detail, next_hint;
static uint64_t rseq_offset;       // from the thread pointer
static atomic_uint phase, arrived; // any thread's
static struct iovec lasting[16];
static unsigned parked, lasting_count;
static bool recorder_helps; // it holds the threads as they leave

void *own_memory(size_t size, int access)
{
    const uint64_t blocks = (uint64_t)MAX_THREADS * THREAD_BLOCK_SIZE;
    if (blocks + next_hint + size > OWN_MEMORY_SPAN)
        next_hint = 0;
    uint64_t hint = OWN_MEMORY_HINT + blocks + next_hint;
    long address = SYS(mmap, hint, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    next_hint += page_up(size) + GUEST_PAGE;
    return sys_failed(address) ? NULL : (void *)address;
}

void *own_lasting_memory(size_t size)
{
    void *memory =
        lasting_count < COUNT_OF(lasting) ? own_memory(size, PROT_READ | PROT_WRITE) : NULL;
    if (memory)
        lasting[lasting_count++] = (struct iovec){memory, size};
    return memory;
}

static void give_memory_back(void)
{
    volatile_uncover(0, UINT64_MAX);
    for (unsigned i = 0; i < lasting_count; i++)
        SYS(munmap, lasting[i].iov_base, lasting[i].iov_len);
}

void thread_use_own_signal_stack(struct thread *t, stack_t *old)
{
    stack_t own = {.ss_sp = (char *)t - THREAD_OFFSET, .ss_size = SIGNAL_STACK_SIZE};
    SYS(sigaltstack, &own, old);
}

static void set_phase(enum phase next)
{
    phase = next;
    futex_wake_all(&phase);
}

static enum phase await_phase(enum phase least)
{
    unsigned now;
    while ((now = phase) < least)
        futex_sleep(&phase, now, 0);
    return now;
}

static void set_rseq(const struct thread *t, int flags)
{
    if (t->start.rseq_address)
        SYS(rseq, t->start.rseq_address, t->start.rseq_size, flags, t->start.rseq_signature);
}

// glibc registers a new thread if its creator was registered, and aborts if that fails. So a
// thread that is born as we attach gets a yes, and the registration as we leave.
bool rseq_put_off(struct thread *t, const struct call *call)
{
    static const int32_t no_processor[] = {0, -1};
    const uint64_t *args = call->args;
    if (!rseq_offset) { // no thread has one yet, so nothing relies on it
        call_finish(t, call, -ENOSYS);
        return true;
    }
    if (t->start.rseq_address || (uint32_t)args[2] || args[0] - t->cpu.fs_base != rseq_offset)
        return false;
    t->start.rseq_address = args[0];
    t->start.rseq_size = (uint32_t)args[1];
    t->start.rseq_signature = (uint32_t)args[3];
    call_finish(t, call, 0);
    guest_write(args[0], no_processor, sizeof no_processor);
    return true;
}

// Signals stay blocked until the thread is in its own state again.
_Noreturn static void go_native(struct thread *t)
{
    signals_shut_out();
    if (t->has_pending)
        signal_requeue(&t->pending);
    signals_release_held(t, UINT64_MAX);
    if (t->has_waiting_mask) // make the call again, so that the signal meets the call's mask
        t->cpu = t->cpu_at_wait;
    unfinished_hand_over(t, recorder_helps);
    scratch_release(t, true);
    set_rseq(t, 0);
    resume_natively(t);
}

static bool await_arrivals(void)
{
    for (unsigned count; (count = arrived) < SHARED->thread_count;) {
        if (!outside_alive() || SHARED->stop_wanted)
            return false;
        futex_sleep(&arrived, count, START_CHECK_NS);
    }
    return !SHARED->stop_wanted;
}

static bool cover_first_ranges(void)
{
    const struct volatile_start *first = SHARED->volatile_ranges;
    for (size_t left = SHARED->volatile_count, count; left; first += count, left -= count) {
        for (count = 1; count < left && first[count].start == first[count - 1].end;)
            count++;
        if (!volatile_cover_neighbours(first, count))
            return false;
    }
    return true;
}

static void log_first_ranges(void)
{
    for (unsigned i = 0; i < SHARED->volatile_count && !ending; i++) {
        const struct volatile_start *range = &SHARED->volatile_ranges[i];
        if (range->log_whole)
            volatile_refresh(NULL, range->start, range->end, true);
    }
}

void log_all_threads(void)
{
    for (unsigned slot = 0; slot < slots_used; slot++) {
        const struct thread *t = thread_at(slot);
        if (!t->live)
            continue;
        log_thread_start(t);
        LOG_EFFECT(RECORD_SWITCH, slot);
        log_vectors(&t->vectors);
        log_name(t);
    }
    log_time();
}

// The first thread's part, while the others wait.
static void take_over_process(bool prepared)
{
    if (!await_arrivals()) {
        set_phase(PHASE_NATIVE);
        return;
    }
    thread_count = slots_used = threads_still_masked = SHARED->thread_count;
    main_process.stream = SHARED->stream;
    for (int fd = 0; fd < MAX_STREAM_FDS; fd++)
        if (SHARED->stream[fd] && SYS(fcntl, fd, 1 /* F_GETFD */) < 0)
            SHARED->stream[fd] = 0;
    signals_take_over(&main_process);
    PRESENCE->kickable = true;
    clock_start();
    if (!prepared || !cover_first_ranges())
        ending = END_NO_MEMORY;
    if (!ending && SHARED->twin_wanted)
        twin_fork();
    if (!ending && !ask(REQUEST_START))
        ending = END_RECORDER_GONE;
    log_all_threads();
    log_first_ranges();
    watch_prepare();
    set_phase(PHASE_RECORDING);
}

void thread_attached(struct thread *t)
{
    signals_shut_out();
    t->slot = (unsigned)(((uint64_t)t - SHARED->thread_blocks) / THREAD_BLOCK_SIZE);
    t->tid = (int)SYS(gettid);
    t->process = &main_process;
    t->live = true;
    t->in_use = 1;
    unfinished_adopt(t);
    thread_use_own_signal_stack(t, &t->signal_stack);
    t->signal_stack.ss_flags &= ~SS_ONSTACK;
    SYS(prctl, PR_GET_NAME, t->name);
    if (SYS(prctl, PR_GET_TID_ADDRESS, &t->exit_word) && SHARED->attached)
        ending = END_NO_EXIT_WORD;
    set_rseq(t, RSEQ_UNREGISTER);
    if (t->start.rseq_address)
        rseq_offset = t->start.rseq_address - t->cpu.fs_base;

    bool prepared = true;
    if (t->slot == 0) {
        zone_advice = MADV_DONTFORK;
        prepared = core_start(SHARED->memory_fd);
        SYS(madvise, home + HOME_SEEDS, HOME_CONTROL - HOME_SEEDS, MADV_DONTFORK);
        SYS(madvise, home + HOME_TABLES, HOME_SIZE - HOME_TABLES, MADV_DONTFORK);
        SYS(madvise, home + HOME_SEEDS, HOME_SIZE - HOME_SEEDS, MADV_DONTDUMP);
        xsave_layout_read(&xsave_layout);
        frame_vectors_measure();
        set_phase(PHASE_PREPARED);
    }
    await_phase(PHASE_PREPARED);
    vectors_save(&xsave_layout, &t->vectors);
    if (++arrived == SHARED->thread_count)
        futex_wake_all(&arrived);
    if (t->slot == 0)
        take_over_process(prepared);
    if (await_phase(PHASE_RECORDING) == PHASE_NATIVE)
        go_native(t);
    token_acquire(t);
    signals_restore_mask(t);
    threads_still_masked--;
    thread_continue(t);
    runtime_enter_cache();
}

void end_recording(struct thread *t, enum end_reason reason, uint64_t detail)
{
    if (ending)
        return;
    if (reason != END_RECORDER_GONE && t) {
        log_interrupt(t);
        log_time();
    }
    ending = reason;
    end_detail = detail;
}

// No thread may run the program's code natively until all have left the runtime's, because the
// signal handlers and the volatile ranges are the whole process's.
void leave(struct thread *t)
{
    signals_block_all();
    if (t->is_vfork_child) {
        signals_give_back(t->process);
        token_release(t);
        go_native(t);
    }
    if (!parked++)
        for (unsigned slot = 0; slot < slots_used; slot++)
            if (thread_at(slot)->live && slot != t->slot)
                thread_kick(thread_at(slot));
    if (parked == thread_count) {
        CONTROL->word[0] = ending;
        CONTROL->word[1] = end_detail;
        ask(REQUEST_ENDED);
        twin_reap();
        watch_await_end();
        give_memory_back();
        PRESENCE->kickable = false;
        signals_give_back(&main_process);
        CONTROL->word[0] = (uint64_t)t;
        recorder_helps = ask(REQUEST_LEAVING) && CONTROL->word[0];
        zones_unmap();
        set_phase(PHASE_NATIVE);
    } else {
        signals_shut_out();
        token_release(t);
    }
    await_phase(PHASE_NATIVE);
    go_native(t);
}

// Of the home's shared parts, only the code and the control block are inherited.
void leave_forked(struct thread *t, unsigned forks_served)
{
    signals_held_for_process = t->held = 0;
    give_memory_back();
    PRESENCE->kickable = false;
    signals_give_back(t->process);
    while (SHARED->children && SHARED->forks_served == forks_served && outside_alive())
        futex_sleep(&SHARED->forks_served, forks_served, START_CHECK_NS);
    SYS(munmap, CONTROL, HOME_TABLES - HOME_CONTROL);
    go_native(t);
}
