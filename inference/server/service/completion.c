#include "inference/server/service/completion.h"

#include "inference/server/service/logprobs.h"

struct completion {
    struct answer answer;
    const struct service *service;
    struct chat_request chat;
    const struct completion_events *events;
    void *userdata;
    struct completion_result result;

    struct reply_format format; /* for a conversation */
    const char *markers[REPLY_MARKERS_MAX + 1];
    struct grammar *grammar; /* NULL if the reply may be any text */
    struct buffer opening;
    struct constraint constraint;
    struct tokens thought_end; /* if thinking is limited */

    /* The choice that is being written. */
    int n_finished;
    struct generation generation;
    struct reply_parser parser;
    bool begun, has_call;
    cJSON *logprobs; /* of the tokens whose text has not been reported yet; may be NULL */
};

static void completion_free(struct completion *completion) {
    completion->events->free(completion->userdata);
    generation_done(&completion->generation);
    reply_parser_done(&completion->parser);
    cJSON_Delete(completion->logprobs);
    grammar_free(completion->grammar);
    buffer_done(&completion->opening);
    tokens_done(&completion->thought_end);
    chat_request_done(&completion->chat);
    free(completion);
}

DEFINE_CLEANUP(struct completion *, completion_free);

static void free_answer(struct answer *answer) {
    completion_free(CONTAINER_OF(answer, struct completion, answer));
}

static int begin(struct completion *completion) {
    if (completion->begun)
        return 0;
    completion->begun = true;
    if (completion->n_finished == 0)
        completion->result.generation.n_cached = completion->generation.task.n_cached;
    if (!completion->events->on_begin)
        return 0;
    return completion->events->on_begin(&completion->result, completion->userdata);
}

static int send_logprobs(struct completion *completion) {
    if (!completion->logprobs)
        return 0;
    return completion->events->on_logprobs(TAKE_PTR(completion->logprobs), completion->userdata);
}

static int on_part(enum reply_part part, const char *text, void *userdata) {
    struct completion *completion = userdata;

    int r = part == REPLY_CONTENT ? send_logprobs(completion) : 0;
    return r ?: completion->events->on_text(part, text, completion->userdata);
}

static int on_call(const char *name, void *userdata) {
    struct completion *completion = userdata;

    completion->has_call = true;
    cJSON_Delete(TAKE_PTR(completion->logprobs));
    return completion->events->on_call(name, completion->userdata);
}

static int on_generated_text(const char *text, void *userdata) {
    struct completion *completion = userdata;

    int r = begin(completion);
    if (r < 0)
        return r;
    return completion->chat.is_conversation ? reply_parser_feed(&completion->parser, text)
                                            : on_part(REPLY_CONTENT, text, completion);
}

/* Only the content's tokens are reported, not those of the thinking or of calls. */
static int on_token(int32_t token, const float *logits, void *userdata) {
    struct completion *completion = userdata;
    enum reply_state state = completion->parser.state;

    if (state != REPLY_AT_START && state != REPLY_IN_ANSWER) {
        cJSON_Delete(TAKE_PTR(completion->logprobs));
        return 0;
    }
    if (tokenizer_is_end(completion->service->tokenizer, token))
        return 0;

    completion->logprobs = completion->logprobs ?: cJSON_CreateArray();
    logprobs_add(completion->logprobs, completion->service, token, logits,
                 (size_t)completion->chat.n_top_logprobs);
    return cJSON_IsArray(completion->logprobs) ? 0 : -ENOMEM;
}

static const struct tokens *end_long_thought(void *userdata) {
    const struct completion *completion = userdata;
    enum reply_state state = completion->parser.state;
    size_t n_generated = completion->generation.result.n_generated;
    bool thinks = state == REPLY_IN_THOUGHT ||
                  (n_generated == 0 && completion->format.start == START_IN_THOUGHT);

    return thinks && n_generated >= (size_t)completion->chat.max_thinking_tokens
               ? &completion->thought_end
               : NULL;
}

static void start_choice(struct completion *completion) {
    const struct chat_request *chat = &completion->chat;
    struct generation_options options = {
        .tokenizer = completion->service->tokenizer,
        .prompt = &chat->prompt,
        .sampling = chat->sampling,
        .max_tokens = chat->max_tokens,
        .ignore_eos = chat->ignore_eos,
        .stops = chat->stops,
        .markers = completion->markers,
        .on_text = on_generated_text,
        .on_token = chat->wants_logprobs ? on_token : NULL,
        .dictate = completion->thought_end.count > 0 ? end_long_thought : NULL,
        .userdata = completion,
    };
    uint64_t seeds = chat->sampling.seed;

    /* Each later choice gets a seed of its own, which follows from the request's. */
    for (int i = 0; i < completion->n_finished; i++)
        options.sampling.seed = random_next(&seeds);
    options.sampling.constraint = completion->grammar ? &completion->constraint : NULL;

    generation_done(&completion->generation);
    generation_init(&completion->generation, &options);
    reply_parser_done(&completion->parser);
    completion->parser = (struct reply_parser){completion->format, on_part, on_call, completion};
    completion->begun = completion->has_call = false;
}

static void add_up(struct generation_result *total, struct generation_result next) {
    next.n_cached = total->n_cached;
    next.n_generated += total->n_generated;
    next.n_guessed += total->n_guessed;
    next.n_guessed_right += total->n_guessed_right;
    next.prompt_usec += total->prompt_usec;
    next.generation_usec += total->generation_usec;
    *total = next;
}

static int on_task_done(struct answer *answer) {
    struct completion *completion = CONTAINER_OF(answer, struct completion, answer);
    struct completion_result *result = &completion->result;

    int r = begin(completion);
    if (r == 0 && completion->chat.is_conversation)
        r = reply_parser_finish(&completion->parser);
    r = r ?: send_logprobs(completion);
    if (r < 0)
        return r;

    add_up(&result->generation, completion->generation.result);
    if (result->generation.cut_short || completion->parser.state == REPLY_IN_ARGUMENTS)
        result->end = COMPLETION_CUT_SHORT;
    else
        result->end = completion->has_call ? COMPLETION_CALLED_TOOLS : COMPLETION_STOPPED;
    result->is_last = ++completion->n_finished == completion->chat.n_choices;

    r = completion->events->on_end(result, completion->userdata);
    if (r < 0 || result->is_last)
        return r;
    start_choice(completion);
    return 1;
}

static int on_silence(struct answer *answer) {
    const struct completion *completion = CONTAINER_OF(answer, struct completion, answer);
    return completion->events->on_silence(&completion->result, completion->userdata);
}

static int prepare_thought_end(struct completion *completion) {
    _cleanup_prompt_ struct prompt end = {0};

    if (completion->chat.max_thinking_tokens < 0)
        return 0;
    prompt_add_markup(&end, thought_format_ending(completion->format.thoughts));
    return tokenizer_encode_prompt(completion->service->tokenizer, &end, &completion->thought_end);
}

static int prepare_grammar(struct completion *completion, struct api_request *request) {
    const struct chat_request *chat = &completion->chat;
    _cleanup_(token_mask_freep) struct token_mask *mask = NULL;
    bool blames_tool = false;
    struct error error;

    completion->format.is_json = chat->wants_json;
    int r = reply_grammar_new(&completion->format, &chat->rules, &completion->grammar, &blames_tool,
                              &error);
    if (r == -EINVAL || r == -E2BIG) {
        const char *parameter = blames_tool || !chat->wants_json ? "tools" : chat->schema_parameter;
        return api_reply_error(request, HTTP_BAD_REQUEST, "unsupported_schema", parameter, "%s: %s",
                               parameter, error.message);
    }
    if (r < 0 || !completion->grammar)
        return r;

    completion->constraint =
        (struct constraint){completion->grammar, chat_trie(completion->service->chat),
                            completion->markers, completion->opening.data};
    r = token_mask_new(&completion->constraint, &mask);
    if (r == -EINVAL)
        return api_reject(
            request, chat->parameter,
            "the last of the %s cannot go on to the JSON or the call that is asked for",
            chat->parameter);
    return r;
}

/* Makes the prompt's tokens, and finds the reply's format. */
static int prepare_conversation(struct completion *completion, struct api_request *request) {
    _cleanup_(chat_turn_done) struct chat_turn turn = {0};
    struct chat_request *chat = &completion->chat;

    chat->conversation.max_tokens = service_prompt_limit(completion->service);
    int r = chat_request_render(chat, completion->service, request, &turn)
                ?: service_read_prompt(completion->service, request, chat->parameter, &turn.prompt,
                                       &chat->prompt);
    if (r < 0)
        return r;

    completion->format = turn.format;
    completion->opening = TAKE_VALUE(turn.opening, (struct buffer){0});
    chat->rules.checks_all_tools = turn.has_generic_tools && turn.format.tools;
    reply_format_markers(&turn.format, completion->markers);
    return prepare_thought_end(completion);
}

int completion_new(const struct service *service, struct api_request *request,
                   struct chat_request *chat, const struct completion_events *events,
                   void *userdata, struct answer **ret) {
    _cleanup_(completion_freep) struct completion *completion = malloc(sizeof(*completion));
    if (!completion) {
        events->free(userdata);
        return -ENOMEM;
    }

    *completion = (struct completion){
        .answer = {&completion->generation.task, on_task_done, free_answer,
                   events->on_silence ? on_silence : NULL},
        .service = service,
        .chat = *chat,
        .events = events,
        .userdata = userdata,
        .format = {thought_format_detect("", false), call_format_generic(),
                   .start = START_NO_THOUGHT},
    };
    *chat = (struct chat_request){0};
    chat = &completion->chat;

    int r = chat->is_conversation ? prepare_conversation(completion, request) : 0;
    r = r ?: service_check_length(service, request, chat->parameter, &chat->prompt, 1);
    r = r ?: prepare_grammar(completion, request);
    if (r < 0)
        return r;

    completion->result.n_prompt_tokens = chat->prompt.count;
    completion->result.ignored = chat->ignored;
    start_choice(completion);
    *ret = &TAKE_PTR(completion)->answer;
    return 0;
}

int completion_make_id(const char *prefix, char id[static KEY_SIZE]) {
    char digits[KEY_SIZE];

    int r = key_generate(digits);
    if (r < 0)
        return r;
    (void)snprintf(id, KEY_SIZE, "%s%.24s", prefix, digits);
    return 0;
}
