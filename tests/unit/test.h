/* cmocka, with the headers that it needs before it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/macro.h"
#include "tests/unit/assertions.h"

/* Defines a case. tests/run-unit takes a case defined in any other way for VOID. */
#define TEST(name)                         \
    static void name##_body(void **state); \
    static void name(void **state) {       \
        run_and_count(name##_body, state); \
    }                                      \
    static void name##_body(_unused_ void **state)
