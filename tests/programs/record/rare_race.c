// Two threads make one unguarded increment each. Exits with 1 if an update was lost.
#include <pthread.h>

static volatile int total;
static _Atomic int started;

static void *add(void *unused)
{
    for (started++; started < 2;)
        ;
    int seen = total;
    for (volatile int i = 0; i < 200; i++)
        ;
    total = seen + 1;
    return unused;
}

int main(void)
{
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, add, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return total != 2;
}
