#include "locks/images.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/map.h"
#include "base/strings.h"
#include "target/elf_image.h"
#include "target/proc.h"

enum {
    IMAGE_LIMIT = 2048,
    PROCESS_LIMIT = 65536,
    LOADED_LIMIT = 8,
};

struct image {
    struct target target;
    struct images *images;
    int root;
    int memory;       // open only while the modules are being found
    struct map files; // a module's start -> its descriptor, which `images` owns
    const struct stack_copy *copy;
    struct symbols *symbols; // NULL unless loaded
    struct unwinder *unwinder;
    uint64_t last_used;
};

struct process {
    struct image *image;
    uint64_t read_at;
    char name[16];
};

struct images {
    const struct symbol_options *options;
    struct map by_mappings; // hash -> struct image
    struct map processes;   // pid -> struct process
    struct map files;       // hash of device and inode -> descriptor
    struct image *loaded[LOADED_LIMIT];
    uint64_t clock;
};

static size_t read_memory(struct target *target, uint64_t address, void *out, size_t size)
{
    const struct image *image = CONTAINER_OF(target, struct image, target);
    if (image->memory >= 0) {
        ssize_t got = pread(image->memory, out, size, (off_t)address);
        return MAX(got, 0);
    }
    if (!image->copy)
        return 0;
    uint64_t offset = address - image->copy->registers.value[cpu_info(HOST_CPU)->sp];
    if (offset >= image->copy->size)
        return 0;
    size = MIN(size, image->copy->size - offset);
    memcpy(out, image->copy->bytes + offset, size);
    return size;
}

static int open_module(struct target *target, const struct module *module)
{
    const struct image *image = CONTAINER_OF(target, struct image, target);
    const union map_value *file = map_find(&image->files, module->start);
    return file ? fcntl((int)file->number, F_DUPFD_CLOEXEC, 0) : -1;
}

static int open_file(struct target *target, const char *path)
{
    return file_open_in_root(CONTAINER_OF(target, struct image, target)->root, path);
}

static void unload(struct image *image)
{
    unwinder_destroy(TAKE(image->unwinder));
    symbols_destroy(TAKE(image->symbols));
}

static void destroy_image(struct target *target)
{
    struct image *image = CONTAINER_OF(target, struct image, target);
    close_scoped(&image->root);
    map_deinit(&image->files);
    free(image);
}

static const struct target_ops image_ops = {
    .read = read_memory,
    .open_module = open_module,
    .open_file = open_file,
    .destroy = destroy_image,
};

struct images *images_create(const struct symbol_options *options)
{
    struct images *images = xcalloc(1, sizeof *images);
    images->options = options;
    return images;
}

void images_destroy(struct images *images)
{
    if (!images)
        return;
    map_each (entry, &images->by_mappings) {
        struct image *image = entry->value.pointer;
        unload(image);
        target_destroy(&image->target);
    }
    map_each (entry, &images->processes)
        free(entry->value.pointer);
    map_each (entry, &images->files)
        close((int)entry->value.number);
    map_deinit(&images->by_mappings);
    map_deinit(&images->processes);
    map_deinit(&images->files);
    free(images);
}

// Holds the file open, in case it is deleted or replaced.
static void keep_file(struct image *image, int dir, const struct module *module)
{
    const struct region *region = target_region_at(&image->target, module->start);
    char path[64];
    snprintf(path, sizeof path, "map_files/%" PRIx64 "-%" PRIx64, region->start, region->end);
    int fd = proc_open_file(dir, 0, path, O_RDONLY);
    if (fd < 0 && (module->build_id || !path_is_deleted(region->path)))
        fd = elf_module_open(image->root, module);
    struct stat status;
    if (fd < 0 || fstat(fd, &status)) {
        close_scoped(&fd);
        return;
    }
    const uint64_t identity[] = {status.st_dev, status.st_ino};
    uint64_t key = hash_bytes(identity, sizeof identity);
    if (map_find(&image->images->files, key))
        close(fd);
    else
        map_slot(&image->images->files, key)->number = fd;
    *map_slot(&image->files, module->start) = *map_find(&image->images->files, key);
}

static bool find_modules(struct image *image, int dir, int64_t tid)
{
    struct target *target = &image->target;
    DEFER(buffer_deinit) struct buffer auxv = {0};
    if (proc_read(dir, tid, "auxv", &auxv)) {
        target->auxv = arena_copy(&target->arena, auxv.data, auxv.size);
        target->auxv_size = auxv.size;
    }
    struct proc_status status;
    if (proc_read_status(dir, 0, &status))
        target->inner_pid = status.inner_id;
    image->root = proc_open_file(dir, tid, "root", O_PATH);
    SCOPED(close) int memory = proc_open_file(dir, tid, "mem", O_RDONLY);
    image->memory = memory;
    elf_modules_find(target);
    image->memory = -1;
    target_sort(target);
    vec_each (module, &target->modules)
        keep_file(image, dir, module);
    return target->modules.count;
}

static uint64_t hash_code_mappings(const struct target *target)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    vec_each (region, &target->regions) {
        if (!(region->flags & REGION_EXECUTE))
            continue;
        buffer_printf(&text, "%" PRIx64 " %" PRIx64 " ", region->start, region->end);
        if (region->path)
            buffer_puts(&text, region->path);
        else // generated code, which each process names for itself
            buffer_printf(&text, "%" PRId64, target->pid);
    }
    return hash_bytes(buffer_text(&text), text.size);
}

// A main thread that has exited shows no mappings. Returns the thread that does, or 0.
static int64_t read_regions(int dir, struct target *target)
{
    if (proc_read_regions(dir, target->pid, target))
        return target->pid;
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(dir, &tids);
    vec_each (tid, &tids)
        if (proc_read_regions(dir, (int64_t)*tid, target))
            return (int64_t)*tid;
    return 0;
}

static struct image *capture(struct images *images, int dir, uint32_t pid)
{
    struct image *image = xcalloc(1, sizeof *image);
    *image = (struct image){
        .target = {.ops = &image_ops, .pid = pid, .cpu = HOST_CPU, .os = OS_LINUX},
        .images = images,
        .root = -1,
        .memory = -1,
    };
    SCOPED(target_destroy) struct target *target = &image->target;
    int64_t tid = read_regions(dir, target);
    if (!tid)
        return NULL;
    uint64_t hash = hash_code_mappings(target);
    struct image *known = map_get(&images->by_mappings, hash);
    if (known || images->by_mappings.count >= IMAGE_LIMIT || !find_modules(image, dir, tid))
        return known;
    target = NULL;
    return map_slot(&images->by_mappings, hash)->pointer = image;
}

struct image *images_refresh(struct images *images, uint32_t pid, uint64_t max_age_ns)
{
    struct process *process = map_get(&images->processes, pid);
    if (process && monotonic_ns() - process->read_at < max_age_ns)
        return process->image;
    if (!process && images->processes.count >= PROCESS_LIMIT)
        return NULL;
    if (!process)
        process = map_slot(&images->processes, pid)->pointer = xcalloc(1, sizeof *process);
    SCOPED(close) int dir = proc_open(pid);
    struct image *image = capture(images, dir, pid);
    if (image)
        process->image = image;
    struct proc_stat stat;
    if (proc_read_stat(dir, 0, &stat))
        snprintf(process->name, sizeof process->name, "%.15s", stat.name);
    process->read_at = monotonic_ns();
    return process->image;
}

struct image *images_of(struct images *images, uint32_t pid)
{
    return images_refresh(images, pid, UINT64_MAX);
}

const char *images_process_name(struct images *images, uint32_t pid)
{
    images_of(images, pid);
    const struct process *process = map_get(&images->processes, pid);
    return process && *process->name ? process->name : NULL;
}

void images_add_notes(struct images *images, string_vec *notes)
{
    DEFER(string_map_deinit) struct string_map seen = {0};
    map_each (entry, &images->by_mappings) {
        const struct image *image = entry->value.pointer;
        vec_each (note, &image->target.notes)
            if (!string_map_slot(&seen, *note, strlen(*note))->number++ && !strstr(*note, "[vdso]"))
                vec_push(notes, *note);
    }
    if (images->by_mappings.count >= IMAGE_LIMIT)
        vec_push(notes, "too many programs ran for all to have names: trace fewer with -p PID");
}

struct symbols *image_symbols(struct image *image)
{
    struct images *images = image->images;
    image->last_used = ++images->clock;
    if (image->symbols)
        return image->symbols;
    struct image **oldest = images->loaded;
    for (size_t i = 1; *oldest && i < LOADED_LIMIT; i++)
        if (!images->loaded[i] || images->loaded[i]->last_used < (*oldest)->last_used)
            oldest = &images->loaded[i];
    if (*oldest)
        unload(*oldest);
    *oldest = image;
    image->symbols = symbols_create(&image->target, images->options);
    image->unwinder = unwinder_create(&image->target, image->symbols);
    return image->symbols;
}

size_t image_unwind(struct image *image, const struct stack_copy *copy, struct machine_frame *out,
                    size_t limit)
{
    image_symbols(image);
    image->copy = copy;
    size_t count = unwind_machine_frames(image->unwinder, &copy->registers, out, limit);
    image->copy = NULL;
    return count;
}

bool image_is_current_at(const struct image *image, uint32_t pid, uint64_t address)
{
    const struct region *region = target_region_at(&image->target, address);
    if (!region || !region->path || region->path[0] != '/')
        return true;
    char link[80], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/%" PRIu32 "/map_files/%" PRIx64 "-%" PRIx64, pid,
             region->start, region->end);
    ssize_t size = readlink(link, path, sizeof path - 1);
    path[MAX(size, 0)] = '\0';
    size_t length = strlen(region->path);
    return string_starts(path, region->path) && (!path[length] || path_is_deleted(path));
}

bool image_has_code_at(const struct image *image, uint64_t address)
{
    const struct region *region = target_region_at(&image->target, address);
    return region && region->flags & REGION_EXECUTE;
}

const struct module *image_module_at(const struct image *image, uint64_t address)
{
    return target_module_at(&image->target, address);
}
