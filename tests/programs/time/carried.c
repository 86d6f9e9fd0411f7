// One bad value among others like it, carried by vector code, sorting and loops.
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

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
    none = NULL; // culprit: reversed gathered swapped paired selected sorted passed_on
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
    } else if (!strcmp(kind, "retried")) {
        call_after_handler();
    }
    use(slot);
}
