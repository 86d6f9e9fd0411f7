#include "report/html/pack.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/strings.h"

void packed_report_deinit(struct packed_report *packed)
{
    buffer_deinit(&packed->report);
    buffer_deinit(&packed->stacks);
}

static const char *after_string(const char *at)
{
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return at + (*at == '"');
}

static const char *after_array(const char *at)
{
    size_t depth = 0;
    do {
        depth += (*at == '[') - (*at == ']');
        at = *at == '"' ? after_string(at) : at + 1;
    } while (depth && *at);
    return at;
}

static const char *pack_stack(const char *at, struct string_map *seen, struct packed_report *out)
{
    size_t size = (size_t)(after_array(at) - at);
    union map_value *place = string_map_slot(seen, at, size);
    if (!place->number) {
        place->number = seen->count;
        buffer_puts(&out->stacks, seen->count > 1 ? "," : "");
        buffer_append(&out->stacks, at, size);
    }
    buffer_printf(&out->report, "\"\\u0000%" PRIu64 "\"", place->number - 1);
    return at + size;
}

static const char *pack_number(const char *at, struct buffer *out)
{
    const char *digits = at + (*at == '-');
    int size = (int)strspn(at, "0123456789+-.e");
    bool is_whole = digits + strspn(digits, "0123456789") == at + size;
    const char *quote = is_whole && strtoull(digits, NULL, 10) > 1ull << 53 ? "\"" : "";
    buffer_printf(out, "%s%.*s%s", quote, size, at, quote);
    return at + size;
}

void report_pack(const char *json, struct packed_report *out)
{
    static const char key[] = "\"frames\":";
    DEFER(string_map_deinit) struct string_map seen = {0};
    buffer_putc(&out->stacks, '[');
    for (const char *at = json; *at;) {
        if (string_starts(at, key) && at[strlen(key)] == '[') {
            buffer_puts(&out->report, key);
            at = pack_stack(at + strlen(key), &seen, out);
        } else if (*at == '-' || isdigit((unsigned char)*at)) {
            at = pack_number(at, &out->report);
        } else {
            const char *end = *at == '"' ? after_string(at) : at + 1;
            buffer_append(&out->report, at, (size_t)(end - at));
            at = end;
        }
    }
    buffer_putc(&out->stacks, ']');
}
