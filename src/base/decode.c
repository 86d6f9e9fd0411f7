#include "base/decode.h"

#include <string.h>

#include "base/file.h"
#include "base/strings.h"
#include "base/unicode.h"

enum {
    SAMPLE_SIZE = 4096,
    ESCAPE = 0x1b,
    REPLACEMENT = 0xfffd,
};

enum encoding {
    BYTES,
    UTF16_LE,
    UTF16_BE,
};

static enum encoding guess_encoding(const uint8_t *data, size_t size)
{
    if (size >= 2 && data[0] == 0xff && data[1] == 0xfe)
        return UTF16_LE;
    if (size >= 2 && data[0] == 0xfe && data[1] == 0xff)
        return UTF16_BE;
    // Even Chinese prose has enough ASCII around it to leave many zeroes on one side.
    size_t units = MIN(size, SAMPLE_SIZE) / 2, even = 0, odd = 0;
    for (size_t i = 0; i < units; i++) {
        even += !data[2 * i] && data[2 * i + 1];
        odd += data[2 * i] && !data[2 * i + 1];
    }
    if (odd > units / 16 && odd > 4 * even)
        return UTF16_LE;
    return even > units / 16 && even > 4 * odd ? UTF16_BE : BYTES;
}

static uint32_t utf16_unit(const uint8_t *at, enum encoding encoding)
{
    return (uint32_t)(encoding == UTF16_LE ? at[0] | at[1] << 8 : at[0] << 8 | at[1]);
}

bool decode_is_text(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    enum encoding encoding = guess_encoding(bytes, size);
    size_t step = encoding == BYTES ? 1 : 2, units = MIN(size, SAMPLE_SIZE) / step, controls = 0;
    for (size_t i = 0; i < units; i++) {
        uint32_t unit = encoding == BYTES ? bytes[i] : utf16_unit(bytes + 2 * i, encoding);
        controls += unit < '\a' || (unit > '\r' && unit < ' ' && unit != ESCAPE);
    }
    return controls <= 1 + units / 32;
}

static void utf16_to_utf8(const uint8_t *data, size_t size, enum encoding encoding,
                          struct buffer *out)
{
    for (size_t i = 0; i + 1 < size; i += 2) {
        uint32_t point = utf16_unit(data + i, encoding);
        uint32_t low = i + 3 < size ? utf16_unit(data + i + 2, encoding) : 0;
        if ((point & 0xfc00) == 0xd800 && (low & 0xfc00) == 0xdc00) {
            point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
            i += 2;
        }
        utf8_append(out, point >= 0xd800 && point < 0xe000 ? REPLACEMENT : point);
    }
}

static uint32_t from_windows_1252(uint8_t byte)
{
    static const uint16_t high[32] = {
        0x20ac, 0xfffd, 0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021, 0x02c6, 0x2030, 0x0160,
        0x2039, 0x0152, 0xfffd, 0x017d, 0xfffd, 0xfffd, 0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0xfffd, 0x017e, 0x0178,
    };
    return byte >= 0x80 && byte < 0xa0 ? high[byte - 0x80] : byte;
}

// The length of the ECMA-48 sequence that starts with the escape at text[0].
static size_t escape_length(const uint8_t *text, size_t size)
{
    size_t i = 2;
    if (size < 2 || text[1] < ' ')
        return 1;
    if (text[1] == ']') { // a window title or a hyperlink
        while (i < size && text[i] >= ' ')
            i++;
        return i;
    }
    uint8_t last_inner = text[1] == '[' ? '?' : '/';
    if (text[1] != '[')
        i = 1;
    while (i < size && text[i] >= ' ' && text[i] <= last_inner)
        i++;
    return i < size && text[i] > ' ' && text[i] < 0x7f ? i + 1 : i;
}

static bool is_space(uint32_t point)
{
    return point == 0xa0 || point == 0x1680 || (point >= 0x2000 && point <= 0x200a) ||
           point == 0x202f || point == 0x205f || point == 0x3000;
}

static bool is_invisible(uint32_t point)
{
    return (point < ' ' && point != '\t' && point != '\n') || (point >= 0x7f && point < 0xa0) ||
           point == 0xad || (point >= 0x200b && point <= 0x200f) ||
           (point >= 0x202a && point <= 0x202e) || (point >= 0x2060 && point <= 0x2069) ||
           point == 0xfeff;
}

// Handles what is at text[0], which is not plain ASCII, and returns how many bytes it took.
static size_t clean_special(const uint8_t *text, size_t size, struct buffer *out)
{
    if (text[0] == ESCAPE)
        return escape_length(text, size);
    if (text[0] == '\r') {
        // A second conversion to CR LF leaves CR CR LF.
        size_t returns = size > 1 && text[1] == '\r' ? 2 : 1;
        buffer_putc(out, '\n');
        return returns < size && text[returns] == '\n' ? returns + 1 : 1;
    }
    uint32_t point = 0;
    size_t length = utf8_decode((const char *)text, size, &point);
    if (!length)
        point = from_windows_1252(text[0]);
    // Persian words and emoji are spelled with joiners.
    bool joins =
        (point == 0x200c || point == 0x200d) && out->size && out->data[out->size - 1] & 0x80;
    if (point == 0x85 || point == 0x2028 || point == 0x2029)
        buffer_putc(out, '\n');
    else if (is_space(point))
        buffer_putc(out, ' ');
    else if (joins || !is_invisible(point))
        utf8_append(out, point);
    return length ? length : 1;
}

static void clean(const uint8_t *text, size_t size, struct buffer *out)
{
    for (size_t i = 0; i < size;) {
        size_t start = i;
        while (i < size && ((text[i] >= ' ' && text[i] < 0x7f) || text[i] == '\n'))
            i++;
        buffer_append(out, text + start, i - start);
        if (i < size)
            i += clean_special(text + i, size - i, out);
    }
}

void decode_text(const void *data, size_t size, struct buffer *out)
{
    enum encoding encoding = guess_encoding(data, size);
    if (encoding == BYTES) {
        clean(data, size, out);
        return;
    }
    DEFER(buffer_deinit) struct buffer utf8 = {0};
    utf16_to_utf8(data, size, encoding, &utf8);
    clean((const uint8_t *)utf8.data, utf8.size, out);
}

struct error *decode_too_large(void)
{
    return error_remedy(error_new("is text of over %d GB", DECODE_LARGEST >> 30),
                        "cut out the part that matters, with `tail -c` or `grep`");
}

struct error *decode_file(const char *path, size_t most_mb, struct buffer *out)
{
    DEFER(mapped_file_close) struct mapped_file file = {0};
    TRY(mapped_file_open(path, &file));
    if (!decode_is_text(file.data, file.size))
        return error_new("%s is not text", path);
    if (file.size > most_mb << 20)
        return error_new("%s is larger than the limit of %zu MB", path, most_mb);
    decode_text(file.data, file.size, out);
    return NULL;
}

char *decode_next_line(char **rest)
{
    return *rest && **rest ? strsep(rest, "\n") : NULL;
}
