#include "symbols/symbols.h"

#include <ctype.h>
#include <string.h>

#include "base/map.h"
#include "base/strings.h"
#include "symbols/demangle.h"
#include "symbols/reader.h"

struct loaded_module {
    const struct module_reader *reader; // NULL if there is none, or it could not open the module
    void *state;
    struct symbol_table table;
    bool has_table;
};

struct open_namer {
    const struct code_namer *namer;
    void *state;
};

struct frame_list {
    const struct frame *frames;
    size_t count;
};

struct symbols {
    uint64_t serial;
    struct target *target;
    struct symbol_options options;
    struct map modules;      // start address -> struct loaded_module
    struct map frames[2];    // by is_return_address: address -> struct frame_list
    struct string_map names; // demangled
    VEC(struct open_namer) namers;
    bool namers_opened;
    struct arena arena;
};

struct symbols *symbols_create(struct target *target, const struct symbol_options *options)
{
    struct symbols *symbols = xcalloc(1, sizeof *symbols);
    static _Atomic uint64_t created;
    symbols->serial = ++created;
    symbols->target = target;
    if (options) {
        symbols->options.sysroot = arena_strdup(&symbols->arena, options->sysroot);
        symbols->options.server = arena_strdup(&symbols->arena, options->server);
        symbols->options.dac = arena_strdup(&symbols->arena, options->dac);
        vec_each (folder, &options->folders)
            vec_push(&symbols->options.folders, arena_strdup(&symbols->arena, *folder));
    }
    return symbols;
}

void symbols_destroy(struct symbols *symbols)
{
    if (!symbols)
        return;
    vec_each (opened, &symbols->namers)
        opened->namer->close(opened->state);
    map_each (entry, &symbols->modules) {
        struct loaded_module *loaded = entry->value.pointer;
        symbol_table_deinit(&loaded->table);
        if (loaded->reader && loaded->reader->close)
            loaded->reader->close(loaded->state);
    }
    vec_deinit(&symbols->namers);
    vec_deinit(&symbols->options.folders);
    map_deinit(&symbols->modules);
    map_deinit(&symbols->frames[false]);
    map_deinit(&symbols->frames[true]);
    string_map_deinit(&symbols->names);
    arena_deinit(&symbols->arena);
    free(symbols);
}

uint64_t symbols_serial(const struct symbols *symbols)
{
    return symbols->serial;
}

struct target *symbols_target(const struct symbols *symbols)
{
    return symbols->target;
}

const struct symbol_options *symbols_options(const struct symbols *symbols)
{
    return &symbols->options;
}

static struct loaded_module *load(struct symbols *symbols, const struct module *module)
{
    struct loaded_module *loaded = map_get(&symbols->modules, module->start);
    if (loaded)
        return loaded;
    loaded = ARENA_NEW(&symbols->arena, struct loaded_module);
    map_slot(&symbols->modules, module->start)->pointer = loaded;
    for (int stands_in = true; stands_in >= false; stands_in--) {
        registry_each (reader, module_readers) {
            if (reader->format == module->format && reader->stands_in == stands_in &&
                (loaded->state = reader->open(symbols, module))) {
                loaded->reader = reader;
                return loaded;
            }
        }
    }
    return loaded;
}

// NULL unless a module holds the address and has a reader.
static struct loaded_module *readable_at(struct symbols *symbols, uint64_t address)
{
    const struct module *module = target_module_at(symbols->target, address);
    struct loaded_module *loaded = module ? load(symbols, module) : NULL;
    return loaded && loaded->reader ? loaded : NULL;
}

static const struct symbol_table *table_of(struct symbols *symbols, const struct module *module)
{
    struct loaded_module *loaded = load(symbols, module);
    if (loaded->reader && !loaded->has_table) {
        loaded->has_table = true;
        loaded->reader->add_symbols(loaded->state, &loaded->table);
        symbol_table_finish(&loaded->table);
    }
    return &loaded->table;
}

void *symbols_reader_state(struct symbols *symbols, const struct module *module)
{
    const struct loaded_module *loaded = load(symbols, module);
    return loaded->reader && !loaded->reader->stands_in ? loaded->state : NULL;
}

void *symbols_stand_in_state(struct symbols *symbols, const struct module *module,
                             const struct module_reader *reader)
{
    const struct loaded_module *loaded = load(symbols, module);
    return loaded->reader == reader ? loaded->state : NULL;
}

const char *symbols_status(struct symbols *symbols, const struct module *module)
{
    const struct loaded_module *loaded = load(symbols, module);
    table_of(symbols, module);
    return loaded->reader ? loaded->reader->status(loaded->state) : "none";
}

static void spell(const struct table_symbol *entry, struct buffer *name)
{
    buffer_truncate(name, 0);
    if (entry->is_verbatim)
        buffer_puts(name, entry->name);
    else
        demangle(entry->name, name);
}

static struct symbol publish(struct symbols *symbols, const struct module *module,
                             const struct table_symbol *entry, const struct buffer *name)
{
    return (struct symbol){
        .name = string_map_intern(&symbols->names, buffer_text(name), name->size),
        .module = module,
        .address = entry->address,
        .size = entry->size,
        .is_function = entry->is_function,
        .is_indirect = entry->is_indirect,
        .linker_name = entry->name,
    };
}

static bool ask_namers(struct symbols *symbols, uint64_t address, struct symbol *out)
{
    if (!symbols->namers_opened) {
        symbols->namers_opened = true;
        registry_each (namer, code_namers) {
            void *state = namer->open(symbols);
            if (state)
                vec_push(&symbols->namers, {namer, state});
        }
    }
    vec_each (opened, &symbols->namers)
        if (opened->namer->covering(opened->state, address, out))
            return true;
    return false;
}

bool symbols_covering(struct symbols *symbols, uint64_t address, struct symbol *out)
{
    const struct module *module = target_module_at(symbols->target, address);
    const struct table_symbol *entry =
        module ? symbol_table_covering(table_of(symbols, module), address) : NULL;
    if (!entry)
        return ask_namers(symbols, address, out);
    DEFER(buffer_deinit) struct buffer name = {0};
    spell(entry, &name);
    *out = publish(symbols, module, entry, &name);
    return true;
}

bool symbols_function_range(struct symbols *symbols, uint64_t address, uint64_t *start,
                            uint64_t *end)
{
    struct symbol symbol;
    if (symbols_covering(symbols, address, &symbol) && symbol.is_function && symbol.size) {
        *start = symbol.address;
        *end = symbol.address + symbol.size;
        return true;
    }
    const struct loaded_module *loaded = readable_at(symbols, address);
    return loaded && loaded->reader->function_range &&
           loaded->reader->function_range(loaded->state, address, start, end);
}

enum code_kind symbols_code_kind(struct symbols *symbols, uint64_t address)
{
    const struct loaded_module *loaded = readable_at(symbols, address);
    if (loaded && loaded->reader->is_code)
        return loaded->reader->is_code(loaded->state, address) ? CODE_IN_MODULE : CODE_NONE;
    const struct region *region = target_region_at(symbols->target, address);
    if (region && region->flags && !(region->flags & REGION_EXECUTE))
        return CODE_NONE;
    if (target_module_at(symbols->target, address))
        return CODE_IN_MODULE;
    if (region)
        return region->flags ? CODE_GENERATED : CODE_NONE;
    return symbols->target->regions.count ? CODE_NONE : CODE_UNKNOWN;
}

size_t symbols_read(struct symbols *symbols, uint64_t address, void *out, size_t size)
{
    size_t done = target_read_some(symbols->target, address, out, size);
    const struct loaded_module *loaded = done < size ? readable_at(symbols, address + done) : NULL;
    if (loaded && loaded->reader->read)
        done +=
            loaded->reader->read(loaded->state, address + done, (char *)out + done, size - done);
    return done;
}

static void describe(struct symbols *symbols, uint64_t address, uint64_t lookup, frame_vec *frames)
{
    const struct module *module = target_module_at(symbols->target, lookup);
    const struct loaded_module *loaded = readable_at(symbols, lookup);
    if (loaded && loaded->reader->add_source_frames)
        loaded->reader->add_source_frames(loaded->state, lookup, frames);
    if (!frames->count)
        vec_push(frames, {0});
    vec_each (frame, frames) {
        frame->module = module ? module->name : NULL;
        frame->address = address;
        frame->has_address = true;
        frame->inlined = frame != vec_last(frames);
    }
    struct frame *outer = vec_last(frames);
    struct symbol symbol;
    if (symbols_covering(symbols, lookup, &symbol)) {
        outer->function = symbol.name;
        outer->offset = address - symbol.address;
        outer->has_offset = true;
    } else if (module && !outer->function) {
        outer->offset = address - module->start;
        outer->has_offset = true;
    }
}

size_t symbols_frames_at(struct symbols *symbols, uint64_t address, bool is_return_address,
                         const struct frame **frames)
{
    struct frame_list *list = map_get(&symbols->frames[is_return_address], address);
    if (!list) {
        DEFER(vec_deinit) frame_vec found = {0};
        describe(symbols, address, address - is_return_address, &found);
        list = ARENA_NEW(&symbols->arena, struct frame_list);
        list->frames = arena_copy(&symbols->arena, found.items, found.count * sizeof *found.items);
        list->count = found.count;
        map_slot(&symbols->frames[is_return_address], address)->pointer = list;
    }
    *frames = list->frames;
    return list->count;
}

// Tries the whole file name, then each part of it that ends before a dot or a version.
bool symbols_module_matches(const struct module *module, const char *pattern)
{
    SCOPED(free) char *name = xstrdup(module->name ? module->name : "");
    for (size_t end = strlen(name); end > 0; end--) {
        bool before_version = name[end] == '-' && isdigit((unsigned char)name[end + 1]);
        if (name[end] && name[end] != '.' && !before_version)
            continue;
        name[end] = '\0';
        if (wildcard_match(pattern, name, true))
            return true;
    }
    return false;
}

static bool is_identifier(const char *text)
{
    while (isalnum((unsigned char)*text) || *text == '_')
        text++;
    return !*text;
}

// False once `visit` has had enough.
static bool search_module(struct symbols *symbols, const struct module *module, const char *pattern,
                          bool (*visit)(const struct symbol *symbol, void *context), void *context)
{
    DEFER(buffer_deinit) struct buffer name = {0};
    DEFER(string_map_deinit) struct string_map seen = {0}; // versions of a symbol are one symbol
    // Mangling keeps an identifier whole, so most names need no demangling to be ruled out.
    bool is_literal = is_identifier(pattern);
    vec_each (entry, &table_of(symbols, module)->symbols) {
        if (is_literal && !strstr(entry->name, pattern))
            continue;
        spell(entry, &name);
        if (!wildcard_match(pattern, buffer_text(&name), false))
            continue;
        struct symbol symbol = publish(symbols, module, entry, &name);
        const uint64_t key[] = {symbol.address, (uintptr_t)symbol.name};
        if (!string_map_slot(&seen, key, sizeof key)->number++ && !visit(&symbol, context))
            return false;
    }
    return true;
}

void symbols_search(struct symbols *symbols, const char *pattern,
                    bool (*visit)(const struct symbol *symbol, void *context), void *context)
{
    const char *bang = strchr(pattern, '!');
    if (bang && bang - pattern >= 8 && string_starts(bang - 8, "operator"))
        bang = NULL;
    SCOPED(free) char *modules = xasprintf("%.*s", bang ? (int)(bang - pattern) : 0, pattern);
    vec_each (module, &symbols->target->modules)
        if ((!*modules || symbols_module_matches(module, modules)) &&
            !search_module(symbols, module, bang ? bang + 1 : pattern, visit, context))
            return;
}
