#include "common/api/body.h"
#include "common/random.h"
#include "common/text.h"
#include "tests/unit/test.h"

static int parse(const char *text, cJSON **ret) {
    _cleanup_buffer_ struct buffer body = {0};

    buffer_puts(&body, text);
    return api_body_parse(&body, ret);
}

static int on_id(int32_t id, void *out) {
    buffer_printf(out, "%d ", id);
    return 0;
}

static void expect_ids(const cJSON *list, bool kept_as_text, const char *expected) {
    _cleanup_buffer_ struct buffer ids = {0};

    assert_true(api_is_token_list(list));
    assert_int_equal(cJSON_IsRaw(list), kept_as_text);
    assert_int_equal(api_token_list_visit(list, on_id, &ids), 0);
    assert_string_equal(ids.data, expected);
}

TEST(token_lists_read_the_same_however_they_are_spelled) {
    _cleanup_json_ cJSON *json = NULL;

    assert_int_equal(parse("{\"prompt\": [ 1,\n20 ,2147483648, 99999999999999999999999 ],"
                           "\"input\": [[7], [7.0, 2e1, -1, 0.5, \"a\"], \"b\", []]}",
                           &json),
                     0);
    expect_ids(json_get(json, "prompt"), true, "1 20 -1 -1 ");

    const cJSON *input = json_get(json, "input");
    assert_false(api_is_token_list(input));
    expect_ids(cJSON_GetArrayItem(input, 0), true, "7 ");
    expect_ids(cJSON_GetArrayItem(input, 1), false, "7 20 -1 -1 -1 ");
    assert_false(api_is_token_list(cJSON_GetArrayItem(input, 2)));
    assert_false(api_is_token_list(cJSON_GetArrayItem(input, 3)));
}

/* A template takes a raw node for its own markup, so none may reach one from a client. */
TEST(other_lists_of_numbers_are_ordinary) {
    _cleanup_json_ cJSON *json = NULL;

    assert_int_equal(
        parse("{\"input\": [{\"enum\": [1]}], \"tools\": {\"prompt\": [2]}, \"a\": [3]}", &json),
        0);
    expect_ids(json_get(json_get(json, "input")->child, "enum"), false, "1 ");
    expect_ids(json_get(json_get(json, "tools"), "prompt"), false, "2 ");
    expect_ids(json_get(json, "a"), false, "3 ");
}

static int parse_list(const char *key, size_t n_items) {
    _cleanup_buffer_ struct buffer body = {0};
    _cleanup_json_ cJSON *json = NULL;

    buffer_printf(&body, "{\"%s\":[1", key);
    for (size_t i = 1; i < n_items; i++)
        buffer_puts(&body, ",1");
    buffer_puts(&body, "]}");
    return api_body_parse(&body, &json);
}

TEST(values_are_limited_but_token_ids_are_not) {
    assert_int_equal(parse_list("stop", API_BODY_VALUES_MAX - 2), 0);
    assert_int_equal(parse_list("stop", API_BODY_VALUES_MAX - 1), -E2BIG);
    assert_int_equal(parse_list("prompt", (size_t)API_BODY_VALUES_MAX * 2), 0);
}

TEST(nesting_is_limited) {
    for (int depth = JSON_DEPTH_MAX; depth <= JSON_DEPTH_MAX + 1; depth++) {
        _cleanup_buffer_ struct buffer text = {0};
        _cleanup_json_ cJSON *json = NULL;

        buffer_puts(&text, "{\"a\":");
        for (int i = 2; i < 2 * depth; i++)
            buffer_putc(&text, i <= depth ? '[' : ']');
        buffer_putc(&text, '}');
        assert_int_equal(parse(text.data, &json), depth > JSON_DEPTH_MAX ? -ELOOP : 0);
    }
}

TEST(a_damaged_body_gets_the_verdict_of_cjson) {
    static const char sample[] =
        "\xef\xbb\xbf {\"prompt\": [1, 23], \"input\": [[4],\"\\n\\u00e9\"],"
        "\"o\": {\"t\": true, \"n\": null, \"e\": [], \"x\": [-1.5e3, {}]}}\n";
    static const char characters[] = "{}[],:\" \n\\01-.ef";
    uint64_t seed = 1;
    unsigned n_valid = 0;

    for (int round = 0; round < 20000; round++) {
        _cleanup_json_ cJSON *json = NULL, *expected = NULL, *again = NULL;
        char text[sizeof(sample)];

        memcpy(text, sample, sizeof(sample));
        for (int i = 0; i < round % 4; i++)
            text[random_below(&seed, sizeof(sample) - 1)] =
                characters[random_below(&seed, sizeof(characters) - 1)];
        if (round % 50 == 1)
            text[random_below(&seed, sizeof(sample))] = '\0';

        int r = parse(text, &json);
        assert_int_equal(r, json_parse_object(text, strlen(text), &expected));
        if (r < 0)
            continue;

        /* Printing and parsing again turns the raw lists into ordinary ones. */
        _cleanup_free_ char *printed = json_format(json);
        assert_int_equal(json_parse_object(printed, strlen(printed), &again), 0);
        _cleanup_free_ char *ours = json_format(again), *theirs = json_format(expected);
        assert_string_equal(ours, theirs);
        n_valid++;
    }
    assert_in_range(n_valid, 6000, 14000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(token_lists_read_the_same_however_they_are_spelled),
        cmocka_unit_test(other_lists_of_numbers_are_ordinary),
        cmocka_unit_test(values_are_limited_but_token_ids_are_not),
        cmocka_unit_test(nesting_is_limited),
        cmocka_unit_test(a_damaged_body_gets_the_verdict_of_cjson),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
