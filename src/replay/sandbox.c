#include "replay/sandbox.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/rseq.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/puppet/shared.h"

enum {
    FAILED_TO_MAP = 3,
    FAILED_TO_CONFINE,
    RSEQ_SIZE_OF_GLIBC = 32,
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)
#define VERDICT(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)
#define ALLOW(name) SKIP_UNLESS(SYS_##name, 1), VERDICT(SECCOMP_RET_ALLOW)
#define ALLOW_IF(name, arg, mask, value)                                                           \
    SKIP_UNLESS(SYS_##name, 5), LOAD(args[arg]), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),        \
        SKIP_UNLESS(value, 1), VERDICT(SECCOMP_RET_ALLOW), LOAD(nr)

// Each of these acts only on the puppet's own memory and state.
static const struct sock_filter allowed[] = {
    LOAD(arch),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0),
    VERDICT(SECCOMP_RET_KILL_PROCESS),
    LOAD(nr),
    ALLOW_IF(futex, 1, ~1U, FUTEX_WAIT), // and FUTEX_WAKE
    ALLOW_IF(mmap, 3, MAP_HUGETLB | MAP_LOCKED, 0),
    ALLOW_IF(madvise, 2, UINT32_MAX, MADV_DONTNEED),
    ALLOW(munmap),
    ALLOW(mremap),
    ALLOW(mprotect),
    ALLOW(arch_prctl),
    ALLOW(close),
    ALLOW(sigaltstack),
    ALLOW(rt_sigaction),
    ALLOW(rt_sigprocmask),
    ALLOW(rt_sigreturn),
    ALLOW(restart_syscall),
    ALLOW(exit_group),
};

// A copy is confined as its original is, and stays in the process group that the engine ends.
static const struct sock_filter allowed_for_copies[] = {
    ALLOW_IF(clone, 0, UINT32_MAX, PUPPET_CLONE_FLAGS),
    ALLOW_IF(prctl, 0, UINT32_MAX, PR_SET_PDEATHSIG),
    ALLOW(getpid),
};

static bool map_part(const struct home *home, uint64_t start, uint64_t end, int access, bool shared)
{
    return !sys_failed(
        SYS(mmap, home->address + start, end - start, access,
            MAP_FIXED | MAP_NORESERVE | (shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS),
            shared ? home->fd : -1, shared ? start : 0));
}

static bool map_home(const struct home *home)
{
    return map_part(home, HOME_TEXT, HOME_PRIVATE, PROT_READ | PROT_EXEC, true) &&
           map_part(home, HOME_PRIVATE, HOME_CONTROL, PROT_READ | PROT_WRITE, false) &&
           map_part(home, HOME_CONTROL, HOME_SPARE, PROT_READ | PROT_WRITE, true) &&
           map_part(home, HOME_SPARE, HOME_SIZE, PROT_READ | PROT_WRITE, false);
}

// The kernel would write to libc's thread block, which is about to go.
static void forget_libc(void)
{
    char *area = (char *)__builtin_thread_pointer() + __rseq_offset;
    if (__rseq_size && SYS(rseq, area, RSEQ_SIZE_OF_GLIBC, RSEQ_FLAG_UNREGISTER, RSEQ_SIG))
        SYS(rseq, area, __rseq_size, RSEQ_FLAG_UNREGISTER, RSEQ_SIG);
}

static bool confine(const struct home *home, int files_fd, bool may_copy, pid_t parent)
{
    struct sock_filter rules[COUNT_OF(allowed) + COUNT_OF(allowed_for_copies) + 1];
    unsigned short count = COUNT_OF(allowed) + (may_copy ? COUNT_OF(allowed_for_copies) : 0);
    memcpy(rules, allowed, sizeof allowed);
    memcpy(rules + COUNT_OF(allowed), allowed_for_copies, sizeof allowed_for_copies);
    rules[count++] = (struct sock_filter)VERDICT(SECCOMP_RET_KILL_PROCESS);
    const struct sock_fprog filter = {count, rules};
    const struct rlimit no_core = {1, 1}; // 1, unlike 0, also stops a core that goes to a pipe
    long files = SYS(fcntl, files_fd, F_DUPFD, 3), memory = SYS(fcntl, home->fd, F_DUPFD, 3);
    SYS(setrlimit, RLIMIT_CORE, &no_core);
    return !SYS(setpgid, 0, 0) && !SYS(prctl, PR_SET_PDEATHSIG, SIGKILL) &&
           SYS(getppid) == parent && SYS(dup2, files, PUPPET_FILES_FD) >= 0 &&
           SYS(dup2, memory, PUPPET_MEMORY_FD) >= 0 &&
           !SYS(close_range, PUPPET_MEMORY_FD + 1, UINT32_MAX) &&
           !SYS(prctl, PR_SET_NO_NEW_PRIVS, 1) &&
           !SYS(seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &filter);
}

struct error *sandbox_start(struct home *home, int files_fd, bool may_copy, pid_t *out)
{
    void (*entry)(void) = (void (*)(void))home_entry_point(home);
    pid_t parent = getpid();
    long pid = SYS(clone, SIGCHLD); // not fork(): other threads may hold libc's locks
    if (pid < 0) {
        errno = (int)-pid;
        return error_errno("cannot start the replay's process");
    }
    if (pid) {
        setpgid(*out = (pid_t)pid, (pid_t)pid);
        return NULL;
    }
    uint64_t all = UINT64_MAX;
    SYS(rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
    forget_libc();
    if (!map_home(home))
        SYS(exit_group, FAILED_TO_MAP);
    if (!confine(home, files_fd, may_copy, parent))
        SYS(exit_group, FAILED_TO_CONFINE);
    entry();
    __builtin_unreachable();
}

struct error *sandbox_failure(int status)
{
    if (WIFEXITED(status) && WEXITSTATUS(status) == FAILED_TO_CONFINE)
        return error_remedy(error_new("the replay's sandbox cannot be set up, so nothing was run"),
                            "replay where seccomp filters are allowed, on Linux 5.13 or later");
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS)
        return error_remedy(error_new("the trace's code tried to leave the sandbox, and was ended"),
                            "do not trust this trace");
    if (WIFSIGNALED(status))
        return error_remedy(error_new("the replay's process was ended by signal %d (%s)",
                                      WTERMSIG(status), strsignal(WTERMSIG(status))),
                            "check that this machine has as much memory as the program used");
    return error_remedy(error_new("the replay's process could not map its memory"),
                        "raise the limit on address space (ulimit -v)");
}
