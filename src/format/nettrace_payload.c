// The fields within one event of a .nettrace stream.
#include "base/strings.h"
#include "base/unicode.h"
#include "format/nettrace.h"

enum {
    TYPE_STRING = 18
};

const char *nettrace_string(struct cursor *c, struct buffer *out)
{
    size_t start = c->pos, count = 0;
    while (cursor_le16(c))
        count++;
    buffer_truncate(out, 0);
    if (count)
        utf16_append(out, c->data + start, count);
    return buffer_text(out);
}

struct cursor nettrace_field(const struct nettrace_event *event, const char *name)
{
    // By TypeCode, from Boolean (four bytes here) to Guid.
    static const uint8_t sizes[] = {[3] = 4, 2, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 16, 8, 16};
    struct cursor c = event->payload;
    vec_each (field, &event->kind->fields) {
        if (string_equal(field->name, name))
            return c;
        if (field->type == TYPE_STRING) {
            while (cursor_le16(&c))
                continue;
        } else if (field->type < COUNT_OF(sizes) && sizes[field->type]) {
            cursor_bytes(&c, sizes[field->type]);
        } else {
            break;
        }
    }
    c.failed = true;
    return c;
}
