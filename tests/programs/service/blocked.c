// Each thread makes one blocking call, and reports "NAME RESULT ERRNO MILLISECONDS" when it is
// over. Those with a time-out wait for argv[1] milliseconds; the rest until a line comes on
// standard input. With a second argument, the main thread first waits for that line in vfork.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    LARGE = 4 << 20,
    MESSAGES = 256,
    PIPEFUL = 1 << 20,
};

static int milliseconds, quiet[2], late[2], full[2], full_vectors[2], full_socket[2], halves[2];
static int full_of_file[2], full_of_messages[2], silent[2];
static int full_of_pipe[2], full_of_parts[2], full_at_end[2], message_halves[2], datagrams[2];
static struct timespec timeout;
static unsigned char pattern[LARGE];
static sem_t gate;
static pid_t child;

static long in_nanosleep(void)
{
    return nanosleep(&timeout, NULL);
}

static long in_sleep_loop(void)
{
    struct timespec left = timeout;
    return nanosleep(&left, &left);
}

static long in_poll(void)
{
    return poll(&(struct pollfd){quiet[0], POLLIN, 0}, 1, milliseconds);
}

static long in_ppoll(void)
{
    return ppoll(&(struct pollfd){quiet[0], POLLIN, 0}, 1, &timeout, NULL);
}

static long in_select(void)
{
    return select(0, NULL, NULL, NULL, &(struct timeval){timeout.tv_sec, timeout.tv_nsec / 1000});
}

static long in_epoll(void)
{
    struct epoll_event event;
    return epoll_wait(epoll_create1(0), &event, 1, milliseconds);
}

static long in_futex(void)
{
    int word = 0;
    return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &timeout, NULL, 0);
}

static long in_sigtimedwait(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    return sigtimedwait(&set, NULL, &timeout);
}

static long in_read(void)
{
    char byte;
    return read(late[0], &byte, 1);
}

static long in_semaphore(void)
{
    return sem_wait(&gate);
}

static long in_waitpid(void)
{
    return waitpid(child, NULL, 0) == child;
}

static long in_write(void)
{
    return write(full[1], pattern, LARGE);
}

static long in_writev(void)
{
    struct iovec parts[] = {
        {pattern, 1000}, {pattern + 1000, LARGE - 2000}, {pattern + LARGE - 1000, 1000}};
    return writev(full_vectors[1], parts, 3);
}

static long in_send(void)
{
    return send(full_socket[1], pattern, LARGE, 0);
}

static long in_sendfile(void)
{
    int file = memfd_create("pattern", 0);
    if (write(file, pattern, LARGE) != LARGE)
        return -1;
    return sendfile(full_of_file[1], file, &(off_t){0}, LARGE);
}

static long send_messages(int fd, size_t count)
{
    struct iovec parts[MESSAGES];
    struct mmsghdr messages[MESSAGES] = {0};
    for (size_t i = 0; i < count; i++) {
        parts[i] = (struct iovec){pattern + i * (LARGE / count), LARGE / count};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
    }
    long sent = sendmmsg(fd, messages, count, 0), size = 0;
    for (long i = 0; i < sent; i++)
        size += messages[i].msg_len;
    return size;
}

static long in_sendmmsg(void)
{
    return send_messages(full_of_messages[1], MESSAGES);
}

static long in_stream_sendmmsg(void)
{
    return send_messages(full_of_parts[1], 4);
}

static long in_pwritev2(void)
{
    return pwritev2(full_at_end[1], &(struct iovec){pattern, LARGE}, 1, -1, 0);
}

// It must not wait for more than the pipe holds.
static long in_splice(void)
{
    int source[2];
    if (pipe(source) || fcntl(source[1], F_SETPIPE_SZ, PIPEFUL) < 0 ||
        write(source[1], pattern, PIPEFUL) != PIPEFUL)
        return -1;
    return splice(source[0], NULL, full_of_pipe[1], NULL, LARGE, 0);
}

static long in_recvmsg(void)
{
    char bytes[8];
    struct iovec parts[] = {{bytes, 3}, {bytes + 3, 3}, {bytes + 6, 2}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
    long size = recvmsg(message_halves[0], &message, MSG_WAITALL);
    return memcmp(bytes, "12345678", sizeof bytes) ? -1 : size;
}

static long in_recvmmsg(void)
{
    char bytes[8];
    struct iovec parts[] = {{bytes, 4}, {bytes + 4, 4}};
    struct mmsghdr messages[] = {{.msg_hdr = {.msg_iov = parts, .msg_iovlen = 1}},
                                 {.msg_hdr = {.msg_iov = parts + 1, .msg_iovlen = 1}}};
    long count = recvmmsg(datagrams[0], messages, 2, 0, NULL);
    return memcmp(bytes, "12345678", sizeof bytes) || messages[1].msg_len != 4 ? -1 : count;
}

static long in_socket(void)
{
    char byte;
    struct timeval limit = {timeout.tv_sec, timeout.tv_nsec / 1000};
    setsockopt(silent[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    return recv(silent[0], &byte, 1, 0);
}

static long in_waitall(void)
{
    char bytes[8];
    long size = recv(halves[0], bytes, sizeof bytes, MSG_WAITALL);
    return memcmp(bytes, "12345678", sizeof bytes) ? -1 : size;
}

static const struct wait {
    const char *name;
    long (*call)(void);
} waits[] = {
    {"nanosleep", in_nanosleep}, {"sleep", in_sleep_loop},
    {"poll", in_poll},           {"ppoll", in_ppoll},
    {"select", in_select},       {"epoll", in_epoll},
    {"futex", in_futex},         {"sigtimedwait", in_sigtimedwait},
    {"read", in_read},           {"semaphore", in_semaphore},
    {"waitpid", in_waitpid},     {"write", in_write},
    {"writev", in_writev},       {"send", in_send},
    {"waitall", in_waitall},     {"sendfile", in_sendfile},
    {"sendmmsg", in_sendmmsg},   {"socket", in_socket},
    {"splice", in_splice},       {"stream", in_stream_sendmmsg},
    {"pwritev2", in_pwritev2},   {"recvmsg", in_recvmsg},
    {"recvmmsg", in_recvmmsg},
};
#define WAIT_COUNT (sizeof waits / sizeof *waits)

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void *run(void *argument)
{
    const struct wait *wait = argument;
    long began = now(), result = wait->call();
    printf("%s %ld %d %ld\n", wait->name, result, result < 0 ? errno : 0, now() - began);
    return NULL;
}

static void drain(int fd, long total)
{
    static unsigned char bytes[LARGE];
    for (long got = 0, size = 1; got < total && size > 0; got += size)
        size = read(fd, bytes + got, total - got);
    if (memcmp(bytes, pattern, total) != 0)
        exit(1);
}

static void send_halves(const char *half)
{
    if (write(halves[1], half, 4) != 4 || write(message_halves[1], half, 4) != 4 ||
        write(datagrams[1], half, 4) != 4)
        exit(1);
}

int main(int argc, char **argv)
{
    milliseconds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1000;
    timeout = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L};
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (long i = 0; i < LARGE; i++)
        pattern[i] = (unsigned char)(i % 251);
    if (pipe(quiet) || pipe(late) || pipe(full) || pipe(full_vectors) || sem_init(&gate, 0, 0) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, full_socket) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, halves) || pipe(full_at_end))
        return 1;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, full_of_file) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, full_of_messages) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, silent))
        return 1;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, full_of_pipe) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, full_of_parts) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, message_halves) ||
        socketpair(AF_UNIX, SOCK_DGRAM, 0, datagrams))
        return 1;
    send_halves("1234");
    if (getenv("SHARE_MEMORY") &&
        mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        return 1;
    if (!(child = fork()))
        return pause();
    pthread_t threads[WAIT_COUNT];
    for (size_t i = 0; i < WAIT_COUNT; i++)
        pthread_create(&threads[i], NULL, run, (void *)&waits[i]);
    puts("ready");
    if (argc > 2 && !vfork()) // NOLINT
        _exit(read(0, &(char){0}, 1) != 1);
    getchar();
    if (write(late[1], "", 1) != 1)
        return 1;
    send_halves("5678");
    sem_post(&gate);
    kill(child, SIGKILL);
    drain(full[0], LARGE);
    drain(full_vectors[0], LARGE);
    drain(full_socket[0], LARGE);
    drain(full_of_parts[0], LARGE);
    drain(full_at_end[0], LARGE);
    drain(full_of_pipe[0], PIPEFUL);
    drain(full_of_file[0], LARGE);
    drain(full_of_messages[0], LARGE);
    for (size_t i = 0; i < WAIT_COUNT; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
