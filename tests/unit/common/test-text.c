#include "common/text.h"
#include "tests/unit/test.h"

TEST(controls_and_stray_bytes_are_escaped) {
    assert_string_equal(PRINTABLE("é\x1b[2J\n\xff\xc2\x9b"), "é\\x1b[2J\\x0a\\xff\\u009b");
}

TEST(every_character_survives_a_round_trip) {
    for (uint32_t c = 0; c <= 0x10ffff; c += 7) {
        _cleanup_buffer_ struct buffer encoded = {0};
        uint32_t decoded = 0;

        utf8_append(&encoded, c);
        int r = utf8_decode(encoded.data, encoded.size, &decoded);
        if (c >= 0xd800 && c <= 0xdfff) {
            assert_int_equal(r, -EILSEQ);
            continue;
        }
        assert_int_equal(r, encoded.size);
        assert_int_equal(decoded, c);
        assert_int_equal(utf8_decode(encoded.data, encoded.size - 1, &decoded), -EAGAIN);
    }
}

TEST(a_copy_never_ends_inside_a_character) {
    char small[5];

    TEXT_COPY(small, "aéé");
    assert_string_equal(small, "aé");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(controls_and_stray_bytes_are_escaped),
        cmocka_unit_test(every_character_survives_a_round_trip),
        cmocka_unit_test(a_copy_never_ends_inside_a_character),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
