/* A mapped temp file is changed by pwrite and by stores, truncated (SIGBUS) and deleted; replay has
 * no file. Exit 19. */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    WORDS = PAGE / 8
};
static unsigned long first[3 * WORDS];
static sigjmp_buf out;

static void on_bus(int sig)
{
    siglongjmp(out, sig);
}

int main(void)
{
    char path[4096];
    unsigned long patch, back = 0;
    volatile int wrong = 0;
    snprintf(path, sizeof path, "%s/mapping-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    for (int i = 0; i < 3 * WORDS; i += 32)
        if (getrandom(first + i, 256, 0) != 256)
            return 1;
    int fd = mkstemp(path);
    if (fd < 0 || write(fd, first, sizeof first) != sizeof first)
        return 1;
    volatile unsigned long *sh = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    volatile unsigned long *pv = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    if (sh == MAP_FAILED || pv == MAP_FAILED) {
        unlink(path);
        return 1;
    }
    printf("%s: shared=%016lx private=%016lx\n", path, sh[0], pv[WORDS]);

    pv[1] = 0; /* copy-on-write: private page 0 stops following the file, page 1 still follows it */
    patch = ~first[0];
    wrong += pwrite(fd, &patch, 8, 0) != 8 || pwrite(fd, &patch, 8, PAGE) != 8;
    wrong += sh[0] != patch || pv[0] != first[0] || pv[WORDS] != patch;
    printf("after pwrite: shared=%016lx copied=%016lx uncopied=%016lx\n", sh[0], pv[0], pv[WORDS]);

    sh[2] = patch + 1;
    wrong += pread(fd, &back, 8, 16) != 8 || back != patch + 1;
    wrong += unlink(path) != 0;
    wrong += sh[2 * WORDS + 9] != first[2 * WORDS + 9];
    printf("after unlink: pread=%016lx first touch=%016lx\n", back, sh[2 * WORDS + 9]);

    wrong += ftruncate(fd, PAGE + 8) != 0;
    wrong += sh[WORDS + 1] != 0; /* the tail of the last page reads as zero */
    signal(SIGBUS, on_bus);
    if (!sigsetjmp(out, 1))
        wrong += 1 + (sh[2 * WORDS] & 1);
    else
        puts("after truncate: SIGBUS past the end");
    printf("wrong=%d\n", wrong);
    return wrong ? 1 : 19;
}
