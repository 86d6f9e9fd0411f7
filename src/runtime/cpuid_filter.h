// What a recorded program is told about the processor. Freestanding.
#pragma once

#include <cpuid.h>
#include <stdint.h>

// `r` is eax, ebx, ecx and edx. A level of 2 or 3 leaves only that x86-64 level's features.
static inline void cpuid_filter(uint32_t leaf, uint32_t subleaf, unsigned level, uint32_t r[4])
{
    const uint32_t hypervisor = 1U << 31, fast_strings = 1U << 9;
    const uint32_t amx = 1U << 22 | 1U << 24 | 1U << 25;
    if (leaf == 7 && subleaf == 0) {
        r[1] &= ~(uint32_t)(bit_RTM | 1U << 4); // transactions abort unpredictably
        r[3] &= ~amx;                           // tile registers are not kept in a trace
    }
    if (leaf == 7 && subleaf == 1) {
        r[3] &= ~(1U << 21);                     // nor are APX's
        r[0] &= ~(1U << 3 | 1U << 7 | 1U << 31); // the decoder lacks RAO-INT, CMPccXADD and MOVRS
    }
    if (leaf == 0x24 && subleaf == 0 && (r[1] & 0xff) > 1) // and AVX10.2
        r[1] = (r[1] & ~0xffU) | 1;
    if (!level)
        return;
    if (leaf == 1) {
        uint32_t v2 = bit_SSE3 | bit_SSSE3 | bit_CMPXCHG16B | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT;
        uint32_t v3 = bit_FMA | bit_MOVBE | bit_XSAVE | bit_OSXSAVE | bit_AVX | bit_F16C;
        r[2] &= hypervisor | v2 | (level > 2 ? v3 : 0);
    } else if (leaf == 7) {
        r[1] &= subleaf ? 0 : fast_strings | (level > 2 ? bit_BMI | bit_AVX2 | bit_BMI2 : 0);
        r[0] = r[2] = r[3] = 0;
    } else if (leaf == 0xd && subleaf == 1) {
        r[0] = 0; // the compacted form names parts that an older processor would refuse
    } else if (leaf == 0x80000001) {
        r[2] &= bit_LAHF_LM | 1U << 22 /* topology */ | (level > 2 ? bit_LZCNT : 0);
    } else if (leaf == 0x80000008) {
        r[1] = 0;
    }
}
