// Instructions that differ between runs, or that a translator easily gets wrong.
#include "cases.h"

#include <asm/hwcap2.h>
#include <asm/prctl.h>
#include <cpuid.h>
#include <immintrin.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/rseq.h>
#include <time.h>

static sigjmp_buf out;

static void escape(int number, siginfo_t *info, void *context)
{
    (void)info, (void)context;
    siglongjmp(out, number);
}

// Shows the registers and memory after `code`, or that this processor refuses it.
#define TRY(code)                                                                                  \
    do {                                                                                           \
        static _Alignas(64) char memory[16384];                                                    \
        unsigned long a = 0, c = 0, d = 0, flags;                                                  \
        if (sigsetjmp(out, 1)) {                                                                   \
            puts("refused: " code);                                                                \
            break;                                                                                 \
        }                                                                                          \
        __asm__ volatile(code "; lea -128(%%rsp), %%rsp; pushf; pop %3; lea 128(%%rsp), %%rsp"     \
                         : "+a"(a), "+c"(c), "+d"(d), "=S"(flags)                                  \
                         : "D"(memory)                                                             \
                         : "rbx", "r11", "xmm0", "memory");                                        \
        printf("%s: %lx %lx %lx %lx ", code, a, c, d, flags);                                      \
        SHOW_BYTES(memory);                                                                        \
    } while (0)

CASE(from_outside)
{
    handle(SIGILL, escape, 0);
    handle(SIGSEGV, escape, 0);
    TRY("rdtsc");
    TRY("rdtscp");
    TRY("rdrand %%ax; rdrand %%ecx; rdrand %%rdx");
    TRY("rdseed %%ax; rdseed %%ecx; rdseed %%rdx");
    TRY("rdpid %%rax");
    TRY("rdpmc");
    TRY("int $4");
    TRY("rdpru");
    TRY("rdpkru");
    TRY("xgetbv");
    TRY("inc %%ecx; xgetbv");
    TRY("mov $0x7b, %%ecx; lsl %%ecx, %%eax; lar %%ecx, %%edx");
    TRY("mov $11, %%eax; cpuid");
    TRY("sgdt (%%rdi); sidt 16(%%rdi)");
    TRY("sldt %%eax; str %%ecx; smsw %%edx; smsw (%%rdi)");
    TRY("xbegin 1f; xend; 1: xtest");
    TRY("tpause %%ecx");
    TRY("fldpi; fnstenv (%%rdi); fnsave 64(%%rdi); fninit");
    TRY("fldpi; fxsave (%%rdi); fstp %%st(0)");
    TRY("mov $7, %%eax; xsave (%%rdi); xrstor (%%rdi)");
    TRY("dec %%eax; dec %%edx; xsave (%%rdi)");
    TRY("dec %%eax; dec %%edx; xsavec (%%rdi)");
    TRY("mov %%cs, %%eax; mov %%ss, %%ecx; mov %%fs, %%edx");
}

// Given as bytes, for an assembler may be as old as the decoder.
CASE(newer_than_the_decoder)
{
    handle(SIGILL, escape, 0);
    TRY(".byte 0xc4, 0xe2, 0xf5, 0xb4, 0x07");                // vpmadd52luq ymm0, ymm1, [rdi]
    TRY(".byte 0xc4, 0xe2, 0x77, 0x50, 0x47, 0x20");          // vpdpbssd ymm0, ymm1, [rdi + 32]
    TRY(".byte 0xc4, 0xe2, 0x7f, 0xcc, 0xc1");                // vsha512msg1 ymm0, xmm1
    TRY(".byte 0xc4, 0xe3, 0x71, 0xde, 0x05, 0, 0, 0, 0, 2"); // vsm3rnds2 xmm0, xmm1, [rip], 2
}

// Processors differ in the flags that these leave undefined, and a call copies all to r11.
CASE(undefined_flags_at_a_call)
{
    for (int i = 0; i < 20; i++) {
        TRY("rdtsc; shl $5, %%eax; mov $39, %%eax; syscall; mov %%r11, %%rdx; cmp %%eax, %%eax");
        TRY("rdtsc; mul %%eax; mov $39, %%eax; syscall; mov %%r11, %%rdx; cmp %%eax, %%eax");
        TRY("rdtsc; bsr %%eax, %%eax; mov $39, %%eax; syscall; mov %%r11, %%rdx; cmp %%eax, %%eax");
    }
}

// `code` must leave 1 in rax.
#define GIVES_1(code)                                                                              \
    do {                                                                                           \
        long result = 0;                                                                           \
        __asm__ volatile("sub $256, %%rsp;" code "; add $256, %%rsp"                               \
                         : "+a"(result)::"rcx", "rdx", "rsi", "rdi", "r11", "memory");             \
        CHECK(result == 1);                                                                        \
    } while (0)

CASE(odd_control_flow)
{
    for (int i = 0; i < 20000; i++) {
        GIVES_1("call 1f; 1: pop %%rcx; lea 1b(%%rip), %%rdx; cmp %%rcx, %%rdx; sete %%al");
        GIVES_1("push $0; call 1f; jmp 2f; 1: inc %%eax; ret $8; 2:");
        GIVES_1("call 1f; ud2; jmp 2f; 1: addq $2, (%%rsp); inc %%eax; ret; 2:");
        GIVES_1("lea 1f(%%rip), %%rcx; push %%rcx; call *(%%rsp); 1: pop %%rcx; pop %%rdx;"
                "cmp %%rcx, %%rdx; sete %%al");
        GIVES_1("lea 1f(%%rip), %%r11; mov %%r11, -8(%%rsp); jmp *-8(%%rsp); 1: inc %%eax");
        GIVES_1("lea 1f(%%rip), %%rcx; stc; notrack jmp *%%rcx; 1: endbr64; setc %%al");
        GIVES_1("call 1f; seto %%al; jmp 2f; 1: mov $127, %%cl; inc %%cl; rep ret; 2:");
        GIVES_1("jmp 1f + 1; 1: .byte 0xb9; inc %%eax; nop; nop");
        GIVES_1("mov $5, %%ecx; 1: cmp $3, %%ecx; loopne 1b; lea -1(%%rcx), %%eax");
        GIVES_1("mov $1, %%ecx; shl $32, %%rcx; jrcxz 1f; jecxz 2f; 1: ud2; 2: inc %%eax");
        GIVES_1("enter $16, $0; leave; inc %%eax");
        GIVES_1("mov $3, %%ecx; 1: sub $1, %%ecx; jnc 1b; sets %%al");
    }
}

CASE(system_call_registers)
{
    GIVES_1("mov $39, %%eax; stc; syscall; 1: lea 1b(%%rip), %%rdx; setc %%al; and %%r11d, %%eax;"
            "and $1, %%eax; sub %%rdx, %%rcx; add %%rcx, %%rax");
    GIVES_1("mov %%rsp, %%rdx; mov %%ss, %%ecx; push %%rcx; push %%rdx; pushf; mov %%cs, %%ecx;"
            "push %%rcx; lea 1f(%%rip), %%rcx; push %%rcx; iretq; 1: inc %%eax");
    GIVES_1("pushf; xorl $0x200000, (%%rsp); mov (%%rsp), %%rcx; popf; mov $39, %%eax; syscall;"
            "pushf; pop %%rax; xor %%r11, %%rax; inc %%eax");
}

static void *use_gs(void *base)
{
    unsigned long word = (unsigned long)base, got;
    if (getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE && base)
        __asm__ volatile("wrgsbase %0" ::"r"(&word) : "memory");
    else
        CHECK(!syscall(SYS_arch_prctl, ARCH_SET_GS, &word));
    for (int i = 0; i < 50; i++) {
        sched_yield();
        __asm__ volatile("mov %%gs:0, %0" : "=r"(got)::"memory");
        CHECK(got == word);
    }
    return NULL;
}

CASE(own_use_of_gs)
{
    pthread_t other = start_thread(use_gs, (void *)5);
    use_gs(NULL);
    join(other);
}

static volatile int hits;

static void count(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
    hits++;
}

__attribute__((target("avx2,fma"))) static void *keep_ymm(void *unused)
{
    __m256 value = _mm256_set1_ps((float)(random_word() % 1000)), sum = value;
    while (hits < 20)
        sum = _mm256_fmadd_ps(_mm256_rsqrt_ps(sum), value, _mm256_rcp_ps(sum));
    float lanes[8];
    _mm256_storeu_ps(lanes, sum);
    CHECK(!memcmp((char *)lanes, (char *)lanes + 16, 16));
    SHOW_BYTES(lanes);
    return unused;
}

__attribute__((target("avx512f"))) static void *keep_zmm(void *unused)
{
    uint64_t value = random_word(), lanes[8], rounds = 0;
    __asm__ volatile("vpbroadcastq %2, %%zmm30; vmovdqa64 %%zmm30, %%zmm1; kmovw %k2, %%k3\n"
                     "1: vpaddq %%zmm30, %%zmm1, %%zmm1%{%%k3%}; inc %1; cmpl $20, %3; jl 1b\n"
                     "vmovdqu64 %%zmm1, %0"
                     : "=m"(lanes), "+r"(rounds)
                     : "r"(value), "m"(hits)
                     : "xmm1", "xmm30", "k3");
    for (int i = 0; i < 8; i++)
        CHECK(lanes[i] == value * (value >> i & 1 ? rounds + 1 : 1));
    SHOW_BYTES(lanes);
    return unused;
}

static void across_threads_and_signals(void *(*function)(void *))
{
    handle(SIGALRM, count, SA_RESTART);
    alarm_every(1000);
    pthread_t other = start_thread(function, NULL);
    function(NULL);
    join(other);
}

CASE(avx2)
{
    NEEDS(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));
    across_threads_and_signals(keep_ymm);
}

CASE(avx512)
{
    NEEDS(__builtin_cpu_supports("avx512f"));
    across_threads_and_signals(keep_zmm);
}

CASE(vdso)
{
    struct timespec now, resolution;
    struct timezone zone;
    struct timeval day;
    unsigned cpu, node;
    time_t seconds;
    for (clockid_t clock = 0; clock < 8; clock++) {
        CHECK(!clock_gettime(clock, &now) && !clock_getres(clock, &resolution));
        SHOW(now.tv_nsec + resolution.tv_nsec);
    }
    FAILS(clock_gettime(99, &now), EINVAL);
    CHECK(!clock_getres(CLOCK_MONOTONIC, NULL) && !gettimeofday(&day, &zone));
    CHECK(!getcpu(&cpu, &node) && time(&seconds) == seconds);
    SHOW(day.tv_usec + cpu + seconds + arc4random());
    show_bytes("header", (const void *)getauxval(AT_SYSINFO_EHDR), PAGE);
}

CASE(rseq)
{
    cpu_set_t allowed, one;
    const volatile struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    CHECK(!sched_getaffinity(0, sizeof allowed, &allowed));
    for (int cpu = 0; cpu < 8; cpu++) {
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        if (sched_setaffinity(0, sizeof one, &one))
            continue;
        CHECK(sched_getcpu() == cpu && (!__rseq_size || (int)area->cpu_id == cpu));
        SHOW(area->cpu_id);
    }
}
