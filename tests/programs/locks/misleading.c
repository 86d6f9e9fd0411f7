// usage: misleading CASE [LIBRARY LIBRARY]
// In each case hold_briefly releases a lock that somebody waits for, and so invites the blame that
// belongs to a far longer hold.
//   exits, stays  the long hold never ends; "stays" says "done" and waits for a line of input
//   gives-up      its waiter times out before it ends; "gives-up-reading" is that for an rwlock
//   elsewhere     its holder has mapped the lock at another address
//   plugins       each library holds its own lock, again for each + of input, and is then unloaded
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

#ifdef PLUGIN
#define JOIN(a, b) a##b
#define NAMED(a, b) JOIN(a, b)

pthread_mutex_t NAMED(PLUGIN, _mutex)[2];

KEEP void NAMED(PLUGIN, _holds)(void (*meanwhile)(pthread_mutex_t *))
{
    pthread_mutex_t *own = &NAMED(PLUGIN, _mutex)[PADDING];
    pthread_mutex_lock(own);
    meanwhile(own);
    for (int i = 0; i < PADDING; i++)
        sched_yield();
    pthread_mutex_unlock(own);
    sched_yield();
}

void run(void (*meanwhile)(pthread_mutex_t *))
{
    NAMED(PLUGIN, _holds)(meanwhile);
}
#else
pthread_mutex_t the_mutex;
pthread_rwlock_t the_rwlock;

static pthread_mutex_t *wanted = &the_mutex; // NULL for the rwlock
static pthread_t waiter;
static _Atomic int waiter_id;
static long patience_ns = 600000000000;

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void take(pthread_mutex_t *mutex)
{
    mutex ? pthread_mutex_lock(mutex) : pthread_rwlock_wrlock(&the_rwlock);
}

static inline __attribute__((always_inline)) void release(pthread_mutex_t *mutex)
{
    mutex ? pthread_mutex_unlock(mutex) : pthread_rwlock_unlock(&the_rwlock);
}

static void *want(void *unused)
{
    long end = now() + patience_ns;
    struct timespec deadline = {end / 1000000000, end % 1000000000};
    waiter_id = gettid();
    if (!(wanted ? pthread_mutex_clocklock(wanted, CLOCK_MONOTONIC, &deadline)
                 : pthread_rwlock_clockrdlock(&the_rwlock, CLOCK_MONOTONIC, &deadline)))
        release(wanted);
    return unused;
}

static bool sleeps_on_futex(int thread)
{
    char path[64], call[16] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", thread);
    int fd = open(path, O_RDONLY);
    bool asleep = read(fd, call, sizeof call - 1) > 0 && strtol(call, NULL, 10) == SYS_futex;
    close(fd);
    return asleep;
}

static void start_waiter(pthread_mutex_t *mutex)
{
    wanted = mutex;
    waiter_id = 0;
    pthread_create(&waiter, NULL, want, NULL);
    while (!sleeps_on_futex(waiter_id))
        usleep(100);
}

KEEP void hold_briefly(void)
{
    take(wanted);
    start_waiter(wanted);
    release(wanted);
    pthread_join(waiter, NULL);
}

KEEP void outlast_waiter(long ns)
{
    take(wanted);
    patience_ns = ns;
    pthread_create(&waiter, NULL, want, NULL);
    pthread_join(waiter, NULL);
    release(wanted);
    sched_yield();
}

// Returns the other mapping.
static pthread_mutex_t *map_twice(void)
{
    pthread_mutex_t *views[2];
    int file = memfd_create("lock", 0);
    if (ftruncate(file, sizeof the_mutex))
        exit(1);
    for (int i = 0; i < 2; i++)
        views[i] = mmap(NULL, sizeof the_mutex, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(wanted = views[0], &attributes);
    return views[1];
}

static void gate(const char *word)
{
    if (puts(word) < 0 || fflush(stdout) || getchar() == EOF)
        exit(1);
}

static void run_plugins(char **paths)
{
    for (gate("ready"); *paths; paths++) {
        void *library = dlopen(*paths, RTLD_NOW);
        do {
            ((void (*)(void (*)(pthread_mutex_t *)))dlsym(library, "run"))(start_waiter);
            pthread_join(waiter, NULL);
        } while (getchar() == '+');
        dlclose(library);
    }
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "exits";
    if (strcmp(name, "plugins") == 0) {
        run_plugins(argv + 2);
        return 0;
    }
    if (strcmp(name, "gives-up-reading") == 0)
        wanted = NULL;
    pthread_mutex_t *held = strcmp(name, "elsewhere") ? wanted : map_twice();
    gate("ready");
    long start = now();
    hold_briefly();
    long long_ns = 4 * (now() - start) + 100000000;
    if (strncmp(name, "gives-up", strlen("gives-up")) == 0) {
        outlast_waiter(long_ns);
    } else {
        take(held);
        start_waiter(wanted);
        usleep(long_ns / 1000);
    }
    if (strcmp(name, "elsewhere") == 0) {
        release(held);
        pthread_join(waiter, NULL);
    }
    if (strcmp(name, "stays") == 0)
        gate("done");
    return 0;
}
#endif
