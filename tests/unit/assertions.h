/* Counts cmocka's assertions and prints the total at exit, so that tests/run-unit can tell a
 * program that checked something from one that did not. Include it after cmocka.h. */
#pragma once

#include <stdio.h>

/* Weak, so that the files of one program share it. */
__attribute__((weak)) _Atomic unsigned long n_assertions;

__attribute__((destructor)) static void print_assertion_count(void) {
    if (n_assertions > 0)
        (void)printf("[ ASSERTED ] %lu\n", n_assertions);
    n_assertions = 0;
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
