// Two threads that wake each other for ever, so that each is nearly always in a wait.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

static sem_t ping, pong;

static void *answer(void *unused)
{
    for (;;) {
        sem_wait(&ping);
        sem_post(&pong);
    }
    return unused;
}

int main(void)
{
    pthread_t other;
    sem_init(&ping, 0, 0);
    sem_init(&pong, 0, 0);
    pthread_create(&other, NULL, answer, NULL);
    puts("ready");
    fflush(stdout);
    for (;;) {
        sem_post(&ping);
        sem_wait(&pong);
    }
}
