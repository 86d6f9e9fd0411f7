// A JIT's shared code heap, whose second page is committed only once a line of input has come.
// One instruction lies across the two pages.
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE = 4096
};

int main(void)
{
    static const unsigned char code[] = {0xb8, 42, 0, 0, 0, 0xc3}; // return 42
    int fd = memfd_create("code", 0);
    if (ftruncate(fd, 2L * PAGE) || pwrite(fd, code, sizeof code, PAGE - 2) < 0)
        return 1;
    char *heap = mmap(NULL, 2L * PAGE, PROT_NONE, MAP_SHARED, fd, 0), line[16];
    mprotect(heap, PAGE, PROT_READ | PROT_EXEC);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    while (fgets(line, sizeof line, stdin)) {
        mprotect(heap + PAGE, PAGE, PROT_READ | PROT_EXEC);
        printf("%d\n", ((int (*)(void))(heap + PAGE - 2))());
    }
    return 0;
}
