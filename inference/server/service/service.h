/* The loaded model, as the server's routes use it. */
#pragma once

#include "common/api/request.h"
#include "inference/chat/chat.h"
#include "inference/scheduler/scheduler.h"

/* The caller owns all of it. With no model, only `device` is set. */
struct service {
    const struct device *device; /* NULL for the CPU */
    char *model_id;
    struct gguf *gguf;
    struct model *model;
    struct tokenizer *tokenizer;
    struct chat *chat;
    struct engine *engine;
    struct scheduler *scheduler;
};

/* The answer to GET /v1/models, with the facts about the model and the device. */
cJSON *service_describe(const struct service *service);

/* Tokenises into an empty list, with `bos` in front if the model wants it and it is not there. */
int service_encode(const struct service *service, const struct prompt *prompt, struct tokens *out);

/* The next four reply with an error that names `parameter` if they fail, unless with -ENOMEM. */

/* Like service_encode(), but refuses a prompt that is far past the context without tokenising it.
 */
int service_read_prompt(const struct service *service, struct api_request *request,
                        const char *parameter, const struct prompt *prompt, struct tokens *out);
/* The same for a prompt that is only counted, and so may be far longer than the context. */
int service_count(const struct service *service, struct api_request *request, const char *parameter,
                  const struct prompt *prompt, struct tokens *out);
/* Appends a list of token ids from the request's body. */
int service_read_tokens(const struct service *service, struct api_request *request,
                        const char *parameter, const cJSON *ids, struct tokens *out);
/* Refuses no tokens, or so many that `n_spare` more would not fit the context. */
int service_check_length(const struct service *service, struct api_request *request,
                         const char *parameter, const struct tokens *tokens, size_t n_spare);
