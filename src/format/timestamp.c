#include "format/timestamp.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/strings.h"
#include "format/csv.h"

#define DIGITS "0123456789"

enum {
    MOST_NUMBERS = 9, // date, time, fraction and zone
    DAY = 86400,
    SPREADSHEET_UNIX_EPOCH = 25569,
};

struct number {
    int value, digits;
    double fraction; // its value if it follows a decimal mark
    char before, after;
};

struct pieces {
    struct number numbers[MOST_NUMBERS];
    size_t count;
    int month; // if it is named
    bool morning, afternoon;
};

static bool has_word(const char *text, const char *const *words)
{
    for (; *words; words++) {
        for (const char *at = text; (at = strcasestr(at, *words)); at++)
            if (at == text || !isalpha((unsigned char)at[-1]))
                return true;
    }
    return false;
}

static void read_words(const char *text, struct pieces *pieces)
{
    static const char *const months[][5] = {
        {"jan", "ene", "gen"},
        {"feb", "fév", "fev"},
        {"mar", "mär", "mrz", "mrt"},
        {"apr", "avr", "abr"},
        {"may", "mai", "mag", "mei"},
        {"jun", "juin", "giu"},
        {"jul", "juil", "lug"},
        {"aug", "aoû", "ago"},
        {"sep", "set"},
        {"oct", "okt", "ott", "out"},
        {"nov"},
        {"dec", "dez", "déc", "dic"},
    };
    static const char *const morning[] = {"am", "a.m", "a. m", "上午", "午前", "오전", "π.μ", NULL};
    static const char *const afternoon[] = {"pm",   "p.m",  "p. m", "下午",
                                            "午後", "오후", "μ.μ",  NULL};
    for (size_t i = 0; i < COUNT_OF(months); i++)
        if (has_word(text, months[i]))
            pieces->month = (int)i + 1;
    pieces->morning = has_word(text, morning);
    pieces->afternoon = has_word(text, afternoon);
}

static bool add_number(struct pieces *pieces, const char *text, const char *at, size_t digits)
{
    if (pieces->count == MOST_NUMBERS)
        return false;
    struct number *number = &pieces->numbers[pieces->count++];
    *number = (struct number){
        .digits = (int)digits, .before = at > text ? at[-1] : '\0', .after = at[digits]};
    for (size_t i = 0; i < MIN(digits, 9); i++)
        number->value = number->value * 10 + at[i] - '0';
    number->fraction = number->value / pow(10, (double)MIN(digits, 9));
    return true;
}

// "20260131T235959" has its numbers run together.
static bool read_numbers(const char *text, struct pieces *pieces)
{
    for (const char *at = text; *(at += strcspn(at, DIGITS));) {
        size_t digits = strspn(at, DIGITS);
        if (!pieces->count && (digits == 8 || digits == 14))
            digits = 4;
        else if (pieces->count && pieces->count < 6 && digits % 2 == 0 &&
                 (isdigit((unsigned char)at[-1]) || (pieces->count == 3 && digits == 6)))
            digits = 2;
        if (!add_number(pieces, text, at, digits))
            return false;
        at += digits;
    }
    return true;
}

static bool read_date(const struct pieces *pieces, enum date_order order, double *seconds)
{
    const struct number *n = pieces->numbers;
    bool year_first =
        n[0].digits == 4 || (order == DATE_YEAR_FIRST && n[2 - !!pieces->month].digits != 4);
    struct tm date = {0};
    if (pieces->month) {
        date = (struct tm){.tm_year = n[!year_first].value,
                           .tm_mon = pieces->month,
                           .tm_mday = n[year_first].value};
    } else if (year_first) {
        date = (struct tm){.tm_year = n[0].value, .tm_mon = n[1].value, .tm_mday = n[2].value};
    } else {
        bool day_first = order != DATE_MONTH_FIRST;
        date = (struct tm){
            .tm_year = n[2].value, .tm_mon = n[day_first].value, .tm_mday = n[!day_first].value};
    }
    if (date.tm_mon < 1 || date.tm_mon > 12 || date.tm_mday < 1 || date.tm_mday > 31 ||
        date.tm_year > 9999)
        return false;
    date.tm_mon--;
    date.tm_year += date.tm_year < 100 ? 100 : -1900;
    *seconds = (double)timegm(&date);
    return true;
}

static bool is_zone(const struct number *number)
{
    return number->before == '+' || number->before == '-';
}

static double zone_offset(const struct number *n, const struct number *end)
{
    int hours = n->digits > 2 ? n->value / 100 : n->value;
    int minutes = n->digits > 2 ? n->value % 100 : n + 1 < end ? n[1].value : 0;
    return (n->before == '-' ? -1 : 1) * (hours * 3600.0 + minutes * 60.0);
}

static bool add_time(const struct pieces *pieces, size_t first, double *seconds)
{
    const struct number *n = pieces->numbers + first, *end = pieces->numbers + pieces->count;
    if (n == end)
        return true;
    if (end - n < 2 || n[0].value > 24 || n[1].value > 59)
        return false;
    int hour = n[0].value;
    if ((pieces->morning || pieces->afternoon) && hour <= 12)
        hour = hour % 12 + (pieces->afternoon ? 12 : 0);
    *seconds += hour * 3600 + n[1].value * 60;
    n += 2;
    if (n < end && !is_zone(n)) {
        if (n->value > 60)
            return false;
        *seconds += n++->value;
    }
    if (n < end && !is_zone(n))
        *seconds += n++->fraction;
    if (n < end)
        *seconds -= zone_offset(n, end);
    return true;
}

static bool read_bare_number(const char *text, double *seconds)
{
    size_t whole = strspn(text, DIGITS);
    const char *rest = text + whole + (text[whole] == '.' || text[whole] == ',');
    if (rest[strspn(rest, DIGITS)] || (whole != 5 && whole != 10 && whole != 13) ||
        !csv_number(text, text[whole] ? text[whole] : '.', seconds))
        return false;
    if (whole == 5)
        *seconds = round((*seconds - SPREADSHEET_UNIX_EPOCH) * DAY * 1000) / 1000;
    else if (whole == 13)
        *seconds /= 1000;
    return true;
}

bool timestamp_parse(const char *text, enum date_order order, double *seconds)
{
    if (read_bare_number(text, seconds))
        return true;
    struct pieces pieces = {0};
    read_words(text, &pieces);
    if (!read_numbers(text, &pieces) || pieces.count < 2)
        return false;
    *seconds = 0;
    if (pieces.numbers[0].after == ':' && pieces.count <= 4)
        return add_time(&pieces, 0, seconds);
    size_t date_numbers = pieces.month ? 2 : 3;
    if (pieces.month && pieces.numbers[1].after == ':' && pieces.count == 5) {
        struct number year = pieces.numbers[4]; // "Jan 31 23:59:59 2026"
        memmove(pieces.numbers + 2, pieces.numbers + 1, 3 * sizeof year);
        pieces.numbers[1] = year;
    }
    return pieces.count >= date_numbers && read_date(&pieces, order, seconds) &&
           add_time(&pieces, date_numbers, seconds);
}
