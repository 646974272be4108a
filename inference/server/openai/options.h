/* Reads the options that chat and text completions share. */
#pragma once

#include "inference/server/service/chat-request.h"

/* Sets the defaults, then what the request gives. A failure other than -ENOMEM has been replied
 * to. Call chat_request_done() either way. `route_keys` are those that the caller reads itself,
 * with spaces between them. */
int openai_read_options(const struct service *service, struct api_request *request,
                        const char *route_keys, struct chat_request *chat);
