// The d commands.
#include <endian.h>
#include <inttypes.h>

#include "cli/prompt/layout.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"

enum {
    LINE_BYTES = 16,
    STRING_LINE = 32,    // characters
    STRING_LIMIT = 0x180 // characters, unless a count is given
};

enum dump_style {
    DUMP_NUMBERS,
    DUMP_WITH_TEXT,
    DUMP_WITH_SYMBOLS,
    DUMP_STRING,
};

static const struct dump_form {
    const char *name;
    unsigned size; // of an item; 0 for a pointer
    enum dump_style style;
} forms[] = {
    {"db", 1, DUMP_WITH_TEXT},     {"dw", 2, DUMP_NUMBERS},       {"dd", 4, DUMP_NUMBERS},
    {"dc", 4, DUMP_WITH_TEXT},     {"dq", 8, DUMP_NUMBERS},       {"dp", 0, DUMP_NUMBERS},
    {"dds", 4, DUMP_WITH_SYMBOLS}, {"dqs", 8, DUMP_WITH_SYMBOLS}, {"dps", 0, DUMP_WITH_SYMBOLS},
    {"da", 1, DUMP_STRING},        {"du", 2, DUMP_STRING},
};

// Where the last dump ended, and how it looked.
struct dump_state {
    const struct dump_form *form; // NULL before the first
    uint64_t next;
};

static const struct session_part dump_part = {.size = sizeof(struct dump_state)};

static bool read_item(struct session *session, uint64_t address, unsigned size, uint64_t *value)
{
    uint64_t raw = 0;
    bool known = target_read(session->evidence->target, address, &raw, size);
    *value = le64toh(raw);
    return known;
}

static void append_item(struct buffer *line, unsigned size, bool known, uint64_t value)
{
    if (!known)
        buffer_printf(line, "%.*s", size == 8 ? 17 : (int)size * 2, "????????`????????");
    else if (size == 8)
        buffer_printf(line, "%08" PRIx64 "`%08" PRIx64, value >> 32, value & UINT32_MAX);
    else
        buffer_printf(line, "%0*" PRIx64, (int)size * 2, value);
}

static char printable(uint64_t code)
{
    return code >= ' ' && code <= '~' ? (char)code : '.';
}

static void print_numbers(struct session *session, enum dump_style style, unsigned size,
                          struct address_range items)
{
    DEFER(buffer_deinit) struct buffer line = {0};
    char letters[LINE_BYTES + 1] = "";
    uint64_t value = 0;
    bool known = false;
    for (uint64_t i = 0; i < items.count; i++) {
        known = read_item(session, items.start + i * size, size, &value);
        buffer_putc(&line, size == 1 && i == 8 ? '-' : ' ');
        append_item(&line, size, known, value);
        for (unsigned byte = 0; byte < size; byte++)
            letters[i * size + byte] = known ? printable(value >> byte * 8 & 0xff) : '?';
    }
    struct quantity address = layout_address(session, items.start);
    if (style == DUMP_WITH_TEXT)
        text_print(session->out, "%s %-*s  %s", address.string,
                   (int)(LINE_BYTES / size * (size * 2 + 1)), buffer_text(&line), letters);
    else
        text_print(session->out, "%s %s", address.string, buffer_text(&line));
    if (style == DUMP_WITH_SYMBOLS && known)
        layout_symbol(session, " ", value);
    text_print(session->out, "\n");
}

// Moves the range past what it printed, and empties it at the end of the string.
static void print_string_line(struct session *session, unsigned size, struct address_range *range)
{
    char letters[STRING_LINE + 1] = "";
    struct quantity address = layout_address(session, range->start);
    bool known = true;
    for (size_t i = 0; i < STRING_LINE && range->count; i++) {
        uint64_t code;
        known = read_item(session, range->start, size, &code);
        range->start += size;
        range->count = known && !code ? 0 : range->count - 1;
        letters[i] = !known ? '?' : code ? printable(code) : '\0';
    }
    if (!known)
        range->count = 0;
    text_print(session->out, "%s  \"%s\"\n", address.string, letters);
}

static struct error *run_dump(struct session *session, const struct prompt_call *call)
{
    TRY(session_need_memory(session));
    struct dump_state *state = session_state(session, &dump_part);
    const struct dump_form *form = state->form ? state->form : forms; // for a plain d
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (strcmp(forms[i].name, call->name) == 0)
            form = &forms[i];
    unsigned size =
        form->size ? form->size : cpu_info(session->evidence->target->cpu)->pointer_size;

    const char *text = call->arguments;
    if (!*text && !state->form)
        return error_remedy(session_error_at(session, text, "expected an address"),
                            "for example `%s @$csp`", call->name);
    struct address_range range = {state->next, form->style == DUMP_STRING ? STRING_LIMIT
                                                                          : 8 * LINE_BYTES / size};
    TRY(masm_take_range(session, &text, size, &range));
    TRY(session_expect_end(session, text));

    uint64_t per_line = form->style == DUMP_WITH_SYMBOLS ? 1 : LINE_BYTES / size;
    while (range.count) {
        TRY(session_check_interrupt(session));
        if (form->style == DUMP_STRING) {
            print_string_line(session, size, &range);
        } else {
            struct address_range line = {range.start, MIN(range.count, per_line)};
            print_numbers(session, form->style, size, line);
            range.start += line.count * size;
            range.count -= line.count;
        }
        *state = (struct dump_state){form, range.start};
    }
    return NULL;
}

#define RANGE_HELP                                                                                 \
    "A RANGE is ADDRESS, ADDRESS Lcount, ADDRESS L-count (up to the address) or FIRST LAST.\n"     \
    "With none, the last dump continues. Memory that the target lacks shows as question marks.\n"

static const struct prompt_command numbers_command = {
    .names = "db dw dd dq dp dc d",
    .group = PROMPT_MEMORY,
    .usage = "db, dw, dd, dq [RANGE]",
    .summary = "show memory as items of 1, 2, 4 or 8 bytes",
    .details = "dp shows pointers, dc is dd with text, and d is the last one used.\n" RANGE_HELP,
    .repeats = true,
    .run = run_dump,
};
REGISTER(prompt_commands, numbers_command);

static const struct prompt_command pointers_command = {
    .names = "dps dqs dds",
    .group = PROMPT_MEMORY,
    .usage = "dps [RANGE]",
    .summary = "show pointers with the symbols that they point to",
    .details = "dds and dqs take items of 4 and 8 bytes on any target.\n" RANGE_HELP,
    .repeats = true,
    .run = run_dump,
};
REGISTER(prompt_commands, pointers_command);

static const struct prompt_command strings_command = {
    .names = "da du",
    .group = PROMPT_MEMORY,
    .usage = "da, du [RANGE]",
    .summary = "show a string of 8-bit or 16-bit characters",
    .details = RANGE_HELP,
    .repeats = true,
    .run = run_dump,
};
REGISTER(prompt_commands, strings_command);

static struct error *refuse_edit(struct session *session, const struct prompt_call *call)
{
    return error_remedy(error_new("%s: memory is read-only, since Hindcast never changes a %s",
                                  call->name, session->evidence->target->kind),
                        "`db` shows it; to change a running process, use gdb");
}

static const struct prompt_command edit_command = {
    .names = "eb ew ed eq ep ea eu eza ezu",
    .group = PROMPT_MEMORY,
    .usage = "eb, ew, ed, eq",
    .summary = "are refused: memory is read-only",
    .run = refuse_edit,
};
REGISTER(prompt_commands, edit_command);
