#include "translate/instruction.h"

#include <string.h>

#include "base/common.h"

enum {
    XSAVE_AREA_BOUND = 2696 // the end of the last part that a program saves in practice, PKRU
};

static const ZydisDecoder *decoder(void)
{
    static _Thread_local ZydisDecoder instance;
    static _Thread_local bool ready;
    if (!ready)
        ZydisDecoderInit(&instance, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ready = true;
    return &instance;
}

// Operands cost as much to decode as the rest, and few instructions need them.
static unsigned decode_operands(const struct instruction *instruction,
                                ZydisDecodedOperand out[ZYDIS_MAX_OPERAND_COUNT])
{
    uint8_t count = instruction->decoded.operand_count;
    if (!count || ZYAN_FAILED(ZydisDecoderDecodeOperands(decoder(), &instruction->context,
                                                         &instruction->decoded, out, count)))
        return 0;
    return count;
}

static enum instruction_kind classify_transfer(const ZydisDecodedInstruction *decoded,
                                               enum instruction_kind direct,
                                               enum instruction_kind indirect)
{
    if (decoded->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR)
        return INSTRUCTION_32_BIT;
    return decoded->raw.imm[0].is_relative ? direct : indirect;
}

static enum instruction_kind classify(const ZydisDecodedInstruction *decoded)
{
    switch (decoded->mnemonic) {
    case ZYDIS_MNEMONIC_JMP:
        return classify_transfer(decoded, INSTRUCTION_JUMP, INSTRUCTION_INDIRECT_JUMP);
    case ZYDIS_MNEMONIC_CALL:
        return classify_transfer(decoded, INSTRUCTION_CALL, INSTRUCTION_INDIRECT_CALL);
    case ZYDIS_MNEMONIC_RET:
        return classify_transfer(decoded, INSTRUCTION_RETURN, INSTRUCTION_RETURN);
    case ZYDIS_MNEMONIC_LOOP:
    case ZYDIS_MNEMONIC_LOOPE:
    case ZYDIS_MNEMONIC_LOOPNE:
    case ZYDIS_MNEMONIC_JRCXZ:
    case ZYDIS_MNEMONIC_JECXZ:
        return INSTRUCTION_SHORT_BRANCH;
    case ZYDIS_MNEMONIC_SYSCALL:
        return INSTRUCTION_SYSCALL;
    case ZYDIS_MNEMONIC_CPUID:
        return INSTRUCTION_CPUID;
    case ZYDIS_MNEMONIC_IRETQ:
        return INSTRUCTION_IRET;
    case ZYDIS_MNEMONIC_XBEGIN:
        return INSTRUCTION_TRANSACTION;
    case ZYDIS_MNEMONIC_RDTSC:
    case ZYDIS_MNEMONIC_RDTSCP:
    case ZYDIS_MNEMONIC_RDRAND:
    case ZYDIS_MNEMONIC_RDSEED:
    case ZYDIS_MNEMONIC_RDPID:
    case ZYDIS_MNEMONIC_RDPMC:
    case ZYDIS_MNEMONIC_RDPRU:
    case ZYDIS_MNEMONIC_RDPKRU:
    case ZYDIS_MNEMONIC_WRPKRU:
    case ZYDIS_MNEMONIC_XGETBV:
    case ZYDIS_MNEMONIC_XTEST:
    case ZYDIS_MNEMONIC_LSL:
    case ZYDIS_MNEMONIC_LAR:
    case ZYDIS_MNEMONIC_VERR:
    case ZYDIS_MNEMONIC_VERW:
    case ZYDIS_MNEMONIC_SGDT:
    case ZYDIS_MNEMONIC_SIDT:
    case ZYDIS_MNEMONIC_SLDT:
    case ZYDIS_MNEMONIC_SMSW:
    case ZYDIS_MNEMONIC_STR:
    case ZYDIS_MNEMONIC_TPAUSE:
    case ZYDIS_MNEMONIC_UMWAIT:
    // What these store depends on which registers the processor knows to be unused, and holds
    // the translated address of the last x87 instruction.
    case ZYDIS_MNEMONIC_FXSAVE:
    case ZYDIS_MNEMONIC_FXSAVE64:
    case ZYDIS_MNEMONIC_XSAVE:
    case ZYDIS_MNEMONIC_XSAVE64:
    case ZYDIS_MNEMONIC_XSAVEC:
    case ZYDIS_MNEMONIC_XSAVEC64:
    case ZYDIS_MNEMONIC_XSAVEOPT:
    case ZYDIS_MNEMONIC_XSAVEOPT64:
        return INSTRUCTION_INPUT;
    case ZYDIS_MNEMONIC_FNSTENV:
    case ZYDIS_MNEMONIC_FNSAVE:
        return INSTRUCTION_X87_STATE;
    case ZYDIS_MNEMONIC_INT:
        if (decoded->raw.imm[0].value.u == 0x80)
            return INSTRUCTION_32_BIT;
        return decoded->raw.imm[0].value.u == 3 ? INSTRUCTION_TRAP : INSTRUCTION_FAULT;
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
        return INSTRUCTION_TRAP;
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_HLT:
        return INSTRUCTION_FAULT;
    case ZYDIS_MNEMONIC_SYSENTER:
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
        return INSTRUCTION_32_BIT;
    default:
        return decoded->raw.imm[0].is_relative ? INSTRUCTION_BRANCH : INSTRUCTION_PLAIN;
    }
}

// New instructions arrive behind VEX, EVEX and REX2 prefixes and in the three-byte opcode maps.
static bool may_be_newer(const uint8_t *bytes, size_t available)
{
    size_t i = 0;
    while (i + 2 < available &&
           (bytes[i] == 0x66 || (bytes[i] & 0xfe) == 0xf2 || bytes[i] >> 4 == 4))
        i++;
    return bytes[i] == 0xc4 || bytes[i] == 0xc5 || bytes[i] == 0x62 || bytes[i] == 0xd5 ||
           (bytes[i] == 0x0f && i + 1 < available && (bytes[i + 1] & 0xfd) == 0x38);
}

static bool has_memory_operand(const ZydisDecodedInstruction *decoded)
{
    return decoded->attributes & ZYDIS_ATTRIB_HAS_MODRM && decoded->raw.modrm.mod != 3;
}

static enum flag_cover flag_cover(const struct instruction *instruction)
{
    bool memory = has_memory_operand(&instruction->decoded);
    if (instruction->kind != INSTRUCTION_PLAIN)
        return COVER_NONE;
    switch (instruction->decoded.mnemonic) {
    case ZYDIS_MNEMONIC_CMP:
    case ZYDIS_MNEMONIC_TEST:
        return memory ? COVER_REPEATABLE : COVER_ALL;
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_XOR:
    case ZYDIS_MNEMONIC_NEG:
        return memory ? COVER_NONE : COVER_ALL;
    case ZYDIS_MNEMONIC_INC:
    case ZYDIS_MNEMONIC_DEC:
        return memory ? COVER_NONE : COVER_BUT_CARRY;
    default:
        return COVER_NONE;
    }
}

static struct shape shape_of(const struct instruction *instruction)
{
    const ZydisDecodedInstruction *decoded = &instruction->decoded;
    bool relative =
        has_memory_operand(decoded) && decoded->raw.modrm.mod == 0 && decoded->raw.modrm.rm == 5;
    feature_set feature =
        instruction->kind == INSTRUCTION_PLAIN ? features_of_instruction(decoded) : 0;
    return (struct shape){
        .length = (uint8_t)instruction->length,
        .kind = (uint8_t)instruction->kind,
        .cover = (uint8_t)flag_cover(instruction),
        .opcode = decoded->opcode,
        .rip_offset = relative ? decoded->raw.disp.offset : 0,
        .target_size = decoded->raw.imm[0].is_relative ? decoded->raw.imm[0].size / 8 : 0,
        .narrow = decoded->address_width == 32,
        .feature = (uint8_t)__builtin_ffsll((long long)feature),
    };
}

bool instruction_decode(uint64_t pc, const uint8_t *bytes, size_t available,
                        struct instruction *out)
{
    if (!available)
        return false;
    ZyanStatus status =
        ZydisDecoderDecodeInstruction(decoder(), &out->context, bytes, available, &out->decoded);
    if (status == ZYDIS_STATUS_NO_MORE_DATA)
        return false;
    out->pc = pc;
    out->bytes = bytes;
    if (ZYAN_FAILED(status)) {
        memset(&out->decoded, 0, sizeof out->decoded);
        out->kind = may_be_newer(bytes, available) ? INSTRUCTION_UNKNOWN : INSTRUCTION_INVALID;
        out->length = (unsigned)MIN(available, ZYDIS_MAX_INSTRUCTION_LENGTH);
    } else {
        out->kind = classify(&out->decoded);
        out->length = out->decoded.length;
    }
    bool direct = out->decoded.raw.imm[0].is_relative;
    out->target = direct ? pc + out->length + out->decoded.raw.imm[0].value.s : 0;
    out->shape = shape_of(out);
    out->skimmed = false;
    return true;
}

const struct instruction *instruction_in_full(const struct instruction *instruction,
                                              struct instruction *storage)
{
    if (!instruction->skimmed)
        return instruction;
    ASSERT(instruction_decode(instruction->pc, instruction->bytes, instruction->length, storage));
    return storage;
}

bool instruction_ticks(const struct instruction *instruction)
{
    switch (instruction->kind) {
    case INSTRUCTION_BRANCH:
    case INSTRUCTION_SHORT_BRANCH:
    case INSTRUCTION_JUMP:
    case INSTRUCTION_TRANSACTION:
        return instruction->target <= instruction->pc;
    case INSTRUCTION_CALL:
        return instruction->pc - instruction->target <= FARTHEST_TICKING_CALL;
    case INSTRUCTION_INDIRECT_JUMP:
    case INSTRUCTION_INDIRECT_CALL:
    case INSTRUCTION_RETURN:
        return true;
    default:
        return false;
    }
}

bool instruction_falls_through(const struct instruction *instruction)
{
    switch (instruction->kind) {
    case INSTRUCTION_PLAIN:
    case INSTRUCTION_BRANCH:
    case INSTRUCTION_SHORT_BRANCH:
    case INSTRUCTION_CALL:
    case INSTRUCTION_INDIRECT_CALL:
        return true;
    default:
        return false;
    }
}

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

static uint16_t describe_flags(const ZydisDecodedInstruction *decoded,
                               const ZydisDecodedOperand *operand)
{
    bool bit_string = decoded->meta.category == ZYDIS_CATEGORY_BITBYTE &&
                      decoded->operand_count_visible == 2 && !decoded->raw.imm[0].size;
    bool repeated = decoded->attributes &
                    (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE);
    bool masked = decoded->avx.mask.reg > ZYDIS_REGISTER_K0 ||
                  strstr(ZydisMnemonicGetString(decoded->mnemonic), "maskmov");
    bool atomic =
        decoded->attributes & ZYDIS_ATTRIB_HAS_LOCK || decoded->mnemonic == ZYDIS_MNEMONIC_XCHG;
    bool irregular = bit_string || operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB ||
                     decoded->mnemonic == ZYDIS_MNEMONIC_XLAT;
    return (uint16_t)((operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ ? OPERAND_READ : 0) |
                      (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE ? OPERAND_WRITE : 0) |
                      (operand->mem.segment == ZYDIS_REGISTER_FS ? OPERAND_FS : 0) |
                      (operand->mem.segment == ZYDIS_REGISTER_GS ? OPERAND_GS : 0) |
                      (atomic ? OPERAND_ATOMIC : 0) | (masked ? OPERAND_MASKED : 0) |
                      (repeated ? OPERAND_REPEATED : 0) | (irregular ? OPERAND_IRREGULAR : 0));
}

static struct operand describe(const struct instruction *instruction,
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
    if (decoded->meta.category == ZYDIS_CATEGORY_XSAVE ||
        decoded->meta.category == ZYDIS_CATEGORY_XSAVEOPT)
        out.size = XSAVE_AREA_BOUND;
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
    unsigned total = decode_operands(instruction, operands), count = 0;
    for (unsigned i = 0; i < total && count < MAX_OPERANDS; i++)
        if (operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY &&
            (operands[i].mem.type == ZYDIS_MEMOP_TYPE_MEM ||
             operands[i].mem.type == ZYDIS_MEMOP_TYPE_VSIB))
            out[count++] = describe(instruction, &operands[i]);
    return count;
}

unsigned instruction_branch_source(const struct instruction *instruction, struct operand *memory)
{
    struct instruction storage;
    instruction = instruction_in_full(instruction, &storage);
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ASSERT(decode_operands(instruction, operands));
    if (operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER)
        return gpr_number(operands[0].reg.value);
    *memory = describe(instruction, &operands[0]);
    return NO_REGISTER;
}

uint16_t instruction_registers(const struct instruction *instruction, bool only_written)
{
    struct instruction storage;
    instruction = instruction_in_full(instruction, &storage);
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    unsigned total = decode_operands(instruction, operands), set = 0;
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
