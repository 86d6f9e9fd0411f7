// Grows in the way that its argument names, or only looks as if it did. Prints "ready" first.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    TICK_NS = 20 * 1000 * 1000,
    BLOCK = 32 << 10,
    LARGE_BLOCK = 256 << 10,
    RING = 256 << 20,
    KEPT = 50,
};

static void *volatile sink;

static void *filled(void *memory, size_t size)
{
    return sink = memset(memory, 1, size);
}

static void *mapped(size_t size)
{
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Each block lies just below the last, and the first just below a reserve like a runtime's.
static void *mapped_below_reserve(void)
{
    static char *lowest;
    if (!lowest) {
        lowest = mmap(NULL, 2 * RING, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        munmap(lowest, RING);
        lowest += RING;
        madvise(lowest, RING, MADV_DONTDUMP);
    }
    lowest -= BLOCK;
    return mmap(lowest, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void *stay(void *forever)
{
    while (forever)
        pause();
    return NULL;
}

static void start_thread(void *forever)
{
    pthread_t thread;
    pthread_create(&thread, NULL, stay, forever);
}

static void leak(const char *how, size_t tick)
{
    if (!strcmp(how, "malloc") || !strcmp(how, "arena"))
        filled(malloc(BLOCK), BLOCK);
    else if (!strcmp(how, "large"))
        sink = malloc(LARGE_BLOCK);
    else if (!strcmp(how, "mmap"))
        filled(mapped(BLOCK), BLOCK);
    else if (!strcmp(how, "wedged"))
        filled(mapped_below_reserve(), BLOCK);
    else if (!strcmp(how, "threads") && tick % 5 == 0)
        start_thread(&tick);
    else if (!strcmp(how, "unjoined") && tick % 5 == 0)
        start_thread(NULL);
    else if (!strcmp(how, "sockets") && tick % 2 == 0)
        socket(AF_UNIX, SOCK_STREAM, 0);
    else if (!strcmp(how, "files") && tick % 2 == 0)
        open("/dev/null", O_RDONLY);
}

static void behave(const char *how, size_t tick)
{
    static void *kept[KEPT];
    static char *ring;
    if (!strcmp(how, "cache")) {
        free(kept[tick % KEPT]);
        kept[tick % KEPT] = filled(malloc(BLOCK), BLOCK);
    } else if (!strcmp(how, "batches")) {
        for (size_t i = 0; tick && tick % KEPT == 0 && i < KEPT; i++)
            munmap(kept[i], LARGE_BLOCK);
        kept[tick % KEPT] = filled(mapped(LARGE_BLOCK), LARGE_BLOCK);
    } else if (!strcmp(how, "ring")) {
        ring = ring ? ring : mapped(RING);
        filled(ring + tick * BLOCK % RING, BLOCK);
    }
}

static void *work(void *how)
{
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (size_t tick = 0;; tick++) {
        leak(how, tick);
        behave(how, tick);
        if (!tick)
            dprintf(STDOUT_FILENO, "ready\n");
        next.tv_sec += (next.tv_nsec + TICK_NS) / 1000000000;
        next.tv_nsec = (next.tv_nsec + TICK_NS) % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    filled(mapped(2 << 20), 2 << 20);
    if (strcmp(argv[1], "arena"))
        work(argv[1]);
    pthread_t thread;
    pthread_create(&thread, NULL, work, argv[1]);
    return pthread_join(thread, NULL);
}
