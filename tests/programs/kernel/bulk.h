// Endless loops of system calls that each work through many items.
#pragma once

#include <linux/keyctl.h>
#include <mqueue.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "services.h"

static char *filled_pages(size_t size)
{
    return mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

static void residence(void)
{
    for (char *memory = filled_pages(1 << 22);;)
        mincore(memory, 1 << 22, (unsigned char *)buffer);
}

static void page_table(void)
{
    size_t first = (size_t)filled_pages(1 << 22) / 4096;
    for (int fd = open("/proc/self/pagemap", O_RDONLY);;)
        pread(fd, buffer, 8192, first * 8);
}

static void descriptors(void)
{
    for (;;) {
        for (int fd = 100; fd < 400; fd++)
            dup2(0, fd);
        syscall(SYS_close_range, 100, 400, 0);
    }
}

static void groups(void)
{
    gid_t many[2000];
    for (size_t i = 0; i < 2000; i++)
        many[i] = i * 7919 % 5003;
    for (;;)
        syscall(SYS_setgroups, 2000, many);
}

static void deep_path(void)
{
    char *end = buffer;
    for (size_t i = 0; i < 300; i++)
        end = stpcpy(end, "/dev/..");
    for (;;)
        (void)access(buffer, F_OK);
}

static void status(void)
{
    read_whole("/proc/self/status");
}

static void zones(void)
{
    read_whole("/proc/zoneinfo");
}

static void gathers(void)
{
    struct iovec parts[1000];
    for (size_t i = 0; i < 1000; i++)
        parts[i] = (struct iovec){buffer + i * 8, 8};
    for (int fd = eventfd(0, EFD_NONBLOCK);; read(fd, buffer, 8))
        writev(fd, parts, 1000);
}

static void holes(void)
{
    for (int fd = memfd_create("holes", 0);;) {
        fallocate(fd, 0, 0, 1 << 19);
        ftruncate(fd, 0);
    }
}

static void queues(void)
{
    mqd_t queue = mq_open("/queue", O_RDWR | O_CREAT, 0600, NULL);
    for (;;) {
        mq_send(queue, buffer, 2000, 1);
        mq_receive(queue, buffer, sizeof buffer, NULL);
    }
}

static void terminals(void)
{
    mkdir("/dev/pts", 0700);
    mount("pts", "/dev/pts", "devpts", 0, NULL);
    int master = posix_openpt(O_RDWR);
    unlockpt(master);
    memset(buffer, 'a', sizeof buffer);
    for (int slave = open(ptsname(master), O_RDWR | O_NOCTTY);;) {
        write(slave, buffer, 1000);
        read(master, buffer, 4000);
    }
}

static void keys(void)
{
    for (long key = syscall(SYS_add_key, "user", "name", buffer, 500, KEY_SPEC_PROCESS_KEYRING);;) {
        syscall(SYS_keyctl, KEYCTL_UPDATE, key, buffer, 500);
        syscall(SYS_keyctl, KEYCTL_READ, key, buffer, 500);
    }
}

static void moves(void)
{
    char *here = filled_pages(1 << 20), *there = filled_pages(1 << 20);
    for (;;) {
        mremap(here, 1 << 20, 1 << 20, MREMAP_MAYMOVE | MREMAP_FIXED, there);
        mremap(there, 1 << 20, 1 << 20, MREMAP_MAYMOVE | MREMAP_FIXED, here);
    }
}

static void notices(void)
{
    int fd = inotify_init();
    close(open("/tmp/seen", O_CREAT, 0600));
    inotify_add_watch(fd, "/tmp", IN_ALL_EVENTS);
    for (;;) {
        chmod("/tmp/seen", 0600);
        read(fd, buffer, 4096);
    }
}
