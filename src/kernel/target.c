#include "kernel/target.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/strings.h"
#include "format/zstd_file.h"
#include "kernel/boot.h"
#include "kernel/log.h"
#include "kernel/modules.h"
#include "kernel/names.h"
#include "kernel/stacks.h"
#include "kernel/tasks.h"
#include "kernel/vmlinux.h"

enum {
    SMALLEST_RAM = 1 << 20
};

struct kernel_target {
    struct target target;
    struct kernel kernel;
};

static size_t read_memory(struct target *target, uint64_t address, void *out, size_t size)
{
    return kernel_read_some(kernel_of(target), address, out, size);
}

static void destroy(struct target *target)
{
    kernel_deinit(kernel_of(target));
    free(target);
}

static const struct target_ops kernel_ops = {.read = read_memory, .destroy = destroy};

struct kernel *kernel_of(struct target *target)
{
    return target->ops == &kernel_ops ? &CONTAINER_OF(target, struct kernel_target, target)->kernel
                                      : NULL;
}

static struct target *create(void)
{
    struct kernel_target *created = xcalloc(1, sizeof *created);
    created->target.ops = &kernel_ops;
    created->target.crash.thread = NO_THREAD;
    return created->kernel.target = &created->target;
}

static char *find_vmlinux(const string_vec *folders, const char *release)
{
    for (size_t i = 0; folders && i < folders->count; i++) {
        const char *folder = folders->items[i];
        char *paths[] = {xasprintf("%s/vmlinux-%s", folder, release),
                         xasprintf("%s/boot/vmlinux-%s", folder, release),
                         xasprintf("%s/lib/modules/%s/vmlinux", folder, release),
                         xasprintf("%s/vmlinux", folder)};
        char *found = NULL;
        for (size_t k = 0; k < COUNT_OF(paths); k++) {
            if (!found && access(paths[k], R_OK) == 0)
                found = TAKE(paths[k]);
            free(paths[k]);
        }
        if (found)
            return found;
    }
    return NULL;
}

// Nothing is taken from a file of another build: its names and layouts would mislead.
static struct error *use_vmlinux(struct kernel *kernel, const char *path, char **mismatch)
{
    SCOPED(vmlinux_destroy) struct vmlinux *vmlinux = NULL;
    TRY(vmlinux_open(path, &vmlinux));
    SCOPED(error_free) struct error *err = vmlinux_match(vmlinux, kernel);
    if (err) {
        *mismatch = xasprintf("the vmlinux %s does not match the dump and was ignored: %s", path,
                              err->message);
        target_note(kernel->target, "%s", *mismatch);
        return NULL;
    }
    if (!vmlinux->source)
        target_note(kernel->target, "%s has no debug information, so frames have no lines", path);
    kernel->vmlinux = TAKE(vmlinux);
    return NULL;
}

static void describe(struct kernel *kernel, struct kernel_dump *dump)
{
    struct target *target = kernel->target;
    dump->release = kernel->boot.info.release;
    dump->word_size = sizeof(uint64_t);
    dump->page_size = 1u << kernel->boot.mmu.page_bits;
    dump->address_bits = kernel->boot.has_page_tables ? kernel->boot.mmu.address_bits : 0;
    dump->ram_base = UINT64_MAX;
    vec_each (piece, &kernel->ram.pieces)
        dump->ram_base = MIN(dump->ram_base, piece->address);
    dump->has_ram_base = dump->ram_base < RAM_UNPLACED;
    target->cpu = kernel->boot.mmu.cpu;
    if (target->cpu == CPU_AARCH64)
        target->code_address_mask = UINT64_MAX << kernel->boot.mmu.address_bits;
    target->kind = kernel->ram.form;
    target->command = arena_printf(&target->arena, "Linux %s", dump->release);
    if (kernel->ram.truncated)
        target_note(target, "the dump is truncated, so tasks, stacks or the log may be missing");
}

static struct error *no_tasks(const struct kernel *kernel, const struct kernel_dump *dump,
                              const char *mismatch)
{
    bool damaged = kernel->ram.truncated || !kernel->boot.has_page_tables;
    const char *cause = kernel->ram.truncated ? "the dump is truncated"
                        : damaged             ? "the dump is truncated, or a piece of it is missing"
                        : kernel->types       ? "its first task cannot be found or is damaged"
                        : kernel->has_btf     ? "the BTF that describes its types is damaged"
                        : kernel->vmlinux ? "neither the dump nor the vmlinux describes its types"
                                          : "the dump has no BTF to describe its types";
    struct error *err =
        error_new("the tasks of this Linux %s cannot be read: %s%s%s%s%s", dump->release, cause,
                  mismatch ? "; " : "", mismatch ? mismatch : "",
                  dump->panic ? ". It panicked: " : "", dump->panic ? dump->panic : "");
    return error_remedy(
        err, "%s%s",
        damaged ? "copy the whole dump again"
                : "give this build's vmlinux, with debug information, with --vmlinux FILE",
        dump->log.count ? "; `hindcast tasks --log` prints the kernel log even so" : "");
}

static struct error *read_kernel(struct kernel *kernel, const struct kernel_options *options)
{
    struct target *target = kernel->target;
    struct kernel_dump *dump = kernel_dump_attach(target);
    SCOPED(free) char *mismatch = NULL;
    describe(kernel, dump);
    SCOPED(free)
    char *found = options->vmlinux ? NULL : find_vmlinux(options->folders, dump->release);
    if (options->vmlinux || found)
        TRY(use_vmlinux(kernel, found ? found : options->vmlinux, &mismatch));
    names_load(kernel);
    modules_load(kernel);
    target_sort(target);
    int64_t blamed_cpu = log_load(kernel, dump);
    // An oops starts kdump without a panic.
    if (dump->panic || strstr(kernel->boot.info.text, "\nCRASHTIME="))
        target->crash =
            (struct crash){true, NO_THREAD, dump->panic ? "Kernel panic" : "Kernel crash",
                           .reason = dump->panic ? dump->panic : dump->fault};
    tasks_load(kernel, dump);
    stacks_load(kernel, dump, options, target->crash.happened ? blamed_cpu : TASK_UNKNOWN);
    buffer_deinit(&kernel->constants);
    kernel->constants = (struct buffer){0};
    return dump->tasks.count || (options->log_suffices && dump->log.count)
               ? NULL
               : no_tasks(kernel, dump, mismatch);
}

// Takes over the target, whose RAM is in. Leaves *out NULL if no kernel is there nor `expected`.
static struct error *finish(struct target **target, const struct kernel_options *options,
                            bool expected, struct target **out)
{
    struct kernel *kernel = kernel_of(*target);
    bool found;
    TRY(boot_find(kernel, &found));
    if (!found && expected)
        return error_remedy(
            error_new("no Linux kernel was found in it%s",
                      kernel->ram.truncated ? ": it is truncated" : ""),
            "give all of an ARM64 or x86-64 machine's RAM, an ELF vmcore, a kdump file, or "
            "TRACE32's view of a stack");
    if (found) {
        TRY(read_kernel(kernel, options));
        *out = TAKE(*target);
    }
    return NULL;
}

static struct error *parse_address(const char *text, uint64_t *out)
{
    SCOPED(free)
    char *hex = xasprintf("0x%s", text ? text + (strncasecmp(text, "0x", 2) ? 0 : 2) : "");
    *out = RAM_UNPLACED;
    if (!text || (string_to_u64(hex, out) && *out < RAM_UNPLACED / 2))
        return NULL;
    return error_remedy(error_new("%s is not a physical address", text),
                        "give it in hexadecimal, as in 0x80000000");
}

static struct error *add_piece(struct ram *ram, const char *name)
{
    SCOPED(free) char *path = xstrdup(name);
    char *at = access(path, F_OK) == 0 ? NULL : strrchr(path, '@');
    if (at)
        *at++ = '\0';
    uint64_t address;
    bool damaged = false;
    DEFER(mapped_file_close) struct mapped_file file = {0};
    TRY(parse_address(at, &address));
    TRY(error_remedy(mapped_file_open(path, &file),
                     "give each piece of the RAM as FILE or FILE@ADDRESS"));
    if (zstd_file_recognise(&file))
        TRY(zstd_file_expand(&file, &damaged));
    ram->truncated |= damaged;
    return error_wrap(ram_add_raw(ram, &file, address), "%s", path);
}

static struct error *open_raw(struct target_source *source, const struct target_options *options,
                              struct target **out)
{
    const struct kernel_options *own = &options->kernel;
    bool expected = own->expected || own->ram_base || own->pieces.count;
    uint64_t address;
    SCOPED(error_free)
    struct error *err = parse_address(source->suffix ? source->suffix : own->ram_base, &address);
    if (!expected && (err || source->file.size < SMALLEST_RAM))
        return NULL;
    TRY(TAKE(err));
    SCOPED(target_destroy) struct target *target = create();
    struct ram *ram = &kernel_of(target)->ram;
    TRY(ram_add_raw(ram, &source->file, address));
    vec_each (piece, &own->pieces)
        TRY(add_piece(ram, *piece));
    TRY(finish(&target, own, expected, out));
    if (target) { // another opener may still know the file
        source->file = ram->files.items[0];
        ram->files.count = 0;
    }
    return NULL;
}

static struct error *open_container(struct target_source *source,
                                    const struct target_options *options, struct target **out)
{
    const struct kernel_options *own = &options->kernel;
    bool is_kdump = kdump_recognise(&source->file);
    if (!is_kdump && !ram_is_vmcore(&source->file))
        return own->pieces.count ? open_raw(source, options, out) : NULL;
    if (source->suffix || own->ram_base || own->pieces.count)
        return error_remedy(error_new("is a whole vmcore, which has its own addresses"),
                            "give it alone; only raw RAM takes an address or further pieces");
    SCOPED(target_destroy) struct target *target = create();
    TRY((is_kdump ? ram_add_kdump : ram_add_vmcore)(&kernel_of(target)->ram, &source->file));
    return finish(&target, own, true, out);
}

static const struct target_opener container_opener = {"a kernel's vmcore", OPENER_SPECIFIC, true,
                                                      open_container};
REGISTER(target_openers, container_opener);

static const struct target_opener raw_opener = {"a machine's raw RAM", OPENER_SEARCH, true,
                                                open_raw};
REGISTER(target_openers, raw_opener);
