// usage: contended KIND [ROUNDS [gated]]
// One thread holds a lock for long, and three want it briefly. Beside them are a lock that is
// less contended, one that is not at all, and threads that only idle. It prints its own measure.
// That includes time outside the kernel's wait, which a busy machine or an emulator stretches. So
// it adds longer rounds until such time is provably a small share. With "gated", it waits for a
// line of input before it begins, and for another before it exits.
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tracer.h"

#define KEEP __attribute__((noinline))

enum {
    VICTIMS = 3,
    HOLD_US = 4000,
    WAIT_PER_DOUBT = 25,
};

pthread_mutex_t hot_mutex, cool_mutex, quiet_mutex;
pthread_rwlock_t hot_rwlock;
struct {
    char rows[64];
    pthread_mutex_t lock;
} table;

static const char *kind;
static long hold_us = HOLD_US;
static _Thread_local int schedstat;
static _Thread_local bool is_writer;
static pthread_mutex_t *mutex = &hot_mutex;
static struct {
    pthread_mutex_t mutex;
    atomic_long waited_ns, held_ns;
    atomic_long doubt_ns; // no more of `waited_ns` than this was outside a futex call
    atomic_bool done;
} * shared;

static bool is(const char *name)
{
    return strcmp(kind, name) == 0;
}

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

struct usage {
    long cpu_ns, preemptions;
};

static struct usage usage_so_far(void)
{
    struct rusage usage;
    struct timespec cpu;
    getrusage(RUSAGE_THREAD, &usage);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
    return (struct usage){cpu.tv_sec * 1000000000 + cpu.tv_nsec, usage.ru_nivcsw};
}

// How long this thread has waited for a CPU. 0 where the kernel does not tell.
static long queued_ns(void)
{
    char text[80] = "";
    if (pread(schedstat, text, sizeof text - 1, 0) <= 0)
        return 0;
    return strtol(text + strcspn(text, " "), NULL, 10);
}

static inline __attribute__((always_inline)) void take(bool holder)
{
    struct timespec deadline = {time(NULL) + 600, 0};
    long queued = queued_ns();
    struct usage before = usage_so_far();
    long start = now();
    if (is("writer"))
        holder ? pthread_rwlock_wrlock(&hot_rwlock) : pthread_rwlock_rdlock(&hot_rwlock);
    else if (is("reader"))
        holder ? pthread_rwlock_rdlock(&hot_rwlock) : pthread_rwlock_wrlock(&hot_rwlock);
    else if (is("prefers-writers"))
        is_writer ? pthread_rwlock_wrlock(&hot_rwlock) : pthread_rwlock_rdlock(&hot_rwlock);
    else if (is("timed-rwlock"))
        holder ? pthread_rwlock_rdlock(&hot_rwlock)
               : pthread_rwlock_timedwrlock(&hot_rwlock, &deadline);
    else if (is("timed"))
        pthread_mutex_timedlock(mutex, &deadline);
    else
        pthread_mutex_lock(mutex);
    long waited = now() - start;
    struct usage after = usage_so_far();
    long doubt = after.cpu_ns - before.cpu_ns;
    if (after.preemptions != before.preemptions)
        doubt += queued_ns() - queued;
    shared->waited_ns += waited;
    shared->doubt_ns += doubt < waited ? doubt : waited;
}

static inline __attribute__((always_inline)) void release(void)
{
    mutex ? pthread_mutex_unlock(mutex) : pthread_rwlock_unlock(&hot_rwlock);
}

// The compiler turns this unlock into a jump, which takes the function off the stack.
KEEP void hold_long(void)
{
    take(true);
    long start = now();
    usleep(hold_us);
    shared->held_ns += now() - start;
    release();
}

KEEP void want_briefly(void)
{
    take(false);
    release();
    usleep(200);
}

// Its frame has another size each time.
KEEP void want_from_alloca(int size)
{
    volatile char *room = __builtin_alloca(size);
    want_briefly();
    room[0] = 0;
}

KEEP void *victim(void *is_first)
{
    is_writer = is_first;
    schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    for (int i = 0; !shared->done; i++)
        is("alloca") ? want_from_alloca(16 + i % 7 * 1500) : want_briefly();
    close(schedstat);
    return NULL;
}

KEEP void *use_cool(void *unused)
{
    while (!shared->done) {
        pthread_mutex_lock(&cool_mutex);
        usleep(100);
        pthread_mutex_unlock(&cool_mutex);
        pthread_mutex_lock(&quiet_mutex);
        pthread_mutex_unlock(&quiet_mutex);
        usleep(HOLD_US * 5);
    }
    return unused;
}

static pthread_barrier_t barrier;

// Each of these sleeps in a futex call, and some on the value that a contended mutex has.
KEEP void *idle(void *which)
{
    static pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    static sem_t semaphore;
    static _Alignas(8) int lookalike[16] = {2};
    struct timespec soon = {0, 5000000};
    if ((long)which == 0 && !pthread_mutex_lock(&own))
        for (;;)
            pthread_cond_wait(&condition, &own);
    if ((long)which == 1 && !sem_init(&semaphore, 0, 0))
        sem_wait(&semaphore);
    while ((long)which == 2)
        syscall(SYS_futex, lookalike, FUTEX_WAIT_PRIVATE, 2, &soon);
    pthread_barrier_wait(&barrier);
    if ((long)which == 3)
        pthread_barrier_wait(&barrier);
    return NULL;
}

static void make_lock(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    if (is("recursive"))
        pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    if (is("robust"))
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    if (is("inherits"))
        pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    if (is("shared") && !pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED))
        mutex = &shared->mutex;
    if (is("heap"))
        mutex = malloc(sizeof(pthread_mutex_t));
    if (is("field"))
        mutex = &table.lock;
    pthread_mutex_init(mutex, &attributes);
    if (is("prefers-writers"))
        hot_rwlock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    if (is("writer") || is("reader") || is("timed-rwlock") || is("prefers-writers"))
        mutex = NULL;
}

static void gate(bool gated, const char *word)
{
    if (gated && (puts(word) < 0 || fflush(stdout) || getchar() == EOF))
        exit(1);
}

static int count_sleepers(const void *futex)
{
    char call[64];
    snprintf(call, sizeof call, "%d %p ", SYS_futex, futex);
    glob_t threads;
    glob("/proc/self/task/*", 0, NULL, &threads);
    int count = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        long thread = strtol(strrchr(threads.gl_pathv[i], '/') + 1, NULL, 10);
        count += strncmp(proc_line(thread, "syscall"), call, strlen(call)) == 0;
    }
    globfree(&threads);
    return count;
}

static void start_victims(pthread_t *victims)
{
    shared->done = false;
    for (int i = 0; i < VICTIMS && !is("idle"); i++)
        if (!is("shared"))
            pthread_create(&victims[i], NULL, victim, i ? NULL : victims);
        else if (fork() == 0)
            _exit(victim(NULL) != NULL);
}

// True if the measure needs another round, which is then made ready.
static bool stop_victims(pthread_t *victims)
{
    let_tracer_catch_up();
    shared->done = !is("stuck");
    if (is("idle") || is("stuck"))
        return false;
    for (int i = 0; i < VICTIMS; i++)
        is("shared") ? wait(NULL) : pthread_join(victims[i], NULL);
    long doubt = shared->doubt_ns, waited = shared->waited_ns;
    if (waited >= WAIT_PER_DOUBT * doubt)
        return false;
    hold_us = HOLD_US + (WAIT_PER_DOUBT * doubt * 5 / 4 - waited) / VICTIMS / 1000;
    start_victims(victims);
    return true;
}

int main(int argc, char **argv)
{
    kind = argc > 1 ? argv[1] : "mutex";
    long rounds = argc > 2 ? strtol(argv[2], NULL, 10) : 100;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    make_lock();
    gate(argc > 3, "ready");
    pthread_t victims[VICTIMS], other;
    schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    if (is("stuck"))
        take(true);
    start_victims(victims);
    while (is("stuck") && count_sleepers(mutex) < VICTIMS)
        usleep(1000);
    pthread_barrier_init(&barrier, NULL, 2);
    for (long which = 0; which < 5; which++)
        pthread_create(&other, NULL, idle, (void *)which);
    for (int i = 0; i < (is("idle") ? 1 : 2); i++)
        pthread_create(&other, NULL, use_cool, NULL);
    for (long i = 0; i < rounds || stop_victims(victims); i++) {
        if (!is("stuck"))
            hold_long();
        usleep(is("stuck") ? HOLD_US : 100);
    }
    printf("measure %p %ld %ld\n", mutex ? (void *)mutex : (void *)&hot_rwlock, shared->waited_ns,
           shared->held_ns);
    gate(argc > 3, "done");
    return 0;
}
