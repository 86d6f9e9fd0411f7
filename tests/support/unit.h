// Unit tests: a file named *_test.c ends with UNIT_TESTS(group, cmocka_unit_test(f), ...).
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"
#include "base/registry.h"

struct unit_group {
    const char *name;
    const struct CMUnitTest *tests;
    size_t count;
};

DECLARE_REGISTRY(unit_groups, struct unit_group);

#define UNIT_TESTS(name, ...)                                                                      \
    static const struct CMUnitTest tests[] = {__VA_ARGS__};                                        \
    static const struct unit_group group = {#name, tests, COUNT_OF(tests)};                        \
    REGISTER(unit_groups, group)

// Defines a test function. cmocka's state argument is not used here.
#define TEST(name) static void name(void **state __attribute__((unused)))

// Both free the error.
void assert_ok(struct error *err);
void assert_fails_with(struct error *err, const char *part_of_message);
