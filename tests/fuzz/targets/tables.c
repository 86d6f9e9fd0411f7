// What `leak` reads as text: a log of counters or saved tables of types, then an earlier report.
#include "format/counter_csv.h"
#include "format/type_table.h"
#include "fuzz/reports.h"

static bool add_counters(struct leak *leak, struct cursor text)
{
    DEFER(counter_log_deinit) struct counter_log log = {0};
    if (!fuzz_ok(counter_csv_read(text.data, text.size, NULL, &log)))
        return false;
    ASSERT(log.samples.count);
    for (size_t i = 1; i < log.samples.count; i++)
        ASSERT(log.samples.items[i - 1].seconds <= log.samples.items[i].seconds);
    leak_add_counters(leak, &log.samples);
    return true;
}

FUZZ_TARGET(tables)
{
    struct cursor input = cursor_over(data, size), text = fuzz_part(&input);
    DEFER(type_tables_deinit) type_tables tables = {0};
    DEFER(leak_deinit) struct leak leak = {0};
    if (type_tables_recognise(text.data, text.size)) {
        if (!fuzz_ok(type_tables_read(text.data, text.size, &tables)))
            return;
        fuzz_report_heap(vec_last(&tables));
        vec_each (table, &tables)
            leak_add_heap(&leak, table, (double)(table - tables.items));
    } else if (!counter_csv_recognise(text.data, text.size) || !add_counters(&leak, text)) {
        return;
    }
    DEFER(baseline_deinit) struct baseline baseline = {0};
    fuzz_offer_part("earlier.json", &input);
    fuzz_report_leak(&leak, fuzz_ok(baseline_read("earlier.json", &baseline)) ? &baseline : NULL);
}
