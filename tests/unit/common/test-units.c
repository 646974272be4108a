#include "common/units.h"
#include "tests/unit/test.h"

TEST(sizes_read_as_people_type_them) {
    static const char *const spellings[] = {"2048", "2G", "2 GiB", "2gb", "2048 M", "2.0G"};
    uint64_t bytes;

    for (size_t i = 0; i < ELEMENTSOF(spellings); i++) {
        assert_int_equal(parse_size(spellings[i], MIB, &bytes), 0);
        assert_int_equal(bytes, 2 * GIB);
    }
    assert_int_equal(parse_size("99999999T", 1, &bytes), -ERANGE);
}

TEST(durations_read_as_people_type_them) {
    static const char *const spellings[] = {"90", "90s", "1.5m", "1m 30s", "1m30s", "90000ms"};
    usec_t usec;

    for (size_t i = 0; i < ELEMENTSOF(spellings); i++) {
        assert_int_equal(parse_duration(spellings[i], &usec), 0);
        assert_int_equal(usec, 90 * USEC_PER_SEC);
    }
    assert_int_equal(parse_duration("forever", &usec), 0);
    assert_int_equal(usec, USEC_INFINITY);
}

TEST(doubtful_quantities_are_refused) {
    static const char *const bad[] = {"",    "-1",    "1,5", "1e3", "0x10",
                                      "nan", "1.2.3", "5 x", "1h30"};
    uint64_t value;

    for (size_t i = 0; i < ELEMENTSOF(bad); i++) {
        assert_int_equal(parse_u64(bad[i], &value), -EINVAL);
        assert_int_equal(parse_size(bad[i], 1, &value), -EINVAL);
        assert_int_equal(parse_duration(bad[i], &value), -EINVAL);
    }
}

TEST(figures_are_written_for_reading) {
    assert_string_equal(FORMAT_BYTES(0), "0 B");
    assert_string_equal(FORMAT_BYTES(1536 * MIB), "1.5 GiB");
    assert_string_equal(FORMAT_BYTES(BYTES_UNKNOWN), "unknown");
    assert_string_equal(FORMAT_DURATION(125 * USEC_PER_SEC), "2m 05s");
    assert_string_equal(FORMAT_TIMESTAMP(USEC_PER_DAY + 5), "1970-01-02T00:00:00.000005Z");
}

TEST(a_timestamp_is_read_back_as_it_was_written) {
    const usec_t written_usec = UINT64_C(1700000000123456);
    usec_t usec = 0;

    assert_int_equal(parse_timestamp(FORMAT_TIMESTAMP(written_usec), &usec), 0);
    assert_int_equal(usec, written_usec);
    assert_int_equal(parse_timestamp("1970-01-01T00:00:02Z", &usec), 0);
    assert_int_equal(usec, 2 * USEC_PER_SEC);
    assert_int_equal(parse_timestamp("2024-01-01T00:00:00+01:00", &usec), -EINVAL);
    assert_int_equal(parse_timestamp("", &usec), -EINVAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_timestamp_is_read_back_as_it_was_written),
        cmocka_unit_test(sizes_read_as_people_type_them),
        cmocka_unit_test(durations_read_as_people_type_them),
        cmocka_unit_test(doubtful_quantities_are_refused),
        cmocka_unit_test(figures_are_written_for_reading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
