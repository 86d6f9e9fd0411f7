// A cache: each request is read from the kernel and updates entries all over a large heap.
// Usage: big_heap HEAP_MB FIRST REQUESTS. Prints the seconds that the requests took, and the
// longest one's; before that, the same for the first ones, during which a ring takes its base
// image.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void serve(uint64_t *heap, size_t words, long count)
{
    uint64_t request[128];
    double start = now(), last = start, longest = 0;
    for (; count && getrandom(request, sizeof request, 0) > 0; count--) {
        uint64_t key = request[0];
        for (int i = 0; i < 8192; i++)
            key = (key ^ key >> 29) * 0x9e3779b97f4a7c15 + request[i % 128];
        heap[key % (key >> 32 & 15 ? words / 64 : words)] += key; // most go to a hot part
        double time = now();
        longest = time - last > longest ? time - last : longest;
        last = time;
    }
    printf("%f %f\n", last - start, longest);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    size_t words = (size_t)atol(argv[1]) << 17;
    uint64_t *heap = malloc(words * sizeof *heap);
    for (uint64_t i = 0, value = 1; i < words; i++)
        heap[i] = value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
    serve(heap, words, atol(argv[2]));
    serve(heap, words, atol(argv[3]));
    free(heap);
    return 0;
}
