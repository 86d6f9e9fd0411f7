#include "translate/instruction.h"

#include <string.h>

#include "base/common.h"

enum {
    OPCODE_LODS = 0xac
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

unsigned instruction_operands(const struct instruction *instruction,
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
        // A program may raise the breakpoint and the overflow exception, and no others.
        return decoded->raw.imm[0].value.u - 3 < 2 ? INSTRUCTION_TRAP : INSTRUCTION_FAULT;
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
        .scatters = decoded->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX &&
                    decoded->opcode_map == ZYDIS_OPCODE_MAP_0F38 && (decoded->opcode & ~3) == 0xa0,
        .repeats = decoded->meta.category == ZYDIS_CATEGORY_STRINGOP &&
                   decoded->opcode < OPCODE_LODS &&
                   decoded->attributes &
                       (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE),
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
    uint8_t older[ZYDIS_MAX_INSTRUCTION_LENGTH];
    const char *newer_set =
        ZYAN_FAILED(status) ? instruction_stand_in(bytes, available, older) : NULL;
    if (newer_set)
        status = ZydisDecoderDecodeInstruction(decoder(), &out->context, older,
                                               MIN(available, sizeof older), &out->decoded);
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
    if (newer_set)
        out->shape.feature =
            (uint8_t)__builtin_ffsll((long long)features_of_instruction_set(newer_set));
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
