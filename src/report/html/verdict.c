#include "report/html/verdict.h"

#include <cjson/cJSON.h>
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/inert.h"
#include "base/strings.h"
#include "report/text.h"

DEFINE_SCOPED(cJSON_Delete, cJSON *)

enum {
    FINDINGS_IN_VIEW = 4
};

void html_verdict_deinit(struct html_verdict *verdict)
{
    buffer_deinit(&verdict->title);
    buffer_deinit(&verdict->body);
}

static const cJSON *member(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static const cJSON *first_of(const cJSON *object, const char *key)
{
    return cJSON_GetArrayItem(member(object, key), 0);
}

static const char *string_of(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(member(object, key));
    return text ? text : "";
}

// Without its sign.
static uint64_t amount_of(const cJSON *object, const char *key)
{
    double value = fabs(cJSON_GetNumberValue(member(object, key)));
    return value < 0x1p63 ? (uint64_t)value : 0;
}

static void append_escaped(struct buffer *out, const char *text)
{
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        uint32_t code;
        length = utf8_decode(text, left, &code);
        if (!length || (code != '\n' && inert_is_control(code))) {
            buffer_printf(out, "\\x%02x", (uint8_t)*text);
            length = 1;
        } else if (length == 1 && strchr("<>&\"'", *text)) {
            buffer_printf(out, "&#%d;", *text);
        } else {
            buffer_append(out, text, length);
        }
    }
}

// An element with this text, unless that is empty. `tag` and `class` are never from the evidence.
PRINTF_LIKE(4, 5)
static void add(struct html_verdict *out, const char *tag, const char *class, const char *format,
                ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    if (!text.size)
        return;
    buffer_printf(&out->body, "<%s class=\"%s\">", tag, class);
    append_escaped(&out->body, text.data);
    buffer_printf(&out->body, "</%s>\n", tag);
    if (string_equal(tag, "h1"))
        append_escaped(&out->title, text.data);
}

// "orphaned-lock" as "Orphaned lock".
static struct quantity in_words(const char *kind)
{
    struct quantity words;
    snprintf(words.string, sizeof words.string, "%s", kind);
    for (char *at = words.string; (at = strchr(at, '-'));)
        *at = ' ';
    words.string[0] = (char)toupper((unsigned char)words.string[0]);
    return words;
}

static void add_findings(struct html_verdict *out, const cJSON *finding, bool are_problems)
{
    size_t count = 0;
    for (; finding; finding = finding->next) {
        if (count == FINDINGS_IN_VIEW)
            buffer_puts(&out->body, "<details><summary>More</summary>\n");
        if (count++ || !are_problems)
            add(out, "h2", are_problems ? "alarm" : "quiet", "%s",
                in_words(string_of(finding, "kind")).string);
        add(out, "p", "", "%s", string_of(finding, "summary"));
        if (are_problems)
            add(out, "p", "signature", "%s", string_of(finding, "signature"));
    }
    if (count > FINDINGS_IN_VIEW)
        buffer_puts(&out->body, "</details>\n");
}

static void of_threads(struct html_verdict *out, const cJSON *report)
{
    const cJSON *target = member(report, "target"), *finding = first_of(report, "findings");
    const cJSON *memory = member(report, "memory");
    const char *cause = string_of(member(report, "cause"), "summary");
    DEFER(buffer_deinit) struct buffer subject = {0};
    buffer_puts(&subject, in_words(string_of(target, "kind")).string);
    if (amount_of(target, "pid"))
        buffer_printf(&subject, ", pid %zu", (size_t)amount_of(target, "pid"));
    if (*string_of(target, "command"))
        buffer_printf(&subject, ": %s", string_of(target, "command"));
    add(out, "p", "subject", "%s", buffer_text(&subject));
    if (finding)
        add(out, "h1", "alarm", "%s", in_words(string_of(finding, "kind")).string);
    else
        add(out, "h1", "", "%s",
            memory                       ? "Memory is growing"
            : first_of(report, "origin") ? "Where the value came from"
                                         : "No problem was found");
    add_findings(out, finding, true);
    if (!strstr(string_of(finding, "summary"), cause))
        add(out, "p", "", "%s", cause);
    if (memory)
        add(out, "p", "",
            "%s memory went from %s to %s in %s. It may be warming up: `hindcast leak` watches "
            "for long enough to tell.",
            in_words(string_of(memory, "growing")).string,
            text_bytes(amount_of(memory, "from")).string,
            text_bytes(amount_of(memory, "to")).string,
            text_duration(amount_of(memory, "span_ns")).string);
    add_findings(out, first_of(report, "observations"), false);
}

static void of_leak(struct html_verdict *out, const cJSON *report)
{
    const char *verdict = string_of(report, "verdict");
    bool leaks = string_ends(verdict, "-leak") && !string_equal(verdict, "no-leak");
    add(out, "p", "subject", "%s", string_of(member(report, "conditions"), "subject"));
    add(out, "h1", leaks ? "alarm" : "", "%s", in_words(verdict).string);
    add(out, "p", "", "%s", string_of(report, "reason"));
    add(out, "p", "", "%s", string_of(report, "cause"));
    add(out, "p", "", "%s", string_of(report, "remedy"));
    add(out, "p", "signature", "%s", string_of(report, "signature"));
    const char *outcome = string_of(member(report, "baseline"), "outcome");
    if (*outcome)
        add(out, "p", "", "Against the baseline: %s.", outcome);
}

static void of_locks(struct html_verdict *out, const cJSON *report)
{
    const cJSON *lock = first_of(report, "locks");
    add(out, "p", "subject", "Locks, traced for %s",
        text_duration(amount_of(report, "duration_ns")).string);
    if (lock) {
        add(out, "h1", "", "Worst lock: %s %s", string_of(lock, "kind"),
            string_of(lock, *string_of(lock, "name") ? "name" : "address"));
        add(out, "p", "", "Threads waited for it for %s, out of %s for all locks.",
            text_duration(amount_of(lock, "wait_ns")).string,
            text_duration(amount_of(report, "wait_ns")).string);
    } else {
        add(out, "h1", "", "No contention was seen");
    }
}

static void of_collections(struct html_verdict *out, const cJSON *report)
{
    int count = cJSON_GetArraySize(member(report, "collections"));
    add(out, "p", "subject", "Process %zu, traced for %s", (size_t)amount_of(report, "pid"),
        text_duration(amount_of(report, "duration_ns")).string);
    if (count)
        add(out, "h1", "", "%s collection%s paused it for %s", text_count(count).string,
            plural(count), text_duration(amount_of(report, "paused_ns")).string);
    else
        add(out, "h1", "", "No collections");
    add(out, "p", "", "The longest pause was %s. It allocated about %s.",
        text_duration(amount_of(report, "longest_pause_ns")).string,
        text_bytes(amount_of(report, "allocated_bytes")).string);
}

static void of_heap(struct html_verdict *out, const cJSON *report)
{
    const cJSON *type = first_of(report, "types");
    add(out, "p", "subject", "%s", string_of(report, "runtime"));
    add(out, "h1", "", "%s in %s%s objects", text_bytes(amount_of(report, "bytes")).string,
        text_count(amount_of(report, "count")).string,
        cJSON_IsTrue(member(report, "live_only")) ? " live" : "");
    bool retains = member(type, "retained");
    if (type)
        add(out, "p", "", "%s %s the most: %s.", string_of(type, "name"),
            retains ? "retains" : "takes",
            text_bytes(amount_of(type, retains ? "retained" : "bytes")).string);
}

static const char *direction(const cJSON *row)
{
    return cJSON_GetNumberValue(member(row, "bytes_growth")) < 0 ? "shrank" : "grew";
}

static void of_heap_diff(struct html_verdict *out, const cJSON *report)
{
    const cJSON *total = member(report, "total"), *type = first_of(report, "types");
    add(out, "h1", "", "The heap %s by %s", direction(total),
        text_bytes(amount_of(total, "bytes_growth")).string);
    if (type)
        add(out, "p", "", "%s %s by %s.", string_of(type, "name"), direction(type),
            text_bytes(amount_of(type, "bytes_growth")).string);
}

static void of_recording(struct html_verdict *out, const cJSON *report)
{
    add(out, "p", "subject", "%s", string_of(report, "command"));
    add(out, "h1", "", "A recording of %s", text_duration(amount_of(report, "duration_ns")).string);
    if (cJSON_IsNumber(member(report, "status")))
        add(out, "p", "", "The program ended with status %zu.",
            (size_t)amount_of(report, "status"));
    else
        add(out, "p", "", "Its end: %s.",
            cJSON_IsTrue(member(report, "cut_off")) ? "cut off" : string_of(report, "end"));
}

static void of_query(struct html_verdict *out, const cJSON *report)
{
    const cJSON *result = member(report, "result");
    add(out, "p", "subject", "%s", string_of(report, "expression"));
    add(out, "h1", "", "Result of a query");
    if (cJSON_IsTrue(member(report, "truncated")))
        add(out, "p", "note", "The result was cut short.");
    add(out, "p", "alarm", "%s", string_of(report, "error"));
    if (cJSON_IsArray(result))
        add(out, "p", "", "Items: %s.", text_count(cJSON_GetArraySize(result)).string);
    else if (cJSON_IsNumber(result))
        add(out, "p", "", "%.16g", cJSON_GetNumberValue(result));
    else
        add(out, "p", "", "%s", string_of(report, "result"));
}

void html_verdict_compose(const char *json, struct html_verdict *out)
{
    static const struct {
        const char *member;
        void (*compose)(struct html_verdict *out, const cJSON *report);
    } kinds[] = {
        {"findings", of_threads},         {"verdict", of_leak},     {"locks", of_locks},
        {"collections", of_collections},  {"generations", of_heap}, {"total", of_heap_diff},
        {"first_position", of_recording}, {"result", of_query},
    };
    SCOPED(cJSON_Delete) cJSON *report = cJSON_Parse(json);
    for (size_t i = 0; i < COUNT_OF(kinds) && !out->body.size; i++)
        if (member(report, kinds[i].member))
            kinds[i].compose(out, report);
    if (amount_of(report, "lost"))
        add(out, "p", "note", "Events lost: %s.", text_count(amount_of(report, "lost")).string);
    for (const cJSON *note = first_of(report, "notes"); note; note = note->next)
        add(out, "p", "note", "%s", cJSON_IsString(note) ? note->valuestring : "");
    buffer_puts(&out->title, out->title.size ? " - Hindcast" : "Hindcast");
}
