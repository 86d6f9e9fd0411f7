// Masked, gathering and scattering instructions, above all where they stop halfway or reach over
// the edge of shared memory.
#include "cases.h"

#include <immintrin.h>
#include <stddef.h>

#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq")))
#define NEEDS_AVX512()                                                                             \
    NEEDS(__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))

enum {
    PAGES = 4,
    SIZE = PAGES * PAGE,
};

// The same random bytes twice: `plain` is private, `mixed` has its two middle pages shared.
static char *plain, *mixed;

static void make_twins(void)
{
    plain = map(SIZE, RW, MAP_PRIVATE, -1);
    mixed = map(SIZE, RW, MAP_PRIVATE, -1);
    for (int i = 1; i < PAGES - 1; i++)
        CHECK(mmap(mixed + i * PAGE, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
              MAP_FAILED);
    randomise(plain, SIZE);
    memcpy(mixed, plain, SIZE);
}

typedef uint64_t work(char *at, uint64_t noise);

// Starts within shared memory, so that the instructions are known to touch it by the time that
// they reach an edge.
static void compare_twins(work *function)
{
    uint64_t sum = 0;
    make_twins();
    for (int round = 0; round < 3; round++) {
        for (int edge = 1; edge < PAGES; edge++) {
            for (int offset = 128; offset >= -128; offset -= 13) {
                uint64_t noise = random_word(), result;
                result = function(plain + edge * PAGE + offset, noise);
                CHECK(function(mixed + edge * PAGE + offset, noise) == result);
                sum += result;
            }
        }
    }
    CHECK(!memcmp(plain, mixed, SIZE));
    SHOW(sum);
}

static uint64_t use_masks_256(char *at, uint64_t noise) __attribute__((target("avx2")));
static uint64_t use_masks_256(char *at, uint64_t noise)
{
    __m256i mask =
        _mm256_sllv_epi32(_mm256_set1_epi32((int)noise), _mm256_set_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    __m256i value = _mm256_maskload_epi32((int *)at, mask);
    _mm256_maskstore_epi32((int *)(at + 3), mask, _mm256_add_epi32(value, mask));
    _mm_maskmoveu_si128(_mm256_castsi256_si128(value), _mm256_castsi256_si128(mask), at + 5);
    return (uint64_t)value[0] + value[1] + value[2] + value[3];
}

CASE(masks_of_avx2)
{
    NEEDS(__builtin_cpu_supports("avx2"));
    compare_twins(use_masks_256);
}

AVX512 static uint64_t use_masks(char *at, uint64_t noise)
{
    __m512i value = _mm512_maskz_loadu_epi8(noise, at), other = _mm512_set1_epi64((long long)noise);
    _mm512_mask_storeu_epi8(at + 1, noise * 3, _mm512_add_epi8(value, other));
    value = _mm512_mask_expandloadu_epi32(value, (__mmask16)(noise >> 8), at);
    _mm512_mask_compressstoreu_epi64(at - 7, (__mmask8)noise, _mm512_xor_si512(value, other));
    _mm512_mask_cvtepi32_storeu_epi8(at, (__mmask16)noise, value);
    __asm__ volatile("vpaddd 64(%1)%{1to16%}, %0, %0; vpsubq -64(%1), %0, %0%{%2%};"
                     "vpternlogd $0x96, (%1), %0, %0; kmovq %2, 8(%1)"
                     : "+v"(value)
                     : "r"(at), "Yk"((__mmask64)noise)
                     : "memory");
    return (uint64_t)_mm512_reduce_add_epi64(value);
}

CASE(masks)
{
    NEEDS_AVX512();
    compare_twins(use_masks);
}

AVX512 static __m512i places(uint64_t noise, int spread)
{
    __m512i lanes = _mm512_set_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    __m512i random = _mm512_mullo_epi32(lanes, _mm512_set1_epi32((int)noise | 1));
    return _mm512_and_si512(_mm512_srli_epi32(random, 7), _mm512_set1_epi32(spread - 1));
}

AVX512 static uint64_t gather_and_scatter(char *at, uint64_t noise)
{
    __m512i where = places(noise, PAGE), value = _mm512_i32gather_epi32(where, at - PAGE / 2, 1);
    _mm512_mask_i32scatter_epi32(at - PAGE / 2, (__mmask16)noise, where,
                                 _mm512_add_epi32(value, where), 1);
    return (uint64_t)_mm512_reduce_add_epi64(value);
}

CASE(gathers_and_scatters)
{
    NEEDS_AVX512();
    compare_twins(gather_and_scatter);
}

static char *closed_page;
static sigjmp_buf out;
static bool gives_up;

static void open_page(int number, siginfo_t *info, void *context)
{
    (void)context;
    CHECK((uintptr_t)info->si_addr - (uintptr_t)closed_page < PAGE);
    CHECK(!mprotect(closed_page, PAGE, RW));
    show_bytes("so far", closed_page - 2 * PAGE, SIZE);
    if (gives_up)
        siglongjmp(out, number);
}

AVX512 static void scatter_in_every_form(char *area, int form)
{
    __m512i where = places(random_word(), SIZE / 8),
            value = _mm512_set1_epi64((long long)random_word());
    __m512i wide = _mm512_cvtepi32_epi64(_mm512_castsi512_si256(where));
    __m512i back = _mm512_sub_epi32(where, _mm512_set1_epi32(SIZE));
    __mmask16 some = (__mmask16)(random_word() | 0x5555);
    if (form == 0)
        _mm512_mask_i32scatter_epi32(area, some, where, value, 8);
    else if (form == 1)
        _mm512_i32scatter_epi64(area + 8L * SIZE, _mm512_castsi512_si256(back), value, 8);
    else if (form == 2)
        _mm512_i64scatter_epi32(
            NULL, _mm512_add_epi64(_mm512_slli_epi64(wide, 3), _mm512_set1_epi64((long long)area)),
            _mm512_castsi512_si256(value), 1);
    else if (form == 3)
        _mm256_i64scatter_epi64(area, _mm512_castsi512_si256(wide), _mm512_castsi512_si256(value),
                                8);
    else
        __asm__ volatile("lea 64(%0), %%r13; vmovdqa64 %1, %%zmm29; kxnorw %%k6, %%k6, %%k6;"
                         "vscatterdps %2, -64(%%r13, %%zmm29, 8)%{%%k6%}" ::"r"(area),
                         "v"(where), "v"(value)
                         : "r13", "xmm29", "k6", "memory");
}

// What a scatter stores before the element that faults stays stored.
CASE(scatter_faults_halfway)
{
    NEEDS_AVX512();
    make_twins();
    handle(SIGSEGV, open_page, 0);
    for (volatile int i = 0; i < 80; i++) {
        char *area = i & 1 ? mixed : plain;
        gives_up = i & 2;
        CHECK(!mprotect(closed_page = area + 2 * PAGE, PAGE, PROT_READ));
        if (!sigsetjmp(out, 1))
            scatter_in_every_form(area, i / 4 % 5);
        CHECK(!mprotect(closed_page, PAGE, RW));
        show_bytes("after", area, SIZE);
    }
}

static _Alignas(PAGE) char nearby[PAGE] __attribute__((used));

AVX512 static uint64_t use_nearby(uint64_t noise)
{
    __m512i value = _mm512_set1_epi64((long long)noise);
    __asm__ volatile(
        "vmovdqu8 %0, nearby(%%rip)%{%1%}; vpternlogq $0x96, nearby + 8(%%rip)%{1to8%}, %0, %0;"
        "vpshufd $0x1b, nearby + 64(%%rip), %%zmm27; vpaddq %%zmm27, %0, %0;"
        "vextracti32x4 $2, %0, nearby + 80(%%rip); vpcmpub $1, nearby(%%rip), %0, %%k7;"
        "kmovq %%k7, nearby + 64(%%rip)"
        : "+v"(value)
        : "Yk"((__mmask64)noise)
        : "xmm27", "k7", "memory");
    return (uint64_t)_mm512_reduce_add_epi64(value);
}

CASE(operands_relative_to_the_pc)
{
    NEEDS_AVX512();
    uint64_t noise = random_word(), results[2] = {0};
    for (int shared = 0; shared < 2; shared++) {
        for (uint64_t i = 1; i < 50; i++)
            results[shared] += use_nearby(noise * i);
        CHECK(mmap(nearby, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == nearby);
    }
    CHECK(results[0] == results[1]);
    SHOW(results[0]);
}

struct all_registers {
    _Alignas(64) uint8_t zmm[32][64];
    uint64_t k[8];
};

#define EACH_ZMM(code)                                                                             \
    ".irp "                                                                                        \
    "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,"        \
    "31\n" code "\n.endr\n"
#define EACH_MASK(code) ".irp n,0,1,2,3,4,5,6,7\n" code "\n.endr\n"
#define LOAD_ALL                                                                                   \
    EACH_ZMM("vmovdqa64 \\n * 64(%0), %%zmm\\n") EACH_MASK("kmovq 2048 + \\n * 8(%0), %%k\\n")
#define STORE_ALL                                                                                  \
    EACH_ZMM("vmovdqa64 %%zmm\\n, \\n * 64(%1)") EACH_MASK("kmovq %%k\\n, 2048 + \\n * 8(%1)")

static volatile int interruptions;

// This file's other code is built without these registers, or loads them afresh.
static void spoil_registers(int number, siginfo_t *info, void *context)
{
    static const struct all_registers other = {.k = {1, 2, 3, 4, 5, 6, 7, 8}};
    (void)info;
    __asm__ volatile(LOAD_ALL ::"r"(&other));
    if (number == SIGILL)
        REGISTERS(context)[REG_RIP] += 2;
    else
        interruptions++;
}

__attribute__((noinline)) static void *keep_all(void *shared)
{
    struct all_registers before = {0}, after = {0};
    randomise(&before, offsetof(struct all_registers, k) + sizeof before.k);
    __asm__ volatile(LOAD_ALL "1: ud2; mov $24, %%eax; syscall; rdtsc; incl (%3); mov $9999, %%ecx;"
                              "2: loop 2b; cmpl $20, %2; jl 1b\n" STORE_ALL::"r"(&before),
                     "r"(&after), "m"(interruptions), "r"(shared)
                     : "rax", "rcx", "rdx", "r11", "memory");
    CHECK(!memcmp(&before, &after, sizeof before));
    SHOW_BYTES(after);
    return NULL;
}

CASE(every_register_survives)
{
    NEEDS_AVX512();
    void *shared = map(PAGE, RW, MAP_SHARED, -1);
    handle(SIGILL, spoil_registers, 0);
    handle(SIGALRM, spoil_registers, SA_RESTART);
    alarm_every(1000);
    pthread_t other = start_thread(keep_all, shared);
    keep_all(shared);
    join(other);
}
