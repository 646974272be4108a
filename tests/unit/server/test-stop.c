#include "common/text.h"
#include "inference/sample/stop.h"
#include "tests/unit/test.h"

#define STOPS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Feeds a byte at a time, and marks each release with a bar. */
static void check(const char *const *stops, const char *bytes, const char *expected, bool stopped) {
    _cleanup_(stop_filter_done) struct stop_filter filter = {.stops = stops};
    _cleanup_buffer_ struct buffer out = {0};
    int r = 0;

    for (; *bytes && r == 0; bytes++) {
        size_t size = out.size;

        r = stop_filter_feed(&filter, bytes, 1, &out);
        if (out.size > size)
            buffer_putc(&out, '|');
    }
    stop_filter_flush(&filter, &out);
    assert_int_equal(r, stopped);
    assert_string_equal(buffer_string(&out), expected);
}

TEST(characters_come_whole) {
    check(NULL, "a港🚢", "a|港|🚢|", false);
    check(NULL, "a\xe6\xb8", "a|", false);
    check(NULL, "\xe6z\x80", UTF8_REPLACEMENT "z|" UTF8_REPLACEMENT "|", false);
}

TEST(no_part_of_a_stop_string_is_sent) {
    check(STOPS("END"), "aENDb", "a|", true);
    check(STOPS("aab"), "aaab", "a|", true);
    check(STOPS("港湾"), "x港湾", "x|", true);
    check(STOPS("abcd", "bc"), "abcd", "a|", true);
}

TEST(a_false_start_is_released) {
    check(STOPS("END"), "ENxEN", "ENx|EN", false);
    check(STOPS("港"), "湾", "湾|", false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(characters_come_whole),
        cmocka_unit_test(no_part_of_a_stop_string_is_sent),
        cmocka_unit_test(a_false_start_is_released),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
