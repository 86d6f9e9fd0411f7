// Names for a Windows module: from its PDB, else a Breakpad .sym file, else its exports.
#include "symbols/pe_module.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/strings.h"
#include "format/pdb.h"
#include "symbols/msvc_names.h"
#include "symbols/pe_exports.h"
#include "symbols/store.h"
#include "symbols/sym_module.h"

struct pe_module {
    struct symbols *symbols;
    struct target *target;
    struct module module; // with its PDB's name and id from the image, if the dump had none
    struct pe_image image;
    struct mapped_file image_file, pdb_file;
    struct pdb pdb;
    struct sym_module *sym;
    bool has_image, sought_names;
    const char *status;
    struct arena arena;
};

static size_t read_image_file(const struct pe_module *self, uint32_t rva, void *out, size_t size)
{
    struct cursor file = cursor_over(self->image_file.data, self->image_file.size);
    struct cursor bytes = pe_file_bytes(&self->image, file, rva);
    size = MIN(size, cursor_left(&bytes));
    cursor_read(&bytes, out, size);
    return size;
}

static size_t read_image(void *context, uint32_t rva, void *out, size_t size)
{
    const struct pe_module *self = context;
    size_t done = target_read_some(self->target, self->module.start + rva, out, size);
    if (done < size && self->image_file.data)
        done += read_image_file(self, rva + (uint32_t)done, (char *)out + done, size - done);
    return done;
}

static size_t read_plain_file(void *context, uint32_t rva, void *out, size_t size)
{
    return read_image_file(context, rva, out, size);
}

static struct error *check_image(const struct mapped_file *file, void *context)
{
    const struct module *module = context;
    struct pe_module found = {.image_file = *file, .image.read = read_plain_file};
    found.image.context = &found;
    if (!pe_parse_headers(cursor_over(file->data, file->size), &found.image))
        return error_new("is not a PE image");
    uint8_t id[PE_DEBUG_ID_SIZE];
    DEFER(arena_deinit) struct arena scratch = {0};
    bool has_ids = module->build_id && pe_read_codeview(&found.image, &scratch, id);
    if (has_ids ? memcmp(id, module->build_id, sizeof id) != 0
                : found.image.timestamp != module->timestamp ||
                      found.image.size != module->end - module->start)
        return error_new("does not match the build in the dump");
    return NULL;
}

static bool dump_has_image(struct pe_module *self)
{
    uint8_t headers[PE_HEADERS_SIZE], byte;
    size_t size = target_read_some(self->target, self->module.start, headers, sizeof headers);
    self->has_image = pe_parse_headers(cursor_over(headers, size), &self->image);
    for (size_t i = 0; self->has_image && i < self->image.sections.count; i++) {
        const struct pe_section *section = &self->image.sections.items[i];
        if (section->executable && section->size &&
            !(read_image(self, section->rva, &byte, 1) &&
              read_image(self, section->rva + section->size - 1, &byte, 1)))
            return false;
    }
    return self->has_image;
}

static void find_image(struct pe_module *self)
{
    if (dump_has_image(self))
        return;
    struct module *module = &self->module;
    char key[STORE_KEY_SIZE];
    snprintf(key, sizeof key, "%08" PRIX32 "%" PRIx64, module->timestamp,
             module->end - module->start);
    const struct store_request request = {module->name, key, module->name, check_image, module};
    if (store_find(self->symbols, &request, &self->image_file) ||
        store_download(self->symbols, &request, &self->image_file))
        self->has_image = pe_parse_headers(
            cursor_over(self->image_file.data, self->image_file.size), &self->image);
}

static void *open_module(struct symbols *symbols, const struct module *module)
{
    struct pe_module *self = xcalloc(1, sizeof *self);
    self->symbols = symbols;
    self->target = symbols_target(symbols);
    self->module = *module;
    self->image.read = read_image;
    self->image.context = self;
    self->status = "none";
    if (self->target->os == OS_WINDOWS)
        find_image(self);
    if (self->has_image && !module->debug_name) {
        uint8_t *id = arena_alloc(&self->arena, PE_DEBUG_ID_SIZE, 1);
        const char *path = pe_read_codeview(&self->image, &self->arena, id);
        self->module.debug_name = path ? path_basename(path) : NULL;
        self->module.build_id = id;
        self->module.build_id_size = PE_DEBUG_ID_SIZE;
    }
    return self;
}

static void close_module(void *state)
{
    struct pe_module *self = state;
    sym_module_close(self->sym);
    pdb_deinit(&self->pdb);
    mapped_file_close(&self->pdb_file);
    mapped_file_close(&self->image_file);
    arena_deinit(&self->arena);
    free(self);
}

// Leaves the PDB parsed if it is the right one.
static struct error *check_pdb(const struct mapped_file *file, void *context)
{
    struct pe_module *self = context;
    struct error *err = pdb_parse(cursor_over(file->data, file->size), &self->pdb);
    if (!err && memcmp(self->pdb.id, self->module.build_id, PE_DEBUG_ID_SIZE)) {
        char found[STORE_KEY_SIZE], wanted[STORE_KEY_SIZE];
        struct module other = self->module;
        other.build_id = self->pdb.id;
        store_debug_key(&other, found);
        store_debug_key(&self->module, wanted);
        err = error_new("does not match the build in the dump (its GUID and age are %s, not %s)",
                        found, wanted);
    }
    if (err) {
        pdb_deinit(&self->pdb);
        self->pdb = (struct pdb){0};
    }
    return err;
}

static void find_names(struct pe_module *self)
{
    const char *name = self->module.debug_name;
    if (self->sought_names || !name)
        return;
    self->sought_names = true;
    char key[STORE_KEY_SIZE];
    store_debug_key(&self->module, key);
    const struct store_request request = {name, key, name, check_pdb, self};
    bool has_pdbs = self->target->os == OS_WINDOWS;
    for (int download = 0; download < 2; download++) {
        if (has_pdbs &&
            (download ? store_download : store_find)(self->symbols, &request, &self->pdb_file))
            return;
        if ((self->sym = sym_module_open(self->symbols, &self->module, download)))
            return;
    }
}

static void add_pdb_symbols(struct pe_module *self, struct symbol_table *table)
{
    DEFER(vec_deinit) pdb_symbol_vec found = {0};
    DEFER(map_deinit) struct map named = {0};
    pdb_read_symbols(&self->pdb, &found);
    vec_each (symbol, &found)
        if (!symbol->is_public)
            map_slot(&named, symbol->rva);
    self->status = named.count ? "debug info" : "public symbols";
    vec_each (symbol, &found) {
        if (symbol->is_public && map_find(&named, symbol->rva))
            continue;
        const char *name = symbol->is_public ? msvc_readable(&self->arena, symbol->name,
                                                             self->target->cpu == CPU_X86)
                                             : symbol->name;
        vec_push(&table->symbols, {self->module.start + symbol->rva, name, symbol->size,
                                   symbol->is_function, .is_verbatim = !string_starts(name, "_Z"),
                                   .runs_on = symbol->is_public || !symbol->is_function});
    }
    if (self->pdb.damaged)
        target_note(self->target, "%s is damaged, so some of its names are missing",
                    self->module.debug_name);
}

static void note_what_is_missing(const struct pe_module *self)
{
    const struct module *module = &self->module;
    bool has_names = self->pdb_file.data || self->sym;
    if (!has_names && module->debug_name) {
        char key[STORE_KEY_SIZE];
        store_debug_key(module, key);
        target_note(self->target,
                    "%s has %s: give the symbols for %s (%s) with --symbols DIR or "
                    "--symbol-server URL",
                    module->name, self->has_image ? "only its exported names" : "no names",
                    module->debug_name, key);
    }
    if (!self->has_image && !module->debug_name)
        target_note(self->target,
                    "%s has no names, and the dump records no PDB for it: give the file itself "
                    "with --symbols DIR",
                    module->name);
    if (!self->has_image && !self->sym && self->target->os == OS_WINDOWS &&
        self->target->cpu != CPU_X86)
        target_note(self->target,
                    "unwind tables are in the .exe and .dll files, which this dump lacks, so some "
                    "callers are guesses: give those files with --symbols DIR, or take the dump "
                    "with MiniDumpWithFullMemory (procdump -ma)");
}

static void add_symbols(void *state, struct symbol_table *table)
{
    struct pe_module *self = state;
    find_names(self);
    if (self->pdb_file.data) {
        add_pdb_symbols(self, table);
    } else if (self->sym) {
        sym_module_add_symbols(self->sym, table);
        self->status = "Breakpad symbols";
    } else if (self->has_image) {
        pe_add_exports(&self->image, self->module.start, &self->arena, table);
        self->status = table->symbols.count ? "exports" : "none";
    }
}

static const char *status(void *state)
{
    return ((struct pe_module *)state)->status;
}

static void add_pdb_frames(struct pdb *pdb, uint32_t rva, frame_vec *frames)
{
    DEFER(vec_deinit) pdb_frame_vec inlined = {0};
    pdb_find_inlines(pdb, rva, &inlined);
    for (size_t i = inlined.count; i-- > 0;)
        vec_push(frames, inlined.items[i]);
    struct frame frame = {0};
    if (pdb_find_line(pdb, rva, &frame.file, &frame.line) || inlined.count)
        vec_push(frames, frame);
}

// Only frames that are shown come here, so the notes leave out modules that a scan merely tried.
static void add_source_frames(void *state, uint64_t address, frame_vec *frames)
{
    struct pe_module *self = state;
    find_names(self);
    note_what_is_missing(self);
    if (self->sym)
        sym_module_add_frames(self->sym, address, frames);
    else if (self->pdb_file.data)
        add_pdb_frames(&self->pdb, (uint32_t)(address - self->module.start), frames);
}

static bool function_range(void *state, uint64_t address, uint64_t *start, uint64_t *end)
{
    const struct pe_module *self = state;
    struct pe_function function;
    if (!self->has_image || pe_find_function(&self->image, (uint32_t)(address - self->module.start),
                                             &function) != PE_FOUND)
        return false;
    *start = self->module.start + function.start;
    *end = self->module.start + pe_end_of_parts(&self->image, &function);
    return true;
}

static bool is_code(void *state, uint64_t address)
{
    struct pe_module *self = state;
    uint32_t rva = (uint32_t)(address - self->module.start);
    const struct region *region = target_region_at(self->target, address);
    if (region && region->flags && !self->has_image)
        return region->flags & REGION_EXECUTE;
    if (!self->has_image)
        find_names(self);
    if (self->has_image || self->pdb_file.data) {
        const struct pe_section *section =
            pe_section_at(self->has_image ? &self->image.sections : &self->pdb.sections, rva);
        return section && section->executable;
    }
    return self->sym ? sym_may_be_code(sym_module_file(self->sym), rva) : rva >= PE_HEADERS_SIZE;
}

static size_t read_file(void *state, uint64_t address, void *out, size_t size)
{
    const struct pe_module *self = state;
    uint32_t rva = (uint32_t)(address - self->module.start);
    const struct pe_section *section = pe_section_at(&self->image.sections, rva);
    // What the program could write to may no longer be as in the file.
    if (!self->image_file.data || !section || section->writable)
        return 0;
    return read_image_file(self, rva, out, size);
}

static const struct module_reader pe_reader = {
    .format = MODULE_PE,
    .open = open_module,
    .close = close_module,
    .add_symbols = add_symbols,
    .status = status,
    .add_source_frames = add_source_frames,
    .function_range = function_range,
    .is_code = is_code,
    .read = read_file,
};
REGISTER(module_readers, pe_reader);

const struct pe_image *pe_module_image(struct symbols *symbols, const struct module *module)
{
    const struct pe_module *self = symbols_reader_state(symbols, module);
    return self->has_image ? &self->image : NULL;
}

const struct sym_file *pe_module_sym(struct symbols *symbols, const struct module *module)
{
    struct pe_module *self = symbols_reader_state(symbols, module);
    find_names(self);
    return sym_module_file(self->sym);
}

const struct frame_data *pe_module_frame_data(struct symbols *symbols, const struct module *module,
                                              uint64_t address, uint32_t *offset)
{
    struct pe_module *self = symbols_reader_state(symbols, module);
    const struct sym_file *sym = pe_module_sym(symbols, module);
    uint32_t rva = (uint32_t)(address - module->start);
    if (!sym)
        return self->pdb_file.data ? pdb_find_frame_data(&self->pdb, rva, offset) : NULL;
    const struct frame_data *data = frame_data_find(&sym->frames, rva);
    *offset = data ? rva - data->rva : 0;
    return data;
}
