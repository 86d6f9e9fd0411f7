// Four threads that compute on their own and now and then meet at a lock.
// The argument is the number of rounds.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    THREADS = 4,
    STEPS = 1000000,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t total;
static long rounds;

static void *work(void *seed)
{
    uint64_t state = (uintptr_t)seed;
    for (long round = 0; round < rounds; round++) {
        for (int step = 0; step < STEPS; step++)
            state = (state ^ state >> 29) * 0x9e3779b97f4a7c15 + 1;
        pthread_mutex_lock(&lock);
        total += state;
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, &threads[i]);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%d\n", total != 0);
    return 0;
}
