/* Unsynchronised counter race between threads, with syscall-free spin-waits that need preemption.
 * Exit 11. */
#include <pthread.h>
#include <stdio.h>

enum {
    THREADS = 3
};
static volatile unsigned long counter, owner, handoffs;
static volatile int ready[THREADS], go, stop;
static volatile unsigned long adds[THREADS];
static unsigned long spins[THREADS], seen[THREADS];

static void *worker(void *arg)
{
    unsigned long me = (unsigned long)arg, h = 0;
    ready[me] = 1;
    while (!go)
        spins[me]++;
    while (!stop) {
        unsigned long v = counter; /* the load and the store are separate on purpose */
        h = h * 1099511628211UL + v;
        counter = v + 1;
        adds[me]++;
        if (owner != me) {
            owner = me;
            handoffs++;
        }
    }
    seen[me] = h;
    return NULL;
}

int main(void)
{
    pthread_t t[THREADS];
    unsigned long total = 0, waited = 0;
    for (unsigned long i = 0; i < THREADS; i++)
        if (pthread_create(&t[i], NULL, worker, (void *)i))
            return 1;
    for (int i = 0; i < THREADS; i++)
        while (!ready[i])
            waited++;
    go = 1;
    for (int i = 0; i < THREADS; i++)
        while (adds[i] < 200000)
            waited++;
    stop = 1;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(t[i], NULL);
        total += adds[i];
        printf("thread %d spins=%lu adds=%lu seen=%016lx\n", i, spins[i], adds[i], seen[i]);
    }
    printf("counter=%lu lost=%lu handoffs=%lu waited=%lu\n", counter, total - counter, handoffs,
           waited);
    return counter > 0 && counter <= total ? 11 : 1;
}
