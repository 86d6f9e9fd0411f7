// Reading the program's values, and C's operators on them.
#include "query/native.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

const struct value_class native_class = {.name = "a variable"};

struct value *native_new(struct query *query, struct native native)
{
    return value_new(query, &native_class, &native, sizeof native);
}

struct value *native_variable(struct query *query, const struct variable *variable)
{
    return native_new(query, (struct native){.type = variable->type, .place = variable->place});
}

struct value *native_at(struct query *query, const struct type *type, uint64_t address,
                        struct moment moment)
{
    return native_new(query, (struct native){.type = type,
                                             .place = {.in_memory = true, .address = address},
                                             .moment = moment});
}

static struct value *native_of_bytes(struct query *query, const struct type *type,
                                     const void *bytes, size_t size, struct moment moment)
{
    struct native native = {.type = type, .place.known = (1U << size) - 1, .moment = moment};
    memcpy(native.place.bytes, bytes, size);
    return native_new(query, native);
}

struct value *native_number(struct query *query, const struct type *type, uint64_t bits,
                            struct moment moment)
{
    return native_of_bytes(query, type, (uint64_t[]){bits, 0}, 2 * sizeof bits, moment);
}

size_t native_read_memory(struct query *query, struct moment moment, uint64_t address, void *out,
                          size_t size)
{
    if (moment.is_fixed)
        return query->read_at(query, moment.position, address, out, size);
    return symbols_read(query->scene.symbols, address, out, size);
}

bool native_read(struct query *query, const struct value *value, void *out, size_t size)
{
    const struct native *native = native_of(value);
    const struct place *place = &native->place;
    if (place->in_memory)
        return native_read_memory(query, native->moment, place->address, out, size) == size ||
               query_fault(query, "cannot read memory at 0x%" PRIx64, place->address);
    if (size > PLACE_BYTES || (size && ~place->known << (PLACE_BYTES - size)))
        return query_fault(query, "%s", place->loss ? place->loss : "not known");
    memcpy(out, place->bytes, size);
    return true;
}

bool native_address(struct query *query, const struct value *value, uint64_t *out)
{
    const struct place *place = &native_of(value)->place;
    *out = place->address;
    if (place->in_memory)
        return true;
    if (place->register_name)
        return query_fault(query, "it has no address: it is in register %s", place->register_name);
    return query_fault(query, "it has no address: it is %s",
                       place->known || !place->loss ? "not in memory" : place->loss);
}

static const struct type *plain_of(const struct value *value)
{
    return value->class == &native_class ? type_plain(native_of(value)->type) : NULL;
}

const struct type *native_pointee(const struct value *value)
{
    const struct type *type = plain_of(value);
    if (!type)
        return NULL;
    if (type->kind == TYPE_FUNCTION || type->kind == TYPE_VOID)
        return type;
    return type->kind == TYPE_POINTER || type->kind == TYPE_ARRAY ? type->target : NULL;
}

bool native_pointer_bits(struct query *query, const struct value *value, uint64_t *out)
{
    const struct type *type = plain_of(value);
    *out = 0;
    if (type->kind == TYPE_POINTER || type->kind == TYPE_REFERENCE)
        return native_read(query, value, out, MIN(type->size, sizeof *out));
    return native_address(query, value, out);
}

struct value *native_unreferenced(struct query *query, struct value *value)
{
    const struct type *type = plain_of(value);
    uint64_t address;
    if (!type || type->kind != TYPE_REFERENCE)
        return value;
    NEED(native_pointer_bits(query, value, &address));
    return native_at(query, type->target, address, native_of(value)->moment);
}

static struct value *load_integer(struct query *query, struct value *value, const struct type *type)
{
    const struct native *native = native_of(value);
    unsigned bits = native->bit_size ? native->bit_size : (unsigned)type->size * 8;
    unsigned __int128 raw = 0;
    NEED(native_read(query, value, &raw, (native->bit_offset + bits + 7) / 8));
    raw = raw >> native->bit_offset << (128 - bits);
    raw =
        type->is_signed ? (unsigned __int128)((__int128)raw >> (128 - bits)) : raw >> (128 - bits);
    if (type->is_signed ? (__int128)raw != (int64_t)raw : raw > UINT64_MAX)
        return value_real(query, type->is_signed ? (double)(__int128)raw : (double)raw);
    if (type->kind == TYPE_BOOL)
        return value_truth(query, raw != 0);
    struct value *number = value_unsigned(query, (uint64_t)raw, INTEGER_DECIMAL);
    number->is_signed = type->is_signed;
    number->size = (uint8_t)MIN(type->size, 8);
    return number;
}

// x86's 80 bits, or IEEE's 128, whichever the host's `long double` is.
static double wide_real(const uint64_t words[2], bool is_x87)
{
    unsigned top = is_x87 ? words[1] & 0xffff : (unsigned)(words[1] >> 48);
    uint64_t fraction =
        is_x87 ? words[0] : (uint64_t)1 << 63 | words[1] << 16 >> 1 | words[0] >> 49;
    int exponent = top & 0x7fff;
    double magnitude = exponent == 0x7fff ? (fraction << 1 ? NAN : INFINITY)
                                          : ldexp((double)fraction, exponent - 16383 - 63);
    return top >> 15 ? -magnitude : magnitude;
}

static struct value *load_real(struct query *query, struct value *value, const struct type *type)
{
    union {
        float narrow;
        double plain;
        uint64_t words[2];
    } raw = {.words = {0}};
    NEED(native_read(query, value, &raw, type->size));
    if (type->size > sizeof raw.plain)
        return value_real(query, wide_real(raw.words, query->scene.target->cpu != CPU_AARCH64 &&
                                                          !strstr(type->name, "128")));
    if (type->size == sizeof raw.plain)
        return value_real(query, raw.plain);
    if (type->size != sizeof raw.narrow)
        return query_fault(query, "%s is not understood", type->name);
    // 0.1f is meant as 0.1, not as 0.10000000149.
    char text[32];
    for (int digits = 6; digits <= 9; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, (double)raw.narrow);
        if (strtof(text, NULL) == raw.narrow)
            break;
    }
    return value_real(query, strtod(text, NULL));
}

struct value *native_load(struct query *query, struct value *value)
{
    value = NEED(native_unreferenced(query, value));
    const struct type *type = plain_of(value);
    if (type->kind == TYPE_BOOL || type->kind == TYPE_INTEGER || type->kind == TYPE_ENUM)
        return load_integer(query, value, type);
    if (type->kind == TYPE_FLOAT)
        return load_real(query, value, type);
    if (container_is_string(type))
        return native_as_string(query, value, 0);
    struct value *pointer = container_pointer(query, value);
    return pointer || query->error ? pointer : value;
}

struct value *native_snapshot(struct query *query, struct value *value)
{
    const struct type *type = plain_of(value);
    if (!type || type->kind < TYPE_BOOL || type->kind > TYPE_POINTER)
        return value;
    const struct native *native = native_of(value);
    if (native->bit_size)
        return native_cast(query, native->type, value);
    uint64_t bytes[2] = {0};
    NEED(native_read(query, value, bytes, type->size));
    return native_of_bytes(query, native->type, bytes, sizeof bytes, native->moment);
}

struct value *native_item(struct query *query, struct value *pointer, uint64_t index)
{
    const struct type *item = native_pointee(pointer);
    struct native native = *native_of(pointer);
    uint64_t address, offset = index * type_plain(item)->size;
    if (plain_of(pointer)->kind == TYPE_ARRAY && !native.place.in_memory) {
        native.type = item;
        native.place.known = offset < PLACE_BYTES ? native.place.known >> offset : 0;
        if (native.place.known)
            memmove(native.place.bytes, native.place.bytes + offset, PLACE_BYTES - offset);
        return native_new(query, native);
    }
    if (type_plain(item)->kind == TYPE_VOID) {
        query_mistake(query, "%s does not say what it points to", value_kind(pointer));
        return query_remedy(query, "cast it, as in *(int *)p");
    }
    NEED(native_pointer_bits(query, pointer, &address));
    return native_at(query, item, address + offset, native.moment);
}

struct value *native_as_array(struct query *query, struct value *pointer, uint64_t count)
{
    const struct type *item = NEED(native_pointee(pointer));
    uint64_t address;
    NEED(native_pointer_bits(query, pointer, &address));
    if (!type_plain(item)->size)
        item = variables_find_type(query->variables, NULL, "uint8_t");
    return native_at(query, type_array_of(item, count), address, native_of(pointer)->moment);
}

struct value *native_dereference(struct query *query, struct value *value)
{
    value = NEED(value_load(query, value));
    if (native_pointee(value))
        return native_item(query, value, 0);
    query_mistake(query, "%s is not a pointer", value_kind(value));
    return value->class == &integer_class ? query_remedy(query, "cast it, as in *(int *)0x1000")
                                          : NULL;
}

struct value *native_pointer_to(struct query *query, struct value *value)
{
    if (value->class != &native_class)
        return query_mistake(query, "%s has no address", value_kind(value));
    value = NEED(native_unreferenced(query, value));
    if (native_of(value)->bit_size)
        return query_mistake(query, "a bit field has no address");
    uint64_t address;
    NEED(native_address(query, value, &address));
    return native_number(query, type_pointer_to(native_of(value)->type), address,
                         native_of(value)->moment);
}

// Between a class and one of its bases, a pointer moves by the base's offset.
static uint64_t adjust_pointer(struct query *query, struct value *from, const struct type *to,
                               uint64_t address)
{
    const struct type *source = native_pointee(from);
    if (!address || !source || type_plain(source)->kind != TYPE_STRUCT ||
        type_plain(to)->kind != TYPE_STRUCT)
        return address;
    struct moment moment = native_of(from)->moment;
    struct value *part = native_base(query, native_at(query, source, address, moment), to);
    if (part)
        return native_of(part)->place.address;
    part = native_base(query, native_at(query, to, address, moment), source);
    return part ? 2 * address - native_of(part)->place.address : address;
}

static struct value *cast_to_real(struct query *query, const struct type *type, struct value *value)
{
    value = NEED(value_operate(query, "*", value, value_real(query, 1)));
    float narrow = (float)value->real;
    if (value->class != &real_class || type_plain(type)->size != sizeof narrow)
        return value;
    return native_of_bytes(query, type, &narrow, sizeof narrow, (struct moment){0});
}

struct value *native_cast(struct query *query, const struct type *type, struct value *value)
{
    const struct type *plain = type_plain(type);
    struct moment moment = plain_of(value) ? native_of(value)->moment : (struct moment){0};
    if (!plain_of(value) && value->class == &integer_class && value->held.count)
        moment = (struct moment){true, value->held.items[0]->position};
    value = NEED(value_load(query, value));
    if (value->class == &null_class && plain->kind != TYPE_POINTER)
        return value;
    if (plain->kind == TYPE_FLOAT)
        return cast_to_real(query, type, value);
    if (plain->kind < TYPE_BOOL || plain->kind > TYPE_POINTER) {
        if (!plain_of(value) || native_pointee(value)) {
            query_mistake(query, "cannot make %s out of %s", type->name, value_kind(value));
            return query_remedy(query, "for the object at an address, write *(%s *)ADDRESS",
                                type->name);
        }
        struct value *base = native_base(query, value, plain);
        struct native native = *native_of(base ? base : value);
        native.type = type;
        return native_new(query, native);
    }
    uint64_t bits = 0;
    if (value->class == &real_class && plain->kind == TYPE_BOOL)
        bits = value->real != 0;
    else if (value->class == &real_class)
        bits = fabs(value->real) < 0x1p63 ? (uint64_t)(int64_t)value->real : (uint64_t)INT64_MIN;
    else if (value->class != &null_class)
        NEED(value_to_bits(query, value, &bits));
    if (plain->kind == TYPE_POINTER)
        bits = adjust_pointer(query, value, plain->target, bits);
    return native_number(query, type, plain->kind == TYPE_BOOL ? bits != 0 : bits, moment);
}
