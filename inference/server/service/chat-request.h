/* What a client asks the model to write, in no dialect's terms. */
#pragma once

#include "inference/sample/sampler.h"
#include "inference/server/service/service.h"

#define CHAT_STOPS_MAX 64

/* Strings and JSON are borrowed from the request's body, unless they are marked as owned. */
struct chat_request {
    /* The input is a conversation, or else a prompt to continue as it stands. */
    bool is_conversation;
    struct conversation conversation;
    cJSON *variables;      /* owned; conversation.variables points to it */
    struct tokens prompt;  /* owned */
    const char *parameter; /* the dialect's name for the input, for errors */

    struct sampling sampling;
    struct scored_token *biases;           /* owned; sampling.biases points to it */
    const char *stops[CHAT_STOPS_MAX + 1]; /* NULL-terminated */
    int max_tokens;                        /* negative for no limit */
    bool ignore_eos;
};

/* Sets the defaults: the model's own recommendations where its file has them, and a random seed. */
int chat_request_init(struct chat_request *chat, const struct service *service);
void chat_request_done(struct chat_request *chat);

/* Runs the conversation through the model's template, into a zeroed turn. A failure other than
 * -ENOMEM has been replied to. */
int chat_request_render(const struct chat_request *chat, const struct service *service,
                        struct api_request *request, struct chat_turn *turn);
