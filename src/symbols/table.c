#include "symbols/table.h"

#include <string.h>

#include "base/order.h"

enum {
    NESTING_REACH = 64, // how many symbols may lie between an address and the start of its own
};

void symbol_table_deinit(struct symbol_table *table)
{
    vec_deinit(&table->symbols);
}

// A radix sort: with 100,000 symbols, qsort would be the largest cost of a whole report.
static void sort_by_address(struct table_symbol *symbols, size_t count)
{
    uint64_t varying = 0;
    for (size_t i = 0; i < count; i++)
        varying |= symbols[i].address ^ symbols[0].address;
    SCOPED(free) struct table_symbol *spare = xreallocarray(NULL, count, sizeof *spare);
    struct table_symbol *from = symbols, *to = spare;
    for (unsigned shift = 0; shift < 64 && varying >> shift; shift += 8) {
        size_t next[257] = {0};
        for (size_t i = 0; i < count; i++)
            next[(from[i].address >> shift & 0xff) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            next[digit] += next[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[next[from[i].address >> shift & 0xff]++] = from[i];
        struct table_symbol *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != symbols)
        memcpy(symbols, from, count * sizeof *symbols);
}

void symbol_table_finish(struct symbol_table *table)
{
    struct table_symbol *symbols = table->symbols.items;
    size_t count = table->symbols.count;
    if (!count)
        return;
    sort_by_address(symbols, count);
    uint64_t following = UINT64_MAX;
    for (size_t i = count; i-- > 0;) {
        if (i + 1 < count && symbols[i + 1].address != symbols[i].address)
            following = symbols[i + 1].address;
        if (symbols[i].runs_on)
            symbols[i].size = (uint32_t)MIN(symbols[i].size, following - symbols[i].address);
    }
}

// Negative when `a` is the name that a programmer is likelier to have written.
static int compare_aliases(const struct table_symbol *a, const struct table_symbol *b)
{
    int order = COMPARE(b->is_verbatim, a->is_verbatim);
    if (!order)
        order = COMPARE(a->is_local, b->is_local);
    if (!order)
        order = COMPARE(strspn(a->name, "_"), strspn(b->name, "_"));
    if (!order)
        order = COMPARE(strcspn(a->name, "@"), strcspn(b->name, "@"));
    return order ? order : strcmp(a->name, b->name);
}

static bool is_label(const struct table_symbol *symbol)
{
    return symbol->runs_on || !symbol->size;
}

const struct table_symbol *symbol_table_covering(const struct symbol_table *table, uint64_t address)
{
    const struct table_symbol *symbols = table->symbols.items, *best = NULL;
    size_t low = vec_count_up_to(&table->symbols, address, address);
    for (size_t i = low; i-- > 0;) {
        const struct table_symbol *symbol = &symbols[i];
        bool settled = best && !is_label(best);
        if (settled ? symbol->address != best->address : low - i > NESTING_REACH)
            break;
        if (address - symbol->address >= MAX(symbol->size, 1))
            continue;
        // A symbol with a size of its own wins over a label inside it.
        if (!best || is_label(symbol) < is_label(best) ||
            (is_label(symbol) == is_label(best) && compare_aliases(symbol, best) < 0))
            best = symbol;
    }
    return best;
}
