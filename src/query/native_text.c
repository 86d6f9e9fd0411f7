// The program's strings, enumerators and pointers as text.
#include <inttypes.h>
#include <string.h>

#include "base/unicode.h"
#include "query/native.h"

enum {
    LONGEST_STRING = 1 << 20,
    LONGEST_IN_SUMMARY = 200,
};

static const struct type *unreferenced_type(const struct value *value)
{
    const struct type *type = type_plain(native_of(value)->type);
    return type->kind == TYPE_REFERENCE ? type_plain(type->target) : type;
}

bool native_is_text(const struct value *value)
{
    if (value->class != &native_class)
        return false;
    const struct type *type = unreferenced_type(value);
    if (type->kind != TYPE_POINTER && type->kind != TYPE_ARRAY)
        return container_is_string(type);
    // An array of unsigned char is more often bytes than text.
    const struct type *item = type_plain(type->target);
    return item->is_character && !strstr(item->name, "signed char");
}

// Up to a NUL or `most` characters. False if not even the first can be read.
static bool read_text(struct query *query, const struct native *start, unsigned unit, uint64_t most,
                      struct buffer *out)
{
    uint8_t block[256];
    uint32_t high = 0;
    for (uint64_t done = 0; done < most;) {
        size_t size = MIN(sizeof block, (most - done) * unit);
        if (start->place.in_memory) {
            size = native_read_memory(query, start->moment, start->place.address + done * unit,
                                      block, size);
        } else {
            size =
                done ? 0
                     : MIN(size, (size_t)(~start->place.known ? __builtin_ctzll(~start->place.known)
                                                              : 64));
            memcpy(block, start->place.bytes, size);
        }
        if (size < unit)
            return done > 0;
        for (size_t at = 0; at + unit <= size; at += unit, done++) {
            uint32_t code = 0;
            memcpy(&code, block + at, unit);
            if (!code)
                return true;
            bool is_high = unit == 2 && code >> 10 == 0xd800 >> 10;
            if (unit == 1)
                buffer_putc(out, (char)code);
            else if (!is_high)
                utf8_append(out, high ? 0x10000 + ((high & 0x3ff) << 10 | (code & 0x3ff)) : code);
            high = is_high ? code : 0;
        }
    }
    return true;
}

static struct value *read_string(struct query *query, struct value *value, unsigned unit,
                                 uint64_t most)
{
    value = NEED(native_unreferenced(query, value));
    if (container_is_string(type_plain(native_of(value)->type))) {
        value = NEED(container_characters(query, value));
        most = MIN(most, native_of(value)->type->count);
    }
    const struct type *type = type_plain(native_of(value)->type), *item = type_plain(type->target);
    if (item->is_character && item->size > 1 && item->size <= 4)
        unit = (unsigned)item->size;
    struct native start = *native_of(value);
    if (type->kind == TYPE_POINTER) {
        NEED(native_pointer_bits(query, value, &start.place.address));
        start.place.in_memory = true;
        if (!start.place.address)
            return value_null(query);
    } else if (type->count) {
        most = MIN(most, type->size / unit);
    }
    DEFER(buffer_deinit) struct buffer text = {0};
    if (read_text(query, &start, unit, most, &text))
        return value_string(query, buffer_text(&text));
    native_read(query, native_new(query, start), &(uint32_t){0}, unit); // for its message
    return query_fault(query, "cannot read the string");
}

// An enumerator's name, or those of the flags that make up the number.
static bool name_enumerator(const struct type *type, uint64_t bits, struct buffer *out)
{
    uint64_t mask = UINT64_MAX >> (64 - 8 * type->size), left = bits & mask;
    size_t start = out->size;
    vec_each (member, &type->members) {
        if ((member->offset & mask) == (bits & mask)) {
            buffer_puts(out, member->name);
            return true;
        }
    }
    vec_each (member, &type->members) {
        uint64_t flag = member->offset & mask;
        if (flag & (flag - 1)) { // so they are not flags
            left = bits | 1;
            break;
        }
        if (flag & left)
            buffer_printf(out, "%s%s", out->size > start ? " | " : "", member->name);
        left &= ~flag;
    }
    if (left)
        buffer_truncate(out, start);
    return out->size > start;
}

struct value *native_as_string(struct query *query, struct value *value, unsigned unit)
{
    if (unit && value->class == &integer_class && value->style != INTEGER_DECIMAL)
        value = NEED(native_cast(
            query, type_pointer_to(variables_find_type(query->variables, NULL, "char")), value));
    if (value->class != &native_class)
        return NULL;
    const struct type *type = unreferenced_type(value);
    bool is_addressed = type->kind == TYPE_POINTER || type->kind == TYPE_ARRAY;
    if (native_is_text(value) || (unit && is_addressed && type_plain(type->target)->size <= unit))
        return read_string(query, value, MAX(unit, 1), LONGEST_STRING);
    if (type->kind != TYPE_ENUM)
        return NULL;
    DEFER(buffer_deinit) struct buffer name = {0};
    struct value *number = NEED(native_load(query, value));
    if (!name_enumerator(type, number->bits, &name))
        summarise_integer(number, 0, &name);
    return value_string(query, buffer_text(&name));
}

static void summarise_string(struct query *query, struct value *value,
                             const struct value_format *format, struct buffer *out)
{
    struct value *text = query_catch(query, read_string(query, value, 1, LONGEST_IN_SUMMARY + 1));
    if (!text)
        return;
    bool is_cut = text->class == &string_class && strlen(text->data) > LONGEST_IN_SUMMARY;
    if (is_cut)
        text->data[LONGEST_IN_SUMMARY] = '\0';
    value_summarise(query, text, format, out);
    buffer_puts(out, is_cut ? "..." : "");
}

static void summarise_pointer(struct query *query, struct value *value,
                              const struct value_format *format, struct buffer *out)
{
    uint64_t address;
    if (!native_pointer_bits(query, value, &address))
        return;
    summarise_integer(value_address(query, address), format->radix, out);
    struct symbol symbol;
    if (address && native_is_text(value)) {
        buffer_putc(out, ' ');
        summarise_string(query, value, format, out);
    } else if (target_module_at(query->scene.target, address) &&
               symbols_covering(query->scene.symbols, address, &symbol)) {
        buffer_printf(out, " (%s", symbol.name);
        if (address != symbol.address)
            buffer_printf(out, "+0x%" PRIx64, address - symbol.address);
        buffer_putc(out, ')');
    }
}

static void summarise_bytes(struct query *query, struct value *value, size_t size,
                            struct buffer *out)
{
    uint8_t bytes[PLACE_BYTES];
    size = MIN(size, sizeof bytes);
    if (!native_read(query, value, bytes, size))
        return;
    buffer_puts(out, "0x");
    while (size--)
        buffer_printf(out, "%02x", bytes[size]);
}

static void summarise_number(struct query *query, struct value *value, const struct type *type,
                             const struct value_format *format, struct buffer *out)
{
    struct value *number = native_load(query, value);
    if (!number)
        return;
    struct value_format shown = *format;
    if (type->kind == TYPE_INTEGER && number->class == &real_class) {
        summarise_bytes(query, value, type->size, out);
    } else if (type->kind == TYPE_ENUM && name_enumerator(type, number->bits, out)) {
        if (!format->bare) {
            buffer_puts(out, " (");
            summarise_integer(number, format->radix, out);
            buffer_putc(out, ')');
        }
    } else {
        if (!shown.radix && string_equal(type->name, "char"))
            shown.radix = 'c';
        value_summarise(query, number, &shown, out);
    }
}

bool native_summarise(struct query *query, struct value *value, const struct value_format *format,
                      struct buffer *out)
{
    value = native_unreferenced(query, value);
    if (!value)
        return true;
    const struct type *type = type_plain(native_of(value)->type);
    const struct place *place = &native_of(value)->place;
    struct value *pointer = format->raw ? NULL : container_pointer(query, value);
    if (!place->in_memory && !place->known)
        native_read(query, value, &(char){0}, 1); // for its message
    else if (pointer)
        summarise_pointer(query, pointer, format, out);
    else if (type->kind != TYPE_POINTER && native_is_text(value) && !format->raw && !format->radix)
        summarise_string(query, value, format, out);
    else if (type->kind == TYPE_STRUCT || (type->kind == TYPE_ARRAY && type->count))
        return false;
    else if (native_pointee(value))
        summarise_pointer(query, value, format, out);
    else if (type->kind == TYPE_OPAQUE)
        summarise_bytes(query, value, type->size, out);
    else
        summarise_number(query, value, type, format, out);
    return true;
}
