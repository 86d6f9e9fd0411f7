// A minidump from Windows, Breakpad or Crashpad as a target.
#include "target/minidump_target.h"

#include <inttypes.h>

#include "target/open.h"

enum {
    PLATFORM_MACOS = 0x8101,
    PLATFORM_IOS = 0x8102,
    PLATFORM_LINUX = 0x8201,
    PLATFORM_ANDROID = 0x8203,
    FIRST_BREAKPAD_PLATFORM = 0x8000,
    MISC_HAS_PID = 1,
};

static struct minidump_target *self_of(struct target *target)
{
    return CONTAINER_OF(target, struct minidump_target, target);
}

static size_t read_memory(struct target *target, uint64_t address, void *out, size_t size)
{
    return minidump_read(&self_of(target)->dump, address, out, size);
}

static void destroy(struct target *target)
{
    struct minidump_target *self = self_of(target);
    map_deinit(&self->threads_by_id);
    vec_deinit(&self->windows.handles);
    minidump_deinit(&self->dump);
    mapped_file_close(&self->file);
    free(self);
}

static const struct target_ops minidump_ops = {.read = read_memory, .destroy = destroy};

static enum cpu cpu_of(uint16_t architecture)
{
    switch (architecture) {
    case 0:
    case 10: // x86 on x64
        return CPU_X86;
    case 9:
        return CPU_X86_64;
    case 12:
    case 0x8003: // Breakpad's number, from before Windows had one
        return CPU_AARCH64;
    default:
        return CPU_UNKNOWN;
    }
}

static enum os os_of(uint32_t platform)
{
    if (platform == PLATFORM_LINUX || platform == PLATFORM_ANDROID)
        return OS_LINUX;
    if (platform == PLATFORM_MACOS || platform == PLATFORM_IOS)
        return OS_MACOS;
    return platform < FIRST_BREAKPAD_PLATFORM ? OS_WINDOWS : OS_UNKNOWN;
}

// Each processor's CONTEXT has a size of its own.
static enum cpu cpu_by_context_size(struct minidump *dump)
{
    struct minidump_list threads = minidump_thread_list(dump);
    struct cursor thread = minidump_record(&threads, 0);
    cursor_seek(&thread, 40);
    uint32_t size = cursor_le32(&thread);
    return size == 1232  ? CPU_X86_64
           : size == 912 ? CPU_AARCH64
           : size == 716 ? CPU_X86
                         : CPU_UNKNOWN;
}

static void load_system(struct minidump_target *self)
{
    struct target *target = &self->target;
    struct cursor c = self->dump.streams[MINIDUMP_SYSTEM];
    uint16_t architecture = cursor_le16(&c);
    cursor_seek(&c, 20);
    target->os = os_of(cursor_le32(&c));
    target->cpu = c.failed ? cpu_by_context_size(&self->dump) : cpu_of(architecture);
    if (c.failed) {
        minidump_damage(&self->dump, "the system information is missing");
        if (self->dump.streams[MINIDUMP_LINUX_MAPS].data)
            target->os = OS_LINUX;
    } else if (target->cpu == CPU_UNKNOWN) {
        target_note(target,
                    "the dump is for processor %u, not x86, x64 or ARM64, so it has no stacks "
                    "here: give Hindcast a debugger's listing of its threads instead",
                    architecture);
    }
    if (target->os == OS_WINDOWS)
        target->windows = &self->windows;
}

// A signature fills the bits of a return address above the address space, whose size a dump does
// not give. Linux puts stacks and libraries at its top; Android's has 39 bits.
static uint64_t signature_mask(const struct target *target)
{
    if (target->os != OS_LINUX)
        return ~(uint64_t)0 << 47;
    uint64_t used = 0;
    vec_each (module, &target->modules)
        used |= module->end - 1;
    vec_each (thread, &target->threads)
        used |= thread->registers.value[A64_SP];
    return ~(uint64_t)0 << (used >> 42 ? 48 : used >> 39 ? 42 : 39);
}

static void load_process(struct minidump_target *self)
{
    struct target *target = &self->target;
    struct cursor misc = self->dump.streams[MINIDUMP_MISC];
    cursor_le32(&misc);
    if (cursor_le32(&misc) & MISC_HAS_PID)
        target->pid = cursor_le32(&misc);
    const struct cursor *status = &self->dump.streams[MINIDUMP_LINUX_STATUS];
    const char *pid = status->data ? memmem(status->data, status->size, "\nPid:\t", 6) : NULL;
    if (pid) {
        size_t left = status->size - (size_t)(pid - (const char *)status->data);
        target->pid = strtol(arena_strndup(&target->arena, pid, MIN(left, 16)) + 6, NULL, 10);
    }
    if (cpu_info(target->cpu)->pointer_size == 8) {
        target->auxv = self->dump.streams[MINIDUMP_LINUX_AUXV].data;
        target->auxv_size = self->dump.streams[MINIDUMP_LINUX_AUXV].size;
    }
}

static void note_managed_code(struct minidump_target *self)
{
    static const char *const runtimes[] = {"coreclr.dll", "clr.dll", "mscorwks.dll"};
    for (size_t i = 0; i < COUNT_OF(runtimes); i++)
        if (minidump_module_named(self, runtimes[i]))
            target_note(&self->target,
                        "the process runs .NET, whose managed frames can be named only on "
                        "Windows: run `~*e !clrstack` in WinDbg and give its output to Hindcast");
}

static void note_damage(struct minidump_target *self)
{
    vec_each (damage, &self->dump.damage)
        target_note(&self->target, "the dump is damaged: %s", *damage);
    if (self->dump.memory_lost)
        target_note(&self->target,
                    "the dump is truncated: %" PRIu64 " bytes of memory lie outside the file, so "
                    "stacks may be missing; copy it again, and check the free disk space",
                    self->dump.memory_lost);
}

static struct error *load(struct minidump_target *self)
{
    struct target *target = &self->target;
    TRY(minidump_parse(self->file.data, self->file.size, &self->dump));
    load_system(self);
    load_process(self);
    minidump_load_regions(self);
    minidump_load_modules(self);
    minidump_load_threads(self);
    if (target->cpu == CPU_AARCH64)
        target->code_address_mask = signature_mask(target);
    target->all_threads = target->os == OS_WINDOWS && !self->dump.damage.count &&
                          self->dump.streams[MINIDUMP_MEMORY64].data;
    minidump_load_exception(self);
    minidump_load_handles(self);
    if (!target->threads.count && !target->modules.count && !target->crash.happened)
        return error_remedy(error_new("is a minidump with no threads or modules%s%s",
                                      self->dump.damage.count ? ": " : "",
                                      self->dump.damage.count ? self->dump.damage.items[0] : ""),
                            "it was cut short or never finished: copy or take it again");
    if (!target->threads.count)
        minidump_damage(&self->dump, "it lists no threads");
    note_damage(self);
    note_managed_code(self);
    return NULL;
}

static struct error *open_minidump(struct target_source *source,
                                   const struct target_options *options, struct target **out)
{
    (void)options;
    // Windows keeps these in a folder named Minidump, so they are often taken for one.
    if (source->file.size >= 8 &&
        (!memcmp(source->file.data, "PAGEDU64", 8) || !memcmp(source->file.data, "PAGEDUMP", 8)))
        return error_remedy(error_new("is a dump of the Windows kernel, not of a process"),
                            "open it in WinDbg; Hindcast reads the stacks that `k` prints there");
    if (!minidump_recognise(source->file.data, source->file.size))
        return NULL;
    struct minidump_target *self = xmalloc(sizeof *self);
    *self = (struct minidump_target){.target = {.ops = &minidump_ops, .kind = "minidump"},
                                     .file = source->file};
    source->file = (struct mapped_file){0};
    SCOPED(target_destroy) struct target *target = &self->target;
    TRY(load(self));
    *out = TAKE(target);
    return NULL;
}

static const struct target_opener opener = {"a minidump", OPENER_SIGNATURE, .open = open_minidump};
REGISTER(target_openers, opener);
