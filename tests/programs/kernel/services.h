// Endless loops over the kernel's smaller services, which make many short calls.
#pragma once

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <unistd.h>

static char buffer[1 << 16];

static void ignore(int number)
{
    (void)number;
}

static void signals(void)
{
    signal(SIGUSR1, ignore);
    for (pid_t self = getpid();;)
        kill(self, SIGUSR1);
}

static void opens(void)
{
    for (;;)
        close(open("/dev/../dev/null", O_RDONLY));
}

static void read_whole(const char *path)
{
    for (int fd = open(path, O_RDONLY);;)
        pread(fd, buffer, sizeof buffer, 0);
}

static void meminfo(void)
{
    read_whole("/proc/meminfo");
}

static void symbols(void)
{
    read_whole("/proc/kallsyms");
}

static void page_map(void)
{
    for (int fd = open("/proc/kpageflags", O_RDONLY);;)
        pread(fd, buffer, sizeof buffer, 0x40000 * 8);
}

static void messages(void)
{
    for (int queue = msgget(IPC_PRIVATE, 0600);;) {
        buffer[0] = 1;
        msgsnd(queue, buffer, 6000, 0);
        msgrcv(queue, buffer, 6000, 0, 0);
    }
}

static void semaphores(void)
{
    struct sembuf steps[200];
    for (size_t i = 0; i < 200; i++)
        steps[i] = (struct sembuf){i / 2, i % 2 ? -1 : 1, 0};
    for (int set = semget(IPC_PRIVATE, 100, 0600);;)
        semop(set, steps, 200);
}

static void streams(void)
{
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    for (;;) {
        write(ends[0], buffer, 30000);
        read(ends[1], buffer, 30000);
    }
}

static void watches(void)
{
    int set = epoll_create1(0), fd = eventfd(0, 0);
    for (struct epoll_event event = {EPOLLIN, {0}};;) {
        epoll_ctl(set, EPOLL_CTL_ADD, fd, &event);
        epoll_ctl(set, EPOLL_CTL_DEL, fd, &event);
    }
}

static void timers(void)
{
    struct itimerspec far = {{0, 0}, {1000, 0}};
    for (int fd = timerfd_create(CLOCK_MONOTONIC, 0);;)
        timerfd_settime(fd, 0, &far, NULL);
}

static void file_locks(void)
{
    int fd = open("/tmp/locked", O_RDWR | O_CREAT, 0600);
    for (int i = 0;; i++) {
        struct flock range = {i / 64 % 2 ? F_UNLCK : F_WRLCK, SEEK_SET, i % 64 * 2, 1, 0};
        fcntl(fd, F_SETLK, &range);
    }
}

static void populate(void)
{
    size_t size = 1 << 19;
    char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (;;) {
        mlock(memory, size);
        munlock(memory, size);
        madvise(memory, size, MADV_DONTNEED);
    }
}

static void links(void)
{
    for (;;) {
        symlink("/proc/self/cwd", "/tmp/link");
        (void)readlink("/tmp/link", buffer, 100);
        (void)access("/tmp/link/tmp", R_OK);
        unlink("/tmp/link");
    }
}

static void *nothing(void *argument)
{
    return argument;
}

static void threads(void)
{
    for (pthread_t thread;;) {
        pthread_create(&thread, NULL, nothing, NULL);
        pthread_join(thread, NULL);
    }
}

static void interfaces(void)
{
    struct {
        struct nlmsghdr head;
        struct ifinfomsg body;
    } request = {{sizeof request, RTM_GETLINK, NLM_F_REQUEST, 0, 0}, {.ifi_index = 1}};
    for (int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);;) {
        write(fd, &request, sizeof request);
        read(fd, buffer, sizeof buffer);
    }
}

static void sockets(void)
{
    for (;;)
        close(socket(AF_INET, SOCK_STREAM, 0));
}

static void splices(void)
{
    int one[2], two[2];
    pipe(one);
    pipe(two);
    write(one[1], buffer, 60000);
    for (;;) {
        splice(one[0], NULL, two[1], NULL, 60000, 0);
        splice(two[0], NULL, one[1], NULL, 60000, 0);
    }
}

static void vectors(void)
{
    struct iovec parts[512];
    for (size_t i = 0; i < 512; i++)
        parts[i] = (struct iovec){buffer + i * 64, 48};
    for (pid_t self = getpid();;)
        process_vm_readv(self, parts, 256, parts + 256, 256, 0);
}

static void usage(void)
{
    struct rusage used;
    struct sysinfo machine;
    for (;;) {
        getrusage(RUSAGE_SELF, &used);
        sysinfo(&machine);
        getpriority(PRIO_USER, 0);
    }
}

static void mounts(void)
{
    read_whole("/proc/self/mountinfo");
}

static void regions(void)
{
    for (char *pages[64];;) {
        for (size_t i = 0; i < 64; i++)
            pages[i] = mmap(NULL, 4096, i % 2, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (size_t i = 0; i < 64; i++)
            munmap(pages[i], 4096);
    }
}
