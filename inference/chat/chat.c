#include "inference/chat/chat.h"

#include "common/text.h"
#include "inference/chat/calls/formats.h"
#include "inference/chat/messages.h"
#include "inference/chat/template.h"

struct chat {
    struct chat_info info;
    struct chat_template templates[N_TEMPLATE_USES];
    char *bos_token, *eos_token;
    const char *thought_open, *thought_close;
    const struct call_format *call_format;
};

static char *spelling_of(const struct tokenizer *tokenizer, int32_t token) {
    struct gguf_string piece = tokenizer_piece(tokenizer, token);
    return strndup(piece.size > 0 ? piece.data : "", piece.size);
}

int chat_new(const struct gguf *gguf, const struct tokenizer *tokenizer, struct chat **ret,
             struct error *error) {
    struct chat *chat = calloc(1, sizeof(*chat));
    if (!chat)
        return error_oom(error);

    bool is_mistral = tokenizer_find_marker(tokenizer, "[THINK]") != TOKEN_NONE;
    chat->thought_open = is_mistral ? "[THINK]" : "<think>";
    chat->thought_close = is_mistral ? "[/THINK]" : "</think>";
    chat->bos_token = spelling_of(tokenizer, tokenizer_info(tokenizer)->bos);
    chat->eos_token = spelling_of(tokenizer, tokenizer_info(tokenizer)->eos);

    int r = chat->bos_token && chat->eos_token ? 0 : error_oom(error);
    for (enum template_use use = 0; use < N_TEMPLATE_USES && r == 0; use++)
        r = chat_template_load(gguf, tokenizer, use, &chat->templates[use], error);
    if (r < 0) {
        chat_free(chat);
        return r;
    }

    chat->info.has_template = chat->templates[TEMPLATE_PLAIN].is_known;
    chat->info.problem = chat->templates[TEMPLATE_PLAIN].problem;
    chat->info.calls_tools =
        call_format_detect(chat->templates[TEMPLATE_WITH_TOOLS].source, &chat->call_format);
    *ret = chat;
    return 0;
}

void chat_free(struct chat *chat) {
    if (!chat)
        return;
    for (size_t i = 0; i < N_TEMPLATE_USES; i++)
        chat_template_done(&chat->templates[i]);
    free(chat->bos_token);
    free(chat->eos_token);
    free(chat);
}

const struct chat_info *chat_info(const struct chat *chat) {
    return &chat->info;
}

/* The template uses the first of two variables with one name, so the client's cannot replace the
 * ones that are set here. */
static cJSON *make_variables(const struct chat *chat, const struct conversation *conversation,
                             cJSON *messages) {
    cJSON *variables = cJSON_CreateObject();
    const cJSON *extra;

    json_set(variables, "messages", messages);
    if (conversation->tools)
        json_set(variables, "tools", cJSON_Duplicate(conversation->tools, true));
    json_set(variables, "bos_token", jinja_markup(chat->bos_token));
    json_set(variables, "eos_token", jinja_markup(chat->eos_token));
    json_set_bool(variables, "add_generation_prompt", true);
    cJSON_ArrayForEach(extra, conversation->variables)
        json_set(variables, extra->string, cJSON_Duplicate(extra, true));
    return variables;
}

static bool ends_with_markup(const struct prompt *prompt, const char *markup) {
    size_t end = prompt->text.size, size = strlen(markup);

    while (end > 0 && prompt->text.data[end - 1] == '\n')
        end--;
    return end >= size && memcmp(prompt->text.data + end - size, markup, size) == 0 &&
           !memchr(prompt->is_markup.data + end - size, false, size);
}

/* Forces a call by writing its start into the prompt. */
static void open_call(const struct chat *chat, const char *name, struct chat_turn *turn) {
    struct buffer *opening = &turn->opening;

    if (turn->format.in_thought)
        buffer_printf(opening, "\n%s\n\n", chat->thought_close);
    buffer_puts(opening, chat->call_format->forced_open);
    prompt_add_markup(&turn->prompt, buffer_string(opening));

    size_t start = opening->size;
    if (name)
        chat->call_format->write_name(name, opening);
    prompt_add_text(&turn->prompt, buffer_string(opening) + start, opening->size - start);
}

int chat_render(const struct chat *chat, const struct conversation *conversation,
                struct chat_turn *turn, struct error *error) {
    const struct chat_template *template =
        &chat->templates[conversation->tools ? TEMPLATE_WITH_TOOLS : TEMPLATE_PLAIN];
    cJSON *messages;

    if (!template->jinja)
        return error_set(error, EOPNOTSUPP, "%s", template->problem.message);

    int r = messages_normalize(conversation->messages, &messages, error);
    if (r < 0)
        return r;
    _cleanup_json_ cJSON *variables = make_variables(chat, conversation, messages);
    if (!cJSON_IsObject(variables))
        return error_oom(error);

    r = jinja_render(template->jinja, variables, &turn->prompt, error);
    if (r < 0)
        return error_set(error, r, "the model's chat template %s: %s",
                         r == -EINVAL ? "refuses the messages" : "failed", error->message);
    if (turn->prompt.text.failed || turn->prompt.is_markup.failed)
        return error_oom(error);

    turn->prompt.spelled_markers = template->spelled_markers;
    turn->format = (struct reply_format){
        .thought_open = chat->thought_open,
        .thought_close = chat->thought_close,
        .in_thought = ends_with_markup(&turn->prompt, chat->thought_open),
        .tools = conversation->tools,
        .single_call = conversation->single_call || conversation->tool_name,
        .calls = chat->call_format,
    };
    if (conversation->must_call)
        open_call(chat, conversation->tool_name, turn);
    return turn->opening.failed ? error_oom(error) : 0;
}

void chat_turn_done(struct chat_turn *turn) {
    prompt_done(&turn->prompt);
    buffer_done(&turn->opening);
}
