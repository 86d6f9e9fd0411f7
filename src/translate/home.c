#include "translate/home.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MOVE_EVERY = 64 // crowded waits
};

static pthread_mutex_t *alive_mutex(struct home *home)
{
    _Static_assert(sizeof(pthread_mutex_t) <= sizeof home->control->alive, "room for the mutex");
    return (pthread_mutex_t *)home->control->alive.storage;
}

void hold_until_death(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutex_lock(mutex);
    pthread_mutexattr_destroy(&attributes);
}

struct error *home_create(int fd, uint64_t address, const void *runtime, size_t runtime_size,
                          struct home **out)
{
    void *memory = ftruncate(fd, HOME_FILE_SIZE)
                       ? MAP_FAILED
                       : mmap(NULL, HOME_FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        struct error *err = error_errno("cannot map the translator's memory");
        close(fd);
        return error_remedy(err, "raise the limits on file size and address space (ulimit -f, -v)");
    }
    madvise(memory, HOME_FILE_SIZE, MADV_DONTFORK);
    struct home *home = xcalloc(1, sizeof *home);
    home->fd = fd;
    home->memory = memory;
    home->address = address;
    home->control = (struct control *)(home->memory + HOME_CONTROL);
    home->tables = (struct tables *)(home->memory + HOME_TABLES);
    memcpy(home->memory + HOME_TEXT, runtime, runtime_size);
    hold_until_death(alive_mutex(home));
    *out = home;
    return NULL;
}

void home_destroy(struct home *home)
{
    if (!home)
        return;
    pthread_mutex_unlock(alive_mutex(home));
    munmap(home->memory, HOME_FILE_SIZE);
    close(home->fd);
    free(home);
}

uint64_t home_entry_point(const struct home *home)
{
    return home->address + ((const struct runtime_header *)home->memory)->start;
}

uint64_t home_table_miss(const struct home *home, enum table table)
{
    return home->address + ((const struct runtime_header *)home->memory)->table_miss[table];
}

// The scheduler keeps two processes that take turns on one processor, even beside an idle one,
// and there each turn costs two context switches.
static void move_aside(void)
{
    cpu_set_t allowed, others;
    int here = sched_getcpu();
    if (here < 0 || sched_getaffinity(0, sizeof allowed, &allowed))
        return;
    others = allowed;
    CPU_CLR(here, &others);
    if (CPU_COUNT(&others) && !sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

bool home_wait(struct home *home, long timeout_ns)
{
    struct control *control = home->control;
    bool crowded = !home->spin_history.long_waits && bell_rung_from_here(&control->request_bell);
    home->crowded_waits = crowded ? home->crowded_waits + 1 : 0;
    if (crowded && home->crowded_waits % MOVE_EVERY == 0)
        move_aside();
    unsigned seen = atomic_load(&control->request_bell.rings);
    if (!atomic_load(&control->pending))
        bell_wait(&control->request_bell, seen, &home->spin_history, timeout_ns);
    return atomic_load(&control->pending);
}

void home_wake(struct home *home)
{
    bell_ring(&home->control->request_bell);
}

void home_answer(struct home *home)
{
    atomic_store_explicit(&home->control->pending, 0, memory_order_release);
    bell_ring(&home->control->answer_bell);
}
