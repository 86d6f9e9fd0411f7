// Evaluates a variable's location. The operations that need a frame become constants here, and the
// unwinder's stack machine does the arithmetic.
#include <elf.h>
#include <string.h>

#include "symbols/variables_state.h"
#include "unwind/expression.h"

enum {
    DEEPEST_CALLERS = 4, // asked for what they passed
};

static const char optimised_out[] = "optimised out";

struct locating {
    struct dwarf_frame *frame;
    Dwarf_Attribute *attribute;
    unsigned depth;
    const char *loss;
};

static struct place locate(struct dwarf_frame *frame, Dwarf_Attribute *attribute, unsigned depth);

static uint64_t low_bits(size_t count)
{
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

struct place place_of_bytes(const void *bytes, size_t size)
{
    struct place place = {.known = low_bits(size)};
    if (size)
        memcpy(place.bytes, bytes, MIN(size, sizeof place.bytes));
    return place;
}

static const uint8_t *vector_register(const struct dwarf_frame *frame, size_t offset)
{
    const struct thread *thread = frame->scope.thread;
    for (size_t i = 0; frame->is_innermost && i < thread->register_set_count; i++)
        if (thread->register_sets[i].type == NT_FPREGSET &&
            thread->register_sets[i].size >= offset + 16)
            return (const uint8_t *)thread->register_sets[i].data + offset;
    return NULL;
}

struct place place_of_register(const struct dwarf_frame *frame, uint64_t number)
{
    enum {
        X64_XMM0 = 17,
        X64_ST0 = 33,
        A64_V0 = 64,
        FXSAVE_ST0 = 32,
        FXSAVE_XMM0 = 160,
    };
    enum cpu cpu = symbols_target(frame->variables->symbols)->cpu;
    const struct cpu_info *info = cpu_info(cpu);
    const uint8_t *vector = NULL;
    if (number <= info->pc && registers_known(&frame->registers, (unsigned)number)) {
        struct place place = place_of_bytes(&frame->registers.value[number], info->pointer_size);
        place.register_name = info->register_names[number];
        return place;
    }
    if (cpu == CPU_X86_64 && number - X64_XMM0 < 16)
        vector = vector_register(frame, FXSAVE_XMM0 + 16 * (number - X64_XMM0));
    else if (cpu == CPU_X86_64 && number - X64_ST0 < 8)
        vector = vector_register(frame, FXSAVE_ST0 + 16 * (number - X64_ST0));
    else if (cpu == CPU_AARCH64 && number - A64_V0 < 32)
        vector = vector_register(frame, 16 * (number - A64_V0));
    return vector ? place_of_bytes(vector, 16)
                  : (struct place){.loss = "in a register that was not saved"};
}

static bool names_register(const Dwarf_Op *op, uint64_t *number)
{
    *number = op->atom == DW_OP_regx ? op->number : (uint64_t)op->atom - DW_OP_reg0;
    return op->atom == DW_OP_regx || *number < 32;
}

// The number that a location yields: an address, or what a register holds.
static bool place_number(struct place place, uint64_t *out)
{
    *out = place.address;
    if (!place.in_memory)
        memcpy(out, place.bytes, sizeof *out);
    return place.in_memory || place.known;
}

static bool attribute_number(struct dwarf_frame *frame, Dwarf_Die *die, unsigned name,
                             unsigned depth, uint64_t *out)
{
    Dwarf_Attribute attribute;
    return dwarf_attr(die, name, &attribute) &&
           place_number(locate(frame, &attribute, depth + 1), out);
}

static bool find_call_site(Dwarf_Die *parent, uint64_t return_pc, unsigned depth, Dwarf_Die *out)
{
    Dwarf_Die child;
    for (bool more = die_first(parent, &child); more; more = die_next(&child)) {
        int tag = dwarf_tag(&child);
        Dwarf_Attribute attribute;
        Dwarf_Addr pc;
        if (tag == DW_TAG_call_site || tag == DW_TAG_GNU_call_site) {
            unsigned name = tag == DW_TAG_call_site ? DW_AT_call_return_pc : DW_AT_low_pc;
            *out = child;
            if (dwarf_formaddr(dwarf_attr(&child, name, &attribute), &pc) == 0 && pc == return_pc)
                return true;
        } else if (depth < DEEPEST_NESTING && find_call_site(&child, return_pc, depth + 1, out)) {
            return true;
        }
    }
    return false;
}

// After a tail call, the caller's site describes another call than the one that made this frame.
static bool calls_directly(Dwarf_Die *site, Dwarf_Die *function)
{
    Dwarf_Die callee, child;
    if ((!die_follow(site, DW_AT_call_origin, &callee) &&
         !die_follow(site, DW_AT_abstract_origin, &callee)) ||
        !string_equal(die_string(&callee, DW_AT_name), die_string(function, DW_AT_name)))
        return false;
    for (bool more = die_first(function, &child); more; more = die_next(&child)) {
        if ((die_flag(&child, DW_AT_call_tail_call) || die_flag(&child, DW_AT_GNU_tail_call)) &&
            die_follow(&child, DW_AT_call_origin, &callee) && callee.addr == function->addr)
            return false;
    }
    return true;
}

// What a register held when the function was entered, by the caller's account of the call.
static bool entry_value(const struct locating *at, const Dwarf_Op *op, uint64_t *out)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    uint64_t wanted, number;
    if (at->depth > DEEPEST_CALLERS || !at->frame->has_function ||
        dwarf_getlocation_attr(at->attribute, op, &attribute) ||
        dwarf_getlocation(&attribute, &ops, &count) || count != 1 || !names_register(ops, &wanted))
        return false;
    struct scope scope = at->frame->scope;
    scope.frame = at->frame->caller;
    struct dwarf_frame caller;
    Dwarf_Die site, parameter;
    if (!dwarf_frame_open(at->frame->variables, &scope, &caller) || !caller.has_function ||
        !find_call_site(&caller.function, caller.pc + 1, 0, &site) ||
        !calls_directly(&site, &at->frame->function))
        return false;
    for (bool more = die_first(&site, &parameter); more; more = die_next(&parameter))
        if (dwarf_getlocation(dwarf_attr(&parameter, DW_AT_location, &attribute), &ops, &count) ==
                0 &&
            count == 1 && names_register(ops, &number) && number == wanted)
            return attribute_number(&caller, &parameter, DW_AT_call_value, at->depth, out) ||
                   attribute_number(&caller, &parameter, DW_AT_GNU_call_site_value, at->depth, out);
    return false;
}

static bool indexed_constant(const struct locating *at, const Dwarf_Op *op, uint64_t *out)
{
    Dwarf_Attribute attribute;
    return dwarf_getlocation_attr(at->attribute, op, &attribute) == 0 &&
           (dwarf_formaddr(&attribute, out) == 0 || dwarf_formudata(&attribute, out) == 0);
}

typedef VEC(Dwarf_Op) op_vec;

// Only conversions between integers are understood.
static bool rewrite_conversion(const struct locating *at, const Dwarf_Op *op, op_vec *out)
{
    Dwarf_Die die;
    if (!op->number)
        return true;
    if (dwarf_getlocation_die(at->attribute, op, &die))
        return false;
    uint64_t bits = die_number(&die, DW_AT_byte_size, 0) * 8;
    uint64_t encoding = die_number(&die, DW_AT_encoding, 0);
    if (!bits || bits > 64 || (encoding != DW_ATE_signed && encoding != DW_ATE_unsigned))
        return false;
    const uint8_t shifts[] = {DW_OP_shl, encoding == DW_ATE_signed ? DW_OP_shra : DW_OP_shr};
    for (size_t i = 0; i < COUNT_OF(shifts); i++) {
        vec_push(out, {.atom = DW_OP_constu, .number = 64 - bits, .offset = op->offset});
        vec_push(out, {.atom = shifts[i], .offset = op->offset});
    }
    return true;
}

static bool rewrite(struct locating *at, const Dwarf_Op *op, op_vec *out)
{
    struct dwarf_frame *frame = at->frame;
    uint64_t value = 0;
    bool known;
    switch (op->atom) {
    case DW_OP_fbreg:
        known = frame->has_function && at->depth <= 2 * DEEPEST_CALLERS &&
                attribute_number(frame, &frame->function, DW_AT_frame_base, at->depth, &value);
        value += op->number;
        at->loss = "in a frame whose base is not known";
        break;
    case DW_OP_call_frame_cfa:
        known = (value = frame->cfa) != 0;
        break;
    case DW_OP_breg0 ... DW_OP_breg31:
    case DW_OP_bregx: {
        bool extended = op->atom == DW_OP_bregx;
        struct place place =
            place_of_register(frame, extended ? op->number : (uint64_t)op->atom - DW_OP_breg0);
        known = place_number(place, &value);
        value += extended ? op->number2 : op->number;
        at->loss = place.loss;
        break;
    }
    case DW_OP_entry_value:
    case DW_OP_GNU_entry_value:
        known = entry_value(at, op, &value);
        break;
    case DW_OP_addrx:
    case DW_OP_GNU_addr_index:
        known = indexed_constant(at, op, &value);
        value += frame->bias;
        break;
    case DW_OP_constx:
    case DW_OP_GNU_const_index:
        known = indexed_constant(at, op, &value);
        break;
    case DW_OP_convert:
    case DW_OP_GNU_convert:
        return rewrite_conversion(at, op, out);
    case DW_OP_GNU_uninit:
        return true;
    default:
        vec_push(out, *op);
        return true;
    }
    vec_push(out, {.atom = DW_OP_constu, .number = value, .offset = op->offset});
    if (known)
        at->loss = NULL;
    return known;
}

// One location that is not in pieces.
static struct place locate_simple(struct locating *at, const Dwarf_Op *ops, size_t count)
{
    struct dwarf_frame *frame = at->frame;
    struct symbols *symbols = frame->variables->symbols;
    uint64_t value;
    Dwarf_Block block;
    if (count > 1 && ops[count - 1].atom == DW_OP_GNU_uninit)
        count--;
    if (!count)
        return (struct place){.loss = optimised_out};
    if (count == 1 && names_register(ops, &value))
        return place_of_register(frame, value);
    if (ops->atom == DW_OP_implicit_value &&
        dwarf_getlocation_implicit_value(at->attribute, ops, &block) == 0)
        return place_of_bytes(block.data, block.length);
    if (ops->atom == DW_OP_addr && !ops->number && count == 1) // the linker discarded it
        return (struct place){.loss = optimised_out};

    uint8_t last = ops[count - 1].atom;
    bool is_per_thread = last == DW_OP_form_tls_address || last == DW_OP_GNU_push_tls_address;
    DEFER(vec_deinit) op_vec plain = {0};
    for (size_t i = 0; i < count - is_per_thread; i++)
        if (!rewrite(at, &ops[i], &plain))
            return (struct place){.loss = at->loss ? at->loss : optimised_out};
    struct expression_context context = {symbols_target(symbols), &frame->registers, frame->cfa,
                                         is_per_thread ? 0 : frame->bias};
    if (!expression_evaluate((struct expression){plain.items, plain.count}, &context, &value))
        return (struct place){.loss = optimised_out};
    if (last == DW_OP_stack_value)
        return place_of_bytes(&value, sizeof value);
    if (is_per_thread &&
        !thread_local_address(symbols, frame->scope.thread, frame->module, value, &value))
        return (struct place){.loss = "thread-local, and this thread's copy was not found"};
    return (struct place){.in_memory = true, .address = value};
}

static void copy_piece(const struct locating *at, struct place piece, uint64_t size,
                       uint64_t offset, struct place *whole)
{
    if (offset >= PLACE_BYTES)
        return;
    size = MIN(size, PLACE_BYTES - offset);
    if (piece.in_memory)
        piece.known =
            low_bits(symbols_read(at->frame->variables->symbols, piece.address, piece.bytes, size));
    memcpy(whole->bytes + offset, piece.bytes, size);
    whole->known |= (piece.known & low_bits(size)) << offset;
}

static struct place locate(struct dwarf_frame *frame, Dwarf_Attribute *attribute, unsigned depth)
{
    struct locating at = {frame, attribute, depth, NULL};
    struct place whole = {.loss = optimised_out};
    Dwarf_Op *ops;
    size_t count, first = 0;
    if (dwarf_getlocation_addr(attribute, frame->pc, &ops, &count, 1) != 1)
        return whole;
    uint64_t bit = 0;
    for (size_t i = 0; i < count; i++) {
        if (ops[i].atom != DW_OP_piece && ops[i].atom != DW_OP_bit_piece)
            continue;
        uint64_t bits = ops[i].number * (ops[i].atom == DW_OP_piece ? 8 : 1);
        if (bit % 8 == 0 && bits % 8 == 0 && (ops[i].atom == DW_OP_piece || !ops[i].number2))
            copy_piece(&at, locate_simple(&at, ops + first, i - first), bits / 8, bit / 8, &whole);
        bit += bits;
        first = i + 1;
    }
    return first ? whole : locate_simple(&at, ops, count);
}

static struct place place_of_constant(Dwarf_Attribute *attribute, uint64_t size)
{
    Dwarf_Block block;
    Dwarf_Word number;
    const char *text = dwarf_formstring(attribute);
    if (text)
        return place_of_bytes(text, strlen(text) + 1);
    if (dwarf_formblock(attribute, &block) == 0)
        return place_of_bytes(block.data, block.length);
    if (size <= sizeof number && dwarf_formudata(attribute, &number) == 0)
        return place_of_bytes(&number, sizeof number);
    return (struct place){.loss = optimised_out};
}

struct place place_of_die(struct dwarf_frame *frame, Dwarf_Die *die, uint64_t size)
{
    Dwarf_Attribute attribute;
    if (dwarf_attr_integrate(die, DW_AT_location, &attribute))
        return locate(frame, &attribute, 0);
    if (dwarf_attr_integrate(die, DW_AT_const_value, &attribute))
        return place_of_constant(&attribute, size);
    return (struct place){.loss = optimised_out};
}

bool dwarf_frame_bound(struct dwarf_frame *frame, Dwarf_Attribute *bound, uint64_t *out)
{
    Dwarf_Die holder;
    if (!dwarf_formref_die(bound, &holder))
        return place_number(locate(frame, bound, 0), out);
    struct place place = place_of_die(frame, &holder, sizeof *out);
    if (!place.in_memory)
        return place_number(place, out);
    return target_read_pointer(symbols_target(frame->variables->symbols), place.address, out);
}
