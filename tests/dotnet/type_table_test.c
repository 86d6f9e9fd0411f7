#include "format/type_table.h"

#include <string.h>

#include "format/type_name.h"
#include "support/unit.h"

#define TABLES DEFER(type_tables_deinit) type_tables
#define HEADING "          MT   Count  TotalSize Class Name\n"

static struct error *read_text(const char *text, type_tables *tables)
{
    assert_true(type_tables_recognise(text, strlen(text)));
    return type_tables_read(text, strlen(text), tables);
}

static void assert_type(const struct graph *graph, size_t index, const char *name, uint64_t count,
                        uint64_t bytes)
{
    assert_true(index < graph->types.count);
    assert_string_equal(graph->types.items[index].name, name);
    assert_int_equal(graph_type_total(&graph->types.items[index]).count, count);
    assert_int_equal(graph_type_total(&graph->types.items[index]).bytes, bytes);
}

TEST(the_old_layout_in_a_debugger_log)
{
    TABLES tables = {0};
    assert_ok(read_text("0:000> !dumpheap -stat -live\nStatistics:\n" HEADING
                        "00007ff8`1dc00f90        2       80 A.List`1[[A.B[], Sho\np]]\n"
                        "0000020000001230       10     4000      Free\n"
                        "00007ff81dc00000   206770 19494060 System.String\n"
                        "Total 206782 objects\nFragmented blocks larger than 0.5 MB:\n"
                        "000002000001 1.5MB 000002000003 System.Byte[]\n"
                        "0:000> !finalizequeue\n" HEADING
                        "00007ff81dc00000 1 24 A.File\nTotal 1 objects\n"
                        "0:000> !dumpheap -stat -type A.\n" HEADING
                        "00007ff81dc00000 5 120 A.File\nTotal 5 objects\n",
                        &tables));
    assert_int_equal(tables.count, 2);
    const struct graph *first = &tables.items[0], *second = &tables.items[1];
    assert_type(first, 0, "A.List<A.B[]>", 2, 80);
    assert_type(first, 1, "System.String", 206770, 19494060);
    assert_int_equal(first->free_space[GENERATION_UNKNOWN].bytes, 4000);
    assert_true(first->live_only && !first->warnings.count);
    assert_type(second, 0, "A.File", 5, 120);
    assert_true(!second->live_only && second->warnings.count);
}

TEST(the_new_layout_in_any_culture)
{
    static const char *const marks[] = {",", ".", "\u00a0", "\u202f", "’", ""};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        const char *m = marks[i];
        SCOPED(free)
        char *text = xasprintf(HEADING "7f6c1dc00f90 206%s770 19%s494%s060 System.String\n"
                                       "7f6c1dc00f98 100%s000 100%s000%s000 System.Byte[]\n"
                                       "Total 306%s770 objects, 1 bytes\n",
                               m, m, m, m, m, m, m);
        TABLES tables = {0};
        assert_ok(read_text(text, &tables));
        assert_type(tables.items, 0, "System.String", 206770, 19494060);
        assert_type(tables.items, 1, "System.Byte[]", 100000, 100000000);
        assert_int_equal(tables.items->warnings.count, 0);
    }
}

TEST(a_table_without_its_top_warns_and_without_its_end_fails)
{
    TABLES tail = {0};
    assert_ok(read_text("> 7f6c1dc00f90 5 120 A\n> Total 9 objects\n", &tail));
    assert_non_null(strstr(tail.items->warnings.items[0], "5 of its 9"));
    TABLES head = {0};
    assert_fails_with(read_text(HEADING "7f6c1dc00f90 5 120 A\n", &head), "cut short");
}

TEST(a_gcdump_report_gives_one_object_s_size)
{
    TABLES tables = {0};
    assert_ok(read_text("        179,096  GC Heap bytes\n          1,201  GC Heap objects\n\n"
                        "   Object Bytes     Count  Type\n"
                        "        131,096         1  System.Byte[] (Bytes > 100K)  [CoreLib.dll]\n"
                        "             40     1,000  Shop.Order  [Shop.dll]\n"
                        "             40       200  System.Byte[]  [CoreLib.dll]\n",
                        &tables));
    assert_type(tables.items, 0, "System.Byte[]", 201, 139096);
    assert_type(tables.items, 1, "Shop.Order", 1000, 40000);
    assert_string_equal(tables.items->types.items[1].module, "Shop.dll");
    assert_true(tables.items->live_only);
}

TEST(type_names_get_one_spelling)
{
    static const char *const cases[][2] = {
        {"D`2+Entry[[System.String, mscorlib],[L`1[[A, a]], b]][]",
         "D+Entry<System.String, L<A>>[]"},
        {"Entry[System.String,L`1[A[]]][,]", "Entry<System.String, L<A[]>>[,]"},
        {"D<A,B>[] (Bytes > 1K,Ptrs,ElemSize=8)", "D<A, B>[]"},
        {"Program+<>c__DisplayClass1_0", "Program+<>c__DisplayClass1_0"},
        {"[RCW A.B]", "[RCW A.B]"},
    };
    DEFER(buffer_deinit) struct buffer name = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(type_name_normalise(cases[i][0], &name), cases[i][1]);
}

UNIT_TESTS(type_table, cmocka_unit_test(the_old_layout_in_a_debugger_log),
           cmocka_unit_test(the_new_layout_in_any_culture),
           cmocka_unit_test(a_table_without_its_top_warns_and_without_its_end_fails),
           cmocka_unit_test(a_gcdump_report_gives_one_object_s_size),
           cmocka_unit_test(type_names_get_one_spelling));
