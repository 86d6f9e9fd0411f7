#include "record/lifeline.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/ptrace.h>

#include "base/file.h"
#include "record/living.h"
#include "record/mappings.h"
#include "record/remote_calls.h"
#include "record/transfers.h"
#include "runtime/record/call_kinds.h"

enum {
    MOST_VECTORS = 16, // a goroutine's stack has room for little more
};

// Below the red zone, with rsp pointing at it.
struct rest {
    uint64_t transferred, rsi, rdx, pc, rsp;
    struct msghdr message;
    struct iovec vectors[MOST_VECTORS];
};

__asm__(".pushsection .rodata\n"
        ".intel_syntax noprefix\n"
        "lifeline_code:\n"
        "    syscall\n"
        "    test rax, rax; jns 1f; xor eax, eax\n"
        "1:  add rax, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]; mov rcx, [rsp + 24]\n"
        "    mov rsp, [rsp + 32]; jmp rcx\n"
        "    .org lifeline_code + 48\n"
        ".att_syntax\n"
        ".popsection\n");
extern const uint8_t lifeline_code[LIFELINE_SIZE];

void lifeline_lay(struct lifeline *line, int dir, pid_t pid)
{
    if (line->place)
        return;
    DEFER(mappings_deinit) struct mappings mappings = {0};
    SCOPED(error_free) struct error *err = mappings_init(&mappings, dir, pid);
    const struct mapping *vdso = err ? NULL : mappings_labelled(&mappings, "[vdso]");
    if (!vdso)
        return;
    SCOPED(close) int memory = living_open_memory(dir, O_RDWR);
    uint64_t place = vdso->region.end - CALL_STUB_SIZE - LIFELINE_SIZE;
    if (fd_pread_all(memory, line->saved, LIFELINE_SIZE, place) &&
        fd_pwrite_all(memory, lifeline_code, LIFELINE_SIZE, place))
        line->place = place;
}

// After an exec, there is none.
static bool is_laid(const struct lifeline *line, int memory)
{
    uint8_t code[LIFELINE_SIZE];
    return fd_pread_all(memory, code, sizeof code, line->place) &&
           !memcmp(code, lifeline_code, sizeof code);
}

void lifeline_take_up(struct lifeline *line, int dir)
{
    SCOPED(close) int memory = line->place && !line->users ? living_open_memory(dir, O_RDWR) : -1;
    if (memory >= 0 && is_laid(line, memory))
        (void)!fd_pwrite_all(memory, line->saved, LIFELINE_SIZE, line->place);
}

// Returns how many are left, or 0 if that is too many.
static size_t skip_vectors(const struct tracee *thread, uint64_t address, uint64_t count,
                           struct rest *rest)
{
    size_t left = 0;
    for (uint64_t i = 0, done = rest->transferred; i < MIN(count, IOV_MAX); i++) {
        struct iovec part;
        if (left == MOST_VECTORS ||
            !tracee_read(thread, address + i * sizeof part, &part, sizeof part))
            return 0;
        if (vector_skip(&part, &done))
            rest->vectors[left++] = part;
    }
    return left;
}

static bool ask_for_rest(const struct tracee *thread, struct rest *rest,
                         struct user_regs_struct *regs)
{
    uint64_t vectors = regs->rsp + offsetof(struct rest, vectors);
    struct msghdr message;
    switch (regs->rax) {
    case SYS_write:
    case SYS_sendto:
        regs->rsi += rest->transferred;
        regs->rdx -= rest->transferred;
        return true;
    case SYS_writev:
    case SYS_pwritev2:
        regs->rdx = skip_vectors(thread, regs->rsi, regs->rdx, rest);
        regs->rsi = vectors;
        return regs->rdx;
    case SYS_sendmsg:
        if (!tracee_read(thread, regs->rsi, &message, sizeof message))
            return false;
        rest->message.msg_iov = (struct iovec *)vectors;
        rest->message.msg_iovlen =
            skip_vectors(thread, (uint64_t)message.msg_iov, message.msg_iovlen, rest);
        regs->rsi = regs->rsp + offsetof(struct rest, message);
        return rest->message.msg_iovlen;
    default:
        return false;
    }
}

// An earlier recorder's runtime goes on with its calls by itself, and has to hear its kicks.
static bool is_in_runtime(const struct tracee *thread)
{
    const uint64_t reach = (uint64_t)1 << 38;
    return thread->regs.rsp - (OWN_MEMORY_HINT - reach) < 2 * reach;
}

void lifeline_tie(struct lifeline *line, struct tracee *thread, int dir)
{
    struct tracee captured = *thread;
    SCOPED(error_free) struct error *err = tracee_capture(&captured);
    if (err || is_in_runtime(&captured) || !transfer_was_cut_short(&captured, dir))
        return;
    struct user_regs_struct regs = captured.regs;
    struct rest rest = {captured.start.transferred, regs.rsi, regs.rdx, regs.rip, .rsp = regs.rsp};
    regs.rsp = ALIGN_DOWN(regs.rsp - RED_ZONE - sizeof rest, 16);
    regs.rax = captured.start.cpu.gpr[RAX];
    regs.rip = line->place;
    SCOPED(close) int memory = living_open_memory(dir, O_RDWR);
    if (!ask_for_rest(&captured, &rest, &regs) || !is_laid(line, memory) ||
        !fd_pwrite_all(memory, &rest, sizeof rest, regs.rsp) ||
        ptrace(PTRACE_SETREGS, thread->tid, 0, &regs))
        return;
    *thread = captured;
    thread->regs = regs;
    thread->lifeline_users = &line->users;
    line->users++;
}
