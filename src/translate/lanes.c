#include "translate/lanes.h"

#include <string.h>

// The processor's manual calls it fault suppression. The others, such as permutations, mask only
// their result.
static bool reads_only_chosen_lanes(const ZydisDecodedInstruction *decoded,
                                    const ZydisDecodedOperand *result,
                                    const ZydisDecodedOperand *memory)
{
    switch (decoded->meta.exception_class) {
    case ZYDIS_EXCEPTION_CLASS_E1:
    case ZYDIS_EXCEPTION_CLASS_E2:
    case ZYDIS_EXCEPTION_CLASS_E4:
    case ZYDIS_EXCEPTION_CLASS_E5:
    case ZYDIS_EXCEPTION_CLASS_E11:
        return decoded->avx.broadcast.mode == ZYDIS_BROADCAST_MODE_INVALID &&
               (ZydisRegisterGetClass(result->reg.value) == ZYDIS_REGCLASS_MASK ||
                result->element_count == memory->element_count);
    case ZYDIS_EXCEPTION_CLASS_E3: // scalars
    case ZYDIS_EXCEPTION_CLASS_E10:
        return memory->element_count == 1;
    default:
        return false;
    }
}

static void choose(struct operand *out, uint16_t how, ZydisRegister selector, unsigned lane_size)
{
    out->flags |= how;
    out->selector = (unsigned)ZydisRegisterGetId(selector) & 15U;
    out->lane_shift = (unsigned)__builtin_ctz(lane_size) & 3U;
}

// The opcode's low bit gives the size of an index, and W that of the data.
static void describe_scattered(const ZydisDecodedInstruction *decoded,
                               const ZydisDecodedOperand *operands,
                               const ZydisDecodedOperand *memory, struct operand *out)
{
    bool is_evex = decoded->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX;
    bool has_wide_index = decoded->opcode & 1;
    unsigned size = (is_evex ? decoded->raw.evex.W : decoded->raw.vex.W) ? 8 : 4;
    out->size = (uint16_t)(decoded->avx.vector_length / 8 / (has_wide_index ? 8 : size) * size);
    out->index = (uint8_t)ZydisRegisterGetId(memory->mem.index);
    out->flags |= OPERAND_VECTOR_INDEX | (has_wide_index ? OPERAND_WIDE_INDEX : 0);
    choose(out, is_evex ? OPERAND_BY_OPMASK : OPERAND_BY_SIGNS,
           is_evex ? decoded->avx.mask.reg : operands[2].reg.value, size);
}

void lanes_describe(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operands,
                    const ZydisDecodedOperand *memory, struct operand *out)
{
    if (memory->mem.type == ZYDIS_MEMOP_TYPE_VSIB) {
        describe_scattered(decoded, operands, memory, out);
        return;
    }
    switch (decoded->mnemonic) {
    case ZYDIS_MNEMONIC_MASKMOVDQU:
    case ZYDIS_MNEMONIC_VMASKMOVDQU:
        choose(out, OPERAND_BY_SIGNS, operands[1].reg.value, 1);
        return;
    case ZYDIS_MNEMONIC_VMASKMOVPS:
    case ZYDIS_MNEMONIC_VPMASKMOVD:
        choose(out, OPERAND_BY_SIGNS, operands[1].reg.value, 4);
        return;
    case ZYDIS_MNEMONIC_VMASKMOVPD:
    case ZYDIS_MNEMONIC_VPMASKMOVQ:
        choose(out, OPERAND_BY_SIGNS, operands[1].reg.value, 8);
        return;
    default:
        break;
    }
    if (decoded->avx.mask.reg <= ZYDIS_REGISTER_K0 || memory->element_size < 8 ||
        memory->element_size > 64 ||
        (memory != operands && !reads_only_chosen_lanes(decoded, operands, memory)))
        return;
    const char *name = ZydisMnemonicGetString(decoded->mnemonic);
    bool is_compressed = strstr(name, "compress") || strstr(name, "expand");
    choose(out, OPERAND_BY_OPMASK | (is_compressed ? OPERAND_COMPRESSED : 0), decoded->avx.mask.reg,
           memory->element_size / 8);
}
