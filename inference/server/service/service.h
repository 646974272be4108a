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

/* A prompt of more tokens than this is refused without being counted. */
size_t service_prompt_limit(const struct service *service);
/* The same for a prompt that is only counted or shown, and so may be far past the context. */
size_t service_count_limit(const struct service *service);

/* The calls below reply with an error that names `parameter` if they fail, unless with -ENOMEM. */

/* Refuses a prompt that is known to take more tokens than `limit`. */
int service_refuse_past(const struct service *service, struct api_request *request,
                        const char *parameter, size_t limit);
/* Like service_encode(), within service_prompt_limit(). */
int service_read_prompt(const struct service *service, struct api_request *request,
                        const char *parameter, const struct prompt *prompt, struct tokens *out);
/* The same within service_count_limit(). */
int service_count(const struct service *service, struct api_request *request, const char *parameter,
                  const struct prompt *prompt, struct tokens *out);
/* Appends a list of token ids from the request's body. */
int service_read_tokens(const struct service *service, struct api_request *request,
                        const char *parameter, const cJSON *ids, struct tokens *out);
/* Refuses no tokens, or so many that `n_spare` more would not fit the context. */
int service_check_length(const struct service *service, struct api_request *request,
                         const char *parameter, const struct tokens *tokens, size_t n_spare);
