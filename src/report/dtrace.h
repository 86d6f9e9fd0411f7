// DTrace's output, column for column, because people's scripts parse it.
#pragma once

#include "locks/d/session.h"
#include "report/text.h"

struct dtrace_printer {
    struct text *text;
    const struct d_program *program;
    bool has_heading;
};

// These suit a struct d_listener whose context is the printer.
void dtrace_begin_record(void *context, const struct d_record *record);
void dtrace_end_record(void *context);
void dtrace_print_values(void *context, const struct d_action *action, const uint8_t *values);
void dtrace_print_table(void *context, const struct d_action *action, const struct d_table *table);

// -l, and with `verbose` -lv.
void dtrace_list_heading(struct text *text);
void dtrace_list_probes(struct text *text, const struct d_probes *probes, uint64_t chosen,
                        bool verbose);

// For the files of this report.
void dtrace_print_histogram(struct text *text, const struct d_totals *totals,
                            const struct d_row *row);
// As "%*.*s". Only a string that the script itself spells out may end a line.
void dtrace_print_string(const struct dtrace_printer *printer, int width, int precision,
                         const char *string);
void dtrace_print_stack(const struct dtrace_printer *printer, struct d_type type,
                        const uint8_t *slot);
// The format's plain conversions take the slots in turn, and its %@ ones the line's rows.
void dtrace_print_format(const struct dtrace_printer *printer, const struct d_format *format,
                         const struct d_line *line, const struct d_table *table);
