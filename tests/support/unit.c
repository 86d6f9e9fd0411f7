// usage: unit [--list | GROUP]
#include "support/unit.h"

#include <stdio.h>
#include <string.h>

void assert_ok(struct error *err)
{
    if (err)
        fail_msg("unexpected error: %s", err->message);
}

void assert_fails_with(struct error *err, const char *part_of_message)
{
    if (!err || !strstr(err->message, part_of_message))
        fail_msg("expected '%s', got '%s'", part_of_message, err ? err->message : "success");
    error_free(err);
}

int main(int argc, char **argv)
{
    int failed = 0, matched = 0;
    registry_each (group, unit_groups) {
        if (argc > 1 && strcmp(argv[1], "--list") == 0)
            puts(group->name);
        else if (argc == 1 || strcmp(argv[1], group->name) == 0)
            failed += _cmocka_run_group_tests(group->name, group->tests, group->count, NULL, NULL);
        else
            continue;
        matched++;
    }
    return failed || !matched;
}
