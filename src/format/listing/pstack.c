// The versions of pstack that do not run gdb: Solaris's, and the one that Debian ships.
#include <string.h>

#include "format/listing/names.h"
#include "format/listing/reader.h"

static void read_header(struct reader *reader, struct record *record)
{
    uint64_t id = 0;
    scan_find(record->text, "# %d", &id);
    reader_begin(reader, TOOL_PSTACK, (struct identity){.id = (int64_t)id});
}

// "fef4c8a5 name (0, 1) + 15", or "0x4005d0: name + 0x15 (0, 1)".
static void read_frame(struct reader *reader, struct record *record)
{
    struct frame frame = {.has_address = true};
    const char *text = scan(record->text, "%x", &frame.address);
    text = skip_blanks(text + (*text == ':'));
    struct span name = span_of(text);
    const char *end;
    if ((end = strstr(text, " (")))
        name.end = end;
    if ((end = span_find(name, " + ")))
        name.end = end;
    if (*text != '?')
        frame.function = reader_string(reader, name_bare(name));
    frame.has_offset = frame.function && scan_find(text, " + %x", &frame.offset);
    reader_ensure(reader, TOOL_PSTACK);
    reader_add(reader, frame, 0);
}

const struct rule pstack_rules[] = {
    {"lwp# %d", read_header, .enters = MODE_SOLARIS},
    {"thread# %d / lwp# %d", read_header, .enters = MODE_SOLARIS},
    {"%p %w", read_frame, .only_in = MODE_SOLARIS},
    {"0x%x: %m + 0x%x (", .read = read_frame},
    {"0x%x: ???? (", .read = read_frame},
    {0},
};
