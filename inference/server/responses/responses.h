/* The handler of OpenAI's Responses API. It only translates between JSON and the server's own
 * types, and keeps no state between requests. */
#pragma once

#include "inference/server/service/answer.h"

route_handler responses_create; /* POST /v1/responses */
