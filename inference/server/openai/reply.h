/* What the replies to chat and text completions share: the JSON around the one choice, in a whole
 * reply and in each chunk of a stream. */
#pragma once

#include "common/random.h"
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
    bool stream, include_usage;

    /* A reply that is not streamed is collected here. */
    struct buffer parts[REPLY_CONTENT + 1];
    cJSON *calls;
};

/* Reads the request's options for streaming. A failure other than -ENOMEM has been replied to. */
int openai_reply_new(const struct service *service, struct api_request *request,
                     const struct openai_reply_kind *kind, struct openai_reply **ret);
void openai_reply_free(void *userdata);

/* Streams a chunk whose choice has this member. Takes the item. */
int openai_reply_stream(const struct openai_reply *reply, const char *key, cJSON *item);
/* Sends the reply, or ends the stream, with a choice that has this member. Takes the item. */
int openai_reply_finish(const struct openai_reply *reply, const char *key, cJSON *item,
                        const struct completion_result *result);

/* The prefix and some random digits. */
int openai_make_id(const char *prefix, char id[static KEY_SIZE]);
