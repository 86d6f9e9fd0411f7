// The parameters and locals of one frame.
#include <string.h>

#include "symbols/signature.h"
#include "symbols/variables_state.h"

// A managed runtime may have added frames of its own to the stack that the user sees.
static size_t native_index(const struct scope *scope, struct stack native)
{
    struct stack shown = unwind_thread(scope->unwinder, scope->thread);
    if (shown.frames == native.frames || scope->frame >= shown.count)
        return scope->frame;
    const struct frame *wanted = &shown.frames[scope->frame];
    size_t earlier = 0;
    for (size_t i = 0; i < scope->frame; i++)
        earlier += shown.frames[i].address == wanted->address;
    for (size_t i = 0; i < native.count; i++)
        if (native.frames[i].address == wanted->address && !earlier--)
            return i;
    return SIZE_MAX;
}

bool dwarf_frame_open(struct variables *variables, const struct scope *scope,
                      struct dwarf_frame *out)
{
    *out = (struct dwarf_frame){.variables = variables};
    if (!scope || !scope->thread)
        return false;
    out->scope = *scope;
    const struct registers *innermost = &scope->thread->registers;
    struct stack stack = unwind_registers(scope->unwinder, innermost);
    size_t index = native_index(scope, stack), machine = 0;
    if (index >= stack.count ||
        !unwind_frame_registers(scope->unwinder, innermost, index, &out->registers, &out->cfa))
        return false;
    for (size_t i = 0; i < index; i++) {
        machine += !stack.frames[i].inlined;
        out->inlined = stack.frames[i].inlined ? out->inlined + 1 : 0;
    }
    while (index + 1 < stack.count && stack.frames[index].inlined)
        index++;
    out->caller = index + 1;
    out->is_innermost = machine == 0;
    SCOPED(free) struct machine_frame *frames = xcalloc(machine + 1, sizeof *frames);
    unwind_machine_frames(scope->unwinder, innermost, frames, machine + 1);
    uint64_t pc = frames[machine].pc - frames[machine].is_return_address;
    out->module = target_module_at(symbols_target(variables->symbols), pc);
    struct elf_module *elf = elf_module_of(variables->symbols, out->module);
    if (elf) {
        out->bias = elf_module_bias(elf);
        out->pc = pc - out->bias;
        out->has_function = elf_module_function(elf, pc, &out->function);
    }
    return true;
}

// For an array whose length is known only as the program runs.
static const struct type *sized_in_frame(struct dwarf_frame *frame, Dwarf_Die *die,
                                         const struct type *type)
{
    Dwarf_Die array, range;
    Dwarf_Attribute bound;
    uint64_t count;
    if (type->kind != TYPE_ARRAY || type->count || !die_follow(die, DW_AT_type, &array) ||
        dwarf_child(&array, &range))
        return type;
    bool is_count = dwarf_attr(&range, DW_AT_count, &bound);
    if ((!is_count && !dwarf_attr(&range, DW_AT_upper_bound, &bound)) ||
        !dwarf_frame_bound(frame, &bound, &count) || count > UINT32_MAX)
        return type;
    return type_array_of(type->target, count + !is_count);
}

struct variable dwarf_frame_variable(struct dwarf_frame *frame, Dwarf_Die *die)
{
    const struct type *type = sized_in_frame(frame, die, type_of_die(frame->variables, die));
    return (struct variable){
        .name = variables_intern(frame->variables, die_string(die, DW_AT_name)),
        .type = type,
        .place = place_of_die(frame, die, type_plain(type)->size),
        .is_parameter = dwarf_tag(die) == DW_TAG_formal_parameter,
        .identity = (uintptr_t)die_declaration(*die).addr,
    };
}

// Appends the blocks and inlined calls under `parent` that hold the address, outermost first.
static bool find_blocks(Dwarf_Die *parent, uint64_t pc, die_vec *blocks)
{
    Dwarf_Die child;
    for (bool more = die_first(parent, &child); more; more = die_next(&child)) {
        int tag = dwarf_tag(&child);
        if ((tag != DW_TAG_lexical_block && tag != DW_TAG_inlined_subroutine) ||
            blocks->count > DEEPEST_NESTING)
            continue;
        vec_push(blocks, child);
        // A block need not have addresses of its own.
        bool holds = dwarf_haspc(&child, pc) == 1;
        if (((holds || tag == DW_TAG_lexical_block) && find_blocks(&child, pc, blocks)) || holds)
            return true;
        blocks->count--;
    }
    return false;
}

static bool is_listed(const variable_vec *list, size_t first, uint64_t identity)
{
    for (size_t i = first; i < list->count; i++)
        if (list->items[i].identity == identity)
            return true;
    return false;
}

static void add_children(struct dwarf_frame *frame, Dwarf_Die *block, int wanted_tag, size_t first,
                         variable_vec *out)
{
    Dwarf_Die child;
    for (bool more = die_first(block, &child); more; more = die_next(&child)) {
        const char *name = dwarf_tag(&child) == wanted_tag ? die_string(&child, DW_AT_name) : NULL;
        Dwarf_Die declaration = die_declaration(child);
        bool is_artificial =
            wanted_tag == DW_TAG_variable && die_flag(&declaration, DW_AT_artificial);
        if (name && !is_artificial && !die_flag(&declaration, DW_AT_declaration) &&
            !is_listed(out, first, (uintptr_t)declaration.addr))
            vec_push(out, dwarf_frame_variable(frame, &child));
    }
}

static int compare_identities(const void *a, const void *b)
{
    return COMPARE(((const struct variable *)a)->identity, ((const struct variable *)b)->identity);
}

// An instance of an inline function leaves its statics, and what was optimised out, to the
// abstract function. That also has them in the source's order.
static void add_block(struct dwarf_frame *frame, Dwarf_Die *block, variable_vec *out)
{
    static const int tags[] = {DW_TAG_formal_parameter, DW_TAG_variable};
    Dwarf_Die origin;
    bool has_origin = die_follow(block, DW_AT_abstract_origin, &origin);
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        size_t first = out->count;
        add_children(frame, block, tags[i], first, out);
        if (has_origin)
            add_children(frame, &origin, tags[i], first, out);
        if (out->count > first)
            qsort(out->items + first, out->count - first, sizeof *out->items, compare_identities);
    }
}

static struct place place_as_passed(const struct dwarf_frame *frame, const struct passing *passing)
{
    struct place place = {.in_memory = passing->how == PASSED_ON_STACK,
                          .address = frame->registers.value[X64_RSP] + passing->offset};
    for (size_t i = 0; i < 2 && passing->how == PASSED_IN_REGISTERS; i++) {
        struct place word = place_of_register(frame, passing->registers[i]);
        memcpy(place.bytes + 8 * i, word.bytes, 8);
        place.known |= (passing->registers[i] == UNUSED_WORD ? 0xff : word.known & 0xff) << 8 * i;
        place.loss = i ? place.loss : word.loss;
        if (type_plain(passing->type)->size <= 8 && !i)
            place.register_name = word.register_name;
    }
    if (!passing->by_address)
        return place;
    if (place.in_memory)
        return (struct place){.loss = "not yet in its place"};
    struct place object = {.in_memory = true};
    memcpy(&object.address, place.bytes, sizeof object.address);
    return object;
}

// A breakpoint on a function stops before its first instruction. DWARF then gives the places that
// the prologue has yet to copy the parameters to.
static void place_parameters_at_entry(const struct dwarf_frame *frame, variable_vec *found)
{
    struct symbols *symbols = frame->variables->symbols;
    Dwarf_Die function = frame->function;
    Dwarf_Addr entry;
    struct signature signature;
    if (!frame->is_innermost || symbols_target(symbols)->cpu != CPU_X86_64 ||
        dwarf_entrypc(&function, &entry) || entry != frame->pc ||
        !variables_signature(frame->variables, frame->pc + frame->bias, &signature))
        return;
    vec_each (variable, found)
        vec_each (passing, &signature.parameters)
            if (variable->is_parameter && variable->place.in_memory &&
                passing->how != PASSED_NOWHERE && string_equal(variable->name, passing->name))
                variable->place = place_as_passed(frame, passing);
    vec_deinit(&signature.parameters);
}

bool variables_of_frame(struct variables *variables, const struct scope *scope, variable_vec *out)
{
    struct dwarf_frame frame;
    if (!dwarf_frame_open(variables, scope, &frame) || !frame.has_function)
        return false;
    DEFER(vec_deinit) die_vec blocks = {0};
    vec_push(&blocks, frame.function);
    find_blocks(&frame.function, frame.pc, &blocks);
    size_t end = blocks.count, start = end;
    for (unsigned skipped = 0; start > 0;) {
        if (dwarf_tag(&blocks.items[--start]) == DW_TAG_lexical_block)
            continue;
        if (skipped++ == frame.inlined)
            break;
        end = start;
    }
    DEFER(vec_deinit) variable_vec found = {0};
    for (size_t i = start; i < end; i++)
        add_block(&frame, &blocks.items[i], &found);
    if (!start)
        place_parameters_at_entry(&frame, &found);
    // An instance may put the abstract function's own locals in a block.
    for (size_t i = 0; i < found.count; i++)
        if (!is_listed(&found, i + 1, found.items[i].identity))
            vec_push(out, found.items[i]);
    return true;
}
