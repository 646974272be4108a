/* Reads the part of a chat completion's request that makes the prompt. */
#pragma once

#include "inference/server/service/chat-request.h"

/* Adds to a request that has its defaults. A failure other than -ENOMEM has been replied to. */
int openai_read_conversation(struct api_request *request, struct chat_request *chat);
