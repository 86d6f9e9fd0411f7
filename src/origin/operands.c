// Operands as locations and values.
#include "origin/operands.h"

#include <string.h>

#include "translate/lanes.h"

void decode(uint64_t pc, const uint8_t *bytes, size_t size, struct decoded *out)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (ZYAN_FAILED(
            ZydisDecoderDecodeFull(&decoder, bytes, size, &out->instruction, out->operands)))
        memset(&out->instruction, 0, sizeof out->instruction);
    out->pc = pc;
}

bool decoded_is(const struct decoded *code, ZydisInstructionCategory category)
{
    return code->instruction.meta.category == category;
}

const ZydisDecodedOperand *decoded_scattered(const struct decoded *code)
{
    for (unsigned i = 0; i < code->instruction.operand_count; i++)
        if (code->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY &&
            code->operands[i].mem.type == ZYDIS_MEMOP_TYPE_VSIB)
            return &code->operands[i];
    return NULL;
}

struct location register_location(ZydisRegister name)
{
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    unsigned size = ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, name) / 8;
    bool is_high = name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH;
    if (whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15)
        return (struct location){IN_REGISTER, whole - ZYDIS_REGISTER_RAX, is_high, size};
    if (whole >= ZYDIS_REGISTER_ZMM0 && whole <= ZYDIS_REGISTER_ZMM31)
        return (struct location){IN_VECTOR, whole - ZYDIS_REGISTER_ZMM0, 0, size};
    return (struct location){NOWHERE, 0, 0, 0};
}

static bool is_same_register(struct location a, struct location b)
{
    return a.kind == b.kind && a.number == b.number;
}

struct location decoded_writes(const struct decoded *code, struct location location)
{
    if (code->instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL &&
        is_same_register(location, in_register(RAX)))
        return location;
    for (unsigned i = 0; i < code->instruction.operand_count; i++) {
        const ZydisDecodedOperand *operand = &code->operands[i];
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        struct location written = register_location(operand->reg.value);
        if (written.kind == IN_VECTOR &&
            code->instruction.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY) // it clears the rest
            written.size = register_location(ZYDIS_REGISTER_ZMM0).size;
        uint64_t start = MAX(written.at, location.at);
        uint64_t end = MIN(written.at + written.size, location.at + location.size);
        if (is_same_register(written, location) && start < end)
            return (struct location){location.kind, location.number, start,
                                     (unsigned)(end - start)};
    }
    return (struct location){NOWHERE, 0, 0, 0};
}

bool decoded_updates(const struct decoded *code, struct location location)
{
    const ZydisDecodedOperand *first = &code->operands[0], *second = &code->operands[1];
    if (code->instruction.operand_count < 2 || decoded_is(code, ZYDIS_CATEGORY_CMOV) ||
        decoded_is(code, ZYDIS_CATEGORY_DATAXFER) || decoded_is(code, ZYDIS_CATEGORY_POP))
        return false;
    if (code->instruction.mnemonic == ZYDIS_MNEMONIC_LEA)
        return is_same_register(register_location(second->mem.base), location);
    return first->actions & ZYDIS_OPERAND_ACTION_MASK_READ &&
           !(second->type == ZYDIS_OPERAND_TYPE_REGISTER && first->type == second->type &&
             first->reg.value == second->reg.value);
}

uint64_t machine_value(const struct machine *machine, struct location location)
{
    uint64_t value = 0;
    uint8_t *bytes = (uint8_t *)&value;
    unsigned size = MIN(location.size, sizeof value);
    if (location.kind == IN_MEMORY)
        timeline_read(machine->timeline, location.at, bytes, size);
    for (unsigned i = 0; i < size; i++) {
        if (location.kind == IN_VECTOR)
            bytes[i] = vector_byte(&machine->vectors, location.number, location.at + i);
        else if (location.kind == IN_REGISTER && location.at + i < sizeof value)
            bytes[i] = (uint8_t)(machine->cpu.gpr[location.number] >> 8 * (location.at + i));
    }
    return value;
}

bool machine_maps(const struct machine *machine, uint64_t address)
{
    const struct process_state *state;
    SCOPED(error_free) struct error *err = timeline_state(machine->timeline, &state);
    const struct traced_mapping *mapping = err ? NULL : process_state_mapping(state, address);
    return mapping && mapping->flags & MAP_FLAG_ACCESS;
}

static uint64_t address_of(const struct machine *machine, const ZydisDecodedOperand *operand)
{
    const ZydisDecodedInstruction *instruction = &machine->code.instruction;
    struct location index = register_location(operand->mem.index);
    uint64_t address = operand->mem.disp.value;
    address += operand->mem.base == ZYDIS_REGISTER_RIP
                   ? machine->code.pc + instruction->length
                   : machine_value(machine, register_location(operand->mem.base));
    if (index.kind == IN_REGISTER)
        address += machine_value(machine, index) * operand->mem.scale;
    bool is_pushed = operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
                     operand->mem.base == ZYDIS_REGISTER_RSP &&
                     operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    if (is_pushed)
        return address - operand->size / 8;
    if (instruction->address_width == 32)
        address = (uint32_t)address;
    return address + (operand->mem.segment == ZYDIS_REGISTER_FS   ? machine->cpu.fs_base
                      : operand->mem.segment == ZYDIS_REGISTER_GS ? machine->cpu.gs_base
                                                                  : 0);
}

struct location machine_operand(const struct machine *machine, const ZydisDecodedOperand *operand)
{
    if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
        return register_location(operand->reg.value);
    if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY || operand->mem.type != ZYDIS_MEMOP_TYPE_MEM)
        return (struct location){NOWHERE, 0, 0, 0};
    return (struct location){IN_MEMORY, 0, address_of(machine, operand), operand->size / 8};
}

struct lanes machine_lanes(const struct machine *machine, const ZydisDecodedOperand *operand)
{
    struct operand memory = {.scale = MAX(operand->mem.scale, 1)};
    lanes_describe(&machine->code.instruction, machine->code.operands, operand, &memory);
    struct lanes lanes = {.count = memory.size / lane_size(&memory),
                          .size = lane_size(&memory),
                          .index_size = memory.flags & OPERAND_WIDE_INDEX ? 8 : 4,
                          .chosen = lanes_chosen(&memory, &machine->vectors)};
    uint64_t first = address_of(machine, operand);
    for (unsigned lane = 0; lane < lanes.count; lane++)
        lanes.address[lane] = lane_address(&memory, first, lane, &machine->vectors);
    return lanes;
}

unsigned lanes_find(const struct lanes *lanes, uint64_t address)
{
    for (unsigned lane = lanes->count; lane--;)
        if (lanes->chosen >> lane & 1 && address - lanes->address[lane] < lanes->size)
            return lane;
    return lanes->count;
}

const ZydisDecodedOperand *machine_operand_at(const struct machine *machine, uint64_t address,
                                              bool written)
{
    const struct decoded *code = &machine->code;
    unsigned action = written ? ZYDIS_OPERAND_ACTION_MASK_WRITE : ZYDIS_OPERAND_ACTION_MASK_READ;
    const ZydisDecodedOperand *scattered = decoded_scattered(code);
    if (scattered) {
        struct lanes lanes = machine_lanes(machine, scattered);
        return scattered->actions & action && lanes_find(&lanes, address) < lanes.count ? scattered
                                                                                        : NULL;
    }
    for (unsigned i = 0; i < code->instruction.operand_count; i++) {
        struct location place = machine_operand(machine, &code->operands[i]);
        if (place.kind == IN_MEMORY && code->operands[i].actions & action &&
            (address - place.at < place.size || decoded_is(code, ZYDIS_CATEGORY_STRINGOP)))
            return &code->operands[i];
    }
    return NULL;
}
