// Preloaded into a program, measures from inside how long it is kept from running.
// For each line on standard input, prints the longest gap between beats since the last, in ns.
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static long long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void *beat(void *unused)
{
    long long last = now_ns(), longest = 0;
    for (;;) {
        int asked = poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 1);
        long long now = now_ns();
        if (now - last > longest)
            longest = now - last;
        last = now;
        if (asked <= 0)
            continue;
        char request;
        if (read(STDIN_FILENO, &request, 1) != 1)
            return unused;
        dprintf(STDOUT_FILENO, "%lld\n", longest);
        longest = 0;
    }
}

__attribute__((constructor)) static void start_heartbeat(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, beat, NULL);
}
