#include "dotnet/dac_confine.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/vec.h"
#include "dotnet/dac_wire.h"

#if defined(__x86_64__) || defined(__aarch64__)

#ifdef __x86_64__
#define HOST_ARCH AUDIT_ARCH_X86_64
#define ARGUMENT(context, n)                                                                       \
    ((context)->uc_mcontext.gregs[(int[]){REG_RDI, REG_RSI, REG_RDX, REG_R10}[n]])
#define RESULT(context) ((context)->uc_mcontext.gregs[REG_RAX])
#else
#define HOST_ARCH AUDIT_ARCH_AARCH64
#define ARGUMENT(context, n) ((context)->uc_mcontext.regs[n])
#define RESULT(context) ((context)->uc_mcontext.regs[0])
#endif

enum {
    NOBODY = 65534,
    FILE_LIMIT = 32,
};

static const int allowed_calls[] = {
    SYS_read,           SYS_write,         SYS_writev,
    SYS_pread64,        SYS_lseek,         SYS_close,
    SYS_fstat,          SYS_mmap,          SYS_munmap,
    SYS_mprotect,       SYS_mremap,        SYS_brk,
    SYS_futex,          SYS_getpid,        SYS_gettid,
    SYS_getrandom,      SYS_clock_gettime, SYS_gettimeofday,
    SYS_sched_yield,    SYS_rt_sigreturn,  SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_sigaltstack,   SYS_exit,
    SYS_exit_group,     SYS_getrlimit,     SYS_mlock,
    SYS_munlock,        SYS_sysinfo,       SYS_dup,
    SYS_pipe2,
};

// These take a path or a process id, which a filter cannot judge. The handler puts a harmless call
// in their place. It is a convenience, not the guard: whatever it does passes the filter too.
static const int replaced_calls[] = {SYS_openat, SYS_newfstatat, SYS_prlimit64, SYS_fcntl};

static long replace_call(int number, const ucontext_t *context)
{
    long first = (long)ARGUMENT(context, 0), second = (long)ARGUMENT(context, 1);
    long third = (long)ARGUMENT(context, 2), fourth = (long)ARGUMENT(context, 3);
    if (number == SYS_openat && !strcmp((const char *)second, DAC_LIBRARY_PATH))
        return DAC_LIBRARY_FD;
    if (number == SYS_newfstatat && !*(const char *)second)
        return syscall(SYS_fstat, first, third);
    if (number == SYS_prlimit64 && !third)
        return syscall(SYS_getrlimit, second, fourth);
    if (number == SYS_fcntl && second == F_DUPFD_CLOEXEC)
        return syscall(SYS_dup, first);
    errno = number == SYS_openat || number == SYS_newfstatat ? ENOENT : EPERM;
    return -1;
}

static void on_trapped_call(int signal_number, siginfo_t *info, void *raw_context)
{
    (void)signal_number;
    ucontext_t *context = raw_context;
    int saved = errno;
    long result = replace_call(info->si_syscall, context);
    RESULT(context) = result < 0 ? -errno : result;
    errno = saved;
}

typedef VEC(struct sock_filter) filter_vec;

static void load(filter_vec *filter, uint32_t offset)
{
    vec_push(filter, BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
}

static void answer(filter_vec *filter, uint32_t action)
{
    vec_push(filter, BPF_STMT(BPF_RET | BPF_K, action));
}

static void answer_if(filter_vec *filter, uint32_t value, uint32_t action)
{
    vec_push(filter, BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1));
    answer(filter, action);
}

static bool install_filter(void)
{
    DEFER(vec_deinit) filter_vec filter = {0};
    load(&filter, offsetof(struct seccomp_data, arch));
    vec_push(&filter, BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, HOST_ARCH, 1, 0));
    answer(&filter, SECCOMP_RET_KILL_PROCESS);
    load(&filter, offsetof(struct seccomp_data, nr));
    for (size_t i = 0; i < COUNT_OF(allowed_calls); i++)
        answer_if(&filter, allowed_calls[i], SECCOMP_RET_ALLOW);
    for (size_t i = 0; i < COUNT_OF(replaced_calls); i++)
        answer_if(&filter, replaced_calls[i], SECCOMP_RET_TRAP);
    // The DAC asks which processors it may use: allowed of itself alone.
    vec_push(&filter, BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_getaffinity, 0, 5));
    load(&filter, offsetof(struct seccomp_data, args));
    answer_if(&filter, 0, SECCOMP_RET_ALLOW);
    answer_if(&filter, getpid(), SECCOMP_RET_ALLOW);
    answer(&filter, SECCOMP_RET_ERRNO | EPERM);
    struct sock_fprog program = {(unsigned short)filter.count, filter.items};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

static void lower_limit(int resource, uint64_t limit)
{
    struct rlimit now;
    if (getrlimit(resource, &now) == 0) {
        now.rlim_cur = now.rlim_max = MIN(now.rlim_cur, limit);
        setrlimit(resource, &now);
    }
}

struct error *dac_confine(void)
{
    // A user namespace may have no such user. The filter is what confines; this is a second wall.
    bool dropped = geteuid() == 0 && setgroups(0, NULL) == 0 &&
                   setresgid(NOBODY, NOBODY, NOBODY) == 0 && setresuid(NOBODY, NOBODY, NOBODY) == 0;
    (void)dropped;
    lower_limit(RLIMIT_CORE, 0);
    lower_limit(RLIMIT_NOFILE, FILE_LIMIT);
    lower_limit(RLIMIT_FSIZE, 0);
#ifndef __SANITIZE_ADDRESS__
    lower_limit(RLIMIT_AS, (uint64_t)8 << 30);
#endif
    struct sigaction action = {.sa_sigaction = on_trapped_call, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) || prctl(PR_SET_PDEATHSIG, SIGKILL) ||
        prctl(PR_SET_DUMPABLE, 0) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || !install_filter())
        return error_errno("cannot confine it with seccomp");
    return NULL;
}

#else

struct error *dac_confine(void)
{
    return error_new("cannot confine it on this kind of processor");
}

#endif
