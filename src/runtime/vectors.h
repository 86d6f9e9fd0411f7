// The x87, SSE, AVX and AVX-512 registers. Processors lay out XSAVE areas differently, so a trace
// holds them in one packed form. Freestanding.
#pragma once

#include <cpuid.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    XSTATE_KEPT = 0xe7, // x87, SSE, AVX, and AVX-512's three parts
    XSTATE_PARTS = 8,
    XSTATE_MAX_SIZE = 2688,
    MXCSR_INITIAL = 0x1f80,
    X87_CONTROL_INITIAL = 0x37f,
};

struct legacy_vectors {
    uint16_t control, status, tags, opcode;
    uint64_t last_pc, last_operand;
    uint32_t mxcsr, mxcsr_mask;
    uint8_t st[8][16], xmm[16][16];
    uint8_t reserved[48];
    uint8_t software[48]; // the kernel describes a signal frame here
};

// A part that is in its initial state holds zeroes.
struct packed_vectors {
    struct legacy_vectors legacy;
    uint8_t ymm_high[16][16];
    uint64_t opmask[8];
    uint8_t zmm_high[16][32];
    uint8_t zmm_upper[16][64];
};

static inline uint8_t vector_byte(const struct packed_vectors *vectors, unsigned number,
                                  uint64_t at)
{
    if (at >= sizeof vectors->zmm_upper[0])
        return 0;
    if (number >= 16)
        return vectors->zmm_upper[number % 16][at];
    return at < 16   ? vectors->legacy.xmm[number][at]
           : at < 32 ? vectors->ymm_high[number][at - 16]
                     : vectors->zmm_high[number][at - 32];
}

// This processor's standard form.
struct xsave_area {
    _Alignas(64) struct legacy_vectors legacy;
    uint64_t in_use, header[7];
    uint8_t extended[XSTATE_MAX_SIZE - 576];
};

struct xsave_layout {
    uint32_t parts; // 0 where there is only FXSAVE
    uint32_t size;
    uint32_t offset[XSTATE_PARTS];
};

static inline void xsave_layout_read(struct xsave_layout *layout)
{
    unsigned a, b, c, d;
    layout->parts = 0;
    layout->size = sizeof(struct legacy_vectors);
    __cpuid(1, a, b, c, d);
    if (!(c & bit_OSXSAVE))
        return;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    layout->parts = a & XSTATE_KEPT;
    layout->size += 64;
    for (unsigned part = 2; part < XSTATE_PARTS; part++) {
        if (!(layout->parts >> part & 1))
            continue;
        __cpuid_count(0xd, part, a, b, c, d);
        layout->offset[part] = b;
        layout->size = a + b;
    }
}

static inline void vectors_save(const struct xsave_layout *layout, struct xsave_area *area)
{
    if (layout->parts)
        __asm__ volatile("xsave64 %0" : "+m"(*area) : "a"(layout->parts), "d"(0));
    else
        __asm__ volatile("fxsave64 %0" : "+m"(*area));
}

static inline void vectors_load(const struct xsave_layout *layout, const struct xsave_area *area)
{
    if (layout->parts)
        __asm__ volatile("xrstor64 %0" : : "m"(*area), "a"(layout->parts), "d"(0));
    else
        __asm__ volatile("fxrstor64 %0" : : "m"(*area));
}

static inline void vectors_initial(struct xsave_area *area)
{
    __builtin_memset(area, 0, __builtin_offsetof(struct xsave_area, extended));
    area->legacy.control = X87_CONTROL_INITIAL;
    area->legacy.mxcsr = MXCSR_INITIAL;
}

static inline uint8_t *packed_part(struct packed_vectors *packed, unsigned part, unsigned *size)
{
    static const struct {
        uint16_t offset, size;
    } places[XSTATE_PARTS] = {
        [2] = {__builtin_offsetof(struct packed_vectors, ymm_high), sizeof packed->ymm_high},
        [5] = {__builtin_offsetof(struct packed_vectors, opmask), sizeof packed->opmask},
        [6] = {__builtin_offsetof(struct packed_vectors, zmm_high), sizeof packed->zmm_high},
        [7] = {__builtin_offsetof(struct packed_vectors, zmm_upper), sizeof packed->zmm_upper},
    };
    *size = places[part].size;
    return (uint8_t *)packed + places[part].offset;
}

static inline void vectors_pack(const struct xsave_layout *layout, const struct xsave_area *area,
                                struct packed_vectors *packed)
{
    uint64_t in_use = layout->parts ? area->in_use & layout->parts : 3;
    __builtin_memset(packed, 0, sizeof *packed);
    packed->legacy.control = X87_CONTROL_INITIAL;
    if (in_use & 1)
        __builtin_memcpy(packed, area, __builtin_offsetof(struct legacy_vectors, xmm));
    if (in_use & 2)
        __builtin_memcpy(packed->legacy.xmm, area->legacy.xmm, sizeof area->legacy.xmm);
    packed->legacy.mxcsr = area->legacy.mxcsr;
    packed->legacy.last_pc = packed->legacy.last_operand = 0; // would be translated addresses
    for (unsigned part = 2, size; part < XSTATE_PARTS; part++) {
        uint8_t *place = packed_part(packed, part, &size);
        if (in_use >> part & 1)
            __builtin_memcpy(place, (const uint8_t *)area + layout->offset[part], size);
    }
}

// Parts that hold only zeroes stay unused: live upper halves would slow SSE code down.
static inline void vectors_unpack(const struct xsave_layout *layout, struct packed_vectors *packed,
                                  struct xsave_area *area)
{
    vectors_initial(area);
    area->legacy = packed->legacy;
    area->legacy.mxcsr &= 0xffff; // a reserved bit would fault
    area->in_use = 3;
    for (unsigned part = 2, size; part < XSTATE_PARTS; part++) {
        const uint8_t *place = packed_part(packed, part, &size);
        uint8_t any = 0;
        for (unsigned i = 0; i < size; i++)
            any |= place[i];
        if (any && layout->parts >> part & 1) {
            __builtin_memcpy((uint8_t *)area + layout->offset[part], place, size);
            area->in_use |= 1U << part;
        }
    }
}
