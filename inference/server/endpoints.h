/* The handlers of the routes that need the model, and what they share. Their userdata is the
 * service. A function here that fails has already replied, unless it returns -ENOMEM. */
#pragma once

#include "inference/server/service.h"

int endpoint_chat(struct api_request *request, void *userdata);
int endpoint_apply_template(struct api_request *request, void *userdata);
int endpoint_completions(struct api_request *request, void *userdata);
int endpoint_embeddings(struct api_request *request, void *userdata);

/* json_read_fields() on the request's body. */
int request_read_fields(struct api_request *request, const struct json_field *fields, void *target);

/* Appends an array of token ids. */
int request_read_tokens(const struct service *service, struct api_request *request,
                        const char *parameter, const cJSON *ids, struct tokens *out);
/* Tokenises into an empty list, with `bos` in front if the model wants it and it is not there. */
int service_encode(const struct service *service, const struct prompt *prompt, struct tokens *out);
/* Refuses no tokens, or so many that `n_spare` more would not fit the context. */
int request_check_length(const struct service *service, struct api_request *request,
                         const char *parameter, const struct tokens *tokens, size_t n_spare);

/* Runs a task to its end, and cancels it if the client hangs up. */
int request_run_task(struct service *service, struct api_request *request, struct task *task);
