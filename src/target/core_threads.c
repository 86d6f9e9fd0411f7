#include <elf.h>
#include <signal.h>

#include "base/strings.h"
#include "target/core_target.h"
#include "target/proc.h"
#include "target/signals.h"
#include "target/system_call.h"

enum {
    SETS_PER_THREAD = 3,
    GLIBC_X64_TID_OFFSET = 0x2d0, // in struct pthread
    PID_LIMIT = 1 << 22,
};

struct reading {
    struct core_target *core;
    struct register_set *sets; // of the latest thread
    int first_signal;          // of the first thread, which the kernel makes the one that died
    struct core_signal_info signal;
    size_t signalled; // the thread that `signal` belongs to
};

static void read_thread(struct reading *reading, struct cursor *data)
{
    struct target *target = &reading->core->target;
    struct core_thread_status status;
    struct core_registers raw = {0};
    cursor_read(data, &status, sizeof status);
    cursor_read(data, &raw, core_registers_size(target->cpu));
    if (data->failed) {
        target->all_threads = false;
        return;
    }
    if (!target->threads.count)
        reading->first_signal = status.current_signal;
    reading->sets = arena_alloc(&target->arena, SETS_PER_THREAD, sizeof *reading->sets);
    struct thread thread = {.id = status.id, .register_sets = reading->sets};
    thread_take_registers(&thread, target->cpu, &raw);
    vec_push(&target->threads, thread);
}

static void read_process(struct target *target, struct cursor *data)
{
    struct core_process_info info;
    cursor_read(data, &info, sizeof info);
    target->pid = info.pid;
    size_t length = strnlen(info.arguments, sizeof info.arguments);
    while (length && info.arguments[length - 1] == ' ')
        length--;
    if (length && !target->command)
        target->command = arena_strndup(&target->arena, info.arguments, length);
}

static void read_mappings(struct core_target *core, struct cursor *data)
{
    uint64_t count = cursor_le64(data), page_size = cursor_le64(data);
    if (count > cursor_left(data) / 24)
        return;
    struct cursor table = cursor_take(data, count * 24);
    for (uint64_t i = 0; i < count; i++) {
        struct region mapping = {.start = cursor_le64(&table)};
        mapping.end = cursor_le64(&table);
        mapping.file_offset = cursor_le64(&table) * page_size;
        mapping.path = cursor_string(data);
        if (!data->failed && mapping.start < mapping.end)
            vec_push(&core->mappings, mapping);
    }
}

// gdb gives each thread one. The first that could have ended the process counts.
static void read_signal(struct reading *reading, struct cursor *data)
{
    struct core_signal_info info;
    cursor_read(data, &info, sizeof info);
    size_t threads = reading->core->target.threads.count;
    bool is_debugger_trap = info.signal == SIGTRAP && info.code > SI_KERNEL;
    if (!reading->signal.signal && signal_dumps_core(info.signal) && !is_debugger_trap) {
        reading->signal = info;
        reading->signalled = threads ? threads - 1 : 0;
    }
}

static void read_register_set(struct reading *reading, struct core_note *note)
{
    struct target *target = &reading->core->target;
    if (!target->threads.count)
        return;
    struct thread *thread = vec_last(&target->threads);
    if (thread->register_set_count < SETS_PER_THREAD)
        reading->sets[thread->register_set_count++] =
            (struct register_set){note->type, note->data.data, note->data.size};
    if (note->type == NT_ARM_TLS && target->cpu == CPU_AARCH64)
        registers_set(&thread->registers, A64_TPIDR, cursor_le64(&note->data));
}

// Reads a structure that begins with its own size, and returns the string after it, or NULL.
static const char *read_extra(struct cursor *data, void *out, size_t size)
{
    struct cursor peek = *data;
    struct cursor fields = cursor_take(data, cursor_le32(&peek));
    memset(out, 0, size); // an earlier writer knew fewer fields
    cursor_read(&fields, out, MIN(size, fields.size));
    const char *text = cursor_string(data);
    return fields.failed || data->failed ? NULL : text;
}

static void read_own_process(struct target *target, struct cursor *data)
{
    struct core_process_extra extra;
    const char *command = read_extra(data, &extra, sizeof extra);
    if (!command)
        return;
    target->command = *command ? command : NULL;
    target->all_threads &= extra.all_threads != 0;
    target->inner_pid = extra.inner_pid;
    target->sample_ns = extra.sample_ns;
}

static void read_own_thread(struct target *target, struct cursor *data)
{
    struct core_thread_extra extra;
    const char *name = read_extra(data, &extra, sizeof extra);
    if (!name || !target->threads.count)
        return;
    struct thread *thread = vec_last(&target->threads);
    thread->name = *name ? arena_strdup(&target->arena, name) : NULL;
    thread->state = proc_thread_state((char)extra.state);
    thread->inner_id = extra.inner_id;
    thread->registers.known &= extra.known_registers;
    thread->cpu_ns = extra.cpu_ns;
    thread->sampled_cpu_ns = extra.sampled_cpu_ns;
    thread->loop = extra.loop <= LOOP_REPEATS ? (enum thread_loop)extra.loop : LOOP_UNKNOWN;
    thread->call = (struct system_call){extra.call_number >= 0, extra.call_number, {0}};
    memcpy(thread->call.args, extra.call_args, sizeof extra.call_args);
}

static void read_linux_note(struct reading *reading, struct core_note *note)
{
    struct target *target = &reading->core->target;
    switch (note->type) {
    case NT_PRSTATUS:
        read_thread(reading, &note->data);
        break;
    case NT_PRPSINFO:
        read_process(target, &note->data);
        break;
    case NT_AUXV:
        target->auxv = note->data.data;
        target->auxv_size = note->data.size;
        break;
    case NT_FILE:
        read_mappings(reading->core, &note->data);
        break;
    case NT_SIGINFO:
        read_signal(reading, &note->data);
        break;
    case NT_ARM_PAC_MASK:
        cursor_le64(&note->data); // the mask for data
        target->code_address_mask = cursor_le64(&note->data);
        break;
    case NT_FPREGSET:
    case NT_X86_XSTATE:
    case NT_ARM_TLS:
        read_register_set(reading, note);
        break;
    default:
        break;
    }
}

static void read_note(struct core_note *note, void *context)
{
    struct reading *reading = context;
    bool is_own = string_equal(note->owner, CORE_OWNER_HINDCAST);
    if (string_equal(note->owner, "CORE") || string_equal(note->owner, "LINUX"))
        read_linux_note(reading, note);
    else if (is_own && note->type == CORE_NOTE_PROCESS)
        read_own_process(&reading->core->target, &note->data);
    else if (is_own && note->type == CORE_NOTE_THREAD)
        read_own_thread(&reading->core->target, &note->data);
    else if (string_equal(note->owner, "GDB"))
        reading->core->by_debugger = true;
}

static void find_crash(const struct reading *reading)
{
    struct target *target = &reading->core->target;
    const struct core_signal_info *info = &reading->signal;
    int signal = info->signal ? info->signal : reading->first_signal;
    if (!signal_dumps_core(signal) || (signal == SIGTRAP && reading->core->by_debugger))
        return;
    if (info->signal)
        target_set_crash(target, reading->signalled, signal, info->code, info->address);
    else
        target_set_crash_signal(target, 0, signal);
}

struct error *core_read_notes(struct core_target *core)
{
    struct target *target = &core->target;
    struct reading reading = {.core = core};
    target->all_threads = true;
    if (!core_file_each_note(&core->core, read_note, &reading))
        target->all_threads = false;
    if (!target->threads.count)
        return error_remedy(error_new("the core lists no threads: it is %s",
                                      core->core.expected_size > core->file.size
                                          ? "cut short before them"
                                          : "damaged, or not of a Linux process"),
                            "copy it again; if it was written so, check the free disk space and "
                            "`ulimit -c`");
    if (!target->all_threads)
        target_note(target, "the core's list of threads is incomplete");
    find_crash(&reading);
    return NULL;
}

static int64_t glibc_thread_id(struct target *target, const struct thread *thread)
{
    uint64_t base = thread->registers.value[X64_FS_BASE], self;
    uint32_t id;
    return target_read_pointer(target, base, &self) && self == base &&
                   target_read(target, base + GLIBC_X64_TID_OFFSET, &id, sizeof id) &&
                   id <= PID_LIMIT
               ? id
               : 0;
}

// gdb outside a container writes the ids that it sees, while locks hold the ones inside.
static void find_inner_ids(struct target *target)
{
    bool has_glibc = false;
    vec_each (module, &target->modules)
        has_glibc |=
            string_equal(module->name, "libc.so.6") || string_starts(module->name, "libc-2.");
    int64_t first = has_glibc ? glibc_thread_id(target, target->threads.items) : 0;
    if (!first || first == target->threads.items[0].id)
        return;
    vec_each (thread, &target->threads) {
        thread->inner_id = glibc_thread_id(target, thread);
        if (thread->id == target->pid)
            target->inner_pid = thread->inner_id;
    }
}

void core_finish_threads(struct core_target *core)
{
    struct target *target = &core->target;
    vec_each (thread, &target->threads)
        thread_resolve_call(target, thread);
    if (core->by_debugger && target->cpu == CPU_X86_64)
        find_inner_ids(target);
}
