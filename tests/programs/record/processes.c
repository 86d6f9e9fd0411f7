// fork, vfork, posix_spawn and exec. Children write nothing: their output would not be replayed.
#include "cases.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

static volatile long counter;

static void *spin(void *unused)
{
    for (;;)
        counter++;
    return unused;
}

static void *start_each_way(void *unused)
{
    char *words[] = {"sh", "-c", "exit 5", NULL}, line[32];
    pid_t child = start_child();
    if (!child)
        _exit(3);
    CHECK(status_of(child) == 3);
    child = vfork(); // NOLINT
    if (!child) {
        execvp(words[0], words);
        _exit(1);
    }
    CHECK(status_of(child) == 5);
    CHECK(!posix_spawnp(&child, "sh", NULL, NULL, words, environ) && status_of(child) == 5);
    CHECK(posix_spawn(&child, "/no/such", NULL, NULL, words, environ) == ENOENT);
    CHECK(system("exit 6") == 6 << 8);   // NOLINT(cert-env33-c)
    FILE *shell = popen("echo $$", "r"); // NOLINT(cert-env33-c)
    CHECK(fgets(line, sizeof line, shell) && !pclose(shell));
    printf("%ld %s", counter, line);
    return unused;
}

CASE(children)
{
    start_each_way(NULL);
}

CASE(children_of_threads)
{
    start_thread(spin, NULL);
    pthread_t other = start_thread(start_each_way, NULL);
    start_each_way(NULL);
    join(other);
}

CASE(vfork_shares_memory)
{
    pid_t child = vfork(); // NOLINT
    if (!child) {
        counter = (long)random_word() | 1;
        _exit(0);
    }
    CHECK(counter && !status_of(child));
    SHOW(counter);
}

static int ends[2];

static void *feed(void *unused)
{
    usleep(5000);
    CHECK(write(ends[1], "x", 1) == 1);
    return unused;
}

CASE(vfork_child_waits_for_a_thread)
{
    char byte;
    CHECK(!pipe(ends));
    start_thread(feed, NULL);
    pid_t child = vfork(); // NOLINT
    if (!child)
        _exit((int)read(ends[0], &byte, 1));
    CHECK(status_of(child) == 1);
}

CASE(vfork_child_crashes)
{
    pid_t child = vfork(); // NOLINT
    if (!child)
        __builtin_trap();
    CHECK(status_of(child) == 128 + SIGILL);
}

static void count(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
    counter++;
}

static void fork_here(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
    counter = _Fork();
}

CASE(child_keeps_signal_state)
{
    stack_t stack;
    sigset_t mask;
    use_alternate_stack(0);
    handle(SIGUSR1, fork_here, SA_ONSTACK);
    handle(SIGSEGV, count, 0);
    change_mask(SIG_BLOCK, SIGBUS);
    raise(SIGUSR1);
    if (counter) {
        CHECK(status_of((pid_t)counter) == 1);
        return;
    }
    CHECK(!sigaltstack(NULL, &stack) && stack.ss_size == 16 * PAGE && !stack.ss_flags);
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &mask) && sigismember(&mask, SIGBUS));
    raise(SIGSEGV);
    join(start_thread((void *(*)(void *))strdup, ""));
    _exit((int)counter);
}

static void *exec_self(void *name)
{
    SHOW(random_word());
    fflush(stdout);
    execl(self, self, name, NULL);
    CHECK(false);
    return NULL;
}

// The cases that begin with "then_" are the later parts of others.
CASE(then_show)
{
    SHOW(random_word());
}

CASE(then_check_inheritance)
{
    sigset_t mask, pending;
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &mask) && !sigpending(&pending));
    CHECK(sigismember(&mask, SIGSEGV) && sigismember(&mask, SIGUSR1));
    CHECK(sigismember(&pending, SIGUSR1) && !sigismember(&mask, SIGTERM));
    CHECK(signal(SIGINT, SIG_DFL) == SIG_IGN && signal(SIGBUS, SIG_DFL) == SIG_IGN);
    CHECK(signal(SIGUSR2, SIG_DFL) == SIG_DFL);
    CHECK(dup(0) == 3);
    CHECK(write(9, "nine\n", 5) == 5);
}

CASE(exec_inherits)
{
    change_mask(SIG_BLOCK, SIGSEGV);
    change_mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1);
    signal(SIGINT, SIG_IGN);
    signal(SIGBUS, SIG_IGN);
    handle(SIGUSR2, count, 0);
    dup2(1, 9);
    exec_self("then_check_inheritance");
}

CASE(exec_from_a_thread)
{
    start_thread(exec_self, "then_show");
    spin(NULL);
}

CASE(exec_fails_then_works)
{
    char *words[] = {self, "then_show", NULL};
    close(random_file("data", 100));
    FAILS(execv("data", words), EACCES);
    FAILS(execv("nothing", words), ENOENT);
    fexecve(open(self, O_RDONLY | O_CLOEXEC), words, environ);
    CHECK(false);
}

CASE(exec_with_words_in_shared_memory)
{
    char **words = map(PAGE, RW, MAP_SHARED, -1);
    words[0] = self;
    words[1] = memcpy(words + 8, "then_show", 10);
    execv(self, words);
    CHECK(false);
}

CASE(waiting)
{
    siginfo_t info;
    struct rusage usage;
    int status;
    pid_t child = start_child();
    if (!child)
        _exit(raise(SIGSTOP));
    CHECK(!waitid(P_PID, child, &info, WSTOPPED) && info.si_code == CLD_STOPPED);
    int handle = (int)syscall(SYS_pidfd_open, child, 0);
    CHECK(!syscall(SYS_pidfd_send_signal, handle, SIGCONT, NULL, 0));
    CHECK(wait4(child, &status, 0, &usage) == child && !status);
    SHOW_BYTES(usage);
    FAILS(wait(NULL), ECHILD);
}

CASE(debugs_a_child)
{
    struct user_regs_struct registers;
    siginfo_t info;
    int status;
    long got, put = 4;
    pid_t child = start_child();
    if (!child) {
        counter = (long)random_word();
        NEEDS(!ptrace(PTRACE_TRACEME, 0, 0, 0));
        raise(SIGSTOP);
        _exit((int)counter);
    }
    NEEDS(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    CHECK(!ptrace(PTRACE_GETREGS, child, 0, &registers));
    SHOW_BYTES(registers);
    struct iovec set = {memset(&registers, 0, sizeof registers), sizeof registers};
    CHECK(!ptrace(PTRACE_GETREGSET, child, 1, &set) && !ptrace(PTRACE_GETSIGINFO, child, 0, &info));
    SHOW(registers.rip + info.si_pid);
    struct iovec there = {(void *)&counter, 8};
    CHECK(process_vm_readv(child, &(struct iovec){&got, 8}, 1, &there, 1, 0) == 8);
    CHECK(ptrace(PTRACE_PEEKDATA, child, &counter, 0) == got);
    SHOW(got);
    CHECK(process_vm_writev(child, &(struct iovec){&put, 8}, 1, &there, 1, 0) == 8);
    CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && status_of(child) == 4);
}

CASE(debugs_a_program)
{
    int status;
    pid_t child = vfork(); // NOLINT
    if (!child) {
        NEEDS(!ptrace(PTRACE_TRACEME, 0, 0, 0));
        _exit(execlp("false", "false", NULL));
    }
    NEEDS(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && status_of(child) == 1);
}

// As libseccomp does, in many programs that never install a filter.
CASE(asks_whether_seccomp_is_there)
{
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL) < 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 1, NULL) < 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL) < 0);
}

CASE(shuts_itself_in)
{
    CHECK(!prctl(PR_SET_DUMPABLE, 0) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!close_range(3, ~0U, 0) && !chdir("/"));
    show_bytes("file", map(PAGE, PROT_READ, MAP_PRIVATE, open(self, O_RDONLY)), PAGE);
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}) && setsid() > 0);
    join(start_thread((void *(*)(void *))strdup, ""));
    printf("%f\n", (double)random_word());
}
