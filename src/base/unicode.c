#include "base/unicode.h"

enum {
    LONGEST_SEQUENCE = 4,
    REPLACEMENT = 0xfffd,
};

static char *encode(char *next, uint32_t point)
{
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *next++ = (char)(more ? 0xff80U >> more | (point & 0x1fffff) >> 6 * more : point);
    while (more--)
        *next++ = (char)(0x80 | (point >> 6 * more & 0x3f));
    return next;
}

void utf8_append(struct buffer *out, uint32_t point)
{
    char bytes[LONGEST_SEQUENCE];
    buffer_append(out, bytes, (size_t)(encode(bytes, point) - bytes));
}

static uint32_t unit_at(const uint8_t *units, size_t index)
{
    return (uint32_t)(units[2 * index] | units[2 * index + 1] << 8);
}

void utf16_append(struct buffer *out, const void *units, size_t count)
{
    char *next = buffer_extend(out, 3 * count);
    for (size_t i = 0; i < count; i++) {
        uint32_t point = unit_at(units, i);
        if (point >> 10 == 0xd800 >> 10 && i + 1 < count &&
            unit_at(units, i + 1) >> 10 == 0xdc00 >> 10)
            point = 0x10000 + ((point & 0x3ff) << 10 | (unit_at(units, ++i) & 0x3ff));
        else if (point >> 11 == 0xd800 >> 11)
            point = REPLACEMENT;
        next = encode(next, point);
    }
    buffer_truncate(out, (size_t)(next - out->data));
}
