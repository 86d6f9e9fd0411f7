// A process's ELF core as a target.
#include "target/core_target.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/order.h"
#include "base/strings.h"
#include "format/core_notes.h"
#include "target/elf_image.h"
#include "target/open.h"

enum {
    PAGE = 4096
};

// Linux gives AArch64 programs 48-bit addresses unless they ask for more; a signature lies above.
#define DEFAULT_SIGNATURE_MASK ((uint64_t)0x7f << 48)

static struct core_target *core_of(struct target *target)
{
    return CONTAINER_OF(target, struct core_target, target);
}

int core_root_for(const struct core_target *core, const char *path)
{
    return core->outside_root && string_equal(core->outside_root, path) ? AT_FDCWD : core->root;
}

static int core_open_module(struct target *target, const struct module *module)
{
    return elf_module_open(core_root_for(core_of(target), module->path), module);
}

static int core_open_file(struct target *target, const char *path)
{
    return file_open_in_root(core_of(target)->root, path);
}

// The file that may stand in for what the core lacks of a region, or -1. It stays ours.
static int backing_file(struct core_target *core, const struct region *region)
{
    if (!core->modules_known) {
        if (!string_equal(core->header_path, region->path)) {
            close_scoped(&core->header_file);
            core->header_file = file_open_in_root(core_root_for(core, region->path), region->path);
            core->header_path = region->path;
        }
        return core->header_file;
    }
    const struct module *module = target_module_at(&core->target, region->start);
    if (!module || !string_starts(region->path, module->path))
        return -1;
    if (!map_find(&core->module_files, module->start))
        map_slot(&core->module_files, module->start)->number =
            core_open_module(&core->target, module) + 1;
    return (int)map_find(&core->module_files, module->start)->number - 1;
}

static size_t read_mapped_file(struct core_target *core, uint64_t address, void *out, size_t size)
{
    const struct region *region = target_region_at(&core->target, address);
    if (!region || !region->path || region->path[0] == '[' || region->flags & REGION_WRITE)
        return 0;
    // What was stored and then cut off may have differed from the file, unless it is the headers.
    const struct core_segment *segment = core_file_segment_at(&core->core, address);
    uint64_t offset = region->file_offset + (address - region->start);
    if (segment && address - segment->address < segment->stored && offset >= PAGE)
        return 0;
    int fd = backing_file(core, region);
    ssize_t got = fd < 0 ? 0 : pread(fd, out, MIN(size, region->end - address), (off_t)offset);
    return MAX(got, 0);
}

static size_t read_uncached(struct target *target, uint64_t address, void *out, size_t size)
{
    struct core_target *core = core_of(target);
    size_t done = 0;
    for (size_t step = 1; step && done < size; done += step) {
        char *next = (char *)out + done;
        step = core_file_read(&core->core, address + done, next, size - done);
        if (!step)
            step = read_mapped_file(core, address + done, next, size - done);
    }
    return done;
}

static size_t core_read(struct target *target, uint64_t address, void *out, size_t size)
{
    struct core_target *core = core_of(target);
    if (!core->modules_known)
        return read_uncached(target, address, out, size);
    return page_cache_read(&core->cache, target, read_uncached, address, out, size);
}

static uint64_t core_dump_extent(struct target *target, const struct region *region,
                                 range_vec *data)
{
    const struct core_target *core = core_of(target);
    const struct core_segment *segment = core_file_segment_at(&core->core, region->start);
    if (!segment || region->start - segment->address >= segment->present)
        return 0;
    uint64_t bias = segment->address - segment->offset;
    uint64_t end = MIN(region->end, segment->address + segment->present);
    for (uint64_t done = region->start; done < end;) {
        off_t first = lseek(core->file.fd, (off_t)(done - bias), SEEK_DATA);
        if (first < 0 ? errno == ENXIO : first + bias >= end)
            break;
        off_t hole = first < 0 ? -1 : lseek(core->file.fd, first, SEEK_HOLE);
        struct range part = {done, end};
        if (hole > first)
            part = (struct range){first + bias, MIN(hole + bias, end)};
        done = vec_push(data, part)->end;
    }
    return end - region->start;
}

static void core_destroy(struct target *target)
{
    struct core_target *core = core_of(target);
    map_each (entry, &core->module_files)
        close_scoped(&(int){(int)entry->value.number - 1});
    map_deinit(&core->module_files);
    close_scoped(&core->header_file);
    close_scoped(&core->root);
    vec_deinit(&core->mappings);
    page_cache_deinit(&core->cache);
    core_file_deinit(&core->core);
    mapped_file_close(&core->file);
    free(core);
}

static const struct target_ops core_ops = {
    .read = core_read,
    .open_module = core_open_module,
    .open_file = core_open_file,
    .dump_extent = core_dump_extent,
    .destroy = core_destroy,
};

static unsigned region_flags(uint32_t segment_flags)
{
    return (segment_flags & PF_R ? REGION_READ : 0) | (segment_flags & PF_W ? REGION_WRITE : 0) |
           (segment_flags & PF_X ? REGION_EXECUTE : 0);
}

// Adds the part of `whole` from `start` to `end`, unless it is empty.
static void add_region(struct target *target, struct region whole, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    if (whole.path)
        whole.file_offset += start - whole.start;
    else if (start == target_auxv(target, AT_SYSINFO_EHDR))
        whole.path = "[vdso]";
    else if (target_auxv(target, AT_RANDOM) - start < end - start)
        whole.path = "[stack]";
    whole.start = start;
    whole.end = end;
    vec_push(&target->regions, whole);
}

// Lays the mappings over the segments. gdb writes no segment for a file's unchanged pages, which
// loses their permissions; they count as code until their module's headers have been read.
static void build_regions(struct core_target *core)
{
    vec_sort(&core->mappings, compare_u64);
    size_t next_segment = 0, next_mapping = 0;
    for (uint64_t at = 0, end; at < UINT64_MAX; at = end) {
        const struct core_segment *segment = NULL;
        for (; !segment && next_segment < core->core.segments.count; next_segment += !segment) {
            segment = &core->core.segments.items[next_segment];
            if (segment->address + segment->size <= at)
                segment = NULL;
        }
        while (next_mapping < core->mappings.count && core->mappings.items[next_mapping].end <= at)
            next_mapping++;
        const struct region *mapping =
            next_mapping < core->mappings.count ? &core->mappings.items[next_mapping] : NULL;
        bool in_segment = segment && segment->address <= at;
        bool in_mapping = mapping && mapping->start <= at;
        end = UINT64_MAX;
        if (segment)
            end = segment->address + (in_segment ? segment->size : 0);
        if (mapping)
            end = MIN(end, in_mapping ? mapping->end : mapping->start);
        struct region region = in_mapping ? *mapping : (struct region){0};
        region.flags = in_segment ? region_flags(segment->flags) : REGION_READ | REGION_EXECUTE;
        if (in_segment || in_mapping)
            add_region(&core->target, region, at, end);
    }
}

static void settle_permissions(struct core_target *core, struct region *region)
{
    const struct module *module = target_module_at(&core->target, region->start);
    struct elf_image image;
    region->flags = REGION_READ;
    if (!module || !elf_image_from_memory(&core->target, module->start, &image))
        return;
    for (size_t i = 0; i < image.segment_count; i++) {
        const Elf64_Phdr *segment = &image.segments[i];
        uint64_t start = module->start + segment->p_vaddr - image.base;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && start < region->end &&
            region->start < start + segment->p_memsz)
            region->flags |= REGION_EXECUTE;
    }
}

static void find_modules(struct core_target *core)
{
    struct target *target = &core->target;
    if (!core->mappings.count)
        core_infer_mappings(core);
    build_regions(core);
    elf_modules_find(target);
    vec_each (region, &target->regions)
        if (!core_file_segment_at(&core->core, region->start))
            settle_permissions(core, region);
    core->modules_known = true;
    vec_each (module, &target->modules) {
        char byte;
        if (!core_file_read(&core->core, module->start, &byte, 1))
            target_note(target, "the core lacks the build ids of some modules; their files were "
                                "used unchecked, so names are right only if those are the same");
    }
}

static struct error *load(struct core_target *core, const char *sysroot)
{
    struct target *target = &core->target;
    if (sysroot && (core->root = open(sysroot, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_remedy(error_errno("--sysroot %s", sysroot),
                            "name the folder that holds the target's files");
    TRY(core_file_parse(&core->file, &core->core));
    target->cpu = core_cpu_of_machine(core->core.machine);
    if (target->cpu == CPU_UNKNOWN)
        return error_remedy(
            error_new("is a core for ELF machine %u, not x86-64 or AArch64", core->core.machine),
            "give Hindcast the output of gdb's `thread apply all bt` instead");
    if (target->cpu == CPU_AARCH64)
        target->code_address_mask = DEFAULT_SIGNATURE_MASK;
    TRY(core_read_notes(core));
    if (core->core.expected_size > core->file.size)
        target_note(target,
                    "the core is truncated: it has %zu of %" PRIu64 " bytes, so stacks may be "
                    "missing; check the free disk space and `ulimit -c`",
                    core->file.size, core->core.expected_size);
    find_modules(core);
    core_finish_threads(core);
    return NULL;
}

static struct error *core_open(struct target_source *source, const struct target_options *options,
                               struct target **out)
{
    if (!core_file_recognise(&source->file))
        return NULL;
    struct core_target *core = xmalloc(sizeof *core);
    *core = (struct core_target){
        .target = {.ops = &core_ops, .kind = "core", .os = OS_LINUX},
        .file = source->file,
        .root = AT_FDCWD,
        .header_file = -1,
    };
    source->file = (struct mapped_file){0};
    SCOPED(target_destroy) struct target *target = &core->target;
    TRY(load(core, options->sysroot));
    *out = TAKE(target);
    return NULL;
}

static const struct target_opener opener = {"an ELF core", OPENER_SIGNATURE, .open = core_open};
REGISTER(target_openers, opener);
