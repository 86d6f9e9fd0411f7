// The reader for ELF modules. Each file and table is loaded when it is first needed.
#include "symbols/elf_module.h"

#include <elfutils/libdwelf.h>

#include "symbols/dwarf_source.h"
#include "symbols/elf_expand.h"
#include "symbols/elf_symbols.h"
#include "symbols/go_table.h"
#include "symbols/locate.h"
#include "symbols/reader.h"

struct open_dwarf {
    struct elf_file *expanded; // NULL unless the file's sections are compressed
    Dwarf *dwarf;
};

struct elf_module {
    struct symbols *symbols;
    const struct module *module;
    uint64_t bias;
    struct elf_file *binary, *debug, *mini, *alt; // any may be NULL, but not both of the first two
    struct open_dwarf main_dwarf, alt_dwarf;
    struct dwarf_source *source; // NULL without usable DWARF
    Dwarf_CFI *eh_frame;
    struct go_table go;
    const char *table_status;
    bool sought_debug, sought_dwarf;
};

static struct elf_file *debug_file(struct elf_module *elf)
{
    if (!elf->sought_debug && !elf_file_has_dwarf(elf->binary))
        elf->debug = locate_debug_file(elf->symbols, elf->module, elf->binary);
    elf->sought_debug = true;
    return elf->debug;
}

static const struct elf_file *layout_file(const struct elf_module *elf)
{
    return elf->binary ? elf->binary : elf->debug;
}

static void *open_module(struct symbols *symbols, const struct module *module)
{
    SCOPED(free) struct elf_module *elf = xcalloc(1, sizeof *elf);
    elf->symbols = symbols;
    elf->module = module;
    elf->binary = locate_binary(symbols, module);
    if (!elf->binary && !debug_file(elf))
        return NULL;
    elf->bias = module->start - elf_file_base(layout_file(elf));
    if (elf->binary)
        elf->eh_frame = dwarf_getcfi_elf(elf->binary->elf);
    elf->go = go_table_of(elf->binary);
    return TAKE(elf);
}

static Dwarf *open_dwarf_begin(struct open_dwarf *opened, const struct elf_file *file)
{
    opened->expanded = elf_expand_dwarf(file);
    opened->dwarf =
        dwarf_begin_elf((opened->expanded ? opened->expanded : file)->elf, DWARF_C_READ, NULL);
    return opened->dwarf;
}

static void open_dwarf_end(struct open_dwarf *opened)
{
    dwarf_end(opened->dwarf);
    elf_file_destroy(opened->expanded);
}

static void close_module(void *state)
{
    struct elf_module *elf = state;
    dwarf_source_destroy(elf->source);
    dwarf_cfi_end(elf->eh_frame);
    open_dwarf_end(&elf->main_dwarf);
    open_dwarf_end(&elf->alt_dwarf);
    elf_file_destroy(elf->alt);
    elf_file_destroy(elf->mini);
    elf_file_destroy(elf->debug);
    elf_file_destroy(elf->binary);
    free(elf);
}

// False if the DWARF needs an alt file that is not there. Left alone, libdw would take any file of
// that name, whatever its build id.
static bool attach_alt_file(struct elf_module *elf, const struct elf_file *file)
{
    const char *name;
    const void *id;
    ssize_t id_size = dwelf_dwarf_gnu_debugaltlink(elf->main_dwarf.dwarf, &name, &id);
    if (id_size <= 0)
        return true;
    elf->alt = locate_alt_file(elf->symbols, file, name, (struct build_id){id, (size_t)id_size});
    if (!elf->alt || !open_dwarf_begin(&elf->alt_dwarf, elf->alt)) {
        target_note(symbols_target(elf->symbols),
                    "the debug info of %s needs %s, which is missing or does not match, so its "
                    "frames lack lines: give that file with --symbols DIR",
                    elf->module->name, name);
        return false;
    }
    dwarf_setalt(elf->main_dwarf.dwarf, elf->alt_dwarf.dwarf);
    return true;
}

static void load_dwarf(struct elf_module *elf)
{
    if (elf->sought_dwarf)
        return;
    elf->sought_dwarf = true;
    // Even a binary without .debug_info may have .debug_frame.
    const struct elf_file *file =
        elf_file_has_dwarf(debug_file(elf)) ? elf->debug : layout_file(elf);
    if (open_dwarf_begin(&elf->main_dwarf, file) && elf_file_has_dwarf(file) &&
        attach_alt_file(elf, file))
        elf->source = dwarf_source_create(elf->main_dwarf.dwarf);
}

static void add_symbols(void *state, struct symbol_table *table)
{
    struct elf_module *elf = state;
    elf->table_status = "symbol table";
    go_table_add_symbols(&elf->go, elf->bias, table);
    if (elf_add_symtab(debug_file(elf), elf->binary, elf->bias, table) ||
        elf_add_symtab(elf->binary, elf->binary, elf->bias, table))
        return;
    // MiniDebugInfo holds only the functions that are not exported.
    size_t exports = elf_add_exports(elf->binary, elf->bias, table);
    elf->mini = elf_expand_mini_debug_info(elf->binary);
    if (!elf_add_symtab(elf->mini, elf->binary, elf->bias, table) && !elf->go.count)
        elf->table_status = exports ? "exports" : "none";
}

static const char *status(void *state)
{
    struct elf_module *elf = state;
    return elf_module_dwarf(elf) ? "debug info" : elf->table_status;
}

static void add_source_frames(void *state, uint64_t address, frame_vec *frames)
{
    struct elf_module *elf = state;
    if (elf_module_dwarf(elf))
        dwarf_source_add_frames(elf->source, address - elf->bias, frames);
    if (!frames->count)
        go_table_add_frame(&elf->go, address - elf->bias, frames);
}

static const GElf_Phdr *code_segment(const struct elf_module *elf, uint64_t address)
{
    vec_each (segment, &layout_file(elf)->segments)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            address - elf->bias - segment->p_vaddr < segment->p_memsz)
            return segment;
    return NULL;
}

static bool is_code(void *state, uint64_t address)
{
    return code_segment(state, address) != NULL;
}

static Dwarf_Frame *frame_in(Dwarf_CFI *cfi, uint64_t address)
{
    Dwarf_Frame *frame;
    return cfi && dwarf_cfi_addrframe(cfi, address, &frame) == 0 ? frame : NULL;
}

static bool function_range(void *state, uint64_t address, uint64_t *start, uint64_t *end)
{
    struct elf_module *elf = state;
    const GElf_Phdr *segment = code_segment(elf, address);
    SCOPED(free) Dwarf_Frame *frame = frame_in(elf->eh_frame, address - elf->bias);
    uint64_t below, above;
    elf_unwound_functions_around(elf->binary, address - elf->bias, &below, &above);
    if (!segment || !frame || !below)
        return false;
    *start = elf->bias + below;
    *end = elf->bias + MIN(above, segment->p_vaddr + segment->p_memsz);
    return true;
}

static size_t read_file(void *state, uint64_t address, void *out, size_t size)
{
    const struct elf_module *elf = state;
    if (!elf->binary || !elf->binary->path) // an image from memory has nothing more to give
        return 0;
    uint64_t linked = address - elf->bias;
    // What the program could write to may no longer be as in the file.
    vec_each (segment, &elf->binary->segments)
        if (segment->p_flags & PF_W && linked - segment->p_vaddr < segment->p_memsz)
            return 0;
    struct cursor bytes = elf_file_bytes_at(elf->binary, linked);
    size = MIN(size, cursor_left(&bytes));
    cursor_read(&bytes, out, size);
    return size;
}

static const struct module_reader elf_reader = {
    .format = MODULE_ELF,
    .open = open_module,
    .close = close_module,
    .add_symbols = add_symbols,
    .status = status,
    .add_source_frames = add_source_frames,
    .function_range = function_range,
    .is_code = is_code,
    .read = read_file,
};
REGISTER(module_readers, elf_reader);

struct elf_module *elf_module_of(struct symbols *symbols, const struct module *module)
{
    return module && module->format == MODULE_ELF ? symbols_reader_state(symbols, module) : NULL;
}

uint64_t elf_module_bias(const struct elf_module *module)
{
    return module->bias;
}

Dwarf *elf_module_dwarf(struct elf_module *module)
{
    load_dwarf(module);
    return module->source ? module->main_dwarf.dwarf : NULL;
}

bool elf_module_function(struct elf_module *module, uint64_t address, Dwarf_Die *out)
{
    return elf_module_dwarf(module) &&
           dwarf_source_function(module->source, address - module->bias, out);
}

Dwarf_Frame *elf_module_cfi_frame(struct elf_module *module, uint64_t address)
{
    Dwarf_Frame *frame = frame_in(module->eh_frame, address - module->bias);
    if (frame)
        return frame;
    load_dwarf(module);
    return frame_in(dwarf_getcfi(module->main_dwarf.dwarf), address - module->bias);
}

bool elf_module_go_frame_size(const struct elf_module *module, uint64_t address, uint64_t *out)
{
    return go_table_frame_size(&module->go, address - module->bias, out);
}
