// A minidump's exception record as the target's crash.
#include <inttypes.h>
#include <signal.h>
#include <strings.h>

#include "base/strings.h"
#include "symbols/msvc_names.h"
#include "target/minidump_target.h"
#include "target/signals.h"

enum {
    MOST_PARAMETERS = 15,
    BREAK_IN_STACK_SIZE = 4096,
    UNLOADED_MODULE_SIZE = 24,
    LONGEST_TYPE_NAME = 1024,
    MACH_SOFTWARE = 5,
    MACH_CRASH = 10,
    MACH_BREAKPAD_ABORT = 0x10002,
    MACH_CRASHPAD_NS_EXCEPTION = 0x43506e78,
};

static const uint32_t NONCONTINUABLE = 0xc0000025;

struct exception {
    size_t thread;
    uint32_t code, flags;
    uint64_t address;
    uint32_t parameter_count;
    uint64_t parameters[MOST_PARAMETERS];
};

// The signal that ended a macOS process with no fault behind it, as from abort(); else 0.
// Crashpad then leaves the code zero, and gives the kernel's EXC_CRASH as the parameters.
static int mach_signal(enum os os, const struct exception *exception)
{
    if (os != OS_MACOS)
        return 0;
    if (exception->code == MACH_SOFTWARE && exception->flags == MACH_BREAKPAD_ABORT)
        return SIGABRT;
    bool is_wrapped = !exception->code && exception->parameters[0] == MACH_CRASH;
    return is_wrapped ? (int)(exception->parameters[1] >> 24 & 0xff) : 0;
}

// Codes that stand for "somebody asked for a dump".
static bool is_request(enum os os, const struct exception *exception)
{
    static const uint32_t codes[] = {
        0,
        0x0517a7ed, // Crashpad on Windows
        0x43507378, // Crashpad on macOS
        0x80000007, // a debugger that could not break in
        0xcfffffff, // Windows Error Reporting, for a program that stopped responding
        0xffffffff, // Breakpad and Crashpad on Linux
    };
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (exception->code == codes[i])
            return !mach_signal(os, exception);
    // Breakpad makes this one up on Windows. A real one has an address.
    if (os == OS_WINDOWS && exception->code == NONCONTINUABLE)
        return !exception->address && !exception->parameter_count;
    return os == OS_LINUX && exception->code == SIGSTOP; // from Mozilla's older Breakpad
}

// A debugger breaks in on a new thread that runs nothing but a breakpoint in ntdll.
static bool is_break_in(struct minidump_target *self, const struct exception *exception)
{
    struct target *target = &self->target;
    if (target->os != OS_WINDOWS || exception->code != 0x80000003)
        return false;
    const struct module *module = target_module_at(target, exception->address);
    if (!module || strcasecmp(module->name, "ntdll.dll") || exception->thread == NO_THREAD)
        return !exception->address;
    const struct cpu_info *cpu = cpu_info(target->cpu);
    const struct thread *thread = &target->threads.items[exception->thread];
    uint64_t sp = thread->registers.value[cpu->sp], base;
    uint8_t stack[BREAK_IN_STACK_SIZE];
    if (target_read_pointer(target, thread->teb + cpu->pointer_size, &base))
        return base - sp < sizeof stack;
    size_t size = target_read_some(target, sp, stack, sizeof stack);
    return size && size < sizeof stack;
}

static void note_unloaded_module(struct minidump_target *self, uint64_t pc)
{
    struct minidump_list list =
        minidump_sized_list(&self->dump, MINIDUMP_UNLOADED_MODULES, UNLOADED_MODULE_SIZE);
    for (size_t i = 0; i < list.count && !target_module_at(&self->target, pc); i++) {
        struct cursor c = minidump_record(&list, i);
        uint64_t offset = pc - cursor_le64(&c);
        if (offset >= cursor_le32(&c))
            continue;
        cursor_bytes(&c, 8);
        const char *name = minidump_string(&self->dump, cursor_le32(&c));
        target_note(&self->target, "the crash is at %s+0x%" PRIx64 ", which had been unloaded",
                    name ? name : "a module", offset);
        return;
    }
}

// The compiler's description of a throw leads, by 32-bit links, to the object's decorated type.
static const char *thrown_type(struct target *target, const struct exception *exception)
{
    static const uint8_t link_at[] = {12, 4, 4}; // to the list of types, its first, and its name
    size_t word = cpu_info(target->cpu)->pointer_size;
    uint64_t address = exception->parameters[2], base = word == 8 ? exception->parameters[3] : 0;
    for (size_t i = 0; i < COUNT_OF(link_at); i++) {
        uint32_t link;
        if (!target_read(target, address + link_at[i], &link, sizeof link))
            return NULL;
        address = base + le32toh(link);
    }
    char name[LONGEST_TYPE_NAME + 1] = {0};
    target_read_some(target, address + 2 * word, name, LONGEST_TYPE_NAME);
    if (!string_starts(name, ".?AV") && !string_starts(name, ".?AU"))
        return NULL;
    const char *variable = arena_printf(&target->arena, "?%s3HA", name + 4); // of the same name
    const char *readable = msvc_readable(&target->arena, variable, false);
    return *readable == '?' ? NULL : readable;
}

static void set_windows_crash(struct minidump_target *self, const struct exception *exception)
{
    struct target *target = &self->target;
    struct crash *crash = &target->crash;
    crash->name = arena_printf(&target->arena, "0x%08" PRIx32, exception->code);
    crash->reason = windows_exception_reason(&target->arena, exception->code, exception->parameters,
                                             exception->parameter_count);
    if (exception->code == NONCONTINUABLE && !exception->address && exception->parameter_count == 3)
        crash->reason = "a pure virtual function was called"; // as Breakpad records it
    const char *type = exception->code == 0xe06d7363 ? thrown_type(target, exception) : NULL;
    if (type)
        crash->reason = arena_printf(&target->arena, "%s, of type %s", crash->reason, type);
    crash->has_address = (exception->code == 0xc0000005 || exception->code == 0xc0000006) &&
                         exception->parameter_count >= 2;
    crash->address = exception->parameters[1];
    note_unloaded_module(self, exception->address);
}

static void set_linux_crash(struct target *target, const struct exception *exception)
{
    int signal = (int)exception->code, code = (int)exception->flags;
    if (code > 0) {
        target_set_crash(target, exception->thread, signal, code, exception->address);
        return;
    }
    // Older writers leave the code zero, and none gives the sender of a signal that was sent.
    target_set_crash_signal(target, exception->thread, signal);
    target->crash.address = exception->address;
    target->crash.has_address = code == 0 && (signal == SIGSEGV || signal == SIGBUS);
}

static void set_mach_crash(struct target *target, const struct exception *exception)
{
    static const char *const names[] = {NULL,
                                        "EXC_BAD_ACCESS",
                                        "EXC_BAD_INSTRUCTION",
                                        "EXC_ARITHMETIC",
                                        "EXC_EMULATION",
                                        "EXC_SOFTWARE",
                                        "EXC_BREAKPOINT",
                                        "EXC_SYSCALL",
                                        "EXC_MACH_SYSCALL",
                                        "EXC_RPC_ALERT",
                                        "EXC_CRASH",
                                        "EXC_RESOURCE",
                                        "EXC_GUARD"};
    int signal = mach_signal(target->os, exception);
    if (signal == SIGABRT) { // the others' numbers need not be Linux's
        target_set_crash_signal(target, exception->thread, signal);
        return;
    }
    if (signal) {
        target->crash.name = arena_printf(&target->arena, "signal %d", signal);
        return;
    }
    bool known = target->os == OS_MACOS && exception->code < COUNT_OF(names);
    target->crash.name = known ? names[exception->code]
                               : arena_printf(&target->arena, "0x%08" PRIx32, exception->code);
    if (exception->code == MACH_CRASHPAD_NS_EXCEPTION)
        target->crash.reason = "an Objective-C exception was not caught";
    target->crash.has_address = known && exception->code == 1;
    target->crash.address = exception->address;
}

// Leaves `c` at the location of the context.
static struct exception read_exception(const struct minidump_target *self, struct cursor *c)
{
    const union map_value *index = map_find(&self->threads_by_id, cursor_le32(c));
    struct exception exception = {.thread = index ? index->number : NO_THREAD};
    // The addresses of a 32-bit process may have been extended by their sign.
    uint64_t mask = self->target.cpu == CPU_X86 ? UINT32_MAX : UINT64_MAX;
    cursor_le32(c);
    exception.code = cursor_le32(c);
    exception.flags = cursor_le32(c);
    cursor_le64(c);
    exception.address = cursor_le64(c) & mask;
    exception.parameter_count = (uint32_t)cursor_le64(c);
    for (size_t i = 0; i < MOST_PARAMETERS; i++)
        exception.parameters[i] = cursor_le64(c) & (i < exception.parameter_count ? mask : 0);
    return exception;
}

void minidump_load_exception(struct minidump_target *self)
{
    struct target *target = &self->target;
    struct cursor c = self->dump.streams[MINIDUMP_EXCEPTION];
    if (!c.data)
        return;
    struct exception exception = read_exception(self, &c);
    if (c.failed) {
        minidump_damage(&self->dump, "the exception record is cut short and is not used");
        return;
    }
    // The thread's own context is that of the handler, which may have written the dump.
    struct cursor context = minidump_location(&self->dump, &c);
    if (exception.thread != NO_THREAD) {
        struct thread *thread = &target->threads.items[exception.thread];
        if (minidump_take_context(self, context, thread)) {
            thread->call.known = false;
            thread->state = THREAD_STATE_UNKNOWN;
        } else if (context.failed) {
            minidump_damage(&self->dump, "the registers at the exception lie outside the file");
        }
    }
    if (is_request(target->os, &exception) || is_break_in(self, &exception)) {
        target_note(target, "the dump was taken on request (code 0x%08" PRIx32 "), not for a crash",
                    exception.code);
        if (exception.code == NONCONTINUABLE)
            target_note(target, "some crash handlers write that same record for a call of a pure "
                                "virtual function: look for _purecall in the stacks");
        return;
    }
    target->crash = (struct crash){.happened = true, .thread = exception.thread};
    if (target->os == OS_WINDOWS)
        set_windows_crash(self, &exception);
    else if (target->os == OS_LINUX)
        set_linux_crash(target, &exception);
    else
        set_mach_crash(target, &exception);
}
