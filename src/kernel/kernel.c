#include "kernel/kernel.h"

#include "kernel/boot.h"
#include "kernel/vmlinux.h"

void kernel_deinit(struct kernel *kernel)
{
    types_destroy(kernel->types);
    vmlinux_destroy(kernel->vmlinux);
    ram_deinit(&kernel->ram);
    vec_deinit(&kernel->symbols);
    vec_deinit(&kernel->texts);
    vec_deinit(&kernel->per_cpu_offsets);
    string_map_deinit(&kernel->per_cpu_variables);
    buffer_deinit(&kernel->constants);
    map_deinit(&kernel->named[false]);
    map_deinit(&kernel->named[true]);
}

size_t kernel_read_some(struct kernel *kernel, uint64_t address, void *out, size_t size)
{
    __typeof__(kernel->last_translation) *last = &kernel->last_translation;
    size_t done = 0;
    for (size_t got = 1; done < size && got; done += got) {
        if (address + done - last->address >= last->size) {
            last->address = address + done;
            last->size =
                boot_translate(&kernel->boot, &kernel->ram, last->address, &last->physical);
        }
        uint64_t skip = address + done - last->address;
        got = MIN(size - done, last->size - skip);
        if (got)
            got = ram_read(&kernel->ram, last->physical + skip, (char *)out + done, got);
    }
    return done;
}

bool kernel_read(struct kernel *kernel, uint64_t address, void *out, size_t size)
{
    return kernel_read_some(kernel, address, out, size) == size;
}

bool kernel_copy(struct kernel *kernel, uint64_t address, size_t size, struct buffer *out)
{
    char *bytes = buffer_extend(out, size);
    bool whole = true;
    for (size_t done = 0; done < size;) {
        done += kernel_read_some(kernel, address + done, bytes + done, size - done);
        size_t gap = MIN(size - done, 4096 - (address + done) % 4096);
        memset(bytes + done, 0, gap);
        whole &= !gap;
        done += gap;
    }
    return whole;
}

uint64_t kernel_number(struct kernel *kernel, uint64_t address, size_t size)
{
    uint64_t raw = 0;
    return size <= sizeof raw && kernel_read(kernel, address, &raw, size) ? le64toh(raw) : 0;
}

uint64_t kernel_get(struct kernel *kernel, uint64_t object, const char *type, const char *path)
{
    struct field field = types_field(kernel->types, type, path);
    return field.known ? kernel_number(kernel, object + field.offset, field.size) : 0;
}

const char *kernel_get_text(struct kernel *kernel, uint64_t object, const char *type,
                            const char *path)
{
    char text[128];
    struct field field = types_field(kernel->types, type, path);
    size_t size =
        kernel_read_some(kernel, object + field.offset, text, MIN(field.size, sizeof text));
    return arena_strndup(&kernel->target->arena, text, strnlen(text, size));
}

struct field kernel_field(struct kernel *kernel, const char *type, const char *path,
                          uint32_t usual_size)
{
    uint64_t offset;
    struct field field = types_field(kernel->types, type, path);
    if (!field.known && vmcoreinfo_number(&kernel->boot.info, &offset, "OFFSET(%s.%s)", type, path))
        return (struct field){(uint32_t)offset, usual_size, true};
    return field;
}
