#include "kernel/a64_cpu.h"

enum {
    ZERO_OR_SP = 31,
    LOCAL_REACH = 4096,
    BLOCK_SIZE = 64, // that nearly every CPU clears at a time
};

static unsigned field(uint32_t word, unsigned low, unsigned count)
{
    return word >> low & ((1u << count) - 1);
}

static uint64_t ones(unsigned count)
{
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

static uint64_t sign_extend(uint64_t bits, unsigned count)
{
    return (uint64_t)((int64_t)(bits << (64 - count)) >> (64 - count));
}

static uint64_t rotate(uint64_t bits, unsigned by, unsigned width)
{
    return by ? (bits >> by | bits << (width - by)) & ones(width) : bits;
}

static unsigned width_of(uint32_t word)
{
    return word >> 31 ? 64 : 32;
}

static struct a64_value unknown(void)
{
    return (struct a64_value){0};
}

static struct a64_value derived(uint64_t bits, struct a64_value a, struct a64_value b)
{
    return a.trust && b.trust
               ? (struct a64_value){bits, MIN(a.trust, b.trust), a.sources | b.sources}
               : unknown();
}

static struct a64_value get(const struct a64_cpu *cpu, uint32_t word, unsigned low)
{
    return field(word, low, 5) == ZERO_OR_SP ? a64_sure(0) : cpu->x[field(word, low, 5)];
}

static void set_or_sp(struct a64_cpu *cpu, unsigned number, struct a64_value value, unsigned width)
{
    if (value.trust)
        value.bits &= ones(width);
    else if (!value.bits || width < 64)
        value.bits = ++cpu->serial;
    cpu->x[number] = value;
}

static void set(struct a64_cpu *cpu, unsigned number, struct a64_value value, unsigned width)
{
    if (number != ZERO_OR_SP)
        set_or_sp(cpu, number, value, width);
}

static void set_result(struct a64_cpu *cpu, uint32_t word, struct a64_value value)
{
    set(cpu, word & 31, value, width_of(word));
}

struct a64_value a64_bytes_of(struct a64_value low, struct a64_value high, unsigned skip,
                              unsigned size)
{
    uint64_t bits = low.bits >> skip * 8 | (skip ? high.bits << (8 - skip) * 8 : 0);
    return derived(a64_low_bytes(bits, size), low, high);
}

bool a64_cpu_is_local(const struct a64_cpu *cpu, uint64_t address)
{
    return address - cpu->x[ZERO_OR_SP].bits < LOCAL_REACH;
}

uint64_t a64_cpu_target(const struct a64_cpu *cpu, uint32_t word)
{
    bool is_signed_return = (word & 0xfffffbff) == 0xd65f0bff; // retaa, retab
    struct a64_value target = is_signed_return ? cpu->x[30] : get(cpu, word, 5);
    return target.trust ? target.bits : 0;
}

void a64_cpu_forget(struct a64_cpu *cpu, unsigned first, unsigned last)
{
    for (unsigned number = first; number <= last; number++)
        set_or_sp(cpu, number, unknown(), 64);
    cpu->flags = unknown();
}

void a64_cpu_learn(struct a64_cpu *cpu, struct a64_value old, struct a64_value real)
{
    for (unsigned number = 0; number < ZERO_OR_SP; number++)
        if (cpu->x[number].bits == old.bits && cpu->x[number].trust == old.trust)
            cpu->x[number] = real;
}

static struct a64_value holds(const struct a64_cpu *cpu, unsigned condition)
{
    uint64_t flags = cpu->flags.bits;
    bool n = flags >> 3 & 1, z = flags >> 2 & 1, c = flags >> 1 & 1, v = flags & 1;
    const bool results[] = {z, c, n, v, c && !z, n == v, n == v && !z, true};
    return derived(results[condition >> 1] != (condition % 2 && condition != 15), cpu->flags,
                   cpu->flags);
}

struct a64_value a64_cpu_takes(const struct a64_cpu *cpu, uint32_t word)
{
    if (word >> 24 == 0x54)
        return holds(cpu, word & 15);
    struct a64_value tested = get(cpu, word, 0);
    uint64_t mask = word >> 25 & 1 ? (uint64_t)1 << (word >> 31 << 5 | field(word, 19, 5))
                                   : ones(width_of(word));
    return derived(((tested.bits & mask) != 0) == field(word, 24, 1), tested, tested);
}

static struct a64_value add(struct a64_cpu *cpu, uint32_t word, struct a64_value a,
                            struct a64_value b)
{
    unsigned width = width_of(word), subtracts = field(word, 30, 1);
    uint64_t left = a.bits & ones(width), right = (subtracts ? ~b.bits : b.bits) & ones(width);
    uint64_t sum = (left + right + subtracts) & ones(width);
    uint64_t carry = subtracts ? sum <= left : sum < left;
    uint64_t overflow = (~(left ^ right) & (left ^ sum)) >> (width - 1) & 1;
    if (field(word, 29, 1))
        cpu->flags =
            derived(sum >> (width - 1) << 3 | (uint64_t)!sum << 2 | carry << 1 | overflow, a, b);
    return derived(sum, a, b);
}

static struct a64_value logic(struct a64_cpu *cpu, uint32_t word, struct a64_value a,
                              struct a64_value b)
{
    unsigned kind = field(word, 29, 2), width = width_of(word);
    uint64_t bits = kind == 1 ? a.bits | b.bits : kind == 2 ? a.bits ^ b.bits : a.bits & b.bits;
    bits &= ones(width);
    if (kind == 3)
        cpu->flags = derived(bits >> (width - 1) << 3 | (uint64_t)!bits << 2, a, b);
    return derived(bits, a, b);
}

static struct a64_value shifted(struct a64_value value, unsigned kind, unsigned by, unsigned width)
{
    uint64_t bits = value.bits & ones(width);
    by %= width;
    bits = kind == 0   ? bits << by
           : kind == 1 ? bits >> by
           : kind == 2 ? sign_extend(bits >> by, width - by)
                       : rotate(bits, by, width);
    return derived(bits, value, value);
}

static struct a64_value extended(struct a64_value value, unsigned kind, unsigned by)
{
    unsigned width = 8u << (kind & 3);
    uint64_t bits = kind & 4 ? sign_extend(value.bits, width) : value.bits & ones(width);
    return derived(bits << by, value, value);
}

static uint64_t bit_pattern(uint32_t word)
{
    unsigned sizes = field(word, 22, 1) << 6 | (~field(word, 10, 6) & 63);
    unsigned size = 1u << (31 - __builtin_clz(sizes | 1));
    uint64_t bits = rotate(ones(field(word, 10, 6) % size + 1), field(word, 16, 6) % size, size);
    for (; size < 64; size *= 2)
        bits |= bits << size;
    return bits;
}

static struct a64_value move_bits(const struct a64_cpu *cpu, uint32_t word)
{
    unsigned width = width_of(word), kind = field(word, 29, 2);
    unsigned right = field(word, 16, 6) % width, top = field(word, 10, 6) % width;
    unsigned count = top >= right ? top - right + 1 : top + 1;
    unsigned place = top >= right ? 0 : width - right;
    struct a64_value from = get(cpu, word, 5), into = kind == 1 ? get(cpu, word, 0) : a64_sure(0);
    uint64_t bits = (top >= right ? from.bits >> right : from.bits) & ones(count);
    bits = (kind ? bits : sign_extend(bits, count)) << place;
    return derived(bits | (into.bits & ~(ones(count) << place)), from, into);
}

static struct a64_value move_wide(const struct a64_cpu *cpu, uint32_t word)
{
    unsigned place = field(word, 21, 2) * 16, kind = field(word, 29, 2);
    uint64_t bits = (uint64_t)field(word, 5, 16) << place;
    struct a64_value into = kind == 3 ? get(cpu, word, 0) : a64_sure(0);
    return derived(kind ? bits | (into.bits & ~(ones(16) << place)) : ~bits, into, into);
}

static struct a64_value extract(const struct a64_cpu *cpu, uint32_t word)
{
    unsigned width = width_of(word), by = field(word, 10, 6) % width;
    struct a64_value high = get(cpu, word, 5), low = get(cpu, word, 16);
    return derived((low.bits & ones(width)) >> by | (by ? high.bits << (width - by) : 0), high,
                   low);
}

// Unless it sets the flags, such an instruction may write the stack pointer.
static void set_sum(struct a64_cpu *cpu, uint32_t word, struct a64_value sum)
{
    (field(word, 29, 1) ? set : set_or_sp)(cpu, word & 31, sum, width_of(word));
}

static void with_immediate(struct a64_cpu *cpu, uint32_t word)
{
    uint64_t distance = sign_extend(field(word, 5, 19) << 2 | field(word, 29, 2), 21);
    struct a64_value amount = a64_sure((uint64_t)field(word, 10, 12) << field(word, 22, 1) * 12);
    switch (field(word, 23, 3)) {
    case 0:
    case 1: // adr, adrp
        set(cpu, word & 31,
            a64_sure(word >> 31 ? ALIGN_DOWN(cpu->pc, 4096) + (distance << 12)
                                : cpu->pc + distance),
            64);
        break;
    case 2:
        set_sum(cpu, word, add(cpu, word, cpu->x[field(word, 5, 5)], amount));
        break;
    case 4:
        set_result(cpu, word, logic(cpu, word, get(cpu, word, 5), a64_sure(bit_pattern(word))));
        break;
    case 5:
        set_result(cpu, word, move_wide(cpu, word));
        break;
    case 6:
        set_result(cpu, word, move_bits(cpu, word));
        break;
    case 7:
        set_result(cpu, word, extract(cpu, word));
        break;
    default:
        set_result(cpu, word, unknown());
    }
}

static void compare_if(struct a64_cpu *cpu, uint32_t word)
{
    struct a64_value met = holds(cpu, field(word, 12, 4));
    add(cpu, word, get(cpu, word, 5),
        field(word, 11, 1) ? a64_sure(field(word, 16, 5)) : get(cpu, word, 16));
    cpu->flags =
        met.bits ? derived(cpu->flags.bits, cpu->flags, met) : derived(word & 15, met, met);
}

static struct a64_value select_if(const struct a64_cpu *cpu, uint32_t word)
{
    struct a64_value met = holds(cpu, field(word, 12, 4));
    struct a64_value chosen = get(cpu, word, met.bits ? 5 : 16);
    uint64_t other = (field(word, 30, 1) ? ~chosen.bits : chosen.bits) + field(word, 10, 1);
    return derived(met.bits ? chosen.bits : other, chosen, met);
}

static struct a64_value multiply(const struct a64_cpu *cpu, uint32_t word)
{
    unsigned kind = field(word, 21, 3), extension = kind == 1 ? 6 : kind == 5 ? 2 : 3;
    if (kind && extension == 3) {
        struct a64_value a = get(cpu, word, 5), b = get(cpu, word, 16);
        return kind == 6 ? derived((uint64_t)((__uint128_t)a.bits * b.bits >> 64), a, b) // umulh
                         : unknown();
    }
    struct a64_value a = extended(get(cpu, word, 5), extension, 0), sum = get(cpu, word, 10);
    struct a64_value b = extended(get(cpu, word, 16), extension, 0);
    uint64_t product = a.bits * b.bits;
    return derived(field(word, 15, 1) ? sum.bits - product : sum.bits + product, sum,
                   derived(0, a, b));
}

static struct a64_value divide(uint32_t word, struct a64_value a, struct a64_value b)
{
    unsigned width = width_of(word);
    uint64_t left = a.bits & ones(width), right = b.bits & ones(width);
    if (field(word, 10, 1) && (left | right) >> (width - 1)) // signed, and negative
        return unknown();
    return derived(right ? left / right : 0, a, b);
}

// Reverses bits or bytes, or counts the leading zeroes.
static struct a64_value scan_bits(uint32_t word, struct a64_value value)
{
    unsigned width = width_of(word), kind = field(word, 10, 3);
    uint64_t bits = value.bits & ones(width), result = 0;
    if (kind >= 4)
        return kind == 4
                   ? derived(bits ? __builtin_clzll(bits) - (64 - width) : width, value, value)
                   : unknown();
    unsigned flip = kind ? (8u << kind) - 8 : width - 1;
    for (unsigned bit = 0; bit < width; bit++)
        result |= (bits >> bit & 1) << (bit ^ flip);
    return derived(result, value, value);
}

static void with_registers(struct a64_cpu *cpu, uint32_t word)
{
    unsigned width = width_of(word);
    struct a64_value a = get(cpu, word, 5), b = get(cpu, word, 16), result = unknown();
    struct a64_value moved = shifted(b, field(word, 22, 2), field(word, 10, 6), width);
    if ((word & 0x7fe0ffe0) == 0x2a0003e0) { // mov
        result = b;
    } else if (field(word, 24, 5) == 0x0a) {
        result = logic(cpu, word, a, field(word, 21, 1) ? derived(~moved.bits, b, b) : moved);
    } else if (field(word, 24, 5) == 0x0b && field(word, 21, 1)) {
        b = extended(b, field(word, 13, 3), field(word, 10, 3));
        set_sum(cpu, word, add(cpu, word, cpu->x[field(word, 5, 5)], b));
        return;
    } else if (field(word, 24, 5) == 0x0b) {
        result = add(cpu, word, a, moved);
    } else if (field(word, 21, 9) == 0xd0 && !field(word, 10, 6)) { // adc, sbc
        uint64_t sum =
            a.bits + (field(word, 30, 1) ? ~b.bits : b.bits) + (cpu->flags.bits >> 1 & 1);
        result = derived(sum, derived(0, a, b), cpu->flags);
    } else if (field(word, 21, 8) == 0xd2) {
        compare_if(cpu, word);
        return;
    } else if (field(word, 21, 8) == 0xd4) {
        result = select_if(cpu, word);
    } else if (field(word, 24, 5) == 0x1b) {
        result = multiply(cpu, word);
    } else if ((word & 0x7fe0f000) == 0x1ac02000) { // a shift by a register
        result = derived(shifted(a, field(word, 10, 2), b.bits & 63, width).bits, a, b);
    } else if ((word & 0x7fe0f800) == 0x1ac00800) {
        result = divide(word, a, b);
    } else if ((word & 0x7fffe000) == 0x5ac00000) {
        result = scan_bits(word, a);
    } else if (field(word, 29, 1)) {
        cpu->flags = unknown();
    }
    set_result(cpu, word, result);
}

struct access {
    struct a64_value address;
    unsigned size;
    bool loads;
    unsigned signed_width; // to which a load extends the sign, or 0
};

// What goes to or from a guessed place is a guess.
static struct a64_value through(struct a64_value address, struct a64_value value)
{
    value.sources |= address.sources;
    return address.trust == A64_GUESSED ? a64_at_most(value, A64_GUESSED) : value;
}

static struct a64_value fetch(struct a64_memory *memory, struct access access)
{
    return access.address.trust
               ? through(access.address, memory->load(memory, access.address.bits, access.size))
               : unknown();
}

static void spoil(struct a64_cpu *cpu, struct a64_memory *memory, struct a64_value address,
                  unsigned size)
{
    if (address.trust)
        memory->store(memory, cpu, address.bits, size, unknown());
}

static void transfer(struct a64_cpu *cpu, struct a64_memory *memory, struct access access,
                     unsigned number)
{
    if (!access.loads) {
        if (access.address.trust)
            memory->store(memory, cpu, access.address.bits, access.size,
                          through(access.address, get(cpu, number, 0)));
        return;
    }
    struct a64_value value = fetch(memory, access);
    if (access.signed_width)
        value = derived(sign_extend(value.bits, access.size * 8), value, value);
    set(cpu, number, value, access.signed_width ? access.signed_width : 64);
}

// `mode` is 1 to move the base afterwards, 3 to move it first.
static struct a64_value index_base(struct a64_cpu *cpu, uint32_t word, uint64_t offset,
                                   unsigned mode)
{
    struct a64_value base = cpu->x[field(word, 5, 5)];
    struct a64_value moved = derived(base.bits + offset, base, base);
    if (mode % 2)
        set_or_sp(cpu, field(word, 5, 5), moved, 64);
    return mode == 1 ? base : moved;
}

static void transfer_pair(struct a64_cpu *cpu, struct a64_memory *memory, uint32_t word)
{
    struct access access = {.size = width_of(word) / 8,
                            .loads = field(word, 22, 1),
                            .signed_width = field(word, 30, 1) * 64};
    access.address =
        index_base(cpu, word, sign_extend(field(word, 15, 7), 7) * access.size, field(word, 23, 2));
    transfer(cpu, memory, access, word & 31);
    access.address.bits += access.size;
    transfer(cpu, memory, access, field(word, 10, 5));
}

// What an exclusive load found, if the operation in the next instruction succeeds and memory
// holds its result.
static struct a64_value before_exclusive(const struct a64_cpu *cpu, struct a64_memory *memory,
                                         struct access access)
{
    uint32_t next = (uint32_t)memory->load(memory, cpu->pc + 4, 4).bits;
    struct a64_value now = a64_at_most(fetch(memory, access), A64_GUESSED);
    struct a64_value operand =
        field(next, 28, 1) ? a64_sure(field(next, 10, 12)) : get(cpu, next, 16);
    if ((next & 0x7fe0fc00) == 0x4a000000) // eor, which compares
        return operand;
    if ((next & 0x7f800000) == 0x52000000)
        return a64_sure(bit_pattern(next));
    if ((next & 0x3fc00000) == 0x11000000 || (next & 0x3fe0fc00) == 0x0b000000) // add, sub
        return derived(field(next, 30, 1) ? now.bits + operand.bits : now.bits - operand.bits, now,
                       operand);
    return unknown();
}

// Atomic operations succeed.
static void transfer_ordered(struct a64_cpu *cpu, struct a64_memory *memory, uint32_t word)
{
    struct access access = {cpu->x[field(word, 5, 5)], 1u << (word >> 30), field(word, 22, 1), 0};
    bool is_exclusive = !field(word, 23, 1), is_pair_or_swap = field(word, 21, 1);
    if (is_exclusive && is_pair_or_swap && !(word >> 31)) { // casp
        spoil(cpu, memory, access.address, 8);
        return;
    }
    if (is_exclusive && access.loads) {
        set(cpu, word & 31, is_pair_or_swap ? unknown() : before_exclusive(cpu, memory, access),
            64);
        set(cpu, field(word, 10, 5), unknown(), 64);
        return;
    }
    access.loads &= !is_pair_or_swap;
    cpu->is_ordered = true;
    transfer(cpu, memory, access, word & 31);
    cpu->is_ordered = false;
    if (is_exclusive)
        set(cpu, field(word, 16, 5), a64_sure(0), 64);
}

static void transfer_one(struct a64_cpu *cpu, struct a64_memory *memory, uint32_t word)
{
    unsigned scale = word >> 30, kind = field(word, 22, 2);
    struct access access = {
        .size = 1u << scale, .loads = kind, .signed_width = kind < 2 ? 0 : 64 / (kind - 1)};
    if (field(word, 24, 1)) {
        access.address = index_base(cpu, word, (uint64_t)field(word, 10, 12) << scale, 0);
    } else if (!field(word, 21, 1)) {
        access.address =
            index_base(cpu, word, sign_extend(field(word, 12, 9), 9), field(word, 10, 2));
    } else if (field(word, 10, 2) == 2) {
        struct a64_value base = cpu->x[field(word, 5, 5)];
        struct a64_value index =
            extended(get(cpu, word, 16), field(word, 13, 3), field(word, 12, 1) * scale);
        access.address = derived(base.bits + index.bits, base, index);
    } else { // an atomic operation, whose result memory holds
        access.address = cpu->x[field(word, 5, 5)];
        struct a64_value now = a64_at_most(fetch(memory, access), A64_GUESSED);
        struct a64_value added = get(cpu, word, 16);
        uint64_t before = a64_low_bytes(now.bits - added.bits, access.size);
        set(cpu, word & 31, field(word, 10, 6) ? unknown() : derived(before, now, added), 64);
        spoil(cpu, memory, access.address, access.size);
        return;
    }
    if (scale < 3 || kind < 2) // else a prefetch
        transfer(cpu, memory, access, word & 31);
}

static struct a64_value system_register(const struct a64_cpu *cpu, uint32_t word)
{
    switch (word & ~31u) {
    case 0xd5384100: // sp_el0
        return a64_sure(cpu->task);
    case 0xd538d080: // tpidr_el1
    case 0xd53cd040: // tpidr_el2
        return a64_sure(cpu->per_cpu_offset);
    case 0xd53b00e0: // dczid_el0
        return a64_sure(__builtin_ctz(BLOCK_SIZE / 4));
    default:
        return unknown();
    }
}

static void clear_block(struct a64_cpu *cpu, struct a64_memory *memory, struct a64_value address)
{
    for (unsigned at = 0; address.trust && at < BLOCK_SIZE; at += 8)
        memory->store(memory, cpu, ALIGN_DOWN(address.bits, BLOCK_SIZE) + at, 8,
                      through(address, a64_sure(0)));
}

void a64_cpu_execute(struct a64_cpu *cpu, struct a64_memory *memory, uint32_t word)
{
    if (field(word, 26, 3) == 4)
        with_immediate(cpu, word);
    else if (field(word, 25, 3) == 5)
        with_registers(cpu, word);
    else if (field(word, 25, 5) == 0x14)
        transfer_pair(cpu, memory, word);
    else if (field(word, 24, 6) == 0x08)
        transfer_ordered(cpu, memory, word);
    else if (field(word, 25, 5) == 0x1c)
        transfer_one(cpu, memory, word);
    else if (word >> 20 == 0xd53 || field(word, 24, 6) == 0x18) // mrs, or a literal's load
        set(cpu, word & 31, system_register(cpu, word), 64);
    else if ((word & ~31u) == 0xd50b7420) // dc zva
        clear_block(cpu, memory, get(cpu, word, 0));
    cpu->pc += 4;
}

uint32_t a64_cpu_writes(uint32_t word)
{
    uint32_t first = 1u << (word & 31), base = 1u << field(word, 5, 5);
    if (field(word, 25, 5) == 0x14) // a pair
        return (field(word, 22, 1) ? first | 1u << field(word, 10, 5) : 0) |
               (field(word, 23, 1) ? base : 0);
    if (field(word, 24, 6) == 0x08) // ordered or exclusive
        return (field(word, 22, 1) && !field(word, 21, 1) ? first : 0) | 1u << field(word, 16, 5);
    if (field(word, 25, 5) == 0x1c) {
        bool is_atomic = (word & 0x01200c00) == 0x00200000;
        return (field(word, 22, 2) || is_atomic ? first : 0) |
               ((word & 0x01200400) == 0x00000400 ? base : 0);
    }
    bool computes =
        field(word, 26, 3) == 4 || (field(word, 25, 3) == 5 && field(word, 21, 8) != 0xd2);
    return computes || word >> 20 == 0xd53 || field(word, 24, 6) == 0x18 ? first : 0;
}
