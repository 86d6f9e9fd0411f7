// The tables are described in the kernel's arch/x86/include/asm/orc_types.h.
#include "kernel/x64_unwind.h"

#include "base/strings.h"
#include "kernel/names.h"

enum orc_base {
    BASE_UNDEFINED,
    BASE_PREVIOUS_SP,
    BASE_DX,
    BASE_DI,
    BASE_BP,
    BASE_SP,
    BASE_R10,
    BASE_R13,
    BASE_BP_INDIRECT,
    BASE_SP_INDIRECT,
};

enum orc_kind {
    ORC_UNDEFINED,
    ORC_END,
    ORC_CALL,
    ORC_REGISTERS,
    ORC_IRET_FRAME,
};

enum {
    ORC_SIZE = 6,
    WORD = 8,
    TABLES_REACH = 64 << 20,
};

struct orc {
    enum orc_kind kind;
    enum orc_base sp_base, bp_base;
    int16_t sp_offset, bp_offset;
};

static const struct orc frame_pointer_rule = {ORC_CALL, BASE_BP, BASE_PREVIOUS_SP, 16, -16};
static const struct orc entry_rule = {ORC_CALL, BASE_SP, BASE_UNDEFINED, WORD, 0};

static uint64_t ip_at(struct kernel *kernel, uint64_t table, uint64_t index)
{
    uint64_t at = table + index * 4;
    return at + (uint64_t)(int32_t)kernel_number(kernel, at, 4);
}

// Without KALLSYMS_ALL the tables have no names. The first is by far the longest run of
// self-relative addresses that rise through the text, and the second follows it.
static void search_tables(struct kernel *kernel, struct kernel_text *text)
{
    // They lie between the data and the start-up code.
    uint64_t start = ALIGN_DOWN(kernel->boot.uts_address, 4),
             size = text[TEXT_START_UP].start - start;
    DEFER(buffer_deinit) struct buffer data = {0};
    if (size < TABLES_REACH)
        kernel_copy(kernel, start, size, &data);
    struct cursor c = cursor_over(data.data, data.size);
    for (uint64_t run = 0, previous = 0; cursor_left(&c) >= 4;) {
        uint64_t at = start + c.pos;
        uint64_t ip = at + (uint64_t)(int32_t)cursor_le32(&c);
        bool continues = run && ip >= previous && ip < at + TABLES_REACH;
        run = ip < text->start || ip == at ? 0 : continues ? run + 1 : ip < text->end;
        previous = ip;
        if (run > MAX(text->orc_count, (text->end - text->start) / 256)) {
            text->orc_count = run;
            text->orc_entries = at + 4;
            text->orc_ips = at + 4 - run * 4;
        }
    }
}

void x64_find_tables(struct kernel *kernel)
{
    struct kernel_text *text = &kernel->texts.items[TEXT_MAIN];
    text->orc_ips = names_address(kernel, "__start_orc_unwind_ip");
    text->orc_entries = names_address(kernel, "__start_orc_unwind");
    if (text->orc_ips)
        text->orc_count = (names_address(kernel, "__stop_orc_unwind_ip") - text->orc_ips) / 4;
    else if (!kernel->has_variables && types_field(kernel->types, "orc_entry", "").known)
        search_tables(kernel, text);
    text[TEXT_START_UP].orc_ips = text->orc_ips;
    text[TEXT_START_UP].orc_entries = text->orc_entries;
    text[TEXT_START_UP].orc_count = text->orc_count;
}

static struct orc decode(struct kernel *kernel, uint64_t address)
{
    uint64_t raw = kernel_number(kernel, address, ORC_SIZE);
    struct orc orc = {.sp_offset = (int16_t)raw,
                      .bp_offset = (int16_t)(raw >> 16),
                      .sp_base = raw >> 32 & 15,
                      .bp_base = raw >> 36 & 15,
                      .kind = raw >> 40 & 7};
    // Before 6.4 the kinds began with a call, and a flag marked the end.
    if (types_field(kernel->types, "orc_entry", "end").known) {
        unsigned end_bit = 42 + types_field(kernel->types, "orc_entry", "signal").known;
        orc.kind = orc.sp_base ? ORC_CALL + (raw >> 40 & 3) : raw >> end_bit & 1;
    }
    return orc;
}

static struct orc rule_at(struct kernel *kernel, uint64_t ip, bool is_return_address)
{
    const struct kernel_text *text = names_text_at(kernel, ip);
    if (!text && !is_return_address && !is_kernel_pointer(ip)) // a call through a bad pointer
        return entry_rule;
    if (!text || !text->orc_count) // generated code keeps a frame pointer
        return frame_pointer_rule;
    uint64_t low = 0, high = text->orc_count;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (ip_at(kernel, text->orc_ips, middle) <= ip)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? decode(kernel, text->orc_entries + (low - 1) * ORC_SIZE) : (struct orc){0};
}

static bool read_word(struct kernel *kernel, uint64_t address, uint64_t *out)
{
    bool read = kernel_read(kernel, address, out, WORD);
    *out = le64toh(*out);
    return read;
}

// The kernel's structures name the registers without their r: ax, sp, ip; but r8.
static void read_registers(struct kernel *kernel, uint64_t address, const char *type,
                           struct registers *out)
{
    for (unsigned number = 0; number <= X64_RIP; number++) {
        const char *name = cpu_info(CPU_X86_64)->register_names[number];
        name += number < X64_R8 || number == X64_RIP;
        if (types_field(kernel->types, type, name).known)
            registers_set(out, number, kernel_get(kernel, address, type, name));
    }
}

struct registers x64_saved_context(struct kernel *kernel, uint64_t task)
{
    static const char type[] = "inactive_task_frame";
    struct registers registers = {0};
    uint64_t frame = kernel_get(kernel, task, "task_struct", "thread.sp");
    read_registers(kernel, frame, type, &registers);
    registers_set(&registers, X64_RIP, kernel_get(kernel, frame, type, "ret_addr"));
    registers_set(&registers, X64_RSP, frame + types_field(kernel->types, type, "").size);
    return registers;
}

static bool callers_sp(struct kernel *kernel, const struct registers *registers,
                       const struct orc *orc, uint64_t *sp)
{
    static const unsigned numbers[] = {
        [BASE_DX] = X64_RDX,          [BASE_DI] = X64_RDI,         [BASE_BP] = X64_RBP,
        [BASE_SP] = X64_RSP,          [BASE_R10] = X64_R10,        [BASE_R13] = X64_R13,
        [BASE_BP_INDIRECT] = X64_RBP, [BASE_SP_INDIRECT] = X64_RSP};
    if (orc->sp_base < BASE_DX || orc->sp_base > BASE_SP_INDIRECT ||
        !registers_known(registers, numbers[orc->sp_base]))
        return false;
    *sp = registers->value[numbers[orc->sp_base]];
    if (orc->sp_base == BASE_SP_INDIRECT && !read_word(kernel, *sp, sp))
        return false;
    *sp += (uint64_t)orc->sp_offset;
    return orc->sp_base != BASE_BP_INDIRECT || read_word(kernel, *sp, sp);
}

// Replaces the registers by the caller's. STACK_END_UNKNOWN if there is one.
static enum stack_end step(struct kernel *kernel, const struct orc *orc,
                           struct registers *registers)
{
    uint64_t sp, ip = 0, bp = registers->value[X64_RBP];
    if (orc->kind == ORC_END)
        return STACK_END_COMPLETE;
    if (orc->kind < ORC_CALL || orc->kind > ORC_IRET_FRAME ||
        !callers_sp(kernel, registers, orc, &sp))
        return STACK_END_LOST;
    if (!read_word(kernel, orc->kind == ORC_CALL ? sp - WORD : sp, &ip))
        return is_kernel_pointer(sp) ? STACK_END_NO_MEMORY : STACK_END_LOST;
    if (orc->kind == ORC_CALL) {
        registers->known = (uint64_t)1 << X64_RBP;
        registers_set(registers, X64_RIP, ip);
        registers_set(registers, X64_RSP, sp);
    } else if (orc->kind == ORC_REGISTERS) {
        read_registers(kernel, sp, "pt_regs", registers);
    } else {
        uint64_t saved = sp - types_field(kernel->types, "pt_regs", "ip").offset;
        registers_set(registers, X64_RIP, ip);
        registers_set(registers, X64_RSP, kernel_get(kernel, saved, "pt_regs", "sp"));
    }
    if (orc->bp_base == BASE_PREVIOUS_SP || orc->bp_base == BASE_BP)
        registers->value[X64_RBP] = kernel_number(
            kernel, (orc->bp_base == BASE_BP ? bp : sp) + (uint64_t)orc->bp_offset, WORD);
    bool left_kernel = orc->kind != ORC_CALL && !is_kernel_pointer(registers->value[X64_RSP]);
    return left_kernel ? STACK_END_COMPLETE : STACK_END_UNKNOWN;
}

static bool begins_stack(struct kernel *kernel, uint64_t ip)
{
    const char *name = names_function_name(kernel, ip);
    return string_starts(name, "ret_from_fork") || string_starts(name, "entry_SYS") ||
           string_starts(name, "secondary_startup") || string_starts(name, "common_startup");
}

enum stack_end x64_unwind(struct kernel *kernel, const struct registers *innermost,
                          frame_vec *frames)
{
    struct registers registers = *innermost;
    struct function function;
    uint64_t ip = registers.value[X64_RIP];
    if (!registers_known(&registers, X64_RAX) && !ip)
        return STACK_END_NO_MEMORY;
    // A task that has never run begins at a function's start.
    bool after_call = !registers_known(&registers, X64_RAX) &&
                      !(names_function_at(kernel, ip, &function) && function.start == ip);
    enum frame_trust trust = TRUST_REGISTERS;
    DEFER(map_deinit) struct map seen = {0};
    while (seen.count < KERNEL_FRAME_LIMIT) {
        frames_add(kernel, frames, ip, after_call, trust);
        struct orc orc = rule_at(kernel, ip - after_call, after_call);
        bool by_table =
            memcmp(&orc, &frame_pointer_rule, sizeof orc) || kernel->texts.items->orc_count;
        // With frame pointers, an odd one leads to the registers that an exception saved.
        if (!by_table && registers.value[X64_RBP] & 1)
            orc = (struct orc){ORC_REGISTERS, BASE_BP, BASE_UNDEFINED, -1, 0};
        enum stack_end end = step(kernel, &orc, &registers);
        if (!end && ((orc.kind == ORC_CALL && !is_kernel_pointer(registers.value[X64_RIP])) ||
                     map_slot(&seen, registers.value[X64_RSP])->number++))
            end = STACK_END_LOST;
        if (end)
            return begins_stack(kernel, ip - after_call) ? STACK_END_COMPLETE : end;
        ip = registers.value[X64_RIP];
        after_call = orc.kind == ORC_CALL;
        trust = !after_call ? TRUST_REGISTERS : by_table ? TRUST_CFI : TRUST_FRAME_POINTER;
    }
    return STACK_END_TOO_DEEP;
}
