// A process that is hard to examine, in a chosen way: awkward SCENARIO [ARGUMENT]
// It prints "ready" when it is set up, and a line for whatever it should not have noticed.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, used))

enum {
    HOUR = 3600,
    BIG = 1 << 20,
};

static pthread_mutex_t held_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_long signals_taken;
static sem_t named;
static char big[BIG];
static const char *argument;
char *volatile kept, *volatile secret, *volatile shared;

static void name(const char *text)
{
    prctl(PR_SET_NAME, text);
    sem_post(&named);
}

static void start(void *(*body)(void *), const char *text)
{
    pthread_t thread;
    pthread_create(&thread, NULL, body, (void *)text);
    while (sem_wait(&named))
        continue;
}

static _Noreturn void rest(void)
{
    for (;;)
        pause();
}

static void ready(void)
{
    printf("ready %d\n", getpid());
}

static int socket_with_timeout(void)
{
    int pair[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){HOUR, 0},
               sizeof(struct timeval));
    return pair[0];
}

// Its peer never reads.
static int stalled_connection(void)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, 1) ||
        getsockname(listener, (struct sockaddr *)&address, &size) ||
        connect(fd, (struct sockaddr *)&address, size))
        abort();
    return fd;
}

static int unread_terminal(void)
{
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    return unlockpt(master) ? -1 : open(ptsname(master), O_WRONLY | O_NOCTTY);
}

// Below PIPE_BUF and odd, so that the write that blocks has sent a part.
static long write_until_short(int fd)
{
    const long size = 4001;
    long written;
    while ((written = write(fd, big, size)) == size)
        continue;
    return written;
}

static long wait_for_aio(struct timespec *timeout)
{
    aio_context_t context = 0;
    struct io_event event;
    if (syscall(SYS_io_setup, 1, &context))
        return -1;
    return syscall(SYS_io_pgetevents, context, 1, 1, &event, timeout, NULL);
}

// None of these returns unless it is disturbed.
static KEEP void *wait_in_call(void *call)
{
    struct epoll_event event;
    struct timespec hour = {HOUR, 0}, later = {time(NULL) + HOUR, 0};
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    long result = 0;
    name(call);
    if (!strcmp(call, "epoll"))
        result = epoll_wait(epoll_create1(0), &event, 1, -1);
    else if (!strcmp(call, "epoll-timed"))
        result = epoll_wait(epoll_create1(0), &event, 1, HOUR * 1000);
    else if (!strcmp(call, "sigwait"))
        result = sigwaitinfo(&set, NULL);
    else if (!strcmp(call, "sigwait-timed"))
        result = sigtimedwait(&set, NULL, &hour);
    else if (!strcmp(call, "aio-timed"))
        result = wait_for_aio(&hour);
    else if (!strcmp(call, "recv-timed"))
        result = recv(socket_with_timeout(), big, 1, 0);
    else if (!strcmp(call, "sleep"))
        result = nanosleep(&hour, NULL);
    else if (!strcmp(call, "lock-timed"))
        result = pthread_mutex_timedlock(&held_lock, &later);
    else if (!strcmp(call, "big-write"))
        result = write(socket_with_timeout(), big, sizeof big);
    else if (!strcmp(call, "tcp-write"))
        result = write_until_short(stalled_connection());
    else if (!strcmp(call, "tty-write"))
        result = write_until_short(unread_terminal());
    printf("disturbed %s %ld %d\n", (char *)call, result, errno);
    return NULL;
}

static void calls(void)
{
    char list[256], *rest_of_list = list;
    snprintf(list, sizeof list, "%s", argument);
    pthread_mutex_lock(&held_lock);
    for (const char *call; (call = strsep(&rest_of_list, ","));)
        start(wait_in_call, strdup(call));
}

static int pipe_ends[2];

static void *drain(void *text)
{
    name(text);
    while (read(pipe_ends[0], big, 1 << 16) > 0)
        usleep(100);
    return NULL;
}

// One write that lasts for seconds, and sleeps and wakes all the time.
static KEEP void *pour(void *text)
{
    size_t size = 1 << 30;
    char *zeroes = mmap(NULL, size, PROT_READ, MAP_ANONYMOUS | MAP_PRIVATE | MAP_NORESERVE, -1, 0);
    name(text);
    ssize_t written;
    while ((written = write(pipe_ends[1], zeroes, size)) == (ssize_t)size)
        continue;
    printf("disturbed pour %zd\n", written);
    return NULL;
}

static void flowing(void)
{
    if (pipe(pipe_ends))
        abort();
    start(drain, "drain");
    start(pour, "pour");
}

// A worker of the kernel sleeps in a splice. Enter gives it a byte, and its result is printed.
static void splice_in_ring(void)
{
    struct io_uring_params layout = {0};
    int ring = (int)syscall(SYS_io_uring_setup, 1, &layout), sink[2];
    if (ring < 0 || pipe(pipe_ends) || pipe(sink)) {
        puts("ready without a ring");
        exit(0);
    }
    int access = PROT_READ | PROT_WRITE;
    char *queues = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *request = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQES);
    *request = (struct io_uring_sqe){.opcode = IORING_OP_SPLICE,
                                     .splice_fd_in = pipe_ends[0],
                                     .splice_off_in = UINT64_MAX,
                                     .fd = sink[1],
                                     .off = UINT64_MAX,
                                     .len = 1};
    *(unsigned *)(queues + layout.sq_off.tail) = 1;
    syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0);
    ready();
    getchar();
    if (write(pipe_ends[1], "x", 1) == 1)
        syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    printf("spliced %d\n", ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))->res);
    rest();
}

static KEEP void *wait_for_child(void *text)
{
    name(text);
    char byte;
    // NOLINTNEXTLINE(bugprone-unsafe-functions): the parent is to sleep uninterruptibly
    if (vfork() == 0)
        _exit((int)read(STDIN_FILENO, &byte, 1));
    puts("woke");
    rest();
}

static void in_vfork(void)
{
    start(wait_for_child, "vforker");
}

static void *nothing(void *unused)
{
    return unused;
}

static void *breed(void *text)
{
    name(text);
    for (pthread_t child;;)
        if (!pthread_create(&child, NULL, nothing, NULL))
            pthread_join(child, NULL);
}

static void churn(void)
{
    start(breed, "breeder");
    start(breed, "breeder");
}

static void *idle(void *text)
{
    name(text);
    rest();
}

static void *run_again(void *unused)
{
    execl("/proc/self/exe", "awkward", "exec", "again", NULL);
    return unused;
}

static void exec_from_thread(void)
{
    for (int i = 0; i < 30; i++)
        start(idle, "idle");
    if (!*argument)
        ready();
    start(run_again, NULL);
}

// The main thread replaces the program as soon as a tracer has begun to seize the threads.
static void exec_when_traced(void)
{
    for (int i = 0; i < 1000; i++)
        start(idle, "idle");
    int status = open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC);
    ready();
    while (pread(status, big, BIG - 1, 0) > 0 && strstr(big, "TracerPid:\t0"))
        continue;
    run_again(NULL);
}

static void main_exits(void)
{
    start(wait_in_call, "sleep");
    ready();
    pthread_exit(NULL);
}

static void count_signal(int number)
{
    signals_taken += number != 0;
}

// Each signal is delivered before raise() returns, so a lost one shows at once.
static void *raise_signals(void *text)
{
    name(text);
    for (long sent = 1;; sent++) {
        raise(SIGRTMIN);
        if (signals_taken != sent)
            printf("lost signal %ld\n", sent--);
    }
}

static void signals(void)
{
    signal(SIGRTMIN, count_signal);
    start(raise_signals, "raiser");
}

static KEEP void handler_that_hangs(int number)
{
    (void)number;
    name("handler");
    for (;;)
        sleep(HOUR); // NOLINT(bugprone-signal-handler)
}

static KEEP void *take_signal(void *unused)
{
    sigaltstack(&(stack_t){.ss_sp = big, .ss_size = sizeof big}, NULL);
    struct sigaction action = {.sa_handler = handler_that_hangs, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    return unused;
}

static void alternate_stack(void)
{
    start(take_signal, NULL);
}

static char *map(size_t size, int flags)
{
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

static KEEP void *spin_on_vector(void *text)
{
    name(text);
    for (;;) {
#ifdef __x86_64__
        __asm__ volatile("movq %0, %%xmm9\n1: jmp 1b" : : "r"(0x1122334455667788) : "xmm9");
#endif
    }
}

static void memory(void)
{
    kept = map((size_t)1 << 30, MAP_PRIVATE) + (1 << 29);
    shared = map((size_t)1 << 28, MAP_SHARED) + (1 << 27);
    secret = map(4096, MAP_PRIVATE);
    snprintf(kept, 32, "kept in the middle");
    snprintf(shared, 32, "shared with others");
    snprintf(secret, 32, "pass%s", argument);
    madvise(secret, 4096, MADV_DONTDUMP);
    memset(map(8 * BIG, MAP_PRIVATE), 1, 8 * BIG);
    start(spin_on_vector, "odd) name (");
}

static KEEP void store_through(volatile int *pointer)
{
    *pointer = 1; // the crash
}

static KEEP void *crash_in_thread(void *text)
{
    name(text);
    getchar();
    if (!strcmp(argument, "abort"))
        abort();
    store_through((int *)strtoul(argument, NULL, 0));
    rest();
}

static void crash(void)
{
    start(wait_in_call, "sleep");
    start(crash_in_thread, "crasher");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*set_up)(void);
    } scenarios[] = {
        {"calls", calls},           {"vfork", in_vfork},
        {"churn", churn},           {"main-exits", main_exits},
        {"signals", signals},       {"alternate-stack", alternate_stack},
        {"memory", memory},         {"crash", crash},
        {"exec", exec_from_thread}, {"flowing", flowing},
        {"ring", splice_in_ring},   {"exec-when-traced", exec_when_traced},
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    sem_init(&named, 0, 0);
    argument = argc > 2 ? argv[2] : "";
    for (size_t i = 0; argc > 1 && i < sizeof scenarios / sizeof *scenarios; i++) {
        if (!strcmp(argv[1], scenarios[i].name)) {
            scenarios[i].set_up();
            ready();
            rest();
        }
    }
    return 2;
}
