#include "record/call_site.h"

#include <Zydis/Zydis.h>

struct branch {
    ZydisMnemonic mnemonic;
    uint64_t next, target; // the target is 0 for any other instruction, or if it is not known
};

static struct branch branch_at(const struct tracee *thread, const struct user_regs_struct *regs,
                               uint64_t pc)
{
    uint8_t code[16];
    ZydisDecoder decoder;
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!tracee_read(thread, pc, code, sizeof code) ||
        !ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, sizeof code, &instruction, operands)))
        return (struct branch){0};
    struct branch branch = {instruction.mnemonic, pc + instruction.length, 0};
    if (instruction.meta.branch_type != ZYDIS_BRANCH_TYPE_NEAR || instruction.operand_width != 64 ||
        instruction.attributes & (ZYDIS_ATTRIB_HAS_SEGMENT_FS | ZYDIS_ATTRIB_HAS_SEGMENT_GS))
        return branch;
    const uint64_t values[] = {regs->rax, regs->rcx, regs->rdx, regs->rbx, regs->rsp, regs->rbp,
                               regs->rsi, regs->rdi, regs->r8,  regs->r9,  regs->r10, regs->r11,
                               regs->r12, regs->r13, regs->r14, regs->r15};
    ZydisRegisterContext context = {0};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        context.values[ZYDIS_REGISTER_RAX + i] = values[i];
    ZyanU64 address;
    if (operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER)
        branch.target = context.values[operands[0].reg.value];
    else if (!ZYAN_SUCCESS(
                 ZydisCalcAbsoluteAddressEx(&instruction, operands, pc, &context, &address)))
        return branch;
    else if (operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
        branch.target = address;
    else if (address - (regs->rsp - sizeof address) >= sizeof address) // else overwritten
        tracee_read(thread, address, &branch.target, sizeof branch.target);
    return branch;
}

static bool leads_here(const struct tracee *thread, const struct user_regs_struct *regs,
                       uint64_t target)
{
    if (target == regs->rip)
        return true;
    struct branch stub = branch_at(thread, regs, target); // of a procedure linkage table
    if (stub.mnemonic == ZYDIS_MNEMONIC_ENDBR64)
        stub = branch_at(thread, regs, stub.next);
    return stub.mnemonic == ZYDIS_MNEMONIC_JMP && stub.target == regs->rip;
}

bool call_site_rewind(const struct tracee *thread, struct user_regs_struct *regs)
{
    uint64_t back;
    if (!tracee_read(thread, regs->rsp, &back, sizeof back))
        return false;
    struct user_regs_struct before = *regs;
    before.rsp += sizeof back;
    for (uint64_t size = SHORTEST_CALL; size <= LONGEST_CALL; size++) {
        before.rip = back - size;
        struct branch call = branch_at(thread, &before, before.rip);
        if (call.mnemonic == ZYDIS_MNEMONIC_CALL && call.next == back &&
            leads_here(thread, regs, call.target)) {
            *regs = before;
            return true;
        }
    }
    return false;
}
