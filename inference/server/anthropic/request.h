/* Reads a request of the Messages API. */
#pragma once

#include "inference/server/service/chat-request.h"

/* A failure other than -ENOMEM has been replied to. Call chat_request_done() either way. */
int anthropic_read_request(const struct service *service, struct api_request *request,
                           struct chat_request *chat);
