// Calls that start and end threads, processes and programs.
#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "runtime/record/calls.h"

// clone's arguments, which clone3's are turned into.
enum {
    CLONE_FLAGS,
    CLONE_STACK,
    CLONE_PARENT_WORD,
    CLONE_CHILD_WORD,
    CLONE_TLS,
};

static struct thread *first_free, *last_free; // oldest first: the kernel may still use the newest

static struct thread *thread_allocate(void)
{
    struct thread *t = first_free;
    if (t && !t->in_use) {
        first_free = t->next;
        return t;
    }
    if (slots_used == MAX_THREADS)
        return NULL;
    t = thread_at(slots_used);
    if (SYS(mprotect, (char *)t - THREAD_OFFSET, THREAD_BLOCK_SIZE, PROT_READ | PROT_WRITE))
        return NULL;
    t->slot = slots_used++;
    return t;
}

static void thread_retire(struct thread *t)
{
    scratch_release(t, true);
    t->live = false;
    t->next = NULL;
    *(first_free ? &last_free->next : &first_free) = t;
    last_free = t;
}

// The registers with which a child comes back from the call.
static void set_child_registers(struct cpu_state *cpu, const struct call *clone)
{
    cpu->gpr[RAX] = 0;
    cpu->gpr[RCX] = cpu->pc += 2;
    cpu->gpr[R11] = cpu->flags;
    if (clone->args[CLONE_STACK])
        cpu->gpr[RSP] = clone->args[CLONE_STACK];
    if (clone->args[CLONE_FLAGS] & CLONE_SETTLS)
        cpu->fs_base = clone->args[CLONE_TLS];
}

static struct thread *prepare_child(struct thread *t, const struct call *clone)
{
    struct thread *child = thread_allocate();
    if (!child) {
        end_recording(t, END_TOO_MANY_THREADS, 0);
        return NULL;
    }
    unsigned slot = child->slot;
    uint64_t flags = clone->args[CLONE_FLAGS];
    memset(child, 0, offsetof(struct thread, vectors));
    child->slot = slot;
    child->cpu = t->cpu;
    set_child_registers(&child->cpu, clone);
    child->mask = t->mask;
    child->process = t->process;
    child->signal_stack = flags & CLONE_VFORK ? t->signal_stack : (stack_t){.ss_flags = SS_DISABLE};
    child->exit_word = flags & CLONE_CHILD_CLEARTID ? clone->args[CLONE_CHILD_WORD] : 0;
    memcpy(child->name, t->name, sizeof t->name);
    vectors_save(&xsave_layout, &child->vectors);
    return child;
}

static long start_child(const struct call *clone, struct thread *child)
{
    struct call real = *clone;
    real.args[CLONE_FLAGS] &= ~(uint64_t)CLONE_CHILD_SETTID; // would be written at any moment
    real.args[CLONE_PARENT_WORD] = reachable(real.args[CLONE_PARENT_WORD]);
    real.args[CLONE_STACK] = (uint64_t)child;
    return clone_into_runtime(&real);
}

void thread_born(struct thread *t)
{
    thread_use_own_signal_stack(t, NULL);
    if (t->is_vfork_child) { // its parent sleeps, and has left it the token
        t->tid = (int)SYS(gettid);
        log_interrupt(last_runner);
        log_thread_start(t);
        last_runner = NULL;
        token_taken(t);
    } else {
        token_acquire(t);
    }
    signals_restore_mask(t);
    thread_continue(t);
}

static void finish_clone(struct thread *t, const struct call *call, const struct call *clone,
                         long result)
{
    call_finish(t, call, result);
    if (result > 0 && clone->args[CLONE_FLAGS] & (CLONE_PARENT_SETTID | CLONE_PIDFD))
        log_memory(clone->args[CLONE_PARENT_WORD], sizeof(int), WRITE_BY_KERNEL);
}

static void record_new_thread(struct thread *t, const struct call *call, const struct call *clone)
{
    struct thread *child = prepare_child(t, clone);
    if (!child)
        return;
    long result = start_child(clone, child);
    finish_clone(t, call, clone, result);
    if (result < 0) {
        thread_retire(child);
        return;
    }
    child->tid = (int)result;
    child->live = true;
    child->in_use = 1;
    thread_count++;
    if (clone->args[CLONE_FLAGS] & CLONE_CHILD_SETTID)
        guest_write(clone->args[CLONE_CHILD_WORD], &child->tid, sizeof child->tid);
    log_thread_start(child);
}

// A vfork child works in our memory, so it is recorded like a thread until it execs or exits.
static void record_vfork(struct thread *t, const struct call *call, const struct call *clone)
{
    struct thread *child = prepare_child(t, clone);
    if (!child)
        return;
    uint8_t stream[MAX_STREAM_FDS];
    struct process process = *t->process;
    process.stream = memcpy(stream, process.stream, sizeof stream);
    child->process = &process;
    child->is_vfork_child = true;
    vfork_children++;
    for (unsigned slot = 0; slot < slots_used; slot++) // its SIGCHLD may find us still masked
        thread_at(slot)->called_among_masked = true;
    long result = start_child(clone, child);
    if (child->tid) {
        bool holds_token = token_holder == child;
        if (holds_token && !child->finished)
            end_recording(NULL, END_VFORK_KILLED, 0);
        if (holds_token)
            token_taken(t);
        else
            token_acquire(t);
        LOG_EFFECT(RECORD_THREAD_END, child->slot);
        streams_forget_writer(child);
    }
    vfork_children--;
    thread_retire(child);
    finish_clone(t, call, clone, result);
}

static void record_fork(struct thread *t, const struct call *call, const struct call *clone)
{
    const uint64_t *args = clone->args;
    unsigned forks_served = SHARED->forks_served;
    long result = SYS(clone, args[CLONE_FLAGS], 0, reachable(args[CLONE_PARENT_WORD]),
                      args[CLONE_CHILD_WORD], args[CLONE_TLS]);
    if (!result) {
        set_child_registers(&t->cpu, clone);
        leave_forked(t, forks_served);
    }
    finish_clone(t, call, clone, result);
    if (SHARED->children && result > 0) {
        CONTROL->word[0] = result;
        ask_or_end(t, REQUEST_FORKED);
    }
}

static void record_clone(struct thread *t, const struct call *call, const struct call *clone)
{
    uint64_t flags = clone->args[CLONE_FLAGS];
    signals_block_all();
    if (t->attention)
        ; // the signal goes first
    else if (!(flags & CLONE_VM))
        record_fork(t, call, clone);
    else if (flags & CLONE_THREAD && !(flags & CLONE_VFORK) && !t->is_vfork_child)
        record_new_thread(t, call, clone);
    else if ((flags & (CLONE_VFORK | CLONE_SIGHAND)) == CLONE_VFORK)
        record_vfork(t, call, clone);
    else
        end_recording(t, END_SHARED_ADDRESS_SPACE, 0);
    signals_restore_mask(t);
}

// What clone cannot express is answered with ENOSYS, on which libc falls back to clone.
static void record_clone3(struct thread *t, const struct call *call)
{
    struct clone_args args = {0};
    if (call->args[1] < CLONE_ARGS_SIZE_VER0 ||
        !guest_read(&args, call->args[0], MIN(call->args[1], sizeof args))) {
        call_finish(t, call, call->args[1] < CLONE_ARGS_SIZE_VER0 ? -EINVAL : -EFAULT);
        return;
    }
    bool has_pidfd = args.flags & CLONE_PIDFD;
    if (args.flags >> 32 || args.flags & CSIGNAL || args.set_tid ||
        (has_pidfd && args.flags & CLONE_PARENT_SETTID)) {
        call_finish(t, call, -ENOSYS);
        return;
    }
    record_clone(
        t, call,
        &(struct call){SYS_clone,
                       {args.flags | args.exit_signal, args.stack + args.stack_size,
                        has_pidfd ? args.pidfd : args.parent_tid, args.child_tid, args.tls}});
}

// Does under the token what the kernel would do afterwards, at a moment of its own.
static void exit_thread(struct thread *t, const struct call *call)
{
    uint32_t zero = 0;
    log_interrupt(t);
    robust_futexes_abandon(t);
    if (t->exit_word && guest_write(t->exit_word, &zero, sizeof zero))
        SYS(futex, reachable(t->exit_word), FUTEX_WAKE, 1);
    LOG_EFFECT(RECORD_THREAD_END, t->slot);
    SYS(set_tid_address, &t->in_use);
    thread_retire(t);
    thread_count--;
    last_runner = NULL;
    token_release(t);
    SYS(exit, call->args[0]);
}

static void record_exit(struct thread *t, const struct call *call)
{
    bool whole = call->number == SYS_exit_group || thread_count == 1;
    signals_block_all();
    if (t->attention || ending) {
        signals_restore_mask(t);
        return;
    }
    if (t->is_vfork_child) {
        t->finished = true;
    } else if (whole) {
        log_interrupt(t);
        streams_flush();
        log_time();
        LOG_EFFECT(RECORD_EXIT, call->args[0] & 0xff);
        volatile_uncover(0, UINT64_MAX); // the kernel may have robust futexes to mark there
    } else {
        exit_thread(t, call);
    }
    raw_syscall(call->number, (long)call->args[0], 0, 0, 0, 0, 0);
}

// Such a program would lose its privileges under ptrace, which we need to follow an exec.
static bool gains_privileges(const struct stat *file, uint64_t path)
{
    return (file->st_mode & S_ISUID && file->st_uid != SYS(geteuid)) ||
           (file->st_mode & S_ISGID && file->st_gid != SYS(getegid)) ||
           (SYS(geteuid) && SYS(getxattr, path, "security.capability") > 0);
}

// False if the call has been dealt with. A search along PATH fails here, without the recorder.
static bool announce_exec(struct thread *t, const struct call *call)
{
    const uint64_t *args = call->args;
    bool at = call->number == SYS_execveat;
    struct stat file = {0};
    long found = SYS(newfstatat, at ? (int)args[0] : AT_FDCWD, args[at], &file, at ? args[4] : 0);
    if (found == -ENOENT || found == -ENOTDIR) {
        call_finish(t, call, found);
        return false;
    }
    if (t->is_vfork_child) {
        CONTROL->word[0] = t->tid;
        return gains_privileges(&file, args[at]) || ask_or_end(t, REQUEST_CHILD_EXEC);
    }
    if (gains_privileges(&file, args[at])) {
        end_recording(t, END_PRIVILEGED_EXEC, 0);
        return false;
    }
    log_interrupt(t);
    streams_flush();
    CONTROL->word[0] = t->tid;
    if (!ending && ask_or_end(t, REQUEST_EXEC) && !CONTROL->word[0])
        end_recording(t, END_UNTRACEABLE_EXEC, 0);
    if (!ending)
        twin_reap();
    return !ending;
}

static void record_exec(struct thread *t, const struct call *call)
{
    if ((!t->is_vfork_child || SHARED->children) && !announce_exec(t, call))
        return;
    struct call real = *call;
    if (volatile_count)
        inputs_reach(t, &real);
    signals_prepare_exec(t, false);
    t->finished = true;
    long result = safe_syscall(&t->attention, &real);
    t->finished = false;
    signals_prepare_exec(t, true);
    scratch_release(t, false);
    if (!t->is_vfork_child)
        ask_or_end(t, REQUEST_EXEC_FAILED);
    if (result != INTERRUPTED)
        call_finish(t, call, result);
}

static void record_arch_prctl(struct thread *t, const struct call *call)
{
    int code = (int)call->args[0];
    if (code == ARCH_SET_FS || code == ARCH_SET_GS) {
        unsigned word = code == ARCH_SET_FS ? WORD_FS : WORD_GS;
        if (call_record(t, call, RULE(QUICK)))
            return;
        t->cpu.word[word] = call->args[1];
        log_registers(t, 1U << word);
    } else if (code == ARCH_GET_FS || code == ARCH_GET_GS) {
        call_record(t, call, RULE(QUICK, {FIXED(1, 8)}));
    } else { // shadow stacks, tile registers, CPUID faults: as on a kernel without them
        call_finish(t, call, -EINVAL);
    }
}

// A filter could kill the process for a call of ours, so the recorder reads it first.
static void record_filter(struct thread *t, const struct call *call, bool is_ordinary)
{
    CONTROL->word[0] = call->args[2];
    if (is_ordinary && !volatile_at(call->args[2]) && ask_or_end(t, REQUEST_FILTER) &&
        CONTROL->word[0])
        call_record(t, call, RULE(QUICK));
    else
        end_recording(t, END_SECCOMP, 0);
}

bool record_process_call(struct thread *t, struct call *call)
{
    switch (call->number) {
    case SYS_clone:
        record_clone(t, call, call);
        return true;
    case SYS_clone3:
        record_clone3(t, call);
        return true;
    case SYS_fork:
        record_clone(t, call, &(struct call){SYS_clone, {SIGCHLD}});
        return true;
    case SYS_vfork:
        record_clone(t, call, &(struct call){SYS_clone, {CLONE_VM | CLONE_VFORK | SIGCHLD}});
        return true;
    case SYS_execve:
    case SYS_execveat:
        record_exec(t, call);
        return true;
    case SYS_exit:
    case SYS_exit_group:
        record_exit(t, call);
        return true;
    case SYS_set_tid_address:
        if (call_record(t, call, RULE(QUICK)) != INTERRUPTED)
            t->exit_word = call->args[0];
        return true;
    case SYS_arch_prctl:
        record_arch_prctl(t, call);
        return true;
    case SYS_seccomp:
        if ((call->args[0] == SECCOMP_SET_MODE_FILTER && !call->args[2]) ||
            (call->args[0] == SECCOMP_SET_MODE_STRICT && call->args[1]))
            call_record(t, call, RULE(QUICK)); // only a probe
        else if (call->args[0] > SECCOMP_SET_MODE_FILTER)
            call_record(t, call, RULE(QUICK, {UPDATED(2, sizeof(struct seccomp_notif_sizes))}));
        else
            record_filter(t, call,
                          call->args[0] == SECCOMP_SET_MODE_FILTER &&
                              !(call->args[1] & SECCOMP_FILTER_FLAG_NEW_LISTENER));
        return true;
    case SYS_prctl:
        if (call->args[0] == PR_SET_SECCOMP &&
            (call->args[1] != SECCOMP_MODE_FILTER || call->args[2])) // else only a probe
            record_filter(t, call, call->args[1] == SECCOMP_MODE_FILTER);
        else if (call->args[0] != PR_SET_NAME)
            return false;
        else if (!call_record(t, call, RULE(QUICK)) && !SYS(prctl, PR_GET_NAME, t->name))
            log_name(t);
        return true;
    default:
        return false;
    }
}
