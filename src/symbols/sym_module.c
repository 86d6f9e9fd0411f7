#include "symbols/sym_module.h"

#include "base/decode.h"
#include "base/strings.h"
#include "format/ordered.h"
#include "symbols/msvc_names.h"
#include "symbols/store.h"

enum {
    HEAD_SIZE = 4096
};

struct sym_module {
    struct symbols *symbols;
    const struct module *module;
    struct mapped_file file;
    struct buffer decoded; // unless the file is plain
    struct sym_file sym;
    bool parsed;
};

// As dump_syms writes it, and so read in place. PowerShell's `>` makes UTF-16 of it.
static bool is_plain(const struct mapped_file *file)
{
    size_t size = MIN(file->size, HEAD_SIZE);
    if (size < strlen("MODULE ") || memcmp(file->data, "MODULE ", strlen("MODULE ")))
        return false;
    for (size_t i = 0; i + 1 < size; i++)
        if (file->data[i] == '\r' && file->data[i + 1] != '\n')
            return false;
    return true;
}

static struct error *check_id(const struct mapped_file *file, void *key)
{
    char id[STORE_KEY_SIZE];
    DEFER(buffer_deinit) struct buffer head = {0};
    decode_text(file->data, MIN(file->size, HEAD_SIZE), &head);
    const char *start = buffer_text(&head) + strspn(buffer_text(&head), " \n");
    if (!sym_read_id(cursor_over(start, strlen(start)), id, sizeof id))
        return error_new("is not a Breakpad symbol file");
    if (file->size > DECODE_LARGEST && !is_plain(file))
        return error_new("is over %d GB, and not in plain UTF-8", DECODE_LARGEST >> 30);
    if (strcasecmp(id, key))
        return error_new("does not match the build in the dump (%s)", (const char *)key);
    return NULL;
}

struct sym_module *sym_module_open(struct symbols *symbols, const struct module *module,
                                   bool download)
{
    const char *name = module->debug_name;
    if (!name)
        return NULL;
    size_t length = strlen(name);
    if (length > 4 && strcasecmp(name + length - 4, ".pdb") == 0)
        length -= 4;
    SCOPED(free) char *file_name = xasprintf("%.*s.sym", (int)length, name);
    char key[STORE_KEY_SIZE];
    store_debug_key(module, key);
    const struct store_request request = {name, key, file_name, check_id, key};
    struct sym_module found = {.symbols = symbols, .module = module};
    if (!(download ? store_download : store_find)(symbols, &request, &found.file))
        return NULL;
    return memcpy(xmalloc(sizeof found), &found, sizeof found);
}

void sym_module_close(void *state)
{
    struct sym_module *self = state;
    if (!self)
        return;
    sym_deinit(&self->sym);
    buffer_deinit(&self->decoded);
    mapped_file_close(&self->file);
    free(self);
}

const struct sym_file *sym_module_file(struct sym_module *module)
{
    if (module && !module->parsed) {
        module->parsed = true;
        struct cursor text = cursor_over(module->file.data, module->file.size);
        if (!is_plain(&module->file)) {
            decode_text(text.data, text.size, &module->decoded);
            text = cursor_over(buffer_text(&module->decoded), module->decoded.size);
        }
        sym_parse(text, &module->sym);
        if (module->sym.bad_lines)
            target_note(symbols_target(module->symbols),
                        "%zu lines of the symbol file for %s are damaged and were skipped",
                        module->sym.bad_lines, module->module->name);
    }
    return module ? &module->sym : NULL;
}

// The bracket that opens the group which closes at `end`; or `end`.
static size_t opening_of(const char *text, size_t end, char open)
{
    int depth = 0;
    for (size_t i = end + 1; i-- > 0;) {
        depth += (text[i] == text[end]) - (text[i] == open);
        if (!depth)
            return i;
    }
    return end;
}

// Where the name starts, after any return type and calling convention.
static size_t after_return_type(const char *text, size_t length)
{
    size_t start = 0;
    int depth = 0;
    for (size_t i = 0; i < length && !string_starts(text + i, "operator"); i++) {
        depth += (strchr("<([{`", text[i]) != NULL) - (strchr(">)]}'", text[i]) != NULL);
        if (text[i] == ' ' && !depth)
            start = i + 1;
    }
    return start + strspn(text + start, "*&");
}

// From "static int ns::f(char) const" to "ns::f".
static const char *bare_name(struct arena *arena, const char *text)
{
    const char *close = text ? strrchr(text, ')') : NULL;
    if (!close || strstr(close, "::") || strchr(close, '>'))
        return text;
    size_t length = opening_of(text, (size_t)(close - text), '(');
    if (!length || (length >= 8 && string_starts(text + length - 8, "operator()")))
        return text;
    size_t start = after_return_type(text, length);
    return start < length ? arena_strndup(arena, text + start, length - start) : text;
}

void sym_module_add_symbols(void *state, struct symbol_table *table)
{
    struct sym_module *self = state;
    const struct sym_file *sym = sym_module_file(self);
    const struct module *module = self->module;
    struct arena *arena = &self->sym.arena;
    bool is_x86 = module->format == MODULE_PE && symbols_target(self->symbols)->cpu == CPU_X86;
    vec_each (function, &sym->functions)
        vec_push(&table->symbols, {module->start + function->rva, bare_name(arena, function->name),
                                   function->size, .is_function = true, .is_verbatim = true});
    vec_each (public, &sym->publics) {
        if (public->rva >= module->end - module->start)
            continue;
        // An unwind record tells where a function ends; without one, only the next symbol does.
        const struct sym_record *cfi = ORDERED_COVERING(&sym->cfi, public->rva);
        uint32_t end = cfi && cfi->rva == public->rva && module->format == MODULE_ELF
                           ? cfi->rva + cfi->size
                           : (uint32_t)(module->end - module->start);
        bool is_decorated = public->name[0] == '?' || (is_x86 && strchr(public->name, '@'));
        const char *name = is_decorated ? msvc_readable(arena, public->name, is_x86)
                                        : bare_name(arena, public->name);
        vec_push(&table->symbols,
                 {module->start + public->rva, name, end - public->rva, .is_function = true,
                  .is_verbatim = !string_starts(name, "_Z"), .runs_on = true});
    }
}

void sym_module_add_frames(void *state, uint64_t address, frame_vec *frames)
{
    struct sym_module *self = state;
    DEFER(vec_deinit) sym_frame_vec found = {0};
    sym_find_frames(sym_module_file(self), (uint32_t)(address - self->module->start), &found);
    vec_each (frame, &found)
        vec_push(frames, *frame)->function = bare_name(&self->sym.arena, frame->function);
}

static void *open_for_elf(struct symbols *symbols, const struct module *module)
{
    struct sym_module *self = sym_module_open(symbols, module, false);
    return self ? self : sym_module_open(symbols, module, true);
}

static const char *status(void *state)
{
    (void)state;
    return "Breakpad symbols";
}

static const struct module_reader sym_reader = {
    .format = MODULE_ELF,
    .stands_in = true,
    .open = open_for_elf,
    .close = sym_module_close,
    .add_symbols = sym_module_add_symbols,
    .status = status,
    .add_source_frames = sym_module_add_frames,
};
REGISTER(module_readers, sym_reader);

struct sym_module *sym_module_standing_in(struct symbols *symbols, const struct module *module)
{
    return symbols_stand_in_state(symbols, module, &sym_reader);
}
