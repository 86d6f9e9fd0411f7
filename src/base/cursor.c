#include "base/cursor.h"

void cursor_seek(struct cursor *c, uint64_t pos)
{
    if (c->failed || pos > c->size)
        c->failed = true;
    else
        c->pos = pos;
}

void cursor_align(struct cursor *c, size_t alignment)
{
    cursor_seek(c, ALIGN_UP(c->pos, alignment));
}

uint64_t cursor_uleb(struct cursor *c)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = cursor_u8(c);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return c->failed ? 0 : value;
    }
    c->failed = true;
    return 0;
}

const char *cursor_string(struct cursor *c)
{
    size_t left = cursor_left(c);
    size_t length = left ? strnlen((const char *)c->data + c->pos, left) : 0;
    const uint8_t *text = cursor_bytes(c, length + 1);
    return text ? (const char *)text : "";
}

struct cursor cursor_slice(const struct cursor *c, uint64_t offset, uint64_t size)
{
    struct cursor whole = *c;
    cursor_seek(&whole, offset);
    return cursor_take(&whole, size);
}

struct cursor cursor_take(struct cursor *c, uint64_t size)
{
    const uint8_t *bytes = cursor_bytes(c, size);
    return c->failed ? (struct cursor){.failed = true} : cursor_over(bytes, size);
}
