#include "kernel/names.h"

#include "base/order.h"
#include "base/strings.h"
#include "kernel/vmlinux.h"

enum {
    LARGEST_IMAGE = 192 << 20,
    IMAGE_STEP = 1 << 16,
    IMAGE_TAIL = 16 << 20, // how far the data may reach beyond init_uts_ns
};

// Such a name marks a place in the image, and is seldom the only name there.
static bool is_marker(const char *name)
{
    static const char *const patterns[] = {"_?text",    "_text",    "_?inittext",
                                           "__*_start", "__*_end",  "__pi_*",
                                           "__start_*", "__stop_*", "__*_begin"};
    for (size_t i = 0; name[0] == '_' && i < COUNT_OF(patterns); i++)
        if (wildcard_match(patterns[i], name, false))
            return true;
    return false;
}

static int compare_symbols(const void *left, const void *right)
{
    const struct kernel_symbol *a = left, *b = right;
    if (a->address != b->address || !a->name || !b->name)
        return COMPARE(a->address, b->address);
    int order = COMPARE(strspn(a->name, "_"), strspn(b->name, "_"));
    return order ? order : strcmp(a->name, b->name);
}

static void put_markers_last(kernel_symbol_vec *symbols)
{
    for (size_t first = 0, i = 1; i < symbols->count; i++) {
        struct kernel_symbol *head = &symbols->items[first], alias = symbols->items[i];
        if (alias.address != head->address) {
            first = i;
        } else if (head->name && alias.name && is_marker(head->name) && !is_marker(alias.name)) {
            symbols->items[i] = *head;
            *head = alias;
        }
    }
}

void names_sort(kernel_symbol_vec *symbols)
{
    vec_sort(symbols, compare_symbols);
    put_markers_last(symbols);
}

static uint64_t listed_address(const struct kernel *kernel, const char *name)
{
    vec_each (symbol, &kernel->symbols)
        if (symbol->name && symbol->name[0] == name[0] && strcmp(symbol->name, name) == 0)
            return symbol->address;
    return 0;
}

static struct cursor constants_of(const struct kernel *kernel)
{
    return cursor_over(buffer_text(&kernel->constants), kernel->constants.size);
}

uint64_t names_address(struct kernel *kernel, const char *name)
{
    uint64_t address = vmcoreinfo_symbol(&kernel->boot.info, name);
    if (!address)
        address = listed_address(kernel, name);
    struct cursor constants = constants_of(kernel);
    return address || kernel->has_variables
               ? address
               : kallsyms_export(&constants, kernel->constants_start, name);
}

// BTF counts from the start of the per-CPU section, which any exported variable gives away.
bool names_per_cpu(struct kernel *kernel, const char *name, uint64_t *address)
{
    if (kernel->has_variables)
        return (*address = listed_address(kernel, name)) != 0;
    uint64_t offset, known_offset, known = names_address(kernel, "kstat");
    if (!known || !types_per_cpu(kernel->types, name, &offset) ||
        !types_per_cpu(kernel->types, "kstat", &known_offset))
        return false;
    *address = known - known_offset + offset;
    return true;
}

static void copy_constants(struct kernel *kernel, uint64_t start, uint64_t end)
{
    buffer_truncate(&kernel->constants, 0);
    kernel->constants_start = start = ALIGN_DOWN(start, 4096);
    if (end > start && end - start < LARGEST_IMAGE)
        kernel_copy(kernel, start, end - start, &kernel->constants);
}

static bool decode(struct kernel *kernel, const struct kallsyms_layout *layout)
{
    bool whole;
    struct cursor image = constants_of(kernel);
    kernel->symbols.count = 0;
    kallsyms_decode(&image, layout, &kernel->target->arena, &kernel->symbols, &whole);
    uint64_t text = listed_address(kernel, "_stext"), expected = kernel->boot.text_start;
    if (text ? expected && text != expected : whole || !kernel->symbols.count) {
        kernel->symbols.count = 0;
        return false;
    }
    if (!whole)
        target_note(kernel->target, "kallsyms is damaged, so some frames may lack names or have "
                                    "wrong ones: give the kernel's file with --vmlinux");
    put_markers_last(&kernel->symbols);
    return true;
}

static bool load_described_kallsyms(struct kernel *kernel)
{
    struct kallsyms_layout layout;
    const struct {
        const char *name;
        uint64_t *place;
    } parts[] = {
        {"kallsyms_num_syms", &layout.count},
        {"kallsyms_names", &layout.names},
        {"kallsyms_token_table", &layout.token_table},
        {"kallsyms_token_index", &layout.token_index},
        {"kallsyms_offsets", &layout.offsets},
        {"kallsyms_relative_base", &layout.relative_base},
    };
    uint64_t start = UINT64_MAX, end = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i].place = vmcoreinfo_symbol(&kernel->boot.info, parts[i].name);
        start = MIN(start, *parts[i].place);
        end = MAX(end, *parts[i].place + 512);
    }
    copy_constants(kernel, start, end);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        *parts[i].place -= kernel->constants_start;
    return kernel->constants.size && decode(kernel, &layout);
}

// The image is contiguous in both kinds of address. Its start-up code, in the middle, is unmapped.
static uint64_t lowest_mapped(struct kernel *kernel)
{
    const struct boot *boot = &kernel->boot;
    uint64_t lowest = boot->uts_address, physical;
    for (uint64_t at = ALIGN_DOWN(lowest, IMAGE_STEP); boot->uts_address - at < LARGEST_IMAGE / 2;
         at -= IMAGE_STEP)
        if (mmu_translate(&boot->mmu, &kernel->ram, at, &physical) &&
            physical == at - boot->image_offset)
            lowest = at;
    return lowest;
}

static bool load_searched_kallsyms(struct kernel *kernel)
{
    struct kallsyms_layout layout;
    uint64_t start = kernel->boot.text_start ? kernel->boot.text_start : lowest_mapped(kernel);
    copy_constants(kernel, start, kernel->boot.uts_address);
    struct cursor image = constants_of(kernel);
    return kallsyms_search(&image, &layout) && decode(kernel, &layout);
}

static void load_symbols(struct kernel *kernel)
{
    if (kernel->vmlinux) {
        kernel->symbols = kernel->vmlinux->symbols;
        kernel->vmlinux->symbols = (kernel_symbol_vec){0};
        names_sort(&kernel->symbols);
    } else if (!load_described_kallsyms(kernel) && !load_searched_kallsyms(kernel)) {
        target_note(kernel->target, "the dump has no usable kallsyms, so frames have no names: "
                                    "give the kernel's file with --vmlinux");
    }
    kernel->has_variables = listed_address(kernel, "init_task") != 0;
    if (!kernel->boot.text_start)
        kernel->boot.text_start = listed_address(kernel, "_stext");
}

static void load_types(struct kernel *kernel, uint64_t text_end)
{
    static const char magic[] = "\x9f\xeb\1\0\x18\0\0";
    uint64_t start = listed_address(kernel, "__start_BTF");
    uint64_t end = listed_address(kernel, "__stop_BTF"),
             init = listed_address(kernel, "_sinittext");
    if (kernel->has_variables && start && end)
        copy_constants(kernel, start, end);
    else if (text_end)
        copy_constants(kernel, text_end, MIN(init ? init : UINT64_MAX, kernel->boot.uts_address));
    const char *at = buffer_text(&kernel->constants), *last = at + kernel->constants.size;
    for (; !kernel->types && (at = memmem(at, (size_t)(last - at), magic, sizeof magic)); at++) {
        kernel->types = types_from_btf(at, (size_t)(last - at));
        kernel->has_btf |= types_btf_is_kernels(at, (size_t)(last - at));
    }
    if (!kernel->types && kernel->vmlinux)
        kernel->types = vmlinux_types(kernel->vmlinux);
}

void names_load(struct kernel *kernel)
{
    load_symbols(kernel);
    uint64_t start = kernel->boot.text_start, end = listed_address(kernel, "_etext");
    load_types(kernel, end);
    vec_push(&kernel->texts, {.start = start, .end = end ? end : kernel->boot.uts_address});
    // The boot CPU's idle task has frames in the start-up code.
    vec_push(&kernel->texts, {.start = listed_address(kernel, "_sinittext"),
                              .end = listed_address(kernel, "_einittext")});
    vec_push(&kernel->target->modules,
             {.path = "vmlinux",
              .name = "vmlinux",
              .format = MODULE_KERNEL,
              .start = start,
              .end = MAX(listed_address(kernel, "_end"),
                         MAX(kernel->boot.uts_address, vec_last(&kernel->texts)->end)),
              .is_main = true});
}

const struct kernel_text *names_text_at(const struct kernel *kernel, uint64_t address)
{
    vec_each (text, &kernel->texts)
        if (address >= text->start && address < text->end)
            return text;
    return NULL;
}

bool names_function_at(const struct kernel *kernel, uint64_t address, struct function *out)
{
    const struct kernel_text *text = names_text_at(kernel, address);
    const struct kernel_symbol *symbols = kernel->symbols.items;
    if (!text)
        return false;
    size_t low = vec_count_up_to(&kernel->symbols, address, address);
    *out = (struct function){text->start, text->end, ""};
    if (low < kernel->symbols.count)
        out->end = MIN(out->end, symbols[low].address);
    while (low > 1 && symbols[low - 2].address == symbols[low - 1].address)
        low--;
    if (low && symbols[low - 1].address >= text->start) {
        out->start = symbols[low - 1].address;
        out->name = symbols[low - 1].name ? symbols[low - 1].name : "";
    }
    return true;
}

const char *names_function_name(const struct kernel *kernel, uint64_t address)
{
    struct function function;
    return names_function_at(kernel, address, &function) ? function.name : "";
}
