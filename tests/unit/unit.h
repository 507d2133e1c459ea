/* What every unit test includes: cmocka, and macros that define and run tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* base/error.h has a function of this name. */
#undef fail

#define TEST(name) static void name(void **state __attribute__((unused)))

#define assert_within(actual, expected, tolerance)                                                           \
    assert_in_range(actual, (expected) - (tolerance), (expected) + (tolerance))

#define RUN_TESTS(...)                                                                                       \
    int main(void)                                                                                           \
    {                                                                                                        \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                                     \
        return cmocka_run_group_tests_name(__FILE__, tests, NULL, NULL);                                     \
    }
