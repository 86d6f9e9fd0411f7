// Steps through x64 code by a PE image's unwind tables; see Microsoft's "x64 exception handling".
#include "symbols/pe_module.h"
#include "unwind/saved.h"

enum {
    PUSH_NONVOL,
    ALLOC_LARGE,
    ALLOC_SMALL,
    SET_FPREG,
    SAVE_NONVOL,
    SAVE_NONVOL_FAR,
    EPILOG,
    SPARE_CODE,
    SAVE_XMM128,
    SAVE_XMM128_FAR,
    PUSH_MACHFRAME,
};

enum {
    LONGEST_CHAIN = 32,
    PAST_PROLOGUE = 256,
};

// By the numbers that instructions use.
static const uint8_t dwarf_number[16] = {X64_RAX, X64_RCX, X64_RDX, X64_RBX, X64_RSP, X64_RBP,
                                         X64_RSI, X64_RDI, X64_R8,  X64_R9,  X64_R10, X64_R11,
                                         X64_R12, X64_R13, X64_R14, X64_R15};

struct undo {
    struct target *target;
    const struct pe_image *image;
    struct registers registers;
    uint64_t sp;
    bool machine_frame; // the pc and sp are those that an exception interrupted
};

struct unwind_info {
    unsigned frame_register, frame_offset;
    struct cursor codes;
    uint8_t space[2 * UINT8_MAX];
};

struct unwind_code {
    unsigned offset, operation, info;
    uint32_t operand; // bytes
};

static bool read_info(const struct pe_image *image, uint32_t rva, struct unwind_info *out)
{
    struct cursor c = pe_read(image, rva, out->space, 4);
    unsigned version = cursor_u8(&c) & 7;
    cursor_u8(&c); // the size of the prologue, which the codes also tell
    size_t count = cursor_u8(&c);
    unsigned frame = cursor_u8(&c);
    out->frame_register = frame & 15;
    out->frame_offset = frame & 0xf0;
    out->codes = pe_read(image, rva + 4, out->space, 2 * count);
    return (version == 1 || version == 2) && !out->codes.failed;
}

static struct unwind_code next_code(struct cursor *c)
{
    struct unwind_code code = {.offset = cursor_u8(c)};
    unsigned byte = cursor_u8(c);
    code.operation = byte & 15;
    code.info = byte >> 4;
    if (code.operation == ALLOC_SMALL)
        code.operand = code.info * 8 + 8;
    else if (code.operation == SAVE_NONVOL || code.operation == SAVE_XMM128 ||
             (code.operation == ALLOC_LARGE && !code.info))
        code.operand = cursor_le16(c) * 8;
    else if (code.operation == SAVE_NONVOL_FAR || code.operation == SAVE_XMM128_FAR ||
             code.operation == ALLOC_LARGE || code.operation == SPARE_CODE)
        code.operand = cursor_le32(c);
    c->failed |= code.operation > PUSH_MACHFRAME;
    return code;
}

static void pop(struct undo *undo, unsigned number)
{
    saved_restore(undo->target, &undo->registers, number, undo->sp);
    undo->sp += 8;
}

// Where the fixed part of the frame begins, which the stack pointer may since have left.
static bool find_frame(const struct undo *undo, const struct unwind_info *info, unsigned offset,
                       uint64_t *frame)
{
    bool is_set = info->frame_register != 0;
    for (struct cursor c = info->codes; is_set && cursor_left(&c);) {
        struct unwind_code code = next_code(&c);
        is_set = code.operation != SET_FPREG || code.offset <= offset;
    }
    unsigned number = dwarf_number[info->frame_register];
    *frame = is_set ? undo->registers.value[number] - info->frame_offset : undo->sp;
    return !is_set || registers_known(&undo->registers, number);
}

// Undoes the first `offset` bytes of a prologue.
static bool undo_prologue(struct undo *undo, const struct unwind_info *info, unsigned offset)
{
    uint64_t frame;
    if (!find_frame(undo, info, offset, &frame))
        return false;
    struct cursor c = info->codes;
    while (cursor_left(&c)) {
        struct unwind_code code = next_code(&c);
        if (code.offset > offset)
            continue;
        if (code.operation == PUSH_NONVOL) {
            pop(undo, dwarf_number[code.info]);
        } else if (code.operation == ALLOC_LARGE || code.operation == ALLOC_SMALL) {
            undo->sp += code.operand;
        } else if (code.operation == SET_FPREG) {
            undo->sp = frame;
        } else if (code.operation == SAVE_NONVOL || code.operation == SAVE_NONVOL_FAR) {
            saved_restore(undo->target, &undo->registers, dwarf_number[code.info],
                          frame + code.operand);
        } else if (code.operation == PUSH_MACHFRAME) {
            undo->sp += code.info ? 8 : 0; // an error code
            pop(undo, X64_RIP);
            undo->machine_frame = true;
            return target_read_pointer(undo->target, undo->sp + 16, &undo->sp);
        }
    }
    return !c.failed;
}

static uint32_t first_part(const struct pe_image *image, struct pe_function part)
{
    struct pe_function parent;
    for (int i = 0; i < LONGEST_CHAIN && pe_chained_function(image, &part, &parent); i++)
        part = parent;
    return part.start;
}

static int64_t read_signed(struct cursor *c, bool is_byte)
{
    return is_byte ? (int8_t)cursor_u8(c) : (int32_t)cursor_le32(c);
}

// Follows `add rsp, n` or `lea rsp, [register + n]`, if the code begins with one.
static void release_frame(struct undo *undo, struct cursor *code)
{
    struct cursor c = *code;
    unsigned rex = cursor_u8(&c), opcode = cursor_u8(&c), modrm = cursor_u8(&c), mode = modrm >> 6;
    unsigned base = dwarf_number[(rex & 1) << 3 | (modrm & 7)];
    if (rex == 0x48 && (opcode == 0x83 || opcode == 0x81) && modrm == 0xc4) {
        undo->sp += read_signed(&c, opcode == 0x83);
    } else if ((rex & 0xfe) == 0x48 && opcode == 0x8d && (modrm & 0x38) == 0x20 &&
               (mode == 1 || mode == 2) && registers_known(&undo->registers, base)) {
        cursor_bytes(&c, (modrm & 7) == 4);
        undo->sp = undo->registers.value[base] + read_signed(&c, mode == 1);
    } else {
        return;
    }
    *code = c;
}

// A jump ends an epilogue if it leaves the function, or starts it again.
static bool is_tail_call(const struct pe_image *image, const struct pe_function *function,
                         uint32_t destination)
{
    struct pe_function other;
    if (pe_find_function(image, destination, &other) != PE_FOUND)
        return true;
    return destination == first_part(image, other) &&
           (other.start != function->start || destination == function->start);
}

// The tables do not describe epilogues. Their form is fixed, so the rest of one can be carried out.
static bool finish_epilogue(struct undo *undo, const struct pe_function *function, uint32_t rva)
{
    uint8_t space[64];
    struct cursor c =
        cursor_over(space, undo->image->read(undo->image->context, rva, space, sizeof space));
    struct undo trial = *undo;
    release_frame(&trial, &c);
    unsigned rex, opcode;
    for (;;) {
        opcode = cursor_u8(&c);
        rex = (opcode & 0xf0) == 0x40 ? opcode : 0;
        if (rex || opcode == 0xf2 || opcode == 0xf3)
            opcode = cursor_u8(&c);
        if ((opcode & 0xf8) != 0x58)
            break;
        pop(&trial, dwarf_number[(rex & 1) << 3 | (opcode & 7)]);
    }
    bool leaves = opcode == 0xc3 || opcode == 0xc2;
    if (opcode == 0xe9 || opcode == 0xeb) {
        int64_t distance = read_signed(&c, opcode == 0xeb);
        leaves = is_tail_call(undo->image, function, (uint32_t)(rva + c.pos + distance));
    } else if (opcode == 0xff) { // REX.W marks a tail call, as against a jump through a table
        unsigned modrm = cursor_u8(&c);
        leaves = modrm == 0x25 || (rex & 8 && (modrm & 0x38) == 0x20);
    }
    if (leaves && !c.failed)
        *undo = trial;
    return leaves && !c.failed;
}

static bool undo_function(struct undo *undo, struct pe_function function, uint32_t pc,
                          bool interrupted)
{
    if (interrupted && finish_epilogue(undo, &function, pc))
        return true;
    unsigned offset = MIN(pc - function.start, PAST_PROLOGUE);
    for (int depth = 0; depth < LONGEST_CHAIN; depth++, offset = PAST_PROLOGUE) {
        struct unwind_info info;
        struct pe_function parent;
        if (!(function.unwind & 1) &&
            !(read_info(undo->image, function.unwind, &info) && undo_prologue(undo, &info, offset)))
            return false;
        if (!pe_chained_function(undo->image, &function, &parent))
            return true;
        function = parent;
    }
    return false;
}

static enum step_result step(void *state, const struct module *module, uint64_t address,
                             const struct walk_frame *callee, struct walk_frame *caller)
{
    struct undo undo = {.target = symbols_target(state),
                        .image = pe_module_image(state, module),
                        .registers = callee->registers,
                        .sp = callee->registers.value[X64_RSP]};
    if (!undo.image || undo.image->machine != PE_MACHINE_X64 || callee->sp_is_bound)
        return STEP_UNKNOWN;
    struct pe_function function;
    enum pe_lookup lookup =
        pe_find_function(undo.image, (uint32_t)(address - module->start), &function);
    uint32_t pc = (uint32_t)(callee->registers.value[X64_RIP] - module->start);
    // A function without an entry has no frame, so it has called nothing.
    if (lookup == PE_FOUND ? !undo_function(&undo, function, pc, callee->interrupted)
                           : lookup == PE_UNREADABLE || !callee->interrupted)
        return STEP_UNKNOWN;
    if (!undo.machine_frame)
        pop(&undo, X64_RIP);
    if (!registers_known(&undo.registers, X64_RIP))
        return STEP_NO_MEMORY;
    caller->registers = undo.registers;
    caller->registers.known &= saved_mask(undo.target) | 1 << X64_RIP;
    registers_set(&caller->registers, X64_RSP, undo.sp);
    caller->interrupted = undo.machine_frame;
    return STEP_CALLER;
}

static void *create(struct symbols *symbols)
{
    return symbols_target(symbols)->cpu == CPU_X86_64 ? symbols : NULL;
}

static const struct table_stepper x64_stepper = {MODULE_PE, create, NULL, step};
REGISTER(table_steppers, x64_stepper);
