#include "support/unit.h"

#include "base/cursor.h"
#include "base/strings.h"
#include "base/unicode.h"

TEST(a_cursor_failure_sticks)
{
    struct cursor c = cursor_over("\x01\x02\x03", 3);
    assert_int_equal(cursor_le16(&c), 0x201);
    assert_int_equal(cursor_le32(&c), 0);
    assert_int_equal(cursor_u8(&c), 0);
    assert_true(c.failed);
    assert_int_equal(c.pos, 2);
}

TEST(a_cursor_stays_inside_its_data)
{
    struct cursor c = cursor_over("abc", 3);
    assert_true(cursor_slice(&c, 2, UINT64_MAX).failed);
    assert_int_equal(cursor_slice(&c, 1, 2).data[0], 'b');
    assert_string_equal(cursor_string(&c), "");
    assert_true(c.failed);
}

TEST(variable_length_numbers)
{
    struct cursor c = cursor_over("\xe5\x8e\x26\x80", 4);
    assert_int_equal(cursor_uleb(&c), 624485);
    assert_int_equal(cursor_uleb(&c), 0);
    assert_true(c.failed);
}

TEST(wildcards)
{
    assert_true(wildcard_match("*::operator[]", "std::map::operator[]", false));
    assert_true(wildcard_match("k?rnel*", "KERNEL32", true));
    assert_false(wildcard_match("a*b", "abc", false));
    assert_false(wildcard_match("a?", "a", false));
}

TEST(suggestions_are_close_or_absent)
{
    struct suggestion near = {.typed = "thraeds"};
    suggestion_offer(&near, "record");
    assert_null(near.best);
    suggestion_offer(&near, "threads");
    assert_string_equal(near.best, "threads");
}

TEST(utf8_rejects_overlong_and_cut_sequences)
{
    uint32_t code;
    assert_int_equal(utf8_decode("\xe2\x82\xac", 3, &code), 3);
    assert_int_equal(code, 0x20ac);
    assert_int_equal(utf8_decode("\xe2\x82\xac", 2, &code), 0);
    assert_int_equal(utf8_decode("\xc0\x80", 2, &code), 0);
    assert_int_equal(utf8_decode("\xed\xa0\x80", 3, &code), 0);
}

TEST(utf16_pairs_are_joined_and_halves_replaced)
{
    static const uint16_t units[] = {'a', 0xe9, 0x20ac, 0xd83d, 0xde00, 0xde00, 'b', 0xd83d};
    DEFER(buffer_deinit) struct buffer text = {0};
    utf16_append(&text, units, 0);
    utf16_append(&text, units, COUNT_OF(units));
    assert_string_equal(buffer_text(&text), "a\u00e9\u20ac\U0001f600\ufffdb\ufffd");
}

UNIT_TESTS(reading, cmocka_unit_test(utf16_pairs_are_joined_and_halves_replaced),
           cmocka_unit_test(a_cursor_failure_sticks),
           cmocka_unit_test(a_cursor_stays_inside_its_data),
           cmocka_unit_test(variable_length_numbers), cmocka_unit_test(wildcards),
           cmocka_unit_test(suggestions_are_close_or_absent),
           cmocka_unit_test(utf8_rejects_overlong_and_cut_sequences));
