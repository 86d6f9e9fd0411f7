// A small service to attach to. Its arguments set it up, in order; then it answers each line on
// standard input with one line.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_long rounds, signals, started;
static atomic_long *shared;
static unsigned char *heap, *wiped, *kept_back;
static size_t heap_size;
static char **arguments;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

// Keeps an invariant in registers, vector ones included, and in memory.
static void *work(void *unused)
{
    started++;
    for (double a = 1, b = 2;; rounds++) {
        for (volatile int i = 0; i < 20000; i++) {
            a += 1;
            b += 2;
        }
        if (b != 2 * a)
            abort();
        if (shared)
            ++*shared;
        usleep(1000);
    }
    return unused;
}

static void *nothing(void *unused)
{
    return unused;
}

static void *churn(void *unused)
{
    for (pthread_t thread; !pthread_create(&thread, NULL, nothing, NULL); usleep(500))
        pthread_join(thread, NULL);
    abort();
    return unused;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define ANSWER(action) BPF_STMT(BPF_RET | BPF_K, action)

static void install(struct sock_filter *steps, size_t size)
{
    struct sock_fprog filter = {(unsigned short)(size / sizeof *steps), steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        exit(77);
}

static void forbid(unsigned number)
{
    struct sock_filter steps[] = {LOAD(nr), UNLESS(number, 1), ANSWER(SECCOMP_RET_KILL_PROCESS),
                                  ANSWER(SECCOMP_RET_ALLOW)};
    install(steps, sizeof steps);
}

static void forbid_protection(unsigned number, unsigned access)
{
    struct sock_filter steps[] = {LOAD(nr),
                                  UNLESS(number, 4),
                                  LOAD(args[2]),
                                  BPF_STMT(BPF_ALU | BPF_AND | BPF_K, access),
                                  UNLESS(access, 1),
                                  ANSWER(SECCOMP_RET_KILL_PROCESS),
                                  ANSWER(SECCOMP_RET_ALLOW)};
    install(steps, sizeof steps);
}

// As systemd's MemoryDenyWriteExecute and SystemCallFilter do, but with the harshest answer.
static void harden(void)
{
    forbid_protection(SYS_mmap, PROT_WRITE | PROT_EXEC);
    forbid_protection(SYS_mprotect, PROT_EXEC);
    forbid(SYS_userfaultfd);
    forbid(SYS_ptrace);
    prctl(65 /* PR_SET_MDWE */, 1, 0, 0, 0);
}

// Kills for code that comes from no file.
static void forbid_generated_code(void)
{
    struct sock_filter steps[] = {LOAD(nr),
                                  UNLESS(SYS_mmap, 5),
                                  LOAD(args[2]),
                                  BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 3),
                                  LOAD(args[3]),
                                  BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, MAP_ANONYMOUS, 0, 1),
                                  ANSWER(SECCOMP_RET_KILL_PROCESS),
                                  ANSWER(SECCOMP_RET_ALLOW)};
    install(steps, sizeof steps);
}

// As a container's profile of some years ago: newer calls are unknown, and some older ones denied.
static void contain(void)
{
    struct sock_filter steps[] = {LOAD(nr),
                                  BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_rseq, 0, 1),
                                  ANSWER(SECCOMP_RET_ERRNO | ENOSYS),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 3, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 2, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_unshare, 1, 0),
                                  UNLESS(SYS_process_vm_readv, 1),
                                  ANSWER(SECCOMP_RET_ERRNO | EPERM),
                                  ANSWER(SECCOMP_RET_ALLOW)};
    install(steps, sizeof steps);
}

static unsigned char *filled(size_t size, int advice)
{
    unsigned char *bytes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(bytes, size, advice);
    for (size_t i = 0; i < size; i += 512)
        bytes[i] = (unsigned char)(i / 4096 + 1);
    return bytes;
}

static unsigned long churn_heap(void)
{
    unsigned long sum = wiped[512] + 1000 * kept_back[512];
    for (size_t i = 0; i < heap_size; i += 4096)
        sum = sum * 31 + heap[i]++;
    return sum;
}

// What only the process itself can see of its signal handling and its rseq area.
static void describe(void)
{
    stack_t stack;
    sigaltstack(NULL, &stack);
    const volatile struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    printf("stack %p %zu %d rseq %d", stack.ss_sp, stack.ss_size, stack.ss_flags,
           __rseq_size && (int)area->cpu_id >= 0);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        printf(" %p/%x/%lx", (void *)action.sa_handler, action.sa_flags, action.sa_mask.__val[0]);
    }
    puts("");
}

static void run_child(int by_fork)
{
    char *command[] = {"echo", by_fork ? "forked and executed" : "spawned", NULL};
    pid_t pid = 0;
    if (!by_fork) {
        posix_spawnp(&pid, "echo", NULL, NULL, command, environ);
    } else if (!(pid = fork())) {
        printf("child %ld, ", (long)rounds);
        fflush(stdout);
        execvp("echo", command);
    }
    waitpid(pid, NULL, 0);
}

static void serve(int unused);

static void *take_over(void *predecessor)
{
    pthread_join((pthread_t)predecessor, NULL);
    serve(0);
    return NULL;
}

// The thread that serves exits, even if it is the main one.
static void hand_over(void)
{
    pthread_t successor;
    pthread_create(&successor, NULL, take_over, (void *)pthread_self());
    pthread_exit(NULL);
}

static void serve(int unused)
{
    (void)unused;
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        if (!strcmp(line, "describe\n"))
            describe();
        else if (!strcmp(line, "heap\n"))
            printf("%lu\n", churn_heap());
        else if (!strcmp(line, "fork\n") || !strcmp(line, "spawn\n"))
            run_child(line[0] == 'f');
        else if (!strcmp(line, "children\n"))
            printf("%d\n", waitpid(-1, NULL, WNOHANG));
        else if (!strcmp(line, "exec\n"))
            execv("/proc/thread-self/exe", arguments);
        else if (!strcmp(line, "crash\n"))
            raise(SIGABRT);
        else if (!strcmp(line, "return\n"))
            return;
        else if (!strcmp(line, "hand-over\n"))
            hand_over();
        else
            printf("%ld %ld %ld\n", (long)rounds, (long)signals, shared ? (long)*shared : 0);
    }
    exit(0);
}

static void *call_for_ever(void *unused)
{
    __asm__ volatile("sub $256, %%rsp; 1: pop %%rax; call 1b" ::: "rax");
    return unused;
}

// Leaves no descriptor and no mapping, as with vhost: only the kernel's thread shows.
static void start_kernel_worker(void)
{
    struct io_uring_params wishes = {.flags = IORING_SETUP_SQPOLL, .sq_thread_idle = 1};
    long ring = syscall(SYS_io_uring_setup, 4, &wishes);
    struct io_uring_rsrc_update place = {.offset = -1U, .data = (unsigned long)ring};
    if (ring < 0 || syscall(SYS_io_uring_register, ring, IORING_REGISTER_RING_FDS, &place, 1) != 1)
        exit(77);
    close((int)ring);
}

static void set_up(const char *word)
{
    const char *value = strchr(word, '=');
    long number = value ? strtol(value + 1, NULL, 10) : 0;
    pthread_t thread;
    if (!strncmp(word, "workers=", 8)) {
        long wanted = started + number;
        while (number--)
            pthread_create(&thread, NULL, work, NULL);
        while (started < wanted)
            usleep(100);
    } else if (!strncmp(word, "heap=", 5)) {
        heap = filled(heap_size = (size_t)number << 20, MADV_NORMAL);
        wiped = filled(1 << 20, MADV_WIPEONFORK);
        kept_back = filled(1 << 20, MADV_DONTFORK);
    } else if (!strncmp(word, "forbid=", 7)) {
        forbid((unsigned)number);
    } else if (!strcmp(word, "churn")) {
        pthread_create(&thread, NULL, churn, NULL);
    } else if (!strcmp(word, "calls")) {
        pthread_create(&thread, NULL, call_for_ever, NULL);
    } else if (!strcmp(word, "shared")) {
        shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (!fork())
            work(NULL);
    } else if (!strcmp(word, "hardened")) {
        harden();
    } else if (!strcmp(word, "contained")) {
        contain();
    } else if (!strcmp(word, "no-generated-code")) {
        forbid_generated_code();
    } else if (!strcmp(word, "io_uring")) {
        if (syscall(SYS_io_uring_setup, 4, (char[256]){0}) < 0)
            exit(77);
    } else if (!strcmp(word, "kernel-worker")) {
        start_kernel_worker();
    } else if (!strcmp(word, "handler")) {
        sigaction(SIGUSR2, &(struct sigaction){.sa_handler = serve, .sa_flags = SA_ONSTACK}, NULL);
        raise(SIGUSR2);
    }
}

int main(int argc, char **argv)
{
    static char stack[1 << 18];
    arguments = argv;
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigaltstack(&(stack_t){stack, 0, sizeof stack}, NULL);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART},
              NULL);
    signal(SIGHUP, SIG_IGN);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGBUS);
    sigaddset(&blocked, SIGWINCH);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "run"))
            return execv(argv[i + 1], argv + i + 1);
        set_up(argv[i]);
    }
    serve(0);
    return 0;
}
