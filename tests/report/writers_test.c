#include "support/unit.h"

#include "report/json.h"
#include "report/text.h"

TEST(json_is_valid_for_any_bytes)
{
    char written[128] = "";
    FILE *stream = fmemopen(written, sizeof written, "w");
    struct json json = json_begin_document(stream);
    json_begin_array(&json, "a");
    json_string(&json, NULL, "\"\n\xff\xc3\xa9");
    json_string(&json, NULL, NULL);
    json_address(&json, NULL, 255);
    json_end_array(&json);
    json_end_document(&json);
    fclose(stream);
    assert_string_equal(written,
                        "{\"schema\":1,\"a\":[\"\\\"\\u000a\\ufffd\xc3\xa9\",null,\"0xff\"]}\n");
}

TEST(a_frame_cannot_carry_escape_codes)
{
    char written[128] = "";
    struct text text = {.stream = fmemopen(written, sizeof written, "w")};
    text_frame(&text, &(struct frame){.module = "app",
                                      .function = "f\033[2J",
                                      .file = "/s/a.c",
                                      .line = 7,
                                      .has_offset = true,
                                      .offset = 16});
    fclose(text.stream);
    assert_string_equal(written, "app!f\\x1b[2J+0x10 at a.c:7");
}

TEST(only_the_format_ends_a_line)
{
    char written[128] = "";
    struct text text = {.stream = fmemopen(written, sizeof written, "w")};
    text_print(&text, "\n%s\n%-3s|%c%c\n", "a\nb\r", "\n", '\n', 0);
    text_own_lines(&text, "c\n\033\n");
    fclose(text.stream);
    assert_string_equal(written, "\na\\x0ab\\x0d\n\\x0a  |\\x0a\\x00\nc\n\\x1b\n");
}

TEST(quantities)
{
    assert_string_equal(text_bytes(1536).string, "1.5 KB");
    assert_string_equal(text_duration(250000000).string, "250 ms");
    assert_string_equal(text_count(1234567).string, "1,234,567");
}

UNIT_TESTS(writers, cmocka_unit_test(json_is_valid_for_any_bytes),
           cmocka_unit_test(a_frame_cannot_carry_escape_codes),
           cmocka_unit_test(only_the_format_ends_a_line), cmocka_unit_test(quantities));
