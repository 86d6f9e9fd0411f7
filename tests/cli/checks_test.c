#include <string.h>

#include "cli/checks/settings.h"
#include "support/unit.h"

// Empties the result for the next use. Anything short of ok must come with a remedy.
static void expect(struct check_result *result, enum check_status status, const char *words)
{
    assert_int_equal(result->status, status);
    assert_non_null(strstr(buffer_text(&result->detail), words));
    assert_int_equal(result->remedy.size == 0, status == CHECK_OK);
    check_result_deinit(result);
    *result = (struct check_result){0};
}

TEST(yama_scopes)
{
    static const struct {
        const char *scope;
        bool capable;
        enum check_status status;
        const char *words;
    } cases[] = {
        {NULL, false, CHECK_OK, "your own"},
        {"0", false, CHECK_OK, "your own"},
        {"1", false, CHECK_LIMITED, "ptrace_scope is 1"},
        {"2", false, CHECK_UNAVAILABLE, "ptrace_scope is 2"},
        {"2", true, CHECK_OK, "any user's"},
        {"3", true, CHECK_UNAVAILABLE, "nobody"},
    };
    struct check_result result = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        settings_judge_yama(cases[i].scope, cases[i].capable, &result);
        expect(&result, cases[i].status, cases[i].words);
    }
}

TEST(core_patterns)
{
    static const struct {
        const char *pattern;
        enum check_status status;
        const char *words;
    } cases[] = {
        {"core", CHECK_OK, "working folder"},
        {"/tmp/core.%p", CHECK_OK, "/tmp/core.%p"},
        {"/no/such/folder/core", CHECK_UNAVAILABLE, "missing"},
        {"|/lib/systemd/systemd-coredump %P %c", CHECK_OK, "/var/lib/systemd/coredump"},
        {"|/usr/share/apport/apport -p%p", CHECK_LIMITED, "Apport"},
        {"|/bin/false", CHECK_LIMITED, "/bin/false"},
        {"", CHECK_UNAVAILABLE, "empty"},
        {NULL, CHECK_UNAVAILABLE, "cannot be read"},
    };
    struct check_result result = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        settings_judge_core_pattern(cases[i].pattern, &result);
        expect(&result, cases[i].status, cases[i].words);
    }
}

TEST(core_limits)
{
    struct check_result result = {0};
    settings_judge_core_limit(0, "core", &result);
    expect(&result, CHECK_UNAVAILABLE, "no core");
    settings_judge_core_limit(1 << 20, "core", &result);
    expect(&result, CHECK_LIMITED, "1.0 MB");
    settings_judge_core_limit(UINT64_MAX, "core", &result);
    expect(&result, CHECK_OK, "any size");
    settings_judge_core_limit(0, "|/bin/keeper %p", &result);
    expect(&result, CHECK_OK, "does not apply");
    settings_judge_core_limit(0, "|/bin/keeper %p %c", &result);
    expect(&result, CHECK_UNAVAILABLE, "no core");
}

UNIT_TESTS(checks, cmocka_unit_test(yama_scopes), cmocka_unit_test(core_patterns),
           cmocka_unit_test(core_limits));
