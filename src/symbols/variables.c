// Looks up the names that are not a frame's own, and names addresses.
#include <inttypes.h>
#include <string.h>

#include "symbols/variables_state.h"

struct variables *variables_create(struct symbols *symbols)
{
    struct variables *variables = xcalloc(1, sizeof *variables);
    variables_rebind(variables, symbols);
    return variables;
}

void variables_rebind(struct variables *variables, struct symbols *symbols)
{
    if (variables->serial == symbols_serial(symbols))
        return;
    variables->symbols = symbols;
    variables->serial = symbols_serial(symbols);
    name_indexes_drop(variables);
    map_deinit(&variables->types);
    variables->types = (struct map){0};
}

void variables_destroy(struct variables *variables)
{
    if (!variables)
        return;
    vec_each (type, &variables->all_types) {
        vec_deinit(&(*type)->members);
        vec_deinit(&(*type)->template_arguments);
    }
    name_indexes_drop(variables);
    vec_deinit(&variables->all_types);
    map_deinit(&variables->types);
    string_map_deinit(&variables->derived);
    string_map_deinit(&variables->built_in);
    string_map_deinit(&variables->strings);
    arena_deinit(&variables->arena);
    free(variables);
}

const char *variables_intern(struct variables *variables, const char *text)
{
    return text ? string_map_intern(&variables->strings, text, strlen(text)) : NULL;
}

typedef VEC(const struct module *) module_list;

static void order_modules(const struct dwarf_frame *frame, const char *pattern, module_list *out)
{
    for (int rank = 0; rank < 3; rank++)
        vec_each (module, &symbols_target(frame->variables->symbols)->modules)
            if (rank == (module->is_main           ? 0
                         : module == frame->module ? 1
                                                   : 2) &&
                (!pattern || symbols_module_matches(module, pattern)))
                vec_push(out, module);
}

static bool has_place(Dwarf_Die *die)
{
    return dwarf_hasattr(die, DW_AT_location) || dwarf_hasattr(die, DW_AT_const_value) ||
           dwarf_hasattr(die, DW_AT_low_pc) || dwarf_hasattr(die, DW_AT_ranges);
}

// Of several entries of one name, the highest wins.
static unsigned merit(struct dwarf_frame *frame, struct named_die *entry)
{
    Dwarf_Attribute external;
    bool is_near = frame->has_function && entry->die.cu == frame->function.cu;
    return (entry->kind != NAME_INNER_STATIC) * 16 + has_place(&entry->die) * 8 + is_near * 4 +
           (dwarf_attr_integrate(&entry->die, DW_AT_external, &external) != NULL) * 2 +
           (dwarf_tag(&entry->die) != DW_TAG_typedef);
}

static struct named_die *best_entry(struct dwarf_frame *frame, const struct module *module,
                                    const char *name, bool wants_type)
{
    const union map_value *first =
        string_map_find(&name_index_of(frame->variables, module)->by_name, name, strlen(name));
    struct named_die *best = NULL;
    for (struct named_die *entry = first ? first->pointer : NULL; entry; entry = entry->next)
        if ((entry->kind == NAME_TYPE) == wants_type &&
            (!best || merit(frame, entry) >= merit(frame, best)))
            best = entry;
    return best;
}

struct symbol_query {
    const char *name;
    struct symbol found;
};

static bool take_symbol(const struct symbol *symbol, void *context)
{
    struct symbol_query *query = context;
    if (string_equal(symbol->name, query->name))
        query->found = *symbol;
    return !query->found.name;
}

static struct symbol symbol_named(struct symbols *symbols, const struct module *module,
                                  const char *name)
{
    struct symbol_query query = {.name = name};
    SCOPED(free) char *pattern = xasprintf("%s!%s", module->name, name);
    symbols_search(symbols, pattern, take_symbol, &query);
    return query.found;
}

// A program that uses a library's variable holds the copy that counts.
static void follow_copy(struct variables *variables, Dwarf_Die *die, struct variable *variable)
{
    Dwarf_Attribute external;
    if (!variable->place.in_memory || !dwarf_attr_integrate(die, DW_AT_external, &external))
        return;
    vec_each (module, &symbols_target(variables->symbols)->modules) {
        if (!module->is_main || string_map_find(&name_index_of(variables, module)->by_name,
                                                variable->name, strlen(variable->name)))
            continue;
        struct symbol copy = symbol_named(variables->symbols, module, variable->name);
        if (copy.name && !copy.is_function && copy.size == type_plain(variable->type)->size)
            variable->place.address = copy.address;
    }
}

static struct variable variable_of_entry(struct dwarf_frame frame, const struct module *module,
                                         struct named_die *entry)
{
    struct variables *variables = frame.variables;
    frame.module = module;
    frame.bias = elf_module_bias(elf_module_of(variables->symbols, module));
    struct variable variable = dwarf_frame_variable(&frame, &entry->die);
    Dwarf_Addr base, start, end;
    if (entry->kind == NAME_ENUMERATOR) {
        variable.type = type_from_die(variables, &entry->enumeration);
    } else if (entry->kind == NAME_FUNCTION) {
        variable.type = type_from_die(variables, &entry->die);
        variable.place = (struct place){.loss = "inlined wherever it is called"};
        if (dwarf_ranges(&entry->die, 0, &base, &start, &end) > 0 && start)
            variable.place = (struct place){.in_memory = true, .address = start + frame.bias};
    }
    variable.name = variables_intern(variables, entry->name);
    // An alias, such as glibc's environ, has its type here and its address in the symbol table.
    if (entry->kind == NAME_VARIABLE && !has_place(&entry->die) &&
        dwarf_hasattr_integrate(&entry->die, DW_AT_external)) {
        struct symbol symbol = symbol_named(variables->symbols, module, entry->name);
        if (symbol.name && !symbol.is_function)
            variable.place = (struct place){.in_memory = true, .address = symbol.address};
    }
    return variable;
}

static struct variable variable_of_symbol(struct variables *variables, const struct symbol *symbol)
{
    static const char *const by_size[] = {
        [1] = "uint8_t", [2] = "uint16_t", [4] = "uint32_t", [8] = "uint64_t"};
    const char *name = symbol->size < COUNT_OF(by_size) ? by_size[symbol->size] : NULL;
    const struct type *type = type_built_in(variables, name ? name : "uint8_t");
    return (struct variable){
        .name = variables_intern(variables, symbol->name),
        .type = symbol->is_function ? type_built_in(variables, "void")
                : name              ? type
                                    : type_array_of(type, symbol->size),
        .place = {.in_memory = true, .address = symbol->address},
    };
}

// Tries the name within each namespace and class around the frame's function, then by itself.
static struct named_die *find_scoped(struct dwarf_frame *frame, const struct module *module,
                                     const char *name, bool wants_type)
{
    if (string_starts(name, "::"))
        return best_entry(frame, module, name + 2, wants_type);
    DEFER(buffer_deinit) struct buffer scopes = {0};
    if (frame->has_function && module == frame->module) {
        Dwarf_Die declaration = die_declaration(frame->function);
        die_append_scopes(&declaration, &scopes);
    }
    for (size_t end = scopes.size; end >= 2; end--) {
        if (!string_starts(scopes.data + end - 2, "::"))
            continue;
        SCOPED(free) char *qualified = xasprintf("%.*s%s", (int)end, scopes.data, name);
        struct named_die *entry = best_entry(frame, module, qualified, wants_type);
        if (entry)
            return entry;
    }
    return best_entry(frame, module, name, wants_type);
}

// In the frame's own file, else in the first module that has it.
static struct named_die *find_anywhere(struct dwarf_frame *frame, const module_list *modules,
                                       const char *name, bool wants_type,
                                       const struct module **holder)
{
    for (int only_near = frame->has_function; only_near >= 0; only_near--) {
        vec_each (module, modules) {
            struct named_die *entry = !only_near || *module == frame->module
                                          ? find_scoped(frame, *module, name, wants_type)
                                          : NULL;
            *holder = *module;
            if (entry && (!only_near || entry->die.cu == frame->function.cu))
                return entry;
        }
    }
    return NULL;
}

bool variables_find_global(struct variables *variables, const struct scope *scope,
                           const char *module, const char *name, struct variable *out)
{
    struct dwarf_frame frame;
    dwarf_frame_open(variables, scope, &frame);
    DEFER(vec_deinit) module_list modules = {0};
    order_modules(&frame, module, &modules);
    const struct module *holder = NULL;
    struct named_die *entry = find_anywhere(&frame, &modules, name, false, &holder);
    if (entry)
        *out = variable_of_entry(frame, holder, entry);
    if (entry && (holder->is_main || (frame.has_function && entry->die.cu == frame.function.cu)))
        return true;
    if (entry && entry->kind == NAME_VARIABLE)
        follow_copy(variables, &entry->die, out);
    // A library's private name must not hide a program's that has no debug information.
    vec_each (candidate, &modules) {
        if (entry && *candidate == holder)
            break;
        struct symbol symbol = symbol_named(variables->symbols, *candidate, name);
        if (symbol.name && (!entry || symbol.address != out->place.address)) {
            *out = variable_of_symbol(variables, &symbol);
            return true;
        }
    }
    return entry != NULL;
}

// The part before a !, or NULL. Moves `name` past it.
static char *take_module(const char **name)
{
    const char *bang = strchr(*name, '!');
    if (!bang)
        return NULL;
    char *module = xasprintf("%.*s", (int)(bang - *name), *name);
    *name = bang + 1;
    return module;
}

bool variables_find(struct variables *variables, const struct scope *scope, const char *name,
                    struct variable *out)
{
    SCOPED(free) char *module = take_module(&name);
    DEFER(vec_deinit) variable_vec locals = {0};
    if (!module)
        variables_of_frame(variables, scope, &locals);
    for (size_t i = locals.count; i-- > 0;) {
        *out = locals.items[i];
        if (string_equal(out->name, name))
            return true;
    }
    return variables_find_global(variables, scope, module, name, out);
}

const struct type *variables_find_type(struct variables *variables, const struct scope *scope,
                                       const char *name)
{
    static const char *const keywords[] = {"struct ", "class ", "union ", "enum ",
                                           "(anonymous namespace)::"};
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (string_starts(name, keywords[i]))
            name += strlen(keywords[i]);
    SCOPED(free) char *module = take_module(&name);
    const struct type *built_in = type_built_in(variables, name);
    if (built_in)
        return built_in;
    struct dwarf_frame frame;
    dwarf_frame_open(variables, scope, &frame);
    DEFER(vec_deinit) module_list modules = {0};
    order_modules(&frame, module, &modules);
    const struct module *holder;
    struct named_die *entry = find_anywhere(&frame, &modules, name, true, &holder);
    return entry ? type_from_die(variables, &entry->die) : NULL;
}

void variables_suggest(struct variables *variables, struct suggestion *suggestion)
{
    for (int is_main = true; is_main >= false && !suggestion->best; is_main--) {
        vec_each (module, &symbols_target(variables->symbols)->modules) {
            const struct name_index *index = map_get(&variables->indexes, module->start);
            if (index && module->is_main == is_main)
                vec_each (entry, &index->all)
                    suggestion_offer(suggestion, (*entry)->name);
        }
    }
}

static const struct type_member *member_covering(const struct type *type, uint64_t offset)
{
    vec_each (member, &type->members) {
        uint64_t size = member->bit_size ? (member->bit_offset + member->bit_size + 7) / 8
                                         : type_plain(member->type)->size;
        if (!member->is_virtual && offset - member->offset < size &&
            (!member->is_base || type_plain(member->type)->members.count))
            return member;
    }
    return NULL;
}

// Appends the path to the smallest part of the type that holds the bytes.
static void append_path(const struct type *type, uint64_t offset, uint64_t size, struct buffer *out)
{
    for (unsigned depth = 0; depth < DEEPEST_NESTING; depth++) {
        type = type_plain(type);
        const struct type_member *member =
            type->kind == TYPE_STRUCT ? member_covering(type, offset) : NULL;
        if (!member && type->kind != TYPE_ARRAY)
            break;
        const struct type *part = member ? member->type : type->target;
        uint64_t part_size = type_plain(part)->size;
        if (!part_size)
            break;
        uint64_t within = member ? offset - member->offset : offset % part_size;
        if (within + size > part_size)
            break;
        if (!member)
            buffer_printf(out, "[%" PRIu64 "]", offset / part_size);
        else if (member->name && !member->is_base)
            buffer_printf(out, ".%s", member->name);
        type = part;
        offset = within;
    }
    if (offset)
        buffer_printf(out, "+0x%" PRIx64, offset);
}

static bool name_within(const struct variable *variable, uint64_t address, uint64_t size,
                        struct buffer *out)
{
    uint64_t offset = address - variable->place.address;
    if (!variable->place.in_memory || offset >= type_plain(variable->type)->size)
        return false;
    buffer_puts(out, variable->name);
    append_path(variable->type, offset, size, out);
    return true;
}

static bool name_on_stack(struct variables *variables, struct scope scope, uint64_t address,
                          uint64_t size, struct buffer *out)
{
    struct stack stack = unwind_thread(scope.unwinder, scope.thread);
    for (scope.frame = 0; scope.frame < MIN(stack.count, DEEPEST_NESTING); scope.frame++) {
        DEFER(vec_deinit) variable_vec locals = {0};
        variables_of_frame(variables, &scope, &locals);
        vec_each (local, &locals)
            if (name_within(local, address, size, out))
                return true;
    }
    return false;
}

bool variables_name_address(struct variables *variables, const struct scope *scope,
                            uint64_t address, uint64_t size, struct buffer *out)
{
    const struct module *module = target_module_at(symbols_target(variables->symbols), address);
    if (!module)
        return scope && scope->thread && name_on_stack(variables, *scope, address, size, out);
    struct dwarf_frame frame = {.variables = variables};
    vec_each (entry, &name_index_of(variables, module)->all) {
        if ((*entry)->kind != NAME_VARIABLE)
            continue;
        struct variable variable = variable_of_entry(frame, module, *entry);
        if (name_within(&variable, address, size, out))
            return true;
    }
    struct symbol symbol;
    if (!symbols_covering(variables->symbols, address, &symbol))
        return false;
    buffer_puts(out, symbol.name);
    if (address != symbol.address)
        buffer_printf(out, "+0x%" PRIx64, address - symbol.address);
    return true;
}

static size_t count_inlined(Dwarf_Die *parent, const char *name, unsigned depth)
{
    size_t count = 0;
    Dwarf_Die child;
    for (bool more = die_first(parent, &child); more; more = die_next(&child)) {
        int tag = dwarf_tag(&child);
        const char *own = tag == DW_TAG_inlined_subroutine ? die_string(&child, DW_AT_name) : NULL;
        count += own && string_equal(name, own);
        if ((own || tag == DW_TAG_lexical_block) && depth < DEEPEST_NESTING)
            count += count_inlined(&child, name, depth + 1);
    }
    return count;
}

size_t variables_count_inlined(struct variables *variables, const char *module, const char *name)
{
    size_t count = 0;
    vec_each (candidate, &symbols_target(variables->symbols)->modules) {
        if (!symbols_module_matches(candidate, module))
            continue;
        struct name_index *index = name_index_of(variables, candidate);
        const union map_value *first = string_map_find(&index->by_name, name, strlen(name));
        const char *bare = NULL;
        for (struct named_die *entry = first ? first->pointer : NULL; entry; entry = entry->next)
            if (entry->kind == NAME_FUNCTION)
                bare = die_string(&entry->die, DW_AT_name);
        vec_each (entry, &index->all)
            if (bare && (*entry)->kind == NAME_FUNCTION && has_place(&(*entry)->die))
                count += count_inlined(&(*entry)->die, bare, 0);
    }
    return count;
}
