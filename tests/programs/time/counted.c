// A program whose calls and accesses are known in number. usage: counted ROUNDS WORK
// Two threads each call bump() ROUNDS times, with WORK turns of computation between calls.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

volatile long counter, early, signals;
char block[8192];
_Alignas(4096) volatile char quiet[4096];
static volatile uint64_t churn[1 << 16];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, named = PTHREAD_MUTEX_INITIALIZER;
static jmp_buf escape;
static long rounds, work;

KEEP long bump(long by)
{
    pthread_mutex_lock(&lock);
    long now = counter + by;
    counter = now;
    pthread_mutex_unlock(&lock);
    return 2 * by;
}

KEEP long fibonacci(long n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

KEEP void leave(void)
{
    longjmp(escape, 1);
}

KEEP void *worker(void *unused)
{
    uint64_t state = 1;
    pthread_mutex_lock(&named);
    pthread_mutex_unlock(&named);
    for (long i = 1; i <= rounds; i++) {
        for (long turn = 0; turn < work; turn++) {
            state = state * 6364136223846793005 + 1442695040888963407;
            churn[state >> 48] = turn & 1;
        }
        if (i == rounds * 3 / 4)
            quiet[0] = 0;
        bump(i);
    }
    return unused;
}

static void on_signal(int number)
{
    signals += number;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    rounds = strtol(argv[1], NULL, 10);
    work = strtol(argv[2], NULL, 10);
    early = 7;
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    if (!setjmp(escape))
        leave();
    char *to = block;
    size_t size = sizeof block;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"('x') : "memory");
    if (read(open("/dev/zero", O_RDONLY), block + 4000, 200) != 200)
        return 1;
    pthread_t other;
    pthread_mutex_lock(&named);
    pthread_create(&other, NULL, worker, NULL);
    pthread_setname_np(other, "other");
    pthread_mutex_unlock(&named);
    worker(NULL);
    pthread_join(other, NULL);
    return fibonacci(10) != 55;
}
