#include "format/trace32.h"

#include <ctype.h>
#include <string.h>

#include "base/decode.h"
#include "base/map.h"
#include "base/strings.h"
#include "format/listing/paste.h"

#define HEX_DIGITS "0123456789abcdefABCDEF"
// TRACE32 draws headers, and the row that has the cursor, with underscores for spaces.
#define PADDING " \t_>"
// People mark the words that they mean, as Markdown does.
#define EMPHASIS "*`"
#define DRAWN_BAR "\u2502"

enum column {
    MAGIC,
    COMMAND,
    STATE,
    UID,
    PID,
    SPACE_ID,
    TTY,
    FLAGS,
    CPU,
    COLUMNS,
};

enum {
    MOST_CELLS = 16,
    FEWEST_CUT = 3, // rows of one width that show where a window ended
};

struct parser {
    struct map rows_by_task; // how many were seen
    struct arena *arena;
    struct trace32_text *out;
    size_t cells[COLUMNS]; // where each column is; MOST_CELLS if nowhere
    uint64_t last_task;    // the task_struct that was last named
    bool after_row;
};

// Steps over up to 16 digits, and returns how many there were.
static size_t read_hex(const char **text, uint64_t *out)
{
    size_t count = strspn(*text, HEX_DIGITS);
    char digits[17] = "";
    if (count >= sizeof digits)
        return 0;
    *out = strtoull(memcpy(digits, *text, count), NULL, 16);
    *text += count;
    return count;
}

static bool read_prefixed_hex(const char **text, uint64_t *out)
{
    const char *digits = *text + 2;
    if (strncasecmp(*text, "0x", 2) || !read_hex(&digits, out))
        return false;
    *text = digits;
    return true;
}

// "\\image\file\function+0x154", perhaps with a line number after one more backslash.
static void read_symbol(struct parser *parser, const char *text, struct trace32_word *word)
{
    size_t length = strcspn(text, " \t|<\"");
    SCOPED(free) char *copy = xasprintf("%.*s", (int)MIN(length, (size_t)1000), text);
    char *plus = strrchr(copy, '+');
    if (plus) {
        const char *digits = plus + 1;
        if (!read_prefixed_hex(&digits, &word->offset))
            return;
        *plus = '\0';
    }
    const char *first = NULL, *last = NULL;
    for (char *rest = copy, *part; (part = strsep(&rest, "\\`"));) {
        if (*part && !isdigit((unsigned char)*part))
            last = part;
        if (!first)
            first = last;
    }
    word->function = arena_strdup(parser->arena, last);
    word->image = first == last ? NULL : arena_strdup(parser->arena, first);
}

static bool is_symbol(const char *text)
{
    size_t length = strcspn(text, " \t");
    return text[0] == '\\' || (!memchr(text, '|', length) && memmem(text, length, "+0x", 3));
}

// "NSD:FFFFFFC0412A7D40| 60 7D 2A 41 C0 FF FF FF  0xFFFFFFC0412A7D60 \\vmlinux\..."
static bool read_row(struct parser *parser, const char *line, const char *bar)
{
    const char *end = bar, *at;
    while (end > line && strchr(PADDING, end[-1]))
        end--;
    for (at = end; at > line && isxdigit((unsigned char)at[-1]);)
        at--;
    struct trace32_word word = {.order = parser->out->words.count};
    size_t digits = read_hex(&at, &word.address);
    if (digits != 8 && digits != 16)
        return false;
    uint64_t byte;
    for (at = bar + 1; at += strspn(at, PADDING), word.size < 8 && strspn(at, HEX_DIGITS) == 2;) {
        read_hex(&at, &byte);
        word.value |= byte << 8 * word.size++;
    }
    // The bytes are whole even where the line was cut off in the value.
    uint64_t shown;
    at += strspn(at, PADDING "|" EMPHASIS);
    if (!read_prefixed_hex(&at, &shown) && (*at || word.size * 2 != digits))
        return false;
    if (!word.size) {
        word.size = (unsigned)digits / 2;
        word.value = shown;
    }
    if ((word.size != 4 && word.size != 8) || word.address % word.size)
        return false;
    const char *symbol = at + strspn(at, " \t|" EMPHASIS), *underlined = at + strspn(at, PADDING);
    symbol = *underlined == '\\' ? underlined : symbol;
    if (is_symbol(symbol)) {
        read_symbol(parser, symbol, &word);
        word.width = (size_t)(symbol - bar) + strcspn(symbol, " \t");
    }
    parser->out->wide_addresses |= digits == 16;
    vec_push(&parser->out->words, word);
    return true;
}

static bool is_first_cell(const char *cell, size_t length)
{
    size_t digits = 0;
    while (digits < length && isxdigit((unsigned char)cell[length - digits - 1]))
        digits++;
    return digits == 8 || digits == 16 || string_ends(cell, "magic");
}

// Leaves out what stands before the table, such as a line's number and a bar.
static size_t split_cells(char *line, char **cells)
{
    size_t count = 0;
    for (char *cell; count < MOST_CELLS && (cell = strsep(&line, "|"));) {
        cell += strspn(cell, " \t");
        size_t length = strlen(cell);
        while (length && strchr(" \t_", cell[length - 1]))
            length--;
        cell[length] = '\0';
        if (count || is_first_cell(cell, length))
            cells[count++] = cell;
    }
    return count;
}

static bool read_header(struct parser *parser, char **cells, size_t count)
{
    static const char *const names[COLUMNS] = {"magic",   "command", "state", "uid", "pid",
                                               "spaceid", "tty",     "flags", "cpu"};
    if (count < 3 || !string_ends(cells[0], names[MAGIC]))
        return false;
    for (size_t column = COMMAND; column < COLUMNS; column++) {
        parser->cells[column] = MOST_CELLS;
        for (size_t i = 1; i < count; i++)
            if (strcasecmp(cells[i] + strspn(cells[i], PADDING), names[column]) == 0)
                parser->cells[column] = i;
    }
    return true;
}

static int64_t cell_number(const char *cell, int base)
{
    char *end;
    cell += strspn(cell, PADDING);
    int64_t value = strtoll(cell, &end, base);
    return end == cell || value < 0 ? -1 : value;
}

static char state_letter(const char *word)
{
    static const struct {
        const char *start;
        char letter;
    } states[] = {{"current", 'R'}, {"run", 'R'},  {"ready", 'R'}, {"sleep", 'S'},
                  {"interr", 'S'},  {"disk", 'D'}, {"unint", 'D'}, {"stop", 'T'},
                  {"trac", 't'},    {"zomb", 'Z'}, {"dead", 'X'},  {"parked", 'P'},
                  {"idle", 'I'}};
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (strncasecmp(word, states[i].start, strlen(states[i].start)) == 0)
            return states[i].letter;
    return 0;
}

static void read_task(struct parser *parser, char **cells, size_t count)
{
    const char *values[COLUMNS];
    for (size_t column = 0; column < COLUMNS; column++)
        values[column] = parser->cells[column] < count ? cells[parser->cells[column]] : "";
    const char *magic = values[MAGIC] + strlen(values[MAGIC]);
    while (magic > values[MAGIC] && isxdigit((unsigned char)magic[-1]))
        magic--;
    const char *state = values[STATE] + strspn(values[STATE], PADDING), *cpu = strchr(state, '(');
    struct trace32_task task = {
        .state = state_letter(state),
        .is_current = strncasecmp(state, "current", 7) == 0,
        .uid = cell_number(values[UID], 10),
        .pid = cell_number(values[PID], 10),
        .flags = cell_number(values[FLAGS], 16),
        .cpu = cell_number(cpu ? cpu + 1 : values[CPU], 10),
    };
    size_t digits = read_hex(&magic, &task.address);
    if ((digits != 8 && digits != 16) || task.pid < 0 ||
        !(task.state || string_ends(values[PID], ".")))
        return;
    parser->out->wide_addresses |= digits == 16;
    if (map_slot(&parser->rows_by_task, task.address)->number++)
        return;
    task.command = arena_strdup(parser->arena, values[COMMAND]);
    vec_push(&parser->out->tasks, task);
}

// The address after `word` in the line, with only characters of `between` in between; or 0.
static uint64_t address_after(const char *line, const char *word, const char *between)
{
    uint64_t address;
    for (const char *at = line; (at = strcasestr(at, word));) {
        bool begins_word = at == line || !isalnum((unsigned char)at[-1]);
        bool is_member = at > line + 1 && at[-1] == '_' && isalnum((unsigned char)at[-2]);
        at += strlen(word);
        at += strspn(at, between);
        if (begins_word && (!is_member || word[0] != 's') && read_prefixed_hex(&at, &address))
            return address;
    }
    return 0;
}

static void read_names(struct parser *parser, const char *line)
{
    uint64_t task = address_after(line, "task_struct", PADDING "*)=");
    parser->last_task = task ? task : parser->last_task;
    uint64_t member = address_after(line, "stack", PADDING "=");
    uint64_t shown = address_after(line, "%y.q", PADDING),
             narrow = address_after(line, "%y.l", PADDING);
    if (member && strchr(line, '='))
        vec_push(&parser->out->stacks, {member, parser->last_task, false});
    else if (shown || narrow)
        vec_push(&parser->out->stacks, {shown ? shown : narrow, parser->last_task, true});
}

static void read_line(struct parser *parser, char *line)
{
    const char *start = line + strspn(line, " \t>");
    bool is_row = false;
    // A mailer may have wrapped the value or the symbol onto a line of its own.
    uint64_t value;
    const char *rest = start;
    if (parser->after_row && read_prefixed_hex(&rest, &value) &&
        value == vec_last(&parser->out->words)->value) {
        start = rest + strspn(rest, " \t");
        is_row = true;
    }
    if (parser->after_row && *start == '\\' && !vec_last(&parser->out->words)->function)
        read_symbol(parser, start, vec_last(&parser->out->words));
    for (const char *bar = line; (bar = strchr(bar, '|')); bar++)
        is_row |= read_row(parser, line, bar);
    parser->after_row = is_row;
    if (is_row)
        return;
    read_names(parser, line);
    char *cells[MOST_CELLS];
    size_t count = split_cells(line, cells);
    if (count >= 3 && !read_header(parser, cells, count))
        read_task(parser, cells, count);
}

// A narrow window, or a program that breaks lines, ends all the long symbols in one column. What is
// left of them would pass for function pointers, or have the wrong offset.
static void drop_cut_symbols(struct trace32_text *text)
{
    const struct trace32_word *widest = NULL;
    size_t count = 0;
    bool differ = false, lacks_offset = false;
    vec_each (word, &text->words)
        widest = !widest || word->width > widest->width ? word : widest;
    vec_each (word, &text->words) {
        if (!word->width || word->width != widest->width)
            continue;
        count++;
        differ |= !string_equal(word->function, widest->function);
        lacks_offset |= !word->offset;
    }
    if (count < FEWEST_CUT || !differ || !lacks_offset)
        return;
    text->cut_symbols = count;
    vec_each (word, &text->words) {
        if (word->width != widest->width)
            continue;
        word->function = word->image = NULL;
        word->offset = 0;
        word->is_cut = true;
    }
}

// Markdown's source has a backslash before every underscore; a symbol has one before some.
static void unescape_underscores(char *text)
{
    for (const char *at = text; (at = strchr(at, '_')); at++)
        if (at == text || at[-1] != '\\')
            return;
    char *to = text;
    for (const char *at = text; *at; at++)
        if (at[0] != '\\' || at[1] != '_')
            *to++ = *at;
    *to = '\0';
}

static int compare_words(const void *left, const void *right)
{
    const struct trace32_word *a = left, *b = right;
    return a->address != b->address ? COMPARE(a->address, b->address) : COMPARE(a->order, b->order);
}

static void drop_repeats(struct trace32_text *text)
{
    size_t kept = 0;
    vec_sort(&text->words, compare_words);
    vec_each (word, &text->words) {
        struct trace32_word *last = kept ? &text->words.items[kept - 1] : NULL;
        if (!last || last->address != word->address) {
            text->words.items[kept++] = *word;
        } else if (word->size >= last->size && (word->value != last->value || !last->offset)) {
            text->conflicts += word->size == last->size && word->value != last->value;
            *last = word->value != last->value || word->function ? *word : *last;
        }
    }
    text->words.count = kept;
}

// A 64-bit stack that was viewed with %y.l.
static void join_halves(struct trace32_text *text)
{
    size_t kept = 0;
    vec_each (word, &text->words) {
        const struct trace32_word *high = word == vec_last(&text->words) ? NULL : word + 1;
        if (word->size == 8)
            text->words.items[kept++] = *word;
        else if (word->address % 8 == 0 && high && high->address == word->address + 4)
            text->words.items[kept++] = (struct trace32_word){
                .address = word->address, .value = word->value | high->value << 32, .size = 8};
    }
    text->words.count = kept;
}

void trace32_parse(const void *data, size_t size, struct arena *arena, struct trace32_text *out)
{
    *out = (struct trace32_text){0};
    if (size > DECODE_LARGEST || !decode_is_text(data, size) ||
        !(memchr(data, '|', size) || memmem(data, size, DRAWN_BAR, strlen(DRAWN_BAR))))
        return;
    DEFER(buffer_deinit) struct buffer text = {0};
    decode_text(data, size, &text);
    paste_repair(&text);
    if (text.data)
        unescape_underscores(text.data);
    struct parser parser = {.arena = arena, .out = out};
    for (size_t column = 0; column < COLUMNS; column++)
        parser.cells[column] = column;
    for (char *rest = text.data, *line; rest && (line = decode_next_line(&rest));)
        read_line(&parser, line);
    map_deinit(&parser.rows_by_task);
    drop_cut_symbols(out);
    drop_repeats(out);
    if (out->words.count && vec_last(&out->words)->address >> 32)
        join_halves(out);
}

void trace32_deinit(struct trace32_text *text)
{
    vec_deinit(&text->words);
    vec_deinit(&text->tasks);
    vec_deinit(&text->stacks);
}
