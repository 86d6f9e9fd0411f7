// The course of a recorded system call.
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/socket.h>

#include "runtime/record/calls.h"

enum {
    SYSCALL_LENGTH = 2
};
#define QUERY_A_MAPPING 0xc0686611 // PROCMAP_QUERY

void call_finish(struct thread *t, const struct call *call, long result)
{
    log_call(t, call->number, result);
    t->cpu.gpr[RAX] = result;
    t->cpu.gpr[RCX] = t->cpu.pc += SYSCALL_LENGTH;
    t->cpu.gpr[R11] = t->cpu.flags;
    t->place = PLACE_ANYWHERE;
}

void call_refuse(struct thread *t, const struct call *call)
{
    end_recording(t, END_SYSCALL, call->number);
}

long call_execute(struct thread *t, const struct call *call, enum blocking blocking)
{
    long result;
    if (blocking != QUICK)
        log_note_wait(t);
    if (blocking == QUICK || thread_count == 1) {
        result = safe_syscall(&t->attention, call);
    } else if (blocking == WAITS && token_wanted()) {
        token_release(t);
        result = safe_syscall(&t->attention, call);
        token_acquire(t);
    } else {
        token_lend(t);
        t->early_result = result = safe_syscall(&t->attention, call);
        token_reclaim(t);
    }
    if (result == -EFAULT && guards_open(0, UINT64_MAX)) // a write that no rule foresees
        return INTERRUPTED;
    result = unfinished_fill(t, call, result);
    return result == -EINTR && unfinished_by_us(t, call->number) ? INTERRUPTED : result;
}

long call_record(struct thread *t, const struct call *call, struct call_rule rule)
{
    struct call real = *call;
    struct output_plan plan;
    bool restarts = t->start.restart || call->number == SYS_restart_syscall;
    bool copy_all = rule.blocking != QUICK && thread_count > 1 && !restarts;
    long result = outputs_plan(t, &real, &rule, copy_all, &plan);
    bool made = !result;
    if (made) {
        if (volatile_count)
            inputs_reach(t, &real);
        if (restarts)
            real.number = SYS_restart_syscall;
        result = call_execute(t, &real, rule.blocking);
    }
    if (result != INTERRUPTED)
        call_finish(t, call, result);
    else if (t->start.waiting) // the kernel may have counted its time-out down
        log_interrupt(t);
    if (made && (result != INTERRUPTED || t->start.waiting))
        outputs_finish(&plan, result);
    if (t->scratch)
        scratch_release(t, false);
    if (quiet_file_count && rule.blocking != QUICK && result != INTERRUPTED)
        quiet_files_check(t, rule.blocking == WAITS);
    return result;
}

// One that fails has written nothing. One that works has written something, somewhere.
static void record_unknown_ioctl(struct thread *t, const struct call *call)
{
    long result = call_execute(t, call, MAY_BLOCK);
    if (result == INTERRUPTED)
        return;
    if (!sys_failed(result))
        end_recording(t, END_IOCTL, (uint32_t)call->args[1]);
    call_finish(t, call, result);
}

// The call may send fewer than it was given. One is easier to take out of volatile memory.
static void record_first_message(struct thread *t, const struct call *call)
{
    struct call single = {SYS_sendmsg, {call->args[0], call->args[1], call->args[3]}};
    inputs_reach(t, &single);
    long size = call_execute(t, &single, MAY_BLOCK);
    scratch_release(t, false);
    if (size != INTERRUPTED)
        call_finish(t, call, size < 0 ? size : 1);
    if (size >= 0)
        guest_write(call->args[1] + offsetof(struct mmsghdr, msg_len), &size, sizeof(int));
}

static void record_interface_list(struct thread *t, const struct call *call)
{
    struct ifconf list;
    if (!call_record(t, call, RULE(QUICK, {UPDATED(2, sizeof list)})) &&
        guest_read(&list, call->args[2], sizeof list) && list.ifc_buf)
        log_memory((uint64_t)list.ifc_buf, list.ifc_len, WRITE_BY_KERNEL);
}

// A program that has run natively may rely on the call, so there the recording ends instead.
static void record_refused(struct thread *t, const struct call *call)
{
    if (!SHARED->attached)
        call_finish(t, call, -ENOSYS);
    else if (call->number != SYS_rseq || !rseq_put_off(t, call))
        call_refuse(t, call);
}

static void record_by_rule(struct thread *t, const struct call *call)
{
    struct call_rule rule = rule_of_call(call);
    if (rule.blocking == REFUSED)
        record_refused(t, call);
    else if (call->number == SYS_sendmmsg && volatile_count && (uint32_t)call->args[2])
        record_first_message(t, call);
    else if (rule.blocking != UNKNOWN_CALL)
        call_record(t, call, rule);
    else if (call->number != SYS_ioctl)
        call_refuse(t, call);
    else if ((uint32_t)call->args[1] == SIOCGIFCONF)
        record_interface_list(t, call);
    else if ((uint32_t)call->args[1] == SIOCETHTOOL)
        call_finish(t, call, -EOPNOTSUPP); // as for a device without such settings
    else if ((uint32_t)call->args[1] == QUERY_A_MAPPING)
        call_finish(t, call, -ENOTTY); // as before Linux 6.11: the program reads the file instead
    else
        record_unknown_ioctl(t, call);
}

static struct call call_from_registers(const struct thread *t, long number, enum gpr fourth)
{
    const uint64_t *gpr = t->cpu.gpr;
    return (struct call){number, {gpr[RDI], gpr[RSI], gpr[RDX], gpr[fourth], gpr[R8], gpr[R9]}};
}

static void record_any(struct thread *t, struct call *call)
{
    if (call->number == SYS_futex && record_beacon_call(t, call))
        return;
    if (call->number == SYS_futex)
        record_futex(t, call);
    else if (!record_stream_call(t, call) && !record_memory_call(t, call) &&
             !record_signal_call(t, call) && !record_descriptor_call(t, call) &&
             !record_debugging_call(t, call) && !record_process_call(t, call))
        record_by_rule(t, call);
}

void exit_syscall(struct thread *t)
{
    long number = (int)t->cpu.gpr[RAX];
    struct call call = call_from_registers(t, number, R10);
    t->place = PLACE_CALL;
    if (t->attention)
        return;
    if (unfinished_resume(t, &call))
        record_any(t, &call);
    unfinished_note(t, number);
}

// The real function runs on our stack. The old vsyscall page and getrandom, whose state lives in
// the program's memory, go to the kernel instead.
static long call_vdso(const struct thread *t, const struct call *call)
{
    long (*function)(uint64_t, uint64_t, uint64_t) = (void *)t->cpu.pc;
    if (call->number == SYS_getrandom && call->args[4] == UINT64_MAX)
        return -ENOSYS; // the question whether it is there
    if (call->number == SYS_getrandom || (int64_t)t->cpu.pc < 0)
        return raw_syscall(call->number, (long)call->args[0], (long)call->args[1],
                           (long)call->args[2], 0, 0, 0);
    long result = function(call->args[0], call->args[1], call->args[2]);
    return call->number == SYS_time ? result : (int)result;
}

void exit_vdso(struct thread *t, long number)
{
    struct call call = call_from_registers(t, number, RCX);
    struct call_rule rule = rule_of_number(number);
    struct output_plan plan;
    uint64_t return_address, small[2][2];
    t->place = PLACE_CALL;
    if (!guest_read(&return_address, t->cpu.gpr[RSP], sizeof return_address)) {
        raise_fault(t, SIGSEGV, SEGV_MAPERR, t->cpu.gpr[RSP]);
        return;
    }
    // Always into copies, because a bad pointer would fault in code that is not ours.
    for (unsigned i = 0; i < MAX_OUTPUTS; i++) {
        const struct output_rule *out = &rule.outputs[i];
        uint64_t address = out->kind ? call.args[out->arg] : 0;
        plan.outputs[i] = (struct planned_output){*out, address, out->size, 0, NULL, NULL};
        if (out->kind == OUT_RESULT)
            plan.outputs[i].capacity = call.args[out->count];
        else if (address)
            call.args[out->arg] = (uint64_t)(plan.outputs[i].copy = small[i]);
    }
    long result = call_vdso(t, &call);
    log_call(t, number, result);
    t->cpu.gpr[RAX] = result;
    t->cpu.gpr[RSP] += sizeof return_address;
    t->cpu.pc = return_address;
    t->place = PLACE_ANYWHERE;
    outputs_finish(&plan, result);
}
