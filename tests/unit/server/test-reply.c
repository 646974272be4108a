#include "common/text.h"
#include "inference/chat/calls/qwen.h"
#include "inference/chat/reply.h"
#include "tests/unit/test.h"

static const char tools_text[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {"
    "\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}, \"b\": {\"type\": \"boolean\"},"
    "\"o\": {\"type\": \"object\"}, \"u\": {\"anyOf\": [{\"type\": \"string\"}]}}}}}]";

/* Reasoning, content, calls. */
struct parts {
    struct buffer of[3];
};

static int on_text(enum reply_part part, const char *text, void *userdata) {
    assert_false(isempty(text));
    buffer_puts(&((struct parts *)userdata)->of[part], text);
    return 0;
}

static int on_call(const struct tool_call *call, void *userdata) {
    buffer_printf(&((struct parts *)userdata)->of[2], "%s%s;", call->name, call->arguments);
    return 0;
}

enum {
    IN_THOUGHT = 1,
    NO_TOOLS = 2,
    SINGLE_CALL = 4,
};

/* Feeds the reply in pieces of every size. */
static void check(unsigned flags, const char *reply, const char *reasoning, const char *content,
                  const char *calls) {
    _cleanup_json_ cJSON *tools = flags & NO_TOOLS ? NULL : cJSON_Parse(tools_text);
    const char *const expected[] = {reasoning, content, calls};

    for (size_t step = 1; step <= strlen(reply); step++) {
        struct parts parts = {0};
        _cleanup_(reply_parser_done) struct reply_parser parser = {
            .format = {"<think>", "</think>", flags & IN_THOUGHT, tools, flags & SINGLE_CALL,
                       &call_format_qwen_json},
            .on_text = on_text,
            .on_call = on_call,
            .userdata = &parts,
        };
        int r = 0;

        for (size_t i = 0; i < strlen(reply) && r == 0; i += step) {
            _cleanup_free_ char *piece = strndup(reply + i, step);
            r = reply_parser_feed(&parser, piece);
        }
        assert_int_equal(r, !!(flags & SINGLE_CALL));
        assert_int_equal(reply_parser_finish(&parser), 0);
        for (size_t i = 0; i < ELEMENTSOF(expected); i++) {
            assert_string_equal(buffer_string(&parts.of[i]), expected[i]);
            buffer_done(&parts.of[i]);
        }
    }
}

TEST(thinking_is_kept_apart) {
    check(0, "<think>\nOne.\n\nTwo.\n</think>\n\n  Three.\n", "One.\n\nTwo.", "  Three.\n", "");
    check(0, "\n<think>\n\n</think>\n\nYes", "", "Yes", "");
    check(IN_THOUGHT, "Hm.</think>Yes", "Hm.", "Yes", "");
    check(0, "<think>Cut sho</thi", "Cut sho</thi", "", "");
}

TEST(plain_text_passes) {
    check(0, " Say <think> or <tool and a < b <", "", "Say <think> or <tool and a < b <", "");
    check(0, "<thin", "", "<thin", "");
    check(NO_TOOLS, "<tool_call>{\"name\": \"f\"}</tool_call>", "",
          "<tool_call>{\"name\": \"f\"}</tool_call>", "");
}

TEST(json_calls_keep_their_spelling) {
    check(0,
          "Wait.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": 12345678901234567890}}\n"
          "</tool_call>\n<tool_call>{\"arguments\": \"{}\", \"name\": \"g\"}</tool_call>\n",
          "", "Wait.", "f{\"n\": 12345678901234567890};g{};");
    check(0, "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"</tool_call>\"}}</tool_call>",
          "", "", "f{\"s\": \"</tool_call>\"};");
    check(0, "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a\nb\"}}", "", "",
          "f{\"s\":\"a\\nb\"};");
}

TEST(tagged_calls_take_their_types_from_the_tool) {
    check(0,
          "<tool_call>\n<function=f>\n<parameter=s>\n "
          "12\n\n</parameter>\n<parameter=n>\n12\n</parameter>\n"
          "<parameter=b>\nTrue\n</parameter>\n<parameter=o>\n{\"a\": [1]}\n</parameter>\n"
          "<parameter=u>\n3\n</parameter>\n</function>\n</tool_call>",
          "", "", "f{\"s\":\" 12\\n\",\"n\":12,\"b\":true,\"o\":{\"a\":[1]},\"u\":\"3\"};");
    check(0, "So:\n<function=f>\n</function>\n</tool_call>", "", "So:", "f{};");
}

TEST(a_call_inside_a_thought_is_only_a_thought) {
    check(0, "<think><tool_call>{\"name\": \"f\"}</tool_call></think>No",
          "<tool_call>{\"name\": \"f\"}</tool_call>", "No", "");
}

TEST(a_malformed_call_is_not_lost) {
    check(0, "<tool_call>{\"name\": </tool_call> and", "", "<tool_call>{\"name\": </tool_call> and",
          "");
    check(0, "<tool_call><function=f><parameter=s>cut", "",
          "<tool_call><function=f><parameter=s>cut", "");
}

TEST(a_single_call_ends_the_reply) {
    check(SINGLE_CALL,
          "<tool_call>{\"name\": \"f\"}</tool_call><tool_call>{\"name\": \"g\"}</tool_call>", "",
          "", "f{};");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(thinking_is_kept_apart),
        cmocka_unit_test(plain_text_passes),
        cmocka_unit_test(json_calls_keep_their_spelling),
        cmocka_unit_test(tagged_calls_take_their_types_from_the_tool),
        cmocka_unit_test(a_call_inside_a_thought_is_only_a_thought),
        cmocka_unit_test(a_malformed_call_is_not_lost),
        cmocka_unit_test(a_single_call_ends_the_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
