// Uses kernel locks in known ways.
//   terminal  waits twice for a terminal's read mutex: until a signal, then for at least 300 ms
//   count N   takes tasklist_lock for writing N times
//   fight     contends for a mutex, a spinlock and an rwlock until it is killed
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static int terminal, shared_file;

struct reader {
    pthread_t thread;
    _Atomic int tid;
};

static void *read_terminal(void *argument)
{
    char line[16];
    ((struct reader *)argument)->tid = gettid();
    return (void *)read(terminal, line, sizeof line);
}

// Returns once the thread sleeps in read().
static void start_reader(struct reader *reader)
{
    pthread_create(&reader->thread, NULL, read_terminal, reader);
    for (char call[16] = ""; strtol(call, NULL, 10) != SYS_read || !strchr(call, ' ');
         usleep(10000)) {
        char path[64];
        snprintf(path, sizeof path, "/proc/self/task/%d/syscall", reader->tid);
        int fd = open(path, O_RDONLY);
        if (read(fd, call, sizeof call - 1) < 0)
            call[0] = '\0';
        close(fd);
    }
}

static void ignore(int number)
{
    (void)number;
}

static int wait_for_terminal(void)
{
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    if (master < 0 || unlockpt(master) || (terminal = open(ptsname(master), O_RDWR | O_NOCTTY)) < 0)
        return 1;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL);
    struct reader holder = {0}, interrupted = {0}, patient = {0};
    start_reader(&holder);
    start_reader(&interrupted);
    pthread_kill(interrupted.thread, SIGUSR1);
    pthread_join(interrupted.thread, NULL);
    start_reader(&patient);
    usleep(300000);
    if (write(master, "a\nb\n", 4) != 4)
        return 1;
    pthread_join(holder.thread, NULL);
    return pthread_join(patient.thread, NULL);
}

// No library call, so that a walk by frame pointers starts here.
__attribute__((noinline)) static void join_own_group(void)
{
#ifdef __x86_64__
    long number = SYS_setpgid;
    __asm__ volatile("syscall" : "+a"(number) : "D"(0), "S"(0) : "rcx", "r11", "memory");
#endif
}

static _Noreturn void *fight(void *argument)
{
    static char data[2][1 << 18];
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET((long)argument, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    for (;;) {
        if (read(shared_file, data[(long)argument], sizeof *data) <= 0) // f_pos_lock
            lseek(shared_file, 0, SEEK_SET);
        close(dup(shared_file));   // file_lock
        join_own_group();          // tasklist_lock, to write
        getpriority(PRIO_PGRP, 0); // and to read
    }
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "terminal") == 0)
        return wait_for_terminal();
    if (argc == 3 && strcmp(argv[1], "count") == 0) {
        for (long left = strtol(argv[2], NULL, 10); left > 0; left--)
            join_own_group();
        return 0;
    }
    pthread_t other;
    shared_file = open(".", O_TMPFILE | O_RDWR, 0600);
    if (ftruncate(shared_file, 1 << 30))
        return 1;
    pthread_create(&other, NULL, fight, (void *)1);
    fight(NULL);
}
