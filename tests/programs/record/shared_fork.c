/* A forked child writes MAP_SHARED memory while the parent polls it with loads, atomics and memcpy.
 * Exit 15. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

struct shared {
    atomic_ulong seq, both;
    atomic_int stop;
    volatile unsigned long data[32];
};

int main(void)
{
    struct shared *s =
        mmap(NULL, sizeof *s, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    volatile size_t size = sizeof s->data; /* keeps memcpy a real libc call */
    unsigned long last = 0, copy[32];
    int status;
    if (s == MAP_FAILED)
        return 1;
    pid_t child = fork();
    if (child < 0)
        return 1;
    if (!child) {
        alarm(20); /* never outlive a parent that died */
        for (unsigned long n = 1; !s->stop; n++) {
            s->data[n % 32] = __rdtsc();
            s->both++;
            s->seq = n;
            if (n % 4096 == 0)
                usleep(50);
        }
        _exit(7);
    }
    for (int i = 0; i < 8; i++) {
        unsigned long polls = 0, now, sum = 0;
        while ((now = s->seq) < last + 500)
            polls++; /* no syscall announces the change */
        last = now;
        memcpy(copy, (void *)s->data, size);
        for (int j = 0; j < 32; j++)
            sum = sum * 31 + copy[j];
        printf("seq=%lu polls=%lu both=%lu sum=%016lx\n", now, polls, s->both++, sum);
    }
    s->stop = 1;
    if (waitpid(child, &status, 0) != child)
        return 1;
    printf("child %d status=%d final=%lu\n", child, WEXITSTATUS(status), s->seq);
    return WIFEXITED(status) && WEXITSTATUS(status) == 7 && s->both == s->seq + 8 ? 15 : 1;
}
