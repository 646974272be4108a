/* A completion answers a chat request. It makes the prompt, has the model continue it, and reports
 * what the model writes as events, which a dialect turns into its own JSON. */
#pragma once

#include "inference/scheduler/generation.h"
#include "inference/server/service/answer.h"
#include "inference/server/service/chat-request.h"

struct completion_result {
    enum {
        COMPLETION_STOPPED, /* by the model, or by a stop string */
        COMPLETION_CALLED_TOOLS,
        COMPLETION_CUT_SHORT, /* by max_tokens or the context */
    } end;
    size_t n_prompt_tokens;
    struct generation_result generation;
};

/* Each returns 0 or a negative errno. */
struct completion_events {
    /* Comes first, and only once the prompt has been evaluated. So a failure until then can still
     * have a status of its own. May be NULL. */
    int (*on_begin)(void *userdata);
    /* A plain prompt gives only REPLY_CONTENT, and no call. */
    int (*on_text)(enum reply_part part, const char *text, void *userdata);
    int (*on_call)(const struct tool_call *call, size_t index, void *userdata);
    int (*on_end)(const struct completion_result *result, void *userdata);
    void (*free)(void *userdata);
};

/* Moves what `chat` owns out of it, and takes `userdata` even if it fails. A failure other than
 * -ENOMEM has been replied to. */
int completion_new(const struct service *service, struct api_request *request,
                   struct chat_request *chat, const struct completion_events *events,
                   void *userdata, struct answer **ret);
