/* What a client asks the model to write, in no dialect's terms. */
#pragma once

#include "inference/chat/reply-grammar.h"
#include "inference/sample/sampler.h"
#include "inference/server/service/ignored.h"
#include "inference/server/service/service.h"

#define CHAT_STOPS_MAX 64
#define CHAT_CHOICES_MAX 128
#define TOP_LOGPROBS_MAX 20

/* Strings and JSON are borrowed from the request's body, or from `scratch`. */
struct chat_request {
    cJSON *scratch; /* an array that owns the JSON that a dialect has made */
    cJSON *ignored; /* the names of the options that have no effect; see ignored.h */

    /* The input is a conversation, or else a prompt to continue as it stands. */
    bool is_conversation;
    struct conversation conversation;
    cJSON *variables;     /* conversation.variables, for the dialect to add to */
    struct tokens prompt; /* owned */

    struct reply_rules rules;
    bool wants_json;

    /* The dialect's names for the input and for the answer's schema, for errors. */
    const char *parameter, *schema_parameter;

    struct sampling sampling;
    struct scored_token *biases;           /* owned; sampling.biases points to it */
    const char *stops[CHAT_STOPS_MAX + 1]; /* NULL-terminated */
    int max_tokens;                        /* negative for no limit */
    int max_thinking_tokens;               /* likewise */
    bool ignore_eos;
    int n_choices;
    bool wants_logprobs;
    int n_top_logprobs;
};

/* Sets the defaults: the model's own recommendations where its file has them, and a random seed. */
int chat_request_init(struct chat_request *chat, const struct service *service);
void chat_request_done(struct chat_request *chat);

/* The calls below help a dialect to fill a request. A failure other than -ENOMEM has been replied
 * to. */

/* The keys that every dialect spells alike. All but the first two are read here. */
#define CHAT_COMMON_KEYS                                                                          \
    "model stream temperature top_k top_p min_p repetition_penalty repeat_penalty repeat_last_n " \
    "presence_penalty frequency_penalty seed "
int chat_request_read_sampling(struct chat_request *chat, struct api_request *request);
/* Reads a number of tokens, or -1 for no limit, unless `value` is NULL. */
int chat_request_read_limit(struct api_request *request, const char *parameter, const cJSON *value,
                            int *limit);
/* These read the body's member with this key, if it has one. */
int chat_request_read_max_tokens(struct chat_request *chat, struct api_request *request,
                                 const char *key);
int chat_request_read_stops(struct chat_request *chat, struct api_request *request,
                            const char *key);

enum tool_mode {
    TOOLS_NONE,
    TOOLS_AUTO,
    TOOLS_REQUIRED,
};

/* Offers tools in OpenAI's form. `callable` lists the names of those that may be called; it is NULL
 * for all. */
int chat_request_offer_tools(struct chat_request *chat, struct api_request *request,
                             const cJSON *tools, enum tool_mode mode, const cJSON *callable);
/* Reads a format for the answer, whose `type` is text, json_object or json_schema. The schema is
 * its `schema`, or that of its `json_schema`. `format` may be NULL. */
int chat_request_read_format(struct chat_request *chat, struct api_request *request,
                             const char *parameter, const cJSON *format);
/* Passes an effort, which may be NULL, to the template. "none" switches thinking off. An earlier
 * setting of either wins, because the template uses the first of two variables with one name. */
void chat_request_set_effort(struct chat_request *chat, const char *effort);

/* Runs the conversation through the model's template, into a zeroed turn. */
int chat_request_render(const struct chat_request *chat, const struct service *service,
                        struct api_request *request, struct chat_turn *turn);
