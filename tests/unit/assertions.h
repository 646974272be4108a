/* Counts cmocka's assertions and prints each case's count, so that tests/run-unit can tell a case
 * that checked something from one that did not. Include it after cmocka.h. */
#pragma once

#include <stdio.h>

/* Weak, so that the files of one program share it. */
__attribute__((weak)) _Atomic unsigned long n_assertions;

static inline void run_and_count(void (*body)(void **state), void **state) {
    n_assertions = 0;
    body(state);
    (void)printf("\n[ ASSERTED ] %lu\n", n_assertions);
}

static inline void count_assertion(void) {
    n_assertions++;
}

/* The functions behind cmocka's macros. A macro is not expanded again inside itself. */
#define _assert_true(...) (count_assertion(), _assert_true(__VA_ARGS__))
#define _assert_int_equal(...) (count_assertion(), _assert_int_equal(__VA_ARGS__))
#define _assert_int_not_equal(...) (count_assertion(), _assert_int_not_equal(__VA_ARGS__))
#define _assert_in_range(...) (count_assertion(), _assert_in_range(__VA_ARGS__))
#define _assert_float_equal(...) (count_assertion(), _assert_float_equal(__VA_ARGS__))
#define _assert_string_equal(...) (count_assertion(), _assert_string_equal(__VA_ARGS__))
#define _assert_memory_equal(...) (count_assertion(), _assert_memory_equal(__VA_ARGS__))
#define _assert_string_not_equal(...) (count_assertion(), _assert_string_not_equal(__VA_ARGS__))
#define _assert_memory_not_equal(...) (count_assertion(), _assert_memory_not_equal(__VA_ARGS__))
