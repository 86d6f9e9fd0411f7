// Known memory for the prompt's tests. Each line of input adds a thread and one to `lines`.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

const char greeting[] = "Hello, \033[2Jworld";
const uint16_t wide_greeting[] = u"wide";
uint8_t counting[256];
volatile uint64_t lines;
char *edge; // four bytes before unmapped memory
void *pointers[2];

static void *rest(void *unused)
{
    for (;;)
        pause();
    return unused;
}

int main(void)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (int i = 0; i < 256; i++)
        counting[i] = (uint8_t)i;
    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(pages + page, page);
    edge = pages + page - 4;
    memset(edge, 'E', 4);
    pointers[0] = (void *)rest;
    pointers[1] = &counting[0x10];
    for (;;) {
        printf("ready %p\n", (void *)counting);
        fflush(stdout);
        if (getchar() == EOF)
            return 0;
        pthread_t thread;
        pthread_create(&thread, NULL, rest, NULL);
        lines++;
    }
}
