// Changes its memory in every way that a keyframe could miss, and prints a digest of it each round.
// Usage: churn ROUNDS [BALLAST_MB [exec]], in a folder that it may write to. With 0 rounds, it runs
// until its standard input ends.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((size_t)4096)
#define PAGES 16
#define AREA (PAGES * PAGE)
#define WORKERS 3
#define RW (PROT_READ | PROT_WRITE)

static uint64_t noise[4096], digest;
static uint8_t *heap, *discarded, *moving, *spare, *replaced, *hidden, *code, *of_file, *shared;
static uint8_t *halved;
static int pipes[WORKERS][2], answers[2];

static void check(int condition)
{
    if (!condition)
        abort();
}

static uint8_t *map(void *at, size_t size, int access, int flags, int fd)
{
    void *memory = mmap(at, size, access, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    check(memory != MAP_FAILED);
    return memory;
}

static size_t pick(size_t limit)
{
    static size_t next;
    return noise[next++ % 4096] % limit;
}

static void scribble(uint8_t *area)
{
    area[pick(PAGES) * PAGE + pick(8)] += (uint8_t)(1 + pick(255));
}

static void absorb(const uint8_t *area)
{
    for (size_t page = 0; page < PAGES; page++)
        digest = digest * 1000003 + *(const volatile uint64_t *)(area + page * PAGE);
}

// Its sum lives in a vector register, and nowhere else, while it waits.
static void *work(void *argument)
{
    const int *ends = argument;
    for (uint64_t value, sum;;) {
        long number = 0;
        __asm__ volatile("syscall; paddq %[value], %%xmm13; movq %%xmm13, %[sum]"
                         : "+a"(number), [sum] "=r"(sum)
                         : "D"(ends[0]), "S"(&value), "d"(sizeof value), [value] "x"(noise[0])
                         : "rcx", "r11", "xmm13", "memory");
        sum ^= value;
        check(write(answers[1], &sum, sizeof sum) == sizeof sum);
    }
}

static int noisy_file(const char *name)
{
    int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0400);
    for (size_t size = 0; size < 5 * AREA; size += sizeof noise)
        check(write(fd, noise, sizeof noise) == sizeof noise);
    close(fd);
    fd = open(name, O_RDONLY);
    unlink(name);
    return fd;
}

static void set_up(void)
{
    uint8_t **areas[] = {&heap, &discarded, &moving, &spare, &replaced, &hidden, &halved};
    for (size_t i = 0; i < sizeof areas / sizeof *areas; i++)
        *areas[i] = map(NULL, AREA, RW, MAP_PRIVATE, -1);
    code = map(NULL, PAGE, RW | PROT_EXEC, MAP_PRIVATE, -1);
    memcpy(code, (uint8_t[]){0xb8, 0, 0, 0, 0, 0xc3}, 6); // mov eax, 0; ret
    shared = map(NULL, AREA, RW, MAP_SHARED, -1);
    int fd = noisy_file("churn.data");
    of_file = map(NULL, AREA, RW, MAP_PRIVATE, fd);
    close(fd);
    if (!fork()) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        for (unsigned i = 0; getppid() > 1; i++, usleep(5000))
            shared[i % PAGES * PAGE]++;
        _exit(0);
    }
    check(!pipe(answers));
    for (int i = 0; i < WORKERS; i++)
        check(!pipe(pipes[i]) && !pthread_create(&(pthread_t){0}, NULL, work, pipes[i]));
}

// Natively the two halves become one mapping, which mremap insists on.
static void replace_half_and_move(void)
{
    map(halved + pick(2) * AREA / 2, AREA / 2, RW, MAP_PRIVATE | MAP_FIXED, -1);
    scribble(halved);
    size_t size = AREA << pick(2);
    uint8_t *moved = pick(2) ? mremap(halved, AREA, size, MREMAP_MAYMOVE)
                             : mremap(halved, AREA, size, MREMAP_MAYMOVE | MREMAP_FIXED,
                                      map(NULL, size, PROT_NONE, MAP_PRIVATE, -1));
    check(moved != MAP_FAILED);
    moved[size - 1] = 1;
    halved = memcpy(map(NULL, AREA, RW, MAP_PRIVATE, -1), moved, AREA);
    munmap(moved, size);
}

static void change_mappings(void)
{
    if (!pick(4))
        madvise(discarded + pick(PAGES) * PAGE, PAGE, MADV_DONTNEED);
    if (!pick(4))
        madvise(of_file + pick(PAGES) * PAGE, PAGE, MADV_DONTNEED);
    if (!pick(8)) {
        uint8_t *old = moving;
        moving = mremap(old, AREA, AREA, MREMAP_MAYMOVE | MREMAP_FIXED, spare);
        check(moving == spare);
        spare = map(old, AREA, RW, MAP_PRIVATE | MAP_FIXED, -1);
    }
    if (!pick(16))
        replace_half_and_move();
    if (!pick(16))
        map(replaced, AREA, RW, MAP_PRIVATE | MAP_FIXED, -1);
    if (!pick(64)) {
        int fd = noisy_file("churn.data");
        map(of_file, AREA, RW, MAP_PRIVATE | MAP_FIXED, fd);
        close(fd);
    }
    if (!pick(64)) {
        pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
        if (!child)
            _exit(0);
        waitpid(child, NULL, 0);
    }
}

static void play_round(void)
{
    check(getrandom(noise, sizeof noise, 0) == sizeof noise);
    check(getrandom(heap + pick(PAGES) * PAGE, 8, 0) == 8);
    change_mappings();
    mprotect(hidden, AREA, RW);
    uint8_t *areas[] = {heap, discarded, moving, replaced, hidden, of_file, shared, halved};
    for (size_t i = 0; i < sizeof areas / sizeof *areas; i++) {
        if (!pick(2))
            scribble(areas[i]);
        absorb(areas[i]);
    }
    mprotect(hidden, AREA, PROT_NONE);
    if (!pick(32))
        code[1] = (uint8_t)pick(256);
    digest += ((uint32_t(*)(void))code)();
    uint64_t answer;
    check(write(pipes[pick(WORKERS)][1], &digest, sizeof digest) == sizeof digest);
    check(read(answers[0], &answer, sizeof answer) == sizeof answer);
    digest ^= answer;
}

int main(int argc, char **argv)
{
    long rounds = atol(argv[1]);
    size_t ballast_size = argc > 2 ? (size_t)atol(argv[2]) << 20 : 0;
    uint8_t *ballast = map(NULL, ballast_size + PAGE, RW, MAP_PRIVATE, -1);
    check(getrandom(noise, sizeof noise, 0) == sizeof noise);
    for (uint64_t i = 0, value = noise[0] | 1; i < ballast_size / 8; i++)
        ((uint64_t *)ballast)[i] = value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
    set_up();
    printf("process %d ballast %p\n", getpid(), (void *)ballast);
    for (long round = 1; rounds ? round <= rounds : !poll(&(struct pollfd){0, POLLIN, 0}, 1, 1);
         round++) {
        play_round();
        for (int i = 0; i < 8 && ballast_size; i++) // never its first megabyte
            digest += ballast[(1 << 20) + pick(ballast_size - (1 << 20))]++;
        printf("round %ld %016lx\n", round, digest);
        fflush(stdout);
    }
    if (argc > 3)
        execl(argv[0], argv[0], "20", NULL);
    return 7;
}
