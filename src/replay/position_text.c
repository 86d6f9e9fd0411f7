#include "replay/position_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define NS_PER_SECOND ((uint64_t)1000000000)
#define NS_PER_DAY (86400 * NS_PER_SECOND)

struct position_text position_format(struct position position)
{
    struct position_text out;
    snprintf(out.text, sizeof out.text, "%" PRIX64 ":%" PRIX64, position.sequence, position.steps);
    return out;
}

struct time_text time_format(uint64_t ns)
{
    struct time_text out;
    struct tm parts;
    gmtime_r(&(time_t){(time_t)(ns / NS_PER_SECOND)}, &parts);
    size_t length = strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(out.text + length, sizeof out.text - length, ".%06uZ",
             (unsigned)(ns % NS_PER_SECOND / 1000));
    return out;
}

double position_percent(const struct trace_history *history, struct position position)
{
    uint64_t first = history->first.sequence, last = history->last.sequence;
    if (position.sequence >= last)
        return 100;
    return 100 * (double)(MAX(position.sequence, first) - first) / (double)(last - first);
}

struct position position_at_percent(const struct trace_history *history, double percent)
{
    uint64_t first = history->first.sequence, all = history->last.sequence - first;
    uint64_t part = percent >= 100 ? all : (uint64_t)((double)all * MAX(percent, 0) / 100);
    return (struct position){first + MIN(part, all), 0};
}

static struct error *outside(const struct trace_history *history, const char *what)
{
    return error_remedy(error_new("%s is outside the trace, which runs from %s to %s", what,
                                  position_format(history->first).text,
                                  position_format(history->last).text),
                        "give a position in that range, 0%% to 100%%, or a time from %s to %s",
                        time_format(history_time_at(history, history->first.sequence)).text,
                        time_format(history_time_at(history, history->last.sequence)).text);
}

static struct error *position_check(const struct trace_history *history, struct position position)
{
    bool is_inside =
        position.sequence >= history->first.sequence && position.sequence <= history->last.sequence;
    if (is_inside || !position_compare(position, POSITION_END))
        return NULL;
    return outside(history, position_format(position).text);
}

static const char *take_hex(const char *text, uint64_t *out)
{
    const char *digits = text + (strncasecmp(text, "0x", 2) ? 0 : 2);
    size_t count = strspn(digits, "0123456789abcdefABCDEF");
    *out = strtoull(digits, NULL, 16);
    return count && count <= 16 ? digits + count : NULL;
}

// Not strtod: the decimal mark may be either, whatever the locale.
static const char *take_fraction(const char *text, uint64_t *billionths)
{
    *billionths = 0;
    if ((*text != '.' && *text != ',') || !isdigit((unsigned char)text[1]))
        return text;
    for (uint64_t unit = NS_PER_SECOND / 10; isdigit((unsigned char)*++text); unit /= 10)
        *billionths += (*text - '0') * unit;
    return text;
}

static bool parse_percent(const char *text, double *out)
{
    size_t digits = strspn(text, "0123456789");
    uint64_t fraction;
    const char *rest = take_fraction(text + digits, &fraction);
    *out = (double)strtoull(text, NULL, 10) + (double)fraction / 1e9;
    return rest > text && (!*rest || !strcmp(rest, "%"));
}

static bool parse_time(const struct trace_history *history, const char *text, uint64_t *out)
{
    uint64_t start = history_time_at(history, history->first.sequence), fraction;
    struct tm parts = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    bool has_date = rest && (*rest == 'T' || *rest == ' ');
    if (!(rest = strptime(has_date ? rest + 1 : text, "%H:%M:%S", &parts)))
        return false;
    rest = take_fraction(rest, &fraction);
    rest += strspn(rest, " ");
    bool has_zone = *rest;
    if (has_zone && strcmp(rest, "UTC") != 0 && (!(rest = strptime(rest, "%z", &zone)) || *rest))
        return false;
    if (!has_date) {
        struct tm day;
        time_t seconds = (time_t)(start / NS_PER_SECOND) + zone.tm_gmtoff;
        (has_zone ? gmtime_r : localtime_r)(&seconds, &day);
        parts.tm_year = day.tm_year;
        parts.tm_mon = day.tm_mon;
        parts.tm_mday = day.tm_mday;
    }
    parts.tm_isdst = -1;
    time_t seconds = has_zone ? timegm(&parts) - zone.tm_gmtoff : mktime(&parts);
    *out = (uint64_t)MAX(seconds, 0) * NS_PER_SECOND + fraction;
    if (!has_date && *out + NS_PER_SECOND < start) // the recording ran past midnight
        *out += NS_PER_DAY;
    return true;
}

struct error *position_parse(const struct trace_history *history, const char *text,
                             struct position *out)
{
    double percent;
    uint64_t ns;
    const char *rest = take_hex(text, &out->sequence);
    if (rest && *rest == ':' && (rest = take_hex(rest + 1, &out->steps)) && !*rest)
        return position_check(history, *out);
    if (!strcasecmp(text, "start") || !strcasecmp(text, "end")) {
        *out = strcasecmp(text, "end") ? history->first : history->last;
        return NULL;
    }
    if (parse_percent(text, &percent)) {
        *out = position_at_percent(history, percent);
        return percent <= 100 ? NULL : outside(history, text);
    }
    if (!parse_time(history, text, &ns))
        return error_remedy(error_new("\"%s\" is not a position", text),
                            "give SEQUENCE:STEPS in hexadecimal (1A0:12F), a percentage (50%%) or "
                            "a time (12:00:00.25)");
    // A log's times are often cut to whole seconds.
    if (ns + NS_PER_SECOND <= history_time_at(history, history->first.sequence) ||
        ns >= history_time_at(history, history->last.sequence) + NS_PER_SECOND)
        return outside(history, text);
    *out = (struct position){history_sequence_at_time(history, ns), 0};
    return NULL;
}
