#include "locks/d/names.h"

#include <inttypes.h>
#include <string.h>

#include "base/map.h"
#include "locks/images.h"
#include "locks/kernel_names.h"

enum {
    REFRESH_NS = 20000000
};

struct d_names {
    struct kernel_names *kernel;
    struct symbol_options options;
    struct images *images;
    struct string_map addresses, modules, labels;
    struct arena arena;
};

struct d_names *d_names_create(void)
{
    struct d_names *names = xcalloc(1, sizeof *names);
    names->kernel = kernel_names_create(NULL);
    names->images = images_create(&names->options);
    return names;
}

void d_names_destroy(struct d_names *names)
{
    if (!names)
        return;
    kernel_names_destroy(names->kernel);
    images_destroy(names->images);
    string_map_deinit(&names->addresses);
    string_map_deinit(&names->modules);
    string_map_deinit(&names->labels);
    arena_deinit(&names->arena);
    free(names);
}

struct error *d_names_address(struct d_names *names, const char *symbol, uint64_t *out)
{
    if (!kernel_names_available(names->kernel))
        return error_new("/proc/kallsyms hides its addresses; run with sudo or CAP_SYSLOG");
    union map_value *known = string_map_slot(&names->addresses, symbol, strlen(symbol));
    if (!known->number)
        known->number = kernel_names_address(names->kernel, symbol);
    *out = known->number;
    return *out ? NULL : error_new("the kernel has no symbol %s", symbol);
}

// A return address may lie just past its function, so it is looked up at the call.
static bool find_kernel_name(struct d_names *names, uint64_t address, bool is_return,
                             struct kernel_name *out)
{
    if (address && kernel_names_function(names->kernel, address - is_return, out)) {
        out->offset += is_return;
        return true;
    }
    return address && kernel_names_variable(names->kernel, address, out);
}

static const char *spell(struct d_names *names, const char *module, const char *symbol,
                         uint64_t offset)
{
    return offset ? arena_printf(&names->arena, "%s`%s+0x%" PRIx64, module, symbol, offset)
                  : arena_printf(&names->arena, "%s`%s", module, symbol);
}

static union map_value *find_label(struct d_names *names, enum d_kind kind, uint32_t pid,
                                   uint64_t address)
{
    const uint64_t key[] = {kind, pid, address};
    return string_map_slot(&names->labels, key, sizeof key);
}

const char *d_names_kernel(struct d_names *names, enum d_kind kind, uint64_t address)
{
    union map_value *label = find_label(names, kind, 0, address);
    struct kernel_name name;
    if (label->pointer)
        return label->pointer;
    if (!find_kernel_name(names, address, kind == D_STACK, &name))
        return label->pointer = arena_printf(&names->arena, "0x%" PRIx64, address);
    if (kind == D_MODULE)
        return name.module;
    return label->pointer =
               (char *)spell(names, name.module, name.name, kind == D_SYMBOL ? 0 : name.offset);
}

const char *d_names_user(struct d_names *names, uint32_t pid, uint64_t address)
{
    union map_value *label = find_label(names, D_USTACK, pid, address);
    if (label->pointer)
        return label->pointer;
    struct image *image = images_of(names->images, pid);
    if (image && !image_has_code_at(image, address))
        image = images_refresh(names->images, pid, REFRESH_NS);
    struct symbols *symbols = image ? image_symbols(image) : NULL;
    const struct module *module =
        symbols ? target_module_at(symbols_target(symbols), address) : NULL;
    struct symbol symbol;
    if (module && (symbols_covering(symbols, address, &symbol) ||
                   symbols_covering(symbols, address - 1, &symbol)))
        label->pointer = (char *)spell(names, module->name, symbol.name, address - symbol.address);
    else if (module)
        label->pointer = arena_printf(&names->arena, "%s`0x%" PRIx64, module->name, address);
    else
        label->pointer = arena_printf(&names->arena, "0x%" PRIx64, address);
    return label->pointer;
}

void d_names_remember(struct d_names *names, uint32_t pid)
{
    images_refresh(names->images, pid, 0);
}

void d_names_canonicalise(struct d_names *names, struct d_type type, uint8_t *slot)
{
    uint64_t word = d_word(slot);
    struct kernel_name name;
    for (size_t at = 8; type.kind == D_USTACK && at < type.size && d_word(slot + at); at += 8)
        d_names_user(names, (uint32_t)word, d_word(slot + at));
    if ((type.kind != D_SYMBOL && type.kind != D_MODULE) ||
        !find_kernel_name(names, word, false, &name))
        return;
    word -= name.offset;
    if (type.kind == D_MODULE) {
        union map_value *first = string_map_slot(&names->modules, name.module, strlen(name.module));
        word = first->number = first->number ? first->number : word;
    }
    memcpy(slot, &word, sizeof word);
}
