#include <limits.h>
#include <unistd.h>

#include "target/core_target.h"
#include "target/elf_image.h"

enum {
    PAGE = 4096,
    LIBRARY_LIMIT = 4096,
    DYNAMIC_ENTRY_LIMIT = 1024,
};

// The start of the dynamic linker's struct link_map, which <link.h> makes public.
struct link {
    uint64_t bias, name, dynamic, next;
};

static const char *read_path(struct target *target, uint64_t address)
{
    char path[PATH_MAX];
    size_t size = target_read_some(target, address, path, sizeof path);
    return size && path[0] && memchr(path, '\0', size) ? arena_strdup(&target->arena, path) : NULL;
}

static bool read_image(const struct core_target *core, const char *path, struct elf_image *out)
{
    SCOPED(close) int fd = path ? file_open_in_root(core_root_for(core, path), path) : -1;
    return fd >= 0 && elf_image_from_file(fd, out) && out->header.e_machine == core->core.machine;
}

static const Elf64_Phdr *find_dynamic(const struct elf_image *image)
{
    for (size_t i = 0; i < image->segment_count; i++)
        if (image->segments[i].p_type == PT_DYNAMIC)
            return &image->segments[i];
    return NULL;
}

static void add_mappings(struct core_target *core, const char *path, const struct elf_image *image,
                         uint64_t bias)
{
    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        struct region mapping = {
            .start = ALIGN_DOWN(bias + segment->p_vaddr, PAGE),
            .end = ALIGN_UP(bias + segment->p_vaddr + segment->p_filesz, PAGE),
            .file_offset = ALIGN_DOWN(segment->p_offset, PAGE),
            .path = path,
        };
        if (segment->p_type == PT_LOAD && mapping.start < mapping.end)
            vec_push(&core->mappings, mapping);
    }
}

static uint64_t first_link(struct target *target, uint64_t dynamic)
{
    uint64_t link = 0;
    Elf64_Dyn entry;
    for (size_t i = 0; i < DYNAMIC_ENTRY_LIMIT; i++) {
        if (!target_read(target, dynamic + i * sizeof entry, &entry, sizeof entry) || !entry.d_tag)
            break;
        if (entry.d_tag == DT_DEBUG) // it points to a struct r_debug: a version, then the list
            return target_read_pointer(target, entry.d_un.d_ptr + 8, &link) ? link : 0;
    }
    return 0;
}

static void add_libraries(struct core_target *core, uint64_t address)
{
    struct target *target = &core->target;
    struct link link = {.next = address};
    for (size_t i = 0; i < LIBRARY_LIMIT && link.next; i++) {
        if (!target_read(target, link.next, &link, sizeof link))
            return;
        const char *path = read_path(target, link.name);
        struct elf_image image;
        const Elf64_Phdr *dynamic = read_image(core, path, &image) ? find_dynamic(&image) : NULL;
        if (dynamic && link.bias + dynamic->p_vaddr == link.dynamic)
            add_mappings(core, path, &image, link.bias);
        else if (path && strchr(path, '/'))
            target_note(target, "%s is missing or is another build; give --sysroot", path);
    }
}

void core_infer_mappings(struct core_target *core)
{
    struct target *target = &core->target;
    const char *path = read_path(target, target_auxv(target, AT_EXECFN));
    struct elf_image image;
    // An emulator's root holds the libraries, but seldom the program.
    if (!read_image(core, path, &image))
        core->outside_root = path;
    if (!read_image(core, path, &image)) {
        target_note(target,
                    "the core does not list its files, and %s was not found; give --sysroot",
                    path ? path : "its program");
        return;
    }
    uint64_t bias = target_auxv(target, AT_ENTRY) - image.header.e_entry;
    if (bias + image.base + image.header.e_phoff != target_auxv(target, AT_PHDR)) {
        target_note(target, "%s is another build than the core's; give --sysroot", path);
        return;
    }
    add_mappings(core, path, &image, bias);
    const Elf64_Phdr *dynamic = find_dynamic(&image);
    if (dynamic)
        add_libraries(core, first_link(target, bias + dynamic->p_vaddr));
}
