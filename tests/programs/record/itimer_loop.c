/* setitimer signals interrupt a syscall-free loop; prints the iteration and instruction each one
 * hit. Exit 12. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <ucontext.h>

enum {
    HITS = 24
};
static volatile unsigned long iter, state = 1;
static volatile sig_atomic_t hits, profs;
static struct {
    int sig;
    unsigned long iter, state, pc;
} hit[HITS];

static void on_timer(int sig, siginfo_t *si, void *ctx)
{
    (void)si;
    if (sig == SIGPROF)
        profs++;
    if (hits == HITS)
        return;
    hit[hits].sig = sig;
    hit[hits].iter = iter;
    hit[hits].state = state;
    hit[hits].pc = ((ucontext_t *)ctx)->uc_mcontext.gregs[REG_RIP];
    hits++;
}

int main(void)
{
    extern char __executable_start[], etext[];
    struct sigaction sa = {.sa_sigaction = on_timer, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct itimerval on = {{0, 2000}, {0, 2000}}, off = {{0, 0}, {0, 0}};
    int in_program = 0;
    sigfillset(&sa.sa_mask);
    if (sigaction(SIGALRM, &sa, NULL) || sigaction(SIGPROF, &sa, NULL))
        return 1;
    if (setitimer(ITIMER_REAL, &on, NULL) || setitimer(ITIMER_PROF, &on, NULL))
        return 1;
    while (hits < HITS || !profs) {
        state = state * 6364136223846793005UL + 1442695040888963407UL;
        iter++;
    }
    setitimer(ITIMER_REAL, &off, NULL);
    setitimer(ITIMER_PROF, &off, NULL);
    for (int i = 0; i < HITS; i++) {
        /* The handler must see the program's own address, never one in a translation cache. */
        in_program +=
            hit[i].pc >= (unsigned long)__executable_start && hit[i].pc < (unsigned long)etext;
        printf("%s iter=%lu state=%016lx pc=main%+ld\n", hit[i].sig == SIGALRM ? "ALRM" : "PROF",
               hit[i].iter, hit[i].state, (long)(hit[i].pc - (unsigned long)main));
    }
    printf("final iter=%lu\n", iter);
    return in_program >= HITS / 2 ? 12 : 1;
}
