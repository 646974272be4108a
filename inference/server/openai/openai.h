/* The handlers of OpenAI's routes. They only translate between JSON and the server's own types. */
#pragma once

#include "inference/server/service/answer.h"

route_handler openai_chat;          /* POST /v1/chat/completions */
route_handler openai_show_prompt;   /* POST /apply-template, which takes the same body */
route_handler openai_complete_text; /* POST /v1/completions */
route_handler openai_embed;         /* POST /v1/embeddings */
