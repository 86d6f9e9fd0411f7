// usage: shapes SHAPE. Builds an awkward stack under main > outer > middle, prints "ready" and
// sleeps for ever in park(), or aborts there if SHAPES_ABORT is set.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

// The barrier after each call keeps it from becoming a jump.
#define KEEP __attribute__((noinline, used)) static
#define BARRIER() __asm__ volatile("" ::: "memory")

static volatile int forever = 1;
static void (*volatile pointer)(void);
static const char *shape;

static int is(const char *name)
{
    return strcmp(shape, name) == 0;
}

KEEP void park(void)
{
    if (write(1, "ready\n", 6) != 6 || getenv("SHAPES_ABORT"))
        abort();
    while (forever)
        pause();
}

__attribute__((always_inline)) static inline void inlined_inner(void)
{
    park(); // line of inlined_inner
    BARRIER();
}

__attribute__((always_inline)) static inline void inlined_outer(void)
{
    inlined_inner(); // line of inlined_outer
    BARRIER();
}

KEEP void plain(void)
{
    inlined_outer(); // line of plain
    BARRIER();
}

KEEP void handler(int signal)
{
    (void)signal;
    park();
    BARRIER();
}

KEEP void faulting(void)
{
    if (is("vdso"))
        clock_gettime(CLOCK_MONOTONIC, (struct timespec *)8);
    else if (is("signal") || is("altstack"))
        raise(SIGSEGV);
    else
        pointer();
    BARRIER();
}

KEEP void litter_deep(int depth)
{
    if (depth)
        litter_deep(depth - 1);
    else
        getppid();
    BARRIER();
}

// Leaves return addresses in what will be the unused part of roomy()'s frame.
KEEP void litter(void)
{
    litter_deep(20);
    BARRIER();
}

KEEP void smasher(void)
{
    volatile uintptr_t *record = __builtin_frame_address(0);
    record[0] = record[1] = is("zeroed") ? 0 : (uintptr_t)0x4141414141414141;
    park();
    BARRIER();
}

KEEP void roomy(void)
{
    char unused[2048];
    __asm__ volatile("" : : "r"(unused) : "memory");
    smasher();
    BARRIER();
}

// Waits in a way that a stop would disturb, so only its pc and stack pointer can be had.
KEEP void poller(void)
{
    struct epoll_event events[400];
    if (write(1, "ready\n", 6) == 6)
        epoll_wait(epoll_create1(0), events, 1, 1000000);
    BARRIER();
}

KEEP void recurse(int depth)
{
    if (depth)
        recurse(depth - 1);
    else
        park();
    BARRIER();
}

KEEP void coroutine(void)
{
    static ucontext_t context;
    static char stack[1 << 16];
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&context, plain, 0);
    setcontext(&context);
}

// Generated code that calls its argument and keeps no frame pointer. It is named in a perf map.
KEEP void generated(void)
{
#ifdef __aarch64__
    static const uint32_t code[] = {0xa9bf7bfd, 0xd63f0000}; // stp x29, x30, [sp, #-16]!; blr x0
#else
    static const uint8_t code[] = {0x50, 0x31, 0xed, 0xff, 0xd7}; // push; clear rbp; call *rdi
#endif
    char *page =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *entry = memcpy(page + 64, code, sizeof code), path[64];
    __builtin___clear_cache(entry, entry + sizeof code);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p 20 replaced\nnot a line\n%p 10 JS:*hot loop", entry, entry);
    fclose(map);
    ((void (*)(void (*)(void)))entry)(park);
    BARRIER();
}

KEEP void middle(void)
{
    if (is("plain")) {
        plain();
    } else if (is("smashed") || is("zeroed")) {
        litter();
        roomy();
    } else if (is("polling")) {
        fprintf(fopen("/dev/null", "w"), "%f", 1.5); // litter, with calls through pointers
        pointer = poller;
        pointer();
    } else if (is("deep")) {
        recurse(10000);
    } else if (is("coroutine")) {
        coroutine();
    } else if (is("generated")) {
        generated();
    } else {
        faulting();
    }
    BARRIER();
}

KEEP void outer(void)
{
    middle();
    BARRIER();
}

int main(int argc, char **argv)
{
    static char alternate[1 << 16];
    shape = argv[argc - 1];
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    struct sigaction action = {.sa_handler = handler, .sa_flags = is("altstack") ? SA_ONSTACK : 0};
    sigaction(SIGSEGV, &action, NULL);
    if (is("wild"))
        pointer = (void (*)(void))0x12345678;
    outer();
    BARRIER();
    return 0;
}
