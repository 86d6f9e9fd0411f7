/* SIGSEGV handler on a sigaltstack unprotects the page and resumes (also mid rep-stosb);
 * siglongjmp; swapcontext. Exit 17. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <ucontext.h>

enum {
    PAGE = 4096,
    PAGES = 16
};
static char alt[1 << 16], co_stack[1 << 16], *area;
static volatile long faults, wrong, fault_off, fault_rcx, escape;
static unsigned short pick[8];
static sigjmp_buf out;
static ucontext_t main_ctx, co_ctx;

static void on_segv(int sig, siginfo_t *si, void *ctx)
{
    char here;
    if (sig != SIGSEGV || (unsigned long)&here - (unsigned long)alt >= sizeof alt)
        wrong++;
    faults++;
    fault_off = (char *)si->si_addr - area;
    fault_rcx = ((ucontext_t *)ctx)->uc_mcontext.gregs[REG_RCX];
    if (escape)
        siglongjmp(out, 1);
    mprotect(area + fault_off / PAGE * PAGE, PAGE, PROT_READ | PROT_WRITE);
}

static void coroutine(void)
{
    for (int i = 0; i < 6; i++) {
        volatile char *p = area + 2 * i * PAGE + pick[i] % PAGE;
        *p += 5; /* faults once, then must take effect exactly once */
        if (*p != 5 || fault_off != p - area)
            wrong++;
        swapcontext(&co_ctx, &main_ctx);
    }
}

int main(void)
{
    struct sigaction sa = {.sa_sigaction = on_segv, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    area = mmap(NULL, PAGES * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED || getrandom(pick, sizeof pick, 0) != sizeof pick)
        return 1;
    if (sigaltstack(&(stack_t){.ss_sp = alt, .ss_size = sizeof alt}, NULL) ||
        sigaction(SIGSEGV, &sa, NULL))
        return 1;
    getcontext(&co_ctx);
    co_ctx.uc_stack = (stack_t){.ss_sp = co_stack, .ss_size = sizeof co_stack};
    co_ctx.uc_link = &main_ctx;
    makecontext(&co_ctx, coroutine, 0);
    for (int i = 0; i < 6; i++) {
        swapcontext(&main_ctx, &co_ctx);
        printf("resumed after fault at +%ld\n", fault_off);
    }
    char *dst =
        area + 10 * PAGE + pick[6] % PAGE; /* starts in an open page, runs into a closed one */
    unsigned long left = PAGE + 1;
    __asm__ volatile("rep stosb" : "+D"(dst), "+c"(left) : "a"(0x5a) : "memory");
    printf("rep stosb faulted at +%ld with rcx=%ld\n", fault_off, fault_rcx);
    if (dst[-1] != 0x5a || dst[0])
        wrong++;
    escape = 1;
    if (!sigsetjmp(out, 1))
        wrong += 1 + *(volatile char *)(area + 15 * PAGE + pick[7] % PAGE);
    printf("jumped out of fault at +%ld, faults=%ld wrong=%ld\n", fault_off, faults, wrong);
    return faults == 8 && !wrong ? 17 : 1;
}
