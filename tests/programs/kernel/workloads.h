// Endless loops that keep a guest's CPU in different parts of its kernel.
#pragma once

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bulk.h"
#include "services.h"

static void raise_interface(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_UP};
    strncpy(request.ifr_name, name, IFNAMSIZ - 1);
    ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &request);
}

static int open_tunnel(const char *name, bool up)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    strncpy(request.ifr_name, name, IFNAMSIZ - 1);
    int fd = open("/dev/net/tun", O_RDWR);
    ioctl(fd, TUNSETIFF, &request);
    if (up)
        raise_interface(name);
    return fd;
}

static void spin_user(void)
{
    for (;;)
        __asm__ volatile("");
}

// One long loop inside one system call, much like a lockup.
static void read_device(const char *path)
{
    size_t size = 1 << 20;
    char *memory = malloc(size);
    for (int fd = open(path, O_RDONLY);;)
        read(fd, memory, size);
}

static void read_zero(void)
{
    read_device("/dev/zero");
}

static void read_random(void)
{
    read_device("/dev/urandom");
}

static void touch_pages(void)
{
    char *memory = mmap(NULL, 1 << 16, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t at = 0; at < 1 << 16; at += 4096)
        memory[at] = 1;
    munmap(memory, 1 << 16);
}

static void page_faults(void)
{
    for (;;)
        touch_pages();
}

// Many different deep paths: the stack fills with stale frames.
static void mixed(void)
{
    int ends[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    for (;;) {
        int fd = open("/proc/self/smaps", O_RDONLY);
        while (read(fd, buffer, sizeof buffer) > 0)
            continue;
        close(fd);
        write(ends[0], buffer, 8192);
        read(ends[1], buffer, 8192);
        touch_pages();
    }
}

static void ping_pong(void)
{
    int there[2], back[2];
    pipe(there);
    pipe(back);
    bool is_child = fork() == 0;
    for (;;) {
        write(is_child ? back[1] : there[1], buffer, 4096);
        read(is_child ? there[0] : back[0], buffer, 4096);
    }
}

static void paths(void)
{
    struct stat status;
    for (;;) {
        mkdir("/tmp/one", 0700);
        rename("/tmp/one", "/tmp/two");
        stat("/tmp/two/../two/.", &status);
        rmdir("/tmp/two");
    }
}

static void file_copy(void)
{
    for (int fd = open("/tmp/file", O_RDWR | O_CREAT, 0600);;) {
        pwrite(fd, buffer, sizeof buffer, 0);
        pread(fd, buffer, sizeof buffer, 0);
    }
}

static void datagrams(void)
{
    raise_interface("lo");
    struct sockaddr_in self = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(fd, (struct sockaddr *)&self, sizeof self) != 0)
        return;
    for (;;) {
        sendto(fd, buffer, 16384, 0, (struct sockaddr *)&self, sizeof self);
        recv(fd, buffer, sizeof buffer, 0);
    }
}

static void forks(void)
{
    for (;;) {
        if (fork() == 0)
            _exit(0);
        wait(NULL);
    }
}

static void polls(void)
{
    struct pollfd many[500];
    for (size_t i = 0; i < 500; i++)
        many[i] = (struct pollfd){eventfd(0, 0), POLLIN, 0};
    for (;;)
        poll(many, 500, 0);
}

static void protections(void)
{
    size_t size = 1 << 20;
    char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    for (;;) {
        mprotect(memory, size, PROT_READ);
        mprotect(memory, size, PROT_READ | PROT_WRITE);
    }
}

static void listings(void)
{
    for (int fd = open("/proc", O_RDONLY);; lseek(fd, 0, SEEK_SET))
        syscall(SYS_getdents64, fd, buffer, sizeof buffer);
}

// Runs the code of a module.
static void tunnel(void)
{
    buffer[0] = 0x45;
    for (int fd = open_tunnel("busy0", true);;)
        write(fd, buffer, 1400);
}

static const struct {
    const char *name;
    void (*body)(void);
} workloads[] = {
    {"spin-user", spin_user},
    {"read-zero", read_zero},
    {"page-faults", page_faults},
    {"mixed", mixed},
    {"ping-pong", ping_pong},
    {"paths", paths},
    {"read-random", read_random},
    {"file-copy", file_copy},
    {"datagrams", datagrams},
    {"forks", forks},
    {"polls", polls},
    {"tunnel", tunnel},
    {"protections", protections},
    {"listings", listings},
    {"residence", residence},
    {"page-table", page_table},
    {"descriptors", descriptors},
    {"groups", groups},
    {"deep-path", deep_path},
    {"status", status},
    {"zones", zones},
    {"gathers", gathers},
    {"holes", holes},
    {"queues", queues},
    {"terminals", terminals},
    {"keys", keys},
    {"moves", moves},
    {"notices", notices},
    {"signals", signals},
    {"opens", opens},
    {"meminfo", meminfo},
    {"symbols", symbols},
    {"page-map", page_map},
    {"messages", messages},
    {"semaphores", semaphores},
    {"streams", streams},
    {"watches", watches},
    {"timers", timers},
    {"file-locks", file_locks},
    {"populate", populate},
    {"links", links},
    {"threads", threads},
    {"interfaces", interfaces},
    {"sockets", sockets},
    {"splices", splices},
    {"vectors", vectors},
    {"usage", usage},
    {"mounts", mounts},
    {"regions", regions},
};
