#include "record/seccomp.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/own_filters.h"
#include "runtime/sys.h"
#include "target/proc.h"

enum {
    SOME_ADDRESS = 0x7a000000,
    SOME_SIZE = 0x20000,
    SOME_FD = 9,
    READ_WRITE = PROT_READ | PROT_WRITE,
    OWN_MAP = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
    ALWAYS = -1,
    IF_SPARED = -2, // the runtime does without it
};

struct need {
    const char *name;
    long number;
    long occasion; // the program's call that leads to it
    bool may_fail; // so only a filter that kills or traps is in the way
    uint64_t args[6];
};

#define NEEDED(name, ...)                                                                          \
    {                                                                                              \
#name, SYS_##name, ALWAYS, false,                                                          \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define TRIED(name, ...)                                                                           \
    {                                                                                              \
#name, SYS_##name, ALWAYS, true,                                                           \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define NEEDED_FOR(occasion, name, ...)                                                            \
    {                                                                                              \
#name, SYS_##name, SYS_##occasion, false,                                                  \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define TRIED_FOR(occasion, name, ...)                                                             \
    {                                                                                              \
#name, SYS_##name, SYS_##occasion, true,                                                   \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

#define OPTIONAL(name, ...)                                                                        \
    {                                                                                              \
#name, SYS_##name, IF_SPARED, true,                                                        \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

// Every call that the runtime makes of its own accord, with typical arguments.
static const struct need needs[] = {
    NEEDED(memfd_create, SOME_ADDRESS, MFD_CLOEXEC),
    NEEDED(close, SOME_FD),
    NEEDED(mmap, SOME_ADDRESS, SOME_SIZE, READ_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, SOME_FD),
    NEEDED(mmap, SOME_ADDRESS, SOME_SIZE, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, SOME_FD),
    NEEDED(mmap, SOME_ADDRESS, SOME_SIZE, READ_WRITE, OWN_MAP, UINT64_MAX),
    NEEDED(mmap, SOME_ADDRESS, SOME_SIZE, PROT_NONE, OWN_MAP | MAP_FIXED_NOREPLACE, UINT64_MAX),
    NEEDED(mprotect, SOME_ADDRESS, SOME_SIZE, READ_WRITE),
    NEEDED(mprotect, SOME_ADDRESS, SOME_SIZE, PROT_READ),
    NEEDED(mremap, SOME_ADDRESS, 0, SOME_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, SOME_ADDRESS),
    NEEDED(munmap, SOME_ADDRESS, SOME_SIZE),
    NEEDED(madvise, SOME_ADDRESS, SOME_SIZE, MADV_DONTFORK),
    TRIED(madvise, SOME_ADDRESS, SOME_SIZE, MADV_DONTDUMP),
    TRIED(madvise, SOME_ADDRESS, SOME_SIZE, MADV_DONTNEED),
    NEEDED(futex, SOME_ADDRESS, FUTEX_WAIT),
    NEEDED(futex, SOME_ADDRESS, FUTEX_WAKE, INT32_MAX),
    NEEDED(restart_syscall, 0),
    NEEDED(rt_sigaction, SIGBUS, SOME_ADDRESS, 0, 8),
    NEEDED(rt_sigprocmask, SIG_SETMASK, SOME_ADDRESS, 0, 8),
    NEEDED(rt_sigreturn, 0),
    TRIED(rt_sigpending, SOME_ADDRESS, 8),
    NEEDED(rt_tgsigqueueinfo, 1, 1, SIGBUS, SOME_ADDRESS),
    TRIED(tkill, 1, SIGBUS),
    NEEDED(sigaltstack, SOME_ADDRESS),
    NEEDED(getpid, 0),
    NEEDED(gettid, 0),
    TRIED(prctl, PR_GET_NAME, SOME_ADDRESS),
    NEEDED(prctl, PR_GET_TID_ADDRESS, SOME_ADDRESS),
    TRIED(fcntl, 1, F_GETFD),
    TRIED(clock_gettime, CLOCK_MONOTONIC, SOME_ADDRESS),
    NEEDED_FOR(exit, set_tid_address, SOME_ADDRESS),
    TRIED_FOR(exit, get_robust_list, 0, SOME_ADDRESS, SOME_ADDRESS),
    TRIED_FOR(exit, set_robust_list, 0, 24),
    OPTIONAL(getsockopt, SOME_FD, SOL_SOCKET, SO_TYPE, SOME_ADDRESS, SOME_ADDRESS),
    OPTIONAL(getsockopt, SOME_FD, SOL_SOCKET, SO_RCVTIMEO, SOME_ADDRESS, SOME_ADDRESS),
    OPTIONAL(getsockopt, SOME_FD, SOL_SOCKET, SO_SNDTIMEO, SOME_ADDRESS, SOME_ADDRESS),
    OPTIONAL(getsockopt, SOME_FD, SOL_SOCKET, SO_DOMAIN, SOME_ADDRESS, SOME_ADDRESS),
    OPTIONAL(getsockopt, SOME_FD, SOL_SOCKET, SO_ERROR, SOME_ADDRESS, SOME_ADDRESS),
    OPTIONAL(poll, SOME_ADDRESS, 1, 1000),
    TRIED_FOR(execve, newfstatat, (uint64_t)AT_FDCWD, SOME_ADDRESS, SOME_ADDRESS),
    TRIED_FOR(execve, geteuid, 0),
    TRIED_FOR(execve, getegid, 0),
    TRIED_FOR(execve, getxattr, SOME_ADDRESS, SOME_ADDRESS),
    NEEDED_FOR(fork, clone, SIGCHLD),
    NEEDED_FOR(vfork, clone, CLONE_VM | CLONE_VFORK | SIGCHLD, SOME_ADDRESS),
    TRIED(fstat, SOME_FD, SOME_ADDRESS),
    TRIED(lseek, SOME_FD),
    TRIED(pread64, SOME_FD, SOME_ADDRESS, SOME_SIZE),
    TRIED_FOR(splice, pipe2, SOME_ADDRESS, O_CLOEXEC),
    TRIED_FOR(splice, tee, SOME_FD, SOME_FD, SOME_SIZE),
    TRIED_FOR(splice, read, SOME_FD, SOME_ADDRESS, SOME_SIZE),
    TRIED_FOR(shmat, shmctl, 1, 2 /* IPC_STAT */, SOME_ADDRESS),
    TRIED_FOR(splice, recvfrom, SOME_FD, SOME_ADDRESS, SOME_SIZE, MSG_PEEK | MSG_DONTWAIT),
    TRIED_FOR(mmap, readlink, SOME_ADDRESS, SOME_ADDRESS, SOME_SIZE),
    TRIED_FOR(mmap, newfstatat, (uint64_t)AT_FDCWD, SOME_ADDRESS, SOME_ADDRESS),
    TRIED_FOR(mprotect, msync, SOME_ADDRESS, SOME_SIZE, MS_ASYNC),
    TRIED_FOR(process_vm_readv, tgkill, 1, 1, 0),
    TRIED_FOR(process_vm_writev, tgkill, 1, 1, 0),
    NEEDED_FOR(sendmmsg, sendmsg, SOME_FD, SOME_ADDRESS),
};

void filters_deinit(struct filters *filters)
{
    vec_each (program, &filters->programs)
        buffer_deinit(program);
    vec_deinit(&filters->programs);
}

static uint64_t status_field(int dir, pid_t tid, const char *label)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    const char *at = proc_read(dir, tid, "status", &text) ? strstr(text.data, label) : NULL;
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

uint64_t filters_count(int dir, const struct tracee *threads, size_t count)
{
    uint64_t most = 0;
    for (size_t i = 0; i < count; i++)
        most = MAX(most, status_field(dir, threads[i].tid, "\nSeccomp_filters:"));
    return most;
}

void filters_add(struct filters *filters, struct buffer *program)
{
    vec_each (known, &filters->programs)
        if (known->size == program->size && !memcmp(known->data, program->data, known->size))
            return;
    vec_push(&filters->programs, *program);
    *program = (struct buffer){0};
}

static struct error *cannot_be_read(void)
{
    return error_remedy(
        error_errno("it has a seccomp filter that cannot be read"),
        "record as root (CAP_SYS_ADMIN) from outside any filter, which for a "
        "container means on its host, or start the program under `hindcast record`");
}

static bool are_we_filtered(void)
{
    SCOPED(close) int self = proc_open(getpid());
    return status_field(self, 0, "\nSeccomp:");
}

struct error *filters_check_readable(pid_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    if (status_field(dir, 0, "\nSeccomp:") != SECCOMP_MODE_FILTER)
        return NULL;
    struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = {0};
    SYS(capget, &(struct __user_cap_header_struct){.version = _LINUX_CAPABILITY_VERSION_3}, rights);
    if (rights->effective & CAP_TO_MASK(CAP_SYS_ADMIN) && !are_we_filtered())
        return NULL;
    errno = EACCES;
    return cannot_be_read();
}

static struct error *read_thread(struct filters *filters, pid_t tid)
{
    for (long index = 0;; index++) {
        DEFER(buffer_deinit) struct buffer program = {0};
        long length = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, NULL);
        if (length < 0 && errno == ENOENT)
            return NULL;
        if (length < 0 || ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index,
                                 buffer_extend(&program, length * sizeof(struct sock_filter))) < 0)
            return cannot_be_read();
        filters_add(filters, &program);
    }
}

struct error *filters_read(struct filters *filters, int dir, const struct tracee *threads,
                           size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t mode = status_field(dir, threads[i].tid, "\nSeccomp:");
        struct error *err = NULL;
        if (mode == SECCOMP_MODE_STRICT)
            err = error_remedy(error_new("it is in seccomp's strict mode, which allows none of the "
                                         "recorder's system calls"),
                               "run it without that mode");
        else if (mode)
            err = read_thread(filters, threads[i].tid);
        filters->unread |= err != NULL;
        TRY(err);
    }
    return NULL;
}

static uint32_t calculate(unsigned operation, uint32_t a, uint32_t b)
{
    switch (operation) {
    case BPF_ADD:
        return a + b;
    case BPF_SUB:
        return a - b;
    case BPF_MUL:
        return a * b;
    case BPF_DIV:
        return b ? a / b : 0;
    case BPF_AND:
        return a & b;
    case BPF_OR:
        return a | b;
    case BPF_XOR:
        return a ^ b;
    case BPF_LSH:
        return a << b % 32;
    case BPF_RSH:
        return a >> b % 32;
    default:
        return -a;
    }
}

static uint32_t jump_distance(const struct sock_filter *step, uint32_t a, uint32_t b)
{
    unsigned test = BPF_OP(step->code);
    bool taken = test == BPF_JEQ   ? a == b
                 : test == BPF_JGT ? a > b
                 : test == BPF_JGE ? a >= b
                                   : a & b;
    return test == BPF_JA ? step->k : taken ? step->jt : step->jf;
}

static uint32_t load(const struct sock_filter *step, const struct seccomp_data *call,
                     const uint32_t *memory)
{
    uint32_t value = step->k;
    if (BPF_MODE(step->code) == BPF_ABS && step->k <= sizeof *call - sizeof value)
        memcpy(&value, (const char *)call + step->k, sizeof value);
    if (BPF_MODE(step->code) == BPF_MEM)
        value = memory[step->k % BPF_MEMWORDS];
    return BPF_MODE(step->code) == BPF_LEN ? sizeof *call : value;
}

// Classic BPF, as far as the kernel accepts it for a filter.
static uint32_t run_filter(const struct buffer *program, const struct seccomp_data *call)
{
    const struct sock_filter *steps = (const void *)program->data;
    uint32_t a = 0, x = 0, memory[BPF_MEMWORDS] = {0};
    for (size_t at = 0; at < program->size / sizeof *steps; at++) {
        const struct sock_filter *step = &steps[at];
        uint32_t operand = BPF_SRC(step->code) == BPF_X ? x : step->k;
        switch (BPF_CLASS(step->code)) {
        case BPF_LD:
            a = load(step, call, memory);
            break;
        case BPF_LDX:
            x = load(step, call, memory);
            break;
        case BPF_ST:
        case BPF_STX:
            memory[step->k % BPF_MEMWORDS] = BPF_CLASS(step->code) == BPF_ST ? a : x;
            break;
        case BPF_ALU:
            a = calculate(BPF_OP(step->code), a, operand);
            break;
        case BPF_JMP:
            at += jump_distance(step, a, operand);
            break;
        case BPF_RET:
            return BPF_RVAL(step->code) == BPF_A ? a : step->k;
        default:
            *(BPF_MISCOP(step->code) == BPF_TAX ? &x : &a) =
                BPF_MISCOP(step->code) == BPF_TAX ? a : x;
        }
    }
    return SECCOMP_RET_KILL_PROCESS;
}

enum outcome {
    OUTCOME_ALLOWED,
    OUTCOME_FAILS,
    OUTCOME_HARMS,
};

static struct seccomp_data call_of(long number, const uint64_t args[6])
{
    struct seccomp_data call = {(int)number, AUDIT_ARCH_X86_64, SOME_ADDRESS, {0}};
    memcpy(call.args, args, sizeof call.args);
    return call;
}

static call_vec fatal_to_us;

static void try_needs(void)
{
    DEFER(vec_deinit) call_vec calls = {0};
    for (const struct need *need = needs; need < needs + COUNT_OF(needs); need++) {
        vec_push(&calls, call_of(need->number, need->args));
        if (need->occasion >= 0)
            vec_push(&calls, call_of(need->occasion, need->args));
    }
    if (are_we_filtered())
        own_filters_find_fatal(&calls, &fatal_to_us);
}

static bool is_fatal_to_us(const struct seccomp_data *call)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, try_needs);
    vec_each (fatal, &fatal_to_us)
        if (!memcmp(fatal, call, sizeof *call))
            return true;
    return false;
}

static enum outcome outcome_of(const struct filters *filters, long number, const uint64_t args[6])
{
    struct seccomp_data call = call_of(number, args);
    if (filters->has_ours && is_fatal_to_us(&call))
        return OUTCOME_HARMS;
    enum outcome worst = OUTCOME_ALLOWED;
    vec_each (program, &filters->programs) {
        uint32_t action = run_filter(program, &call) & SECCOMP_RET_ACTION_FULL;
        if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
            worst = MAX(worst, action == SECCOMP_RET_ERRNO ? OUTCOME_FAILS : OUTCOME_HARMS);
    }
    return worst;
}

bool filters_allow(const struct filters *filters, long number, const uint64_t args[6])
{
    return !filters->unread && outcome_of(filters, number, args) == OUTCOME_ALLOWED;
}

bool filters_punish(const struct filters *filters, long number, const uint64_t args[6])
{
    return outcome_of(filters, number, args) == OUTCOME_HARMS;
}

bool filters_spare_sockets(const struct filters *filters)
{
    for (const struct need *need = needs; need < needs + COUNT_OF(needs); need++)
        if (need->occasion == IF_SPARED && filters_punish(filters, need->number, need->args))
            return false;
    return true;
}

static bool is_blocked(const struct filters *filters, const struct need *need)
{
    if (need->occasion == IF_SPARED ||
        (need->occasion != ALWAYS && outcome_of(filters, need->occasion, need->args)))
        return false;
    return outcome_of(filters, need->number, need->args) >
           (need->may_fail ? OUTCOME_FAILS : OUTCOME_ALLOWED);
}

struct error *filters_check(const struct filters *filters, bool uses_rseq)
{
    static const struct need rseq = NEEDED(rseq, SOME_ADDRESS, 32);
    DEFER(buffer_deinit) struct buffer names = {0};
    const char *last = NULL;
    if (uses_rseq && is_blocked(filters, &rseq))
        buffer_puts(&names, " rseq");
    for (const struct need *need = needs; need < needs + COUNT_OF(needs); need++)
        if (!string_equal(need->name, last) && is_blocked(filters, need))
            buffer_printf(&names, " %s", last = need->name);
    if (!names.size)
        return NULL;
    return error_remedy(
        error_new("its seccomp filter blocks system calls that the recorder needs:%s", names.data),
        "allow them in the container's profile or the unit (SystemCallFilter=%s), and restart it",
        names.data + 1);
}
