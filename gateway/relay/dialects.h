/* The relays for requests that are passed on as they came. */
#pragma once

#include "gateway/relay/relay.h"

/* A relay that changes nothing but for its heartbeat, which is that of the dialect. */
struct relay *relay_new_for_dialect(const struct api_dialect *dialect);
