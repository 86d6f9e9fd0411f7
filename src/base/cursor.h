// Checked reading of untrusted little-endian bytes. Failure sticks and later reads give zero,
// so check `failed` once per record, before using its values.
#pragma once

#include <endian.h>
#include <string.h>

#include "base/common.h"

struct cursor {
    const uint8_t *data;
    size_t size, pos; // pos <= size; after a failure, pos names the offending offset
    bool failed;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
    return (struct cursor){.data = data, .size = size};
}

static inline size_t cursor_left(const struct cursor *c)
{
    return c->failed ? 0 : c->size - c->pos;
}

// Steps over the next `size` bytes and returns them, or NULL.
static inline const uint8_t *cursor_bytes(struct cursor *c, uint64_t size)
{
    if (c->failed || c->size - c->pos < size) {
        c->failed = true;
        return NULL;
    }
    c->pos += size;
    return c->data + c->pos - size;
}

static inline void cursor_read(struct cursor *c, void *out, size_t size)
{
    const uint8_t *bytes = cursor_bytes(c, size);
    if (bytes)
        memcpy(out, bytes, size);
    else
        memset(out, 0, size);
}

// An unsigned number of 1 to 8 bytes.
static inline uint64_t cursor_uint(struct cursor *c, size_t size)
{
    uint64_t raw = 0;
    cursor_read(c, &raw, MIN(size, sizeof raw));
    return le64toh(raw);
}

static inline uint8_t cursor_u8(struct cursor *c)
{
    return (uint8_t)cursor_uint(c, 1);
}

static inline uint16_t cursor_le16(struct cursor *c)
{
    return (uint16_t)cursor_uint(c, 2);
}

static inline uint32_t cursor_le32(struct cursor *c)
{
    return (uint32_t)cursor_uint(c, 4);
}

static inline uint64_t cursor_le64(struct cursor *c)
{
    return cursor_uint(c, 8);
}

void cursor_seek(struct cursor *c, uint64_t pos);
void cursor_align(struct cursor *c, size_t alignment);
uint64_t cursor_uleb(struct cursor *c);
const char *cursor_string(struct cursor *c); // NUL-terminated in the data; "" on failure
// A cursor over part of c's data, counted from its start. It has failed if that lies outside.
struct cursor cursor_slice(const struct cursor *c, uint64_t offset, uint64_t size);
// A cursor over the next `size` bytes, which c steps over.
struct cursor cursor_take(struct cursor *c, uint64_t size);
