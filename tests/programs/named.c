// Names a thread after each argument, and queues them all behind a lock that is never released.
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_named;

static void *queue_up(void *name)
{
    prctl(PR_SET_NAME, name);
    pthread_barrier_wait(&all_named);
    pthread_mutex_lock(&lock);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_mutex_lock(&lock);
    pthread_barrier_init(&all_named, NULL, (unsigned)argc);
    for (int i = 1; i < argc; i++)
        pthread_create(&(pthread_t){0}, NULL, queue_up, argv[i]);
    pthread_barrier_wait(&all_named);
    puts("ready");
    fflush(stdout);
    return (int)read(0, &(char){0}, 1);
}
