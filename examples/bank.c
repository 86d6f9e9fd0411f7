// A small service that hangs: two transfers lock the same accounts in opposite order.
// It prints a line once that is certain, and ends by itself after a minute.
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    WORKERS = 200
};

struct account {
    long balance;
    pthread_mutex_t lock;
};

static struct account checking = {100, PTHREAD_MUTEX_INITIALIZER};
static struct account savings = {900, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t bad_luck;

static void transfer(struct account *from, struct account *to, long amount)
{
    pthread_mutex_lock(&from->lock);
    pthread_barrier_wait(&bad_luck);
    pthread_mutex_lock(&to->lock);
    from->balance -= amount;
    to->balance += amount;
    pthread_mutex_unlock(&to->lock);
    pthread_mutex_unlock(&from->lock);
}

static void *save_salary(void *unused)
{
    transfer(&checking, &savings, 50);
    return unused;
}

static void *pay_rent(void *unused)
{
    transfer(&savings, &checking, 700);
    return unused;
}

static void *await_request(void *unused)
{
    pause();
    return unused;
}

static pthread_t start(void *(*job)(void *), const char *name)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, job, NULL))
        _exit(1);
    pthread_setname_np(thread, name);
    return thread;
}

int main(void)
{
    alarm(60);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // lets the demo look, on hosts with Yama
    pthread_barrier_init(&bad_luck, NULL, 3);
    for (int i = 0; i < WORKERS; i++)
        start(await_request, "worker");
    start(save_salary, "salary");
    pthread_t rent = start(pay_rent, "rent");
    pthread_barrier_wait(&bad_luck);
    puts("hung");
    fflush(stdout);
    return pthread_join(rent, NULL);
}
