/* The log-probability of a token, as OpenAI's APIs report it. */
#pragma once

#include "inference/server/service/chat-request.h"

/* Appends an object with `token`, `logprob`, `bytes` and `top_logprobs` to the list. The figures
 * are the model's own, before any temperature, penalty or grammar. */
void logprobs_add(cJSON *list, const struct service *service, int32_t token, const float *logits,
                  size_t n_top);
