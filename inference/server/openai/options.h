/* Reads the options that chat and text completions share. */
#pragma once

#include "inference/server/service/chat-request.h"

/* Sets the defaults, then what the request gives. A failure other than -ENOMEM has been replied
 * to. Call chat_request_done() either way. */
int openai_read_options(const struct service *service, struct api_request *request,
                        struct chat_request *chat);
