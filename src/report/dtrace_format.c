// printf() and printa() with a format.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/buffer.h"
#include "locks/d/names.h"
#include "report/dtrace.h"

static void print_padded(const struct dtrace_printer *printer, const struct d_conversion *item,
                         const char *string)
{
    int width = strchr(item->flags, '-') ? -item->width : item->width;
    dtrace_print_string(printer, width, item->precision, string);
}

static void print_integer(struct text *text, const struct d_conversion *item, struct d_type type,
                          uint64_t value)
{
    char letter = item->letter == 'p' ? 'x' : item->letter;
    bool is_decimal = letter == 'd' || letter == 'i';
    // A size such as the l of %ld never cuts a value short; h does, since it asks to.
    if (item->size && item->size < 4)
        type = D_INTEGER_TYPE(item->size, is_decimal);
    else if (!is_decimal)
        type.is_signed = false;
    char format[32];
    snprintf(format, sizeof format, "%%%s*.*ll%c", item->flags,
             is_decimal && !type.is_signed ? 'u' : letter);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" // built from checked flags and letters
    text_print(text, format, item->width, item->precision, (unsigned long long)d_wrap(type, value));
#pragma GCC diagnostic pop
}

static void print_escaped(const struct dtrace_printer *printer, const struct d_conversion *item,
                          const char *string)
{
    static const char special[] = "\a\b\f\n\r\t\v\\\"", letters[] = "abfnrtv\\\"";
    DEFER(buffer_deinit) struct buffer escaped = {0};
    for (; *string; string++) {
        const char *known = strchr(special, *string);
        if (known)
            buffer_printf(&escaped, "\\%c", letters[known - special]);
        else
            buffer_printf(&escaped, *string < ' ' || *string > '~' ? "\\%03o" : "%c",
                          (unsigned char)*string);
    }
    print_padded(printer, item, buffer_text(&escaped));
}

static void print_date(const struct dtrace_printer *printer, const struct d_conversion *item,
                       int64_t ns)
{
    time_t seconds = ns / 1000000000;
    struct tm parts;
    char date[64] = "";
    if (localtime_r(&seconds, &parts))
        strftime(date, sizeof date, "%Y %b %e %T", &parts);
    print_padded(printer, item, date);
}

static void print_slot(const struct dtrace_printer *printer, const struct d_conversion *item,
                       struct d_type type, const uint8_t *slot)
{
    uint64_t word = d_word(slot);
    if (item->letter == 'S')
        print_escaped(printer, item, (const char *)slot);
    else if (type.kind == D_STRING)
        print_padded(printer, item, (const char *)slot);
    else if (item->letter == 'k')
        dtrace_print_stack(printer, type, slot);
    else if (item->letter == 'a' || item->letter == 's')
        print_padded(printer, item, d_names_kernel(printer->program->names, type.kind, word));
    else if (item->letter == 'c' && word == '\n')
        text_print(printer->text, "\n");
    else if (item->letter == 'c')
        print_padded(printer, item, (char[]){(char)word, '\0'});
    else if (item->letter == 'Y')
        print_date(printer, item, (int64_t)word);
    else
        print_integer(printer->text, item, type, word);
}

struct slots {
    const struct d_type *type;
    const uint8_t *value;
};

static int take_width(struct slots *slots)
{
    int64_t width = (int64_t)d_word(slots->value);
    slots->value += d_slot_size(*slots->type++);
    return (int)MAX(MIN(width, D_MAX_WIDTH), -D_MAX_WIDTH);
}

void dtrace_print_format(const struct dtrace_printer *printer, const struct d_format *format,
                         const struct d_line *line, const struct d_table *table)
{
    struct slots slots = {line->keys->types, line->tuple};
    size_t column = 0;
    for (size_t i = 0; i < format->count; i++) {
        struct d_conversion item = format->items[i];
        fputs(item.text, printer->text->stream); // the script's own, so it may hold escape codes
        item.width = item.width == D_FROM_ARGUMENT ? take_width(&slots) : MAX(item.width, 0);
        if (item.precision == D_FROM_ARGUMENT)
            item.precision = take_width(&slots);
        if (item.is_aggregate) {
            const struct d_totals *totals = table->columns[column];
            if (totals->aggregation->function >= D_QUANTIZE)
                dtrace_print_histogram(printer->text, totals, line->rows[column]);
            else
                print_integer(printer->text, &item, D_INT64,
                              d_row_value(totals, line->rows[column], 0));
            column += column + 1 < table->column_count;
        } else if (item.letter) {
            print_slot(printer, &item, *slots.type, slots.value);
            slots.value += d_slot_size(*slots.type++);
        }
    }
}
