// Waits in one of many ways, for the wait-chain tests. usage: waits SCENARIO
// Prints "ready" once its threads have begun to wait. The test waits for them to sleep.
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct {
    long before;
    pthread_mutex_t lock;
} pair[2];
static pthread_mutex_t *mutex = &pair[0].lock;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t gate;
static const char *scenario;
static volatile long counter;

static int is(const char *name)
{
    return !strcmp(scenario, name);
}

static pthread_t start(void *(*job)(void *), const char *name, void *argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, job, argument);
    pthread_setname_np(thread, name);
    return thread;
}

static void init(pthread_mutex_t *lock)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    if (is("recursive"))
        pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
    if (is("errorcheck"))
        pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_ERRORCHECK);
    if (is("robust"))
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    if (is("inherit"))
        pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    if (is("shared") || is("other-process"))
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(lock, &kind);
}

static void *cross(void *second)
{
    pthread_mutex_lock(&pair[!!second].lock);
    pthread_barrier_wait(&gate);
    if (is("timed"))
        pthread_mutex_timedlock(&pair[!second].lock, &(struct timespec){time(NULL) + 600, 0});
    else
        pthread_mutex_lock(&pair[!second].lock);
    return NULL;
}

static void *want(void *unused)
{
    if (is("read-write"))
        pthread_rwlock_rdlock(&table);
    else if (is("write-write"))
        pthread_rwlock_wrlock(&table);
    else if (is("stream"))
        fputs("never", stderr);
    else
        pthread_mutex_lock(mutex);
    if (is("self"))
        pthread_mutex_lock(mutex);
    return unused;
}

static void *relock(void *unused)
{
    pthread_mutex_lock(mutex);
    pthread_barrier_wait(&gate);
    pthread_cond_wait(&changed, mutex); // NOLINT: any wake-up will do
    return unused;
}

// Each of these sleeps on a futex that is no lock; the last on a perfect copy of one.
static void *decoy(void *which)
{
    static sem_t semaphore;
    static int forged[10] __attribute__((aligned(8))) = {2, 0, 0, 1};
    if (!strcmp(which, "semaphore")) {
        sem_wait(&semaphore);
    } else if (!strcmp(which, "barrier")) {
        pthread_barrier_wait(&gate);
        pthread_barrier_wait(&gate); // waits on the value 2
    } else if (!strcmp(which, "condition")) {
        pthread_mutex_lock(mutex);
        pthread_cond_wait(&changed, mutex); // NOLINT: nothing signals it
    } else {
        forged[2] = gettid();
        syscall(SYS_futex, forged, FUTEX_WAIT_PRIVATE, 2, NULL);
    }
    return NULL;
}

static void *contend(void *unused)
{
    while (counter >= 0) {
        pthread_mutex_lock(mutex);
        usleep(200);
        pthread_mutex_unlock(mutex);
        usleep(200);
    }
    return unused;
}

static void *copy_data(void *unused)
{
    char block[512];
    int fd = open("/dev/zero", O_RDONLY);
    while (read(fd, block, sizeof block) > 0)
        for (int i = 0; i < 100000; i++)
            counter++;
    return unused;
}

static void *count_attempts(void *unused)
{
    while (pthread_mutex_trylock(mutex))
        counter++;
    return unused;
}

static void *sum_series(void *unused)
{
    double sum = 0;
    for (long i = 1; sum < 100; i++)
        sum += 1 / (double)i;
    counter = (long)sum;
    return unused;
}

__attribute__((noinline)) static long descend(long depth)
{
    volatile char room[256] = {1};
    return depth < 0 ? 0 : descend(depth + 1) + room[depth % 256];
}

static void report_and_abort(int number)
{
    signal(number, SIG_DFL);
    abort();
}

static void hold_and_join(void)
{
    if (is("relock")) {
        pthread_t thread = start(relock, "a", NULL);
        pthread_barrier_wait(&gate);
        pthread_mutex_lock(mutex);
        pthread_cond_signal(&changed);
        pthread_join(thread, NULL);
    } else if (is("stream")) {
        flockfile(stderr);
    } else {
        pthread_rwlock_wrlock(&table);
    }
    pthread_join(start(want, "a", NULL), NULL);
}

static void *hold(void *unused)
{
    hold_and_join();
    return unused;
}

int main(int argc, char **argv)
{
    scenario = argc > 1 ? argv[1] : "";
    alarm(600);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_barrier_init(&gate, NULL, 2);
    init(&pair[0].lock);
    init(&pair[1].lock);
    if (is("handled"))
        signal(SIGABRT, report_and_abort);
    assert(!is("assert") && !is("handled"));
    if (is("exit"))
        exit(3);
    if (is("overflow"))
        return (int)descend(0);
    if (is("null"))
        return *(volatile int *)(counter + 8);
    if (is("self")) {
        start(want, "a", NULL);
    } else if (is("read-write") || is("write-write") || is("stream") || is("relock")) {
        start(hold, "b", NULL);
    } else if (is("other-process")) {
        mutex = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        init(mutex);
        if (!fork()) {
            pthread_mutex_lock(mutex);
            return pause();
        }
        while (!pthread_mutex_trylock(mutex)) {
            pthread_mutex_unlock(mutex);
            usleep(1000);
        }
        start(want, "a", NULL);
    } else if (is("decoys")) {
        static char names[][10] = {"semaphore", "barrier", "condition", "futex"};
        for (int i = 0; i < 4; i++)
            start(decoy, names[i], names[i]);
        pthread_barrier_wait(&gate);
    } else if (is("contended")) {
        for (int i = 0; i < 12; i++)
            start(contend, "a", NULL);
    } else if (is("upgrade")) {
        pthread_rwlock_rdlock(&table);
        puts("ready");
        fflush(stdout);
        pthread_rwlock_wrlock(&table);
    } else if (is("retrying")) {
        pthread_mutex_lock(mutex);
        start(count_attempts, "a", NULL);
    } else if (is("computing")) {
        start(sum_series, "a", NULL);
    } else if (is("working")) {
        start(copy_data, "a", NULL);
    } else {
        start(cross, "a", NULL);
        start(cross, "b", pair);
    }
    puts("ready");
    fflush(stdout);
    return pause();
}
