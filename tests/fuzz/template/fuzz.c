/* Runs the input as a chat template. */

#include <assert.h>

#include "common/text.h"
#include "inference/chat/jinja/jinja.h"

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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *text = strndup((const char *)data, size);
    _cleanup_json_ cJSON *variables = cJSON_Parse(variables_text);

    if (text && variables)
        render(text, variables);
    return 0;
}
