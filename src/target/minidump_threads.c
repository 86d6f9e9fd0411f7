// A minidump's threads: their registers, names, states and CPU times.
#include <errno.h>
#include <inttypes.h>
#include <linux/futex.h>

#include "base/order.h"
#include "target/minidump_target.h"
#include "target/system_call.h"

enum {
    MOST_THREADS = 1 << 16,
    THREAD_TEB_AT = 16,
    THREAD_CONTEXT_AT = 40,
    NAME_SIZE = 12,
    INFO_SIZE = 64,
    INFO_TIMES_AT = 32,
    TEB64_WOW64_SLOT = 0x1488, // the TLS slot that leads to the 32-bit registers
    TEB32_AFTER_TEB64 = 0x2000,
    X86_CONTEXT_SIZE = 0xcc, // without the extended registers
    X64_FUTEX = 202,
};

// MINIDUMP_THREAD_INFO's DumpFlags.
enum {
    INFO_PLACEHOLDER = 1 << 0,
    INFO_WRITER = 1 << 1,
    INFO_EXITED = 1 << 2,
    INFO_NO_TIMES = 1 << 3,
    INFO_NO_CONTEXT = 1 << 4,
    INFO_NO_TEB = 1 << 5,
};

static bool read_wow64_context(const struct minidump_target *self, uint64_t teb,
                               struct registers *out)
{
    uint64_t saved = 0;
    uint8_t context[X86_CONTEXT_SIZE];
    minidump_read(&self->dump, teb + TEB64_WOW64_SLOT, &saved, sizeof saved);
    size_t size = minidump_read(&self->dump, le64toh(saved) + 4, context, sizeof context);
    return saved && minidump_context(cursor_over(context, size), CPU_X86, out);
}

bool minidump_take_context(const struct minidump_target *self, struct cursor context,
                           struct thread *thread)
{
    if (!self->is_wow64)
        return minidump_context(context, self->target.cpu, &thread->registers);
    return minidump_compatibility_context(context, &thread->registers) ||
           read_wow64_context(self, thread->teb - TEB32_AFTER_TEB64, &thread->registers);
}

// A 64-bit tool sees only the emulator's side of a 32-bit process.
static void detect_wow64(struct minidump_target *self, const struct minidump_list *list)
{
    if (self->target.cpu != CPU_X86_64 || !minidump_module_named(self, "wow64.dll"))
        return;
    struct cursor first = minidump_record(list, 0);
    struct registers registers;
    cursor_seek(&first, THREAD_TEB_AT);
    self->is_wow64 = read_wow64_context(self, cursor_le64(&first), &registers);
    if (self->is_wow64)
        self->target.cpu = CPU_X86;
    else
        target_note(&self->target,
                    "this is a 64-bit dump of a 32-bit process and lacks the 32-bit registers: "
                    "take it with a 32-bit tool, or with MiniDumpWithFullMemory (procdump -ma)");
}

// The context lacks the number of an interrupted call, but a futex wait shows in its arguments.
static void infer_linux_call(struct target *target, struct thread *thread)
{
    const uint64_t *value = thread->registers.value;
    if (target->cpu == CPU_X86_64 && value[X64_RCX] == value[X64_RIP] &&
        (-value[X64_RAX] == RESTART_SYS || -value[X64_RAX] == RESTART_BLOCK ||
         -value[X64_RAX] == RESTART_NO_HANDLER || -value[X64_RAX] == EINTR)) {
        uint64_t operation = value[X64_RSI], command = operation & FUTEX_CMD_MASK;
        thread->state = THREAD_SLEEPING;
        if (operation != command && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) &&
            value[X64_RDI] > UINT16_MAX)
            thread->call = (struct system_call){
                true, X64_FUTEX, {value[X64_RDI], operation, value[X64_RDX], value[X64_R10]}};
    } else if (target->cpu == CPU_X86_64 || target->cpu == CPU_AARCH64) {
        thread_resolve_call(target, thread);
    }
}

// Without names, a thread in a system call would seem to be running.
static bool is_in_system_call(struct target *target, const struct registers *registers)
{
    if (target->os == OS_WINDOWS)
        return windows_is_in_system_call(target, registers);
    const struct module *module =
        target_module_at(target, registers->value[cpu_info(target->cpu)->pc]);
    return module && strcmp(module->name, "libsystem_kernel.dylib") == 0;
}

static struct thread *thread_of_record(struct minidump_target *self, struct cursor *record)
{
    const union map_value *index = map_find(&self->threads_by_id, cursor_le32(record));
    return index ? &self->target.threads.items[index->number] : NULL;
}

static void load_names(struct minidump_target *self)
{
    struct minidump_list list =
        minidump_counted_list(&self->dump, MINIDUMP_THREAD_NAMES, NAME_SIZE);
    for (size_t i = 0; i < MIN(list.count, MOST_THREADS); i++) {
        struct cursor c = minidump_record(&list, i);
        struct thread *thread = thread_of_record(self, &c);
        if (thread)
            thread->name = minidump_string(&self->dump, cursor_le64(&c));
    }
}

static void load_info(struct minidump_target *self)
{
    struct minidump_list list = minidump_sized_list(&self->dump, MINIDUMP_THREAD_INFO, INFO_SIZE);
    bool has_writer = false;
    for (size_t i = 0; i < list.count; i++) {
        struct cursor c = minidump_record(&list, i);
        struct thread *thread = thread_of_record(self, &c);
        if (!thread)
            continue;
        uint32_t flags = cursor_le32(&c);
        cursor_seek(&c, INFO_TIMES_AT);
        uint64_t kernel = cursor_le64(&c), user = cursor_le64(&c);
        if (!(flags & (INFO_PLACEHOLDER | INFO_NO_TIMES)))
            thread->cpu_ns = (kernel + user) * 100;
        if (flags & (INFO_PLACEHOLDER | INFO_EXITED | INFO_NO_TEB))
            thread->teb = 0;
        if (flags & (INFO_PLACEHOLDER | INFO_EXITED | INFO_NO_CONTEXT)) {
            thread->registers = (struct registers){0};
            thread->state = flags & INFO_EXITED ? THREAD_EXITED : THREAD_STATE_UNKNOWN;
        }
        if (flags & INFO_WRITER && !has_writer)
            target_note(&self->target, "thread %" PRId64 " was writing this dump", thread->id);
        has_writer |= flags & INFO_WRITER;
    }
}

// A debugger or the dump's writer suspends nearly every thread, so only a count above that tells.
static void note_suspended(struct minidump_target *self, const struct minidump_list *list)
{
    DEFER(vec_deinit) u64_vec counts = {0}; // each above its thread's id
    for (size_t i = 0; i < MIN(list->count, MOST_THREADS); i++) {
        struct cursor c = minidump_record(list, i);
        vec_push(&counts, cursor_le64(&c));
    }
    vec_sort(&counts, compare_u64);
    size_t above = 0;
    vec_each (count, &counts)
        above += *count >> 32 > counts.items[counts.count / 2] >> 32;
    if (above)
        target_note(&self->target,
                    "%zu of the threads, such as %" PRIu32 ", had been suspended by SuspendThread "
                    "or the like; until resumed, such a thread keeps its locks",
                    above, (uint32_t)*vec_last(&counts));
}

static void note_writer(struct minidump_target *self)
{
    struct cursor c = self->dump.streams[MINIDUMP_BREAKPAD];
    bool is_given = cursor_le32(&c) & 1;
    const struct thread *thread = is_given ? thread_of_record(self, &c) : NULL;
    if (thread)
        target_note(&self->target, "thread %" PRId64 " is Breakpad's, and was writing this dump",
                    thread->id);
}

void minidump_load_threads(struct minidump_target *self)
{
    struct target *target = &self->target;
    struct minidump_list list = minidump_thread_list(&self->dump);
    detect_wow64(self, &list);
    if (list.count > MOST_THREADS)
        target_note(&self->target, "only the first %d of its %zu threads were read", MOST_THREADS,
                    list.count);
    size_t cut_off = 0;
    for (size_t i = 0; i < MIN(list.count, MOST_THREADS); i++) {
        struct cursor c = minidump_record(&list, i);
        struct thread thread = {.id = cursor_le32(&c)};
        if (map_find(&self->threads_by_id, thread.id))
            continue;
        cursor_seek(&c, THREAD_TEB_AT);
        thread.teb = cursor_le64(&c) + (self->is_wow64 ? TEB32_AFTER_TEB64 : 0);
        cursor_seek(&c, THREAD_CONTEXT_AT);
        struct cursor context = minidump_location(&self->dump, &c);
        cut_off += context.failed;
        bool has_registers = minidump_take_context(self, context, &thread);
        if (has_registers && target->os == OS_LINUX)
            infer_linux_call(target, &thread);
        else if (has_registers && is_in_system_call(target, &thread.registers))
            thread.state = THREAD_SLEEPING;
        map_slot(&self->threads_by_id, thread.id)->number = target->threads.count;
        vec_push(&target->threads, thread);
    }
    if (cut_off)
        minidump_damage(&self->dump, "the registers of %zu of its threads lie outside the file",
                        cut_off);
    if (target->threads.count < list.count)
        minidump_damage(&self->dump, "%zu of its threads are repeated or too many, and left out",
                        list.count - target->threads.count);
    load_names(self);
    load_info(self);
    note_writer(self);
    if (target->os == OS_WINDOWS)
        note_suspended(self, &list);
}
