#include "inference/chat/chat.h"

#include "common/text.h"
#include "inference/chat/messages.h"
#include "inference/chat/traits.h"

/* Marks where a continued message ends. These characters are reserved for a program's own use. */
#define OPEN_END "\uFDD0\uFDD1"

struct chat {
    struct chat_info info;
    struct chat_template templates[N_TEMPLATE_USES];
    char *bos_token, *eos_token;
    struct template_traits traits[N_TEMPLATE_USES];
    const struct tokenizer *tokenizer;
    struct token_trie trie;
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

    chat->tokenizer = chat->trie.tokenizer = tokenizer;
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
    chat->info.calls_tools = chat->info.has_template;
    for (enum template_use use = 0; use < N_TEMPLATE_USES; use++)
        chat->traits[use] = template_traits_probe(&chat->templates[use], tokenizer);
    *ret = chat;
    return 0;
}

void chat_free(struct chat *chat) {
    if (!chat)
        return;
    for (size_t i = 0; i < N_TEMPLATE_USES; i++)
        chat_template_done(&chat->templates[i]);
    token_trie_done(&chat->trie);
    free(chat->bos_token);
    free(chat->eos_token);
    free(chat);
}

const struct chat_info *chat_info(const struct chat *chat) {
    return &chat->info;
}

struct token_trie *chat_trie(struct chat *chat) {
    return &chat->trie;
}

/* One attempt to render a conversation. */
struct rendering {
    const struct chat_template *template;
    struct template_traits traits;
    const char *effort; /* in place of the client's reasoning_effort; may be NULL */
    bool completes_tools;
};

/* Some templates need a description and a schema, which the APIs let a tool leave out. */
static cJSON *complete_tools(const cJSON *tools) {
    cJSON *copies = cJSON_CreateArray();
    const cJSON *tool, *member;

    cJSON_ArrayForEach(tool, tools) {
        cJSON *copy = json_set_object(copies, NULL);

        json_borrow_string(copy, "type", "function");
        cJSON *function = json_set_object(copy, "function");
        cJSON_ArrayForEach(member, json_get(tool, "function"))
            json_borrow(function, member->string, member);
        if (!cJSON_GetObjectItemCaseSensitive(function, "description"))
            json_set_string(function, "description", "");
        if (!cJSON_GetObjectItemCaseSensitive(function, "parameters"))
            json_set(function, "parameters",
                     cJSON_Parse("{\"type\":\"object\",\"properties\":{}}"));
    }
    return copies;
}

/* The template uses the first of two variables with one name, so the client's cannot replace the
 * ones that are set here. Takes the messages. */
static cJSON *make_variables(const struct chat *chat, const struct conversation *conversation,
                             const struct rendering *rendering, cJSON *messages) {
    cJSON *variables = cJSON_CreateObject();
    const cJSON *extra;

    json_set(variables, "messages", messages);
    if (rendering->traits.calls && rendering->completes_tools)
        json_set(variables, "tools", complete_tools(conversation->tools));
    else if (rendering->traits.calls)
        json_borrow(variables, "tools", conversation->tools);
    json_set(variables, "bos_token", jinja_markup(chat->bos_token));
    json_set(variables, "eos_token", jinja_markup(chat->eos_token));
    json_set_bool(variables, "add_generation_prompt", conversation->end == END_WITH_NEW_REPLY);
    json_set_string(variables, "reasoning_effort", rendering->effort);
    cJSON_ArrayForEach(extra, conversation->variables)
        json_borrow(variables, extra->string, extra);
    return variables;
}

/* Puts OPEN_END after the last message's text, and copies that text. */
static int mark_open_end(cJSON *messages, struct buffer *opening, struct error *error) {
    cJSON *last = messages->child->prev;

    if (!streq(json_get(last, "role")->valuestring, "assistant") || json_get(last, "tool_calls"))
        return error_set(error, EINVAL,
                         "to be continued, the last of the messages must be the assistant's text");

    buffer_puts(opening, json_get_string(last, "content", ""));
    _cleanup_free_ char *marked = text_format("%s" OPEN_END, buffer_string(opening));
    cJSON_DeleteItemFromObjectCaseSensitive(last, "content");
    json_set_string(last, "content", marked);
    return marked && !opening->failed && cJSON_IsObject(last) ? 0 : error_oom(error);
}

static int cut_at_open_end(struct prompt *prompt, struct error *error) {
    const char *last = NULL;

    for (const char *p = buffer_string(&prompt->text); (p = strstr(p, OPEN_END)); p++)
        last = p;
    if (!last)
        return error_set(error, EINVAL, "the model's chat template drops the last of the messages");

    size_t size = (size_t)(last - prompt->text.data);
    buffer_truncate(&prompt->text, size);
    buffer_truncate(&prompt->is_markup, size);
    return 0;
}

static int render(const struct chat *chat, const struct conversation *conversation,
                  const struct rendering *rendering, struct chat_turn *turn, struct error *error) {
    _cleanup_json_ cJSON *messages = NULL;
    bool continues = conversation->end == END_IN_LAST_MESSAGE;

    chat_turn_done(turn);
    int r = messages_normalize(conversation->messages, &messages, error);
    if (r == 0 && continues)
        r = mark_open_end(messages, &turn->opening, error);
    if (r < 0)
        return r;
    if (messages_adapt(messages, &rendering->traits, conversation->tools) < 0)
        return error_oom(error);

    _cleanup_json_ cJSON *variables =
        make_variables(chat, conversation, rendering, TAKE_PTR(messages));
    if (!cJSON_IsObject(variables))
        return error_oom(error);

    r = jinja_render(rendering->template->jinja, variables, &turn->prompt, error);
    if (r < 0)
        return error_set(error, r, "the model's chat template %s: %s",
                         r == -EINVAL ? "refuses the messages" : "failed", error->message);
    if (turn->prompt.text.failed || turn->prompt.is_markup.failed)
        return error_oom(error);
    return continues ? cut_at_open_end(&turn->prompt, error) : 0;
}

/* The nearest effort that most templates know, or NULL. */
static const char *nearest_effort(const char *effort) {
    static const char *const lowest[] = {"none", "minimal"}, *const highest[] = {"high", "max"};

    if (TEXT_LOOKUP(lowest, effort) >= 0)
        return "low";
    return TEXT_LOOKUP(highest, effort) >= 0 ? "xhigh" : streq(effort, "xhigh") ? "high" : NULL;
}

/* Templates know different efforts, and many fail on tools that they were not written for. Neither
 * should fail a request, so this tries again with another effort, and with the generic tools. */
static int render_somehow(const struct chat *chat, const struct conversation *conversation,
                          struct rendering *rendering, struct chat_turn *turn,
                          struct error *error) {
    const char *effort = json_get_string(conversation->variables, "reasoning_effort", "");
    const char *nearest = nearest_effort(effort);
    struct error later_error;

    /* Harmony's template takes any word, but the model knows only low, medium and high. */
    if (rendering->traits.thoughts->has_channels && nearest)
        rendering->effort = streq(nearest, "low") ? "low" : "high";

    int r = render(chat, conversation, rendering, turn, error);
    if (r == -EINVAL && nearest && strcasestr(error->message, "effort")) {
        rendering->effort = nearest;
        r = render(chat, conversation, rendering, turn, error);
    }
    if (r == 0 || r == -ENOMEM || r == -EMSGSIZE || !conversation->tools ||
        !rendering->traits.calls)
        return r;

    rendering->completes_tools = true;
    if (render(chat, conversation, rendering, turn, &later_error) == 0)
        return 0;
    rendering->traits.calls = NULL;
    return render(chat, conversation, rendering, turn, &later_error) == 0 ? 0 : r;
}

static bool ends_with_markup(const struct prompt *prompt, const char *markup) {
    size_t end = prompt->text.size, size = strlen(markup);

    while (end > 0 && prompt->text.data[end - 1] == '\n')
        end--;
    return end >= size && memcmp(prompt->text.data + end - size, markup, size) == 0 &&
           !memchr(prompt->is_markup.data + end - size, false, size);
}

static enum reply_start find_start(const struct conversation *conversation,
                                   const struct rendering *rendering, const struct prompt *prompt,
                                   const struct tokenizer *tokenizer) {
    const struct thought_format *thoughts = rendering->traits.thoughts;
    bool can_think = strstr(rendering->template->source, thoughts->close) ||
                     tokenizer_find_marker(tokenizer, thoughts->close) != TOKEN_NONE;

    if (conversation->end == END_IN_LAST_MESSAGE)
        return START_IN_ANSWER;
    if (ends_with_markup(prompt, thoughts->open))
        return START_IN_THOUGHT;
    if (!can_think || ends_with_markup(prompt, thoughts->close) ||
        cJSON_IsFalse(json_get(conversation->variables, "enable_thinking")))
        return START_NO_THOUGHT;
    return START_MAY_THINK;
}

int chat_render(const struct chat *chat, const struct conversation *conversation,
                struct chat_turn *turn, struct error *error) {
    enum template_use use = conversation->tools ? TEMPLATE_WITH_TOOLS : TEMPLATE_PLAIN;

    /* A template for tools that cannot be used leaves the plain one, with the generic tools. */
    use = chat->templates[use].jinja ? use : TEMPLATE_PLAIN;
    struct rendering rendering = {&chat->templates[use], chat->traits[use]};
    if (!rendering.template->jinja)
        return error_set(error, EOPNOTSUPP, "%s", rendering.template->problem.message);
    if (!messages_may_fit(conversation->messages, chat->tokenizer, conversation->max_tokens))
        return error_set(error, EMSGSIZE, "the conversation is too long");

    int r = render_somehow(chat, conversation, &rendering, turn, error);
    if (r < 0)
        return r;

    /* After tool results, Gemma 4's template may close the model's turn and open no other. */
    if (conversation->end == END_WITH_NEW_REPLY && ends_with_markup(&turn->prompt, "<turn|>"))
        prompt_add_markup(&turn->prompt, "<|turn>model\n");

    turn->prompt.spelled_markers = rendering.template->spelled_markers;
    turn->has_generic_tools = !rendering.traits.calls;
    turn->format = (struct reply_format){
        .thoughts = rendering.traits.thoughts,
        .calls = rendering.traits.calls ?: call_format_generic(),
        .tools = conversation->tools,
        .start = find_start(conversation, &rendering, &turn->prompt, chat->tokenizer),
    };
    return 0;
}

void chat_turn_done(struct chat_turn *turn) {
    prompt_done(&turn->prompt);
    buffer_done(&turn->opening);
    *turn = (struct chat_turn){0};
}
