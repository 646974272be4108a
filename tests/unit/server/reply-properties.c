#include "tests/unit/server/reply-properties.h"

#include "common/text.h"
#include "inference/chat/calls/tools.h"
#include "inference/grammar/matcher.h"

/* The properties are in alphabetical order, which is the one that Gemma writes. */
static const char tools_text[] =
    "[{\"function\": {\"name\": \"f\", \"strict\": true, \"parameters\": {\"properties\": {"
    "\"b\": {\"type\": \"boolean\"}, \"l\": {\"type\": \"array\", \"maxItems\": 2},"
    "\"n\": {\"type\": \"integer\", \"minimum\": 3}, \"s\": {\"type\": \"string\"},"
    "\"u\": {\"type\": [\"string\", \"number\", \"null\"]}}, \"required\": [\"s\"]}}},"
    "{\"function\": {\"name\": \"fg\"}}]";

void reply_judge_init(struct reply_judge *judge, size_t family, bool must_call) {
    static const char *const sources[N_FAMILIES] = {QWEN,  CODER, GEMMA,  HARMONY,
                                                    LLAMA, NEMO,  MISTRAL};
    const struct reply_rules rules = {.must_call = must_call};
    node_id rule = NODE_FAIL;
    struct error error;
    bool blames_tool;

    judge->tools = cJSON_Parse(tools_text);
    judge->format = (struct reply_format){thought_format_detect(sources[family], false),
                                          call_format_detect(sources[family]), judge->tools,
                                          .start = must_call ? START_NO_THOUGHT : START_MAY_THINK};
    int r = reply_grammar_new(&judge->format, &rules, &judge->replies, &blames_tool, &error);
    r = r ?: grammar_new(&judge->arguments);
    r = r
            ?: schema_compile(judge->arguments, tool_parameters(judge->tools->child), TYPE_OBJECT,
                              &(struct value_syntax){0}, &rule, &error);
    if (r < 0 ||
        grammar_finish(judge->arguments, grammar_call(judge->arguments, rule, NODE_RETURN)))
        abort();
}

void reply_judge_done(struct reply_judge *judge) {
    grammar_free(judge->arguments);
    grammar_free(judge->replies);
    cJSON_Delete(judge->tools);
}

/* In the arguments, each call is its name and its JSON, each after a NUL. */
struct transcript {
    struct buffer parts[REPLY_ARGUMENTS + 1];
};

static void transcript_done(struct transcript *transcript) {
    for (size_t i = 0; i < ELEMENTSOF(transcript->parts); i++)
        buffer_done(&transcript->parts[i]);
}

static int on_text(enum reply_part part, const char *text, void *userdata) {
    buffer_puts(&((struct transcript *)userdata)->parts[part], text);
    return isempty(text) ? -ENODATA : 0;
}

static int on_call(const char *name, void *userdata) {
    buffer_printf(&((struct transcript *)userdata)->parts[REPLY_ARGUMENTS], "%c%s%c", 0, name, 0);
    return 0;
}

static int transcribe(const struct reply_judge *judge, const char *text, size_t piece_size,
                      struct transcript *out) {
    _cleanup_(reply_parser_done) struct reply_parser parser = {judge->format, on_text, on_call,
                                                               out};
    int r = 0;

    while (*text && r == 0) {
        _cleanup_free_ char *piece = strndup(text, piece_size);

        r = reply_parser_feed(&parser, piece);
        text += strlen(piece);
    }
    return r ?: reply_parser_finish(&parser);
}

static const char *check_calls(const struct reply_judge *judge, const struct buffer *calls,
                               size_t *n_calls) {
    for (size_t at = 0; at < calls->size; ++*n_calls) {
        const char *name = calls->data + at + 1, *json = name + strlen(name) + 1;
        _cleanup_json_ cJSON *arguments = cJSON_ParseWithOpts(json, NULL, true);

        if (!cJSON_IsObject(arguments))
            return "the arguments of an allowed call are no JSON object";
        if (streq(name, "f") && grammar_matches(judge->arguments, json, strlen(json)) != 1)
            return "the arguments of an allowed call do not fit the schema";
        at = (size_t)(json - calls->data) + strlen(json);
    }
    return NULL;
}

const char *reply_judge_check(const struct reply_judge *judge, const char *text, size_t *n_calls) {
    _cleanup_(transcript_done) struct transcript whole = {0}, bytewise = {0};

    if (transcribe(judge, text, SIZE_MAX, &whole) < 0 || transcribe(judge, text, 1, &bytewise) < 0)
        return "the parser fails";
    for (size_t i = 0; i < ELEMENTSOF(whole.parts); i++)
        if (whole.parts[i].size != bytewise.parts[i].size ||
            memcmp(buffer_string(&whole.parts[i]), buffer_string(&bytewise.parts[i]),
                   whole.parts[i].size) != 0)
            return "the result depends on where the text is cut";

    if (grammar_matches(judge->replies, text, strlen(text)) != 1)
        return NULL;
    return check_calls(judge, &whole.parts[REPLY_ARGUMENTS], n_calls);
}
