#include "format/kallsyms.h"

#include <ctype.h>

enum {
    TOKENS = 256,
    MARKER_STEP = 256, // a marker has the offset of every so manieth name
    LONGEST_NAME = 512,
    FEWEST_SYMBOLS = 2 * MARKER_STEP,
    MOST_SYMBOLS = 1 << 22,
};

struct token {
    const char *text;
    size_t length;
};

static struct cursor from(const struct cursor *image, uint64_t offset)
{
    struct cursor c = *image;
    cursor_seek(&c, offset);
    return c;
}

static uint64_t number_at(const struct cursor *image, uint64_t offset, size_t size)
{
    struct cursor c = cursor_slice(image, offset, size);
    return cursor_uint(&c, size);
}

static bool read_tokens(const struct cursor *image, const struct kallsyms_layout *layout,
                        struct token *tokens)
{
    struct cursor index = from(image, layout->token_index);
    for (size_t i = 0; i < TOKENS; i++) {
        struct cursor c = from(image, layout->token_table + cursor_le16(&index));
        tokens[i].text = cursor_string(&c);
        tokens[i].length = strlen(tokens[i].text);
    }
    return !index.failed;
}

// A name is its length, then that many token numbers. Its first letter is the symbol's type.
static struct cursor next_name(struct cursor *names)
{
    size_t length = cursor_u8(names);
    if (length & 0x80)
        length = (length & 0x7f) | (size_t)cursor_u8(names) << 7;
    return cursor_take(names, length);
}

// With x86's absolute per-CPU symbols, the others have negative offsets.
static uint64_t address_of(uint32_t offset, uint64_t base, bool absolute_per_cpu)
{
    if (!absolute_per_cpu)
        return base + offset;
    return (int32_t)offset >= 0 ? offset : base - 1 - (uint64_t)(int32_t)offset;
}

static bool has_absolute_per_cpu(const struct cursor *image, uint64_t offsets, uint64_t count)
{
    return number_at(image, offsets + (count - 1) * 4, 4) >> 31 &&
           number_at(image, offsets + count / 2 * 4, 4) >> 31;
}

// The markers follow the names, and have 4 bytes each or, before 4.20, 8.
static uint64_t find_markers(const struct cursor *image, uint64_t start, uint64_t end,
                             uint64_t second, size_t *size)
{
    for (uint64_t at = ALIGN_UP(start, 4); at < end; at += 4)
        for (*size = 4; *size <= 8; *size += 4)
            if (number_at(image, at + *size, *size) == second && !number_at(image, at, *size))
                return at;
    return 0;
}

static bool names_fit(const struct cursor *image, const struct kallsyms_layout *layout,
                      const struct token *tokens, uint64_t count)
{
    struct cursor names = cursor_slice(image, layout->names, layout->token_table - layout->names);
    uint64_t second_marker = 0;
    for (uint64_t i = 0; i < count; i++) {
        if (i == MARKER_STEP)
            second_marker = names.pos;
        struct cursor name = next_name(&names);
        if (name.failed || !name.size || !isalpha((unsigned char)tokens[name.data[0]].text[0]))
            return false;
    }
    size_t size;
    uint64_t end = layout->names + names.pos;
    return find_markers(image, end, end + 256, second_marker, &size) != 0;
}

static bool offsets_fit(const struct cursor *image, const struct kallsyms_layout *layout,
                        uint64_t count)
{
    uint64_t base = number_at(image, layout->relative_base, 8), previous = 0;
    struct cursor offsets = cursor_slice(image, layout->offsets, count * 4);
    bool absolute = has_absolute_per_cpu(image, layout->offsets, count);
    while (cursor_left(&offsets)) {
        uint64_t address = address_of(cursor_le32(&offsets), base, absolute);
        if (address < previous)
            return false;
        previous = address;
    }
    return !offsets.failed && base >> 56 == 0xff && previous > base;
}

// The offsets and their base come before the count or, from 6.4, after the tokens.
static bool find_offsets(const struct cursor *image, struct kallsyms_layout *layout, uint64_t count)
{
    uint64_t size = ALIGN_UP(count * 4, 8);
    layout->relative_base = layout->count - 8;
    layout->offsets = layout->relative_base - size;
    if (offsets_fit(image, layout, count))
        return true;
    layout->offsets = layout->token_index + TOKENS * sizeof(uint16_t);
    layout->relative_base = layout->offsets + size;
    return offsets_fit(image, layout, count);
}

// Each digit is its own token, so `zero` is where token '0' may be.
static bool find_tokens(const struct cursor *image, uint64_t zero, struct kallsyms_layout *layout)
{
    struct cursor c = from(image, zero);
    uint64_t last = 0;
    for (int token = '0'; token < TOKENS; token++) {
        last = c.pos;
        cursor_string(&c);
    }
    layout->token_index = ALIGN_UP(c.pos, 8);
    layout->token_table = zero - number_at(image, layout->token_index + 2 * (uint64_t)'0', 2);
    return !c.failed && layout->token_table < zero &&
           layout->token_table + number_at(image, layout->token_index + 2 * (TOKENS - 1), 2) ==
               last;
}

static bool find_names(const struct cursor *image, struct kallsyms_layout *layout)
{
    struct token tokens[TOKENS];
    if (!read_tokens(image, layout, tokens))
        return false;
    for (uint64_t at = ALIGN_DOWN(layout->token_table, 8); at >= 8; at -= 8) {
        layout->names = at;
        layout->count = at - 8;
        uint64_t count = number_at(image, layout->count, 8);
        if (count >= FEWEST_SYMBOLS && count <= MOST_SYMBOLS &&
            names_fit(image, layout, tokens, count))
            return find_offsets(image, layout, count);
    }
    return false;
}

static const uint8_t *find_next(const struct cursor *image, const uint8_t *after, const void *bytes,
                                size_t size)
{
    size_t start = after ? (size_t)(after - image->data) + 1 : 0;
    return start < image->size ? memmem(image->data + start, image->size - start, bytes, size)
                               : NULL;
}

bool kallsyms_search(const struct cursor *image, struct kallsyms_layout *out)
{
    char digits[20] = {0};
    for (size_t i = 0; i < 10; i++)
        digits[2 * i] = (char)('0' + i);
    for (const uint8_t *hit = NULL; (hit = find_next(image, hit, digits, sizeof digits));)
        if (find_tokens(image, (uint64_t)(hit - image->data), out) && find_names(image, out))
            return true;
    return false;
}

static size_t spell(struct cursor numbers, const struct token *tokens, char *out)
{
    size_t length = 0;
    for (size_t i = 0; !numbers.failed && i < numbers.size; i++) {
        const struct token *token = &tokens[numbers.data[i]];
        if (token->length > LONGEST_NAME - length)
            return 0;
        memcpy(out + length, token->text, token->length);
        length += token->length;
    }
    return length;
}

static bool is_symbol(const char *text, size_t length)
{
    return length > 1 && isalpha((unsigned char)text[0]);
}

// One wrong length would shift every later name onto another's address. So names are taken in
// runs, each only if it ends where the next marker says.
void kallsyms_decode(const struct cursor *image, const struct kallsyms_layout *layout,
                     struct arena *arena, kernel_symbol_vec *out, bool *whole)
{
    struct token tokens[TOKENS];
    uint64_t count = number_at(image, layout->count, 4), previous = 0;
    uint64_t base = number_at(image, layout->relative_base, 8);
    struct cursor names = from(image, layout->names), offsets = from(image, layout->offsets);
    for (size_t i = 0; i < MARKER_STEP; i++)
        next_name(&names);
    size_t marker_size = 0;
    uint64_t markers = find_markers(image, names.pos, MIN(layout->token_table, image->size),
                                    names.pos - layout->names, &marker_size);
    *whole = markers && count <= MOST_SYMBOLS && read_tokens(image, layout, tokens);
    if (!*whole)
        return;
    bool absolute = has_absolute_per_cpu(image, layout->offsets, count);
    vec_reserve(out, count);
    for (uint64_t first = 0; first < count && !offsets.failed; first += MARKER_STEP) {
        uint64_t marker = markers + first / MARKER_STEP * marker_size;
        uint64_t end = MIN(count, first + MARKER_STEP);
        size_t kept = out->count;
        names = from(image, layout->names + number_at(image, marker, marker_size));
        for (uint64_t i = first; i < end; i++) {
            char text[LONGEST_NAME];
            size_t length = spell(next_name(&names), tokens, text);
            uint64_t address = address_of(cursor_le32(&offsets), base, absolute);
            uint64_t next = address_of((uint32_t)number_at(image, offsets.pos, 4), base, absolute);
            if (!is_symbol(text, length) || address < previous ||
                (i + 1 < count && address > next)) {
                *whole &= length == 1; // some kernels list a symbol with an empty name
                continue;
            }
            previous = address;
            vec_push(out, {address, arena_strndup(arena, text + 1, length - 1),
                           strchr("tTwW", text[0]) != NULL});
        }
        if (end == count ||
            names.pos == layout->names + number_at(image, marker + marker_size, marker_size))
            continue;
        *whole = false;
        out->count = MIN(out->count, kept + 1);
        if (out->count > kept)
            vec_last(out)->name = NULL;
    }
}

// An entry has the symbol's address and then its name's, each relative to itself (from 4.19).
uint64_t kallsyms_export(const struct cursor *image, uint64_t base, const char *name)
{
    for (const uint8_t *hit = NULL; (hit = find_next(image, hit, name, strlen(name) + 1));) {
        uint64_t string = (uint64_t)(hit - image->data);
        // The table lies just before its strings.
        for (uint64_t at = ALIGN_DOWN(string, 4); at >= 8 && string - at < 4 << 20;) {
            uint32_t words[2];
            at -= 4;
            memcpy(words, image->data + at - 4, sizeof words);
            if (le32toh(words[1]) == string - at)
                return base + at - 4 + (uint64_t)(int32_t)le32toh(words[0]);
        }
    }
    return 0;
}
