/* Reads the part of a chat completion's request that makes the prompt. */
#pragma once

#include "inference/server/service/chat-request.h"

#define CONVERSATION_KEYS                                                                   \
    "messages tools tool_choice parallel_tool_calls chat_template_kwargs reasoning_effort " \
    "reasoning enable_thinking think reasoning_budget_tokens thinking_budget_tokens "       \
    "add_generation_prompt continue_final_message "

/* Adds to a request that has its defaults. A failure other than -ENOMEM has been replied to. */
int openai_read_conversation(struct api_request *request, struct chat_request *chat);
