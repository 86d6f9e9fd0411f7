#include "format/listing/records.h"

#include <string.h>

#include "base/decode.h"
#include "base/vec.h"

enum {
    PREFIX_LIMIT = 240,
    NEIGHBOURS = 3,       // lines searched for the same prefix
    JOIN_LIMIT = 64,      // lines to a frame; these two keep the time linear
    JOINED_LIMIT = 32768, // bytes
    NARROWEST_TERMINAL = 60,
};

struct line {
    char *text;
    const struct rule *rule; // NULL if it has no anchor
    size_t anchor;           // offset
    size_t width;            // in characters
    bool after_gap;          // an empty line came before it
};

struct splitter {
    VEC(struct line) lines;
    VEC(const struct rule *) rules[256]; // by the first byte that they can match
    enum mode mode;
    struct span prefix; // the last one that had words in it
};

// The marks that debuggers put before the current thread or frame are not part of the prefix.
static struct span prefix_of(const char *line, const char *anchor)
{
    while (anchor > line && strchr(" \t*#.", anchor[-1]))
        anchor--;
    return (struct span){skip_blanks(line) < anchor ? skip_blanks(line) : anchor, anchor};
}

static bool has_any(struct span span, bool (*is_kind)(char))
{
    for (const char *at = span.start; at < span.end; at++)
        if (is_kind(*at))
            return true;
    return false;
}

static const char *skip_word(const char *text, bool *all_digits)
{
    for (*all_digits = true; is_word(*text); text++)
        *all_digits &= is_digit(*text);
    return text;
}

// What follows a prefix of the same shape in `line`, or NULL. In one that has a number, numbers,
// words and the content of brackets may differ: times, log levels and thread names do.
static const char *skip_prefix(struct span prefix, const char *line)
{
    bool varies = has_any(prefix, is_digit);
    for (const char *at = prefix.start; at < prefix.end;) {
        const char *close;
        line = skip_blanks(line);
        if (is_blank(*at)) {
            at++;
        } else if (*at == '[' && *line == '[' && (close = memchr(at, ']', prefix.end - at))) {
            if (!(line = memchr(line, ']', strnlen(line, PREFIX_LIMIT))))
                return NULL;
            at = close;
        } else if (varies && is_word(*at) && is_word(*line)) {
            bool number, also_number;
            at = skip_word(at, &number);
            line = skip_word(line, &also_number);
            if (number != also_number)
                return NULL;
        } else if (*at++ != *line++) {
            return NULL;
        }
    }
    return line;
}

// Prose can mention a frame too, but only a log repeats the words before it.
static bool is_log_prefix(struct splitter *splitter, const struct line *line, struct span prefix)
{
    if (!has_any(prefix, is_word))
        return true;
    bool repeats =
        splitter->prefix.start && skip_prefix(splitter->prefix, line->text) == prefix.end;
    const struct line *last = vec_last(&splitter->lines);
    for (const struct line *next = line + 1; next <= last && next <= line + NEIGHBOURS; next++)
        repeats = repeats || skip_prefix(prefix, next->text);
    if (repeats)
        splitter->prefix = prefix;
    return repeats;
}

static bool may_start_anchor(const char *line, const char *at)
{
    if (at == line || is_blank(at[-1]))
        return true;
    if (is_word(at[-1]))
        return false;
    return strchr(">]|*`", at[-1]) || (at[-1] == ':' && !is_digit(*at)) ||
           (!is_word(*at) && *at != '(') || at == skip_blanks(line) + 1;
}

// A variable's value may hold anything, even a line of a listing.
static bool starts_value(const char *at)
{
    return (at[0] == '=' && (at[1] == ' ' || (at[1] == '0' && at[2] == 'x'))) ||
           (at[0] == ' ' && at[1] == '0' && at[2] == 'x' && scan(at, " %x \"", NULL));
}

static const struct rule *rule_at(const struct splitter *splitter, const char *at)
{
    vec_each (slot, &splitter->rules[(uint8_t)*at]) {
        const struct rule *rule = *slot;
        if ((!rule->only_in || rule->only_in == splitter->mode) && scan(at, rule->pattern, NULL) &&
            (!rule->check || rule->check(at)))
            return rule;
    }
    return NULL;
}

static void find_anchor(struct splitter *splitter, struct line *line)
{
    const char *start = skip_blanks(line->text);
    for (const char *at = start; *at && at < start + PREFIX_LIMIT && !starts_value(at); at++) {
        const struct rule *rule;
        if (is_blank(*at) || !may_start_anchor(line->text, at) || !(rule = rule_at(splitter, at)))
            continue;
        if (is_log_prefix(splitter, line, prefix_of(line->text, at)) || rule->unmistakable) {
            line->rule = rule;
            line->anchor = (size_t)(at - line->text);
            splitter->mode = rule->enters ? rule->enters : splitter->mode;
            return;
        }
    }
}

// What a line without an anchor says, given the line that starts its record.
static char *content_of(const struct line *line, const struct line *head)
{
    struct span prefix = prefix_of(head->text, head->text + head->anchor);
    const char *rest = span_size(prefix) ? skip_prefix(prefix, line->text) : NULL;
    if (!rest)
        return line->text;
    return line->text + (rest - line->text) + (*rest == ' ' && is_blank(*prefix.end));
}

// Whether a blank must have stood between the two.
static bool breaks_at_blank(const char *line, const char *rest)
{
    static const char *const starts[] = {"at ", "from ", "[%m:\\", "(FPO"};
    if (span_ends(span_of(line), " ")) // wrapping at words would have taken it
        return false;
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (scan(rest, starts[i], NULL))
            return true;
    const char *word = strrchr(line, ' ');
    if (!word || *rest == ' ')
        return false;
    return (scan(word, " %p%$", NULL) && *rest != '`') || !strcmp(word, " at") ||
           !strcmp(word, " from");
}

// Part of a row of WinDbg's columns can pass for the start of another.
static bool may_be_remainder(const struct line *line, const struct line *head)
{
    if (line->after_gap)
        return false;
    return !line->rule || (line->rule->enters == MODE_WINDBG_COLUMNS && line->rule->check &&
                           line->rule->read == head->rule->read && line - 1 == head &&
                           scan_find(head->text + head->anchor, " : ", NULL) &&
                           !strchr(head->text, '!') && !strstr(head->text, "0x"));
}

static bool is_indented(const char *text)
{
    return *text == '\t' || skip_blanks(text) > text + 1;
}

static bool is_usual_width(const struct line *line)
{
    size_t prefix = (size_t)(prefix_of(line->text, line->text + line->anchor).end - line->text);
    static const size_t usual[] = {80, 100, 120, 132};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (line->width == usual[i] || line->width == usual[i] + prefix + 1)
            return true;
    return false;
}

// A terminal cuts lines at its last column, even inside a word; mail programs and gdb cut at a
// blank before it. Returns that column in the first case, else 0.
static size_t terminal_width(const struct splitter *splitter)
{
    size_t width = 0, at_edge = 0, before_edge = 0;
    vec_each (line, &splitter->lines)
        if (line->rule && line->rule->read)
            width = MAX(width, line->width);
    for (size_t i = 0; i + 1 < splitter->lines.count; i++) {
        const struct line *line = &splitter->lines.items[i], *next = line + 1;
        if (!line->rule || !may_be_remainder(next, line))
            continue;
        const char *rest = content_of(next, line);
        if (!*rest || is_indented(rest) || next->width > width)
            continue;
        if (line->width == width && !breaks_at_blank(line->text, rest))
            at_edge += is_usual_width(line) ? 2 : 1;
        else if (line->width + 1 != width && line->width + 1 + strcspn(rest, " ") > width)
            before_edge++;
    }
    return width >= NARROWEST_TERMINAL && at_edge > 4 * before_edge + 1 ? width : 0;
}

static void mend_cuts(const struct splitter *splitter, size_t width, struct buffer *out)
{
    const struct line *head = NULL;
    vec_each (line, &splitter->lines) {
        if (head && may_be_remainder(line, head) && !is_indented(content_of(line, head)) &&
            line[-1].width == width && line->width <= width) {
            buffer_puts(out, content_of(line, head));
        } else {
            buffer_putc(out, '\n');
            buffer_puts(out, line->text);
            head = line->rule ? line : head;
        }
    }
}

// Puts the record's lines in `out`, without their prefixes.
static void gather(const struct line *head, const struct line *end, struct buffer *out)
{
    buffer_truncate(out, 0);
    buffer_puts(out, head->text + head->anchor);
    for (const struct line *line = head + 1; line < end; line++) {
        buffer_putc(out, '\n');
        buffer_puts(out, content_of(line, head));
    }
}

static char *trim(char *text)
{
    struct span span = span_trim(span_of(text));
    text[span.end - text] = '\0';
    return text + (span.start - text);
}

static void read_records(const struct splitter *splitter, struct reader *reader)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    DEFER(buffer_deinit) struct buffer joined = {0};
    DEFER(vec_deinit) string_vec more = {0};

    const struct line *last = vec_last(&splitter->lines);
    vec_each (head, &splitter->lines) {
        if (!head->rule || !head->rule->read)
            continue;
        const struct line *end = head + 1;
        while (end <= last && !end->rule)
            end++;
        gather(head, end, &text);
        char *rest = text.data, *first = trim(decode_next_line(&rest));
        // Markdown's marks for code and bold text have a second half.
        size_t size = strlen(first);
        for (size_t i = head->anchor; i && size > 1 && strchr("`*", head->text[i - 1]); i--)
            if (first[size - 1] == head->text[i - 1])
                first[--size] = '\0';
        more.count = 0;
        for (char *line; (line = decode_next_line(&rest));)
            if (*(line = trim(line)))
                vec_push(&more, line);
        struct span before = span_trim((struct span){head->text, head->text + head->anchor});
        struct record record = {
            .text = first,
            .more = more.items,
            .more_count = more.count,
            .starred = span_ends(before, "*"),
            .repeated = end <= last && end->rule->read == head->rule->read,
            .joined = &joined,
        };
        head->rule->read(reader, &record);
    }
}

static void split(struct splitter *splitter, char *text)
{
    splitter->lines.count = 0;
    splitter->mode = MODE_START;
    splitter->prefix = (struct span){0};
    bool gap = false;
    for (char *line; (line = decode_next_line(&text));) {
        size_t width = 0;
        for (const char *at = line; *at; at++)
            width += (*at & 0xc0) != 0x80;
        if (width)
            vec_push(&splitter->lines,
                     (struct line){.text = line, .width = width, .after_gap = gap});
        gap = !width;
    }
    vec_each (line, &splitter->lines)
        find_anchor(splitter, line);
}

void records_read(char *text, const struct rule *const *tables, size_t count, struct reader *reader)
{
    struct splitter splitter = {0};
    for (size_t i = 0; i < count; i++)
        for (const struct rule *rule = tables[i]; rule->pattern; rule++)
            for (size_t first = 1; first < COUNT_OF(splitter.rules); first++)
                if (scan_may_start(rule->pattern, (char)first))
                    vec_push(&splitter.rules[first], rule);

    DEFER(buffer_deinit) struct buffer mended = {0};
    split(&splitter, text);
    size_t width = terminal_width(&splitter);
    if (width) { // some anchors were cut too
        mend_cuts(&splitter, width, &mended);
        split(&splitter, mended.data);
    }
    if (splitter.lines.count)
        read_records(&splitter, reader);

    vec_deinit(&splitter.lines);
    for (size_t first = 0; first < COUNT_OF(splitter.rules); first++)
        vec_deinit(&splitter.rules[first]);
}

const char *record_join(struct record *record,
                        bool (*continues)(const char *text, const char *next))
{
    for (size_t i = 0; i < JOIN_LIMIT && record->more_count; i++) {
        if (!continues(record->text, record->more[0]))
            break;
        if (record->text != record->joined->data) {
            buffer_truncate(record->joined, 0);
            buffer_puts(record->joined, record->text);
        }
        buffer_putc(record->joined, ' ');
        buffer_puts(record->joined, *record->more++);
        record->more_count--;
        record->text = record->joined->data;
        if (record->joined->size > JOINED_LIMIT)
            break;
    }
    return record->text;
}
