// Asynchronous signals at awkward moments.
#include "cases.h"

#include <fenv.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <time.h>

static volatile long hits, progress, trail;
static sigjmp_buf out;
static int ends[2];

static void count(int number, siginfo_t *info, void *context)
{
    trail = trail * 31 + number + info->si_code + progress + REGISTERS(context)[REG_RIP];
    hits++;
}

static void feed_on_third(int number, siginfo_t *info, void *context)
{
    count(number, info, context);
    if (hits == 3)
        CHECK(write(ends[1], "x", 1) == 1);
}

CASE(restarted_read)
{
    char byte;
    CHECK(!pipe(ends));
    handle(SIGALRM, feed_on_third, SA_RESTART);
    alarm_every(2000);
    CHECK(read(ends[0], &byte, 1) == 1 && hits >= 3);
    SHOW(trail);
}

CASE(interrupted_calls)
{
    char byte;
    sem_t never;
    struct timespec left;
    CHECK(!pipe(ends) && !sem_init(&never, 0, 0));
    handle(SIGALRM, count, 0);
    alarm_every(2000);
    FAILS(read(ends[0], &byte, 1), EINTR);
    FAILS(pause(), EINTR);
    FAILS(sem_wait(&never), EINTR);
    FAILS(poll(NULL, 0, -1), EINTR);
    FAILS(nanosleep(&(struct timespec){100, 0}, &left), EINTR);
    struct timeval limit = {100, 0};
    FAILS(select(0, NULL, NULL, NULL, &limit), EINTR);
    alarm_every(0);
    CHECK(left.tv_sec > 50 && limit.tv_sec > 50);
    SHOW(left.tv_nsec + limit.tv_usec + trail);
}

CASE(masks_of_waiting_calls)
{
    sigset_t none, now;
    struct epoll_event event;
    sigemptyset(&none);
    handle(SIGUSR1, count, SA_RESTART);
    change_mask(SIG_BLOCK, SIGUSR1);
    for (int i = 0; i < 4; i++) {
        raise(SIGUSR1);
        CHECK(hits == i && !sigpending(&now) && sigismember(&now, SIGUSR1));
        FAILS(i == 0   ? sigsuspend(&none)
              : i == 1 ? ppoll(NULL, 0, NULL, &none)
              : i == 2 ? pselect(0, NULL, NULL, NULL, NULL, &none)
                       : epoll_pwait(epoll_create1(0), &event, 1, -1, &none),
              EINTR);
        CHECK(hits == i + 1 && !sigprocmask(SIG_BLOCK, NULL, &now) && sigismember(&now, SIGUSR1));
    }
}

CASE(several_pending_at_a_suspend)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = SIGUSR1; number <= SIGUSR2; number += 2) {
        handle(number, count, 0);
        change_mask(SIG_BLOCK, number);
        raise(number);
    }
    FAILS(sigsuspend(&none), EINTR);
    CHECK(hits == 2);
}

static void in_order(int number, siginfo_t *info, void *context)
{
    CHECK(info->si_int == hits && info->si_pid == getpid() && info->si_code == SI_QUEUE);
    count(number, info, context);
}

CASE(queued_in_order)
{
    handle(SIGRTMIN, in_order, 0);
    change_mask(SIG_BLOCK, SIGRTMIN);
    for (int i = 0; i < 50; i++)
        CHECK(!sigqueue(getpid(), SIGRTMIN, (union sigval){i}));
    change_mask(SIG_UNBLOCK, SIGRTMIN);
    CHECK(hits == 50);
}

static void raise_again(int number, siginfo_t *info, void *context)
{
    count(number, info, context);
    long before = hits;
    if (hits < 5)
        raise(number);
    progress += hits > before;
}

CASE(nested_and_deferred)
{
    struct sigaction now;
    handle(SIGUSR1, raise_again, SA_NODEFER);
    raise(SIGUSR1);
    CHECK(hits == 5 && progress == 4);
    hits = progress = 0;
    handle(SIGUSR1, raise_again, 0);
    raise(SIGUSR1);
    CHECK(hits == 5 && progress == 0);
    handle(SIGUSR1, count, SA_RESETHAND);
    raise(SIGUSR1);
    CHECK(!sigaction(SIGUSR1, NULL, &now) && now.sa_handler == SIG_DFL);
}

CASE(taken_without_a_handler)
{
    static const int numbers[] = {SIGUSR1, SIGTERM, SIGSEGV, SIGBUS};
    for (int i = 0; i < 4; i++) {
        siginfo_t info;
        sigset_t pending, set = change_mask(SIG_BLOCK, numbers[i]);
        kill(getpid(), numbers[i]);
        CHECK(!sigpending(&pending) && sigismember(&pending, numbers[i]));
        CHECK(sigtimedwait(&set, &info, &(struct timespec){5, 0}) == numbers[i]);
        SHOW(info.si_pid);
    }
    struct signalfd_siginfo info;
    sigset_t set = change_mask(SIG_BLOCK, SIGALRM);
    alarm_every(1000);
    CHECK(read(signalfd(-1, &set, 0), &info, sizeof info) > 0 && info.ssi_signo == SIGALRM);
}

CASE(ignoring_discards)
{
    static const int numbers[] = {SIGUSR1, SIGSEGV};
    for (int i = 0; i < 2; i++) {
        change_mask(SIG_BLOCK, numbers[i]);
        raise(numbers[i]);
        signal(numbers[i], SIG_IGN);
        handle(numbers[i], count, 0);
        change_mask(SIG_UNBLOCK, numbers[i]);
    }
    CHECK(!hits);
}

static void spoil_registers(int number, siginfo_t *info, void *context)
{
    CHECK(fegetround() == FE_TONEAREST && !(__builtin_ia32_readeflags_u64() & 0x400));
    __asm__ volatile("pcmpeqd %%xmm0, %%xmm0; pcmpeqd %%xmm7, %%xmm7; fldpi; fstp %%st(0)" ::
                         : "xmm0", "xmm7");
    count(number, info, context);
}

CASE(registers_survive)
{
    handle(SIGALRM, spoil_registers, 0);
    fesetround(FE_UPWARD);
    alarm_every(500);
    while (hits < 20) {
        unsigned long sum = 0, red_zone, vector, x87;
        // The carry and direction flags, the red zone, SSE and x87 are all live around the loop.
        __asm__ volatile("sub $256, %%rsp; movq $77, -128(%%rsp); pxor %%xmm7, %%xmm7; fld1\n"
                         "mov $30000, %%ecx; std; stc\n"
                         "1: adc $0, %0; stc; dec %%ecx; jnz 1b\n"
                         "cld; mov -128(%%rsp), %1; movq %%xmm7, %2; fistpq (%%rsp)\n"
                         "mov (%%rsp), %3; add $256, %%rsp"
                         : "+r"(sum), "=r"(red_zone), "=r"(vector), "=r"(x87)
                         :
                         : "rcx", "xmm7", "cc");
        CHECK(sum == 30000 && red_zone == 77 && !vector && x87 == 1 && fegetround() == FE_UPWARD);
        progress++;
    }
    SHOW(trail);
}

static void jump_out(int number, siginfo_t *info, void *context)
{
    count(number, info, context);
    siglongjmp(out, 1);
}

static long recurse(long depth)
{
    progress++;
    return depth < 2 ? 1 : recurse(depth - 1) + recurse(depth - 2);
}

CASE(escapes_from_any_loop)
{
    static char big[1 << 20];
    handle(SIGALRM, jump_out, 0);
    sigsetjmp(out, 1);
    if (hits < 12)
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1000}}, NULL);
    switch (hits) {
    case 0:
        __asm__ volatile("1: jmp 1b");
        break;
    case 1:
        __asm__ volatile("lea 1f(%%rip), %%rax; 1: jmp *%%rax" ::: "rax");
        break;
    case 2:
        __asm__ volatile("lea 1f(%%rip), %%rax; 1: push %%rax; ret" ::: "rax");
        break;
    case 3:
        __asm__ volatile("xor %%ecx, %%ecx; 1: loop 1b" ::: "rcx");
        break;
    case 4:
        __asm__ volatile("1: pause; rdtsc; jmp 1b" ::: "rax", "rdx");
        break;
    case 5:
        recurse(100);
        break;
    }
    while (hits < 12) {
        memset(big, (int)progress++, sizeof big);
        getppid();
        trail += time(NULL) + big[progress % PAGE];
    }
    SHOW(trail);
}

static ucontext_t tasks[2];
static volatile unsigned long work[2];

static void switch_task(int number, siginfo_t *info, void *context)
{
    count(number, info, context);
    if (hits <= 20)
        swapcontext(&tasks[~hits & 1], &tasks[hits & 1]);
}

static void second_task(void)
{
    for (;;)
        work[1]++;
}

CASE(threads_made_of_signals)
{
    getcontext(&tasks[1]);
    tasks[1].uc_stack = (stack_t){map(16 * PAGE, RW, MAP_PRIVATE, -1), 0, 16 * PAGE};
    makecontext(&tasks[1], second_task, 0);
    handle(SIGALRM, switch_task, 0);
    alarm_every(1000);
    while (hits <= 20)
        work[0]++;
    SHOW_BYTES(work);
}

static void on_alternate(int number, siginfo_t *info, void *context)
{
    stack_t now, *saved = &((ucontext_t *)context)->uc_stack;
    CHECK(!sigaltstack(NULL, &now) && (char *)&now - (char *)saved->ss_sp < 16 * PAGE);
    CHECK(now.ss_flags == (progress ? SS_DISABLE : SS_ONSTACK));
    if (!progress)
        FAILS(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL), EPERM);
    count(number, info, context);
    if (hits == 1)
        raise(number);
}

CASE(alternate_stacks)
{
    stack_t now;
    CHECK(!sigaltstack(NULL, &now) && now.ss_flags == SS_DISABLE);
    use_alternate_stack(0);
    handle(SIGUSR1, on_alternate, SA_ONSTACK | SA_NODEFER);
    raise(SIGUSR1);
    progress = 1;
    use_alternate_stack(INT32_MIN); // SS_AUTODISARM
    raise(SIGUSR1);
    CHECK(hits == 3 && !sigaltstack(NULL, &now) && now.ss_size == 16 * PAGE);
}

static void notified(union sigval value)
{
    sem_post(value.sival_ptr);
}

CASE(posix_timers)
{
    timer_t by_signal, by_thread;
    sem_t posted;
    struct itimerspec every = {{0, 500000}, {0, 500000}}, left;
    struct sigevent call = {{.sival_ptr = &posted}, .sigev_notify = SIGEV_THREAD};
    call.sigev_notify_function = notified;
    sem_init(&posted, 0, 0);
    handle(SIGALRM, count, SA_RESTART);
    CHECK(!timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &by_signal));
    CHECK(!timer_settime(by_signal, 0, &every, NULL));
    while (hits < 3)
        progress++;
    CHECK(!timer_gettime(by_signal, &left));
    SHOW(timer_getoverrun(by_signal) + left.it_value.tv_nsec + trail);
    CHECK(!timer_delete(by_signal) && !timer_create(CLOCK_MONOTONIC, &call, &by_thread));
    CHECK(!timer_settime(by_thread, 0, &(struct itimerspec){.it_value = {0, 1000}}, NULL));
    CHECK(!TEMP_FAILURE_RETRY(sem_wait(&posted)));
}

static void *busy_with_everything(void *unused)
{
    while (hits < 300) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        free(malloc(200000));
        change_mask(SIG_BLOCK, SIGALRM);
        progress += now.tv_nsec & 1;
        change_mask(SIG_UNBLOCK, SIGALRM);
        munmap(map(PAGE, RW, MAP_SHARED, -1), PAGE);
        usleep(1);
    }
    return unused;
}

CASE(storm)
{
    handle(SIGALRM, count, SA_RESTART);
    alarm_every(200);
    pthread_t first = start_thread(busy_with_everything, NULL);
    pthread_t second = start_thread(busy_with_everything, NULL);
    while (hits < 300) {
        pthread_kill(first, SIGALRM);
        usleep(100);
    }
    join(first);
    join(second);
    SHOW(trail);
}

static void child_changed(int number, siginfo_t *info, void *context)
{
    CHECK(info->si_status == 9 && status_of(info->si_pid) == 9);
    count(number, info, context);
}

CASE(from_children_and_pipes)
{
    handle(SIGCHLD, child_changed, 0);
    if (!start_child())
        _exit(9);
    while (!hits)
        progress++;
    handle(SIGPIPE, count, 0);
    CHECK(!pipe(ends) && !close(ends[0]));
    FAILS(write(ends[1], "x", 1), EPIPE);
    CHECK(hits == 2);
    SHOW(trail);
}

CASE(stopped_and_continued)
{
    pid_t parent = getpid(), child = start_child();
    for (int i = 0; !child && i < 20000; i++) {
        usleep(5000);
        kill(parent, SIGCONT);
    }
    raise(SIGSTOP);
    kill(child, SIGKILL);
    CHECK(status_of(child) == 128 + SIGKILL);
}

CASE(ends_by_abort)
{
    puts("before");
    fflush(stdout);
    abort();
}

CASE(ends_by_alarm)
{
    alarm_every(2000);
    for (;;)
        progress++;
}

CASE(ends_by_kill)
{
    dprintf(1, "%lx\n", random_word());
    raise(SIGKILL);
}

CASE(twenty_thousand_a_second)
{
    handle(SIGALRM, count, 0);
    alarm_every(50);
    while (hits < 2000)
        progress++;
    alarm_every(0);
    SHOW(trail);
}

static volatile bool expired;

static void note_expiry(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
    expired = true;
}

CASE(loop_of_long_copies_is_interrupted)
{
    enum {
        SIZE = 8 << 20
    };
    char *area = map(SIZE, RW, MAP_PRIVATE, -1);
    handle(SIGPROF, note_expiry, 0);
    CHECK(!setitimer(ITIMER_PROF, &(struct itimerval){{0}, {0, 20000}}, NULL));
    long rounds = 0;
    for (; !expired; rounds++) {
        char *to = area;
        size_t count = SIZE;
        __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(1) : "memory");
    }
    CHECK(rounds < 4000); // 32 GB, in 20 ms of processor time
    SHOW(rounds);
}
