// Changes one word in each page of a heap that cannot be compressed, as a collector's marking does.
// A few pages are written anew or cleared meanwhile. usage: marking ROUNDS
#include <stdint.h>
#include <stdlib.h>

enum {
    PAGES = 1024,
    WORDS = 512,
    TURNS = 10000000,
};

_Alignas(4096) volatile uint64_t heap[PAGES][WORDS];

static uint64_t next(void)
{
    static volatile uint64_t state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    return state ^ state >> 29;
}

static void fill(long page, uint64_t mask)
{
    for (int word = 0; word < WORDS; word++)
        heap[page][word] = next() & mask;
}

int main(int argc, char **argv)
{
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    for (long page = 0; page < PAGES; page++)
        fill(page, UINT64_MAX);
    for (long round = 0; round < rounds; round++) {
        for (long page = 0; page < PAGES; page++)
            heap[page][round % 4]++;
        fill(round % 64, round % 3 ? UINT64_MAX : 0);
        for (long turn = 0; turn < TURNS; turn++)
            next();
    }
    return 0;
}
