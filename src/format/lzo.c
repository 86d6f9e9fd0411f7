// The stream is described in the kernel's Documentation/staging/lzo.rst.
#include "format/lzo.h"

#include "base/cursor.h"

enum {
    FAR_BASE = 16384, // a far match at just this distance ends the stream
    LONG_RUN = 4,     // literals
};

struct match {
    size_t length, distance;
    size_t literals; // that follow it
};

// A length field of zero is continued by zero bytes, each worth 255, and one other.
static size_t read_length(struct cursor *in, unsigned code, unsigned mask)
{
    if (code & mask)
        return code & mask;
    size_t length = mask;
    uint8_t byte;
    while (!(byte = cursor_u8(in)) && !in->failed)
        length += 255;
    return length + byte;
}

// What a code below 16 means depends on how many literals came before it.
static struct match read_match(struct cursor *in, unsigned code, size_t literals_before)
{
    if (code >= 64)
        return (struct match){(code >> 5) + 1, cursor_u8(in) * 8 + (code >> 2 & 7) + 1, code & 3};
    if (code >= 16) {
        size_t length = read_length(in, code, code >= 32 ? 31 : 7) + 2;
        unsigned word = cursor_le16(in);
        size_t base = code >= 32 ? 1 : FAR_BASE + ((code & 8) << 11);
        return (struct match){length, base + (word >> 2), word & 3};
    }
    if (!literals_before)
        return (struct match){.literals = read_length(in, code, 15) + 3};
    bool far = literals_before >= LONG_RUN;
    return (struct match){2 + far, cursor_u8(in) * 4 + (code >> 2) + (far ? 2049 : 1), code & 3};
}

bool lzo_expand(const void *data, size_t size, uint8_t *out, size_t out_size)
{
    struct cursor in = cursor_over(data, size);
    struct match match = {0};
    if (size && in.data[0] > 17)
        match.literals = cursor_u8(&in) - 17u;
    for (size_t done = 0; !in.failed;) {
        if (match.distance > done || match.length + match.literals > out_size - done)
            return false;
        for (size_t end = done + match.length; done < end; done++)
            out[done] = out[done - match.distance];
        cursor_read(&in, out + done, match.literals);
        done += match.literals;
        unsigned code = cursor_u8(&in);
        match = read_match(&in, code, match.literals);
        if (code >> 4 == 1 && match.distance == FAR_BASE)
            return !in.failed && done == out_size;
    }
    return false;
}
