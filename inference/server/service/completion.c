#include "inference/server/service/completion.h"

struct completion {
    struct answer answer;
    struct chat_request chat;
    const struct completion_events *events;
    void *userdata;
    struct generation generation;
    bool begun;

    /* For a conversation. */
    struct reply_parser parser;
    const char *markers[REPLY_MARKERS_MAX + 1];
    size_t n_calls;
};

static void completion_free(struct completion *completion) {
    completion->events->free(completion->userdata);
    generation_done(&completion->generation);
    reply_parser_done(&completion->parser);
    chat_request_done(&completion->chat);
    free(completion);
}

DEFINE_CLEANUP(struct completion *, completion_free);

static void free_answer(struct answer *answer) {
    completion_free(CONTAINER_OF(answer, struct completion, answer));
}

static int begin(struct completion *completion) {
    if (completion->begun || !completion->events->on_begin)
        return 0;
    completion->begun = true;
    return completion->events->on_begin(completion->userdata);
}

static int on_part(enum reply_part part, const char *text, void *userdata) {
    const struct completion *completion = userdata;
    return completion->events->on_text(part, text, completion->userdata);
}

static int on_call(const struct tool_call *call, void *userdata) {
    struct completion *completion = userdata;
    return completion->events->on_call(call, completion->n_calls++, completion->userdata);
}

static int on_generated_text(const char *text, void *userdata) {
    struct completion *completion = userdata;

    int r = begin(completion);
    if (r < 0)
        return r;
    return completion->chat.is_conversation ? reply_parser_feed(&completion->parser, text)
                                            : on_part(REPLY_CONTENT, text, completion);
}

static int on_task_done(struct answer *answer) {
    struct completion *completion = CONTAINER_OF(answer, struct completion, answer);
    struct completion_result result = {
        .n_prompt_tokens = completion->chat.prompt.count,
        .generation = completion->generation.result,
    };

    int r = begin(completion);
    if (r == 0 && completion->chat.is_conversation)
        r = reply_parser_finish(&completion->parser);
    if (r < 0)
        return r;

    if (result.generation.cut_short)
        result.end = COMPLETION_CUT_SHORT;
    else
        result.end = completion->n_calls > 0 ? COMPLETION_CALLED_TOOLS : COMPLETION_STOPPED;
    return completion->events->on_end(&result, completion->userdata);
}

/* Makes the prompt's tokens, and prepares the parser for the reply. */
static int prepare_conversation(struct completion *completion, const struct service *service,
                                struct api_request *request) {
    _cleanup_(chat_turn_done) struct chat_turn turn = {0};

    int r = chat_request_render(&completion->chat, service, request, &turn)
                ?: service_read_prompt(service, request, completion->chat.parameter, &turn.prompt,
                                       &completion->chat.prompt);
    if (r < 0)
        return r;

    completion->parser = (struct reply_parser){
        .format = turn.format, .on_text = on_part, .on_call = on_call, .userdata = completion};
    reply_format_markers(&turn.format, completion->markers);
    return reply_parser_feed(&completion->parser, buffer_string(&turn.opening));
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
        .answer = {&completion->generation.task, on_task_done, free_answer},
        .chat = *chat,
        .events = events,
        .userdata = userdata,
    };
    *chat = (struct chat_request){0};
    chat = &completion->chat;

    int r = chat->is_conversation ? prepare_conversation(completion, service, request) : 0;
    r = r ?: service_check_length(service, request, chat->parameter, &chat->prompt, 1);
    if (r < 0)
        return r;

    const struct generation_options options = {
        .tokenizer = service->tokenizer,
        .prompt = &chat->prompt,
        .sampling = chat->sampling,
        .max_tokens = chat->max_tokens,
        .ignore_eos = chat->ignore_eos,
        .stops = chat->stops,
        .markers = completion->markers,
        .on_text = on_generated_text,
        .userdata = completion,
    };
    generation_init(&completion->generation, &options);
    *ret = &TAKE_PTR(completion)->answer;
    return 0;
}
