/* Both things that a model's file decides: the input is run as a chat template, and read as a
 * reply. */

#include <assert.h>

#include "common/text.h"
#include "inference/chat/calls/qwen.h"
#include "inference/chat/jinja/jinja.h"
#include "inference/chat/reply.h"

static const char variables_text[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \" h\\u00e9llo\\n\"}, {\"role\": \"tool\"}],"
    "\"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\":"
    "{\"n\": {\"type\": \"number\", \"minimum\": 0.5, \"default\": null}}}}}]}";

static void render(const char *source, const cJSON *variables) {
    _cleanup_(jinja_freep) struct jinja *jinja = NULL;
    _cleanup_prompt_ struct prompt prompt = {0};
    struct error error;

    if (jinja_new(source, &jinja, &error) == 0 &&
        jinja_render(jinja, variables, &prompt, &error) == 0)
        assert(prompt.text.size == prompt.is_markup.size);
}

static int on_text(_unused_ enum reply_part part, const char *text, _unused_ void *userdata) {
    assert(!isempty(text));
    return 0;
}

static int on_call(const struct tool_call *call, _unused_ void *userdata) {
    assert(!isempty(call->name) && call->arguments);
    return 0;
}

static void read_reply(const char *text, const cJSON *tools) {
    _cleanup_(reply_parser_done) struct reply_parser parser = {
        .format = {.thought_open = "<think>",
                   .thought_close = "</think>",
                   .tools = tools,
                   .calls = &call_format_qwen_json},
        .on_text = on_text,
        .on_call = on_call,
    };

    for (; *text; text++)
        (void)reply_parser_feed(&parser, (char[]){*text, '\0'});
    (void)reply_parser_finish(&parser);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *text = strndup((const char *)data, size);
    _cleanup_json_ cJSON *variables = cJSON_Parse(variables_text);

    if (text && variables) {
        render(text, variables);
        read_reply(text, json_get(variables, "tools"));
    }
    return 0;
}
