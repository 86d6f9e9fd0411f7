// Holds one of every kind of C data, and waits a few calls deep.
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <wchar.h>

#define APART __attribute__((noinline))

enum colour {
    RED,
    GREEN = 5,
    BLUE = -2
};

enum access {
    READABLE = 1,
    WRITABLE = 2,
    SHARED = 8
};

typedef struct {
    unsigned low : 3;
    int middle : 7;
    uint64_t wide : 40;
    bool last : 1;
} packed;

struct node {
    int key;
    const char *name;
    struct node *next;
    union {
        float ratio;
        uint32_t raw;
    };
};

struct point {
    long x, y;
};

struct node table[3] = {
    {1, "one", &table[1], {0.1F}}, {2, "two", &table[2], {2.5F}}, {3, NULL, NULL, {-1}}};
struct node *head = table, *wild = (struct node *)16;
int numbers[] = {5, 3, 8, 3, -1, 9};
short matrix[2][3] = {{1, 2, 3}, {4, 5, 6}};
char label[16] = "caf\xc3\xa9 \"x\"\n";
const wchar_t *wide = L"wide \u20ac";
packed bits = {5, -9, 0x123456789a, true};
enum colour colour = BLUE;
enum access rights = READABLE | SHARED;
uint32_t all_ones = UINT32_MAX;
uint64_t huge = UINT64_MAX;
double third = 1.0 / 3;
long double precise = -1.25L;
int (*handler)(int);
static volatile int hidden = 77;
__thread int per_thread = 1;
volatile long sink;

APART static int twice(int n)
{
    static volatile int calls = 40;
    calls++;
    return 2 * n;
}

APART static void wait_here(void)
{
    errno = ENOENT;
    for (;;)
        if (pause() == 0)
            return;
}

static inline __attribute__((always_inline)) void inlined(int depth)
{
    int doubled = depth * 2;
    wait_here();
    sink = doubled + depth;
}

// `gone` is dead by the time it waits, so only the caller knows it.
APART void middle(int count, struct point corner, int gone)
{
    int sized[count];
    for (int i = 0; i < count; i++)
        sized[i] = i * i + (int)sink;
    sink = gone;
    {
        int hidden = count + 100;
        __asm__ volatile("" : : "r"(sized) : "memory");
        inlined(count + 1);
        sink = hidden;
    }
    sink = corner.x;
    sink = corner.y + sized[1] + count;
}

static void *worker(void *unused)
{
    per_thread = 2;
    puts("ready");
    fflush(stdout);
    wait_here();
    return unused;
}

int main(int argc, char **argv)
{
    handler = twice;
    hidden += handler(0);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, argv);
    middle(argc + 3, (struct point){argc + 10, argc + 20}, 1234);
    return argc;
}
