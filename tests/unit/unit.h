/* Check, with tests that register themselves. Each runs in a process and a directory of its own. */
#pragma once

#include <check.h>
#include <string.h>

/* Check has an old macro of this name. */
#undef fail
#include "common/error.h"

void unit_register(const char *file, const TTest *test, int cases);

/* The body runs once for each `_i` below `cases`. */
#define TEST_EACH(name, cases)                                                                     \
    static const TTest *name;                                                                      \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        unit_register(__FILE__, name, (int)(cases));                                               \
    }                                                                                              \
    START_TEST(name)

#define TEST(name) TEST_EACH(name, 1)

/* For a call that takes `&error`. */
#define assert_succeeds(call) ck_assert_msg(call, "%s", error.text)
#define assert_fails(call, expected_code, words)                                                   \
    do {                                                                                           \
        ck_assert(!(call));                                                                        \
        ck_assert_msg(error.code == (expected_code) && strstr(error.text, words), "%s: %s",        \
                      error_code_name(error.code), error.text);                                    \
    } while (0)
