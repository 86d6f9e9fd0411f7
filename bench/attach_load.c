// A process to attach to. argv[1] is its heap in MB. Given a library as well, it does a fixed
// amount of work for each line on standard input, and prints the CPU time. The line "enter" or
// "interval" first visits the library, or opens an interval.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "../include/hindcast/record.h"

enum {
    ITEMS = 400000
};

static int compare(const void *a, const void *b)
{
    return (*(const unsigned *)a > *(const unsigned *)b) -
           (*(const unsigned *)a < *(const unsigned *)b);
}

static double work(void)
{
    static unsigned items[ITEMS];
    struct timespec before, after;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before);
    for (unsigned i = 0; i < ITEMS; i++)
        items[i] = i * 2654435761U;
    qsort(items, ITEMS, sizeof *items, compare);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after);
    return (double)(after.tv_sec - before.tv_sec) + (double)(after.tv_nsec - before.tv_nsec) / 1e9;
}

int main(int argc, char **argv)
{
    size_t size = (strtoul(argv[1], NULL, 10) << 20) + 8;
    unsigned long *heap =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(heap, size, MADV_NOHUGEPAGE); // the slow case for a fork
    for (size_t i = 0; i < size / sizeof *heap; i++)
        heap[i] = i / 16;
    void *library = argc > 2 ? dlopen(argv[2], RTLD_NOW) : NULL;
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    if (argc == 2) // standard input is the heartbeat's
        pause();
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        if (!strcmp(line, "enter\n"))
            ((const char *(*)(void))dlsym(library, "zlibVersion"))();
        if (!strcmp(line, "interval\n") && hindcast_record_start())
            hindcast_record_stop();
        printf("%f\n", work());
    }
    return 0;
}
