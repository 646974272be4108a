/* A completion answers a chat request. It makes the prompt, has the model continue it, and reports
 * what the model writes as events, which a dialect turns into its own JSON. */
#pragma once

#include "common/random.h"
#include "inference/scheduler/generation.h"
#include "inference/server/service/answer.h"
#include "inference/server/service/chat-request.h"

struct completion_result {
    enum {
        COMPLETION_STOPPED, /* by the model, or by a stop string */
        COMPLETION_CALLED_TOOLS,
        COMPLETION_CUT_SHORT, /* by max_tokens or the context, or in the middle of a call */
    } end;
    bool is_last; /* of the choices that the request asks for */
    size_t n_prompt_tokens;
    const cJSON *ignored; /* for ignored_report() */
    /* The counts and times are those of all the choices so far; `n_cached` is the first one's. */
    struct generation_result generation;
};

/* Each returns 0 or a negative errno. They come for one choice after another. */
struct completion_events {
    /* Comes first, and only once the prompt has been evaluated. So a failure until then can still
     * have a status of its own. The result has only the prompt's counts. May be NULL. */
    int (*on_begin)(const struct completion_result *result, void *userdata);
    /* A plain prompt gives only REPLY_CONTENT, and no call. */
    int (*on_text)(enum reply_part part, const char *text, void *userdata);
    int (*on_call)(const char *name, void *userdata);
    /* Takes a list from logprobs_add(), for the content that comes next or that has just ended.
     * Only for a request that wants it. */
    int (*on_logprobs)(cJSON *list, void *userdata);
    int (*on_end)(const struct completion_result *result, void *userdata);
    void (*free)(void *userdata);
    /* Sends a sign of life in place of the dialect's heartbeat, even before on_begin(). May be
     * NULL.
     */
    int (*on_silence)(const struct completion_result *result, void *userdata);
};

/* Moves what `chat` owns out of it, and takes `userdata` even if it fails. A failure other than
 * -ENOMEM has been replied to. */
int completion_new(const struct service *service, struct api_request *request,
                   struct chat_request *chat, const struct completion_events *events,
                   void *userdata, struct answer **ret);

/* Makes an id for a reply or a call: the prefix and some random digits. */
int completion_make_id(const char *prefix, char id[static KEY_SIZE]);
