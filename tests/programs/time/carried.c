// One bad value among others like it, carried by vector code, sorting and loops.
#include <immintrin.h>
#include <malloc.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define HIDE(value) __asm__ volatile("" : "+r"(value) : : "memory")

enum {
    BAD = 13
};

static volatile int count = 40;
static volatile long sink;
static int one = 1, *volatile none;
int *from[64], *to[64];
long keep[64];
int order[64];

APART void use(int **slot)
{
    HIDE(slot);
    sink = **slot;
}

APART int *lookup(int key)
{
    HIDE(key);
    if (key != BAD)
        return &one;
    none = NULL; // culprit: of every null that is not marked elsewhere
    return none;
}

APART void fill(int has_other_nulls)
{
    for (int i = 0; i < count; i++) {
        from[i] = lookup(i);
        order[i] = i * 7 % count;
        sink++;
        if (has_other_nulls && i != BAD)
            from[i] = NULL;
    }
    keep[BAD] = 1;
}

APART void reverse(int **restrict out, int **restrict in, int n)
{
    for (int i = 0; i < n; i++)
        out[i] = in[n - 1 - i];
}

APART void gather(int **restrict out, int **restrict in, const int *restrict index, int n)
{
    for (int i = 0; i < n; i++)
        out[i] = in[index[i]];
}

APART void swap(int **restrict out, int **restrict in)
{
    out[0] = in[1];
    out[1] = in[0];
}

APART void pair(int **out, int *first, int *second)
{
    out[0] = first;
    out[1] = second;
}

APART void choose(int **restrict out, int **restrict in, const long *restrict kept, int n)
{
    for (int i = 0; i < n; i++) {
        int *item = in[i];
        out[i] = kept[i] ? item : NULL; // culprit: dropped
    }
}

static int compare(const void *a, const void *b)
{
    uintptr_t x = *(const uintptr_t *)a, y = *(const uintptr_t *)b;
    return (x > y) - (x < y);
}

APART int *advance(int *item)
{
    HIDE(item);
    return item + 1;
}

APART void scatter(int n)
{
    long *restrict numbers = malloc(n * sizeof *numbers);
    int **victim = malloc(sizeof *victim), *index = order;
    *victim = &one;
    order[BAD] = (int)((long *)victim - numbers);
    HIDE(victim);
    HIDE(index);
    for (int i = 0; i < n; i++)
        numbers[index[i]] = i + 100000; // culprit: scattered
    HIDE(numbers);
    use(victim);
}

APART void *get(size_t size)
{
    void *block = malloc(size);
    HIDE(block);
    return block;
}

APART int **rebase(void)
{
    char *old = get(64), *cursor = old + 24;
    get(8);
    HIDE(cursor);
    long distance = (char *)realloc(old, 9000) - old;
    HIDE(distance);
    return (int **)(cursor + distance);
}

APART int **overflow(int by_kernel)
{
    long *numbers = get(24);
    int **victim = get(sizeof *victim), ends[2];
    size_t size = (char *)(victim + 1) - (char *)numbers;
    *victim = &one;
    if (!by_kernel)
        numbers[size / 8 - 1] = 12345678; // culprit: copied_often
    else if (!pipe(ends) && write(ends[1], memset(order, 'x', size), size))
        readv(ends[0], &(struct iovec){numbers, size}, 1); // culprit: received
    for (int i = 0; i < 6 && !by_kernel; i++) {
        int **copy = get(sizeof *copy);
        *copy = *victim;
        victim = copy;
    }
    return victim;
}

APART __attribute__((target("avx2"))) void read_four(int **items)
{
    __m256i pointers = _mm256_loadu_si256((const __m256i *)items);
    sink = _mm_cvtsi128_si32(_mm256_i64gather_epi32(NULL, pointers, 1));
}

static void give_up(int number)
{
    signal(number, SIG_DFL);
}

APART void call_after_handler(void)
{
    static void (*volatile callback)(void);
    signal(SIGSEGV, give_up);
    callback = NULL; // culprit: retried
    callback();
    sink++;
}

int main(int argc, char **argv)
{
    const char *kind = argv[argc - 1];
    int **slot = to;
    fill(strcmp(kind, "sorted") != 0);
    if (!strcmp(kind, "reversed")) {
        reverse(to, from, count);
        slot += count - 1 - BAD;
    } else if (!strcmp(kind, "gathered")) {
        gather(to, from, order, count);
        while (order[slot - to] != BAD)
            slot++;
    } else if (!strcmp(kind, "swapped")) {
        swap(to, from + BAD - 1);
    } else if (!strcmp(kind, "paired")) {
        pair(slot++, lookup(1), from[BAD]);
    } else if (!strcmp(kind, "selected") || !strcmp(kind, "dropped")) {
        from[BAD + 1] = &one;
        choose(to, from, keep, count);
        slot += BAD + !strcmp(kind, "dropped");
    } else if (!strcmp(kind, "sorted")) {
        qsort(slot = from, count, sizeof *from, compare);
    } else if (!strcmp(kind, "passed_on")) {
        to[0] = advance(advance(advance(advance(from[BAD]))));
    } else if (!strcmp(kind, "scattered")) {
        scatter(count);
    } else if (!strcmp(kind, "rebased")) {
        *(slot = rebase()) = from[BAD];
    } else if (!strcmp(kind, "spare")) {
        slot = get(9);
        slot += malloc_usable_size(slot) / sizeof *slot - 1;
        *slot = from[BAD];
    } else if (!strcmp(kind, "in_a_lane")) {
        from[BAD - 2] = from[BAD - 1] = from[BAD + 1] = &one;
        read_four(from + BAD - 2);
    } else if (!strcmp(kind, "flipped")) {
        to[0] = &one;
        to[1] = from[BAD];
        for (int i = 0; i < 1001; i++) {
            int *front = slot[0];
            slot[0] = slot[1];
            slot[1] = front;
            HIDE(slot);
        }
    } else if (!strcmp(kind, "far")) {
        sink = from[BAD][50000];
    } else if (!strcmp(kind, "copied_often") || !strcmp(kind, "received")) {
        slot = overflow(!strcmp(kind, "received"));
    } else if (!strcmp(kind, "retried")) {
        call_after_handler();
    }
    use(slot);
}
