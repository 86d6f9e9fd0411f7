#include "record/process_view.h"

#include <fcntl.h>
#include <gelf.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/call_site.h"
#include "record/living.h"
#include "record/mappings.h"
#include "target/elf_image.h"
#include "target/proc.h"
#include "unwind/unwind.h"

enum {
    MOST_FRAMES = 4096,
    MOST_CALLS = 256,
};

struct view {
    struct target target;
    int dir, memory;
    struct mappings mappings;
};

static size_t view_read(struct target *target, uint64_t address, void *out, size_t size)
{
    ssize_t got =
        pread(CONTAINER_OF(target, struct view, target)->memory, out, size, (off_t)address);
    return MAX(got, 0);
}

static int view_open_module(struct target *target, const struct module *module)
{
    struct view *view = CONTAINER_OF(target, struct view, target);
    const struct mapping *mapping = mappings_at(&view->mappings, module->start);
    return mapping && mapping->inode ? mapping_open(view->dir, mapping) : -1;
}

static void view_destroy(struct target *target)
{
    struct view *view = CONTAINER_OF(target, struct view, target);
    close_scoped(&view->memory);
    mappings_deinit(&view->mappings);
    free(view);
}

struct target *process_view_create(int dir)
{
    static const struct target_ops ops = {view_read, view_open_module, .destroy = view_destroy};
    struct view *view = xcalloc(1, sizeof *view);
    struct target *target = &view->target;
    *target = (struct target){&ops, "process", .cpu = CPU_X86_64, .os = OS_LINUX};
    view->dir = dir;
    view->memory = living_open_memory(dir, O_RDONLY);
    error_free(mappings_init(&view->mappings, dir, 0));
    DEFER(buffer_deinit) struct buffer auxv = {0};
    if (proc_read(dir, living_thread(dir), "auxv", &auxv) && auxv.size) {
        target->auxv = arena_copy(&target->arena, auxv.data, auxv.size);
        target->auxv_size = auxv.size;
    }
    proc_read_regions(dir, living_thread(dir), target);
    elf_modules_find(target);
    target_sort(target);
    return target;
}

static uint64_t find_export(Elf *elf, const char *name)
{
    GElf_Shdr header;
    GElf_Sym symbol;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNSYM)
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        for (int i = 0; data && gelf_getsym(data, i, &symbol); i++)
            if (string_equal(elf_strptr(elf, header.sh_link, symbol.st_name), name))
                return symbol.st_value;
    }
    return 0;
}

uint64_t process_view_function(struct target *view, const struct module *module, const char *name)
{
    SCOPED(close) int fd = view_open_module(view, module);
    struct elf_image image;
    if (fd < 0 || !elf_image_from_file(fd, &image))
        return 0;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    uint64_t value = find_export(elf, name);
    elf_end(elf);
    return value ? module->start - image.base + value : 0;
}

static struct registers registers_of(const struct cpu_state *cpu)
{
    static const unsigned names[] = {X64_RAX, X64_RCX, X64_RDX, X64_RBX,
                                     X64_RSP, X64_RBP, X64_RSI, X64_RDI};
    struct registers registers = {0};
    for (unsigned i = 0; i < GPR_COUNT; i++)
        registers_set(&registers, i < COUNT_OF(names) ? names[i] : i, cpu->gpr[i]);
    registers_set(&registers, X64_RIP, cpu->pc);
    return registers;
}

// An interpreter makes calls of its own from the very same place, but those stay in its module.
static bool is_active(const struct target *view, const struct activity *activity,
                      const struct machine_frame *frame, const struct machine_frame *callee)
{
    vec_each (range, &activity->code)
        if (frame->pc >= range->start && frame->pc < range->end)
            return true;
    vec_each (call, &activity->calls)
        if (callee && frame->pc == call->return_address && frame->sp == call->sp &&
            target_module_at(view, frame->pc) != target_module_at(view, callee->pc))
            return true;
    return false;
}

// It was put back before its call, and has come no further than the procedure linkage table.
static bool is_entering(const struct activity *activity, const struct machine_frame *frames,
                        size_t depth)
{
    vec_each (call, &activity->calls)
        if ((depth > 0 && frames->sp == call->sp && frames->pc < call->return_address &&
             frames->pc + LONGEST_CALL >= call->return_address) ||
            (depth > 1 && frames->sp + sizeof call->sp == call->sp &&
             frames[1].pc == call->return_address))
            return true;
    return false;
}

static void remember(struct activity *activity, const struct machine_frame *caller)
{
    vec_each (call, &activity->calls)
        if (call->return_address == caller->pc && call->sp == caller->sp)
            return;
    if (activity->calls.count < MOST_CALLS)
        vec_push(&activity->calls, (struct entering_call){caller->pc, caller->sp});
}

bool process_view_shows(int dir, const struct cpu_state *threads, size_t count,
                        struct activity *activity)
{
    SCOPED(target_destroy) struct target *view = process_view_create(dir);
    SCOPED(symbols_destroy)
    struct symbols *symbols = symbols_create(view, &(struct symbol_options){0});
    SCOPED(unwinder_destroy) struct unwinder *unwinder = unwinder_create(view, symbols);
    SCOPED(free) struct machine_frame *frames = xcalloc(MOST_FRAMES, sizeof *frames);
    for (size_t i = 0; i < count; i++) {
        struct registers registers = registers_of(&threads[i]);
        size_t depth = unwind_machine_frames(unwinder, &registers, frames, MOST_FRAMES);
        if (depth == MOST_FRAMES || is_entering(activity, frames, depth))
            return true;
        for (size_t at = depth; at-- > 0;) {
            if (!is_active(view, activity, &frames[at], at ? &frames[at - 1] : NULL))
                continue;
            if (at + 1 < depth && is_active(view, activity, &frames[at], NULL))
                remember(activity, &frames[at + 1]);
            return true;
        }
    }
    return false;
}
