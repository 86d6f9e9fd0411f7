// Follows the System V convention, unless the debug information says that the optimiser did not.
#include "symbols/signature.h"

#include <string.h>

#include "symbols/variables_state.h"

const uint8_t general_arguments[6] = {X64_RDI, X64_RSI, X64_RDX, X64_RCX, X64_R8, X64_R9};

enum word_class { // the higher one wins
    WORD_EMPTY,
    WORD_VECTOR,
    WORD_GENERAL,
    WORD_MEMORY,
};

struct shape {
    enum word_class words[2];
    bool has_copy_code;
    bool is_wide; // one vector register holds it all
    bool is_x87, needs_16;
};

static void classify(const struct type *type, uint64_t offset, unsigned depth, struct shape *shape)
{
    type = type_plain(type);
    if (depth > DEEPEST_NESTING)
        return;
    if (type->kind == TYPE_STRUCT) {
        shape->has_copy_code |= type->has_copy_code || type->has_vtable;
        vec_each (member, &type->members)
            classify(member->type,
                     member->bit_size ? offset + member->offset / 8 * 8 : offset + member->offset,
                     depth + 1, shape);
    } else if (type->kind == TYPE_ARRAY && !type->is_vector) {
        for (uint64_t i = 0; i < MIN(type->count, 16); i++)
            classify(type->target, offset + i * type_plain(type->target)->size, depth + 1, shape);
    } else if (type->size) {
        bool is_complex = type->kind == TYPE_OPAQUE && strstr(type->name, "complex");
        bool is_vector = type->kind == TYPE_FLOAT || type->is_vector || is_complex;
        shape->is_x87 |= is_vector && strstr(type->name, "long double");
        shape->is_wide |= is_vector && !is_complex && type->size > 8;
        shape->needs_16 |= type->size >= 16 && type->kind != TYPE_OPAQUE;
        enum word_class class = !is_complex && offset % MIN(type->size, 8) ? WORD_MEMORY
                                : is_vector                                ? WORD_VECTOR
                                                                           : WORD_GENERAL;
        for (uint64_t word = offset / 8; word < 2 && word * 8 < offset + type->size; word++)
            shape->words[word] = MAX(shape->words[word], class);
    }
}

static struct shape shape_of(const struct type *type)
{
    struct shape shape = {0};
    classify(type, 0, 0, &shape);
    if (shape.has_copy_code)
        return (struct shape){{WORD_GENERAL}, .has_copy_code = true};
    if (type_plain(type)->size > 16 || shape.words[1] == WORD_MEMORY)
        shape.words[0] = WORD_MEMORY;
    return shape;
}

struct supply {
    const uint8_t *general;
    unsigned general_count, general_used, vectors_used;
    uint64_t stack_used;
};

static void assign(struct supply *supply, struct passing *passing)
{
    struct shape shape = shape_of(passing->type);
    struct supply taken = *supply;
    bool fits = shape.words[0] != WORD_MEMORY && !shape.is_x87;
    passing->by_address = shape.has_copy_code;
    passing->how = shape.is_wide ? PASSED_NOWHERE : PASSED_IN_REGISTERS;
    passing->constant.loss = "in a vector register that was not kept";
    for (size_t i = 0; i < 2 && fits; i++) {
        passing->registers[i] = UNUSED_WORD;
        if (shape.words[i] == WORD_GENERAL && (fits = taken.general_used < taken.general_count))
            passing->registers[i] = taken.general[taken.general_used++];
        else if (shape.words[i] == WORD_VECTOR && !(i && shape.is_wide) &&
                 (fits = taken.vectors_used < 8))
            passing->registers[i] = (uint8_t)(DWARF_XMM0 + taken.vectors_used++);
    }
    if (fits) {
        *supply = taken;
        return;
    }
    supply->stack_used = ALIGN_UP(supply->stack_used, shape.needs_16 ? 16 : 8);
    passing->how = PASSED_ON_STACK;
    passing->offset = 8 + supply->stack_used;
    supply->stack_used += passing->by_address ? 8 : type_plain(passing->type)->size;
}

// True if the caller passes an address for it.
static bool assign_result(struct passing *result)
{
    static const uint8_t general[] = {X64_RAX, X64_RDX};
    assign(&(struct supply){general, COUNT_OF(general), 0, 0, 0}, result);
    struct shape shape = shape_of(result->type);
    if (shape.is_x87 && shape.words[0] != WORD_MEMORY) {
        result->how = PASSED_NOWHERE;
    } else if (result->how == PASSED_ON_STACK) {
        *result = (struct passing){.type = result->type,
                                   .how = PASSED_IN_REGISTERS,
                                   .by_address = true,
                                   .registers = {X64_RAX, UNUSED_WORD}};
    }
    return result->by_address;
}

// Whether the debug information puts the parameter in argument registers at `pc`.
static bool read_registers(Dwarf_Die *parameter, uint64_t pc, uint8_t stated[2])
{
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_getlocation_addr(dwarf_attr(parameter, DW_AT_location, &attribute), pc, &ops, &count,
                               1) != 1)
        return false;
    stated[1] = UNUSED_WORD;
    for (size_t i = 0; i < count; i += 2) { // each may be followed by its piece's size
        unsigned number = (unsigned)ops[i].atom - DW_OP_reg0;
        if (number >= 32 || i > 2 || (i && ops[1].number != 8))
            return false;
        stated[i / 2] = (uint8_t)number;
    }
    return count > 0;
}

// The concrete parameter that stands for a declared one. False if it was left out.
static bool find_instance(Dwarf_Die *function, Dwarf_Die *declared, Dwarf_Die *out)
{
    Dwarf_Die child;
    for (bool more = die_first(function, &child); more; more = die_next(&child)) {
        *out = child;
        if (dwarf_tag(out) == DW_TAG_formal_parameter &&
            die_declaration(child).addr == declared->addr)
            return true;
    }
    return false;
}

static bool follows_convention(Dwarf_Die *function, bool *is_assembly)
{
    Dwarf_Die unit;
    int language = dwarf_diecu(function, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1;
    *is_assembly = language == DW_LANG_Mips_Assembler;
    return language != DW_LANG_Rust && language != DW_LANG_Go &&
           die_number(function, DW_AT_calling_convention, DW_CC_normal) == DW_CC_normal;
}

static void list_parameters(Dwarf_Die *parent, die_vec *out, bool *is_variadic)
{
    Dwarf_Die child;
    for (bool more = die_first(parent, &child); more; more = die_next(&child)) {
        *is_variadic |= dwarf_tag(&child) == DW_TAG_unspecified_parameters;
        if (dwarf_tag(&child) == DW_TAG_formal_parameter)
            vec_push(out, child);
        else if (dwarf_tag(&child) == DW_TAG_GNU_formal_parameter_pack &&
                 out->count < DEEPEST_NESTING)
            list_parameters(&child, out, is_variadic);
    }
}

bool variables_signature(struct variables *variables, uint64_t function, struct signature *out)
{
    *out = (struct signature){0};
    struct symbols *symbols = variables->symbols;
    struct dwarf_frame frame = {.variables = variables,
                                .module = target_module_at(symbols_target(symbols), function)};
    struct elf_module *elf = elf_module_of(symbols, frame.module);
    Dwarf_Die die, abstract, instance;
    struct symbol symbol;
    if (!elf || !elf_module_function(elf, function, &die))
        return false;
    bool is_assembly, is_usual = follows_convention(&die, &is_assembly);
    if (is_assembly)
        return false;
    frame.bias = elf_module_bias(elf);
    frame.pc = function - frame.bias;
    struct supply supply = {general_arguments, COUNT_OF(general_arguments), 0, 0, 0};
    if (is_usual) {
        out->result.type = type_of_die(variables, &die);
        supply.general_used = assign_result(&out->result);
    }
    // gcc gives a function whose parameters it has changed a name such as f.constprop.0.
    if (symbols_covering(symbols, function, &symbol) && symbol.linker_name &&
        (strstr(symbol.linker_name, ".constprop") || strstr(symbol.linker_name, ".isra") ||
         strstr(symbol.linker_name, ".part")))
        is_usual = false;
    DEFER(vec_deinit) die_vec declared = {0};
    bool has_abstract = die_follow(&die, DW_AT_abstract_origin, &abstract);
    list_parameters(has_abstract ? &abstract : &die, &declared, &out->is_variadic);
    vec_each (parameter, &declared) {
        struct passing passing = {
            .name = variables_intern(variables, die_string(parameter, DW_AT_name)),
            .type = type_of_die(variables, parameter)};
        instance = *parameter;
        if (is_usual)
            assign(&supply, &passing);
        else if (has_abstract && !find_instance(&die, parameter, &instance))
            passing.constant.loss = "optimised out";
        else if (read_registers(&instance, frame.pc, passing.registers))
            passing.how = PASSED_IN_REGISTERS;
        else
            passing.constant = place_of_die(&frame, &instance, type_plain(passing.type)->size);
        if (!passing.constant.known && !is_usual)
            passing.constant = (struct place){.loss = "optimised out"};
        vec_push(&out->parameters, passing);
    }
    out->general_used = supply.general_used;
    out->is_variadic &= is_usual;
    return true;
}
