#include "format/listing/paste.h"

#include <string.h>

#include "base/decode.h"
#include "base/strings.h"
#include "format/listing/scan.h"

static const struct {
    const char *from, *to;
} replacements[] = {
    {"&lt;", "<"},    {"&gt;", ">"},     {"&quot;", "\""}, {"&apos;", "'"}, {"&nbsp;", " "},
    {"&times;", "x"}, {"&#215;", "x"},   {"&#160;", " "},  {"\u00d7", "x"}, {"\u201c", "\""},
    {"\u201d", "\""}, {"\u2033", "\""},  {"\u2018", "'"},  {"\u2019", "'"}, {"\u2013", "-"},
    {"\u2014", "--"}, {"\u2026", "..."}, {"<br>", "\n"},   {"<br/>", "\n"}, {"<br />", "\n"},
    {"<pre>", ""},    {"</pre>", ""},    {"<code>", ""},   {"</code>", ""}, {"</span>", ""},
    {"</div>", "\n"}, {"</p>", "\n"},    {"```", ""},      {"{code}", ""},  {"{noformat}", ""},
    {"\u2502", "|"},
};

// How syslog writes a tab and a line feed, which is told from a frame number by the next character.
static const char *syslog_escape(const char *at, char *out)
{
    if (!string_starts(at, "#011") && !string_starts(at, "#012"))
        return NULL;
    *out = at[3] == '1' ? '\t' : '\n';
    return scan(at + 4, " 0x", NULL) || scan(at + 4, " pc ", NULL) ? NULL : at + 4;
}

// A pager's prompt and the key that answered it. Either half may be all that a line has.
static const char *pager_prompt(const char *at)
{
    const char *end = scan(at, "--More--", NULL);
    if (end) {
        const char *close = *end == '(' ? memchr(end, ')', strnlen(end, 120)) : NULL;
        return close ? close + 1 : end;
    }
    if (!scan(at, "--Type ", NULL) && !scan(at, "---Type ", NULL))
        return NULL;
    struct span line = {at, at + strnlen(at, 120)};
    if ((end = span_find(line, "paging--")))
        end += strlen("paging--");
    else if ((end = span_find(line, "quit--")))
        end += strlen("quit") + strspn(end + strlen("quit"), "-");
    else
        return line.end;
    return (*end == 'c' || *end == 'q') && !is_word(end[1]) ? end + 1 : end;
}

// Writes what the markup at `at` stands for and returns what follows it, or NULL if it is none.
static const char *replace_markup(char *at, char **out)
{
    uint64_t code;
    const char *end;
    if (*at == '-')
        return pager_prompt(at);
    if (*at == '#') {
        char blank;
        if ((end = syslog_escape(at, &blank)))
            *(*out)++ = blank;
        return end;
    }
    if (string_starts(at, "&amp;")) { // may have been escaped twice, so look again
        at[4] = '&';
        return at + 4;
    }
    if (((end = scan(at, "&#%d;", &code)) || (end = scan(at, "&#x%x;", &code))) &&
        (code == '\t' || (code >= ' ' && code < 0x7f))) {
        *(*out)++ = (char)code;
        return end;
    }
    if ((string_starts(at, "<span ") || string_starts(at, "<div ")) &&
        (end = memchr(at, '>', strnlen(at, 200))))
        return end + 1;
    for (size_t i = 0; i < COUNT_OF(replacements); i++) {
        if (*at == *replacements[i].from && string_starts(at, replacements[i].from)) {
            *out = mempcpy(*out, replacements[i].to, strlen(replacements[i].to));
            return at + strlen(replacements[i].from);
        }
    }
    return NULL;
}

// Leaves only the message of a line of a JSON log.
static char *unwrap_json(char *line)
{
    static const char *const keys[] = {"\"log\":%_\"", "\"message\":%_\"", "\"msg\":%_\"",
                                       "\"MESSAGE\":%_\""};
    const char *at = NULL;
    for (size_t i = 0; !at && i < COUNT_OF(keys); i++)
        at = scan_find(line, keys[i], NULL);
    if (!at)
        return line;
    char *out = line;
    for (; *at && *at != '"'; at++) {
        uint64_t code = 0;
        if (*at != '\\' || !at[1]) {
            *out++ = *at;
        } else if (*++at == 'u' && strnlen(at, 5) == 5) {
            char digits[5] = {at[1], at[2], at[3], at[4]};
            *out++ = scan(digits, "%x", &code) && code >= ' ' && code < 0x7f ? (char)code : ' ';
            at += 4;
        } else if (*at != 'r') {
            *out++ = *at == 'n' ? '\n' : *at == 't' ? '\t' : *at;
        }
    }
    *out = '\0';
    return line;
}

void paste_repair(struct buffer *text)
{
    if (!text->size)
        return;
    char *out = text->data, *rest = text->data;
    for (char *at; (at = decode_next_line(&rest));) {
        if (scan(at, "{%_\"", NULL))
            at = unwrap_json(at);
        while (*at) {
            size_t plain = strcspn(at, "&<`{#-\xc3\xe2");
            memmove(out, at, plain);
            out += plain;
            at += plain;
            const char *end = *at ? replace_markup(at, &out) : at;
            if (end)
                at += end - at;
            else
                *out++ = *at++;
        }
        if (rest)
            *out++ = '\n';
    }
    buffer_truncate(text, (size_t)(out - text->data));
}
