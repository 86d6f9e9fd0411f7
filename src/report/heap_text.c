#include <math.h>

#include "report/heap.h"

enum {
    SHOWN_DUPLICATES = 10,
    SHOWN_TEXT = 60,
};

struct quantity heap_amount(double value, bool in_bytes, bool sign)
{
    struct quantity quantity = {"?"};
    if (!(fabs(value) < 0x1p63))
        return quantity;
    uint64_t whole = (uint64_t)llround(fabs(value));
    const char *prefix = value < 0 ? "-" : sign && value > 0 ? "+" : "";
    if (!in_bytes && whole < 10 && value != round(value))
        snprintf(quantity.string, sizeof quantity.string, "%s%.2g", prefix, fabs(value));
    else
        snprintf(quantity.string, sizeof quantity.string, "%s%.30s", prefix,
                 (in_bytes ? text_bytes(whole) : text_count(whole)).string);
    return quantity;
}

void path_text(struct text *text, const struct path *path)
{
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(vec_deinit) string_vec lines = {0};
    path_lines(path, &arena, &lines);
    vec_each (line, &lines)
        text_print(text, "  %s%s\n", line == lines.items ? "" : "-> ", *line);
}

static void write_notes(struct text *text, const struct census *census)
{
    vec_each (note, &census->notes)
        text_styled(text, TEXT_FAINT, "note: %s\n", *note);
}

static void write_summary(struct text *text, const struct census *census)
{
    text_styled(text, TEXT_STRONG, "%s in %s %sobjects", text_bytes(census->total.bytes).string,
                text_count(census->total.count).string, census->live_only ? "live " : "");
    if (!census->live_only && census->knows_live)
        text_print(text, ", of which %s is garbage",
                   text_bytes(census->total.bytes - census->live.bytes).string);
    else if (!census->live_only)
        text_print(text, ", garbage included");
    if (census->committed)
        text_print(text, "; %s committed", text_bytes(census->committed).string);
    text_print(text, "%s%s\n", census->runtime ? "; " : "", census->runtime ? census->runtime : "");
    write_notes(text, census);
}

static void write_generations(struct text *text, const struct census *census)
{
    if (census->by_generation[GENERATION_UNKNOWN].count == census->total.count &&
        !census->free_bytes[GENERATION_UNKNOWN])
        return;
    text_styled(text, TEXT_FAINT, "\n%-10s %13s %10s %10s %14s\n", "generation", "objects", "size",
                "free", "fragmentation");
    for (enum generation generation = 0; generation < GENERATION_COUNT; generation++) {
        struct tally tally = census->by_generation[generation];
        uint64_t gaps = census->free_bytes[generation];
        if (tally.count || gaps)
            text_print(text, "%-10s %13s %10s %10s %13.0f%%\n", generation_name(generation),
                       text_count(tally.count).string, text_bytes(tally.bytes).string,
                       text_bytes(gaps).string, 100 * census_fragmentation(census, generation));
    }
}

static void write_rest(struct text *text, size_t shown, size_t all)
{
    if (shown < all)
        text_styled(text, TEXT_FAINT, "and %s more types (--all shows them)\n",
                    text_count(all - shown).string);
}

static void write_types(struct text *text, const struct census *census, size_t rows,
                        bool by_generation)
{
    text_styled(text, TEXT_FAINT, "\n%13s %10s%s", "objects", "size",
                census->has_retained ? "   retained" : "");
    for (enum generation generation = 0; generation < GENERATION_COUNT; generation++)
        if (by_generation && census->by_generation[generation].count)
            text_styled(text, TEXT_FAINT, " %10s", generation_name(generation));
    text_styled(text, TEXT_FAINT, "  type\n");
    for (size_t row = 0; row < MIN(rows, census->types.count); row++) {
        const struct census_type *type = &census->types.items[row];
        text_print(text, "%13s %10s", text_count(type->total.count).string,
                   text_bytes(type->total.bytes).string);
        if (census->has_retained)
            text_print(text, " %10s", text_bytes(type->retained).string);
        for (enum generation generation = 0; generation < GENERATION_COUNT; generation++)
            if (by_generation && census->by_generation[generation].count)
                text_print(text, " %10s", text_bytes(type->by_generation[generation].bytes).string);
        text_print(text, "  %s\n", type->name);
    }
    if (!census->types.count)
        text_print(text, "no type matches\n");
    write_rest(text, rows, census->types.count);
}

static void write_holders(struct text *text, const struct census *census)
{
    vec_each (holder, &census->holders) {
        text_styled(text, TEXT_STRONG, "\n%s (%.0f%%) is retained by one %s",
                    text_bytes(holder->retained).string,
                    100 * (double)holder->retained / (double)MAX(census->live.bytes, 1),
                    holder->path.steps[holder->path.count - 1].type);
        if (holder->holds)
            text_print(text, ", through %s of %s", text_count(holder->held_count).string,
                       holder->holds);
        text_print(text, "\n");
        path_text(text, &holder->path);
    }
}

static void write_quoted(struct text *text, const struct duplicate *duplicate)
{
    DEFER(buffer_deinit) struct buffer line = {0};
    const char *at = duplicate->text;
    for (; *at && (line.size < SHOWN_TEXT || (*at & 0xc0) == 0x80); at++)
        if (*at == '\n' || *at == '\t')
            buffer_puts(&line, *at == '\n' ? "\\n" : "\\t");
        else
            buffer_putc(&line, *at);
    text_print(text, "\"%s\"%s\n", buffer_text(&line), *at || duplicate->cut ? "..." : "");
}

static void write_duplicates(struct text *text, const struct census *census, size_t rows)
{
    text_styled(text, TEXT_STRONG, "\nDuplicate strings waste %s\n",
                text_bytes(census->duplicate_waste).string);
    if (census->duplicates.count)
        text_styled(text, TEXT_FAINT, "%13s %10s  %s\n", "copies", "wasted", "text");
    for (size_t row = 0; row < MIN(rows, census->duplicates.count); row++) {
        const struct duplicate *duplicate = &census->duplicates.items[row];
        text_print(text, "%13s %10s  ", text_count(duplicate->count).string,
                   text_bytes(duplicate->wasted).string);
        write_quoted(text, duplicate);
    }
}

void census_text(struct text *text, const struct census *census, size_t rows, bool by_generation)
{
    write_summary(text, census);
    write_generations(text, census);
    write_types(text, census, rows, by_generation);
    write_holders(text, census);
    if (census->has_strings)
        write_duplicates(text, census, rows == SIZE_MAX ? rows : MIN(rows, SHOWN_DUPLICATES));
}

static void write_row(struct text *text, const struct diff *diff, const struct diff_row *row)
{
    text_print(text, "%12s %12s %12s %10s", text_count(row->sides[DIFF_BEFORE].count).string,
               text_count(row->sides[DIFF_AFTER].count).string,
               heap_amount((double)row->count_growth, false, true).string,
               heap_amount((double)row->bytes_growth, true, true).string);
    if (diff->has_idle)
        text_print(text, " %12s %10s", heap_amount((double)row->count_stayed, false, true).string,
                   heap_amount((double)row->bytes_stayed, true, true).string);
    text_print(text, "  %s\n", row->name);
}

void diff_text(struct text *text, const struct diff *diff, size_t rows)
{
    const struct diff_row *total = &diff->total;
    text_styled(text, TEXT_STRONG, "%s went from %s to %s (%s)",
                diff->live_only ? "Live objects" : "Objects, garbage included,",
                text_bytes(total->sides[DIFF_BEFORE].bytes).string,
                text_bytes(total->sides[DIFF_AFTER].bytes).string,
                heap_amount((double)total->bytes_growth, true, true).string);
    if (diff->has_idle)
        text_styled(text, TEXT_STRONG, "; %s stayed at rest",
                    text_bytes(MAX(total->bytes_stayed, 0)).string);
    text_print(text, "\n");
    vec_each (note, &diff->notes)
        text_styled(text, TEXT_FAINT, "note: %s\n", *note);
    if (!diff->rows.count) {
        text_print(text, "No type changed.\n");
        return;
    }
    text_styled(text, TEXT_FAINT, "\n%12s %12s %12s %10s%s  type\n", "before", "after", "grew by",
                "size", diff->has_idle ? "       stayed       size" : "");
    for (size_t row = 0; row < MIN(rows, diff->rows.count); row++)
        write_row(text, diff, &diff->rows.items[row]);
    write_rest(text, rows, diff->rows.count);
}
