#include "support/unit.h"

#include "base/decode.h"

#define ASSERT_DECODES(bytes, expected) assert_decodes(bytes, sizeof(bytes) - 1, expected)

static void assert_decodes(const char *bytes, size_t size, const char *expected)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    assert_true(decode_is_text(bytes, size));
    decode_text(bytes, size, &text);
    assert_string_equal(buffer_text(&text), expected);
}

TEST(encodings_are_recognised)
{
    ASSERT_DECODES("", "");
    ASSERT_DECODES("\xef\xbb\xbfn\xc3\xa9", "n\u00e9");
    ASSERT_DECODES("n\xe9 \x80", "n\u00e9 \u20ac");
    ASSERT_DECODES("\xff\xfen\0\x3d\xd8\x00\xde", "n\U0001f600");
    ASSERT_DECODES("\xfe\xff\0n\xd8\x3d", "n\ufffd");
    ASSERT_DECODES("o\0k\0", "ok");
    ASSERT_DECODES("\0o\0k", "ok");
}

TEST(line_ends_colours_and_spaces_become_plain)
{
    ASSERT_DECODES("1\r\n2\r3\r\r\n4\n\n5", "1\n2\n3\n4\n\n5");
    ASSERT_DECODES("\x1b[1;31mred\x1b(B\x1b[m \x1b]0;title\ax\x1b[", "red x");
    ASSERT_DECODES("a\u200cb \u06cc\u200c\u0631", "ab \u06cc\u200c\u0631");
    ASSERT_DECODES("1\u00a02\u30003\u200b\t4", "1 2 3\t4");
}

TEST(binary_data_is_not_text)
{
    static const char zeroes[256];
    assert_false(decode_is_text(zeroes, sizeof zeroes));
    assert_false(decode_is_text("\177ELF\2\1\1\0\0\0\0\0\0\0\0\0", 16));
}

UNIT_TESTS(decode, cmocka_unit_test(encodings_are_recognised),
           cmocka_unit_test(line_ends_colours_and_spaces_become_plain),
           cmocka_unit_test(binary_data_is_not_text));
