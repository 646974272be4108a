#include "common/text.h"
#include "common/units.h"
#include "inference/tokenizer/split.h"
#include "tests/unit/test.h"

static int append_word(const char *word, size_t size, void *userdata) {
    buffer_append(userdata, word, size);
    buffer_putc(userdata, '|');
    return 0;
}

/* `words` is the text, with a bar after each word. */
static void assert_splits(const char *rule, const char *words) {
    _cleanup_buffer_ struct buffer text = {0}, result = {0};
    struct splitter *splitter = NULL;

    for (const char *c = words; *c; c++)
        if (*c != '|')
            buffer_putc(&text, *c);

    assert_int_equal(splitter_new(split_rule_find(rule), &splitter), 0);
    assert_int_equal(splitter_run(splitter, text.data, text.size, append_word, &result), 0);
    splitter_free(splitter);
    assert_string_equal(buffer_string(&result), words);
}

TEST(the_rules_differ_on_digits_case_and_newlines) {
    assert_splits("gpt-2", "I|'|M| McCoy|'s| | 12345|.|\n|/(|a|");
    assert_splits("smollm", "I|'|M| McCoy|'s|  |1|2|3|4|5|.|\n|/(|a|");
    assert_splits("llama-bpe", "I|'M| McCoy|'s| | |123|45|.\n|/(|a|(b|");
    assert_splits("qwen2", "I|'M| McCoy|'s| | |1|2|3|4|5|.\n|/(|a|(b|");
    assert_splits("tekken", "I|'M| Mc|Coy|'s| | |1|2|3|4|5|.\n/|(a|(b|");
    assert_splits("smaug-bpe", "I|'M| McCoy|'s| | |123|45|.\n|/(|a|(b|");
    assert_splits("gpt-4o", "I'M| Mc|Coy's| | |123|45|.\n/|(a|(b|");
}

TEST(only_the_later_qwen_rule_keeps_marks_in_their_word) {
    assert_splits("qwen2", "क|िस|ी|");
    assert_splits("qwen35", "किसी|");
}

TEST(a_stray_byte_is_a_word) {
    assert_splits("qwen2", "caf|\xc3| né|\xff|\xe6|\xb8|");
}

/* Quadratic time would make these take hours. */
TEST(very_long_runs_are_split) {
    static const char *const rules[] = {"gpt-2",  "smollm", "llama-bpe", "qwen2",
                                        "qwen35", "tekken", "gpt-4o"};
    static const char runs[] = " \nAa1!\xff";

    for (size_t i = 0; i < ELEMENTSOF(rules); i++) {
        _cleanup_buffer_ struct buffer words = {0};
        _cleanup_free_ char *text = malloc(MIB);
        struct splitter *splitter = NULL;

        assert_non_null(text);
        for (size_t j = 0; j < MIB; j++)
            text[j] = runs[j * strlen(runs) / MIB];
        assert_int_equal(splitter_new(split_rule_find(rules[i]), &splitter), 0);
        assert_int_equal(splitter_run(splitter, text, MIB, append_word, &words), 0);
        splitter_free(splitter);
        assert_true(words.size > MIB);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rules_differ_on_digits_case_and_newlines),
        cmocka_unit_test(only_the_later_qwen_rule_keeps_marks_in_their_word),
        cmocka_unit_test(a_stray_byte_is_a_word),
        cmocka_unit_test(very_long_runs_are_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
