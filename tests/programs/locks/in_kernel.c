// usage: in_kernel KIND SECONDS
// Four threads contend for one of the kernel's locks, and on a slow machine for longer.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tracer.h"

#define KEEP __attribute__((noinline))

enum {
    THREADS = 4,
    FEWEST_ROUNDS = 10,
    LARGE = 32 << 20,
};

static atomic_int done, started, rounds;
static atomic_long waited_ns;
static int file;
static char *buffer;

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

// mmap_lock: changing the protection of many present pages holds it for writing.
KEEP void protect_large(void)
{
    mprotect(buffer, LARGE, PROT_READ);
    mprotect(buffer, LARGE, PROT_READ | PROT_WRITE);
    waited_ns += 0; // so that this is no tail call
}

KEEP void map_small(void)
{
    munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    usleep(500);
}

// The file position's mutex is held for the whole read, and a seek does little but take it.
KEEP void read_large(void)
{
    if (lseek(file, 0, SEEK_SET) || read(file, buffer, LARGE) < 0)
        abort();
    usleep(1000);
}

KEEP void seek_briefly(void)
{
    long start = now();
    lseek(file, 0, SEEK_CUR);
    waited_ns += now() - start;
    usleep(5000);
}

// The inode's rwsem.
KEEP void write_large(void)
{
    if (pwrite(file, buffer, LARGE, 0) < 0)
        abort();
}

KEEP void set_size(void)
{
    if (ftruncate(file, LARGE))
        abort();
    usleep(500);
}

// tasklist_lock, an rwlock.
KEEP void set_group(void)
{
    setpgid(0, 0);
}

KEEP void poll_children(void)
{
    waitpid(-1, NULL, WNOHANG);
}

// The file table's spinlock.
KEEP void duplicate(void)
{
    close(dup(file));
}

static const struct workload {
    const char *name;
    void (*first)(void), (*others)(void);
} workloads[] =
    {
        {"mmap", protect_large, map_small}, {"position", read_large, seek_briefly},
        {"inode", write_large, set_size},   {"tasks", set_group, poll_children},
        {"files", duplicate, duplicate},
},
  *workload;

static void *work(void *index)
{
    for (started++; !done; rounds += !index && started == THREADS)
        index ? workload->others() : workload->first();
    return NULL;
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 3 && i < sizeof workloads / sizeof *workloads; i++)
        if (strcmp(argv[1], workloads[i].name) == 0)
            workload = &workloads[i];
    buffer = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    file = memfd_create("contended", 0);
    if (!workload || buffer == MAP_FAILED)
        return 2;
    madvise(buffer, LARGE, MADV_NOHUGEPAGE);
    memset(buffer, 1, LARGE);
    write_large();
    lseek(file, 0, SEEK_SET);
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    sleep((unsigned)strtol(argv[2], NULL, 10));
    while (rounds < FEWEST_ROUNDS)
        usleep(10000);
    let_tracer_catch_up();
    done = 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("measure 0 %ld 0\n", waited_ns);
    return 0;
}
