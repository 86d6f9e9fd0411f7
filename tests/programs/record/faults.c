// Faults, whose handlers must see the exact state.
#include "cases.h"

#include <execinfo.h>
#include <fenv.h>
#include <immintrin.h>

static sigjmp_buf out;
static siginfo_t seen;
static greg_t state[NGREG];
static char *closed; // a page, between two open ones
static volatile int faults;
static void *expected_pc, *expected_sp;

static void note(siginfo_t *info, void *context)
{
    seen = *info;
    memcpy(state, REGISTERS(context), sizeof state);
    faults++;
}

static void escape(int number, siginfo_t *info, void *context)
{
    note(info, context);
    siglongjmp(out, number);
}

static void open_page(int number, siginfo_t *info, void *context)
{
    note(info, context);
    CHECK(number == SIGSEGV && !mprotect(closed, PAGE, RW));
}

static void prepare(void (*handler)(int, siginfo_t *, void *))
{
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    closed = (char *)map(3 * PAGE, RW, MAP_PRIVATE, -1) + PAGE;
    randomise(closed - PAGE, 3 * PAGE);
    CHECK(!mprotect(closed, PAGE, PROT_NONE));
    use_alternate_stack(0);
    for (int i = 0; i < 5; i++)
        handle(numbers[i], handler, SA_ONSTACK);
}

// Runs `code` with rax as given. The signal must come at label 1, with every register in place.
#define EXPECT(number, code_of_signal, rax, code)                                                  \
    do {                                                                                           \
        if (!sigsetjmp(out, 1)) {                                                                  \
            __asm__ volatile("lea 1f(%%rip), %%rcx; mov %%rcx, %0; mov %%rsp, %1\n"                \
                             "mov $3, %%ecx; mov $11, %%r11d; mov $6, %%esi; xor %%edx, %%edx\n"   \
                             "stc;" code                                                           \
                             : "=m"(expected_pc), "=m"(expected_sp)                                \
                             : "a"(rax)                                                            \
                             : "rcx", "rdx", "rsi", "r11", "memory");                              \
            CHECK(!"a fault");                                                                     \
        }                                                                                          \
        CHECK(seen.si_signo == (number) && seen.si_code == (code_of_signal));                      \
        CHECK(state[REG_RIP] == (greg_t)expected_pc && state[REG_RSP] == (greg_t)expected_sp);     \
        CHECK(state[REG_RCX] == 3 && state[REG_R11] == 11 && state[REG_RSI] == 6);                 \
        CHECK(state[REG_EFL] & 1);                                                                 \
    } while (0)

CASE(in_data)
{
    prepare(escape);
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "1: mov %%ecx, 8(%%rax)");
    CHECK(seen.si_addr == closed + 8 && state[REG_ERR] & 2 && state[REG_TRAPNO] == 14);
    EXPECT(SIGSEGV, SEGV_MAPERR, 16L, "1: add (%%rax), %%ecx");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "1: cmp %%ecx, (%%rax); jne 1b");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "1: lock xadd %%ecx, (%%rax)");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "1: push (%%rax)");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "1: movups %%xmm0, -8(%%rax)");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "1: fxsave (%%rax)");
    EXPECT(SIGSEGV, SEGV_ACCERR, 0L, "1: movb $0, 1b(%%rip)");
    EXPECT(SIGSEGV, SI_KERNEL, closed, "1: movaps -24(%%rax), %%xmm0");
    EXPECT(SIGSEGV, SI_KERNEL, 0x4141414141414141, "1: mov (%%rax), %%ecx");
}

CASE(in_branches)
{
    prepare(escape);
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "1: call *(%%rax)");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "1: jmp *(%%rax,%%rcx,8)");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed, "mov %%rax, %1; mov %%rax, %%rsp; 1: ret");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed + 8, "mov %%rax, %1; mov %%rax, %%rsp; 1: call 1b");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed + 8, "mov %%rax, %1; mov %%rax, %%rsp; 1: call *%%rax");
    EXPECT(SIGSEGV, SEGV_MAPERR, 0L, "mov %%rax, %0; 1: jmp *%%rax");
    EXPECT(SIGSEGV, SEGV_ACCERR, closed - PAGE, "mov %%rax, %0; 1: jmp *%%rax");
    CHECK(seen.si_addr == closed - PAGE && state[REG_ERR] & 16);
}

// A recording reports this fault at the target, and the processor at the branch.
CASE(at_a_branch_to_no_address)
{
    prepare(escape);
    if (!sigsetjmp(out, 1))
        __asm__ volatile("call *%0" ::"r"(0x4141414141414141));
    CHECK(seen.si_signo == SIGSEGV && seen.si_code == SI_KERNEL && state[REG_TRAPNO] == 13);
}

CASE(of_instructions)
{
    prepare(escape);
    EXPECT(SIGILL, ILL_ILLOPN, 0L, "1: ud2");
    CHECK(seen.si_addr == expected_pc);
    EXPECT(SIGILL, ILL_ILLOPN, 0L, "1: .byte 0x06");
    EXPECT(SIGILL, ILL_ILLOPN, 0L, "1: .byte 0xf0, 0x90");
    EXPECT(SIGFPE, FPE_INTDIV, 1L, "1: div %%edx");
    CHECK(seen.si_addr == expected_pc);
    EXPECT(SIGTRAP, SI_KERNEL, 0L, "int3; 1: nop");
    EXPECT(SIGTRAP, SI_KERNEL, 0L, ".byte 0xcd, 3; 1: nop");
    EXPECT(SIGTRAP, TRAP_BRKPT, 0L, ".byte 0xf1; 1: nop");
    EXPECT(SIGSEGV, SI_KERNEL, 0L, "1: hlt");
    EXPECT(SIGSEGV, SI_KERNEL, 0L, "1: cli");
    EXPECT(SIGSEGV, SI_KERNEL, 0L, "1: in %%dx, %%al");
    EXPECT(SIGSEGV, SI_KERNEL, 0L, "1: int $0x21");
    EXPECT(SIGSEGV, SI_KERNEL, 0L, "1: rdmsr");
    EXPECT(SIGSEGV, SI_KERNEL, 0L, "1: xgetbv");
}

CASE(in_floating_point)
{
    volatile double zero = 0;
    volatile long double long_zero = 0;
    prepare(escape);
    if (!sigsetjmp(out, 1)) {
        feenableexcept(FE_DIVBYZERO);
        zero = 1 / zero;
    }
    CHECK(faults == 1 && seen.si_code == FPE_FLTDIV);
    if (!sigsetjmp(out, 1)) {
        feenableexcept(FE_DIVBYZERO);
        long_zero = 1 / long_zero;
        __asm__ volatile("fwait");
    }
    CHECK(faults == 2 && seen.si_code == FPE_FLTDIV);
}

CASE(across_a_page_of_code)
{
    prepare(escape);
    memcpy(closed - 3, (char[]){0x90, 0xb8, 1}, 3); // nop, and the start of a mov
    CHECK(!mprotect(closed - PAGE, PAGE, RX));
    if (!sigsetjmp(out, 1))
        ((void (*)(void))(closed - 3))();
    CHECK(seen.si_addr == closed && state[REG_RIP] == (greg_t)closed - 2);
}

CASE(in_strings)
{
    static char copy[3 * PAGE];
    prepare(open_page);
    for (int kind = 0; kind < 5; kind++) {
        char *from = closed - 800, *to = copy;
        unsigned long left = 1600;
        CHECK(!mprotect(closed, PAGE, PROT_NONE));
        if (kind == 0)
            __asm__ volatile("rep movsb" : "+S"(from), "+D"(to), "+c"(left)::"memory");
        else if (kind == 1)
            __asm__ volatile("repe cmpsb" : "+S"(from), "+D"(to), "+c"(left)::"memory");
        else if (kind == 2)
            __asm__ volatile("rep movsl" : "+S"(to), "+D"(from), "+c"(left)::"memory");
        else if (kind == 3)
            __asm__ volatile("rep lodsb" : "+S"(from), "+c"(left)::"memory", "rax");
        else
            __asm__ volatile("add $5600, %0; std; rep stosb; cld"
                             : "+D"(from), "+c"(left)
                             : "a"(kind)
                             : "memory");
        CHECK(faults == kind + 1 && !left);
        SHOW(state[REG_RCX]);
        show_bytes("pages", closed - PAGE, 3 * PAGE);
    }
}

__attribute__((target("avx2"))) static void gather(void)
{
    __m256i places = _mm256_setr_epi32(-8, -4, 0, 4, 1024, 8, -1, 1030);
    __m256i got = _mm256_i32gather_epi32((const int *)closed, places, 4);
    __asm__ volatile("" : "+x"(got)::"memory");
    CHECK(faults == 1 && _mm256_extract_epi32(got, 3) == ((int *)closed)[4]);
    SHOW_BYTES(got);
}

CASE(in_a_gather)
{
    NEEDS(__builtin_cpu_supports("avx2"));
    prepare(open_page);
    gather();
}

static void emulate(int number, siginfo_t *info, void *context)
{
    REGISTERS(context)[REG_RIP] += 2;
    REGISTERS(context)[REG_RAX] += number + info->si_code;
    REGISTERS(context)[REG_EFL] |= 1;
    ((ucontext_t *)context)->uc_mcontext.fpregs->_xmm[3].element[0] = 42;
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGUSR2);
}

CASE(handler_edits_the_context)
{
    sigset_t mask;
    handle(SIGILL, emulate, 0);
    for (long i = 0; i < 500; i++) {
        long value = i, vector;
        __asm__ volatile("movq %0, %%xmm3; clc; ud2; adc $0, %0; movq %%xmm3, %1"
                         : "+a"(value), "=r"(vector)::"xmm3");
        CHECK(value == i + SIGILL + ILL_ILLOPN + 1 && vector == 42);
    }
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &mask) && sigismember(&mask, SIGUSR2));
}

static void tick(int number, siginfo_t *info, void *context)
{
    static unsigned long trail;
    trail += number + info->si_code + REGISTERS(context)[REG_RIP];
}

CASE(among_timer_signals)
{
    prepare(open_page);
    handle(SIGALRM, tick, 0);
    handle(SIGTRAP, tick, 0);
    alarm_every(300);
    volatile int *word = (int *)closed;
    for (int i = 0, first = *word; i < 1000; i++) {
        CHECK(!mprotect(closed, PAGE, PROT_READ));
        CHECK(++*word == first + i + 1 && faults == i + 2);
        __asm__ volatile("int3");
    }
}

static long overflow(long depth)
{
    volatile char frame[500];
    frame[0] = (char)depth;
    return depth < 0 ? 0 : overflow(depth + 1) + frame[0];
}

static void *survive_overflow(void *unused)
{
    use_alternate_stack(0);
    if (!sigsetjmp(out, 1))
        overflow(0);
    SHOW(seen.si_addr);
    return unused;
}

CASE(stack_overflow)
{
    prepare(escape);
    survive_overflow(NULL);
    join(start_thread(survive_overflow, NULL));
    CHECK(faults == 2);
}

static void walk_stack(int number, siginfo_t *info, void *context)
{
    void *frames[16];
    CHECK(backtrace(frames, 16) > 4 && frames[2] == (void *)REGISTERS(context)[REG_RIP]);
    escape(number, info, context);
}

CASE(backtrace_from_a_handler)
{
    prepare(walk_stack);
    if (!sigsetjmp(out, 1))
        *(volatile char *)closed = 1;
    CHECK(faults == 1);
}

CASE(bad_pointers_in_calls)
{
    int zero = open("/dev/zero", O_RDONLY);
    prepare(escape);
    FAILS(read(zero, closed, 8), EFAULT);
    CHECK(read(zero, closed - 100, 200) >= 100 && !closed[-1]);
    FAILS(syscall(SYS_clock_gettime, CLOCK_REALTIME, closed), EFAULT);
    FAILS(syscall(SYS_rt_sigaction, SIGUSR1, closed, NULL, 8), EFAULT);
    FAILS(syscall(SYS_openat, AT_FDCWD, closed, 0), EFAULT);
    CHECK(!mprotect(closed, PAGE, PROT_READ));
    FAILS(read(zero, closed, 8), EFAULT);
    FAILS(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, closed, 8), EFAULT);
    FAILS(syscall(1000), ENOSYS);
    FAILS(syscall(-1), ENOSYS);
    CHECK(!faults);
}

static void *wait_for_ever(void *unused)
{
    for (;;)
        pause();
    return unused;
}

CASE(bad_pointers_beside_a_thread)
{
    start_thread(wait_for_ever, NULL);
    case_bad_pointers_in_calls();
}

CASE(ends_by_overflow)
{
    handle(SIGSEGV, escape, 0);
    overflow(0);
}

CASE(ends_by_a_blocked_fault)
{
    prepare(escape);
    change_mask(SIG_BLOCK, SIGSEGV);
    *(volatile char *)closed = 1;
}

CASE(ends_by_a_smashed_return)
{
    __asm__ volatile("push %0; ret" ::"r"(0x4141414141414141));
}
