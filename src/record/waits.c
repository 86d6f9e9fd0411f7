#include "record/waits.h"

#include <Zydis/Zydis.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/ptrace.h>

#include "runtime/record/call_kinds.h"
#include "target/proc.h"

enum {
    PROCESSOR_COLUMN = 36, // of /proc/PID/stat, counted from the state
    MOST_INSTRUCTIONS = 256,
    OP_MOVE_TO_EAX = 0xb8,
    LOWEST_ADDRESS = 0x10000,
};

// On the scheduler's clock, which is each processor's own and stands still during interrupts and
// stolen time. That can only make a wait seem shorter.
static uint64_t last_ran(int dir, pid_t tid, const char *name)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    const char *at = proc_read(dir, tid, name, &text) ? strstr(text.data, "\nse.exec_start") : NULL;
    if (!at || !(at = strchr(at, ':')))
        return 0;
    char *point;
    uint64_t milliseconds = strtoull(at + 1, &point, 10);
    return milliseconds * NS_PER_MS + (*point == '.' ? strtoull(point + 1, NULL, 10) : 0);
}

static int last_processor(int dir, pid_t tid)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    const char *at = proc_read(dir, tid, "stat", &text) ? strrchr(text.data, ')') : NULL;
    for (int column = 0; at && column <= PROCESSOR_COLUMN; column++)
        at = strchr(at + 1, ' ');
    return at ? (int)strtol(at, NULL, 10) : -1;
}

// Monotonic time less the scheduler's, found by running there; 0 if we may not.
static uint64_t clock_offset(int processor)
{
    cpu_set_t before, only;
    CPU_ZERO(&only);
    CPU_SET(processor, &only);
    if (sched_getaffinity(0, sizeof before, &before) || sched_setaffinity(0, sizeof only, &only))
        return 0;
    sched_yield(); // brings our own figure up to date
    uint64_t now = last_ran(AT_FDCWD, 0, "/proc/thread-self/sched");
    uint64_t offset = now ? monotonic_ns() - now : 0;
    sched_setaffinity(0, sizeof before, &before);
    return offset;
}

uint64_t wait_find_start(int dir, pid_t tid, struct map *clocks)
{
    int processor = last_processor(dir, tid);
    uint64_t ran = last_ran(dir, tid, "sched");
    if (!ran || processor < 0 || processor >= CPU_SETSIZE || last_processor(dir, tid) != processor)
        return 0;
    uint64_t *offset = &map_slot(clocks, (uint64_t)processor)->number;
    if (!*offset)
        *offset = clock_offset(processor);
    uint64_t now = monotonic_ns();
    return *offset ? MIN(ran + *offset, now) : 0;
}

// The kernel does not tell, but only four calls are continued that way.
long wait_identify_restarted(const struct tracee *tracee)
{
    const struct user_regs_struct *regs = &tracee->regs;
    uint8_t code[32];
    bool readable = tracee_read(tracee, regs->rip - sizeof code, code, sizeof code);
    for (size_t i = sizeof code - 5; readable && i-- > 0;) {
        int32_t number;
        memcpy(&number, code + i + 1, sizeof number);
        if (code[i] == OP_MOVE_TO_EAX && (number == SYS_futex || number == SYS_poll ||
                                          number == SYS_nanosleep || number == SYS_clock_nanosleep))
            return number;
    }
    int command = (int)regs->rsi & FUTEX_CMD_MASK;
    bool first_is_address = (int64_t)regs->rdi >= LOWEST_ADDRESS && regs->rdi >> 31 != 1;
    if (!first_is_address)
        return !regs->rdi && regs->rdx <= INT32_MAX && !regs->rsi &&
                       !tracee_read(tracee, regs->rdx, code, sizeof(struct timespec))
                   ? SYS_poll
                   : SYS_clock_nanosleep;
    struct timespec time;
    if ((command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) && regs->rsi < LOWEST_ADDRESS &&
        tracee_read(tracee, regs->rdi, &time, sizeof time) &&
        (uint32_t)time.tv_sec == (uint32_t)regs->rdx &&
        tracee_read(tracee, regs->r10, &time, sizeof time) &&
        (uint64_t)time.tv_nsec < NS_PER_SECOND)
        return SYS_futex;
    if (regs->rsi & FUTEX_PRIVATE_FLAG && regs->rsi < 2 * FUTEX_CLOCK_REALTIME &&
        (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) && regs->r10 >= LOWEST_ADDRESS)
        return SYS_futex; // whose word has changed since
    return regs->rsi && regs->rsi < LOWEST_ADDRESS ? SYS_poll : SYS_nanosleep;
}

enum use {
    USE_NONE,
    USE_READS,
    USE_REPLACES,
};

static enum use use_of(const ZydisDecodedInstruction *instruction,
                       const ZydisDecodedOperand *operands, ZydisRegister wanted)
{
#define IS_WANTED(name)                                                                            \
    (ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name) == wanted)
    bool zeroes = instruction->mnemonic == ZYDIS_MNEMONIC_XOR &&
                  operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
                  operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
                  operands[0].reg.value == operands[1].reg.value;
    enum use use = USE_NONE;
    for (size_t i = 0; i < instruction->operand_count; i++) {
        const ZydisDecodedOperand *operand = &operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
            (IS_WANTED(operand->mem.base) || IS_WANTED(operand->mem.index)))
            return USE_READS;
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER || !IS_WANTED(operand->reg.value))
            continue;
        if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ && !zeroes)
            return USE_READS;
        if (operand->actions & ZYDIS_OPERAND_ACTION_WRITE && operand->size >= 32)
            use = USE_REPLACES;
    }
    return use;
#undef IS_WANTED
}

// Follows every path from `pc`. No argument register outlives a call or a return.
static bool is_dead(const struct tracee *tracee, uint64_t pc, enum gpr number)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    DEFER(map_deinit) struct map seen = {0};
    DEFER(vec_deinit) u64_vec open = {0};
    vec_push(&open, pc);
    for (unsigned count = 0; open.count; count++) {
        pc = open.items[--open.count];
        if (map_slot(&seen, pc)->number++)
            continue;
        uint8_t code[16];
        ZydisDecodedInstruction instruction;
        ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
        if (count > MOST_INSTRUCTIONS || !tracee_read(tracee, pc, code, sizeof code) ||
            !ZYAN_SUCCESS(
                ZydisDecoderDecodeFull(&decoder, code, sizeof code, &instruction, operands)))
            return false;
        enum use use = use_of(&instruction, operands, (ZydisRegister)(ZYDIS_REGISTER_RAX + number));
        ZydisInstructionCategory kind = instruction.meta.category;
        if (use == USE_READS || kind == ZYDIS_CATEGORY_SYSCALL)
            return false;
        if (use == USE_REPLACES || kind == ZYDIS_CATEGORY_CALL || kind == ZYDIS_CATEGORY_RET)
            continue;
        pc += instruction.length;
        if (kind == ZYDIS_CATEGORY_COND_BR || kind == ZYDIS_CATEGORY_UNCOND_BR) {
            if (operands[0].type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
                return false;
            vec_push(&open, pc + operands[0].imm.value.u);
        }
        if (kind != ZYDIS_CATEGORY_UNCOND_BR)
            vec_push(&open, pc);
    }
    return true;
}

void wait_shorten(const struct tracee *tracee, struct user_regs_struct *regs)
{
    const struct cpu_state *cpu = &tracee->start.cpu;
    struct timeout_argument timeout = timeout_of((long)cpu->gpr[RAX], cpu);
    enum gpr number = argument_register(timeout.index);
    if (!timeout.form || !tracee->wait_began || !is_dead(tracee, cpu->pc + SYSCALL_SIZE, number))
        return;
    unsigned long long *argument = number == RDI   ? &regs->rdi
                                   : number == RDX ? &regs->rdx
                                                   : &regs->r10;
    uint64_t waited = monotonic_ns() - tracee->wait_began;
    struct timespec left;
    if (timeout.form == TIMEOUT_MILLISECONDS) {
        *argument = milliseconds_left(*argument, waited);
    } else if (tracee_read(tracee, *argument, &left, sizeof left)) {
        // A signal's frame would overwrite it, but a signal ends the call too.
        uint64_t place = ALIGN_DOWN(regs->rsp - RED_ZONE - sizeof left, sizeof left);
        left = time_left(left, waited);
        if (!ptrace(PTRACE_POKEDATA, tracee->tid, place, left.tv_sec) &&
            !ptrace(PTRACE_POKEDATA, tracee->tid, place + sizeof left.tv_sec, left.tv_nsec))
            *argument = place;
    }
}
