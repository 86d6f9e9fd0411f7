#include "format/csv.h"

#include <math.h>
#include <string.h>

#include "base/strings.h"

#define DIGITS "0123456789"

// Returns where the next cell starts, or NULL.
static char *cut_cell(char *cell, char separator)
{
    char *from = cell, *to = cell;
    while (*from != separator && (*from == ' ' || *from == '\t'))
        from++;
    from += string_starts(from, "=\""); // how spreadsheets are told to keep a cell as text
    bool quoted = *from == '"';
    for (from += quoted; *from && (quoted || *from != separator); from++) {
        if (quoted && *from == '"' && from[1] != '"') {
            quoted = false;
            continue;
        }
        from += quoted && *from == '"';
        *to++ = *from;
    }
    char *next = *from ? from + 1 : NULL;
    while (to > cell && (to[-1] == ' ' || to[-1] == '\t'))
        to--;
    *to = '\0';
    return next;
}

void csv_split(char *line, char separator, string_vec *cells)
{
    cells->count = 0;
    for (char *cell = line, *next; cell; cell = next) {
        next = cut_cell(cell, separator);
        vec_push(cells, cell + strspn(cell, " "));
    }
}

bool csv_is_blank(const char *cell)
{
    static const char *const blanks[] = {"",   "-",   "–",    "—",    "NaN",
                                         "NA", "N/A", "#N/A", "null", "none"};
    for (size_t i = 0; i < COUNT_OF(blanks); i++)
        if (!strcasecmp(cell, blanks[i]))
            return true;
    return false;
}

char csv_decimal_mark(const char *cell)
{
    const char *first = strpbrk(cell, ".,"), *last = first;
    if (!first)
        return 0;
    for (const char *next; (next = strpbrk(last + 1, ".,"));)
        last = next;
    if (first != last)
        return *first != *last ? *last : *first == '.' ? ',' : '.';
    cell += *cell == '-';
    bool could_group = first > cell && first - cell <= 3 && *cell != '0' &&
                       strspn(first + 1, DIGITS) == 3 && !first[4];
    return could_group ? 0 : *first;
}

bool csv_number(const char *cell, char decimal_mark, double *out)
{
    char plain[64];
    size_t length = 0;
    cell += *cell == '\''; // another way to keep a cell as text
    for (; *cell && length < sizeof plain - 1; cell++) {
        if (*cell == decimal_mark)
            plain[length++] = '.';
        else if (strchr(DIGITS "+-eE", *cell))
            plain[length++] = *cell;
        else if (!strchr(".,' ’", *cell))
            return false;
    }
    plain[length] = '\0';
    char *end;
    *out = strtod(plain, &end);
    return !*cell && length && !*end && isfinite(*out);
}
