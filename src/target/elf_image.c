#include "target/elf_image.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/map.h"
#include "base/strings.h"
#include "format/core.h"

#define DELETED " (deleted)"

// The image is in the target's memory at `start`, or else in the file.
struct source {
    struct target *target;
    uint64_t start;
    int fd;
};

static bool source_read(const struct source *source, uint64_t offset, void *out, size_t size)
{
    return source->target ? target_read(source->target, source->start + offset, out, size)
                          : fd_pread_all(source->fd, out, size, offset);
}

static void read_build_id(const struct source *source, const Elf64_Phdr *segment,
                          struct elf_image *image)
{
    uint8_t bytes[2048];
    struct cursor notes = cursor_over(bytes, MIN(segment->p_filesz, sizeof bytes));
    uint64_t offset = source->target ? segment->p_vaddr - image->base : segment->p_offset;
    if (!source_read(source, offset, bytes, notes.size))
        return;
    for (struct core_note note; core_note_next(&notes, segment->p_align == 8 ? 8 : 4, &note);) {
        if (note.type == NT_GNU_BUILD_ID && string_equal(note.owner, "GNU") &&
            note.data.size <= sizeof image->build_id) {
            image->build_id_size = note.data.size;
            cursor_read(&note.data, image->build_id, note.data.size);
        }
    }
}

static bool read_image(const struct source *source, struct elf_image *out)
{
    *out = (struct elf_image){0};
    const Elf64_Ehdr *header = &out->header;
    if (!source_read(source, 0, &out->header, sizeof *header) ||
        memcmp(header->e_ident, ELFMAG, SELFMAG) || header->e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    out->segment_count = MIN(header->e_phnum, COUNT_OF(out->segments));
    if (!source_read(source, header->e_phoff, out->segments,
                     out->segment_count * sizeof(Elf64_Phdr)))
        return false;
    const Elf64_Phdr *end = out->segments + out->segment_count;
    for (const Elf64_Phdr *segment = out->segments; segment < end; segment++) {
        if (segment->p_type != PT_LOAD)
            continue;
        if (!out->size)
            out->base = segment->p_vaddr - segment->p_offset;
        out->size = MAX(out->size, segment->p_vaddr + segment->p_memsz - out->base);
    }
    for (const Elf64_Phdr *segment = out->segments; segment < end; segment++)
        if (segment->p_type == PT_NOTE && !out->build_id_size)
            read_build_id(source, segment, out);
    return out->size != 0;
}

bool elf_image_from_memory(struct target *target, uint64_t start, struct elf_image *out)
{
    return read_image(&(struct source){.target = target, .start = start}, out);
}

bool elf_image_from_file(int fd, struct elf_image *out)
{
    return read_image(&(struct source){.fd = fd}, out);
}

bool path_is_deleted(const char *path)
{
    return string_ends(path, DELETED);
}

// A file that was merely mapped to be read, as a linker or a symbolizer does, has no code where
// its headers put it.
static bool is_loaded(const struct target *target, const struct region *first,
                      const struct elf_image *image)
{
    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        const struct region *code =
            target_region_at(target, first->start + segment->p_vaddr - image->base);
        if (code && code->flags & REGION_EXECUTE)
            return true;
    }
    return false;
}

static void add_module(struct target *target, const struct region *first,
                       const struct elf_image *image)
{
    size_t length = strlen(first->path) - (path_is_deleted(first->path) ? strlen(DELETED) : 0);
    struct module module = {
        .path = arena_strndup(&target->arena, first->path, length),
        .start = first->start,
        .end = first->start + MIN(ALIGN_UP(image->size, 4096), UINT64_MAX - first->start),
        .build_id_size = image->build_id_size,
    };
    module.name = path_basename(module.path);
    if (image->build_id_size)
        module.build_id = arena_copy(&target->arena, image->build_id, image->build_id_size);
    uint64_t entry = target_auxv(target, AT_ENTRY);
    module.is_main = entry >= module.start && entry < module.end;
    vec_push(&target->modules, module);
}

void elf_modules_find(struct target *target)
{
    DEFER(string_map_deinit) struct string_map with_code = {0};
    vec_each (region, &target->regions)
        if (region->path && region->flags & REGION_EXECUTE)
            string_map_slot(&with_code, region->path, strlen(region->path));
    vec_each (region, &target->regions) {
        if (!region->path || region->file_offset ||
            (target->modules.count && region->start < vec_last(&target->modules)->end) ||
            !string_map_find(&with_code, region->path, strlen(region->path)))
            continue;
        struct elf_image image;
        if (elf_image_from_memory(target, region->start, &image) &&
            is_loaded(target, region, &image))
            add_module(target, region, &image);
    }
}

static int open_in_root(int root, const char *path, int flags)
{
    if (root == AT_FDCWD)
        return open(path, flags);
    struct open_how how = {.flags = flags, .resolve = RESOLVE_IN_ROOT};
    int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    if (fd < 0 && (errno == ENOSYS || errno == EPERM)) // before Linux 5.6, or filtered
        fd = openat(root, path + strspn(path, "/"), flags);
    return fd;
}

int file_open_in_root(int root, const char *path)
{
    // The evidence chooses the path, and opening a device or a pipe has effects. So look first.
    SCOPED(close) int place = open_in_root(root, path, O_PATH | O_CLOEXEC);
    struct stat status;
    if (place < 0 || fstat(place, &status) || !S_ISREG(status.st_mode))
        return -1;
    return open_in_root(root, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

int elf_module_open(int root, const struct module *module)
{
    int fd = module->path[0] == '[' ? -1 : file_open_in_root(root, module->path);
    struct elf_image image;
    if (fd < 0 || !module->build_id ||
        (elf_image_from_file(fd, &image) && image.build_id_size == module->build_id_size &&
         memcmp(image.build_id, module->build_id, image.build_id_size) == 0))
        return fd;
    close(fd);
    return -1;
}
