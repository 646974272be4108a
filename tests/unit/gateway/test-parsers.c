/* Seeded properties of what the gateway parses: commands, forms, events and names on the hub. */
#include "client/lease/request.h"
#include "common/http/multipart.h"
#include "common/hub-name.h"
#include "common/random.h"
#include "common/text.h"
#include "gateway/catalog/words.h"
#include "gateway/relay/relay.h"
#include "tests/unit/test.h"

#define N_ROUNDS 5000

static void append_random(struct buffer *out, uint64_t *seed, const char *alphabet) {
    buffer_puts(out, "");
    for (uint64_t n = random_next(seed) % 24; n > 0; n--)
        buffer_putc(out, alphabet[random_next(seed) % strlen(alphabet)]);
}

TEST(quoted_words_come_back) {
    for (uint64_t round = 0, seed = 1; round < N_ROUNDS; round++) {
        _cleanup_buffer_ struct buffer first = {0}, second = {0}, line = {0};
        _cleanup_(words_done) struct words words = {0}, unquoted = {0};

        append_random(&first, &seed, "a '\"\\$#~|;\t\xff");
        append_random(&second, &seed, "a '\"\\$#~|;\t\xff");
        shell_quote(&line, buffer_string(&first));
        buffer_puts(&line, " \t");
        shell_quote(&line, buffer_string(&second));

        assert_int_equal(words_split(&words, line.data, NULL), 0);
        assert_int_equal(words.count, 2);
        assert_string_equal(words.items[0], buffer_string(&first));
        assert_string_equal(words.items[1], buffer_string(&second));
        assert_in_range(-words_split(&unquoted, buffer_string(&first), NULL), 0, EINVAL);
    }
}

TEST(a_field_is_found_after_any_file_and_never_in_half_a_form) {
    static const char type[] = "Multipart/Form-Data; charset=\"a;b\"; boundary=\"xy\"";

    for (uint64_t round = 0, seed = 2; round < N_ROUNDS; round++) {
        _cleanup_buffer_ struct buffer form = {0};

        buffer_puts(&form,
                    "--xy\r\nContent-Disposition: form-data; filename=\"model\"; name=f\r\n\r\n");
        append_random(&form, &seed, "\r\n-x");
        buffer_puts(&form,
                    "\r\n--xy\r\ncontent-disposition: form-data; name=model\r\n\r\nm\r\n--xy");

        _cleanup_free_ char *value = multipart_field(type, &form, "model");
        assert_string_equal(value, "m");
        buffer_truncate(&form, random_next(&seed) % form.size);
        assert_null(multipart_field(type, &form, "model"));
    }
}

TEST(an_event_is_whole_only_with_its_blank_line) {
    for (uint64_t round = 0, seed = 3; round < N_ROUNDS; round++) {
        const char *newline = round % 2 ? "\r\n" : "\n";
        _cleanup_buffer_ struct buffer text = {0};

        buffer_printf(&text, "event: e%sdata: {\"n\":%sdata: 7}%s%s", newline, newline, newline,
                      newline);
        size_t size = text.size;
        append_random(&text, &seed, "\r\nd:");

        _cleanup_json_ cJSON *json = event_parse(text.data, size);
        assert_int_equal(json_get_u64(json, "n", 0), 7);
        assert_int_equal(event_size(text.data, text.size), size);
        assert_int_equal(event_size(text.data, random_next(&seed) % size), 0);
    }
}

TEST(a_name_on_the_hub_stays_inside_the_cache) {
    unsigned n_names = 0;

    for (uint64_t round = 0, seed = 4; round < UINT64_C(10) * N_ROUNDS; round++) {
        _cleanup_buffer_ struct buffer text = {0};
        struct hub_name name;

        append_random(&text, &seed, "aaB1./:-");
        if (hub_name_parse(buffer_string(&text), &name, NULL) < 0)
            continue;
        n_names++;
        assert_non_null(startswith(text.data, name.repository));
        assert_ptr_equal(strchr(name.repository, '/'), strrchr(name.repository, '/'));
        assert_true(name.repository[0] != '.' && !strstr(name.repository, "/."));
    }
    assert_true(n_names > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quoted_words_come_back),
        cmocka_unit_test(a_field_is_found_after_any_file_and_never_in_half_a_form),
        cmocka_unit_test(an_event_is_whole_only_with_its_blank_line),
        cmocka_unit_test(a_name_on_the_hub_stays_inside_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
