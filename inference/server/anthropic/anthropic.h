/* The handlers of Anthropic's routes. They only translate between JSON and the server's own types.
 */
#pragma once

#include "inference/server/service/answer.h"

route_handler anthropic_message;      /* POST /v1/messages */
route_handler anthropic_count_tokens; /* POST /v1/messages/count_tokens */
