#include "common/array.h"
#include "tests/unit/test.h"

/* AddressSanitizer is what sees a capacity that is too small. */
TEST(appending_and_removing_in_any_order_keeps_every_item) {
    _cleanup_free_ size_t *items = NULL;
    size_t n_items = 0, first = 0;

    for (size_t round = 1; round < 100; round++) {
        for (size_t i = 0; i < round; i++)
            assert_int_equal(ARRAY_APPEND(items, n_items, first + n_items), 0);
        for (size_t n = round * 7 % (n_items + 1); n > 0; n--, first++)
            ARRAY_REMOVE(items, n_items, 0);
        for (size_t i = 0; i < n_items; i++)
            assert_int_equal(items[i], first + i);
    }
}

TEST(reserving_doubles_and_never_shrinks) {
    _cleanup_free_ int *items = NULL;
    size_t capacity = 0;

    assert_int_equal(ARRAY_RESERVE(items, capacity, 10), 0);
    assert_int_equal(ARRAY_RESERVE(items, capacity, 11), 0);
    assert_int_equal(ARRAY_RESERVE(items, capacity, 1), 0);
    assert_int_equal(capacity, 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(appending_and_removing_in_any_order_keeps_every_item),
        cmocka_unit_test(reserving_doubles_and_never_shrinks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
