// At each line of input, maps a part of an area anew; at the third, moves and grows all of it.
// That works only if the kernel has joined the pieces.
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/mman.h>

#define HALF ((size_t)1 << 16)

static char *map_used(char *at, size_t size)
{
    char *memory =
        mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memory[0] = 1;
    return memory;
}

int main(void)
{
    setlinebuf(stdout);
    char *fenced = mmap(NULL, 4 * HALF, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    munmap(fenced, 4 * HALF);
    char *area = map_used(fenced + HALF, 2 * HALF);
    puts("ready");
    for (size_t half = 0; half < 2 && getchar() != EOF; half++) {
        map_used(area + half * HALF, HALF / 2);
        puts("replaced");
    }
    getchar();
    puts(mremap(area, 2 * HALF, 8 * HALF, MREMAP_MAYMOVE) == MAP_FAILED ? "refused" : "moved");
    return 0;
}
