#include "common/random.h"
#include "common/text.h"
#include "inference/grammar/matcher.h"
#include "tests/unit/grammar/walk.h"
#include "tests/unit/server/reply-properties.h"
#include "tests/unit/test.h"

static const char tools_text[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {"
    "\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}, \"b\": {\"type\": \"boolean\"},"
    "\"o\": {\"type\": \"object\"}, \"u\": {\"type\": [\"string\", \"null\"]}}}}},"
    "{\"function\": {\"name\": \"fg\"}}]";

/* Reasoning, content, and calls with their arguments. */
struct parts {
    struct buffer of[3];
};

static int on_text(enum reply_part part, const char *text, void *userdata) {
    assert_false(isempty(text));
    buffer_puts(&((struct parts *)userdata)->of[part], text);
    return 0;
}

static int on_call(const char *name, void *userdata) {
    buffer_printf(&((struct parts *)userdata)->of[REPLY_ARGUMENTS], ";%s", name);
    return 0;
}

enum {
    IN_THOUGHT = 1,
    NO_TOOLS = 2,
    IS_JSON = 4,
    UNFINISHED = 8, /* the parts are what has been passed on before the reply ends */
    MALFORMED = 16, /* the grammar would not have let the model write it */
};

/* Feeds the reply in pieces of every size. */
static void check(const char *family, unsigned flags, const char *reply, const char *reasoning,
                  const char *content, const char *calls) {
    _cleanup_json_ cJSON *tools = flags & NO_TOOLS ? NULL : cJSON_Parse(tools_text);
    _cleanup_(grammar_freep) struct grammar *grammar = NULL;
    const char *const expected[] = {reasoning, content, calls};
    const struct reply_format format = {thought_format_detect(family, false),
                                        call_format_detect(family), tools, flags & IS_JSON,
                                        flags & IN_THOUGHT ? START_IN_THOUGHT : START_MAY_THINK};
    struct error error;
    bool blames_tool;

    assert_int_equal(
        reply_grammar_new(&format, &(struct reply_rules){0}, &grammar, &blames_tool, &error), 0);
    if (grammar &&
        grammar_matches(grammar, reply, strlen(reply)) == !!(flags & (MALFORMED | UNFINISHED)))
        fail_msg("the grammar is wrong about %s", reply);

    for (size_t step = 1; step <= strlen(reply); step += 1 + step / 8) {
        struct parts parts = {0};
        _cleanup_(reply_parser_done) struct reply_parser parser = {format, on_text, on_call,
                                                                   &parts};

        for (size_t i = 0; i < strlen(reply); i += step) {
            _cleanup_free_ char *piece = strndup(reply + i, step);
            assert_int_equal(reply_parser_feed(&parser, piece), 0);
        }
        if (!(flags & UNFINISHED))
            assert_int_equal(reply_parser_finish(&parser), 0);
        for (size_t i = 0; i < ELEMENTSOF(expected); i++) {
            assert_string_equal(buffer_string(&parts.of[i]), expected[i]);
            buffer_done(&parts.of[i]);
        }
    }
}

TEST(thinking_is_kept_apart) {
    check(QWEN, 0, "<think>\nOne.\n\nTwo.\n</think>\n\n  Three.\n", "One.\n\nTwo.", "  Three.\n",
          "");
    check(QWEN, 0, "\n<think>\n\n</think>\n\nYes", "", "Yes", "");
    check(QWEN, IN_THOUGHT, "Hm.</think>Yes", "Hm.", "Yes", "");
    check(QWEN, 0, "<think>Cut sho</thi", "Cut sho</thi", "", "");
    check(MISTRAL, 0, "[THINK]Hm.[/THINK]Yes", "Hm.", "Yes", "");
    check(QWEN, 0, "<think><tool_call>{\"name\": \"f\"}</tool_call></think>No",
          "<tool_call>{\"name\": \"f\"}</tool_call>", "No", "");
}

TEST(plain_text_passes) {
    check(QWEN, 0, " Say <think> or <tool and a < b <", "", "Say <think> or <tool and a < b <", "");
    check(QWEN, 0, "<thin", "", "<thin", "");
    check(QWEN, NO_TOOLS, "<tool_call>{\"name\": \"f\"}</tool_call>", "",
          "<tool_call>{\"name\": \"f\"}</tool_call>", "");
}

TEST(a_marker_inside_a_json_answer_is_text) {
    check(QWEN, IS_JSON, "<think>Hm</think>\n\n{\"a\": \"<tool_call>\"}", "Hm",
          "{\"a\": \"<tool_call>\"}", "");
    check(HARMONY, IS_JSON, "<|channel|>final <|constrain|>json<|message|>{\"a\":\"<|end|>\"}", "",
          "{\"a\":\"<|end|>\"}", "");
    check(QWEN, IS_JSON | MALFORMED, "<think>It may not end here", "It may not end here", "", "");
}

TEST(json_calls_keep_their_spelling) {
    check(QWEN, 0,
          "Wait.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": 12345678901234567890}}\n"
          "</tool_call>\n<tool_call>{\"name\":\"fg\",\"arguments\":{}}</tool_call>\n",
          "", "Wait.", ";f{\"n\": 12345678901234567890};fg{}");
    check(QWEN, 0,
          "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"\\\"}</tool_call>\"}}</tool_call>",
          "", "", ";f{\"s\": \"\\\"}</tool_call>\"}");
}

TEST(tagged_calls_take_their_types_from_the_tool) {
    check(CODER, 0,
          "<tool_call>\n<function=f>\n<parameter=s>\n "
          "12\n\n</parameter>\n<parameter=n>\n12\n</parameter>\n"
          "<parameter=b>\nTrue\n</parameter>\n<parameter=o>\n{\"a\": [1]}\n</parameter>\n"
          "<parameter=u>\nNone\n</parameter>\n</function>\n</tool_call>",
          "", "", ";f{\"s\":\" 12\\n\",\"n\":12,\"b\":true,\"o\":{\"a\": [1]},\"u\":null}");
    check(CODER, 0,
          "<function=f>\n<parameter=n>\n007\n</parameter>\n<parameter=u>\n3\n</parameter>\n</"
          "function>",
          "", "", ";f{\"n\":\"007\",\"u\":\"3\"}");
    check(CODER, 0, "So:\n<function=f>\n</function>\n</tool_call>", "", "So:", ";f{}");
}

TEST(gemmas_calls_become_json) {
    check(GEMMA, 0,
          "<|channel>thought\nHm.<channel|><|tool_call>call:f{o:{a b:[1,{c:true}],d:{}},"
          "s:<|\"|>a\"\n,b:}<|\"|>}<tool_call|><|tool_call>call:fg{}<tool_call|>",
          "Hm.", "", ";f{\"o\":{\"a b\":[1,{\"c\":true}],\"d\":{}},\"s\":\"a\\\"\\n,b:}\"};fg{}");
    check(GEMMA, 0, "<|channel>thought\nHm.<|tool_call>call:f{}<tool_call|>", "Hm.", "", ";f{}");
    check(GEMMA, 0, "Yes.<|channel>thought\n<channel|><channel|>", "", "Yes.", "");
}

TEST(harmonys_headers_say_what_follows) {
    check(
        HARMONY, 0,
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        "Hm.", "Yes.", "");
    check(HARMONY, 0,
          "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
          "<|channel|>commentary to=functions.fg <|constrain|>json<|message|>{\"a\":1}",
          "", "Wait.", ";fg{\"a\":1}");
    check(HARMONY, 0, " to=functions.f<|channel|>commentary json<|message|>{}", "", "", ";f{}");
    check(HARMONY, NO_TOOLS, "No header at all", "", "No header at all", "");
}

TEST(llamas_call_is_the_whole_reply) {
    check(LLAMA, 0, "{\"name\": \"f\", \"parameters\": {\"n\": 1}}", "", "", ";f{\"n\": 1}");
    check(LLAMA, 0, "<|python_tag|>{\"type\": \"function\", \"name\": \"fg\", \"parameters\": {}}",
          "", "", ";fg{}");
    check(LLAMA, 0, "{\"name\": \"f\", \"age\": 3}", "", "{\"name\": \"f\", \"age\": 3}", "");
}

TEST(mistral_has_three_forms) {
    check(NEMO, 0,
          "[TOOL_CALLS][{\"name\": \"f\", \"arguments\": {\"n\": 1}, \"id\": \"abcDEF123\"}, "
          "{\"name\": \"fg\", \"arguments\": {}}]",
          "", "", ";f{\"n\": 1};fg{}");
    check(MISTRAL, 0, "So[TOOL_CALLS]f[CALL_ID]abcDEF123[ARGS]{\"n\": 1}[TOOL_CALLS]fg[ARGS]{}", "",
          "So", ";f{\"n\": 1};fg{}");
}

TEST(arguments_are_passed_on_before_the_call_ends) {
    check(QWEN, UNFINISHED, "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"lo", "", "",
          ";f{\"s\": \"lo");
    check(CODER, UNFINISHED, "<function=f>\n<parameter=u>\nlong text\n</par", "", "",
          ";f{\"u\":\"long text");
    check(GEMMA, UNFINISHED, "<|tool_call>call:f{s:<|\"|>lo<|", "", "", ";f{\"s\":\"lo");
}

TEST(text_that_is_no_call_is_not_lost) {
    check(QWEN, MALFORMED, "<tool_call>{\"name\": </tool_call> and", "",
          "<tool_call>{\"name\": </tool_call> and", "");
    check(MISTRAL, MALFORMED, "[TOOL_CALLS]other[ARGS]{}", "", "[TOOL_CALLS]other[ARGS]{}", "");
}

static void judge_text(const struct reply_judge *judge, const char *text, size_t *n_calls) {
    const char *broken = reply_judge_check(judge, text, n_calls);

    if (broken)
        fail_msg("%s: %s", broken, text);
}

TEST(seeded_calls_of_each_grammar_are_read_as_valid_json) {
    uint64_t seed = 1;

    for (size_t family = 0; family < N_FAMILIES; family++) {
        _cleanup_(reply_judge_done) struct reply_judge judge;
        size_t n_calls = 0;

        reply_judge_init(&judge, family, true);
        for (int i = 0; i < 40; i++) {
            _cleanup_buffer_ struct buffer text = {0};

            assert_int_not_equal(grammar_walk(judge.replies, &seed, &text), -EDEADLK);
            judge_text(&judge, text.data, &n_calls);
        }
        assert_in_range(n_calls, 5, 1000);
    }
}

TEST(seeded_mixtures_of_markers_and_text_are_read_alike_in_any_pieces) {
    static const char *const plain[] = {"a", " ", "\n", "<", "{", "}", "\"", "f", "é"};
    uint64_t seed = 2;

    for (size_t family = 0; family < N_FAMILIES; family++) {
        _cleanup_(reply_judge_done) struct reply_judge judge, forced;
        const char *markers[REPLY_MARKERS_MAX + 1];
        size_t n_markers = 0, n_calls = 0;

        reply_judge_init(&judge, family, false);
        reply_judge_init(&forced, family, true);
        for (reply_format_markers(&judge.format, markers); markers[n_markers];)
            n_markers++;
        if (n_markers == 0)
            abort();
        for (int i = 0; i < 60; i++) {
            _cleanup_buffer_ struct buffer text = {0}, call = {0};

            (void)grammar_walk(forced.replies, &seed, &call);
            for (uint64_t n = random_below(&seed, 4); n > 0; n--)
                buffer_puts(&text, random_below(&seed, 2)
                                       ? markers[random_below(&seed, n_markers)]
                                       : plain[random_below(&seed, ELEMENTSOF(plain))]);
            buffer_append(&text, call.data, i % 2 ? call.size : random_below(&seed, call.size));
            buffer_puts(&text, i % 3 ? "" : markers[random_below(&seed, n_markers)]);
            judge_text(&judge, buffer_string(&text), &n_calls);
        }
        assert_true(n_calls > 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(thinking_is_kept_apart),
        cmocka_unit_test(plain_text_passes),
        cmocka_unit_test(a_marker_inside_a_json_answer_is_text),
        cmocka_unit_test(json_calls_keep_their_spelling),
        cmocka_unit_test(tagged_calls_take_their_types_from_the_tool),
        cmocka_unit_test(gemmas_calls_become_json),
        cmocka_unit_test(harmonys_headers_say_what_follows),
        cmocka_unit_test(llamas_call_is_the_whole_reply),
        cmocka_unit_test(mistral_has_three_forms),
        cmocka_unit_test(arguments_are_passed_on_before_the_call_ends),
        cmocka_unit_test(text_that_is_no_call_is_not_lost),
        cmocka_unit_test(seeded_calls_of_each_grammar_are_read_as_valid_json),
        cmocka_unit_test(seeded_mixtures_of_markers_and_text_are_read_alike_in_any_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
