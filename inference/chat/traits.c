#include "inference/chat/traits.h"

#include <string.h>

#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define VARIABLES(messages, more)                                                       \
    "{\"bos_token\": \"\", \"eos_token\": \"\", \"add_generation_prompt\": true, " more \
    "\"messages\": [" messages "]}"
#define TOOLS                                                                                 \
    "\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"probe_b\", "             \
    "\"description\": \"d\", \"parameters\": {\"type\": \"object\", \"properties\": {\"p\": " \
    "{\"type\": \"string\", \"description\": \"d\"}}, \"required\": [\"p\"]}}}], "

/* Whether the prompt has "probe_b", after the "probe_a" that may be in it. */
static bool shows(const struct chat_template *template, const char *variables_text) {
    _cleanup_json_ cJSON *variables = cJSON_Parse(variables_text);
    _cleanup_prompt_ struct prompt prompt = {0};
    struct error error;

    if (!template->jinja || !variables ||
        jinja_render(template->jinja, variables, &prompt, &error) < 0)
        return false;

    const char *text = buffer_string(&prompt.text);
    return strstr(strstr(text, "probe_a") ?: text, "probe_b");
}

struct template_traits template_traits_probe(const struct chat_template *template,
                                             const struct tokenizer *tokenizer) {
    static const char system[] =
        VARIABLES(MESSAGE("system", "probe_b") "," MESSAGE("user", "x"), "");
    static const char later_system[] =
        VARIABLES(MESSAGE("user", "x") "," MESSAGE("assistant", "probe_a") "," MESSAGE(
                      "system", "probe_b") "," MESSAGE("user", "x"),
                  "");
    static const char repeated_user[] =
        VARIABLES(MESSAGE("user", "probe_a") "," MESSAGE("user", "probe_b"), "");
    static const char tools[] = VARIABLES(MESSAGE("user", "x"), TOOLS);
    bool has_mistral_marker = tokenizer_find_marker(tokenizer, "[THINK]") != TOKEN_NONE;

    return (struct template_traits){
        .thoughts = thought_format_detect(template->source, has_mistral_marker),
        .calls = shows(template, tools) ? call_format_detect(template->source) : NULL,
        .takes_system = shows(template, system),
        .takes_later_system = shows(template, later_system),
        /* A base model's template must go on refusing several messages. */
        .takes_repeated_user = !template->is_known || shows(template, repeated_user),
    };
}
