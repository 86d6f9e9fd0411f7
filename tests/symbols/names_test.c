#include "support/unit.h"
#include "symbols/demangle.h"
#include "symbols/table.h"

TEST(demangles)
{
    static const char *const cases[][2] = {
        {"pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"},
        {"__GI___lll_lock_wait", "__lll_lock_wait"},
        {"work.part.0.constprop.1.cold", "work"},
        {"main.main", "main.main"},
        {"_ZNKSt6vectorIiSaIiEE4sizeEv", "std::vector<int, std::allocator<int> >::size"},
        {"_Z3maxIiET_S0_S0_.isra.0", "max<int>"},
        {"_ZN4shop4nameB5cxx11Ev", "shop::name"},
        {"_ZN4shop5Queue4wait17h0123456789abcdefE.llvm.42", "shop::Queue::wait"},
        {"_ZN4shop4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
         "shop::main::{{closure}}"},
        {"_RNvNtCs1234_4shop5queue4wait", "shop::queue::wait"},
        {"_Znot_mangled", "_Znot_mangled"},
        {"", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        DEFER(buffer_deinit) struct buffer name = {0};
        demangle(cases[i][0], &name);
        assert_string_equal(buffer_text(&name), cases[i][1]);
    }
}

TEST(a_name_that_doubles_again_and_again_stays_as_it_is)
{
    DEFER(buffer_deinit) struct buffer raw = {0}, name = {0};
    buffer_puts(&raw, "_Z1fI1PIiiE");
    for (const char *last = "123456789ABCDEFGHIJKLMNOPQRSTUVWX"; *last; last++)
        buffer_printf(&raw, "S0_IS%c_S%c_E", *last, *last);
    buffer_puts(&raw, "Evv");
    demangle(raw.data, &name);
    assert_string_equal(name.data, raw.data);
}

static const char *name_at(const struct symbol_table *table, uint64_t address)
{
    const struct table_symbol *symbol = symbol_table_covering(table, address);
    return symbol ? symbol->name : "none";
}

TEST(finds_the_covering_symbol)
{
    DEFER(symbol_table_deinit) struct symbol_table table = {0};
    vec_push(&table.symbols, {0x7f0000002000, "assembly", 0x1000, .runs_on = true});
    vec_push(&table.symbols, {0x1000, "__read", 0x100});
    vec_push(&table.symbols, {0x1000, "rd", 0x100, .is_local = true});
    vec_push(&table.symbols, {0x1000, "read", 0x100});
    vec_push(&table.symbols, {0x1010, "label", 0x1000, .runs_on = true});
    vec_push(&table.symbols, {0x1020, "nested", 0x10});
    vec_push(&table.symbols, {0x7f0000002040, "next", 8});
    symbol_table_finish(&table);
    assert_string_equal(name_at(&table, 0xfff), "none");
    assert_string_equal(name_at(&table, 0x1018), "read");
    assert_string_equal(name_at(&table, 0x1028), "nested");
    assert_string_equal(name_at(&table, 0x10ff), "read");
    assert_string_equal(name_at(&table, 0x1100), "none");
    assert_string_equal(name_at(&table, 0x7f000000203f), "assembly");
    assert_string_equal(name_at(&table, 0x7f0000002048), "none");
}

UNIT_TESTS(symbol_names, cmocka_unit_test(demangles),
           cmocka_unit_test(a_name_that_doubles_again_and_again_stays_as_it_is),
           cmocka_unit_test(finds_the_covering_symbol));
