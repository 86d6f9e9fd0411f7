// Records, aggregations and the list of probes, in their default forms.
#include "report/dtrace.h"

#include <inttypes.h>

#include "base/strings.h"
#include "locks/d/names.h"

void dtrace_begin_record(void *context, const struct d_record *record)
{
    struct dtrace_printer *printer = context;
    if (printer->program->options.quiet)
        return;
    if (!printer->has_heading)
        text_print(printer->text, "%3s %6s %32s\n", "CPU", "ID", "FUNCTION:NAME");
    printer->has_heading = true;
    char name[64];
    snprintf(name, sizeof name, ":%s", printer->program->probes.items[record->probe].name);
    text_print(printer->text, "%3u %6u %32s ", record->cpu, record->probe + 1, name);
}

void dtrace_end_record(void *context)
{
    struct dtrace_printer *printer = context;
    if (!printer->program->options.quiet)
        text_print(printer->text, "\n");
}

void dtrace_print_stack(const struct dtrace_printer *printer, struct d_type type,
                        const uint8_t *slot)
{
    struct d_names *names = printer->program->names;
    bool is_user = type.kind == D_USTACK;
    text_print(printer->text, "\n");
    for (size_t at = is_user ? 8 : 0; at < type.size && d_word(slot + at); at += 8)
        text_print(printer->text, "%*s%s\n", (int)printer->program->options.stack_indent, "",
                   is_user ? d_names_user(names, (uint32_t)d_word(slot), d_word(slot + at))
                           : d_names_kernel(names, D_STACK, d_word(slot + at)));
}

void dtrace_print_string(const struct dtrace_printer *printer, int width, int precision,
                         const char *string)
{
    bool is_scripts = false;
    vec_each (own, &printer->program->own_lines)
        is_scripts |= string_equal(*own, string);
    SCOPED(free) char *padded = xasprintf("%*.*s", width, precision, string);
    if (is_scripts)
        text_own_lines(printer->text, padded);
    else
        text_print(printer->text, "%s", padded);
}

static void print_key(const struct dtrace_printer *printer, struct d_type type, const uint8_t *slot)
{
    static const int widths[] = {[1] = 3, [2] = 5, [4] = 8, [8] = 16};
    if (type.kind == D_STRING)
        text_print(printer->text, "  %-50s", (const char *)slot);
    else if (type.kind == D_STACK || type.kind == D_USTACK)
        dtrace_print_stack(printer, type, slot);
    else if (!d_is_scalar(type))
        text_print(printer->text, "  %-50s",
                   d_names_kernel(printer->program->names, type.kind, d_word(slot)));
    else
        text_print(printer->text, " %*" PRId64, widths[type.size], (int64_t)d_word(slot));
}

static void print_traced(const struct dtrace_printer *printer, struct d_type type,
                         const uint8_t *slot)
{
    static const int widths[] = {[1] = 3, [2] = 5, [4] = 10, [8] = 19};
    bool quiet = printer->program->options.quiet;
    if (type.kind == D_STRING && !quiet)
        text_print(printer->text, "  ");
    if (type.kind == D_STRING)
        dtrace_print_string(printer, quiet ? 0 : -33, -1, (const char *)slot);
    else if (!d_is_scalar(type))
        print_key(printer, type, slot);
    else if (type.is_signed)
        text_print(printer->text, "%s%*" PRId64, quiet ? "" : " ", quiet ? 0 : widths[type.size],
                   (int64_t)d_word(slot));
    else
        text_print(printer->text, "%s%*" PRIu64, quiet ? "" : " ",
                   quiet ? 0 : widths[type.size] + (type.size == 8), d_word(slot));
}

void dtrace_print_values(void *context, const struct d_action *action, const uint8_t *values)
{
    if (!action->format) {
        print_traced(context, action->values[0]->type, values);
        return;
    }
    struct d_tuple types;
    types.count = action->value_count;
    for (size_t i = 0; i < types.count; i++)
        types.types[i] = action->values[i]->type;
    dtrace_print_format(context, action->format, &(struct d_line){&types, values, NULL}, NULL);
}

static void print_line(const struct dtrace_printer *printer, const struct d_table *table,
                       const struct d_line *line)
{
    const uint8_t *slot = line->tuple;
    for (size_t i = 0; i < line->keys->count; slot += d_slot_size(line->keys->types[i++]))
        print_key(printer, line->keys->types[i], slot);
    for (size_t i = 0; i < table->column_count; i++) {
        const struct d_totals *totals = table->columns[i];
        if (totals->aggregation->function >= D_QUANTIZE)
            dtrace_print_histogram(printer->text, totals, line->rows[i]);
        else
            text_print(printer->text, " %16" PRId64, d_row_value(totals, line->rows[i], 0));
    }
    text_print(printer->text, "\n");
}

void dtrace_print_table(void *context, const struct d_action *action, const struct d_table *table)
{
    struct dtrace_printer *printer = context;
    if (action && !action->format)
        text_print(printer->text, "\n");
    vec_each (line, &table->lines) {
        if (action && action->format)
            dtrace_print_format(printer, action->format, line, table);
        else
            print_line(printer, table, line);
    }
}

static void print_attributes(struct text *text, const char *title, const char *stability,
                             const char *class)
{
    text_print(text,
               "\n\t%s Attributes\n\t\tIdentifier Names: %s\n\t\tData Semantics:   %s\n"
               "\t\tDependency Class: %s\n",
               title, stability, stability, class);
}

// A description is as stable as its least stable field, which is the module.
static void print_details(struct text *text, const struct d_probe *probe)
{
    print_attributes(text, "Probe Description", "Private", "Unknown");
    if (probe->arguments[0])
        print_attributes(text, "Argument", "Evolving", "ISA");
    else
        print_attributes(text, "Argument", probe->interval_ns ? "Evolving" : "Stable", "Common");
    text_print(text, "\n\tArgument Types\n");
    for (int i = 0; i < D_MAX_ARGUMENTS && probe->arguments[i]; i++)
        text_print(text, "\t\targs[%d]: %s\n", i, probe->arguments[i]);
    text_print(text, probe->arguments[0] ? "\n" : "\t\tNone\n\n");
}

void dtrace_list_heading(struct text *text)
{
    text_print(text, "%5s %10s %17s %33s %s\n", "ID", "PROVIDER", "MODULE", "FUNCTION", "NAME");
}

void dtrace_list_probes(struct text *text, const struct d_probes *probes, uint64_t chosen,
                        bool verbose)
{
    for (size_t i = 0; i < probes->count; i++) {
        const struct d_probe *probe = &probes->items[i];
        if (!(chosen & D_PROBE_BIT(i)))
            continue;
        text_print(text, "%5zu %10s %17s %33s %s\n", i + 1, probe->provider, probe->module, "",
                   probe->name);
        if (verbose)
            print_details(text, probe);
    }
}
