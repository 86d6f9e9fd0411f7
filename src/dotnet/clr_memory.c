// The target as the DAC needs to see it: memory with the files filled in, and Windows's registers.
#include <fcntl.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/strings.h"
#include "dotnet/clr.h"
#include "target/elf_image.h"

enum {
    HEADER_SIZE = 512, // of an assembly: holds its time stamp, which is a hash of its content
    OPEN_FILE_LIMIT = 500,
};

// True also if the dump does not hold the header.
static bool has_same_header(struct clr *clr, const char *path, int fd)
{
    uint8_t mapped[HEADER_SIZE], stored[HEADER_SIZE];
    vec_each (region, &clr->target->regions)
        if (!region->file_offset && string_equal(region->path, path) &&
            target_read(clr->target, region->start, mapped, sizeof mapped))
            return pread(fd, stored, sizeof stored, 0) == sizeof stored &&
                   !memcmp(mapped, stored, sizeof stored);
    return true;
}

int clr_open_assembly(struct clr *clr, const char *path)
{
    struct target *target = clr->target;
    int fd = target->ops->open_file ? target->ops->open_file(target, path) : -1;
    if (fd < 0) {
        SCOPED(free) char *beside = path_beside(clr->file.path, path_basename(path));
        fd = file_open_in_root(AT_FDCWD, beside);
    }
    if (fd >= 0 && has_same_header(clr, path, fd))
        return fd;
    target_note(target, "%s is %s, so names from it may be missing; --sysroot DIR can supply it",
                path, fd < 0 ? "missing" : "not the file that ran");
    close_scoped(&fd);
    return -1;
}

static int backing_file(struct clr *clr, const struct region *region)
{
    if (region->start >= clr->module->start && region->start < clr->module->end)
        return clr->file.runtime;
    if (!string_ends(region->path, ".dll"))
        return -1;
    uint64_t key = hash_bytes(region->path, strlen(region->path));
    if (!map_find(&clr->files, key)) {
        if (clr->files.count >= OPEN_FILE_LIMIT) {
            map_each (entry, &clr->files)
                close_scoped(&(int){(int)entry->value.number - 1});
            map_deinit(&clr->files);
            clr->files = (struct map){0};
        }
        int fd = clr_open_assembly(clr, region->path);
        map_slot(&clr->files, key)->number = fd + 1;
    }
    return (int)map_find(&clr->files, key)->number - 1;
}

// A page at most, since the dump may hold the next one.
static size_t read_file(struct clr *clr, uint64_t address, void *out, size_t size)
{
    const struct region *region = target_region_at(clr->target, address);
    if (clr->target->paused_ns || !region || !region->path || region->flags & REGION_WRITE)
        return 0;
    int fd = backing_file(clr, region);
    size = MIN(size, MIN(region->end - address, 4096 - address % 4096));
    off_t offset = (off_t)(region->file_offset + (address - region->start));
    ssize_t got = fd < 0 ? 0 : pread(fd, out, size, offset);
    return MAX(got, 0);
}

size_t clr_read_some(struct clr *clr, uint64_t address, void *out, size_t size)
{
    size_t done = 0;
    for (size_t step = 1; step && done < size; done += step) {
        step = target_read_some(clr->view, address + done, (char *)out + done, size - done);
        if (!step)
            step = read_file(clr, address + done, (char *)out + done, size - done);
    }
    return done;
}

uint64_t clr_number(struct clr *clr, uint64_t address, size_t size)
{
    uint64_t value = 0;
    size = MIN(size, sizeof value);
    return clr_read_some(clr, address, &value, size) == size ? value : 0;
}

uint64_t clr_word(struct clr *clr, uint64_t address)
{
    return clr_number(clr, address, sizeof(uint64_t));
}

const struct thread *clr_os_thread(const struct clr *clr, uint64_t os_id)
{
    vec_each (thread, &clr->view->threads)
        if (os_id && (uint64_t)(thread->inner_id ? thread->inner_id : thread->id) == os_id)
            return thread;
    return NULL;
}

// Where a CONTEXT keeps its flags, and a run of registers that ends with the pc.
struct context_layout {
    size_t size, flags_at, first_at;
    uint32_t flags; // control and integer registers
    size_t count, sp;
    const uint8_t *numbers; // or NULL for 0, 1, 2...
};

static const struct context_layout *context_layout(enum cpu cpu)
{
    static const uint8_t order[] = {X64_RAX, X64_RCX, X64_RDX, X64_RBX, X64_RSP, X64_RBP,
                                    X64_RSI, X64_RDI, X64_R8,  X64_R9,  X64_R10, X64_R11,
                                    X64_R12, X64_R13, X64_R14, X64_R15, X64_RIP};
    static const struct context_layout x64 = {1232, 48, 120, 0x100003, COUNT_OF(order), 4, order};
    static const struct context_layout a64 = {912, 0, 8, 0x400003, A64_PC + 1, A64_SP, NULL};
    return cpu == CPU_AARCH64 ? &a64 : &x64;
}

size_t clr_context_size(enum cpu cpu)
{
    return context_layout(cpu)->size;
}

void clr_context_position(enum cpu cpu, const uint8_t *context, uint64_t *pc, uint64_t *sp)
{
    const struct context_layout *layout = context_layout(cpu);
    memcpy(pc, context + layout->first_at + (layout->count - 1) * sizeof *pc, sizeof *pc);
    memcpy(sp, context + layout->first_at + layout->sp * sizeof *sp, sizeof *sp);
}

static size_t give_registers(void *context, uint64_t os_id, uint8_t out[DAC_CONTEXT_LIMIT])
{
    const struct clr *clr = context;
    const struct context_layout *layout = context_layout(clr->view->cpu);
    const struct thread *thread = clr_os_thread(clr, os_id);
    if (!thread || !thread->registers.known)
        return 0;
    memset(out, 0, layout->size);
    memcpy(out + layout->flags_at, &layout->flags, sizeof layout->flags);
    for (size_t i = 0; i < layout->count; i++)
        memcpy(out + layout->first_at + i * sizeof(uint64_t),
               &thread->registers.value[layout->numbers ? layout->numbers[i] : i],
               sizeof(uint64_t));
    return layout->size;
}

static size_t give_memory(void *context, uint64_t address, void *out, size_t size)
{
    struct clr *clr = context;
    size_t got = clr_read_some(clr, address, out, size);
    const struct region *region = got < size ? target_region_at(clr->target, address + got) : NULL;
    clr->lacked_memory |= region && region->flags & REGION_WRITE;
    uint64_t at = clr->disguise.address - address;
    if (clr->disguise.address && at < got && got - at >= sizeof clr->disguise.value)
        memcpy((char *)out + at, &clr->disguise.value, sizeof clr->disguise.value);
    return got;
}

struct dac_source clr_dac_source(struct clr *clr)
{
    return (struct dac_source){clr, give_memory, give_registers, clr->target->runs_on};
}
