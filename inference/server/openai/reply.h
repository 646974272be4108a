/* What the replies to chat and text completions share: the JSON around the choices, in a whole
 * reply and in each chunk of a stream. */
#pragma once

#include "inference/server/service/completion.h"

/* The names that differ between the two kinds of completion. */
struct openai_reply_kind {
    const char *id_prefix;
    const char *object, *chunk_object;
};

struct openai_reply {
    struct api_request *request;
    const char *model_id, *object;
    char id[KEY_SIZE];
    time_t created;
    bool stream, include_usage, has_logprobs;
    cJSON *choices; /* those that have ended, unless they were streamed */

    /* The present choice. What is not streamed is collected here. */
    size_t index, n_calls;
    struct buffer parts[REPLY_ARGUMENTS + 1];
    cJSON *calls, *logprobs;
};

/* Reads the request's options for streaming. A failure other than -ENOMEM has been replied to. */
int openai_reply_new(const struct service *service, struct api_request *request,
                     const struct openai_reply_kind *kind, struct openai_reply **ret);
void openai_reply_free(void *userdata);

/* Streams a chunk whose choice has this member. Takes the item. */
int openai_reply_stream(struct openai_reply *reply, const char *key, cJSON *item);
/* Ends a choice with this member, and after the last choice, the reply. Takes the item. */
int openai_reply_finish(struct openai_reply *reply, const char *key, cJSON *item,
                        const struct completion_result *result);
