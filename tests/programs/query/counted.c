// Does each thing a known number of times. Its argument is the library that it loads twice.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noinline, weak)) // so that callers assume nothing

struct pair {
    int whole;
    double part;
};

struct large {
    long a, b, c;
};

volatile int total, same, shared_count;
char received[8];
static jmp_buf escape;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

APART int add(int a, int b)
{
    return a + b;
}

APART long fibonacci(int n)
{
    volatile long result = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    return result;
}

APART struct pair mixed(float scale, struct pair pair, const char *name, struct large large)
{
    return (struct pair){pair.whole + (int)large.c + name[0], pair.part * scale};
}

APART struct large many(long a, long b, long c, long d, long e, long f, short g)
{
    return (struct large){a + b + c, d + e + f, g};
}

APART void jumps(void)
{
    longjmp(escape, 1);
}

APART void never_used(void)
{
    total = -1;
}

static inline __attribute__((always_inline)) void always_inlined(void)
{
    same = 0;
}

APART int triangle(int rows)
{
    int sum = 0;
    for (int row = 1; row <= rows; row++) {
        sum += row;
        __asm__ volatile("" : "+r"(sum));
    }
    return sum;
}

// Counts down, in a loop that begins at the first instruction.
__asm__(".text\n.globl count_down\n.type count_down, @function\n"
        "count_down: dec %edi\njnz count_down\nmov %esi, %eax\nret\n"
        ".size count_down, . - count_down");
int count_down(int rounds, int result);

APART void bump(void)
{
    pthread_mutex_lock(&lock);
    shared_count++;
    pthread_mutex_unlock(&lock);
}

static void *worker(void *times)
{
    for (long i = 0; i < (long)times; i++)
        bump();
    return NULL;
}

static void on_signal(int number)
{
    (void)number;
}

APART void use_heap(void)
{
    void *volatile block = malloc(1001);
    block = realloc(block, 500002);
    free(block);
    block = calloc(17, 59);
    free(block);
    void *aligned;
    if (posix_memalign(&aligned, 64, 1004) == 0)
        free(block = aligned);
}

static void use_library(const char *path, int times)
{
    void *library = dlopen(path, RTLD_NOW);
    int (*plugged)(int) = (int (*)(int))dlsym(library, "plugged");
    for (int i = 0; i < times; i++)
        plugged(i);
    dlclose(library);
}

int main(int argc, char **argv)
{
    for (int i = 0; i < 100; i++) {
        total = add(total, i);
        always_inlined();
    }
    fibonacci(10);
    char name[8] = "first";
    mixed(0.5F, (struct pair){1, 5}, name, (struct large){7, 8, 9});
    strcpy(name, "second");
    mixed(2, (struct pair){2, 5}, name, (struct large){7, 8, 10});
    many(1, 2, 3, 4, 5, 6, -7);
    triangle(4);
    for (int i = 0; i < 3; i++)
        count_down(5, i);
    if (!setjmp(escape))
        jumps();
    for (int i = 0; i < 7; i++) {
        const char *volatile text = "measured";
        same = strlen(text) - 8;
    }
    int ends[2];
    if (argc < 2 || pipe(ends) || write(ends[1], "kernel!", 8) != 8 ||
        read(ends[0], received, 8) != 8)
        return 1;
    pthread_t threads[2];
    for (long i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, worker, (void *)(20 + 10 * i));
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    use_heap();
    use_library(argv[1], 3);
    use_library(argv[1], 2);
    return 0;
}
