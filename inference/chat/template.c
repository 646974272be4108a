#include "inference/chat/template.h"

#include "common/text.h"

#define TEMPLATE_KEY "tokenizer.chat_template"
#define TOOLS_TEMPLATE_KEY TEMPLATE_KEY ".tool_use"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE " \t\r\n"

/* A format in which every turn is a header with the role, the content, and an end. */
#define TURNS(before_role, after_role, end, assistant)                                         \
    "{% for m in messages %}{{ '" before_role "' + ('" assistant "' if m.role == 'assistant' " \
    "else m.role) + '" after_role "' + m.content + '" end "' }}{% endfor %}"                   \
    "{{ '" before_role assistant after_role "' if add_generation_prompt }}"

#define MISTRAL_V7(space)                                                       \
    "{% for m in messages %}{% if m.role == 'system' %}"                        \
    "{{ '[SYSTEM_PROMPT]" space "' + m.content + '[/SYSTEM_PROMPT]' }}"         \
    "{% elif m.role == 'assistant' %}{{ '" space "' + m.content + eos_token }}" \
    "{% else %}{{ '[INST]" space "' + m.content + '[/INST]' }}{% endif %}{% endfor %}"

/* The names are those that llama.cpp and its converter use. A vocabulary has a format's tokens if
 * it has the marker. Where there is an end, the marker alone tells the format from all others. */
static const struct format {
    const char *name, *marker, *end, *source;
} formats[] = {
    {"chatml", "<|im_start|>", "<|im_end|>",
     TURNS("<|im_start|>", "\\n", "<|im_end|>\\n", "assistant")},
    {"llama3", "<|start_header_id|>", "<|eot_id|>",
     TURNS("<|start_header_id|>", "<|end_header_id|>\\n\\n", "<|eot_id|>", "assistant")},
    {"mistral-v7", "[SYSTEM_PROMPT]", NULL, MISTRAL_V7(" ")},
    {"mistral-v7-tekken", "[SYSTEM_PROMPT]", NULL, MISTRAL_V7("")},
};

/* A vocabulary with one of these is a chat model's, but they do not say enough about its format. */
static const char *const other_role_markers[] = {
    "[INST]", "<|assistant|>", "<|start|>", "<|im_sep|>", "<start_of_turn>", "<|turn>",
};

/* A base model has no roles. It can continue one text, but not take turns. */
static const char base_source[] =
    "{% if messages | map(attribute='role') | list not in (['user'], ['system', 'user']) %}"
    "{{ raise_exception('the file has no chat template, so the model can only continue one user "
    "message; use /v1/completions, or a chat model') }}{% endif %}"
    "{{ messages | map(attribute='content') | join('\\n\\n') }}";

/* Role markers that some templates write although the vocabulary has no token for them. A template
 * uses a set if it holds the set's first marker. */
static const char *const marker_sets[][5] = {
    {"[INST]", "[/INST]", "<<SYS>>", "<</SYS>>"}, /* Llama 2, early Mistral */
    {"<|assistant|>", "<|user|>", "<|system|>"},  /* Zephyr, TinyLlama */
    {"<|im_start|>", "<|im_end|>"},               /* ChatML */
};

static const char *const *find_spelled_markers(const char *source,
                                               const struct tokenizer *tokenizer) {
    for (size_t i = 0; i < ELEMENTSOF(marker_sets); i++)
        if (strstr(source, marker_sets[i][0]) &&
            tokenizer_find_marker(tokenizer, marker_sets[i][0]) == TOKEN_NONE)
            return marker_sets[i];
    return NULL;
}

static bool has_marker(const struct tokenizer *tokenizer, const char *spelling) {
    return tokenizer_find_marker(tokenizer, spelling) != TOKEN_NONE;
}

/* The next three return the source, or NULL after they have set the problem. */

static const char *source_from_vocabulary(const struct tokenizer *tokenizer,
                                          struct chat_template *template) {
    for (size_t i = 0; i < ELEMENTSOF(other_role_markers); i++)
        if (has_marker(tokenizer, other_role_markers[i])) {
            error_format(&template->problem, EOPNOTSUPP,
                         "the model's file has no chat template; use a file that has one, or "
                         "/v1/completions");
            return NULL;
        }

    for (const struct format *format = formats; format < formats + ELEMENTSOF(formats); format++)
        if (format->end && has_marker(tokenizer, format->marker)) {
            /* A base model may have the tokens too, but does not end its text with one. */
            template->is_known =
                tokenizer_info(tokenizer)->eos == tokenizer_find_marker(tokenizer, format->end);
            return format->source;
        }
    return base_source;
}

static const char *source_from_name(const char *name, const struct tokenizer *tokenizer,
                                    struct chat_template *template) {
    for (const struct format *format = formats; format < formats + ELEMENTSOF(formats); format++) {
        const char *rest = startswith(name, format->name);

        if (rest && !rest[strspn(rest, SPACE)] && has_marker(tokenizer, format->marker))
            return format->source;
    }
    error_format(&template->problem, EOPNOTSUPP,
                 "the model's chat template is only the name \"%.*s\", which is not a format that "
                 "is known for its vocabulary; use a file with a Jinja template",
                 (int)MIN(strcspn(name, "\r\n"), (size_t)40), name);
    return NULL;
}

static const char *choose_source(struct gguf_string stored, const struct tokenizer *tokenizer,
                                 struct chat_template *template) {
    const char *source = startswith(stored.data, BYTE_ORDER_MARK) ?: stored.data;
    const char *start = source + strspn(source, SPACE);

    /* Editors that patch a file in place pad the template with NULs. */
    while (stored.size > 0 && stored.data[stored.size - 1] == '\0')
        stored.size--;
    if (!*start && strlen(stored.data) == stored.size)
        return source_from_vocabulary(tokenizer, template);

    template->is_known = true;
    if (strlen(stored.data) < stored.size) {
        error_format(&template->problem, EOPNOTSUPP, "the model's chat template holds a NUL byte");
        return NULL;
    }
    if (!strstr(source, "{{") && !strstr(source, "{%") && !strstr(source, "{#"))
        return source_from_name(start, tokenizer, template);
    return source;
}

int chat_template_load(const struct gguf *gguf, const struct tokenizer *tokenizer,
                       enum template_use use, struct chat_template *template, struct error *error) {
    bool with_tools = use == TEMPLATE_WITH_TOOLS;
    struct gguf_string stored = {"", 0};
    struct error cause;

    /* A file with only one of the two uses it for everything. */
    int r = gguf_get_text(gguf, with_tools ? TOOLS_TEMPLATE_KEY : TEMPLATE_KEY, GGUF_OPTIONAL,
                          &stored, error)
                ?: gguf_get_text(gguf, with_tools ? TEMPLATE_KEY : TOOLS_TEMPLATE_KEY,
                                 GGUF_OPTIONAL, &stored, error);
    if (r < 0)
        return r;

    const char *source = choose_source(stored, tokenizer, template);
    template->source = source ?: "";
    if (!source)
        return 0;
    template->spelled_markers = find_spelled_markers(source, tokenizer);

    r = jinja_new(source, &template->jinja, &cause);
    if (r == -ENOMEM)
        return error_oom(error);
    if (r < 0)
        error_format(&template->problem, r, "the model's chat template is not understood: %s",
                     cause.message);
    return 0;
}

void chat_template_done(struct chat_template *template) {
    jinja_free(TAKE_PTR(template->jinja));
}
