// Recognises instructions by heads that the decoder has seen before.
#include <string.h>

#include "base/common.h"
#include "translate/instruction.h"

enum {
    LONGEST_HEAD = 6
};

static uint64_t key_of(uint64_t first_bytes, unsigned head_size)
{
    return first_bytes << (64 - 8 * head_size) | head_size;
}

static struct known_head *place_of(struct shape_memo *memo, uint64_t key)
{
    uint64_t hash = (key ^ key >> 32) * 0x9e3779b97f4a7c15;
    return &memo->heads[(hash >> 32) % COUNT_OF(memo->heads)];
}

// The meaning of the other kinds, and of 3DNow!, can depend on an immediate.
static void remember(struct shape_memo *memo, uint64_t first_bytes,
                     const struct instruction *instruction)
{
    const ZydisDecodedInstruction *decoded = &instruction->decoded;
    if (instruction->kind > INSTRUCTION_RETURN || instruction->shape.target_size == 2 ||
        decoded->encoding == ZYDIS_INSTRUCTION_ENCODING_3DNOW)
        return;
    unsigned head_size = decoded->raw.disp.size     ? decoded->raw.disp.offset
                         : decoded->raw.imm[0].size ? decoded->raw.imm[0].offset
                                                    : decoded->length;
    if (head_size > LONGEST_HEAD)
        return;
    uint64_t key = key_of(first_bytes, head_size);
    *place_of(memo, key) = (struct known_head){key, instruction->shape};
}

// No head begins another, so the order of the tries is only that of their likelihood.
static const struct shape *recall(struct shape_memo *memo, uint64_t first_bytes)
{
    static const uint8_t sizes[LONGEST_HEAD] = {3, 1, 2, 4, 5, 6};
#pragma GCC unroll 6
    for (size_t i = 0; i < LONGEST_HEAD; i++) {
        uint64_t key = key_of(first_bytes, sizes[i]);
        const struct known_head *known = place_of(memo, key);
        if (known->key == key)
            return &known->shape;
    }
    return NULL;
}

static uint64_t target_of(const struct instruction *branch)
{
    const uint8_t *field = branch->bytes + branch->length - branch->shape.target_size;
    int32_t distance = field[0] - 2 * (field[0] & 0x80);
    if (branch->shape.target_size == sizeof distance)
        memcpy(&distance, field, sizeof distance);
    return branch->pc + branch->length + distance;
}

bool instruction_skim(struct shape_memo *memo, uint64_t pc, const uint8_t *bytes, size_t available,
                      struct instruction *out)
{
    uint64_t first_bytes;
    if (available < ZYDIS_MAX_INSTRUCTION_LENGTH)
        return instruction_decode(pc, bytes, available, out);
    memcpy(&first_bytes, bytes, sizeof first_bytes);
    const struct shape *shape = recall(memo, first_bytes);
    if (!shape) {
        if (!instruction_decode(pc, bytes, available, out))
            return false;
        remember(memo, first_bytes, out);
        return true;
    }
    out->pc = pc;
    out->bytes = bytes;
    out->length = shape->length;
    out->kind = (enum instruction_kind)shape->kind;
    out->shape = *shape;
    out->skimmed = true;
    out->target = shape->target_size ? target_of(out) : 0;
    return true;
}
