// usage: many COUNT
// After a line of input, times out once on each of COUNT mutexes. Exits after another line.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void gate(const char *word)
{
    if (puts(word) < 0 || fflush(stdout) || getchar() == EOF)
        exit(1);
}

int main(int argc, char **argv)
{
    long count = argc == 2 ? strtol(argv[1], NULL, 10) : 1;
    pthread_mutex_t *mutexes = calloc((size_t)count, sizeof(pthread_mutex_t));
    gate("ready");
    for (long i = 0; i < count; i++) {
        pthread_mutex_init(&mutexes[i], NULL);
        pthread_mutex_lock(&mutexes[i]);
        pthread_mutex_timedlock(&mutexes[i], &(struct timespec){.tv_sec = 1});
    }
    gate("done");
    free(mutexes);
    return 0;
}
