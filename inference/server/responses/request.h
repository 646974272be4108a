/* Reads a request of the Responses API. */
#pragma once

#include "inference/server/service/chat-request.h"

/* The model sees only functions. A function in a namespace is named "namespace.function", and a
 * custom tool, which takes free text, is a function with one string of this name. */
#define CUSTOM_INPUT "input"

/* Also gives an object that lives as long as `chat`. For each name that the model sees, it has the
 * `type`, `name` and `namespace` that a call's item needs. A failure other than -ENOMEM has been
 * replied to. Call chat_request_done() either way. */
int responses_read_request(const struct service *service, struct api_request *request,
                           struct chat_request *chat, const cJSON **ret_calls);
