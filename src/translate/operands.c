// What memory and registers a decoded instruction uses.
#include <string.h>

#include "base/common.h"
#include "translate/instruction.h"
#include "translate/lanes.h"

enum {
    XSAVE_AREA_BOUND = 2696 // the end of the last part that a program saves in practice, PKRU
};

bool instruction_rip_operand(const struct instruction *instruction, uint64_t *address)
{
    int32_t displacement;
    if (!instruction->shape.rip_offset)
        return false;
    memcpy(&displacement, instruction->bytes + instruction->shape.rip_offset, sizeof displacement);
    *address = instruction->pc + instruction->length + displacement;
    if (instruction->shape.narrow)
        *address = (uint32_t)*address;
    return true;
}

static uint8_t gpr_number(ZydisRegister name)
{
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    bool general = whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15;
    return general ? (uint8_t)(whole - ZYDIS_REGISTER_RAX) : NO_REGISTER;
}

static bool is_bit_string(const ZydisDecodedInstruction *decoded)
{
    return decoded->meta.category == ZYDIS_CATEGORY_BITBYTE &&
           decoded->operand_count_visible == 2 && !decoded->raw.imm[0].size;
}

static uint16_t describe_flags(const ZydisDecodedInstruction *decoded,
                               const ZydisDecodedOperand *operand)
{
    bool repeated = decoded->attributes &
                    (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE);
    bool masked = decoded->avx.mask.reg > ZYDIS_REGISTER_K0 ||
                  strstr(ZydisMnemonicGetString(decoded->mnemonic), "maskmov");
    bool atomic =
        decoded->attributes & ZYDIS_ATTRIB_HAS_LOCK || decoded->mnemonic == ZYDIS_MNEMONIC_XCHG;
    bool irregular = is_bit_string(decoded) || operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB ||
                     decoded->mnemonic == ZYDIS_MNEMONIC_XLAT;
    return (uint16_t)((operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ ? OPERAND_READ : 0) |
                      (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE ? OPERAND_WRITE : 0) |
                      (operand->mem.segment == ZYDIS_REGISTER_FS ? OPERAND_FS : 0) |
                      (operand->mem.segment == ZYDIS_REGISTER_GS ? OPERAND_GS : 0) |
                      (atomic ? OPERAND_ATOMIC : 0) | (masked ? OPERAND_MASKED : 0) |
                      (repeated ? OPERAND_REPEATED : 0) | (irregular ? OPERAND_IRREGULAR : 0));
}

static struct operand describe(const struct instruction *instruction,
                               const ZydisDecodedOperand *operands,
                               const ZydisDecodedOperand *operand)
{
    const ZydisDecodedInstruction *decoded = &instruction->decoded;
    struct operand out = {
        .displacement = operand->mem.disp.value,
        .size = operand->size / 8,
        .flags = describe_flags(decoded, operand),
        .base = gpr_number(operand->mem.base),
        .index = gpr_number(operand->mem.index),
        .scale = MAX(operand->mem.scale, 1),
    };
    uint64_t address;
    bool on_stack = operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
                    operand->mem.segment == ZYDIS_REGISTER_SS;
    if (on_stack)
        out.displacement = out.flags & OPERAND_WRITE ? -(int64_t)out.size : 0;
    else if (instruction_rip_operand(instruction, &address))
        out.displacement = (int64_t)address;
    else if (decoded->address_width == 32)
        out.flags |= OPERAND_32_BIT;
    if (decoded->mnemonic == ZYDIS_MNEMONIC_POP && !on_stack && out.base == RSP)
        out.displacement += out.size; // it counts from where the pop leaves the stack
    if (decoded->meta.category == ZYDIS_CATEGORY_XSAVE ||
        decoded->meta.category == ZYDIS_CATEGORY_XSAVEOPT)
        out.size = XSAVE_AREA_BOUND;
    if (is_bit_string(decoded)) {
        out.flags |= OPERAND_BIT_STRING;
        out.selector = gpr_number(operands[1].reg.value) & 15U;
    }
    lanes_describe(decoded, operands, operand, &out);
    return out;
}

unsigned instruction_accesses(const struct instruction *instruction,
                              struct operand out[MAX_OPERANDS])
{
    struct instruction storage;
    instruction = instruction_in_full(instruction, &storage);
    ZydisInstructionCategory category = instruction->decoded.meta.category;
    if (category == ZYDIS_CATEGORY_NOP || category == ZYDIS_CATEGORY_WIDENOP ||
        category == ZYDIS_CATEGORY_PREFETCH)
        return 0;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    unsigned total = instruction_operands(instruction, operands), count = 0;
    for (unsigned i = 0; i < total && count < MAX_OPERANDS; i++)
        if (operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY &&
            (operands[i].mem.type == ZYDIS_MEMOP_TYPE_MEM ||
             operands[i].mem.type == ZYDIS_MEMOP_TYPE_VSIB))
            out[count++] = describe(instruction, operands, &operands[i]);
    return count;
}

unsigned instruction_branch_source(const struct instruction *instruction, struct operand *memory)
{
    struct instruction storage;
    instruction = instruction_in_full(instruction, &storage);
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ASSERT(instruction_operands(instruction, operands));
    if (operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER)
        return gpr_number(operands[0].reg.value);
    *memory = describe(instruction, operands, &operands[0]);
    return NO_REGISTER;
}

uint16_t instruction_registers(const struct instruction *instruction, bool only_written)
{
    struct instruction storage;
    instruction = instruction_in_full(instruction, &storage);
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    unsigned total = instruction_operands(instruction, operands), set = 0;
    for (unsigned i = 0; i < total; i++) {
        if (operands[i].type != ZYDIS_OPERAND_TYPE_REGISTER ||
            (only_written && !(operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)))
            continue;
        uint8_t number = gpr_number(operands[i].reg.value);
        if (number != NO_REGISTER)
            set |= 1U << number;
    }
    return (uint16_t)set;
}

unsigned instruction_rebase(const struct instruction *instruction, enum gpr base,
                            uint8_t out[ZYDIS_MAX_INSTRUCTION_LENGTH])
{
    struct instruction storage;
    instruction = instruction_in_full(instruction, &storage);
    const ZydisDecodedInstruction *decoded = &instruction->decoded;
    unsigned modrm = decoded->raw.modrm.offset;
    memcpy(out, instruction->bytes, modrm);

    // Turn off the bits that extend the base and index registers; VEX and its kin invert them.
    for (unsigned i = 0; i < decoded->raw.prefix_count; i++) {
        if (out[i] == 0x67)
            out[i] = 0x3e; // a prefix that does nothing
        else if (out[i] >> 4 == 4)
            out[i] &= 0xfc;
    }
    unsigned escape = decoded->raw.prefix_count;
    if (decoded->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY &&
        decoded->encoding != ZYDIS_INSTRUCTION_ENCODING_3DNOW && out[escape] != 0xc5)
        out[escape + 1] |= 0x60;

    out[modrm] = (uint8_t)((instruction->bytes[modrm] & 0x38) | base);
    unsigned rest =
        modrm + 1 + !!(decoded->attributes & ZYDIS_ATTRIB_HAS_SIB) + decoded->raw.disp.size / 8;
    memcpy(out + modrm + 1, instruction->bytes + rest, instruction->length - rest);
    return modrm + 1 + instruction->length - rest;
}
