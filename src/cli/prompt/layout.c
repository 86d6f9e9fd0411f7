#include "cli/prompt/layout.h"

#include <inttypes.h>

static bool is_narrow(const struct session *session)
{
    return cpu_info(session->evidence->target->cpu)->pointer_size == 4;
}

struct quantity layout_address(const struct session *session, uint64_t address)
{
    struct quantity text;
    if (is_narrow(session) && address <= UINT32_MAX)
        snprintf(text.string, sizeof text.string, "%08" PRIx64, address);
    else
        snprintf(text.string, sizeof text.string, "%08" PRIx64 "`%08" PRIx64, address >> 32,
                 address & UINT32_MAX);
    return text;
}

int layout_address_width(const struct session *session)
{
    return is_narrow(session) ? 8 : 17;
}

void layout_frame(struct session *session, const struct frame *frame, bool source)
{
    struct text *out = session->out;
    bool named = frame->module || frame->function;
    text_print(out, "%s%s%s", frame->module ? frame->module : "",
               frame->module && frame->function ? "!" : "", frame->function ? frame->function : "");
    if (named && frame->has_offset && (frame->offset || !frame->function) && !frame->inlined)
        text_print(out, "+0x%" PRIx64, frame->offset);
    else if (!frame->function && frame->has_address)
        text_print(out, "%s0x%" PRIx64, named ? "!" : "", frame->address);
    else if (!named)
        text_print(out, "(unknown)");
    if (source && frame->file && frame->line)
        text_styled(out, TEXT_FAINT, " [%s @ %" PRIu32 "]", frame->file, frame->line);
}

bool layout_symbol(struct session *session, const char *lead, uint64_t address)
{
    const struct module *module = target_module_at(session->evidence->target, address);
    struct frame site = {.has_offset = true};
    struct symbol symbol;
    if (symbols_covering(session->evidence->symbols, address, &symbol)) {
        module = symbol.module;
        site.function = symbol.name;
        site.offset = address - symbol.address;
    } else if (module) {
        site.offset = address - module->start;
    } else {
        return false;
    }
    site.module = module ? module->name : NULL;
    text_print(session->out, "%s", lead);
    layout_frame(session, &site, false);
    return true;
}

void layout_thread(struct session *session, size_t index)
{
    static const char *const states[] = {
        [THREAD_STATE_UNKNOWN] = "",     [THREAD_RUNNING] = " running",
        [THREAD_SLEEPING] = " sleeping", [THREAD_UNINTERRUPTIBLE] = " uninterruptible",
        [THREAD_STOPPED] = " stopped",   [THREAD_EXITED] = " exited",
    };
    const struct target *target = session->evidence->target;
    const struct thread *thread = &target->threads.items[index];
    bool crashed = target->crash.happened && target->crash.thread == index;
    struct text *out = session->out;
    text_styled(out, TEXT_STRONG, "%c%3zu",
                index == session->thread ? '.'
                : crashed                ? '#'
                                         : ' ',
                index);
    if (thread->id && target->pid)
        text_print(out, "  Id: %" PRIx64 ".%" PRIx64, target->pid, thread->id);
    else if (thread->id)
        text_print(out, "  Id: %" PRIx64, thread->id);
    if (thread->id)
        text_print(out, " (0n%" PRId64 ")", thread->id);
    if (thread->label && (!thread->id || *thread->label == '#')) // other labels spell the id
        text_print(out, "%s listed as %s", thread->id ? "" : " ", thread->label);
    text_print(out, "%s", crashed ? " crashed" : states[thread->state]);
    if (thread->name)
        text_print(out, " \"%s\"", thread->name);
    text_print(out, "\n");
}

static void print_x86_flags(struct text *out, uint64_t flags)
{
    static const struct {
        unsigned bit;
        const char *clear, *set;
    } names[] = {{11, "nv", "ov"}, {10, "up", "dn"}, {9, "di", "ei"}, {7, "pl", "ng"},
                 {6, "nz", "zr"},  {4, "na", "ac"},  {2, "po", "pe"}, {0, "nc", "cy"}};
    text_print(out, "efl=%08" PRIx64 " ", flags);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        text_print(out, " %s", flags >> names[i].bit & 1 ? names[i].set : names[i].clear);
    text_print(out, "\n");
}

void layout_registers(struct session *session, const struct registers *registers)
{
    static const uint8_t x64_order[] = {X64_RAX, X64_RBX, X64_RCX,     X64_RDX,    X64_RSI,
                                        X64_RDI, X64_RIP, X64_RSP,     X64_RBP,    X64_R8,
                                        X64_R9,  X64_R10, X64_R11,     X64_R12,    X64_R13,
                                        X64_R14, X64_R15, X64_FS_BASE, X64_GS_BASE};
    static const uint8_t x86_order[] = {X86_EAX, X86_EBX, X86_ECX, X86_EDX, X86_ESI,
                                        X86_EDI, X86_EIP, X86_ESP, X86_EBP};
    enum cpu kind = session->evidence->target->cpu;
    const struct cpu_info *cpu = cpu_info(kind);
    const uint8_t *order = kind == CPU_X86_64 ? x64_order : kind == CPU_X86 ? x86_order : NULL;
    unsigned count = cpu->register_count - (order != NULL); // the flags get their own line
    unsigned per_line = kind == CPU_X86 ? 6 : 3;
    int digits = (int)cpu->pointer_size * 2;
    for (unsigned i = 0, column = 0; i < count; i++) {
        unsigned number = order ? order[i] : i;
        text_print(session->out, "%3s=", cpu->register_names[number]);
        if (registers_known(registers, number))
            text_print(session->out, "%0*" PRIx64, digits, registers->value[number]);
        else
            text_print(session->out, "%.*s", digits, "????????????????");
        if (++column == per_line || i + 1 == count || (kind == CPU_X86_64 && number == X64_R15))
            column = 0;
        text_print(session->out, column ? " " : "\n");
    }
    unsigned flags = kind == CPU_X86_64 ? X64_RFLAGS : X86_EFLAGS;
    if (order && registers_known(registers, flags))
        print_x86_flags(session->out, registers->value[flags]);
}

void layout_current_site(struct session *session)
{
    const struct target *target = session->evidence->target;
    if (session->thread >= target->threads.count)
        return;
    struct stack stack =
        unwind_thread(session->evidence->unwinder, &target->threads.items[session->thread]);
    if (!stack.count)
        return;
    layout_frame(session, stack.frames, true);
    text_print(session->out, "\n");
}
