#include "origin/shuffle.h"

#include <string.h>

#include "base/strings.h"

enum {
    BLOCK = 16 // most instructions do the same within each such part of a register
};

// As the processor's manual has them: the result is made of `a` and `b`, or of `b` alone. Older
// forms use the result's register for `a`.
struct shuffle {
    const struct machine *machine;
    const char *name; // without its "v"
    struct location result, a, b, signs;
    uint64_t opmask;
    unsigned immediate, element;
    bool has_immediate;
};

typedef struct location pick_function(const struct shuffle *s, unsigned at);

static const struct location cleared = {NOWHERE, 0, 0, 0};

// Memory that is smaller than the result is broadcast.
static struct location byte_of(struct location whole, unsigned at)
{
    return (struct location){whole.kind, whole.number, whole.at + at % MAX(whole.size, 1), 1};
}

static unsigned read_byte(const struct shuffle *s, struct location whole, unsigned at)
{
    return (unsigned)machine_value(s->machine, byte_of(whole, at));
}

static struct location element_of(const struct shuffle *s, struct location whole, unsigned start,
                                  unsigned index, unsigned at)
{
    return byte_of(whole, start + index * s->element + at % s->element);
}

static unsigned block_of(unsigned at)
{
    return at - at % BLOCK;
}

static struct location move(const struct shuffle *s, unsigned at)
{
    return byte_of(s->b, at);
}

static struct location move_low(const struct shuffle *s, unsigned at)
{
    return at < s->element ? byte_of(s->b, at) : cleared;
}

static struct location merge_low(const struct shuffle *s, unsigned at)
{
    return byte_of(at < s->element ? s->b : s->a, at);
}

static struct location move_scalar(const struct shuffle *s, unsigned at)
{
    return s->b.kind == IN_MEMORY ? move_low(s, at) : merge_low(s, at);
}

static struct location move_high(const struct shuffle *s, unsigned at)
{
    if (s->result.kind == IN_MEMORY)
        return byte_of(s->b, at + 8);
    return at < 8 ? byte_of(s->a, at) : byte_of(s->b, at - 8);
}

static struct location move_high_to_low(const struct shuffle *s, unsigned at)
{
    return at < 8 ? byte_of(s->b, at + 8) : byte_of(s->a, at);
}

static struct location duplicate(const struct shuffle *s, unsigned at)
{
    return element_of(s, s->b, block_of(at), 0, at);
}

static struct location broadcast(const struct shuffle *s, unsigned at)
{
    return byte_of(s->b, at % s->element);
}

static bool has_sign(const struct shuffle *s, struct location whole, unsigned at)
{
    return read_byte(s, whole, at | (s->element - 1)) & 0x80;
}

static struct location move_by_sign(const struct shuffle *s, unsigned at)
{
    return has_sign(s, s->a, at) ? byte_of(s->b, at) : cleared;
}

static struct location blend_by_sign(const struct shuffle *s, unsigned at)
{
    return byte_of(has_sign(s, s->signs, at) ? s->b : s->a, at);
}

static struct location blend(const struct shuffle *s, unsigned at)
{
    unsigned index = at / s->element;
    bool takes_b = (s->has_immediate ? s->immediate >> index % 8 : s->opmask >> index) & 1;
    return byte_of(takes_b ? s->b : s->a, at);
}

static struct location unpack(const struct shuffle *s, unsigned at)
{
    unsigned index = at % BLOCK / s->element, half = strstr(s->name, "ckh") ? BLOCK / 2 : 0;
    return element_of(s, index % 2 ? s->b : s->a, block_of(at) + half, index / 2, at);
}

static struct location permute_in_block(const struct shuffle *s, unsigned at)
{
    unsigned index = at / s->element, choice;
    if (!s->has_immediate) {
        choice = read_byte(s, s->b, index * s->element) >> (s->element == 8);
        return s->element == 1 && choice & 0x80
                   ? cleared
                   : element_of(s, s->a, block_of(at), choice % (BLOCK / s->element), at);
    }
    choice = s->element == 8 ? s->immediate >> index & 1 : s->immediate >> index % 4 * 2 & 3;
    bool takes_a = string_starts(s->name, "shufp") && at % BLOCK < BLOCK / 2;
    return element_of(s, takes_a ? s->a : s->b, block_of(at), choice, at);
}

static struct location permute(const struct shuffle *s, unsigned at)
{
    unsigned index = at / s->element;
    if (s->has_immediate)
        return element_of(s, s->b, at - at % 32, s->immediate >> index % 4 * 2 & 3, at);
    return element_of(s, s->b, 0, read_byte(s, s->a, index * s->element), at);
}

static struct location permute_two(const struct shuffle *s, unsigned at)
{
    bool replaces_index = string_starts(s->name, "permi");
    unsigned choice = read_byte(s, replaces_index ? s->result : s->a, at - at % s->element);
    struct location first = replaces_index ? s->a : s->result;
    return element_of(s, choice & s->result.size / s->element ? s->b : first, 0, choice, at);
}

static struct location permute_halves(const struct shuffle *s, unsigned at)
{
    unsigned choice = s->immediate >> at / BLOCK * 4;
    return choice & 8 ? cleared : element_of(s, choice & 2 ? s->b : s->a, 0, choice & 1, at);
}

static struct location permute_blocks(const struct shuffle *s, unsigned at)
{
    return element_of(s, at < s->result.size / 2 ? s->a : s->b, 0,
                      s->immediate >> at / BLOCK * (s->result.size / 32), at);
}

static struct location align_in_block(const struct shuffle *s, unsigned at)
{
    unsigned from = at % BLOCK + s->immediate;
    return from >= 2 * BLOCK ? cleared
                             : byte_of(from < BLOCK ? s->b : s->a, block_of(at) + from % BLOCK);
}

static struct location align(const struct shuffle *s, unsigned at)
{
    unsigned from = at + s->immediate * s->element % s->result.size;
    return byte_of(from < s->result.size ? s->b : s->a, from % s->result.size);
}

static struct location shift(const struct shuffle *s, unsigned at)
{
    unsigned from = at % BLOCK + (string_equal(s->name, "psrldq") ? s->immediate : -s->immediate);
    return from < BLOCK ? byte_of(s->b, block_of(at) + from) : cleared;
}

static struct location insert(const struct shuffle *s, unsigned at)
{
    bool is_new = at / s->element == s->immediate % (s->result.size / s->element);
    return is_new ? byte_of(s->b, at % s->element) : byte_of(s->a, at);
}

static struct location insert_float(const struct shuffle *s, unsigned at)
{
    if (s->immediate >> at / 4 & 1)
        return cleared;
    return at / 4 == s->immediate / 16 % 4 ? element_of(s, s->b, 0, s->immediate / 64, at)
                                           : byte_of(s->a, at);
}

static struct location extract(const struct shuffle *s, unsigned at)
{
    return at < s->element ? element_of(s, s->b, 0, s->immediate, at) : cleared;
}

static unsigned size_named(char letter)
{
    return letter == 'b' ? 1 : letter == 'w' ? 2 : letter == 'd' || letter == 's' ? 4 : 8;
}

// The name ends in the old size and the new.
static struct location resize(const struct shuffle *s, unsigned at)
{
    unsigned old = size_named(s->name[strlen(s->name) - 2]), from = at / s->element * old;
    return at % s->element < old && from < s->b.size ? byte_of(s->b, from + at % s->element)
                                                     : cleared;
}

static struct location expand(const struct shuffle *s, unsigned at)
{
    uint64_t below = s->opmask & (((uint64_t)1 << at / s->element) - 1);
    return element_of(s, s->b, 0, (unsigned)__builtin_popcountll(below), at);
}

static struct location left_alone(const struct shuffle *s, unsigned at)
{
    bool zeroes = s->machine->code.instruction.avx.mask.mode == ZYDIS_MASK_MODE_ZEROING ||
                  s->machine->code.instruction.avx.mask.mode == ZYDIS_MASK_MODE_CONTROL_ZEROING;
    return zeroes ? cleared : byte_of(s->result, at);
}

static struct location compress(const struct shuffle *s, unsigned at)
{
    for (unsigned index = 0, left = at / s->element; index < s->b.size / s->element; index++)
        if (s->opmask >> index & 1 && !left--)
            return element_of(s, s->b, 0, index, at);
    return left_alone(s, at);
}

// The first match counts. Without an element size, the name ends in it.
static const struct rule {
    const char *names;
    pick_function *pick;
    unsigned element;
} rules[] = {
    {"movdqa*", move, 1},
    {"movdqu*", move, 1},
    {"movap?", move, 1},
    {"movup?", move, 1},
    {"movlp?", merge_low, 8},
    {"movhp?", move_high, 8},
    {"movnt*", move, 1},
    {"movd", move_low, 0},
    {"movq", move_low, 0},
    {"movss", move_scalar, 4},
    {"movsd", move_scalar, 8},
    {"movlhps", move_high, 8},
    {"movhlps", move_high_to_low, 8},
    {"movddup", duplicate, 8},
    {"broadcast?32x2", broadcast, 8},
    {"broadcasts?", broadcast, 0},
    {"broadcast*", move, 1},
    {"pbroadcast?", broadcast, 0},
    {"maskmovp?", move_by_sign, 0},
    {"pmaskmov?", move_by_sign, 0},
    {"*blendv*", blend_by_sign, 0},
    {"*blend*", blend, 0},
    {"punpck?qdq", unpack, 8},
    {"punpck?dq", unpack, 4},
    {"punpck?wd", unpack, 2},
    {"punpck?bw", unpack, 1},
    {"unpck*", unpack, 0},
    {"pshufb", permute_in_block, 0},
    {"pshufd", permute_in_block, 0},
    {"shufp?", permute_in_block, 0},
    {"permilp?", permute_in_block, 0},
    {"permi2*", permute_two, 0},
    {"permt2*", permute_two, 0},
    {"perm2?128", permute_halves, 16},
    {"perm*", permute, 0},
    {"shuf???x?", permute_blocks, 16},
    {"palignr", align_in_block, 1},
    {"align?", align, 0},
    {"ps?ldq", shift, 1},
    {"pinsr?", insert, 0},
    {"insertps", insert_float, 4},
    {"insert?32x8", insert, 32},
    {"insert?64x4", insert, 32},
    {"insertf*", insert, 16},
    {"inserti*", insert, 16},
    {"pextr?", extract, 0},
    {"extractps", extract, 4},
    {"extract?32x8", extract, 32},
    {"extract?64x4", extract, 32},
    {"extract*", extract, 16},
    {"pmov?x??", resize, 0},
    {"pmovq?", resize, 0},
    {"pmovd?", resize, 0},
    {"pmovwb", resize, 0},
    {"*expand*", expand, 0},
    {"*compress*", compress, 0},
};

static pick_function *find_rule(struct shuffle *s)
{
    const char *end = s->name + strlen(s->name);
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (!wildcard_match(rule->names, s->name, false))
            continue;
        bool is_double = string_equal(end - 2, "pd") || string_equal(s->name, "broadcastsd");
        s->element = rule->element ? rule->element : is_double ? 8 : size_named(end[-1]);
        return rule->pick;
    }
    return NULL;
}

// False unless a vector register is among them.
static bool find_operands(struct shuffle *s)
{
    const struct decoded *code = &s->machine->code;
    struct location data[ZYDIS_MAX_OPERAND_COUNT];
    unsigned count = 0;
    bool has_vector = false;
    for (unsigned i = 0; i < code->instruction.operand_count_visible; i++) {
        const ZydisDecodedOperand *operand = &code->operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
            s->has_immediate = true;
            s->immediate = operand->imm.value.u & 0xff;
        } else if (operand->encoding != ZYDIS_OPERAND_ENCODING_MASK) {
            data[count] = machine_operand(s->machine, operand);
            has_vector |= data[count++].kind == IN_VECTOR;
        }
    }
    if (!has_vector)
        return false;
    s->signs = count == 4 ? data[--count] : register_location(ZYDIS_REGISTER_XMM0);
    s->result = data[0];
    s->a = data[count > 2 ? count - 2 : 0];
    s->b = data[count - 1];
    ZydisRegister mask = code->instruction.avx.mask.reg;
    s->opmask = mask > ZYDIS_REGISTER_K0 ? s->machine->vectors.opmask[mask - ZYDIS_REGISTER_K0]
                                         : UINT64_MAX;
    return true;
}

static bool is_masked_off(const struct shuffle *s, pick_function *pick, unsigned at)
{
    const ZydisDecodedOperand *result = s->machine->code.operands;
    unsigned index = at / MAX(result->element_size / 8U, 1);
    bool is_scalar = *s->name != 'p' && pick != broadcast && wildcard_match("*s?", s->name, false);
    bool is_beyond = is_scalar ? index : pick == resize && !resize(s, index * s->element).size;
    if (s->result.kind != IN_VECTOR || pick == compress || is_beyond)
        return false;
    return !(s->opmask >> index & 1) && (pick != blend || left_alone(s, at).kind == NOWHERE);
}

static struct location scattered_source(const struct shuffle *s, const ZydisDecodedOperand *memory,
                                        struct location to)
{
    struct lanes lanes = machine_lanes(s->machine, memory);
    unsigned lane = to.kind == IN_MEMORY ? lanes_find(&lanes, to.at) : (unsigned)to.at / lanes.size;
    if (lane >= lanes.count || (to.kind == IN_VECTOR && to.number != s->result.number))
        return cleared;
    unsigned offset =
        (unsigned)(to.kind == IN_MEMORY ? to.at - lanes.address[lane] : to.at % lanes.size);
    to.size = MIN(to.size, lanes.size - offset);
    if (to.kind == IN_MEMORY)
        return (struct location){IN_VECTOR, s->b.number, lane * lanes.size + offset, to.size};
    return lanes.chosen >> lane & 1
               ? (struct location){IN_MEMORY, 0, lanes.address[lane] + offset, to.size}
               : to;
}

bool shuffle_source(const struct machine *machine, struct location to, struct location *from)
{
    const char *name = ZydisMnemonicGetString(machine->code.instruction.mnemonic);
    struct shuffle s = {.machine = machine, .name = name + (*name == 'v')};
    if (!find_operands(&s))
        return false;
    const ZydisDecodedOperand *scattered = decoded_scattered(&machine->code);
    if (scattered) {
        *from = scattered_source(&s, scattered, to);
        return true;
    }
    if (to.kind != s.result.kind || to.number != s.result.number)
        return false;
    pick_function *pick = find_rule(&s);
    unsigned first = (unsigned)(to.at - s.result.at);
    *from = cleared;
    for (unsigned i = 0, at = first; i < to.size && at < s.result.size; i++, at++) {
        bool is_off = is_masked_off(&s, pick, at);
        if (!is_off && !pick)
            return i > 0;
        struct location byte = is_off ? left_alone(&s, at) : pick(&s, at);
        if (byte.kind == NOWHERE || (i && (byte.kind != from->kind || byte.number != from->number ||
                                           byte.at != from->at + i)))
            break;
        *from = (struct location){byte.kind, byte.number, byte.at - i, i + 1};
    }
    return true;
}
