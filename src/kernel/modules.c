#include "kernel/modules.h"

#include <elf.h>

#include "kernel/list.h"
#include "kernel/names.h"

enum {
    DATA_REACH = 8 << 20, // from init_task, which begins the kernel's data
    LARGEST_MODULE = 1 << 30,
    MOST_SYMBOLS = 1 << 20,
    MODULE_ALIGNMENT = 64,
};

static bool is_module(struct kernel *kernel, uint64_t address)
{
    return address % MODULE_ALIGNMENT == 0 && is_kernel_pointer(address) &&
           kernel_get(kernel, address, "module", "mkobj.mod") == address;
}

// Without KALLSYMS_ALL the list has no name. It is the one in the data that leads to a module.
static uint64_t search_list(struct kernel *kernel, uint64_t link_offset)
{
    uint64_t start = names_address(kernel, "init_task"), words[512];
    for (uint64_t at = start; start && at < start + DATA_REACH; at += sizeof words) {
        if (!kernel_read(kernel, at, words, sizeof words))
            break;
        for (size_t i = 0; i < COUNT_OF(words); i++) {
            uint64_t link = le64toh(words[i]);
            if (link - kernel->boot.text_start > start + DATA_REACH - kernel->boot.text_start &&
                (link - link_offset) % MODULE_ALIGNMENT == 0 && is_kernel_pointer(link) &&
                list_previous(kernel, link) == at + i * 8 && is_module(kernel, link - link_offset))
                return at + i * 8;
        }
    }
    return 0;
}

// From 6.4 a module has an array of parts, with its code apart; before, two layouts.
static struct range text_of(struct kernel *kernel, uint64_t module, bool init)
{
    const char *type = "module_memory", *size = "size";
    struct field part = types_field(kernel->types, "module", "mem.base");
    uint64_t index = 0, address = module + types_field(kernel->types, "module", "mem").offset;
    if (part.known) {
        if (!types_constant(kernel->types, "mod_mem_type", init ? "MOD_INIT_TEXT" : "MOD_TEXT",
                            &index))
            return (struct range){0};
        address += index * types_field(kernel->types, type, "").size;
    } else {
        type = "module_layout";
        size = "text_size";
        address = module +
                  types_field(kernel->types, "module", init ? "init_layout" : "core_layout").offset;
    }
    uint64_t start = kernel_get(kernel, address, type, "base");
    uint64_t length = kernel_get(kernel, address, type, size);
    return is_kernel_pointer(start) && length < MIN((uint64_t)LARGEST_MODULE, -start)
               ? (struct range){start, start + length}
               : (struct range){0};
}

static void add_symbols(struct kernel *kernel, uint64_t module, struct range text,
                        kernel_symbol_vec *out)
{
    uint64_t table = kernel_get(kernel, module, "module", "kallsyms");
    uint64_t entries = kernel_get(kernel, table, "mod_kallsyms", "symtab");
    uint64_t strings = kernel_get(kernel, table, "mod_kallsyms", "strtab");
    uint64_t count = kernel_get(kernel, table, "mod_kallsyms", "num_symtab");
    Elf64_Sym symbol;
    for (uint64_t i = 1; i < MIN(count, (uint64_t)MOST_SYMBOLS) &&
                         kernel_read(kernel, entries + i * sizeof symbol, &symbol, sizeof symbol);
         i++) {
        char name[256];
        if (symbol.st_value < text.start || symbol.st_value >= text.end)
            continue;
        size_t size = kernel_read_some(kernel, strings + symbol.st_name, name, sizeof name);
        size_t length = strnlen(name, size);
        if (length && name[0] != '$' && name[0] != '.')
            vec_push(out,
                     {symbol.st_value, arena_strndup(&kernel->target->arena, name, length), true});
    }
}

static void add_module(struct kernel *kernel, uint64_t module, kernel_symbol_vec *symbols)
{
    const char *name = kernel_get_text(kernel, module, "module", "name");
    for (int init = false; init <= true; init++) {
        struct range text = text_of(kernel, module, init);
        if (text.start == text.end || names_text_at(kernel, text.start))
            continue;
        vec_push(&kernel->target->modules, {.path = name,
                                            .name = name,
                                            .format = MODULE_KERNEL,
                                            .start = text.start,
                                            .end = text.end});
        vec_push(&kernel->texts,
                 {text.start, text.end, kernel_get(kernel, module, "module", "arch.orc_unwind_ip"),
                  kernel_get(kernel, module, "module", "arch.orc_unwind"),
                  kernel_get(kernel, module, "module", "arch.num_orcs")});
        add_symbols(kernel, module, text, symbols);
    }
}

static void merge(kernel_symbol_vec *symbols, const kernel_symbol_vec *more)
{
    size_t own = symbols->count, added = more->count;
    vec_reserve(symbols, added);
    symbols->count += added;
    for (size_t to = symbols->count; added;)
        symbols->items[--to] =
            own && symbols->items[own - 1].address > more->items[added - 1].address
                ? symbols->items[--own]
                : more->items[--added];
}

void modules_load(struct kernel *kernel)
{
    struct field link = types_field(kernel->types, "module", "list");
    if (!link.known)
        return;
    uint64_t head =
        kernel->has_variables ? names_address(kernel, "modules") : search_list(kernel, link.offset);
    DEFER(vec_deinit) u64_vec modules = {0};
    DEFER(vec_deinit) kernel_symbol_vec symbols = {0};
    if (head && !list_entries(kernel, head, link.offset, &modules))
        target_note(kernel->target, "the list of modules is damaged or not all in the dump, so "
                                    "frames in modules may have no names");
    vec_each (module, &modules)
        if (is_module(kernel, *module))
            add_module(kernel, *module, &symbols);
    names_sort(&symbols);
    merge(&kernel->symbols, &symbols);
}
