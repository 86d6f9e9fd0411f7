// Accesses that touch only some of their operand. Each function works on its own row of `rows`,
// whose zeroes it writes back, so no change of value gives it away.
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define CASE(features) __attribute__((noipa, target(features))) static void
#define AVX512 "avx512f,avx512bw,avx512vl"

_Alignas(64) char rows[16][256];
volatile uint64_t pattern = 0x8d; // lanes 0, 2, 3 and 7
__m512i sink;

CASE("sse2") bytes_by_sign(char *row)
{
    _mm_maskmoveu_si128(_mm_setzero_si128(), _mm_set_epi64x(0xff00, 0x8080), row);
}

CASE("sse2") bit_string(char *row)
{
    __asm__ volatile("btrl %1, %0" : "+m"(row[128]) : "r"(-33) : "memory");
    __asm__ volatile("btq %1, %0" : : "m"(row[0]), "r"(1000L) : "memory");
}

CASE("avx2") words_by_sign(char *row)
{
    __m256i mask = _mm256_setr_epi32(-1, 0, -1, -1, 1, 0, 0, -1);
    _mm256_maskstore_epi32((int *)row, mask, _mm256_maskload_epi32((int *)(row + 64), mask));
}

CASE("avx2") gather_by_sign(char *row)
{
    *(__m256i *)&sink = _mm256_mask_i32gather_epi64(_mm256_setzero_si256(), (long long *)(row + 64),
                                                    _mm_setr_epi32(20, 1, -3, 9),
                                                    _mm256_setr_epi64x(-1, 0, -1, -1), 8);
}

CASE(AVX512) masked_bytes(char *row)
{
    _mm512_mask_storeu_epi8(row, pattern << 56, _mm512_maskz_loadu_epi8(pattern, row + 64));
}

CASE(AVX512) no_lane(char *row)
{
    _mm512_mask_storeu_epi64(row, (__mmask8)(pattern >> 8), _mm512_setzero_si512());
}

CASE(AVX512) narrowed(char *row)
{
    _mm512_mask_cvtepi64_storeu_epi16(row, (__mmask8)pattern, _mm512_setzero_si512());
}

CASE(AVX512) compressed(char *row)
{
    __mmask16 mask = (__mmask16)pattern;
    _mm512_mask_compressstoreu_epi32(row, mask, _mm512_maskz_expandloadu_epi32(mask, row + 64));
}

CASE(AVX512) scattered(char *row)
{
    _mm512_mask_i64scatter_epi32(row, (__mmask8)pattern,
                                 _mm512_setr_epi64(50, 1, 9, 30, 2, 3, 4, 5),
                                 _mm256_setzero_si256(), 4);
}

CASE(AVX512) operands(char *row)
{
    __asm__ volatile("kmovq %1, %%k1\n"
                     "vpcmpeqw (%0), %%ymm20, %%k2%{%%k1%}\n"
                     "vpermq 64(%0), %%zmm20, %%zmm21%{%%k1%}\n"
                     "vpmovzxbd 128(%0), %%zmm21%{%%k1%}"
                     :
                     : "r"(row), "r"(pattern)
                     : "k1", "k2", "xmm21", "memory");
}

CASE("sse2") library(char *row)
{
    void *(*volatile fill)(void *, int, size_t) = memset;
    fill(row + 3, 0, 5);
}

int main(void)
{
    library(rows[0]);
    bytes_by_sign(rows[1]);
    bit_string(rows[2]);
    if (__builtin_cpu_supports("avx2")) {
        words_by_sign(rows[3]);
        gather_by_sign(rows[4]);
    }
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
        masked_bytes(rows[5]);
        no_lane(rows[6]);
        narrowed(rows[7]);
        compressed(rows[8]);
        scattered(rows[9]);
        operands(rows[10]);
    }
}
