/* The heartbeat of the Responses API. Its clients count only real events as signs of life, and want
 * `response.created` first, one id throughout and rising sequence numbers. So once the gateway has
 * sent an event of its own, it adjusts the engine's to match. */
#pragma once

#include "gateway/relay/relay.h"

struct responses_relay {
    struct relay base;
    cJSON *response; /* the one that the client was told of in response.created, or NULL */
    bool has_beaten;
};

extern const struct relay_kind responses_relay_kind;
