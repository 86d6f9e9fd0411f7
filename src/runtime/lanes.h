// The bytes that a masked access, a gather or a scatter really touches. Freestanding.
#pragma once

#include "runtime/abi.h"
#include "runtime/vectors.h"

enum {
    MOST_LANES = 64,
    OPERAND_HAS_LANES = OPERAND_BY_OPMASK | OPERAND_BY_SIGNS,
};

static inline unsigned lane_size(const struct operand *operand)
{
    return 1U << operand->lane_shift;
}

// A bit for each lane of memory.
static inline uint64_t lanes_chosen(const struct operand *operand,
                                    const struct packed_vectors *vectors)
{
    unsigned size = lane_size(operand), count = operand->size / size, packed = 0;
    uint64_t chosen = 0;
    for (unsigned lane = 0; lane < count && lane < MOST_LANES; lane++) {
        bool is_chosen = operand->flags & OPERAND_BY_OPMASK
                             ? vectors->opmask[operand->selector % 8] >> lane & 1
                             : vector_byte(vectors, operand->selector, (lane + 1) * size - 1) >> 7;
        if (is_chosen)
            chosen |= (uint64_t)1 << (operand->flags & OPERAND_COMPRESSED ? packed++ : lane);
    }
    return chosen;
}

// `first` is the operand's address without a vector index.
static inline uint64_t lane_address(const struct operand *operand, uint64_t first, unsigned lane,
                                    const struct packed_vectors *vectors)
{
    if (!(operand->flags & OPERAND_VECTOR_INDEX))
        return first + (uint64_t)lane * lane_size(operand);
    unsigned size = operand->flags & OPERAND_WIDE_INDEX ? 8 : 4;
    uint64_t index = 0;
    for (unsigned i = 0; i < size; i++)
        index |= (uint64_t)vector_byte(vectors, operand->index, lane * size + i) << 8 * i;
    return first + (size == 8 ? index : (uint64_t)(int32_t)index) * operand->scale;
}
