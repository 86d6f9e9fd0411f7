/* JIT code rewritten in an RWX page, through a second memfd mapping, and by pwrite to the memfd.
 * Exit 14. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

typedef unsigned (*fn)(unsigned);

/* mov eax,edi ; add|xor eax,imm32 ; ret */
static void emit(unsigned char *p, unsigned k)
{
    p[0] = 0x89;
    p[1] = 0xf8;
    p[2] = k & 1 ? 0x05 : 0x35;
    memcpy(p + 3, &k, 4);
    p[7] = 0xc3;
}

static int rounds(const char *name, unsigned char *w, void *x, int fd, unsigned k)
{
    unsigned got = 1, want = 1, stale = 0;
    unsigned char buf[8];
    for (int r = 0; r < 50; r++) {
        k = k * 1664525 + 1013904223;
        emit(w ? w : buf, k);
        if (!w && pwrite(fd, buf, sizeof buf, 0) != sizeof buf)
            return 1;
        __asm__ volatile("xor %%eax,%%eax; cpuid" ::
                             : "rax", "rbx", "rcx", "rdx", "cc", "memory"); /* serialise */
        for (int i = 0; i < 101; i++) { /* hot enough to be cached and chained */
            got = ((fn)x)(got);
            want = k & 1 ? want + k : want ^ k;
        }
        if (got != want) {
            stale++;
            got = want;
        }
    }
    printf("%s result=%08x stale=%u\n", name, got, stale);
    return stale != 0;
}

int main(void)
{
    unsigned seed[3];
    int fd = memfd_create("jit", 0), bad = 0;
    if (fd < 0 || ftruncate(fd, 4096) || getrandom(seed, sizeof seed, 0) != sizeof seed)
        return 1;
    void *rwx =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *rw = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    void *rx = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0);
    if (rwx == MAP_FAILED || rw == MAP_FAILED || rx == MAP_FAILED)
        return 1;
    bad |= rounds("rwx", rwx, rwx, -1, seed[0]);
    bad |= rounds("double-map", rw, rx, -1, seed[1]);
    bad |= rounds("pwrite", NULL, rx, fd, seed[2]);
    return bad ? 1 : 14;
}
