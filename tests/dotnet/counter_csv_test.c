#include "format/counter_csv.h"

#include <math.h>
#include <string.h>

#include "base/buffer.h"
#include "format/csv.h"
#include "format/timestamp.h"
#include "support/unit.h"

#define HEADING "Timestamp,Provider,Counter Name,Counter Type,Mean/Increment\n"
#define LOG DEFER(counter_log_deinit) struct counter_log

static struct error *read_text(const char *text, const char *process, struct counter_log *log)
{
    assert_true(counter_csv_recognise(text, strlen(text)));
    return counter_csv_read(text, strlen(text), process, log);
}

static void assert_near(double value, double expected)
{
    if (!(fabs(value - expected) < 1e-3))
        fail_msg("%f is not %f", value, expected);
}

static double last(const struct counter_log *log, enum counter counter)
{
    return vec_last(&log->samples)->values[counter];
}

TEST(old_names_are_scaled_and_rates_summed)
{
    LOG log = {0};
    assert_ok(read_text(
        HEADING "1/31/2026 11:59:59 PM,System.Runtime,GC Heap Size (MB),Metric,1.5\n"
                "1/31/2026 11:59:59 PM,System.Runtime,Allocation Rate (B / 2 sec),Rate,100\n"
                "1/31/2026 11:59:59 PM,Other,Working Set (MB),Metric,7\n"
                "2/1/2026 12:00:01 AM,System.Runtime,GC Heap Size (MB),Metric,2.25\n"
                "2/1/2026 12:00:02 AM,System.Runtime,Allocation Rate (B / 2 sec),Rate,50\n",
        NULL, &log));
    assert_int_equal(log.samples.count, 2);
    assert_near(vec_last(&log.samples)->seconds, 2);
    assert_near(last(&log, COUNTER_HEAP), 2250000);
    assert_near(last(&log, COUNTER_ALLOCATED), 150);
    assert_true(isnan(log.samples.items[0].values[COUNTER_WORKING_SET]));
}

TEST(new_names_give_the_same_counters)
{
    static const char *const generations[] = {"gen0", "gen1", "gen2", "loh", "poh"};
    DEFER(buffer_deinit) struct buffer text = {0};
    buffer_puts(&text, HEADING);
    for (int second = 0; second < 2; second++) {
        for (int i = 0; i < 5; i++) {
            static const char row[] =
                "2026-01-31 10:00:0%d,System.Runtime,dotnet.gc.%s[gc.heap.generation=%s],%s,%d\n";
            const char *tag = generations[i];
            buffer_printf(&text, row, second, "last_collection.heap.size (By)", tag, "Metric", 200);
            buffer_printf(&text, row, second, "last_collection.heap.fragmentation.size (By)", tag,
                          "Metric", 50);
            if (i < 3)
                buffer_printf(&text, row, second, "collections ({collection} / 1 sec)", tag, "Rate",
                              1);
        }
    }
    LOG log = {0};
    assert_ok(read_text(text.data, NULL, &log));
    assert_near(last(&log, COUNTER_HEAP), 1000);
    assert_near(last(&log, COUNTER_FRAGMENTATION), 0.25);
    assert_near(last(&log, COUNTER_GEN0_COLLECTIONS), 6);
    assert_near(last(&log, COUNTER_GEN2_COLLECTIONS), 2);
}

TEST(commas_that_nobody_quoted)
{
    LOG log = {0};
    assert_ok(read_text(HEADING
                        "01/02/2026, 11:59:59 pm,System.Runtime,Working Set (MB),Metric,1,125\n"
                        "02/02/2026, 12:00:04 am,System.Runtime,Working Set (MB),Metric,2,500\n",
                        NULL, &log));
    assert_near(vec_last(&log.samples)->seconds, 5);
    assert_near(last(&log, COUNTER_WORKING_SET), 2500000);
    assert_string_equal(log.notes.items[0], "Took the day to come first in the dates.");
}

TEST(a_spreadsheet_drops_the_seconds)
{
    static const int minutes[] = {0, 1, 1, 1, 2, 2};
    DEFER(buffer_deinit) struct buffer text = {0};
    buffer_puts(&text, "sep=;\nTimestamp;Provider;Counter Name;Counter Type;Mean/Increment\n");
    for (size_t i = 0; i < COUNT_OF(minutes); i++)
        buffer_printf(&text, "31.01.2026 10:0%d;System.Runtime;LOH Size (B);Metric;1.00%zu.000\n",
                      minutes[i], i);
    LOG log = {0};
    assert_ok(read_text(text.data, NULL, &log));
    for (size_t i = 0; i < COUNT_OF(minutes); i++) {
        assert_near(log.samples.items[i].seconds, 20.0 * (double)i);
        assert_near(log.samples.items[i].values[COUNTER_LOH], 1e6 + 1e3 * (double)i);
    }
}

static const char perfmon[] =
    "\"(PDH-CSV 4.0) (UTC)(0)\",\"\\\\H\\Process(_Total)\\Private Bytes\","
    "\"\\\\H\\Process(w3wp)\\Private Bytes\",\"\\\\H\\Process(w3wp#1)\\Working Set - Private\","
    "\"\\\\H\\Process(w3wp#1)\\Private Bytes\",\"\\\\H\\.NET CLR Memory(w3wp#1)\\Allocated "
    "Bytes/sec\"\n"
    "\"01/31/2026 10:00:00.250\",\"1000\",\"10\",\"1\",\"20\",\" \"\n"
    "\"01/31/2026 10:00:15.750\",\"9000\",\"11\",\"2\",\"90\",\"2.000\"\n";

TEST(one_process_of_a_performance_monitor_log)
{
    LOG likeliest = {0};
    assert_ok(read_text(perfmon, NULL, &likeliest));
    assert_string_equal(likeliest.process, "w3wp#1");
    assert_int_equal(likeliest.notes.count, 1);
    assert_near(last(&likeliest, COUNTER_PRIVATE), 90);
    assert_near(last(&likeliest, COUNTER_ALLOCATED), 31);
    LOG named = {0};
    assert_ok(read_text(perfmon, "W3WP", &named));
    assert_near(last(&named, COUNTER_PRIVATE), 11);
    LOG absent = {0};
    assert_fails_with(read_text(perfmon, "sql", &absent), "no process 'sql'");
}

TEST(bad_logs_name_the_line)
{
    static const char *const cases[][2] = {
        {HEADING, "no values"},
        {HEADING "10:00:00,System.Runtime,LOH Size (B),Metric,many\n", "line 2: 'many'"},
        {HEADING "45/45/2026 10:00,System.Runtime,LOH Size (B),Metric,1\n", "line 2: '45/45"},
        {"time,working_set_bytes\n10:00,1\n10:00,2\n", "same time"},
        {"time,working_set_bytes\n10:00,1,5\n", "line 2 has more cells"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        LOG log = {0};
        assert_fails_with(read_text(cases[i][0], NULL, &log), cases[i][1]);
    }
}

TEST(any_prefix_of_a_log_is_safe)
{
    size_t read = 0;
    for (size_t size = 0; size < sizeof perfmon; size++) {
        LOG log = {0};
        SCOPED(error_free) struct error *err = counter_csv_read(perfmon, size, NULL, &log);
        read += !err;
        assert_true(err || log.samples.count);
    }
    assert_true(read > 0);
}

TEST(spellings_of_one_moment)
{
    static const char *const spellings[] = {
        "2026-01-31T13:04:05Z",
        "2026-01-31 14:04:05.000+01:00",
        "2026-01-31T07:34:05-0530",
        "31.01.2026 13:04:05",
        "31. 1. 2026 13.04.05",
        "31/01/26 1:04:05 p. m.",
        "2026/1/31 下午 01:04:05",
        "2026년 1월 31일 오후 1:04:05",
        "31-Jan-2026 13:04:05",
        "Saturday, January 31, 2026 1:04:05 PM",
        "Sat Jan 31 13:04:05 2026",
        "20260131T130405",
        "20260131130405",
        "1769864645",
        "1769864645000",
        "46053,54450231481",
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        double seconds = 0;
        if (!timestamp_parse(spellings[i], DATE_DAY_FIRST, &seconds) ||
            fabs(seconds - 1769864645) > 0.01)
            fail_msg("%s gave %f", spellings[i], seconds);
    }
}

TEST(spellings_of_one_number)
{
    static const char *const spellings[] = {"1234567.5",   "1,234,567.5", "1.234.567,50",
                                            "1 234 567,5", "1’234’567.5", "1,2345675E+06"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        double value;
        assert_true(csv_number(spellings[i], csv_decimal_mark(spellings[i]), &value));
        assert_near(value, 1234567.5);
    }
    assert_int_equal(csv_decimal_mark("1,234"), 0);
}

UNIT_TESTS(counter_csv, cmocka_unit_test(old_names_are_scaled_and_rates_summed),
           cmocka_unit_test(new_names_give_the_same_counters),
           cmocka_unit_test(commas_that_nobody_quoted),
           cmocka_unit_test(a_spreadsheet_drops_the_seconds),
           cmocka_unit_test(one_process_of_a_performance_monitor_log),
           cmocka_unit_test(bad_logs_name_the_line), cmocka_unit_test(any_prefix_of_a_log_is_safe),
           cmocka_unit_test(spellings_of_one_moment), cmocka_unit_test(spellings_of_one_number));
